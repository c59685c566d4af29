"""Compiled kernels, threads over blocks of work, and joblib tasks.

Kernels release the GIL and run on a plain thread pool, because numba's own
``parallel=True`` is unsafe after a fork. Work is split in a way that does not depend
on the number of threads or workers, so neither do the results.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import (
    AbstractContextManager,
    ExitStack,
    contextmanager,
    nullcontext,
    suppress,
)
from contextvars import copy_context
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")
Seed = int | np.random.Generator | np.random.SeedSequence | None

_local = threading.local()
_blas_lock = threading.Lock()
_blas_limits: list[ExitStack] = []  # one a caller; the first undoes the limit


def compiled(function: Any = None, **options: Any) -> Any:
    """Compile a kernel with numba, cached on disk where a folder is writable.

    An edit to any file in the kernel's folder compiles it again, so keep what it
    calls in that folder.
    """
    import numba

    from .kernel_cache import AnnouncingCompiler, KernelCache

    def decorate(python: Any) -> Any:
        settings = {
            "nogil": True,
            "error_model": "numpy",
            "no_cfunc_wrapper": True,
            "pipeline_class": AnnouncingCompiler,
            **options,
        }
        kernel = numba.njit(**settings)(python)
        with suppress(RuntimeError):  # a read-only install and no home folder
            kernel._cache = KernelCache(python)
        return kernel

    return decorate if function is None else decorate(function)


def thread_count() -> int:
    """Return the threads that a kernel may use: ``NUMBA_NUM_THREADS``, or the cores.

    Inside a parallel task it is one, so that threads do not oversubscribe.
    """
    if getattr(_local, "serial", False):
        return 1
    return int(os.environ.get("NUMBA_NUM_THREADS", 0)) or _cores()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread, for as long as any caller is inside.

    Its idle threads spin on the cores that kernels need, and their number changes the
    last digits of its results.
    """
    with _blas_lock:
        limit = ExitStack()
        if not _blas_limits:
            limit.enter_context(_blas().limit(limits=1))
        _blas_limits.append(limit)
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limits.pop().close()


def run_threads(
    function: Callable[[Item], Result], blocks: Sequence[Item]
) -> list[Result]:
    """Apply a function that releases the GIL to each block; keep the order.

    The caller works too. It holds no lock that another thread needs, so Ctrl-C is safe
    at any moment. An executor of `concurrent.futures` can be left hanging at exit.
    """
    threads = thread_count()
    if threads == 1 or len(blocks) < 2:
        return [function(block) for block in blocks]
    waiting = deque(enumerate(blocks))
    results: list[Any] = [None] * len(waiting)
    errors: list[BaseException] = []

    def work(busy: AbstractContextManager[Any]) -> None:
        with busy:
            while not errors:
                try:
                    position, block = waiting.popleft()
                except IndexError:
                    return
                try:
                    results[position] = function(block)
                except BaseException as error:
                    errors.append(error)

    inbox = _start_workers(os.getpid(), threads - 1)
    locks = [threading.Lock() for _ in range(min(threads, len(waiting)) - 1)]
    with serial_blas():
        try:
            for lock in locks:  # the caller's context holds numpy's error settings
                inbox.put(partial(copy_context().run, work, lock))
            _serially(work, nullcontext())
        finally:
            waiting.clear()
            for lock in locks:  # wait for the blocks that have begun
                with lock:
                    pass
    if errors:
        raise errors[0]
    return results


@serial_blas()
def run_tasks(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    n_jobs: int | None = None,
    progress: bool | None = None,
    description: str = "",
) -> list[Result]:
    """Apply a function to each item through joblib; keep the order.

    Parameters
    ----------
    n_jobs : int, optional
        Workers. Left out, the active ``joblib.parallel_config`` decides.
    progress : bool, optional
        Show a bar. Left out, one appears on a terminal after two seconds.
    """
    import joblib
    from tqdm.auto import tqdm

    total = len(items) if isinstance(items, Sized) else None
    if joblib.effective_n_jobs(n_jobs) == 1:
        results: Iterable[Result] = map(function, items)
    else:
        backend, _ = joblib.parallel.get_active_backend()
        form = "generator" if backend.supports_return_generator else "list"
        parallel = joblib.Parallel(n_jobs=n_jobs, return_as=form)
        results = parallel(joblib.delayed(_serially)(function, item) for item in items)
    hidden = None if progress is None else not progress
    delay = 2 if progress is None else 0
    return list(
        tqdm(results, description, total, leave=False, disable=hidden, delay=delay)
    )


def seeds(rng: Seed, count: int) -> list[int]:
    """Return one independent seed for each of `count` tasks."""
    return np.random.default_rng(rng).integers(2**63, size=count).tolist()


def _serially(function: Callable[[Item], Result], item: Item) -> Result:
    before = getattr(_local, "serial", False)
    _local.serial = True
    try:
        with serial_blas():
            return function(item)
    finally:
        _local.serial = before


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (loads scipy's own BLAS, so that it is found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _cores() -> int:
    import joblib

    return int(joblib.cpu_count())


@cache
def _start_workers(process: int, count: int) -> SimpleQueue[Callable[[], None]]:
    """Return the inbox of this process's threads: a forked child has none of them."""
    inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def serve() -> None:
        _local.serial = True
        while True:
            inbox.get()()

    for _ in range(count):
        threading.Thread(target=serve, name="sm_killed", daemon=True).start()
    return inbox
