"""Coverage of the frailty models' default intervals, and size of the spacings test.

    python benchmarks/study_frailty.py [coverage] [spacings] [entry] [others] [bounds]

All data are simulated, with 1,000 subjects a replication.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from harness import study

import sm_killed as sk

SUBJECTS = 1_000
REPLICATIONS = 1_000
TRUTH = pd.Series({"dose": 0.5, "treated": -0.3})
SHAPES = {"weibull": 2.0, "gompertz": 0.1}
FRAILTIES = {
    "gamma": lambda rng, n: rng.gamma(2, 0.5, n),
    "two-point": lambda rng, n: rng.choice([0.3, 2.0], n),
}
LAPLACE = {
    "gamma": lambda a: (1 + a / 2) ** -2,
    "two-point": lambda a: (np.exp(-0.3 * a) + np.exp(-2 * a)) / 2,
}


def cohort(seed, frailty, *, baseline="weibull", clusters=0, n=SUBJECTS):
    """Draw lifetimes. With clusters, each shares its treatment and a random effect."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"dose": rng.normal(size=n), "treated": rng.integers(2, size=n)}
    )
    z = FRAILTIES[frailty](rng, n)
    if clusters:
        data["cluster"] = np.arange(n) % clusters
        data["treated"] = data["cluster"] % 2
        z = z * rng.lognormal(0, 0.5, clusters)[data["cluster"]]
    exposure, effect = rng.exponential(size=n) / z, np.exp(data[TRUTH.index] @ TRUTH)
    if baseline == "weibull":
        data["age"] = 30 * exposure**0.5 / effect
    else:
        data["age"] = 10 * np.log1p(exposure / effect / 5e-4)
    data["stop"] = rng.uniform(0, 150, n)
    data["enter"] = 60 + rng.uniform(0, 20, n) * (rng.random(n) < 0.3)
    return data


def censored(data, stop):
    return data.assign(age=np.minimum(data["age"], stop), died=data["age"] <= stop)


def coverage(seed, frailty, design):
    """Fit one cohort, and tell which of the default 95 % intervals cover."""
    options, groups = {"shape": 2.0}, None
    if design.startswith("clusters"):
        data, groups = cohort(seed, frailty, clusters=50), "cluster"
    elif design.startswith("gompertz"):
        data = cohort(seed, frailty, baseline="gompertz", n=5 * SUBJECTS)
        options = {"baseline": "gompertz", "shape": 0.1}
        if "entry" in design:
            data = censored(data[data["age"] > data["enter"]], 95)
            options |= {"entry": "enter", "event": "died"}
        data = data.head(SUBJECTS)
    else:
        data = cohort(seed, frailty)
    if "grouped" in design:
        data = data.assign(age=5 * np.ceil(data["age"] / 5))
        data = censored(data, 5 * np.ceil(data["stop"] / 5))
        options |= {"interval": 5, "event": "died"}
    if "default shape" in design:
        options["shape"] = None
    model = sk.FrailtyMixture.from_formula("age ~ dose + treated", data, **options)
    with warnings.catch_warnings(action="ignore"):
        res = model.fit(groups=groups)
    ends = res.conf_int().loc[TRUTH.index]
    covers = TRUTH.between(ends[0], ends[1]).add_prefix("covers ")
    outcomes = {**covers, "converged": res.converged}
    if "entry" in design:
        test = res.test_spacings(rng=np.random.default_rng([seed, 1]))
        outcomes["rejects: delayed entry"] = test.pvalue < 0.05
    return outcomes


def rejections(seed, frailty):
    """Test one cohort as it is, and as coarser records would have it."""
    data = cohort(seed, frailty)
    plain = data.assign(age=data["age"] * np.exp(data[TRUTH.index] @ TRUTH))
    days = np.ceil(plain["age"])
    tied, census = plain.assign(age=days - 0.5), plain.assign(age=days)

    def fit(data, formula="age ~ 1", shape=2.0, **options):
        model = sk.FrailtyMixture.from_formula(formula, data, shape=shape, **options)
        return model.fit()

    exact, rounded = fit(plain), fit(tied)
    grouped = censored(census, np.ceil(census["stop"]))
    tests = {
        "no ties": exact.test_spacings,
        "no ties, covariates": fit(data, "age ~ dose + treated").test_spacings,
        "no ties, ages to 40": partial(exact.test_spacings, max_age=40),
        "ties": rounded.test_spacings,
        "ties, ages to 40": partial(rounded.test_spacings, max_age=40),
        "ties, grouped, censored": fit(grouped, interval=1, event="died").test_spacings,
    }
    rng = np.random.default_rng([seed, 1])
    outcomes = {
        f"rejects: {k}": test(rng=rng).pvalue < 0.05 for k, test in tests.items()
    }
    return outcomes | {
        "power at shape 1": fit(plain, shape=1).test_spacings().pvalue < 0.05
    }


def bounds(seed, frailty):
    """Tell whether the bounds on survival, and the one on the shape, cover."""
    data = cohort(seed, frailty)
    res = sk.FrailtyMixture.from_formula("age ~ dose + treated", data, shape=2).fit()
    found = res.survival_bounds(30, {"dose": 1.0, "treated": 0}).iloc[0]
    truth = LAPLACE[frailty](np.exp(2 * TRUTH["dose"]))
    default = sk.FrailtyMixture.from_formula("age ~ dose + treated", data).fit()
    lowest = default.profile("shape", [default.shape]).conf_int()["lower"]
    return {
        "covers survival": found["lower"] <= truth <= found["upper"],
        "shape is above its bound": lowest <= 2,
    }


def band(name):
    return {"covers": (0.93, 0.97), "rejects:": (0.03, 0.07)}.get(name.split()[0])


DESIGNS = {
    "coverage": ["given shape", "default shape", "clusters", "clusters, default shape"],
    "entry": ["gompertz, delayed entry"],
    "others": ["grouped and censored, default shape", "gompertz"],
}

if __name__ == "__main__":
    for part in sys.argv[1:] or [*DESIGNS, "spacings", "bounds"]:
        for frailty in FRAILTIES:
            for design in DESIGNS.get(part, []):
                replicate = partial(coverage, frailty=frailty, design=design)
                study(f"{frailty} frailty, {design}", replicate, band, REPLICATIONS)
            if part == "spacings":
                replicate = partial(rejections, frailty=frailty)
                study(f"{frailty} frailty, spacings", replicate, band, REPLICATIONS)
            if part == "bounds":
                replicate = partial(bounds, frailty=frailty)
                study(f"{frailty} frailty, bounds", replicate, band)
