"""What the benchmarks share: the yardstick, timing, and simulation studies."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sm_killed.core.parallel import run_tasks

DATA = Path(
    os.environ.get("SM_KILLED_DATA", Path(__file__).parents[2] / "shared" / "data")
)
RECORDED_YARDSTICK = 0.18  # seconds, beside the peers' recorded times


@dataclass
class Call:
    """A public call, for the benchmark of all calls.

    ``prepare(scale, seed)`` builds inputs of `scale` times the usual size (0.1, 1
    or 10), and returns their number of rows and a function that makes the call.
    """

    name: str
    prepare: Callable[[float, int], tuple[int, Callable[[], Any]]]


def seconds(work: Callable[[], Any], repeats: int = 5, warm: bool = True) -> float:
    """Return the best wall time of a few runs."""
    if warm:
        work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


@cache
def yardstick() -> float:
    """Time statsmodels' likelihood of a 2-state model on 250,000 rows."""
    from statsmodels.tsa.statespace.mlemodel import MLEModel

    rng = np.random.default_rng(0)
    rows = 250_000
    model = MLEModel(rng.normal(size=rows), k_states=2)
    model.initialize_known(np.zeros(2), np.eye(2))
    model["design"] = [[1.0, 1.0]]
    model["transition"] = np.diag([1.0, 0.5])
    model["selection"] = model["state_cov"] = np.eye(2)
    model["obs_cov"] = rng.uniform(1, 2, (1, 1, rows))
    return seconds(model.ssm.loglike)


def report(label: str, elapsed: float, target: float | None = None) -> None:
    """Print a time in seconds and yardsticks, beside its target in yardsticks."""
    ratio = elapsed / yardstick()
    verdict = ""
    if target is not None:
        verdict = f"  target {target:g}: {'met' if ratio <= target else 'MISSED'}"
    print(f"{label:<58}{elapsed:9.4f} s{ratio:9.3f} yardsticks{verdict}", flush=True)


def report_first_call(label: str, code: str) -> None:
    """Run code that prints its own seconds, with an empty cache and a full one."""
    with tempfile.TemporaryDirectory() as folder:
        settings = os.environ | {"NUMBA_CACHE_DIR": folder}
        for state in "with compilation", "from the cache":
            elapsed = subprocess.check_output(
                [sys.executable, "-c", code], env=settings
            )
            report(f"{label}, {state}", float(elapsed))


def study(
    label: str,
    replicate: Callable[[int], dict[str, float]],
    band: Callable[[str], tuple[float, float] | None],
    replications: int = 500,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Run one setting of a seeded study, and print the mean of each outcome.

    ``replicate(seed)`` returns outcomes by name, and ``band(name)`` the range that
    an outcome's mean must fall in, or None. If one falls outside, the setting is
    rerun once with 2,000 fresh seeds; that run decides, and both are printed.
    """

    def run(seeds: range) -> pd.DataFrame:
        return pd.DataFrame(run_tasks(replicate, seeds, n_jobs=n_jobs))

    def outside(name: str, value: float) -> bool:
        limits = band(name)
        return limits is not None and not limits[0] <= value <= limits[1]

    outcomes = run(range(replications))
    table = pd.DataFrame({"mean": outcomes.mean(), "runs": outcomes.count()})
    failed = [name for name, value in table["mean"].items() if outside(name, value)]
    table["verdict"] = ["" if band(name) is None else "in band" for name in table.index]
    if failed:
        print(f"\n{label}: first run\n{table.iloc[:, :2].round(4)}", flush=True)
        again = run(range(1_000_000, 1_002_000)).mean()
        table["rerun"] = again
        for name in failed:
            missed = outside(name, again[name])
            table.loc[name, "verdict"] = "OUTSIDE" if missed else "in band on rerun"
    print(f"\n{label}\n{table.round(4).to_string()}", flush=True)
    return outcomes
