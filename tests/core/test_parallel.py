import os
import signal
import subprocess
import sys
import threading
import time

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from sm_killed.core import parallel


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")


def test_threads_run_at_once_keep_the_order_and_do_not_nest(two_threads):
    meeting = threading.Barrier(2, timeout=30)

    def work(block):
        meeting.wait()
        return block, parallel.thread_count()

    assert parallel.run_threads(work, range(4)) == [(i, 1) for i in range(4)]
    assert parallel.thread_count() == 2


def test_threads_keep_the_callers_numpy_settings(two_threads):
    with np.errstate(divide="ignore"):
        assert parallel.run_threads(np.log, [0.0, 1.0]) == [-np.inf, 0]


@pytest.mark.parametrize("error", [KeyboardInterrupt, IndexError])
@pytest.mark.parametrize("in_caller", [True, False])
def test_an_error_in_either_thread_drops_the_blocks_that_wait(
    two_threads, error, in_caller
):
    caller, meeting = threading.current_thread(), threading.Barrier(2, timeout=30)
    finished = []

    def work(block):
        if block < 2:
            meeting.wait()
        if (threading.current_thread() is caller) == in_caller:
            raise error
        time.sleep(0.05)
        finished.append(block)

    with pytest.raises(error):
        parallel.run_threads(work, range(1000))
    # The other thread ends the block that it has begun, and soon stops.
    assert 1 <= len(finished) < 500


@pytest.mark.parametrize("backend", ["sequential", "threading", "loky"])
def test_seeded_tasks_agree_on_every_backend(backend, two_threads):
    def draw(seed):
        return np.random.default_rng(seed).normal(), parallel.thread_count()

    seeds = parallel.seeds(0, 6)
    with joblib.parallel_config(backend, n_jobs=2):
        values, threads = zip(*parallel.run_tasks(draw, iter(seeds)), strict=True)
    assert list(values) == [np.random.default_rng(seed).normal() for seed in seeds]
    assert len(set(values)) == 6
    assert set(threads) == {2 if backend == "sequential" else 1}


def test_blas_has_one_thread_in_parallel_work_only(two_threads, monkeypatch):
    monkeypatch.setattr(parallel, "_blas_limits", [])  # the test session holds one

    def blas(_=None):
        ours = [p for p in threadpool_info() if "scipy" in p["filepath"]]
        return {p["num_threads"] for p in ours if p["user_api"] == "blas"}

    parallel.run_tasks(abs, [1])
    with threadpool_limits(2, "blas"), joblib.parallel_config("threading"):
        before = blas()
        inside = parallel.run_threads(blas, range(4))
        for n_jobs in (1, 2):
            inside += parallel.run_tasks(blas, range(4), n_jobs=n_jobs)
        assert all(counts <= {1} for counts in inside)
        assert blas() == before


def test_a_backend_that_cannot_stream_still_works():
    class Batch(joblib.parallel.ThreadingBackend):
        supports_retrieve_callback = supports_return_generator = False

    with joblib.parallel_config(Batch(), n_jobs=2):
        assert parallel.run_tasks(abs, [-1, -2, 3]) == [1, 2, 3]


def test_a_tasks_error_reaches_the_caller():
    with joblib.parallel_config("threading"), pytest.raises(ZeroDivisionError):
        parallel.run_tasks(lambda x: 1 / x, [1, 0, 2], n_jobs=2)


def test_progress_shows_on_request_and_is_silent_off_a_terminal(capsys):
    parallel.run_tasks(abs, [1, 2], description="Counting")
    assert not capsys.readouterr().err
    parallel.run_tasks(abs, [1, 2], progress=True, description="Counting")
    assert "Counting" in capsys.readouterr().err


LONG_JOB = """
import os, signal, time
from sm_killed.core import parallel
signal.signal(signal.SIGINT, signal.default_int_handler)
def work(item):
    if item == 3:
        os.write(1, b"working\\n")
    time.sleep(0.05)
parallel.{call}
"""


@pytest.mark.parametrize(
    "call",
    [
        "run_threads(work, range(5000))",
        "run_tasks(work, range(5000))",
        "run_tasks(work, range(5000), n_jobs=2)",
    ],
)
def test_ctrl_c_stops_long_work(call):
    command = [sys.executable, "-c", LONG_JOB.format(call=call)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    env = os.environ | {"NUMBA_NUM_THREADS": "2"}
    with subprocess.Popen(command, env=env, **pipes) as job:
        try:
            assert job.stdout.readline() == b"working\n"
            job.send_signal(signal.SIGINT)
            # The whole job would take minutes. The pipes close only when the workers
            # have gone too.
            _, errors = job.communicate(timeout=20)
        finally:
            job.kill()
    assert b"KeyboardInterrupt" in errors
