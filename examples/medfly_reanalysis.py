"""Reanalyze the medfly experiment, as in Koenker and Gu.

    python examples/medfly_reanalysis.py [--data flies.rda] [--output medflies]
    python examples/medfly_reanalysis.py --simulated

It draws the eight figures of "Frailty, Profile Likelihood and Medfly Mortality", and
sets each published number beside ours. The data are those of Carey, Liedo, Orozco and
Vaupel (1992). With --simulated it needs no download, and every output says so.
"""

import argparse
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import sm_killed as sk
from sm_killed.frailty.spacings import statistic

SEXES = {"Males": 0, "Females": 1}
# The shapes that Koenker and Gu used.
SHAPES = {"weibull": 2.85, "gompertz": 0.24, "Males": 2.793, "Females": 2.909}
DENSITY_SHAPE = 2.95
# Fitted to the real data at those shapes: log frailties, and their masses.
FITTED = {
    "Males": (
        [-13.121, -11.443, -9.944, -8.832, -3.184],
        [0.000064, 0.000194, 0.095474, 0.899860, 0.004409],
    ),
    "Females": (
        [-13.536, -11.751, -10.658, -9.763, -8.432, -2.816],
        [0.000157, 0.001436, 0.067738, 0.206481, 0.723114, 0.001074],
    ),
}
NOTES = {
    "dead by day 50": "The paper's 99.5 % is not what the data give.",
    "shapes by sex": (
        "The early fit depends on its last day, which the paper's text does not give "
        "for the sexes. The mixtures use the authors' shapes."
    ),
    "hazards cross": (
        "The paper reads its ages off a figure. The raw rates cross near day 24. The "
        "fitted curves also cross on the third day, among few deaths."
    ),
    "survival curves cross": "Ours include the early crossing too.",
    "R_n to day 50": (
        "1.2 million deaths fall on 136 days, so most spacings are zero. Spacings over "
        "the distinct ages come close to the published figure, but they ignore the "
        "counts and are no valid test. Placing each death at random within its day is "
        "valid, and rejects shape 2.85 at these ages too."
    ),
    "density": (
        "Density varies between 167 cages, not between flies, so the Wilks interval is "
        "far too narrow. Density also differs between the pupal cohorts, and within "
        "them the data show no effect. None of this is a causal estimate."
    ),
}


def simulate(rng=0):
    """Draw 167 cages from the fitted mixtures and the fitted density effect."""
    rng, rows = np.random.default_rng(rng), []
    for cage in range(1, 168):
        begin = np.clip(rng.normal(0.72, 0.145), 0.18, 0.97)
        for sex, (log_frailty, mass) in FITTED.items():
            count = round(5000 * begin)
            frailty = np.exp(rng.choice(log_frailty, count, p=mass / np.sum(mass)))
            ages = (rng.exponential(size=count) / frailty) ** (1 / SHAPES[sex])
            days = np.floor(ages * np.exp(0.4943 * (begin - 0.75))).clip(min=1)
            days, num = np.unique(days, return_counts=True)
            labels = {"female": SEXES[sex], "cage": cage, "cohort": cage % 8 + 1}
            rows.append(
                pd.DataFrame({"age": days + 0.5, "num": num, "begin": begin, **labels})
            )
    return pd.concat(rows, ignore_index=True)


def mixture(flies, formula="age ~ 1", **options):
    return sk.FrailtyMixture.from_formula(formula, flies, freq_weights="num", **options)


