import numpy as np
import pandas as pd
import pytest
from behavior.logs import BOUTS, alternating, bouts, summarize

import sm_killed as sk


@pytest.fixture(scope="module")
def daily():
    log = bouts((0, 30, "a"), (30, 70, "b"), (200, 60, "a"), (260, 90, "b"))
    log = pd.concat([log, log.assign(id="bob")])
    log["t"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(log.t * 864, unit="s")
    return sk.summarize_behavior(log.eval("d = d * 864"), **BOUTS)


def test_the_frame_has_every_window_lived(daily):
    lifespans = pd.DataFrame(
        {"id": ["cy", "bob", "ann"], "lifespan": [2, 3.5, 3.5], "dead": [1, 0, 1]}
    ).assign(sex=["f", "m", "f"])
    frame = daily.to_frame(lifespans, "a", event="dead")
    expected = {
        "subject": ["ann"] * 4 + ["bob"] * 3 + ["cy"] * 2,
        "window": [1, 2, 3, 4, 1, 2, 3, 1, 2],
        "a": np.log([3 / 7, np.nan, 1.5, np.nan, 3 / 7, np.nan, 1.5, np.nan, np.nan]),
        "duration": [4] * 4 + [3] * 3 + [2] * 2,
        "event": [1] * 4 + [0] * 3 + [1] * 2,
        "sex": list("ffffmmmff"),
    }
    pd.testing.assert_frame_equal(frame.drop(columns="a_var"), pd.DataFrame(expected))
    assert frame.a_var[0] == daily.fractions.logit_var[0]
    assert frame.a_var.isna().equals(frame.a.isna())
    assert daily.to_frame(lifespans, keep_last=True).a.notna()[3]
    assert daily.to_frame(markers="a_to_b").window.tolist() == [1, 3, 4] * 2


@pytest.mark.parametrize(
    ("value", "unit"),
    [
        (pd.Timedelta("110h"), None),
        (pd.Timestamp("2024-01-05 03:00"), None),
        ("2024-01-05", None),
        ("5", None),
        (120, "h"),
    ],
)
def test_lifespans_come_in_any_form(daily, value, unit):
    frame = daily.to_frame(pd.Series(value, ["ann", "bob"]), unit=unit)
    assert frame.duration.unique().tolist() == [5]


@pytest.mark.parametrize(
    ("lifespans", "message"),
    [
        (pd.Series({"ann": 5}), "lacks labels of the log.*'bob'"),
        (pd.Series([5, 5, 6], ["ann", "bob", "bob"]), "repeats.*'bob'"),
        (pd.Series({"ann": 5, "bob": 3}), "'bob'.*truncate=True"),
        (pd.Series({"ann": 5, "bob": -1}), "window 1.*'bob'"),
        (pd.Series({"ann": 5, "bob": None}), "missing.*'bob'"),
        (pd.Series({"ann": 5e5, "bob": 4e5}), "give unit="),
        (pd.DataFrame({"id": ["ann", "bob"], "lifespan": 5, "event": 0}), "event="),
    ],
)
def test_lifespans_that_do_not_fit_are_refused(daily, lifespans, message):
    with pytest.raises((sk.DataError, sk.SizeError), match=message):
        daily.to_frame(lifespans)


def test_days_are_not_taken_for_weeks():
    weekly = summarize(bouts((0, 10, "a")), window="7D", unit="D")
    with pytest.raises(sk.DataError, match="unit="):
        weekly.to_frame(pd.Series({"ann": 15}))
    assert len(weekly.to_frame(pd.Series({"ann": 15}), unit="D")) == 3


@pytest.mark.parametrize("mean", [0.5, 1, 3, 10])
@pytest.mark.parametrize("marker", ["b", "a_to_b"])
def test_a_rare_behaviors_marker_has_the_right_weighted_mean(marker, mean):
    """Plain logs, with half an event for none, are too high when so weighted."""
    rng, count = np.random.default_rng(0), round(6000 * mean)
    lengths = rng.exponential([1 / mean, 1e-3], (count, 2))
    daily = summarize(alternating(lengths.reshape(1, -1)), window=1, death=np.nan)
    frame = daily.to_frame(markers=marker)
    level = np.average(frame[marker], weights=1 / frame[f"{marker}_var"])
    truth = mean * (1e-3 if marker == "b" else 1)
    assert level == pytest.approx(np.log(truth), abs=0.08)


def test_a_screen_needs_deaths_and_known_markers(daily):
    lifespans = pd.DataFrame({"id": ["ann", "bob"], "lifespan": 5, "died": 0})
    with pytest.raises(sk.DataError, match="No subject died"):
        daily.screen(lifespans, event="died")
    with pytest.raises(ValueError, match="Did you mean 'a_to_b'"):
        daily.screen(lifespans, ["a to b"])
    with pytest.raises(TypeError, match="histry"):
        daily.screen(lifespans, histry=3)


def test_a_joint_model_recovers_the_planted_aging_process(flies):
    _, daily, lifespans = flies
    results = sk.KilledRandomWalk.from_formula(
        "eating ~ window",
        daily.to_frame(lifespans, "eating", event="died"),
        subject="subject",
        time="window",
        duration="duration",
        event="event",
        variance="eating_var",
    ).fit()
    truth = pd.Series({"loading.aging": -0.14, "association.aging": 0.2})
    errors = results.bse[truth.index]
    assert ((results.params[truth.index] - truth).abs() < 2.5 * errors).all()
    assert (truth.abs() > 3 * errors).all()
