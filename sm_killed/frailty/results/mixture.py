"""The results of a nonparametric frailty mixture."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from ...core import tables
from ...core.inference.covariance import check_alpha
from ...core.reporting import Report
from ...core.tables import Floats
from ...exceptions import IdentificationWarning
from ..fit import finite, npmle
from ..inference.functionals import Functional, Region
from ..inference.profile import Estimator
from ..likelihood.distributions import Discrete, Estimate, Mortal
from ..likelihood.mixture import posterior
from ..likelihood.rows import Rows
from ..predict.predictions import Predictions
from .base import FrailtyResults

if TYPE_CHECKING:
    from ...plots.canvas import Axes, Figure

_ATOMS_SHOWN = 25
_COEFFICIENTS_SHOWN = 12

# With fewer deaths, a free mixture's likelihood ratios are well above the chi-square's.
_FEW_DEATHS = 200


class FrailtyMixtureResults(FrailtyResults):
    """A fitted `FrailtyMixture`.

    `params` holds the coefficients, and then the shape unless it was given.
    """

    _title = "Frailty Mixture Results"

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

    @property
    def atom_path(self) -> pd.DataFrame | None:
        """The estimates, ``llf`` and ``bic`` by number of atoms, if BIC chose it."""
        if "path" not in self._options:
            return None
        fits = [Estimate.from_plain(state) for state in self._options["path"]]
        index = pd.RangeIndex(1, len(fits) + 1, name="atoms")
        table = pd.DataFrame(map(self._values, fits), index, self.params.index)
        exposure, free = self.model._exposure, self._inference.free
        criteria = [(fit.llf, finite.criterion(exposure, fit, free)) for fit in fits]
        return pd.concat([table, pd.DataFrame(criteria, index, ["llf", "bic"])], axis=1)

    def survivor_atoms(self, at: ArrayLike, data: Any = None) -> pd.DataFrame:
        """Return the masses among those alive at an age, with a column an atom.

        The arguments are those of `remaining_life`.
        """
        paths, index = self._alive_at(at, data)
        cohorts = paths.now
        assert isinstance(cohorts.law, Discrete)
        masses = cohorts.law.surviving(cohorts.spent)[1] * np.exp(cohorts.log_share)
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

        `data` is one subject. Left out, survival is the fitted sample's.
        """
        ages, exposure = self._ages(t), self.model._exposure
        if len(self._cohorts(data)[0]) != 1:
            raise ValueError("data= must have one row, or one subject's spells.")
        if data is None and (terms := self.model._changing_terms):
            raise ValueError(
                f"{', '.join(terms)} changes in the course of a life. Give one "
                "subject's spells as data=, or use bootstrap().band."
            )

        def survival(age: float, found: Estimate, places: Floats) -> Floats:
            paths = Predictions(self.model, found)._cohorts(data)[0]
            log_exposure = paths.log_exposure(age)
            if (log_exposure == -np.inf).all():
                return np.ones(len(places))
            logs = places[:, None] + exposure.offset(found.params) + log_exposure
            return np.exp(paths.now.log_share - np.exp(np.minimum(logs, 50))).sum(
                axis=1
            )

        index = pd.Index(ages, name="age")
        return self._bounds([partial(survival, age) for age in ages], index, alpha)

    def plot_frailty(
        self, ax: "Axes | None" = None, *, cube_root: bool = False
    ) -> "Figure":
        """Plot the atoms. The cube root of the masses brings out the small ones."""
        from ...plots import frailty as plots

        return plots.atoms(
            self._places.to_numpy(), self._law.mass, ax, cube_root=cube_root
        )

    @property
    def _law(self) -> Discrete:
        return self._estimate.atoms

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
        rows = list(map(region.bounds, functions))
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

    @property
    def _shape_has_maximum(self) -> bool:
        return self._options["shape_has_maximum"]

    @property
    def _scales_ratios(self) -> bool:
        is_free = not self._options.get("max_atoms") and self.cov_type != "nonrobust"
        is_small = self.model._exposure.lifetimes.events < _FEW_DEATHS
        # With delayed entry, the coefficients move with the shape that a refit holds.
        moves = bool(self.model.shape is None and self._estimate.origin)
        return super()._scales_ratios or (is_free and (is_small or moves))

    @property
    def _fit_keywords(self) -> dict[str, Any]:
        return {"max_atoms": self._options["max_atoms"]}

    def _values(self, found: Estimate) -> Floats:
        return found.params[: len(self.model._param_names)]

    def _estimator(self, objective: str, search: bool = True) -> Estimator:
        if "solver" in self._options:
            raise ValueError("A fit on a fixed grid cannot be refitted. Use fit().")
        if limit := self._options["max_atoms"]:
            return partial(
                finite.estimate, max_atoms=limit, search=search, objective=objective
            )
        return partial(npmle.estimate, objective=objective)

    def _problems(self) -> list[tuple[type[Warning], str]]:
        problems = super()._problems()
        if not self._options.get("shape_converged", True):
            message = "The gamma fit that gave the shape did not converge. Give shape=."
            problems.append((ConvergenceWarning, message))
        if self._curve_law is not self._law:
            message = (
                "Most of the fitted mass is there for the few subjects who entered "
                "first and died soon. Curves leave those atoms out, so they say "
                "nothing of a higher risk before the others entered."
            )
            problems.append((IdentificationWarning, message))
        return problems

    def _why_not_converged(self) -> str:
        start = f"The optimality gap is {self.optimality_gap:.3g}"
        if solver := self._options.get("solver"):
            return f"{start}: {solver} stopped short of the grid's maximum. Try fit()."
        if self._options["max_atoms"]:
            return (
                "The likelihood is still rising. Give shape=, or fewer atoms or terms."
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
        if (path := self.atom_path) is not None:
            # Terms of the baseline are many, and are not what the reader compares.
            shown = np.ones(len(self.params), dtype=bool)
            shown[self.model._exposure.coefficients] = ~self.model._is_age_term
            rows = [*np.flatnonzero(shown)[:_COEFFICIENTS_SHOWN], -2, -1]
            table = path.T.iloc[rows].rename_axis("atoms")
            report.add_frame(table, "Estimates by number of atoms")

    def _notes(self) -> list[str]:
        return self._shape_notes() + self._atom_notes() + self._option_notes()

    def _shape_notes(self) -> list[str]:
        if self.model.shape is not None:
            return ["The shape was given, not estimated."]
        if self._shape_has_maximum:
            return []
        return [
            "The shape is that of the gamma-frailty fit, since a free mixture has no "
            "maximum in it. Standard errors include its uncertainty."
        ]

    def _atom_notes(self) -> list[str]:
        model, places, notes = self.model, self._law.log_frailty, []
        if places[0] == -np.inf and isinstance(self._mortal_law, Mortal):
            notes.append(
                "The atom at -inf is a trace left by the last survivors. For the mean "
                "life, they die after the end of follow-up."
            )
        elif places[0] == -np.inf:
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
        return notes

    def _option_notes(self) -> list[str]:
        model, options, notes = self.model, self._options, []
        if options.get("objective") == "spacings":
            notes.append("The mixture and the gap are for the product of spacings.")
        if "path" in options:
            cause = (
                f"{', '.join(model._age_terms)} in the baseline"
                if model._age_terms
                else "delayed entry"
            )
            notes.append(
                f"With {cause}, each further atom inflates the coefficients, so BIC "
                "chose their number. Standard errors take it as known, and max_atoms= "
                "sets another. The gap is to any number."
            )
        elif limit := options.get("max_atoms"):
            notes.append(f"Atoms were limited to {limit}. The gap is to any number.")
        if "solver" in options:
            notes.append("The atoms were fixed on a grid, and the gap is for the grid.")
        return notes