class Reanalysis:
    """The paper's sections in order. Each saves its figures and records its numbers."""

    def __init__(self, flies, folder, simulated):
        self.flies, self.folder, self.simulated = flies, folder, simulated
        self.rows = []

    def record(self, quantity, published, ours):
        self.rows.append((quantity, published, ours))

    def save(self, fig, number, title):
        fig.suptitle(f"{'SIMULATED DATA. ' * self.simulated}Figure {number}: {title}")
        fig.savefig(self.folder / f"{'simulated_' * self.simulated}figure_{number}.png")
        plt.close(fig)

    def raw_rates(self):
        table = sk.life_table(self.flies, "age", freq_weights="num").set_index("age")
        fig, ax = panels(1)
        shown = table[table["at_risk"] >= 10]
        ax.plot(shown["rate"], ".", color="gray", label="daily rate")
        ax.plot(shown["smoothed"], color="#0072B2", label="geometric weekly average")
        ax.set(xlabel="Age in days, while ten flies are left", ylabel="Mortality rate")
        ax.legend(frameon=False)
        self.save(fig, 1, "mortality falls at old ages")
        dead = 100 * (1 - table["survival"])
        self.record("Percent dead by day 50", "99.5", f"{dead[49.5]:.1f}")
        self.record("Percent dead by day 60", "99.8", f"{dead[59.5]:.1f}")
        self.record("Last day of death", "172", f"{table.index[-1] + 0.5:.0f}")

    def baselines(self):
        fig, ax = panels(1)
        early = {}
        for baseline, until in ("weibull", 20), ("gompertz", 15):
            early[baseline] = sk.early_hazard(
                self.flies, "age", freq_weights="num", until=until, baseline=baseline
            )
            fitted = early[baseline].rate(np.linspace(1, 1.3 * until))
            ax.plot(fitted, label=f"{baseline.capitalize()}, to day {until}")
        raw = early["weibull"].table.query("rate > 0 and age < 100")
        ax.plot(raw["age"], raw["rate"], ".", color="gray", zorder=0)
        ax.set(yscale="log", xlabel="Age in days", ylabel="Mortality rate")
        ax.legend(frameon=False)
        self.save(fig, 2, "baselines fitted to the first days")
        weibull, gompertz = early.values()
        ours = f"{gompertz.level:.4g} exp({gompertz.slope:.4g} t)"
        self.record("Gompertz early hazard", "0.002 exp(0.24 t)", ours)
        ours = f"{weibull.level:.3g} t^{weibull.slope:.4g}"
        self.record("Weibull early hazard", "0.0004 t^1.85", ours)

    def mixtures(self):
        (masses, left), (hazards, right) = panels(2), panels(2)
        published = {"gompertz": "more than 6", "weibull": "6"}
        for position, baseline in enumerate(published):
            res = mixture(self.flies, baseline=baseline, shape=SHAPES[baseline]).fit()
            name = baseline.capitalize()
            res.plot_frailty(left[position], cube_root=True)
            res.plot_hazard(right[position])
            left[position].set_title(name)
            right[position].set(title=name, xlim=(0, 130), ylim=(0, 0.3))
            ours = f"{len(res.atoms)} (log-likelihood {res.llf:.3f})"
            self.record(f"{name} atoms", published[baseline], ours)
        self.save(masses, 3, "the mixing distributions")
        self.save(hazards, 4, "hazards of the mixtures")

        all_ages, to_50 = res.test_spacings(), res.test_spacings(max_age=50)
        self.record("R_n, shape 2.85", "rejects", describe(all_ages))
        self.record("R_n to day 50", "0.33", describe(to_50))
        young = self.flies[self.flies["age"] <= 50]
        for label, flies, number in ("", self.flies, ""), (" to day 50", young, "0.33"):
            fit = mixture(flies, shape=SHAPES["weibull"]).fit()
            value = statistic(fit.survival(flies["age"].unique()).to_numpy())
            self.record(
                f"R_n{label} over distinct ages (invalid)", number, f"{value:.3f}"
            )

    def sexes(self):
        (starts, axes), (hazards, ax) = panels(2), panels(1)
        fits = {}
        for own, (sex, code) in zip(axes, SEXES.items(), strict=True):
            flies = self.flies[self.flies["female"] == code]
            early = sk.early_hazard(flies, "age", freq_weights="num", until=21)
            early.plot(own)
            dead = 1 - early.table.set_index("age")["survival"][20.5]
            title = f"{sex}: shape {early.shape:.3f} to day 21 ({dead:.0%} dead)"
            own.set(title=title, xlim=(0, 100), ylim=(3e-4, 1))
            self.record(
                f"{sex}' shape, to day 21", str(SHAPES[sex]), f"{early.shape:.3f}"
            )
            fits[sex] = mixture(flies, shape=SHAPES[sex]).fit()
            fits[sex].plot_hazard(ax, label=sex)
        ax.set(xlim=(0, 110), ylim=(0, 0.25))
        self.save(starts, 5, "Weibull baselines by sex")
        self.save(hazards, 6, "the sexes' hazards cross")
        for kind, quantity, published in (
            ("hazard", "Sexes' hazards cross", "about 20, 75"),
            ("survival", "Sexes' survival curves cross", "about 36"),
        ):
            ages = fits["Males"].crossings(fits["Females"], kind=kind)["age"]
            self.record(quantity, published, ", ".join(f"{age:.1f}" for age in ages))
        return fits["Males"]

    def density(self):
        model = mixture(self.flies, "age ~ begin", shape=DENSITY_SHAPE)
        profile = model.fit().profile("begin", np.linspace(-1, 1, 21))
        clustered = model.fit(groups="cage")
        fig, ax = panels(1)
        profile.plot(ax)
        ends = clustered.conf_int().loc["begin"]
        ax.axvspan(
            *ends, color="#E69F00", alpha=0.3, label="95% interval, cages as clusters"
        )
        ax.legend(loc="lower left", framealpha=1)
        ax.set_xlabel("Coefficient of initial density (per 10,000 flies)")
        self.save(fig, 7, "profile likelihood of cage density")
        self.record("Density effect", "about -0.5", f"{clustered.params['begin']:.4f}")
        wilks = "[{:.4f}, {:.4f}]".format(*profile.conf_int())
        self.record("  Wilks interval", "quite precise", wilks)
        adjusted = "age ~ begin + C(cohort)"
        gamma = sk.GammaFrailty.from_formula
        for quantity, model in {
            "cages as clusters": clustered.model,
            "cohort adjusted for": mixture(self.flies, adjusted, shape=DENSITY_SHAPE),
            "gamma frailty": gamma("age ~ begin", self.flies, freq_weights="num"),
            "gamma frailty, cohort adjusted for": gamma(
                adjusted, self.flies, freq_weights="num"
            ),
        }.items():
            res = model.fit(groups="cage")
            ours = f"{res.params['begin']:.3f} (clustered SE {res.bse['begin']:.3f})"
            self.record(f"  {quantity}", "", ours)

    def shape(self, males):
        values = np.arange(2, 6.01, 0.2)
        fig, axes = panels(2)
        profile = males.profile("shape", values)
        profile.plot(axes[0])
        males.profile("shape", values[2:], objective="spacings").plot(axes[1])
        self.save(fig, 8, "the males' Weibull shape")
        rise = profile.llf.to_numpy()[[0, 5, -1]]
        ours = "gains {:,.0f} from 2 to 3, {:,.0f} from 3 to 6".format(*np.diff(rise))
        self.record("Males' shape profile", "rises, then flat", ours)
        self.record(
            "  lower 95% bound, by spacings", "", f"{profile.conf_int()['lower']:.2f}"
        )

    def report(self):
        source = "ours, on SIMULATED data" if self.simulated else "ours"
        table = pd.DataFrame(self.rows, columns=["quantity", "published", source])
        table.to_csv(
            self.folder / f"{'simulated_' * self.simulated}table.csv", index=False
        )
        for row in [table.columns, *self.rows]:
            print("{:<43}{:<19}{}".format(*row))
        if self.simulated:
            print("\nThese flies are SIMULATED from fitted parameters. Their cages")
            print("differ only in density, and they say nothing new about real flies.")
            return
        for topic, note in NOTES.items():
            print("\n" + textwrap.fill(f"{topic[0].upper()}{topic[1:]}: {note}", 88))


