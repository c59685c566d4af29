"""Size, power and coverage of the joint models' checks, on simulated cohorts.

python benchmarks/study_diagnostics.py [size association power intervals general]

Every replication simulates a cohort and fits it with the defaults. Unless a setting
says otherwise, the truth is model I at the estimates of Table 6.2.
"""

import sys
import warnings
from functools import cache, partial
from itertools import product

import numpy as np
import pandas as pd
from harness import study

import sm_killed as sk
from sm_killed.datasets.fruit_flies import MODELS, TABLE_6_2

KINDS = ("population", "subject", "average")
TRUTH = TABLE_6_2["I"].dropna()
THESIS_SE = pd.Series(
    [0.075, 0.0020, 0.097, 0.012, 0.049, 0.057, 0.027, 0.00057, 0.0041], TRUTH.index
)
CELLS = list(product((27, 200), (False, True)))


def band(name):
    return (0.03, 0.07) if name.startswith("size") else None


def label(title, n, censored):
    return f"{title}: {n} subjects, {'censored' if censored else 'uncensored'}"


def fit(model):
    with warnings.catch_warnings():  # such fits stay in the study, and are counted
        warnings.simplefilter("ignore")
        return model.fit()


@cache
def template():
    """Return a model that simulates flies who are seen daily."""
    flies = sk.datasets.simulate_fruit_flies(20, "I", rng=0, censor=10_000)
    return fly_model("I", flies)


def fly_model(model, flies):
    return MODELS[model].from_formula(
        "eating ~ day",
        flies,
        subject="fly",
        time="day",
        duration="lifespan",
        event="died",
    )


def cohort(n, censored, rng, association=None):
    """Censoring is uniform over days 30 to 300, and takes about 30 %."""
    params = TRUTH.to_dict()
    if association is not None:
        params["association.aging"] = association
    censor = rng.integers(30, 301, n) if censored else np.inf
    return template().simulate(params, n, rng=rng, censor=censor)


def rejections(results, seed, prefix):
    return {
        f"{prefix} {kind}": results.test_fit(kind, rng=seed).pvalue <= 0.05
        for kind in KINDS
    }


def true_model(n, censored, seed):
    flies = cohort(n, censored, np.random.default_rng([1, n, censored, seed]))
    results = fit(fly_model("I", flies))
    lower, upper = results.conf_int().T.to_numpy()
    covered = (lower <= TRUTH[results.param_names]) & (
        TRUTH[results.param_names] <= upper
    )
    return {
        **rejections(results, seed, "size"),
        "power association": results.test_association(rng=seed).pvalue <= 0.05,
        "censored": 1 - flies.groupby("fly")["died"].first().mean(),
        "warned": bool(results.cautions),
        **covered.add_prefix("covers "),
        **results.params.add_prefix("estimate "),
        **results.bse.add_prefix("se "),
    }


def size(cells=CELLS):
    for n, censored in cells:
        outcomes = study(
            label("True model", n, censored), partial(true_model, n, censored), band
        )
        errors = {
            "Table 6.2": THESIS_SE,
            "SD of estimates": [outcomes[f"estimate {p}"].std() for p in TRUTH.index],
            "median SE": [outcomes[f"se {p}"].median() for p in TRUTH.index],
        }
        print(pd.DataFrame(errors).to_string(float_format="{:.2g}".format), flush=True)


def no_association(n, censored, seed):
    flies = cohort(n, censored, np.random.default_rng([2, n, censored, seed]), 0.0)
    test = fit(fly_model("I", flies)).test_association(rng=seed)
    return {"size association": test.pvalue <= 0.05}


def association():
    for n, censored in CELLS:
        study(
            label("No association", n, censored),
            partial(no_association, n, censored),
            band,
        )


def wrong_process(n, strength, model, seed):
    flies = cohort(n, False, np.random.default_rng([3, n, seed]), strength)
    return rejections(fit(fly_model(model, flies)), seed, "power")


def power():
    for n, (strength, model) in product((27, 200), [(0.063, "II"), (0.2, "II")]):
        title = f"Model I with association {strength}, fitted as {model}"
        study(
            label(title, n, False),
            partial(wrong_process, n, strength, model),
            band,
            100,
        )


def predictions(n, seed):
    """Cover the remaining lives of new flies at day 50, and their true survival."""
    rng = np.random.default_rng([4, n, seed])
    results = fit(fly_model("I", cohort(n, False, rng)))
    new = cohort(30, False, rng).query("lifespan > 50")
    life = new.groupby("fly")["lifespan"].first() - 50
    outcomes = {}
    for name, draws in {"plug-in": 0, "100 draws": 100}.items():
        ends = results.remaining_life(new, at=50, draws=draws, rng=seed)
        outcomes[f"remaining_life, {name}"] = life.between(
            ends.lower, ends.upper
        ).mean()
    true = at_truth().predict_survival(new, at=50, horizons=50).to_numpy().ravel()
    ends = results.survival_interval(new, at=50, horizons=50, rng=seed)
    outcomes["survival_interval"] = np.mean((ends.lower <= true) & (true <= ends.upper))
    return outcomes


@cache
def at_truth():
    return template().smooth(TRUTH)


def intervals():
    for n in (27, 200):
        study(
            label("Prediction intervals", n, False), partial(predictions, n), band, 100
        )


GENERAL = {
    "Intercept": 1.0,
    "time": 0.1,
    "var.intercept": 0.4,
    "var.slope": 0.01,
    "cov.intercept.slope": 0.0,
    "weibull.log_level[1]": -3.8,
    "weibull.shape[1]": 1.3,
    "weibull.log_level[2]": -3.0,
    "weibull.shape[2]": 1.0,
    "hazard.x[1]": 0.5,
    "hazard.x[2]": 0.0,
}


def general_model(table):
    return sk.JointModel.from_formula(
        "count ~ time",
        table,
        subject="id",
        time="time",
        duration="end",
        interval=0.5,
        entry="entry",
        event="status",
        causes=[1, 2],
        hazard="x",
        family="poisson",
    )


@cache
def general_template():
    """Return a model of 200 subjects who enter by time 2, and have yearly visits."""
    rng = np.random.default_rng(0)
    subjects = pd.DataFrame({"id": range(200), "x": rng.normal(size=200)})
    subjects = subjects.assign(
        entry=rng.integers(0, 5, 200) / 2, end=15.0, status=subjects.id % 3
    )
    table = subjects.merge(pd.Series(np.arange(13.0), name="time"), how="cross")
    return general_model(
        table.assign(time=table.time + table.entry, count=rng.poisson(3, len(table)))
    )


def everything(strength, seed):
    rng = np.random.default_rng([5, seed])
    params = GENERAL | {"association.value[1]": strength, "association.value[2]": 0.0}
    table = general_template().simulate(
        params, rng=rng, censor=rng.integers(8, 25, 200) / 2
    )
    results = fit(general_model(table))
    if strength:
        return rejections(results, seed, "size")
    return {"size association": results.test_association(rng=seed).pvalue <= 0.05}


def general():
    title = "JointModel of counts, with a covariate, entry, intervals and two causes"
    study(title, partial(everything, 0.8), band)
    study(f"{title}; no association", partial(everything, 0.0), band)


if __name__ == "__main__":
    parts = {f.__name__: f for f in (size, association, power, intervals, general)}
    for name in sys.argv[1:] or parts:
        parts[name]()
