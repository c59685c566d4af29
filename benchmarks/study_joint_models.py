"""Do JointModel's default 95 % intervals cover? A seeded study on simulated cohorts.

Run ``python benchmarks/study_joint_models.py [setting ...]``. Between them, the
settings use every process, family, baseline, association and kind of outcome.
"""

import sys
import warnings
from functools import cache, partial

import numpy as np
import pandas as pd
from harness import study

import sm_killed as sk

TREND = {"Intercept": 0.5, "time": 0.2}
SLOPES = {"var.intercept": 1.0, "var.slope": 0.04, "cov.intercept.slope": 0.05}
WEIBULL = {"weibull.log_level": -3.8, "weibull.shape": 1.2}
SPLINE = "bs(time, df=3, lower_bound=0, upper_bound=8)"

# Each setting: subjects, formulas, keywords, true parameters.
SETTINGS = {
    "slope-association": (
        400,
        ["y ~ time"],
        {"association": ["value", "slope"], "hazard": "x"},
        TREND
        | SLOPES
        | WEIBULL
        | {"sigma2": 0.15, "association.value": 0.7, "association.slope": 1.0}
        | {"hazard.x": 0.4},
    ),
    "brownian-piecewise": (
        250,
        [f"y ~ {SPLINE}"],
        {
            "process": ["intercept", "brownian"],
            "baseline": "piecewise",
            "knots": [2.5, 5.5],
        },
        {
            "Intercept": 0.5,
            f"{SPLINE}[1]": 1.0,
            f"{SPLINE}[2]": 0.3,
            f"{SPLINE}[3]": 1.2,
        }
        | {"var.intercept": 1.0, "var.brownian": 0.1, "sigma2": 0.15}
        | {"association.value": 0.7, "piecewise.log_level.1": -3.4}
        | {"piecewise.log_level.2": -3.0, "piecewise.log_level.3": -2.6},
    ),
    "ou-entry": (
        250,
        ["y ~ time"],
        {"process": "ou", "baseline": "gompertz", "entry": "entry"},
        TREND
        | {"var.ou": 0.8, "rate.ou": 0.2, "sigma2": 0.15, "association.value": 0.6}
        | {"gompertz.log_level": -3.6, "gompertz.rate": 0.1},
    ),
    "integrated-ou-cumulative-spline": (
        300,
        ["y ~ time"],
        {
            "process": "integrated-ou",
            "association": "cumulative",
            "baseline": "spline",
            "knots": 0,
        },
        TREND
        | {"var.integrated-ou": 0.2, "rate.integrated-ou": 0.4, "sigma2": 0.1}
        | {"association.cumulative": 0.1}
        | {
            f"spline.log_level.{i + 1}": v
            for i, v in enumerate([-2.8, -2.2, -2.8, -2.4])
        },
    ),
    "two-markers": (
        250,
        ["y ~ time", "z ~ time"],
        {"process": "intercept"},
        WEIBULL
        | {"Intercept[y]": 0.5, "time[y]": 0.2, "Intercept[z]": 0.0, "time[z]": -0.1}
        | {"var.intercept[y]": 1.0, "var.intercept[z]": 0.5}
        | {"cov.intercept[y].intercept[z]": -0.3, "sigma2[y]": 0.15, "sigma2[z]": 0.3}
        | {"association.value[y]": 0.6, "association.value[z]": -0.5},
    ),
    "shared-poisson-binomial": (
        250,
        ["y ~ time", "count ~ 1", "sign ~ 1"],
        {"family": ["gaussian", "poisson", "binomial"], "shared": True},
        SLOPES
        | {"weibull.log_level": -2.9, "weibull.shape": 1.2, "sigma2[y]": 0.15}
        | {"Intercept[y]": 0.5, "time[y]": 0.2, "Intercept[count]": 0.5}
        | {"Intercept[sign]": -0.5, "loading[count]": 0.4, "loading[sign]": 0.8}
        | {"association.value": 0.7},
    ),
    "negative-binomial": (
        250,
        ["count ~ time"],
        {"family": "negative-binomial", "process": "intercept"},
        {"Intercept": 1.5, "time": 0.1, "var.intercept": 0.5, "dispersion": 0.3}
        | {"association.value": 0.7, "weibull.log_level": -4.0, "weibull.shape": 1.2},
    ),
    "interval": (
        250,
        ["y ~ time"],
        {"interval": 1.0},
        TREND | SLOPES | WEIBULL | {"sigma2": 0.15, "association.value": 0.8},
    ),
    "causes": (
        400,
        ["y ~ time"],
        {"causes": [1, 2]},
        TREND
        | SLOPES
        | {"sigma2": 0.15, "association.value[1]": 0.8, "association.value[2]": -0.3}
        | {"weibull.log_level[1]": -4.0, "weibull.shape[1]": 1.2}
        | {"weibull.log_level[2]": -2.6, "weibull.shape[2]": 0.8},
    ),
    "makeham": (
        500,
        ["y ~ time"],
        {"process": "intercept", "baseline": "gompertz-makeham"},
        TREND
        | {"var.intercept": 1.0, "sigma2": 0.15, "association.value": 1.0}
        | {"gompertz.log_level": -7.0, "gompertz.rate": 0.6, "makeham.constant": 0.04},
    ),
}
COLUMNS = {"subject": "id", "time": "time", "duration": "end", "event": "status"}


@cache
def template(setting: str) -> sk.JointModel:
    """Return a model whose subjects lend their visits and covariates to simulations."""
    subjects, formulas, keywords, _ = SETTINGS[setting]
    rng = np.random.default_rng(0)
    ids = np.repeat(np.arange(subjects), 8)
    # Whole times where the census is at whole times; otherwise irregular ones.
    jitter = rng.uniform(0, 0.8, len(ids)) * ("interval" not in keywords)
    time = np.tile(np.arange(8.0), subjects)
    rows = pd.DataFrame({"id": ids, "time": time + jitter * (time > 0), "end": 8.0})
    rows["status"] = 1 + ids % 2 * ("causes" in keywords)
    rows["x"] = rng.normal(size=subjects)[ids]
    rows["entry"] = rng.uniform(0, 3, subjects)[ids] * ("entry" in keywords)
    for marker in ("y", "z", "count", "sign"):
        values = rng.integers(0, 2, len(ids))
        rows[marker] = np.where(
            (marker != "y") & (rng.random(len(ids)) < 0.3), np.nan, values
        )
    rows = rows[rows["time"] >= rows["entry"]]
    return sk.JointModel.from_formula(formulas, rows, **COLUMNS, **keywords)


def replicate(setting: str, seed: int) -> dict[str, float]:
    """Return whether each parameter's interval covers its true value."""
    _, formulas, keywords, truth = SETTINGS[setting]
    cohort = template(setting).simulate(truth, rng=seed, censor=8.0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        res = sk.JointModel.from_formula(formulas, cohort, **COLUMNS, **keywords).fit()
    lower, upper = res.conf_int().loc[list(truth)].to_numpy().T
    values = np.array(list(truth.values()))
    covered = dict(
        zip(truth, 1.0 * ((lower <= values) & (values <= upper)), strict=True)
    )
    return covered | {"(warned)": float(bool(caught))}


def band(name: str) -> tuple[float, float] | None:
    return None if name.startswith("(") else (0.92, 0.98)


if __name__ == "__main__":
    for name in sys.argv[1:] or SETTINGS:
        study(name, partial(replicate, name), band)