def panels(count):
    fig, axes = plt.subplots(
        1, count, figsize=(2.2 + 4.4 * count, 4.2), layout="constrained"
    )
    for ax in fig.axes:
        ax.spines[["top", "right"]].set_visible(False)
    return fig, axes


def describe(test):
    return f"{test.statistic:.1f} (p = {test.pvalue:.1g})"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--data", help="flies.rda or its folder; left out, it is downloaded"
    )
    source.add_argument(
        "--simulated", action="store_true", help="run on simulated flies"
    )
    parser.add_argument(
        "--output", type=Path, default=Path("medflies"), help="a folder"
    )
    options = parser.parse_args(arguments)
    try:
        flies = (
            simulate() if options.simulated else sk.datasets.load_medflies(options.data)
        )
    except (OSError, sk.DataError) as error:
        parser.exit(
            1,
            f"{error}\nHere, give the file as --data, or run with --simulated.\n",
        )
    options.output.mkdir(parents=True, exist_ok=True)
    analysis = Reanalysis(flies, options.output, options.simulated)
    analysis.raw_rates()
    analysis.baselines()
    analysis.mixtures()
    males = analysis.sexes()
    analysis.density()
    analysis.shape(males)
    analysis.report()
    print(f"\nThe figures and the table are in {options.output}")


if __name__ == "__main__":
    main()
