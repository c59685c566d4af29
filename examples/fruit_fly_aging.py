"""Chapters 6 and 7 of Pavlov (2010), from Table 6.2 to figure 7.5.

    python examples/fruit_fly_aging.py [folder for the figures]

The thesis's 27 flies are not public, so this cohort is simulated from its model I.
`analyze` takes any table with the columns ``fly``, ``day`` and ``lifespan``.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import sm_killed as sk

MODELS = {
    "I": sk.KilledRandomWalk,
    "II": sk.KilledAR,
    "III": sk.KilledIntegratedAR,
    "IV": sk.KilledAgingRate,
}


def analyze(flies, formula, folder):
    """Fit the four models, save the figures, and return the fits and their p-values."""
    fits = {
        name: model.from_formula(
            formula, flies, subject="fly", time="day", duration="lifespan"
        ).fit()
        for name, model in MODELS.items()
    }
    print("Table 6.2: estimates and standard errors")
    print(sk.compare(fits).to_string(na_rep="", float_format="{:.5g}".format))

    # Two flies, as the best model sees them.
    best = min(fits, key=lambda name: fits[name].aic)
    figures = {
        "6.1": fits[best].plot_markers(),
        "7.1": fits[best].plot_aging(),
        "7.2": fits[best].plot_remaining_life(),
    }

    # Does each model reproduce the lifespans, and does the marker foretell them?
    tests = {
        name: {
            "7.3": fit.test_fit("population"),
            "7.4": fit.test_fit("subject"),
            "7.24": fit.test_fit("average"),
            "7.5": fit.test_association(),
        }
        for name, fit in fits.items()
    }
    for number in ("7.3", "7.4", "7.5"):
        figures[number], axes = plt.subplots(
            2, 2, figsize=(10, 7), layout="constrained"
        )
        for ax, name in zip(axes.flat, fits, strict=True):
            tests[name][number].plot(ax)
            ax.set_title(f"Model {name}. {ax.get_title()}")
    pvalues = pd.DataFrame(
        {
            name: {test.name: test.pvalue for test in each.values()}
            for name, each in tests.items()
        }
    )
    print("\nP-values of the supremum tests", pvalues.round(3), sep="\n")
    print(f"\nThe share of remaining life that model {best} explains")
    print(fits[best].r_squared().round(2))

    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, figure in figures.items():
        figure.savefig(Path(folder) / f"figure_{number}.png")
        plt.close(figure)
    return fits, pvalues


def main(folder="fruit_fly_figures"):
    print("27 simulated flies\n")
    flies = sk.datasets.simulate_fruit_flies(n=27, model="I", rng=0)
    return analyze(flies, "eating ~ day", folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
