import numpy as np
import pandas as pd
import pytest
from behavior.logs import (
    assert_same,
    bouts,
    random_bouts,
    summarize,
    tallies,
    to_frames,
)

import sm_killed as sk

BERLIN = "Europe/Berlin"
FORMS = {
    "naive": lambda t: t,
    "seconds": lambda t: t.dt.as_unit("s"),
    "arrow": lambda t: t.astype("timestamp[ms][pyarrow]"),
    "zoned": lambda t: t.dt.tz_localize("Asia/Kolkata"),
    "objects": lambda t: t.astype(object),
    "text": lambda t: t.astype(str),
    "text with Z": lambda t: t.dt.strftime("%Y-%m-%dT%H:%M:%S.000Z"),
    "text with offset": lambda t: t.dt.tz_localize("Asia/Kolkata").astype(str),
    "timedelta": lambda t: t - pd.Timestamp("2024-01-13"),
    "timedelta text": lambda t: (t - pd.Timestamp("2024-01-13")).astype(str),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_time_equals_plain_seconds(form):
    log = random_bouts(0).eval("t = 60 * t").eval("d = 60 * d")
    options = {"window": 86_400, "hours": (6.5, 19), "unobserved": ["?"]}
    stamps = pd.Timestamp("2024-01-13") + pd.to_timedelta(log.t, unit="s")
    other = log.assign(t=FORMS[form](stamps), d=pd.to_timedelta(log.d, unit="s"))
    assert_same(
        summarize(other, **options | {"window": "1D"}), summarize(log, **options)
    )


@pytest.mark.parametrize("hours", [(7, 19), (19, 7), (6.25, 6.75), (0, 24)])
def test_hours_equal_filtering_the_frames(hours):
    log = random_bouts(2)
    frames = to_frames(log)
    clock = frames.t / 60 % 24
    opens, closes = clock >= hours[0], clock < hours[1]
    kept = frames[opens & closes if hours[0] < hours[1] else opens | closes]
    expected = kept.groupby(["id", kept.t // 1440 + 1, "s"]).size().to_dict()
    daily = summarize(log, window="1D", unit="min", hours=hours, birth=0)
    assert tallies(daily)[0] == pytest.approx(expected)


@pytest.mark.parametrize(("day", "hours"), [("2024-03-31", 23), ("2024-10-27", 25)])
def test_a_clock_change_makes_no_time_and_no_transition(day, hours):
    start = pd.Timestamp(day, tz=BERLIN)
    times = start + pd.to_timedelta(np.arange(hours * 60), unit="min")
    log = pd.DataFrame(
        {"id": 1, "t": times, "s": np.where(times.hour < 7, "dark", "lit")}
    )
    text = log.assign(t=log.t.astype(str))
    for table, options in [(log, {}), (text, {"timezone": BERLIN})]:
        whole = summarize(table, window="2D", **options)
        assert whole.fractions.exposure.tolist() == [(hours - 17) * 3600, 17 * 3600]
        assert whole.rates["count"].sum() == 1
        daylight = summarize(table, window="2D", hours=(7, 19), **options)
        assert daylight.fractions.exposure.tolist() == [0, 12 * 3600]
    with pytest.raises(sk.DataError, match="timezone="):
        summarize(text, hours=(7, 19))


def test_a_local_birth_date_is_read_on_the_logs_clock():
    log = bouts((pd.Timestamp("2024-01-02 23:30", tz=BERLIN), 3600, "a"))
    daily = summarize(log.assign(born="2024-01-01"), window="1D", birth="born")
    assert tallies(daily)[0] == {("ann", 2, "a"): 1800, ("ann", 3, "a"): 1800}


def test_a_stopwatch_is_read_as_seconds():
    log = bouts(("0:00:00", "0:01:30.5", "a"), ("0:01:30.5", "25:00:00", "b"))
    assert summarize(log, window="2D").fractions.exposure.tolist() == [90.5, 90_000]


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (["01/02/2024 07:00", "01/02/2024 08:00"], {}, "ambiguous.*format="),
        (["01.02.2024 07:00", "01.02.2024 08:00"], {}, "ambiguous.*format="),
        (["01:30", "02:30"], {}, "hours:minutes:seconds"),
        (["2024-01-01 07:00Z", "2024-01-01 08:00"], {}, "with and without"),
        (["2024-10-27 01:30", "2024-10-27 02:30"], {"timezone": BERLIN}, "repeats"),
        (["2024-01-01 07:00", None], {}, "missing values"),
        (["2024-01-01 07:00"] * 2, {}, "ann .* at time 2024-01-01 07:00:00"),
    ],
)
def test_doubtful_times_are_refused(times, options, message):
    with pytest.raises(sk.DataError, match=message):
        summarize(bouts((times[0], 1, "a"), (times[1], 1, "b")), **options)
