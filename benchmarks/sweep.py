"""Fit joint models to a sweep of hard simulated designs, and judge the fits.

    python benchmarks/sweep.py --jobs 2 --csv sweep.csv    # all 1,000 designs
    python benchmarks/sweep.py 0-99 412 --limit 20         # some seeds
    python benchmarks/sweep.py --report sweep.csv

It exits with 1 if a condition in `sweep_report` is not met. To look into one seed, use
``model, truth = build(seed)`` and ``sweep_designs.draw_design(seed)``.
"""

import argparse
import json
import os
import signal
import sys
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import asdict

import numpy as np
import pandas as pd
from sweep_designs import DESIGNS, Design, draw_design
from sweep_report import report
from sweep_simulator import Cohort, simulate
from threadpoolctl import threadpool_limits
from tqdm import tqdm

import sm_killed as sk

# Every record has these, which stay empty where an exception came first.
OUTCOMES = (
    *("size", "seconds", "llf", "llf_truth", "converged", "nodes", "draws"),
    *("monte_carlo_error", "quadrature_error"),
    *("error", "warnings", "warnings_at_truth", "associations"),
)


class Timeout(BaseException):
    """A fit ran past its limit. No handler of ordinary exceptions can swallow it."""


def build(seed: int):
    """Return a seed's model and true parameters."""
    design = draw_design(seed)
    return model_of(design, simulate(design))


def run(seed: int, limit: float | None = None) -> dict:
    """Fit a seed's design within `limit` CPU seconds, and return its record."""
    design = draw_design(seed)
    cohort = simulate(design)
    events = sum(cause["events"] for cause in cohort.causes)
    record = {
        name: "+".join(trait) if isinstance(trait, tuple) else trait
        for name, trait in asdict(design).items()
    }
    record |= {"rows": len(cohort.table), "events": events} | dict.fromkeys(OUTCOMES)
    try:
        _fit(design, cohort, limit, record)
    except (Exception, Timeout) as error:
        record["error"] = f"{type(error).__name__}: {error}"
    return record


def model_of(design: Design, cohort: Cohort):
    """Return a cohort's model, and its true parameters in the model's order."""
    model = getattr(sk, design.model).from_formula(data=cohort.table, **cohort.keywords)
    if unmatched := {*model.param_names} ^ {*cohort.truth}:
        raise ValueError(f"The truth and the model differ in {sorted(unmatched)}.")
    return model, pd.Series(cohort.truth)[model.param_names]


def _fit(design: Design, cohort: Cohort, limit: float | None, record: dict) -> None:
    """Fill in a record's outcomes, as far as they can be had."""
    model, truth = model_of(design, cohort)
    points = len(cohort.table)
    if design.is_discrete:
        points = int(cohort.table.drop_duplicates("id")["life"].sum())
    record["size"] = points * model.k_states * len(truth)

    start = time.process_time()
    try:
        with _noting_warnings(record, "warnings"), _time_limit(limit):
            results = model.fit()
    finally:
        record["seconds"] = time.process_time() - start
    record |= {"llf": results.llf, "converged": results.converged}
    for name in ("nodes", "draws", "monte_carlo_error", "quadrature_error"):
        record[name] = getattr(results._fit, name)
    with _noting_warnings(record, "warnings_at_truth"), _time_limit(limit):
        record["associations"] = json.dumps([*_associations(results, cohort)])
        record["llf_truth"] = model.loglike(truth)


def _associations(results, cohort: Cohort) -> Iterator[dict]:
    """Yield each association's estimate, and whether its interval covers the truth."""
    intervals, sign = results.conf_int(), 1.0
    if "loading.aging" in cohort.truth:  # aging may have been estimated upside down
        sign = np.sign(cohort.truth["loading.aging"] * results.params["loading.aging"])
    for cause in cohort.causes:
        for name in cause["associations"]:
            (low, high), truth = intervals.loc[name], sign * cohort.truth[name]
            yield {
                "name": name,
                "strength": cause["strength"],
                "events": cause["events"],
                "truth": truth,
                "estimate": results.params[name],
                "se": results.bse[name],
                "covers": bool(low <= truth <= high),
            }


@contextmanager
def _noting_warnings(record: dict, field: str) -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    if caught:
        messages = (f"{w.category.__name__}: {w.message}" for w in caught)
        record[field] = json.dumps([*dict.fromkeys(messages)])


@contextmanager
def _time_limit(seconds: float | None) -> Iterator[None]:
    """Raise `Timeout` after some CPU time, as soon as compiled code returns."""
    if not seconds:
        yield
        return

    def stop(*_) -> None:
        raise Timeout(f"over {seconds:g} CPU seconds")

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _prepare_process() -> None:
    """Keep to one thread, and load the compiled kernel before any fit is timed."""
    os.environ["NUMBA_NUM_THREADS"] = "1"
    threadpool_limits(1)
    flies = sk.datasets.simulate_fruit_flies(rng=0)
    columns = {"subject": "fly", "time": "day", "duration": "lifespan"}
    with warnings.catch_warnings(action="ignore"):
        sk.JointModel.from_formula("eating ~ 1", flies, **columns).fit()


def _run_all(seeds: list[int], jobs: int, limit: float) -> Iterator[dict]:
    """Yield the records as they arrive."""
    _prepare_process()
    if jobs == 1:
        yield from (run(seed, limit) for seed in seeds)
        return
    pool = ProcessPoolExecutor(jobs, initializer=_prepare_process)
    try:
        for task in as_completed([pool.submit(run, seed, limit) for seed in seeds]):
            yield task.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _seeds(text: str) -> range:
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("seeds", nargs="*", type=_seeds, help="seeds, or ranges such as 0-99")
    add("--jobs", type=int, default=1, help="processes, of one thread each")
    add("--limit", type=float, default=120, help="CPU seconds for a fit; 0 for any")
    add("--csv", help="write each record to this file as it arrives")
    add("--report", metavar="CSV", help="judge this file's records, and fit nothing")
    options = parser.parse_args()
    if options.report:
        sys.exit(not report(pd.read_csv(options.report)))

    seeds = sorted(set().union(*options.seeds or [range(DESIGNS)]))
    arriving, records = _run_all(seeds, options.jobs, options.limit), []
    for record in tqdm(arriving, total=len(seeds), leave=False, disable=None):
        if options.csv:
            pd.DataFrame([record]).to_csv(
                options.csv,
                mode="a" if records else "w",
                header=not records,
                index=False,
            )
        records.append(record)
    sys.exit(not report(pd.DataFrame(records)))


if __name__ == "__main__":
    main()
