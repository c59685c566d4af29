"""The time of the joint models' checks, in yardsticks.

python benchmarks/speed_diagnostics.py
"""

from itertools import count

import pandas as pd
from harness import DATA, report, seconds

import sm_killed as sk
from sm_killed.datasets.fruit_flies import MODELS

SEEDS = count()  # a new seed each time, so that no pool of null subjects is reused


def four_tests(label, results, target=None):
    for kind in ("population", "subject", "average"):
        elapsed = seconds(lambda k=kind: results.test_fit(k, rng=next(SEEDS)), 3)
        report(f"{label}: test_fit({kind!r})", elapsed, target)
    report(f"{label}: test_association", seconds(results.test_association, 3), target)


def main():
    for name, model in MODELS.items():
        flies = sk.datasets.simulate_fruit_flies(27, name, rng=7)
        results = model.from_formula(
            "eating ~ day", flies, subject="fly", time="day", duration="lifespan"
        ).fit()
        four_tests(f"27 simulated flies, model {name}", results, 30)

    results = sk.JointModel.from_formula(
        "np.log(serBilir) ~ year",
        pd.read_csv(DATA / "pbc2.csv"),
        subject="id",
        time="year",
        duration="years",
        event="status2",
        hazard="drug + age",
    ).fit()
    four_tests("pbc2", results)
    at = [2, 4, 6]
    calls = {
        "accuracy": lambda: results.accuracy(at=at, horizon=3),
        "cross_validate": lambda: sk.cross_validate(results, at, 3),
        "r_squared": results.r_squared,
        "innovations": results.innovations,
        "martingale_residuals": results.martingale_residuals,
    }
    for name, call in calls.items():
        report(f"pbc2: {name}", seconds(call, 3))


if __name__ == "__main__":
    main()
