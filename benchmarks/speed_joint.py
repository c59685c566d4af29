"""Time the joint models against their targets, and against their peers.

    python benchmarks/speed_joint.py [fits others predictions peers first flies visits]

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
from functools import partial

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
AIDS = {"subject": "patient", "time": "obstime", "duration": "Time", "event": "death"}
LIVER = [
    "np.log(serBilir) ~ year",
    "albumin ~ year",
    *(f"np.log({m}) ~ year" for m in ("prothrombin", "SGOT", "platelets", "alkaline")),
]
BROWNIAN = ["intercept", "slope", "brownian"]


def read(name):
    return pd.read_csv(DATA / f"{name}.csv")


def fly_model(name, data, formula="eating ~ day"):
    return MODELS[name].from_formula(formula, data, **FLY)


def joint_fit(formula, data, **keywords):
    return sk.JointModel.from_formula(formula, data, **keywords).fit()


def pbc_fit(data, formula=LIVER[0], hazard="drug + age", **keywords):
    return joint_fit(formula, data, **PBC, hazard=hazard, **keywords)


def slopes_fit(data):
    return joint_fit("marker ~ time", data, **SLOPES)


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
                sk.datasets.simulate_fruit_flies(27, name, s) for s in range(100, 120)
            )
        ]
        report(f"Model {name} on 27 flies, median of 20 cohorts", np.median(times), 0.5)
        report("  the slowest cohort", max(times), 0.5)
    logs = "np.log1p(eggs) ~ day"
    counts = FLY | {"family": "poisson", "process": "ou", "baseline": "gompertz"}
    for label, fit, target in (
        ("Model II on the medfly eggs", lambda: fly_model("II", eggs, logs).fit(), 5),
        ("Model I on the medfly eggs", lambda: fly_model("I", eggs, logs).fit(), 15),
        ("The eggs as counts", lambda: joint_fit("eggs ~ day", eggs, **counts), 25),
    ):
        report(label, seconds(fit, 2, warm=False), target)
    slopes = read("simulated_slopes")
    report("simulated_slopes", seconds(lambda: slopes_fit(slopes)), 0.5)
    for label, (fit, target) in liver_fits().items():
        report(label, seconds(fit, 20 if target < 1 else 3), target)


def liver_fits():
    """Return each fit to pbc2, and its target."""
    pbc, binary = read("pbc2"), [*LIVER[:2], "hepatomegaly ~ year"]
    families = ["gaussian", "gaussian", "binomial"]
    fit = partial(pbc_fit, pbc, hazard="age")
    return {
        "pbc2 with covariates": (partial(pbc_fit, pbc), 0.15),
        "pbc2, three markers": (partial(fit, LIVER[:3]), 1),
        "pbc2, six markers": (partial(fit, LIVER), 5),
        "pbc2, two Gaussian and one binary": (partial(fit, binary, family=families), 5),
        "pbc2, three with Brownian motion": (
            partial(fit, LIVER[:3], process=BROWNIAN),
            8,
        ),
    }


def others():
    """Time data sets that have no target."""
    aids = partial(joint_fit, "CD4 ~ obstime", read("aids"), **AIDS, hazard="drug")
    visits = read("paquid").query("age <= agedem and agedem > age_init")
    since = visits.eval("years = age - age_init").eval("end = agedem - age_init")
    dementia = partial(joint_fit, subject="ID", event="dem", baseline="gompertz")
    by_age = {"time": "age", "duration": "agedem", "entry": "age_init"}
    by_study = {"time": "years", "duration": "end", "hazard": "age_init + CEP"}
    tests = [f"{test} ~ years + CEP" for test in ("IST", "MMSE", "BVRT")]
    for label, fit in {
        "aids": aids,
        "aids, Brownian motion": partial(aids, process=["intercept", "brownian"]),
        "aids, value and slope": partial(aids, association=["value", "slope"]),
        "paquid": partial(dementia, tests[0], since, **by_study),
        "paquid, three markers": partial(dementia, tests, since, **by_study),
        "paquid, by age": partial(
            dementia, "IST ~ age + I(age**2) + CEP", visits, **by_age
        ),
    }.items():
        report(label, seconds(fit, 3))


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
    pbc = read("pbc2")
    res, patient = pbc_fit(pbc), pbc.query("id == 2")
    elapsed = seconds(lambda: res.survival_interval(patient, 5, [1, 3, 5]))
    report("survival_interval for one patient", elapsed, 1)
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
    os.environ["NUMBA_NUM_THREADS"] = "1"
    slopes, fits = read("simulated_slopes"), liver_fits()
    for label, fit, recorded in (
        (
            "pbc2 with covariates",
            fits["pbc2 with covariates"][0],
            (0.13, 0.95, 1.5, 5.9),
        ),
        ("simulated_slopes", lambda: slopes_fit(slopes), (0.38, 6.2, 9.2)),
        ("pbc2, three markers", fits["pbc2, three markers"][0], (2.2, 18, 122)),
    ):
        elapsed = seconds(fit)
        report(f"{label}, on one thread", elapsed)
        names = "sm_killed 0.1.0", "VAJointSurv", "FastJM", "JM"
        for name, peer in zip(names, recorded, strict=False):
            print(f"  {name} took {peer} s on one thread, in a run recorded elsewhere")
    del os.environ["NUMBA_NUM_THREADS"]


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
    print("  targets: 50 yardsticks, and 1 s")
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
        for group in (
            ["fits", "others", "predictions", "peers", "first"],
            ["flies"],
            ["visits"],
        ):
            subprocess.run([sys.executable, __file__, *group], check=True)
