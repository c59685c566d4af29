"""Small logs, and a plain calculation to check summaries against."""

from collections import Counter

import numpy as np
import pandas as pd

import sm_killed as sk

FRAMES = {"subject": "id", "time": "t", "state": "s"}
BOUTS = FRAMES | {"duration": "d"}
FLIES = {"subject": "fly", "time": "time", "state": "behavior", "duration": "seconds"}
MICE = {
    "subject": "mouse",
    "time": "onset_s",
    "state": "state",
    "duration": "duration_s",
    "window": 86_400,
    "unobserved": ["Artifact"],
}


def bouts(*rows):
    """Return one subject's log from rows of (start, length, state)."""
    return pd.DataFrame(rows, columns=["t", "d", "s"]).assign(id="ann")


def summarize(log, **options):
    columns = BOUTS if "d" in log else FRAMES
    return sk.summarize_behavior(log, **columns | {"window": 100} | options)


def random_bouts(seed, size=120):
    """Return three subjects with gaps, long bouts and the unobserved label "?"."""
    rng = np.random.default_rng(seed)
    parts = []
    for name in ["ann", "bob", "cy"]:
        lengths = rng.geometric(0.2, size) + 230 * (rng.random(size) < 0.01)
        gaps = rng.choice([0, 1, 7, 260], size, p=[0.8, 0.1, 0.09, 0.01])
        starts = rng.integers(1000) + np.cumsum(lengths + gaps) - lengths
        states = rng.choice(list("abc?"), size, p=[0.45, 0.4, 0.05, 0.1])
        parts.append(pd.DataFrame({"id": name, "t": starts, "d": lengths, "s": states}))
    return pd.concat(parts, ignore_index=True)


def to_frames(log, step=1, time="t", duration="d"):
    frames = log.loc[log.index.repeat(log[duration] // step)]
    times = frames[time] + step * frames.groupby(level=0).cumcount()
    return frames.assign(**{time: times}).drop(columns=duration)


def by_hand(rows, window, hidden):
    """Count sorted rows of (subject, start, length, state), one at a time."""
    exposures, counts, origins, last = Counter(), Counter(), {}, (None, None, None)
    for who, start, length, state in rows:
        age = start - origins.setdefault(who, start)
        end = age + length
        if (
            last[:2] == (who, age)
            and last[2] != state
            and hidden not in (last[2], state)
        ):
            counts[who, age // window + 1, last[2], state] += 1
        while age < end and state != hidden:
            edge = min((age // window + 1) * window, end)
            exposures[who, age // window + 1, state] += edge - age
            age = edge
        last = who, end, state
    return dict(exposures), dict(counts)


def tallies(summary):
    """Return the nonzero exposures and counts, keyed as by `by_hand`."""
    times = summary.fractions.set_index(["subject", "window", "state"]).exposure
    counts = summary.rates.set_index(["subject", "window", "source", "target"])["count"]
    return times[times > 0].to_dict(), counts[counts > 0].to_dict()


def assert_same(a, b):
    pd.testing.assert_frame_equal(a.fractions, b.fractions, rtol=1e-7, atol=0)
    pd.testing.assert_frame_equal(a.rates, b.rates, rtol=1e-7, atol=0)


def markov_days(rng, generator, days, length, watch, period):
    """Simulate independent days on a grid of whole steps, as frames."""
    chances = (np.eye(len(generator)) + generator).cumsum(axis=1)
    state, path = np.zeros(days, int), []
    for step in range(-100, length):
        state = (rng.random(days)[:, None] > chances[state, :-1]).sum(axis=1)
        path += [state] * (step >= 0 and step % period < watch)
    times = np.flatnonzero(np.arange(length) % period < watch)
    starts = np.arange(days)[:, None] * length
    return pd.DataFrame(
        {"id": 1, "t": (starts + times).ravel(), "s": np.ravel(path, "F")}
    )


def alternating(lengths):
    """Return a subject for each row of lengths, with bouts of "a" and "b" in turn."""
    subjects, count = lengths.shape
    columns = {
        "id": np.repeat(np.arange(subjects), count),
        "t": (lengths.cumsum(axis=1) - lengths).ravel(),
        "d": lengths.ravel(),
        "s": np.tile(np.array(["a", "b"])[np.arange(count) % 2], subjects),
    }
    return pd.DataFrame(columns)


def days_with(fractions):
    """Return a summary whose subjects spend these shares of each day in state "a"."""
    shares = pd.DataFrame(fractions).stack().dropna().rename_axis(["id", "day"])
    first = shares.rename("d").reset_index().eval("t = day").assign(s="a")
    second = first.assign(t=first.t + first.d, d=1 - first.d, s="b")
    return summarize(pd.concat([first, second]), window=1, birth=0)
