"""Time the joint models against their targets, and against their peers.

    python benchmarks/speed_joint.py [fits predictions peers first flies visits]

A fit's time includes building the model from its table, and standard errors. ``flies``
and ``visits`` are the biobank sizes, each run in a process of its own.
"""

import gc
import importlib.util
import os
import resource
import subprocess
import sys
import time

import numpy as np
import pandas as pd
from harness import (
    DATA,
    RECORDED_YARDSTICK,
    report,
    report_first_call,
    seconds,
    yardstick,
)
from scipy.special import logsumexp

import sm_killed as sk
from sm_killed.datasets.fruit_flies import MODELS, TABLE_6_2

FLY = {"subject": "fly", "time": "day", "duration": "lifespan"}
PBC = {"subject": "id", "time": "year", "duration": "years", "event": "status2"}
SLOPES = {"subject": "id", "time": "time", "duration": "duration", "event": "event"}


def read(name):
    return pd.read_csv(DATA / f"{name}.csv")


def fly_model(name, data, formula="eating ~ day"):
    return MODELS[name].from_formula(formula, data, **FLY)


def pbc_fit(data, formula="np.log(serBilir) ~ year", hazard="drug + age"):
    return sk.JointModel.from_formula(formula, data, **PBC, hazard=hazard).fit()


def slopes_fit(data):
    return sk.JointModel.from_formula("marker ~ time", data, **SLOPES).fit()


def fits():
    cohorts, eggs = read("simulated_cohorts"), read("medfly_eggs")
    params = TABLE_6_2["I"]
    for label, data in {
        "27 flies": cohorts.query("cohort == 'I'"),
        "1,000 flies": sk.datasets.simulate_fruit_flies(1000, rng=5),
    }.items():
        model = fly_model("I", data)
        values = model.update(params)
        ours = seconds(lambda: model.score(values), 50)  # noqa: B023
        share = ours / seconds(model.ssm.loglike, 10)
        report(f"Likelihood and gradient, {label}", ours)
        print(f"  {share:.2f} of statsmodels' Gaussian likelihood (target: 0.5)")
    for name in MODELS:
        times = [
            seconds(lambda d=data, m=name: fly_model(m, d).fit(), 3)
            for data in (
                sk.datasets.simulate_fruit_flies(27, name, s) for s in range(100, 111)
            )
        ]
        report(f"Model {name} on 27 flies, median of 11 cohorts", np.median(times), 0.5)
        report("  the slowest cohort", max(times), 0.5)
    for name, target, repeats in ("II", 5, 3), ("I", 100, 1):
        elapsed = seconds(
            lambda m=name: fly_model(m, eggs, "np.log1p(eggs) ~ day").fit(),
            repeats,
            False,
        )
        report(f"Model {name} on the medfly eggs", elapsed, target)
    pbc, slopes = read("pbc2"), read("simulated_slopes")
    report("pbc2 with covariates", seconds(lambda: pbc_fit(pbc)), 0.7)
    report("simulated_slopes", seconds(lambda: slopes_fit(slopes)), 2)
    three = [
        f"{m} ~ year" for m in ("np.log(serBilir)", "albumin", "np.log(prothrombin)")
    ]
    report("pbc2 with three markers", seconds(lambda: pbc_fit(pbc, three), 2), 15)


def ten_visits(n, seed):
    """Simulate subjects who are followed through ten yearly visits, unless they die."""
    res = slopes_fit(read("simulated_slopes"))
    return res, res.simulate(n, rng=seed)


def predictions():
    res, data = ten_visits(20_000, 0)
    visits = data.groupby("id").size()
    data = data[data["id"].isin(visits.index[visits >= 10][:10_000])]
    elapsed = seconds(lambda: res.predict_survival(data, 9, [1, 2, 3]))
    report(
        "Survival of 10,000 subjects with ten visits", elapsed, 0.5 / RECORDED_YARDSTICK
    )
    for name in MODELS:
        res = fly_model(name, sk.datasets.simulate_fruit_flies(27, name, 100)).fit()
        elapsed = seconds(lambda res=res: res.remaining_life(at="all"), 2)
        report(f"Remaining life of each fly on each day, model {name}", elapsed, 3)


def plain_statsmodels(data, p, draws=100):
    """Return the likelihood of model I, by statsmodels' simulation smoother."""
    from statsmodels.tsa.statespace.mlemodel import MLEModel

    rng, total = np.random.default_rng(0), 0.0
    for _, rows in data.groupby("fly"):
        days = rows["day"].to_numpy()
        model = MLEModel(
            rows["eating"].to_numpy() - p["Intercept"] - p["day"] * days, 2
        )
        model["design"] = [[p["loading.aging"], p["loading.serial"]]]
        model["obs_cov"], model["selection"] = [[p["sigma2"]]], np.eye(2)
        model["transition"] = np.diag([1, p["ar"]])
        model["state_cov"] = np.diag([1, 1 - p["ar"] ** 2])
        model.initialize_known(np.zeros(2), model["state_cov"])
        smoother, logs = model.simulation_smoother(), []
        for _ in range(draws):
            smoother.simulate(rng=rng)
            log = (
                p["gompertz.rate"] * days
                + p["association.aging"] * smoother.simulated_state[0]
            )
            hazard = p["gompertz.level"] * np.exp(log)
            logs.append(np.log(-np.expm1(-hazard[-1])) - hazard[:-1].sum())
        total += model.ssm.loglike() + logsumexp(logs) - np.log(draws)
    return total


