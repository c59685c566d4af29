"""The results of a nonparametric frailty mixture."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from .. import tables
from ..exceptions import IdentificationWarning
from ..inference import check_alpha
from ..reporting import Report
from ..tables import Floats
from . import npmle
from .distributions import Atoms, Estimate
from .exposure import log_increment
from .functionals import Functional, Region
from .likelihood import posterior
from .predictions import Predictions
from .profile import Estimator
from .results import FrailtyResults
from .rows import Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ATOMS_SHOWN = 25
_FEW = 5


class FrailtyMixtureResults(FrailtyResults):
    """A fitted `FrailtyMixture`.

    `params` holds the coefficients, and then the shape unless it was given.
    """

    _title = "Frailty Mixture Results"
    _shape_has_maximum = False

    @property
    def atoms(self) -> pd.DataFrame:
        """The fitted mixture: ``log_frailty`` and ``mass``, from least to most frail.

        The log frailty is -inf for subjects who never die, and inf for those who die
        at once. With delayed entry, masses are among those who survive to the least
        cumulative hazard at which anyone entered.
        """
        places = self._law.log_frailty - self._offset
        return pd.DataFrame({"log_frailty": places, "mass": self._law.mass})

    @property
    def optimality_gap(self) -> float:
        """A bound on what any other mixture gains, at these coefficients.

        With delayed entry the likelihood is not concave, and this bounds only the
        slope toward any other mixture.
        """
        return self._estimate.gap

    def survivor_atoms(self, at: ArrayLike, data: Any = None) -> pd.DataFrame:
        """Return the masses among those alive at an age, with a column an atom.

        The arguments are those of `remaining_life`.
        """
        cohorts, index = self._alive_at(at, data)
        masses = self._law.surviving(cohorts.spent)[1] * np.exp(cohorts.log_share)
        return pd.DataFrame(masses.sum(axis=2).T, index, self._places)

    def survivor_frailty(self, at: ArrayLike, data: Any = None) -> pd.DataFrame:
        """Return the ``mean`` and ``sd`` of the frailty of those alive at an age."""
        masses = self.survivor_atoms(at, data)
        mean, sd = self._moments(masses.to_numpy())
        return pd.DataFrame({"mean": mean, "sd": sd}, masses.index)

    def posterior_atoms(self) -> pd.DataFrame:
        """Return each subject's probabilities of the atoms, given its fate."""
        masses = posterior(self._subject_rows(), self._law)
        return pd.DataFrame(masses, self.model._table.labels, self._places)

    def functional_bounds(
        self, function: Callable[[Floats], ArrayLike], alpha: float = 0.05
    ) -> pd.Series:
        """Return likelihood-ratio bounds on the mean of a function of the frailty.

        Each bound is a CVXPY program over the mixtures whose log-likelihood is within
        half a chi-square quantile of the maximum. The uncertainty of the coefficients
        and of an estimated shape is then added. A given shape is taken as known.

        Parameters
        ----------
        function : callable
            From an array of log frailties to values, finite at -inf and inf too.

        Returns
        -------
        Series
            ``estimate``, ``lower`` and ``upper``.
        """

        def checked(found: Estimate, places: Floats) -> Floats:
            with np.errstate(all="ignore"):
                values = np.asarray(function(places), dtype=float)
            if values.shape != places.shape or not np.isfinite(values).all():
                raise ValueError(
                    "The function must give a finite value for each log frailty, with "
                    "-inf and inf. No sample bounds the mean of an unbounded one."
                )
            return values

        return self._bounds([checked], pd.RangeIndex(1), alpha).iloc[0].rename(None)

    def mass_bounds(self, log_frailty: ArrayLike, alpha: float = 0.05) -> pd.DataFrame:
        """Return `functional_bounds` on the mass at or below some log frailties."""
        cuts = tables.numbers(
            pd.Series(np.atleast_1d(log_frailty), name="log_frailty"),
            allow_infinite=True,
        )

        def below(cut: float, found: Estimate, places: Floats) -> Floats:
            return (places <= cut + 1e-9).astype(float)

        index, finite = pd.Index(cuts, name="log_frailty"), cuts[np.isfinite(cuts)]
        jumps = np.append(finite, finite + 1e-6)
        return self._bounds([partial(below, c) for c in cuts], index, alpha, jumps)

    def survival_bounds(
        self, t: ArrayLike, data: Any = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Return `functional_bounds` on survival past some ages.

        `data` is one row of covariates. Left out, survival is the fitted sample's.
        """
        ages, exposure = self._ages(t), self.model._exposure
        if len(self._cohorts(data)[0]) != 1:
            raise ValueError("data= must have one row.")

        def survival(age: float, found: Estimate, places: Floats) -> Floats:
            cohort = Predictions(self.model, found)._cohorts(data)[0]
            ends = cohort.age[0], np.array([age])
            rise = log_increment(cohort.family, *ends, cohort.shape)[0]
            if rise == -np.inf:
                return np.ones(len(places))
            logs = (
                places[:, None] + exposure.offset(found.params) + cohort.effect + rise
            )
            return np.exp(cohort.log_share - np.exp(np.minimum(logs, 50))).sum(axis=1)

        index = pd.Index(ages, name="age")
        return self._bounds([partial(survival, age) for age in ages], index, alpha)

    def plot_frailty(
        self, ax: "Axes | None" = None, *, cube_root: bool = False
    ) -> "Figure":
        """Plot the atoms. The cube root of the masses brings out the small ones."""
        from ..plots import frailty as plots

        return plots.atoms(
            self._places.to_numpy(), self._law.mass, ax, cube_root=cube_root
        )

    @property
    def _law(self) -> Atoms:
        assert isinstance(self._estimate.law, Atoms)
        return self._estimate.law

    @property
    def _places(self) -> pd.Index:
        return pd.Index(self._law.log_frailty - self._offset, name="log_frailty")

    def _bounds(
        self,
        functions: list[Functional],
        index: pd.Index,
        alpha: float,
        jumps: ArrayLike = (),
    ) -> pd.DataFrame:
        check_alpha(alpha)
        self._estimator("likelihood")
        if self._clusters is not None or self._options["max_atoms"]:
            raise ValueError(
                "These bounds need independent subjects and any number of atoms. "
                "Use bootstrap().band instead."
            )
        if self._inference.unidentified.any():
            raise ValueError("These bounds need every parameter to be identified.")
        cov = np.nan_to_num(self._inference.cov)
        cov = np.pad(cov, (0, len(self._estimate.params) - len(cov)))
        region = Region(
            self.model._exposure, self._maximum, cov, alpha, np.asarray(jumps)
        )
        rows = [region.bounds(function) for function in functions]
        return pd.DataFrame(rows, index, ["estimate", "lower", "upper"])

    def _moments(self, masses: Floats) -> tuple[Floats, Floats]:
        finite = self._law.log_frailty < np.inf
        frailty, kept = np.exp(self._law.log_frailty[finite]), masses[:, finite]
        mean = kept @ frailty
        sd = np.sqrt((kept * (frailty - mean[:, None]) ** 2).sum(axis=1))
        is_infinite = masses[:, ~finite].any(axis=1)
        with np.errstate(divide="ignore", over="ignore"):
            mean, sd = np.exp(np.log([mean, sd]) - self._offset)
        return np.where(is_infinite, np.inf, mean), np.where(is_infinite, np.inf, sd)

    def _posterior_moments(self, rows: Rows) -> tuple[Floats, Floats]:
        return self._moments(posterior(rows, self._law))

    def _names(self) -> list[str]:
        return self.model.exog_names + [self.model._shape_name] * (
            self.model.shape is None
        )

    def _values(self, found: Estimate) -> Floats:
        return found.params[: None if self.model.shape is None else -1]

    def _estimator(self, objective: str) -> Estimator:
        if "solver" in self._options:
            raise ValueError("A fit on a fixed grid cannot be refitted. Use fit().")
        return partial(
            npmle.estimate, max_atoms=self._options["max_atoms"], objective=objective
        )

    def _problems(self) -> list[tuple[type[Warning], str]]:
        problems = super()._problems()
        if not self._options.get("shape_converged", True):
            message = "The gamma fit that gave the shape did not converge. Give shape=."
            problems.append((ConvergenceWarning, message))
        if self._rests_on_the_first_to_enter():
            message = (
                "Most of the fitted mass is there for the few subjects who entered "
                "first and died soon. The atoms, and curves that start as early as "
                "theirs, rest on them alone. Start observation later, by raising the "
                "earliest entries, or ask for remaining_life at a later age."
            )
            problems.append((IdentificationWarning, message))
        return problems

    def _rests_on_the_first_to_enter(self) -> bool:
        exposure, found = self.model._exposure, self._estimate
        count = len(exposure.lifetimes)
        if not exposure.lifetimes.entry.any() or count < 4 * _FEW:
            return False
        entries = exposure.rows(found.params).exposure[count:]
        last_of_few = np.partition(entries, _FEW)[_FEW : _FEW + 1]
        return bool(self._law.surviving(last_of_few)[0][0] < np.log(0.5))

    def _why_not_converged(self) -> str:
        start = f"The optimality gap is {self.optimality_gap:.3g}"
        if solver := self._options.get("solver"):
            return f"{start}: {solver} stopped short of the grid's maximum. Try fit()."
        if self._estimate.origin and self.model.exog_names:
            return (
                f"{start}, and the likelihood is still rising. With delayed entry, a "
                "free mixture can mimic any size of coefficient unless the baseline "
                "hazard changes much with age. Use GammaFrailty, or max_atoms=."
            )
        return (
            f"{start}, and the likelihood is still rising. Try a smaller shape, fewer "
            "terms, or max_atoms=."
        )

    def _facts(self) -> list[tuple[str, Any]]:
        return [
            ("Atoms", len(self._law)),
            ("Optimality Gap", f"{self.optimality_gap:.1e}"),
        ]

    def _add_tables(self, report: Report) -> None:
        atoms = self.atoms.rename_axis("atom").rename(lambda position: position + 1)
        title = "Frailty distribution"
        if len(atoms) > _ATOMS_SHOWN:
            atoms = atoms.nlargest(_ATOMS_SHOWN, "mass").sort_index()
            title += f": its {_ATOMS_SHOWN} largest atoms"
        report.add_frame(atoms, title)

    def _notes(self) -> list[str]:
        model, options, places = self.model, self._options, self._law.log_frailty
        notes = ["The shape was given, not estimated."]
        if model.shape is None:
            notes = [
                "The shape is that of the gamma-frailty fit, since a free mixture has "
                "no maximum in it. Standard errors include its uncertainty."
            ]
        if places[0] == -np.inf:
            notes.append(
                "The atom at -inf never dies, so the mean life is infinite. See "
                "remaining_life(horizon=)."
            )
        if places[-1] == np.inf:
            notes.append("The atom at inf dies at the start of the first interval.")
        if model._exposure.lifetimes.entry.any():
            notes.append(
                f"Atoms and curves are given survival to age {model._earliest:g}, the "
                "earliest entry. With delayed entry the maximum may be local: the gap "
                "bounds the slope toward other mixtures, not the gain."
            )
        if options.get("objective") == "spacings":
            notes.append("The mixture and the gap are for the product of spacings.")
        if limit := options.get("max_atoms"):
            notes.append(f"Atoms were limited to {limit}. The gap is to any number.")
        if "solver" in options:
            notes.append("The atoms were fixed on a grid, and the gap is for the grid.")
        return notes
