"""A small kernel in three files, run in new processes that share one cache."""

import errno
import os
import subprocess
import sys

import pytest
from numba.core.caching import FunctionCache

from sm_killed.core.parallel import compiled

FILES = {
    "records.py": """
from collections import namedtuple
Pair = namedtuple("Pair", "low high")
def example():
    return Pair(low=1.0, high=5.0)
""",
    "helpers.py": """
import numba
@numba.njit
def scale(x):
    return 2 * x
""",
    "kernel.py": """
from helpers import scale
from records import example
from sm_killed.core.parallel import compiled
@compiled
def width(pair):
    return scale(pair.high - pair.low)
@compiled
def another():
    return 0
print(width(example()) + another(), "cached" if width.stats.cache_hits else "compiled")
""",
}


def launch(folder):
    settings = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    command = [sys.executable, "-B", "-W", "error", str(folder / "kernel.py")]
    return subprocess.run(
        command, env=settings, text=True, capture_output=True, check=True
    )


def run(folder):
    done = launch(folder)
    # One line on stderr says that it compiles, however many kernels there are.
    lines = ["compiling" in line for line in done.stderr.splitlines()]
    assert lines == [True] * ("compiled" in done.stdout)
    return done.stdout.strip()


@pytest.fixture
def folder(tmp_path):
    for name, source in FILES.items():
        (tmp_path / name).write_text(source)
    assert run(tmp_path) == "8.0 compiled"
    return tmp_path


@pytest.mark.parametrize("suffix", ["nbi", "nbc"], ids=["index", "data"])
def test_a_truncated_file_is_compiled_again_and_mended(folder, suffix):
    (file,) = folder.rglob(f"*width*.{suffix}")
    for size in (file.stat().st_size // 2, 0):
        os.truncate(file, size)
        assert run(folder) == "8.0 compiled"
    assert run(folder) == "8.0 cached"


@pytest.mark.parametrize(
    ("name", "old", "new", "width"),
    [
        ("helpers.py", "2 * x", "3 * x", 12.0),
        ("records.py", "Pair", "Range", 8.0),
        ("records.py", "low high", "high low", 8.0),
    ],
    ids=["a helper", "a record's name", "a record's order"],
)
def test_an_edit_to_another_file_is_compiled_again(folder, name, old, new, width):
    (folder / name).write_text(FILES[name].replace(old, new))
    assert run(folder) == f"{width} compiled"


def test_a_kernel_runs_when_the_disk_is_too_full_to_cache_it(monkeypatch):
    attempts = []

    def save_on_a_full_disk(*arguments):
        attempts.append(arguments)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(FunctionCache, "save_overload", save_on_a_full_disk)
    assert compiled(lambda x: 2 * x)(4.0) == 8.0
    assert attempts
