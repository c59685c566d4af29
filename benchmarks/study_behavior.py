"""Simulation studies of the behavior summaries, and one check on real mice.

python benchmarks/study_behavior.py [variances] [screen] [recovery] [divergence]
                                        [mice]
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from harness import DATA, study
from numba import njit

import sm_killed as sk
from sm_killed.datasets.behavior_logs import RATES

DAY = 86_400
FLIES = {"subject": "fly", "time": "time", "state": "behavior", "duration": "seconds"}
COLUMNS = {"subject": "id", "time": "t", "state": "s", "duration": "d", "window": DAY}
# Seconds watched, seconds between looks, night's activity, SD of log bout lengths.
DESIGNS = {
    "10 s in 90": (10, 90, 1.0, 0.0),
    "10 s in 90, daily cycle": (10, 90, 0.25, 0.0),
    "10 s in 12": (10, 12, 1.0, 0.0),
    "continuous": (DAY, DAY, 1.0, 0.0),
    "continuous, daily cycle": (DAY, DAY, 0.25, 0.0),
    "10 s in 90, lognormal bouts": (10, 90, 1.0, 1.2),
    "continuous, lognormal bouts": (DAY, DAY, 1.0, 1.2),
}


@njit
def film(random, rates, days, watch, period, night, spread):
    """Simulate independent days; return rows of (day, start, length, state)."""
    rows = [(0.0, 0.0, 0.0, 0.0)][:0]
    for day in range(days):
        now, state = -3600.0, 0
        while now < DAY:
            total = rates[state].sum()
            pace = night if state == 0 and not 7 <= now / 3600 < 19 else 1.0
            wait = random.exponential()
            if spread:
                wait = np.exp(spread * random.normal() - spread**2 / 2)
            stop = min(now + wait / (total * pace), DAY)
            opens = max(now // period * period, 0.0)
            while opens < stop:
                first, last = max(opens, now), min(opens + watch, stop)
                if first < last:
                    rows.append((float(day), first, last - first, float(state)))
                opens += period
            now = stop
            state = np.searchsorted(rates[state].cumsum(), random.random() * total)
    result = np.empty((len(rows), 4))
    for i, row in enumerate(rows):
        result[i] = row
    return result


def days_of(design, days, seed):
    rows = film(np.random.default_rng(seed), RATES / 60, days, *DESIGNS[design])
    return pd.DataFrame(rows, columns=["id", "t", "d", "s"])


def variances(days=4000):
    """Mean estimated variance over the variance between replicated days."""
    print(f"\nEstimated over actual variance, {days:,} days: least and greatest")
    for design in DESIGNS:
        log = days_of(design, days, 0)
        for cov_type in ["asymptotic", "sandwich", "jackknife"]:
            daily = sk.summarize_behavior(log, **COLUMNS, cov_type=cov_type)
            states = daily.fractions.groupby("state")
            pairs = daily.rates.groupby(["source", "target"])
            # A summary of a handful of events is far from normal: shown apart.
            common = pairs["count"].mean() >= 10
            usual = pairs["count"].mean().groupby("source").sum().to_numpy() >= 10
            logit = states["logit_var"].mean() / states["logit"].var()
            ratios = {
                "fraction": states["fraction_var"].mean() / states["fraction"].var(),
                "logit": logit[usual],
                "rare logit": logit[~usual],
                "rate": (pairs["rate_var"].mean() / pairs["rate"].var())[common],
                "log rate": (pairs["log_rate_var"].mean() / pairs["log_rate"].var())[
                    common
                ],
            }
            ranges = (
                f"{k} {v.min():.2f}-{v.max():.2f}" for k, v in ratios.items() if len(v)
            )
            print(f"{design:<29}{cov_type:<11}", *ranges, sep="  ", flush=True)


def cohort(seed, **options):
    log, lifespans = sk.datasets.simulate_behavior_log(rng=seed, **options)
    return sk.summarize_behavior(log, **FLIES, birth=lifespans.birth[0]), lifespans


def null_screen(seed, **options):
    from scipy.stats import spearmanr

    daily, lifespans = cohort(seed, association=0, watch=600, cages=24, **options)
    table = daily.screen(lifespans, event="died", draws=999, rng=seed)
    walking = daily.to_frame(None, "walking").groupby("subject").walking.mean()
    naive = spearmanr(walking, lifespans.lifespan[walking.index - 1]).pvalue
    return {
        "family-wise error": (table.adjusted <= 0.05).any(),
        "error of one test": (table.pvalue <= 0.05).mean(),
        "lifetime mean of walking": naive <= 0.05,
    }


def screen(replications=1000):
    bound = 0.05 + 2 * np.sqrt(0.05 * 0.95 / replications)
    band = {"family-wise error": (0, bound)}.get
    study("No association, 27 flies", null_screen, band, replications)
    censored = partial(null_screen, n=80, days=60)
    study("No association, 80 flies censored at day 60", censored, band, replications)


def recover(seed, **options):
    daily, lifespans = cohort(seed, **options)
    table = daily.screen(lifespans, event="died", draws=999, rng=seed)
    frame = daily.to_frame(lifespans, "eating", event="died")
    model = sk.KilledRandomWalk.from_formula(
        "eating ~ window",
        frame,
        subject="subject",
        time="window",
        duration="duration",
        event="event",
        variance="eating_var",
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = model.fit()
    low, high = results.conf_int().loc["association.aging"]
    return {
        "first is eating, or a rate into it": table.index[0].endswith("eating"),
        "eating is significant": table.adjusted["eating"] <= 0.05,
        "less eating precedes death": table.z["eating"] < 0,
        "loading is negative": results.params["loading.aging"] < 0,
        "loading (true -0.14)": results.params["loading.aging"],
        "association (true 0.2)": results.params["association.aging"],
        "its interval covers 0.2": low <= 0.2 <= high,
        "the fit warned": bool(caught),
    }


def recovery():
    study("Planted association, 10 s in 90", recover, {}.get, 100)
    sparse = partial(recover, watch=600, cages=24)
    study("Planted association, 10 minutes in 4 hours", sparse, {}.get, 200)


def divergence(days=500):
    print(f"\nDivergence of daily from hourly rates, nats a day, {days} days")
    for design in list(DESIGNS)[:5]:
        cycle = sk.daily_cycle(days_of(design, days, 1), **COLUMNS)
        # Only the exits from rest follow the clock, so their rates give the truth.
        rest = cycle.fractions.query("state == 0").groupby("hour").exposure.sum() / days
        pace = np.where((rest.index >= 7) & (rest.index < 19), 1, DESIGNS[design][2])
        exits = rest * pace * RATES[0].sum() / 60
        truth = exits @ np.log(exits / rest * rest.sum() / exits.sum())
        estimate = sk.insufficiency(cycle).divergence / days
        print(f"{design:<29}estimate {estimate:7.2f}   true {truth:7.2f}", flush=True)


def mice():
    """Estimated variances beside the spread between the days of real mice."""
    log = pd.read_csv(DATA / "mouse_sleep_bouts.csv")
    columns = {"subject": "mouse", "time": "onset_s", "duration": "duration_s"}
    table = {}
    for cov_type in ["asymptotic", "sandwich"]:
        days = sk.summarize_behavior(
            log,
            **columns,
            state="state",
            window=DAY,
            unobserved=["Artifact"],
            cov_type=cov_type,
        ).fractions.query("window <= 3")
        table[cov_type] = days.groupby("state").logit_var.mean()
    spread = days.groupby(["state", "subject"]).logit.var()
    table["between days"] = spread.groupby("state").mean()
    print(f"\nVariance of the daily logit, real mice\n{pd.DataFrame(table).round(3)}")


if __name__ == "__main__":
    parts = {f.__name__: f for f in (variances, screen, recovery, divergence, mice)}
    for name in sys.argv[1:] or parts:
        parts[name]()
