"""The behavior part's public calls, for the benchmark of all calls."""

import pickle
import tempfile
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from harness import Call
from scipy import stats

import sm_killed as sk

FRAMES = {"subject": "fly", "time": "time", "state": "behavior"}
BOUTS = FRAMES | {"duration": "seconds"}


@cache
def flies(scale, seed):
    count = max(round(30 * scale), 3)
    return sk.datasets.simulate_behavior_log(count, watch=60, cages=60, rng=seed)


def random_log(seed, subjects, each, states=6, seconds=60):
    """Return touching bouts with text ids."""
    rng = np.random.default_rng(seed)
    lengths = rng.exponential(seconds, (subjects, each))
    columns = {
        "fly": np.repeat([f"fly {i}" for i in range(subjects)], each).astype(object),
        "time": (lengths.cumsum(axis=1) - lengths).ravel(),
        "behavior": rng.integers(states, size=lengths.size),
        "seconds": lengths.ravel(),
    }
    return pd.DataFrame(columns)


def frames(scale, seed):
    count = max(round(10 * scale), 1)
    return sk.datasets.simulate_behavior_log(count, layout="frames", days=4, rng=seed)[
        0
    ]


def summarizing(make, columns=BOUTS, **options):
    def prepare(scale, seed):
        log = make(scale, seed)

        def work():
            daily = sk.summarize_behavior(log, **columns, window=86_400, **options)
            return daily.fractions, daily.rates

        return len(log), work

    return prepare


def from_files(scale, seed):
    log, folder = frames(scale, seed).iloc[::10], tempfile.TemporaryDirectory()
    for fly, part in log.groupby("fly"):
        part.to_csv(Path(folder.name, f"{fly}.csv"), index=False)
    return len(log), lambda: sk.summarize_behavior(
        Path(folder.name).iterdir(), **FRAMES
    )


def on_log(work):
    def prepare(scale, seed):
        log, _ = flies(scale, seed)
        return len(log), lambda: work(log)

    return prepare


def on_result(make, work):
    """Time work on a fresh copy of a result, so that nothing is cached."""

    def prepare(scale, seed):
        log, lifespans = flies(scale, seed)
        saved = pickle.dumps(make(log, **BOUTS))
        return len(log), lambda: work(pickle.loads(saved), lifespans)

    return prepare


def drawn(figure):
    figure.canvas.draw()
    plt.close(figure)


def chart(scale, seed):
    rng = np.random.default_rng(seed)
    life = rng.geometric(1 / 40, round(1000 * scale))
    data = pd.DataFrame({"id": np.repeat(np.arange(len(life)), life)})
    data = data.assign(day=data.groupby("id").cumcount() + 1, y=rng.random(len(data)))
    return len(data), lambda: drawn(
        sk.plot_event_history(data, "y", subject="id", time="day")
    )


def simulating(scale, seed):
    log, lifespans = flies(scale, seed)
    return len(log), lambda: sk.datasets.simulate_behavior_log(
        len(lifespans), watch=60, cages=60, rng=seed
    )


def of_distributions(scale, seed):
    mean = round(1e6 * scale)
    laws = [(stats.poisson(mean), stats.nbinom(mean, 0.5)), (stats.norm(), stats.t(5))]
    return mean, lambda: [sk.insufficiency(*pair) for pair in laws]


def bouts(scale, seed):
    return flies(scale, seed)[0]


SUMMARIES = {
    "frames": summarizing(frames, FRAMES),
    "shuffled frames": summarizing(
        lambda scale, seed: frames(scale, seed).sample(frac=1, random_state=seed),
        FRAMES,
    ),
    "bouts": summarizing(bouts),
    "hours": summarizing(bouts, hours=(7, 19), timezone="UTC"),
    "sandwich": summarizing(bouts, cov_type="sandwich"),
    "jackknife": summarizing(bouts, cov_type="jackknife", blocks="intervals"),
    "many short lives": summarizing(lambda k, s: random_log(s, round(2000 * k), 20)),
    "two long lives": summarizing(lambda k, s: random_log(s, 2, round(300_000 * k))),
    "60 states": summarizing(lambda k, s: random_log(s, round(10 * k), 10_000, 60)),
    "CSV files": from_files,
}
METHODS = {
    "summary": lambda daily, lives: str(daily.summary()),
    "to_frame": lambda daily, lives: daily.to_frame(lives),
    "screen": lambda daily, lives: daily.screen(lives),
    "plot_event_history": lambda daily, lives: drawn(daily.plot_event_history(lives)),
}
CYCLE_METHODS = {
    "coefficients": lambda cycle, lives: cycle.coefficients,
    "screen": METHODS["screen"],
    "plot_budget": lambda cycle, lives: drawn(cycle.plot_budget()),
    "plot_patterns": lambda cycle, lives: drawn(cycle.plot_patterns()),
}
CALLS = [
    *(Call(f"summarize_behavior, {name}", call) for name, call in SUMMARIES.items()),
    *(
        Call(f"BehaviorSummary.{name}", on_result(sk.summarize_behavior, work))
        for name, work in METHODS.items()
    ),
    Call("daily_cycle", on_log(lambda log: sk.daily_cycle(log, **BOUTS))),
    *(
        Call(f"DailyCycle.{name}", on_result(sk.daily_cycle, work))
        for name, work in CYCLE_METHODS.items()
    ),
    Call(
        "insufficiency, log",
        on_result(sk.daily_cycle, lambda c, _: sk.insufficiency(c)),
    ),
    Call("insufficiency, distributions", of_distributions),
    Call("plot_event_history", chart),
    Call("simulate_behavior_log", simulating),
]
