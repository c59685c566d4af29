"""Time the frailty mixtures against their targets, and against their peers.

    python benchmarks/speed_frailty.py [targets] [peers] [million] [threads] [first]

Each time includes building the model from its table. The peers are one whole CVXPY
program and, if ``Rscript`` has it, mixsqp (``r-mixsqp`` on conda-forge). Both get a
grid of 300 log frailties; mixsqp runs on one thread, and its time leaves out
building its matrix.
"""

import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import (
    DATA,
    RECORDED_YARDSTICK,
    report,
    report_first_call,
    seconds,
    yardstick,
)

import sm_killed as sk

SHAPE = 2.95
FIVE = "age ~ x0 + x1 + x2 + x3 + x4"
MIXSQP = """
a <- commandArgs(TRUE); n <- as.integer(a[2])
x <- readBin(a[1], "double", n * 301); w <- x[1:n]; L <- matrix(x[-(1:n)], n)
t <- system.time(fit <- mixsqp::mixsqp(L, w, control = list(verbose = FALSE)))
cat(t[["elapsed"]], format(sum(w * log(L %*% fit$x)), digits = 15))
"""


def simulated(n, covariates=0, seed=0):
    """Draw distinct gamma-Weibull lifetimes."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {f"x{j}": rng.normal(size=n) for j in range(covariates)}, range(n)
    )
    exposure = rng.exponential(size=n) / rng.gamma(2.5, 0.4, n)
    data["age"] = 21 * exposure ** (1 / SHAPE) * np.exp(-0.1 * data.sum(axis=1))
    return data.assign(num=1)


def model(formula, data, shape=SHAPE):
    return sk.FrailtyMixture.from_formula(
        formula, data, freq_weights="num", shape=shape
    )


def problems():
    """Return each mixture's formula, table, fixed coefficients and target."""
    flies = sk.datasets.load_medflies(DATA)
    return {
        "Medfly life table": ("age ~ 1", flies, {}, 0.3),
        "Cage density at one coefficient": ("age ~ begin", flies, {"begin": -0.5}, 0.9),
        "100,000 distinct times": ("age ~ 1", simulated(100_000), {}, 8),
    }


def timed(label, work, target):
    assert work().optimality_gap < 0.001
    report(label, seconds(work, warm=False), target)


def targets():
    for label, (formula, data, fixed, target) in problems().items():
        timed(label, lambda: model(formula, data).fit(fixed=fixed), target)  # noqa: B023
    flies = sk.datasets.load_medflies(DATA)
    timed(
        "Cage density, with clustered errors",
        lambda: model("age ~ begin", flies).fit(cov_type="cluster", groups="cage"),
        3,
    )
    script = Path(__file__).parents[1] / "examples" / "medfly_reanalysis.py"
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, script, "--data", DATA, "--output", folder]
        elapsed = seconds(
            lambda: subprocess.run(command, check=True, capture_output=True), 1, False
        )
    report("The medfly reanalysis (target: 30 s)", elapsed)


def fit_a_million(shape):
    """Return the time of one fit, and the peak memory of its process in GB."""
    data = simulated(1_000_000, 5)
    model(FIVE, data.head(5_000), shape).fit()
    start = time.perf_counter()
    assert model(FIVE, data, shape).fit().optimality_gap < 0.001
    elapsed = time.perf_counter() - start
    return elapsed, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def million():
    for label, shape in ("given", SHAPE), ("default", None):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            elapsed, peak = pool.apply(fit_a_million, [shape])
        report(f"A million times, five covariates, {label} shape", elapsed, 150)
        print(f"  peak memory, with imports and the table: {peak:.2f} GB (target: 1)")


def threads():
    large, times = model(FIVE, simulated(1_000_000, 5)), []
    before = dict(os.environ)
    for count in "1", "2":
        os.environ["NUMBA_NUM_THREADS"] = count
        times.append(seconds(large.fit, 2))
    os.environ.pop("NUMBA_NUM_THREADS")
    os.environ.update(before)
    print(f"A million times: two threads give {times[0] / times[1]:.2f} times one")


def first():
    code = (
        "import time, numpy, cvxpy, sm_killed.frailty as f\n"
        "start = time.perf_counter()\n"
        "f.FrailtyMixture(numpy.arange(1.0, 99), shape=2).fit()\n"
        "print(time.perf_counter() - start)"
    )
    report_first_call("First mixture beyond imports", code)


def whole_program(formula, data, fixed):
    start = time.perf_counter()
    try:
        with warnings.catch_warnings(action="ignore"):
            llf = model(formula, data).fit_grid(300, fixed=fixed).llf
    except RuntimeError:
        llf = np.nan
    return time.perf_counter() - start, llf


def mixsqp(data, fixed):
    rows = data.groupby(["age", *fixed], as_index=False)["num"].sum()
    effect = sum(SHAPE * value * rows[name] for name, value in fixed.items())
    log_exposure = (SHAPE * np.log(rows["age"]) + effect).to_numpy()
    grid = np.linspace(-log_exposure.max() - 1, -log_exposure.min() + 1, 300)
    logs = log_exposure[:, None] + grid
    logs -= np.exp(logs)
    top = logs.max(axis=1)
    with tempfile.NamedTemporaryFile() as file:
        np.column_stack([rows["num"], np.exp(logs - top[:, None])]).T.tofile(file.name)
        command = [
            "Rscript",
            "-e",
            MIXSQP.strip().replace("\n", ";"),
            file.name,
            str(len(rows)),
        ]
        settings = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        output = subprocess.run(command, env=settings, capture_output=True, check=True)
        elapsed, llf = map(float, output.stdout.split())
    return elapsed, llf + rows["num"] @ (top + np.log(SHAPE / rows["age"]))


def peers():
    probe = ["Rscript", "-e", "library(mixsqp)"]
    has_mixsqp = (
        shutil.which("Rscript")
        and not subprocess.run(probe, capture_output=True).returncode
    )
    recorded = [0.04, 2.1, 42]  # nspmix 2.0, in seconds
    for (label, (formula, data, fixed, _)), nspmix in zip(
        problems().items(), recorded, strict=True
    ):
        ours = model(formula, data).fit(fixed=fixed)
        own = seconds(lambda: model(formula, data).fit(fixed=fixed))  # noqa: B023
        runs = {"sm_killed": (own, ours.llf)}
        if len(data) < 100_000:
            runs["one CVXPY program"] = whole_program(formula, data, fixed)
        if has_mixsqp:
            runs["mixsqp"] = mixsqp(data, fixed)
        print(f"\n{label}")
        for name, (elapsed, llf) in runs.items():
            found = "failed" if np.isnan(llf) else f"{llf:.3f} ({llf - ours.llf:+.3f})"
            print(
                f"  {name:<20}{elapsed:9.3f} s{elapsed / own:8.1f} times ours  {found}"
            )
        scaled = nspmix / RECORDED_YARDSTICK * yardstick()
        print(
            f"  {'nspmix':<20}{scaled:9.3f} s{scaled / own:8.1f} times ours  recorded"
        )
    if not has_mixsqp:
        print("\nmixsqp is not installed.")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (million, targets, first, threads, peers)}
    for name in sys.argv[1:] or parts:
        parts[name]()
