"""Small joint models that between them use every feature."""

from functools import cache

import numpy as np
import pandas as pd
from brute_force import Continuous

import sm_killed as sk
from sm_killed.datasets.fruit_flies import MODELS, TABLE_6_2

FLY = {"subject": "fly", "time": "day", "duration": "lifespan"}
VISIT = {"subject": "id", "time": "time", "duration": "end", "event": "died"}
PBC = {"subject": "id", "time": "year", "duration": "years", "event": "status2"}


def table_params(model, **changes):
    changes = {name.replace("_", "."): value for name, value in changes.items()}
    return TABLE_6_2[model].dropna().to_dict() | changes


def fly_model(model, data, formula="eating ~ day", **keywords):
    return MODELS[model].from_formula(formula, data, **FLY | keywords)


@cache
def flies(model="I", n=27, seed=0):
    return sk.datasets.simulate_fruit_flies(n, model, rng=seed)


@cache
def fly_fit(model="I"):
    return fly_model(model, flies(model)).fit()


@cache
def patients(n=150, seed=1):
    """Return a random-slope cohort, simulated here with a closed-form hazard."""
    rng = np.random.default_rng(seed)
    level, slope = rng.normal(0.5, 1, n), rng.normal(0.2, 0.2, n)
    x, arm = rng.normal(size=n), rng.choice(["control", "treated"], n)
    rate, growth = 0.06 * np.exp(0.8 * level + 0.4 * x), 0.8 * slope + 0.05
    reached = 1 + growth * rng.exponential(size=n) / rate
    death = np.where(reached > 0, np.log(np.abs(reached)) / growth, np.inf)
    censor = rng.uniform(4, 12, n)
    subjects = pd.DataFrame(
        {"id": np.arange(n), "x": x, "arm": arm, "site": np.arange(n) % 15}
    ).assign(end=np.minimum(death, censor), died=(death <= censor).astype(int))
    rows = subjects.merge(pd.Series(np.arange(12.0), name="time"), how="cross")
    rows["time"] += (rows["time"] > 0) * rng.uniform(-0.3, 0.3, len(rows))
    rows = rows[rows["time"] <= rows["end"]].reset_index(drop=True)
    true = level[rows["id"]] + slope[rows["id"]] * rows["time"]
    return rows.assign(y=rng.normal(true, 0.4))


def patient_model(data=None, formula="y ~ time", **keywords):
    data = patients() if data is None else data
    return sk.JointModel.from_formula(formula, data, **VISIT | keywords)


@cache
def patient_fit():
    return patient_model(hazard="x + arm").fit()


def small_table():
    rng = np.random.default_rng(3)
    subjects = pd.DataFrame(
        {
            "id": range(5),
            "end": [3.0, 2.2, 4.0, 1.5, 3.4],
            "lower": [2.4, 2.2, 4.0, 0.0, 3.4],
            "start": [0.5, 0.0, 1.0, 0.0, 0.8],
            "status": [1, 2, 0, 1, 0],
            "x": [0.3, -1.0, 0.5, 1.2, 0.0],
        }
    )
    visits = [[0.5, 1.0, 2.0], [0.0, 0.7, 0.7, 2.2], [1.0, 2.5, 3.5], [0.0], [0.8, 3.0]]
    rows = subjects.assign(time=visits).explode("time").astype({"time": float})
    count = len(rows)
    return rows.reset_index(drop=True).assign(
        y=rng.normal(0.5, 0.8, count),
        z=np.where(np.arange(count) % 3 == 1, np.nan, rng.normal(0.5, 0.8, count)),
        k=rng.integers(0, 4, count),
        size=rng.integers(3, 6, count),
    )


ALL_PROCESSES = ["intercept", "slope", "brownian", "ou", "integrated-ou"]
KINDS = ["value", "slope", "cumulative"]
CASES = {
    "slopes": {},
    "brownian": {"process": ["intercept", "slope", "brownian"]},
    "ou": {"process": "ou", "baseline": "gompertz"},
    "every process": {"process": ALL_PROCESSES, "association": ["value", "cumulative"]},
    "slope and integral": {"process": ["slope", "integrated-ou"], "association": KINDS},
    "two markers": {"markers": {"y": "gaussian", "z": "gaussian"}},
    "two rough markers": {
        "markers": {"y": "gaussian", "z": "gaussian"},
        "process": ["brownian", "ou"],
    },
    "shared": {
        "markers": {"y": "gaussian", "z": "gaussian", "k": "poisson"},
        "process": ["intercept", "brownian"],
        "shared": True,
    },
    "poisson": {"markers": {"k": "poisson"}, "exposure": "size"},
    "negative binomial": {"markers": {"k": "negative-binomial"}, "process": "ou"},
    "binomial": {"markers": {"k": "binomial"}, "trials": "size"},
    "makeham": {"baseline": "gompertz-makeham", "hazard": "x"},
    "piecewise": {"baseline": "piecewise", "knots": [1.2, 2.6]},
    "spline": {"baseline": "spline", "knots": [2.0]},
    "interval": {"bounds": ("lower", "end"), "duration": None},
    "entry": {"entry": "entry", "process": ["intercept", "brownian"]},
    "causes": {"event": "status", "causes": [1, 2], "hazard": "x"},
    "all outcomes": {
        "event": "status",
        "causes": [1, 2],
        "bounds": ("lower", "end"),
        "duration": None,
        "entry": "entry",
        "baseline": "gompertz-makeham",
    },
}
_VALUES = {
    "Intercept": 0.3,
    "time": 0.15,
    "var.intercept": 0.5,
    "var.slope": 0.06,
    "var.integrated": 0.1,
    "var": 0.3,
    "cov": 0.02,
    "rate": 0.8,
    "sigma2": 0.3,
    "dispersion": 0.4,
    "loading": -0.7,
    "association.cumulative": 0.15,
    "association": 0.8,
    "weibull.shape": 1.3,
    "gompertz.rate": 0.2,
    "makeham": 0.05,
    "hazard": 0.4,
}


@cache
def small_case(name):
    """Return a model, its parameters, its table and its brute-force twin."""
    keywords = dict(CASES[name])
    markers = keywords.pop("markers", {"y": "gaussian"})
    table = small_table().assign(died=lambda rows: (rows["status"] > 0).astype(int))
    if "entry" in keywords:
        table["entry"] = table["start"]
    if "causes" not in keywords:
        table["status"] = table["died"]
    unused = ["lower"] * ("bounds" not in keywords)
    unused += ["size"] * (not {"exposure", "trials"} & set(keywords))
    table = table.drop(columns=unused)
    formulas = [f"{marker} ~ time" for marker in markers]
    model = patient_model(table, formulas, family=list(markers.values()), **keywords)
    params = {
        label: next((v for k, v in _VALUES.items() if label.startswith(k)), -2.2)
        * (1 + 0.07 * np.sin(3 * position))
        for position, label in enumerate(model.param_names)
    }
    causes = [str(cause) for cause in keywords.get("causes", [""])]
    knots = keywords.get("knots", [])
    knots = [0.0, *knots, 4.0] if keywords.get("baseline") == "spline" else knots
    return model, params, table, Continuous(params, markers, causes, knots)
