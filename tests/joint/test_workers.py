import os
import signal
import subprocess
import sys
import time

import joblib
import pytest
from joint_cases import patient_fit, patients
from pandas.testing import assert_frame_equal, assert_series_equal


def long_calls(**options):
    res, rows = patient_fit(), patients().query("id < 3")
    band = res.survival_interval(rows, 1, 3, draws=4, **options)
    return band, res.profile("hazard.x", [0.2, 0.5], **options).llf


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_workers_give_the_same_result(backend):
    band, profile = long_calls()
    with joblib.parallel_config(backend=backend, n_jobs=2):
        theirs = long_calls()
    assert_frame_equal(theirs[0], band)
    assert_series_equal(theirs[1], profile)


@pytest.mark.skipif(os.name != "posix", reason="it sends a POSIX signal")
def test_ctrl_c_stops_a_long_fit():
    script = """
import signal
import sm_killed as sk
signal.signal(signal.SIGINT, signal.default_int_handler)
flies = sk.datasets.simulate_fruit_flies(3000, rng=0)
model = sk.KilledRandomWalk.from_formula(
    "eating ~ day", flies, subject="fly", time="day", duration="lifespan", draws=65536
)
model.clone(flies.query("fly == 1")).loglike(model.start_params)
print("fitting", flush=True)
model.fit()
"""
    command, pipe = [sys.executable, "-c", script], subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        assert process.stdout.readline() == "fitting\n"
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