def jmstate_fit(data):
    """Return jmstate's log-likelihood of the pbc2 model, at its default settings."""
    import torch
    from jmstate import MultiStateJointModel, types
    from jmstate.functions.base_hazards import Weibull

    torch.manual_seed(0)
    subjects = data.drop_duplicates("id")
    wide = data.assign(visit=data.groupby("id").cumcount(), y=np.log(data["serBilir"]))
    wide = wide.pivot(index="id", columns="visit", values=["year", "y"])
    age = (subjects["age"] - subjects["age"].mean()) / 10

    def tensor(values):
        return torch.tensor(np.asarray(values, dtype=np.float32))

    def line(t, effects):
        return (effects[..., :1] + effects[..., 1:] * t).unsqueeze(-1)

    def precision(size):
        return types.PrecisionParameters.from_covariance(torch.eye(size), "full")

    death = (0, 1)
    params = types.ModelParameters(
        torch.zeros(2),
        precision(2),
        precision(1),
        {death: Weibull(0.05, 1.0)},
        {death: torch.zeros(1)},
        {death: torch.zeros(2)},
    )
    design = types.ModelDesign(lambda fixed, x, b: fixed + b, line, {death: line})
    lives = [
        [(0.0, 0), (end, 1)] if died else [(0.0, 0)]
        for end, died in zip(subjects["years"], subjects["status2"], strict=True)
    ]
    model_data = types.ModelData(
        tensor(np.column_stack([subjects["drug"] == "placebo", age])),
        tensor(wide["year"]),
        tensor(wide["y"]).unsqueeze(-1),
        lives,
        tensor(subjects[["years"]]),
    )
    optimizer = torch.optim.Adam(params.parameters(), lr=0.1)
    model = MultiStateJointModel(design, params, optimizer, verbose=False)
    return model.fit(model_data).compute_summary().loglik_


def peers():
    def side_by_side(label, work, repeats=3):
        report(f"{label}: {work():.3f}", seconds(work, repeats, warm=False))

    data, params = read("simulated_cohorts").query("cohort == 'I'"), TABLE_6_2["I"]
    model, pbc = fly_model("I", data), read("pbc2")
    side_by_side("One likelihood, sm_killed", lambda: model.loglike(params), 20)
    side_by_side(
        "One likelihood, plain statsmodels", lambda: plain_statsmodels(data, params)
    )
    side_by_side("pbc2 with covariates, sm_killed", lambda: pbc_fit(pbc).llf)
    if importlib.util.find_spec("jmstate"):
        side_by_side("pbc2 with covariates, jmstate", lambda: jmstate_fit(pbc), 2)
    recorded = {
        "pbc2 with covariates, FastJM": 1.3,
        "pbc2 with covariates, JM": 3.6,
        "simulated_slopes, FastJM": 3.8,
        "simulated_slopes, JM": 8.3,
    }
    for label, elapsed in recorded.items():
        print(f"{label}: {elapsed / RECORDED_YARDSTICK:.1f} yardsticks (recorded)")


def first():
    code = (
        "import time, numpy as np, statsmodels.api, sm_killed as sk, sm_killed.joint\n"
        "rng, day = np.random.default_rng(0), np.tile(np.arange(1, 101), 27)\n"
        "fly, start = np.arange(2700) // 100, time.perf_counter()\n"
        "y = rng.normal(size=(27, 100)).cumsum(1).ravel() + rng.normal(size=2700)\n"
        "sk.KilledAR(y, subject=fly, time=day, duration=100 + fly).fit()\n"
        "print(time.perf_counter() - start)"
    )
    report_first_call("First fit", code)
    print("  targets: 20 s and 1 s")
    for names in (
        "sm_killed",
        "sm_killed.joint",
        "sm_killed.frailty",
        "sm_killed.behavior",
    ):
        code = (
            "import time, statsmodels.api; start = time.perf_counter()\n"
            f"import {names}; print(time.perf_counter() - start)"
        )
        runs = [
            float(subprocess.check_output([sys.executable, "-c", code]))
            for _ in range(3)
        ]
        print(f"import {names} adds {min(runs):.3f} s to statsmodels.api")


def large(label, data, fit, target, gigabytes):
    times = {}
    for threads in "2", "1":
        os.environ["NUMBA_NUM_THREADS"] = threads
        start = time.perf_counter()
        assert fit(data).converged
        times[threads] = time.perf_counter() - start
        gc.collect()  # the first model, before the second is built
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    report(f"{label}, {len(data):,} rows", times["2"], target)
    print(f"  peak memory of the process {peak:.2f} GB (target: {gigabytes})")
    print(f"  two threads give {times['1'] / times['2']:.2f} times one (target: 1.7)")


def flies():
    data = sk.datasets.simulate_fruit_flies(100_000, rng=7)
    large("Model I, 100,000 flies", data, lambda d: fly_model("I", d).fit(), 400, 3)


def visits():
    large("JointModel, 150,000 subjects", ten_visits(150_000, 7)[1], slopes_fit, 200, 2)


if __name__ == "__main__":
    if parts := sys.argv[1:]:
        print(f"The yardstick takes {yardstick():.3f} s")
        for part in parts:
            globals()[part]()
    else:
        for group in ["fits", "predictions", "peers", "first"], ["flies"], ["visits"]:
            subprocess.run([sys.executable, __file__, *group], check=True)
