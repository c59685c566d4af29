"""Counts and point events are refused, and the remedies work."""

import numpy as np
import pandas as pd
import pytest
from behavior.logs import FRAMES, alternating, assert_same, bouts, summarize, to_frames

import sm_killed as sk

COUNTS = {
    "overdispersed": lambda rng: rng.negative_binomial(1, 0.1, 5000),
    "small": lambda rng: rng.poisson(0.5, 5000),
    "long": lambda rng: rng.poisson(0.3, 500_000).clip(max=4),
    "large": lambda rng: rng.poisson(40, 5000),
    "few": lambda rng: rng.poisson(3, 100),
    "zero in sleep": lambda rng: rng.poisson(3, 5000) * (np.arange(5000) % 1440 < 500),
    "capped": lambda rng: rng.geometric(0.05, 5000).clip(max=31),
    "speeds": lambda rng: np.abs(rng.normal(0, 0.1, 5000).cumsum()).round(1),
    "text": lambda rng: rng.poisson(3, 5000).astype(str),
}


def frames(values):
    return pd.DataFrame({"id": 1, "t": np.arange(len(values)), "s": values})


@pytest.mark.parametrize("kind", COUNTS)
def test_counts_are_refused_by_name(kind):
    log = frames(COUNTS[kind](np.random.default_rng(0)))
    for table in (log, log.assign(d=1)):
        with pytest.raises(sk.DataError, match=r"'s' looks like counts.*> 0"):
            summarize(table)
    with pytest.raises(sk.DataError, match="looks like counts"):
        sk.summarize_behavior([log[50:], log[:50]], **FRAMES, window=100)


def test_both_remedies_for_counts_work():
    log = frames(np.random.default_rng(0).poisson(0.5, 5000))
    active = summarize(log.assign(s=log.s > 0), window=5000).fractions
    assert active.fraction.tolist() == [(log.s == 0).mean(), (log.s > 0).mean()]
    listed = summarize(log, window=5000, states=np.unique(log.s))
    assert listed.fractions.exposure.tolist() == np.bincount(log.s).tolist()
    assert_same(summarize(log.astype({"s": "category"}), window=5000), listed)


@pytest.mark.parametrize("states", [2, 5, 40])
def test_integer_codes_are_states_even_in_order_of_frequency(states):
    rng = np.random.default_rng(0)
    log = alternating(rng.geometric(0.2, (1, 2000)))
    log["s"] = rng.geometric(4 / (4 + states), 2000).clip(max=states) - 1
    expected = log.groupby("s").d.sum().tolist()
    for table in (log, to_frames(log)):
        assert summarize(table, window=1e6).fractions.exposure.tolist() == expected


@pytest.mark.parametrize(("last", "share"), [(3, 0.05), (99, 0.001)])
def test_codes_that_change_at_every_frame_are_states(last, share):
    shares = [0.65 - share, 0.25, 0.1, share]
    log = frames(np.random.default_rng(0).choice([0, 1, 2, last], 5000, p=shares))
    exposure = summarize(log, window=5000).fractions.exposure
    assert exposure.tolist() == log.groupby("s").size().tolist()


def presses(labels="p", mean=30.0):
    rng = np.random.default_rng(0)
    times = rng.exponential(mean, 500).cumsum()
    return pd.DataFrame({"id": 1, "t": times, "s": rng.choice(list(labels), 500)})


EVENTS = {
    "times alone": presses(),
    "two levers": presses("lr"),
    "whole seconds": presses("lr", 2).round().drop_duplicates("t"),
    "bursts of licks": frames(["lick"] * 3000).query("t % 100 < 20"),
    "no duration": presses().assign(d=0),
    "empty durations": presses().assign(d=np.nan),
    "a nominal duration": presses().assign(d=1e-4),
    "among bouts": pd.concat([presses().assign(id="ann", d=0), bouts((0, 2e4, "a"))]),
}


@pytest.mark.parametrize("kind", EVENTS)
def test_point_events_are_told_to_be_counted(kind):
    with pytest.raises(sk.DataError, match=r"point event.*crosstab.*poisson"):
        summarize(EVENTS[kind])


def test_point_events_counted_as_told_give_their_rate():
    rng, rate = np.random.default_rng(0), 2.5
    lifespan = pd.Series(rng.geometric(0.1, 80), name="lifespan")
    rat = np.repeat(lifespan.index, rng.poisson(rate * lifespan))
    day = rng.integers(lifespan.to_numpy()[rat]) + 1
    counts = pd.crosstab(rat, day, rownames=["rat"], colnames=["day"]).stack()
    days = counts.rename("presses").reset_index().join(lifespan, on="rat")
    results = sk.JointModel.from_formula(
        "presses ~ 1",
        days.query("day <= lifespan").assign(died=1),
        subject="rat",
        time="day",
        duration="lifespan",
        event="died",
        family="poisson",
        process=["intercept"],
    ).fit_constrained({"association.value": 0})  # all rats have one rate
    assert np.exp(results.params["Intercept"]) == pytest.approx(rate, rel=0.06)


def test_bouts_that_never_touch_need_a_word_on_the_pauses():
    log = bouts(*((60 * i, 1, "ab"[i % 2]) for i in range(30)))
    with pytest.raises(sk.DataError, match=r"unit of the durations.*max_gap=0"):
        summarize(log)
    assert summarize(log, max_gap=0).rates["count"].sum() == 0
    assert summarize(log, max_gap=59).rates["count"].sum() == 29
