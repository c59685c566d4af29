"""The joint models' public calls, for the benchmark of all calls."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
from harness import Call

import sm_killed as sk

FLY = {"subject": "fly", "time": "day", "duration": "lifespan"}
VISIT = {"subject": "id", "time": "time", "duration": "end", "event": "died"}


@cache
def flies(scale, seed):
    return sk.datasets.simulate_fruit_flies(round(150 * scale), rng=seed)


def long_lives(scale, seed):
    """Eight lives, whose length grows."""
    slow = {"gompertz.level": 1e-4 / scale, "gompertz.rate": 2e-3 / scale}
    rng, frames = np.random.default_rng(seed), []
    for fly in range(8):
        rate = slow["gompertz.rate"]
        days = (
            int(np.log1p(rng.exponential() * rate / slow["gompertz.level"]) / rate) + 2
        )
        eating = 0.1 * rng.normal(size=days).cumsum() + rng.normal(size=days)
        columns = {"day": np.arange(1, days + 1), "eating": eating}
        frames.append(pd.DataFrame(columns).assign(fly=fly, lifespan=days))
    return pd.concat(frames)


def short_lives(scale, seed):
    brief = {"gompertz.level": 0.15, "gompertz.rate": 0.1, "loading.aging": -0.6}
    return sk.datasets.simulate_fruit_flies(round(3000 * scale), rng=seed, params=brief)


def mostly_missing(scale, seed):
    data = sk.datasets.simulate_fruit_flies(round(300 * scale), "II", rng=seed)
    seen = np.random.default_rng(seed).random(len(data)) < 0.05
    return data.assign(eating=data["eating"].where(seen))


def string_ids(scale, seed):
    data = flies(scale, seed).sample(frac=1, random_state=seed)
    return data.assign(fly="fly " + data["fly"].astype(str))


@cache
def patients(scale, seed):
    """Random slopes, twenty covariates, two markers, a count and two causes."""
    rng, n = np.random.default_rng(seed), round(600 * scale)
    level, slope = rng.normal(0.5, 1, n), rng.normal(0.2, 0.2, n)
    subjects = pd.DataFrame(rng.normal(size=(n, 20))).add_prefix("x")
    death = rng.exponential(
        12 * np.exp(-0.7 * level - 2 * slope - 0.3 * subjects["x0"])
    )
    subjects["end"] = np.minimum(death, rng.uniform(4, 12, n))
    subjects["died"] = (death <= subjects["end"]).astype(int)
    subjects["cause"] = subjects["died"] * rng.integers(1, 3, n)
    subjects["entry"] = subjects["end"] * rng.uniform(0, 0.3, n)
    rows = subjects.reset_index(names="id").merge(
        pd.Series(np.arange(12.0), name="time"), "cross"
    )
    rows = rows[rows["time"] <= rows["end"]]
    true = level[rows["id"]] + slope[rows["id"]] * rows["time"]
    other = rng.normal(size=n)[rows["id"]] - 0.5 * true
    return rows.assign(
        y=rng.normal(true, 0.4),
        z=rng.normal(other, 0.5),
        k=rng.poisson(np.exp(true / 2)),
    )


def fly_model(data, model=sk.KilledRandomWalk, **keywords):
    return model.from_formula("eating ~ day", data, **FLY, **keywords)


def fly_arrays(data):
    arrays = {keyword: data[name].to_numpy() for keyword, name in FLY.items()}
    exog = np.column_stack([np.ones(len(data)), data["day"]])
    return sk.KilledRandomWalk(data["eating"].to_numpy(), exog, **arrays)


def patient_model(data, formula="y ~ time", **keywords):
    return sk.JointModel.from_formula(formula, data, **VISIT | keywords)


def patient_arrays(data):
    arrays = {keyword: data[name].to_numpy() for keyword, name in VISIT.items()}
    exog = np.column_stack([np.ones(len(data)), data["time"]])
    return sk.JointModel(data["y"].to_numpy(), exog, **arrays)


def on_table(name, make, work):
    def prepare(scale, seed):
        data = make(scale, seed)
        return len(data), lambda: work(data)

    return Call(name, prepare)


@cache
def fitted(make, scale, seed):
    data = make(scale, seed)
    model = patient_model(data, hazard="x0") if "id" in data else fly_model(data)
    return data, model.fit()


def on_fit(name, make, work):
    def prepare(scale, seed):
        data, res = fitted(make, scale, seed)
        return len(data), lambda: work(res, data)

    return Call(f"{name} ({make.__name__.replace('_', ' ')})", prepare)


def simulating(scale, seed):
    count = round(150 * scale)
    return 110 * count, lambda: sk.datasets.simulate_fruit_flies(count, rng=seed)


FITS = {
    "slopes": {},
    "20 covariates": {"hazard": " + ".join(f"x{j}" for j in range(20))},
    "Brownian": {"process": ["intercept", "slope", "brownian"]},
    "two markers": {"formula": ["y ~ time", "z ~ time"]},
    "Poisson": {"formula": "k ~ time", "family": "poisson"},
    "causes and entry": {"causes": "cause", "entry": "entry"},
    "intervals": {"interval": 0.5},
    "splines": {"formula": "y ~ bs(time, df=4)", "baseline": "spline"},
}
READINGS = {
    "summary": lambda res, data: str(res.summary()),
    "compare": lambda res, data: sk.compare({"a": res, "b": res}),
    "loglike": lambda res, data: res.model.loglike(res.params),
    "fit from a fit": lambda res, data: res.model.fit(res, cov_type="robust"),
    "profile": lambda res, data: res.profile(
        "Intercept", res.params["Intercept"] + np.array([-0.1, 0.1])
    ),
    "aging": lambda res, data: res.aging(),
    "aging, smoothed": lambda res, data: res.aging(kind="smoothed"),
    "predict_survival": lambda res, data: res.predict_survival(data, 4, [1, 5]),
    "predict_incidence": lambda res, data: res.predict_incidence(data, 4, [1, 5]),
    "survival_interval": lambda res, data: res.survival_interval(data, 4, 5, draws=50),
    "remaining_life": lambda res, data: res.remaining_life(data, 4, restrict=10),
    "draw_remaining_life": lambda res, data: res.draw_remaining_life(data, 4, 100),
    "predict_marker": lambda res, data: res.predict_marker(data, 4, [1, 5]),
    "population": lambda res, data: res.population(restrict=10),
    "simulate": lambda res, data: res.simulate(rng=0),
    "pickle and load": lambda res, data: pickle.loads(pickle.dumps(res)),
}
CALLS = [
    Call("simulate_fruit_flies", simulating),
    on_table("KilledRandomWalk.from_formula", flies, fly_model),
    on_table("KilledRandomWalk(arrays)", flies, fly_arrays),
    on_table("JointModel.from_formula", patients, patient_model),
    on_table("JointModel(arrays)", patients, patient_arrays),
    on_table("fit by arrays (flies)", flies, lambda data: fly_arrays(data).fit()),
    *(
        on_table(
            f"fit ({make.__name__.replace('_', ' ')})",
            make,
            lambda d: fly_model(d).fit(),
        )
        for make in (flies, long_lives, short_lives, string_ids)
    ),
    on_table(
        "fit (mostly missing)",
        mostly_missing,
        lambda d: fly_model(d, sk.KilledAR).fit(),
    ),
    *(
        on_table(
            f"JointModel.fit ({name})",
            patients,
            lambda d, k=k: patient_model(d, **k).fit(),
        )
        for name, k in FITS.items()
    ),
    *(
        on_fit(name, make, work)
        for make in (flies, patients)
        for name, work in READINGS.items()
    ),
    on_fit("aging", long_lives, READINGS["aging"]),
    on_fit(
        "whole-life survival",
        long_lives,
        lambda res, data: res.predict_survival(at="all", horizons=10),
    ),
]
