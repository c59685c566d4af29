"""Judge the sweep's records against what every joint fit must do.

A fit's *size* is the work that its data and model imply: its rows, or in discrete time
the steps lived, times its states, times its parameters. Its time is compared with the
median of the sizes between the same two powers of two.

Coverage counts each association, by the events and the strength of its own cause. It
is judged over all fits that returned, and a missing interval does not cover.
"""

import json

import numpy as np
import pandas as pd
from sweep_designs import STRENGTH_BANDS

MOST_BELOW_TRUTH = 0.5  # in log-likelihood
MOST_WARNED, EVENTS_FOR_SILENCE = 0.05, 20
MOST_TIMES_MEDIAN = 20
COVERAGE, EVENTS_FOR_COVERAGE = (0.92, 0.98), 50


def is_silently_low(record) -> bool:
    """Tell whether a fit gave no warning, and yet ended below the truth."""
    is_silent = pd.isna(record["error"]) and pd.isna(record["warnings"])
    return is_silent and not record["llf"] >= record["llf_truth"] - MOST_BELOW_TRUTH


def report(records: pd.DataFrame) -> bool:
    """Print each condition with the seeds that offend; tell whether all are met."""
    records = records.sort_values("seed").set_index("seed")
    seconds = records["seconds"]
    print(
        f"{len(records)} designs; {seconds.sum():.0f} CPU seconds of fitting, median "
        f"{seconds.median():.2f}, most {seconds.max():.1f}\n"
    )
    checks = _exceptions, _maxima, _warnings, _times, _coverage
    return all([check(records) for check in checks])


def _verdict(is_met: bool, condition: str, seeds=()) -> bool:
    print(f"{'pass' if is_met else 'FAIL'}  {condition}")
    if len(seeds):
        print("      seeds:", *seeds)
    return is_met


def _print_kinds(messages: pd.Series) -> None:
    """Print the seeds of each kind of message, which its first words tell."""
    kinds = messages.str.replace(r"-?\d[\d.,e+-]*", "#", regex=True).str[:70]
    for kind, seeds in kinds.groupby(kinds).groups.items():
        print(f"      {len(seeds)} of {kind!r}:", *seeds)


def _exceptions(records: pd.DataFrame) -> bool:
    errors = records["error"].dropna().astype(str)
    is_met = _verdict(errors.empty, f"No exception or timeout: {len(errors)} found")
    _print_kinds(errors)
    return is_met


def _maxima(records: pd.DataFrame) -> bool:
    low = records[records.apply(is_silently_low, axis=1)]
    gaps = (low["llf_truth"] - low["llf"]).items()
    return _verdict(
        low.empty,
        f"No silent fit over {MOST_BELOW_TRUTH} below the truth: {len(low)} found",
        [f"{seed} ({gap:.1f})" for seed, gap in gaps],
    )


def _warnings(records: pd.DataFrame) -> bool:
    judged = records.loc[records["events"] >= EVENTS_FOR_SILENCE, "warnings"]
    warned = judged.dropna().astype(str)
    share = len(warned) / max(len(judged), 1)
    is_met = _verdict(
        share < MOST_WARNED,
        f"Warnings in under {MOST_WARNED:.0%} of designs with {EVENTS_FOR_SILENCE} "
        f"events or more: {len(warned)} of {len(judged)}, {share:.1%}",
    )
    _print_kinds(warned.map(json.loads).explode().astype(str))
    return is_met


def _times(records: pd.DataFrame) -> bool:
    bands = np.floor(np.log2(records["size"].astype(float)))
    ratios = records["seconds"] / records["seconds"].groupby(bands).transform("median")
    slow = ratios[ratios > MOST_TIMES_MEDIAN]
    return _verdict(
        slow.empty,
        f"No fit over {MOST_TIMES_MEDIAN} times the median time for its size: "
        f"{len(slow)} found, and the slowest took {ratios.max():.1f} times",
        [f"{seed} ({ratio:.0f})" for seed, ratio in slow.items()],
    )


def _coverage(records: pd.DataFrame) -> bool:
    intervals = pd.DataFrame(
        [
            association | {"seed": seed, "silent": pd.isna(record["warnings"])}
            for seed, record in records.dropna(subset="associations").iterrows()
            for association in json.loads(record["associations"])
            if association["events"] >= EVENTS_FOR_COVERAGE
        ],
        columns=["seed", "strength", "covers", "silent"],
    ).astype({"covers": bool, "silent": bool})

    def share(covers: pd.Series) -> str:
        return f"{covers.sum()} of {len(covers)}, {covers.mean():.1%}"

    verdicts = []
    for low, high in STRENGTH_BANDS:
        band = intervals[intervals["strength"].between(low, high, inclusive="left")]
        covers = band["covers"]
        is_met = COVERAGE[0] <= covers.mean() <= COVERAGE[1]
        condition = (
            f"Coverage of {COVERAGE[0]:.0%} to {COVERAGE[1]:.0%} at strength {low} to "
            f"{high}: {share(covers)}; in silent fits {share(covers[band['silent']])}"
        )
        missed = () if is_met else band.loc[~covers, "seed"].unique()
        verdicts.append(_verdict(is_met, condition, missed))
    return all(verdicts)
