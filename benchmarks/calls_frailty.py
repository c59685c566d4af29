"""The frailty models' public calls, for the benchmark of all calls."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from harness import Call

import sm_killed as sk

USUAL = 10_000
FORMULA = "age ~ dose + group"
AGES = np.linspace(1, 60, 50)


def cohort(scale, seed, covariates=0):
    """Draw censored Weibull lifetimes with a lognormal frailty and string ids."""
    rng, n = np.random.default_rng(seed), round(USUAL * scale)
    data = pd.DataFrame(
        {f"x{j}": rng.normal(size=n) for j in range(covariates)}, range(n)
    )
    data["dose"], data["group"] = rng.random(n), rng.choice(["a", "b", "c"], n)
    ages = 30 * (rng.exponential(size=n) / rng.lognormal(0, 1, n)) ** 0.4
    ages *= np.exp(-0.4 * data["dose"].to_numpy())
    stop = rng.uniform(5, 120, n)
    return data.assign(
        age=np.minimum(ages, stop),
        died=ages < stop,
        id=[f"subject-{i}" for i in range(n)],
        family=[f"family-{i // 4}" for i in range(n)],
    )


def build(data, formula=FORMULA, kind=sk.FrailtyMixture, **options):
    return kind.from_formula(formula, data, event="died", **{"shape": 2.5, **options})


def spells(data):
    """Split each life in three, with late entry, gaps and a changing dose."""
    parts = [
        data.assign(
            enter=np.minimum(data["age"] * 0.1, 3)
            if k == 0
            else data["age"] * (k / 3 + 0.05),
            age=data["age"] * ((k + 1) / 3),
            died=data["died"] & (k == 2),
            dose=data["dose"] + 0.1 * k,
        )
        for k in range(3)
    ]
    return pd.concat(parts)


def on_table(name, call, change=lambda data: data, covariates=0):
    def prepare(scale, seed):
        data = change(cohort(scale, seed, covariates))
        return len(data), lambda: call(data)

    return Call(name, prepare)


def on_results(name, call, **options):
    def prepare(scale, seed):
        data = cohort(scale, seed)
        res = build(data, **options).fit()
        return len(data), lambda: call(res, data)

    return Call(name, prepare)


def drawn(figure):
    figure.canvas.draw()
    plt.close(figure)


MANY = "age ~ " + " + ".join(f"x{j}" for j in range(30))
GAMMA = {"kind": sk.GammaFrailty, "shape": None}
TWO = pd.DataFrame({"dose": [0.0, 1.0], "group": "a"})

CALLS = [
    on_table("from_formula", build),
    on_table("fit by formula", lambda d: build(d).fit()),
    on_table(
        "fit by arrays",
        lambda d: sk.FrailtyMixture(
            d["age"].to_numpy(),
            d["dose"].to_numpy(),
            event=d["died"].to_numpy(),
            shape=2.5,
        ).fit(),
    ),
    on_table("fit, default shape", lambda d: build(d, shape=None).fit()),
    on_table(
        "fit, Gompertz", lambda d: build(d, baseline="gompertz", shape=0.15).fit()
    ),
    on_table("fit, clusters of four", lambda d: build(d).fit(groups="family")),
    on_table("fit, 30 covariates", lambda d: build(d, MANY).fit(), covariates=30),
    on_table(
        "fit, grouped ages",
        lambda d: build(d, interval=1).fit(),
        lambda d: d.assign(age=np.ceil(d["age"])),
    ),
    on_table(
        "fit, spells and late entry",
        lambda d: build(d, entry="enter", subject="id").fit(),
        spells,
    ),
    on_table("fit by spacings", lambda d: build(d).fit(objective="spacings")),
    on_table("fit, two atoms", lambda d: build(d).fit(max_atoms=2)),
    on_table("GammaFrailty fit", lambda d: build(d, **GAMMA).fit()),
    on_table("life_table", lambda d: sk.life_table(d, event="died", by="group")),
    on_table("early_hazard", lambda d: sk.early_hazard(d, event="died", until=15)),
    on_results("summary", lambda r, d: r.summary().as_html()),
    on_results("survival of the sample", lambda r, d: r.survival(AGES)),
    on_results("hazard of each subject", lambda r, d: r.hazard(AGES, d)),
    on_results("quantile", lambda r, d: r.quantile([0.1, 0.5, 0.9], d)),
    on_results("remaining_life", lambda r, d: r.remaining_life(d, at=d["age"])),
    on_results(
        "remaining_life, gamma", lambda r, d: r.remaining_life(d, at=10), **GAMMA
    ),
    on_results("survivor_frailty", lambda r, d: r.survivor_frailty(20, d)),
    on_results("posterior_frailty", lambda r, d: r.posterior_frailty()),
    on_results("crossings", lambda r, d: r.crossings(data=TWO)),
    on_results("simulate", lambda r, d: r.simulate(rng=0)),
    on_results("wald_test", lambda r, d: r.wald_test("group")),
    on_results("lr_test", lambda r, d: r.lr_test("group")),
    on_results("test_spacings", lambda r, d: r.test_spacings(max_age=50)),
    on_results("profile and interval", lambda r, d: r.profile("dose").conf_int()),
    on_results("profile of the shape", lambda r, d: r.profile("shape", [2, 2.5, 3])),
    on_results("bootstrap of 20, band", lambda r, d: r.bootstrap(20, rng=0).band(AGES)),
    on_results("survival_bounds", lambda r, d: r.survival_bounds(20)),
    on_results("mass_bounds", lambda r, d: r.mass_bounds(-9)),
    on_results("plot_hazard", lambda r, d: drawn(r.plot_hazard())),
    on_results("plot_frailty", lambda r, d: drawn(r.plot_frailty())),
    on_results("pickle and load", lambda r, d: pickle.loads(pickle.dumps(r))),
]
