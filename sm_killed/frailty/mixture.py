"""The Kiefer-Wolfowitz frailty mixture, with covariates by profile likelihood."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..core import tables
from ..core.tables import Booleans, Floats
from ..exceptions import DataError, SizeError
from ..mixing import Atoms
from .data.lifetimes import CENSORED
from .fit import finite, npmle
from .fit import gamma as gamma_likelihood
from .inference import uncertainty
from .inference.errors import read_errors
from .likelihood.distributions import Estimate
from .model import FrailtyModel
from .results.mixture import FrailtyMixtureResults

MAX_GRID_CELLS = 5_000_000


class FrailtyMixture(FrailtyModel):
    """Lifetimes with a frailty of any distribution.

    The maximum likelihood estimate of that distribution has a few atoms. The
    likelihood grows without bound in the baseline's shape, so the shape is given, or
    taken from `GammaFrailty`. Coefficients on the hazard scale need it given. With a
    limit on the number of atoms, the shape has a maximum, and is estimated.

    Parameters
    ----------
    endog : array_like
        The age at death or censoring.
    exog : array_like, optional
        Covariates. The frailty absorbs the intercept, so a constant is left out.
    baseline : {"weibull", "gompertz"}
        ``H(t) = t**shape``, or ``(exp(shape * t) - 1) / shape``.
    shape : float or EarlyHazard, optional
        Left out, it is estimated: under gamma frailty, unless the atoms are limited.
    effect : {"time", "hazard"}, optional
        The cumulative hazard is ``frailty * H(exp(x'b) * t)``, the Weibull default,
        or ``frailty * exp(x'b) * H(t)``, the only form for Gompertz. Either way, a
        negative coefficient lengthens life.
    event : array_like, optional
        1 for a death, and 0 for a row that survived to its age. Left out, all died.
    entry : array_like, optional
        The age at which each row came under observation.
    subject : array_like, optional
        Rows with one label are spells of one subject, and share its frailty.
    freq_weights : array_like, optional
        The whole number of identical subjects that each row stands for.
    weights : array_like, optional
        Sampling weights. Their scale has no effect, and errors are robust.
    bounds : pair of array_like, optional
        Each death fell in ``(lower, upper]``. A missing or infinite upper bound is
        censoring at the lower one, and equal bounds are an exact age.
    interval : float, optional
        Each death fell in an interval of this width.
    align : {"end", "center", "start"}
        Where in that interval the recorded age lies.

    Attributes
    ----------
    exog_names : list of str
    nobs : float
        The number of subjects, counted with their weights.
    """

    _results_class = FrailtyMixtureResults

    def fit(
        self,
        start_params: Any = None,
        *,
        cov_type: str | None = None,
        groups: Any = None,
        fixed: Mapping[str, float] | None = None,
        objective: str = "likelihood",
        max_atoms: int | None = None,
    ) -> FrailtyMixtureResults:
        """Maximize the likelihood over the mixture and the coefficients.

        Parameters
        ----------
        start_params : array_like, Series or results, optional
            Coefficients, or an earlier fit. None are needed.
        cov_type : {"auto", "nonrobust", "robust", "cluster"}, optional
            "nonrobust" is from the profile's curvature, and "robust" is the sandwich.
            "auto", the default without `groups`, is the larger in every direction,
            with an allowance for the size of the sample.
        groups : column name or array_like, optional
            The clusters, such as cages or families.
        fixed : dict, optional
            Coefficients to hold at given values.
        objective : {"likelihood", "spacings"}
            With "spacings", the mixture maximizes the product of spacings at the
            likelihood's coefficients.
        max_atoms : int, optional
            The most atoms. One atom is the model without frailty. Left out, there is
            no limit unless the coefficients would grow with each atom, as they do
            beside terms that are functions of age. BIC then chooses the number.
        """
        tables.choice("objective", objective, ("likelihood", "spacings"))
        if max_atoms is not None and (max_atoms < 1 or max_atoms % 1):
            raise ValueError(
                f"max_atoms={max_atoms!r} must be a positive whole number."
            )
        exposure = self._exposure
        params, free = self._start(start_params, fixed)
        errors = read_errors(self, cov_type, groups, free)
        options: dict[str, Any] = {"objective": objective}
        found, pilot, is_overfit = None, None, False
        if max_atoms is not None:
            max_atoms = int(max_atoms)
            fits = finite.up_to(exposure, params, free, max_atoms)
            criteria = [finite.criterion(exposure, fit, free) for fit in fits]
            found, is_overfit = fits[-1], criteria[-1] > min(criteria)
        elif not (self._is_age_term & free[:-1]).any():
            found, pilot = self._fit_free_mixture(params, free, start_params)
            options["shape_converged"] = not free[-1] or bool(pilot and pilot.converged)
            # With delayed entry, a free mixture can mimic ever larger coefficients.
            if found.origin and free[:-1].any() and not found.converged:
                found = None
        if found is None:
            fits, chosen = finite.by_criterion(exposure, params, free)
            found, max_atoms = fits[chosen], chosen + 1
            options = {"objective": objective, "path": [fit.to_plain() for fit in fits]}
        if max_atoms is None:
            spread = uncertainty.of_free_mixture(
                exposure, found, free, pilot, errors.clusters
            )
        else:
            spread = uncertainty.of_finite_mixture(
                exposure, found, free, is_overfit=is_overfit
            )
        if objective == "spacings":
            found = npmle.by_spacings(exposure, found, max_atoms)
        jacobian = np.eye(len(free))[:, free][: None if free[-1] else -1]
        options |= {"max_atoms": max_atoms, "shape_has_maximum": max_atoms is not None}
        return FrailtyMixtureResults._of(
            self, found, free, spread, jacobian, errors, options
        )

    def fit_grid(
        self,
        grid: int | ArrayLike = 300,
        *,
        solver: str = "CLARABEL",
        constraints: Callable[[Any, np.ndarray], Sequence[Any]] | None = None,
        fixed: Mapping[str, float] | None = None,
    ) -> FrailtyMixtureResults:
        """Solve the paper's program as it stands: masses on a fixed grid, in CVXPY.

        Solvers can stop well short of the maximum on large samples. The results'
        `optimality_gap` bounds what the grid has left to gain, within the constraints.

        Parameters
        ----------
        grid : int or array_like
            Log frailties, or how many to spread evenly over the data's range.
        solver : str
            Any CVXPY solver for the exponential cone.
        constraints : callable, optional
            From the masses (a CVXPY variable) and the log frailties, to a list of
            convex constraints.
        fixed : dict, optional
            The value of every coefficient, if there are any.
        """
        params, free = self._start(None, fixed)
        errors = read_errors(self, None, None, free)
        if free.any():
            raise ValueError(
                "fit_grid estimates the masses alone. Give shape=, and every "
                "coefficient in fixed=; fit() estimates them."
            )
        exposure, size = self._exposure, np.size(grid) if np.ndim(grid) else grid
        assert isinstance(size, int | float | np.number)
        if not 0 < size * len(exposure.lifetimes) <= MAX_GRID_CELLS:
            raise SizeError(
                f"The grid has {size:,} points for {len(exposure.lifetimes):,} "
                f"distinct rows, and the limit is {MAX_GRID_CELLS:,} cells. fit() "
                "needs no grid."
            )
        exposure.check(params)
        offset = exposure.offset(params)
        if np.ndim(grid):
            points = tables.numbers(pd.Series(grid, name="grid"), allow_infinite=True)
        else:
            low, high = exposure.rows(params).span
            points = np.linspace(-high - 1, -low + 1, int(size)) - offset
        if (np.abs(points + offset)[np.isfinite(points)] > 300).any():
            raise ValueError("The grid is far from the data. It holds log frailties.")

        def limits(mass: Any) -> Sequence[Any]:
            return [] if constraints is None else constraints(mass, points)

        found = npmle.on_grid(exposure, params, points + offset, solver, limits)
        certain = uncertainty.of_finite_mixture(exposure, found, free)
        jacobian = np.empty((len(free) - 1, 0))
        options = {"solver": solver, "shape_has_maximum": False}
        return FrailtyMixtureResults._of(
            self, found, free, certain, jacobian, errors, options
        )

    def loglike(self, params: ArrayLike = ()) -> float:
        """Return the profile log-likelihood: the maximum over all mixtures.

        `params` are those of the results: the coefficients, then the shape unless it
        was given.
        """
        return self._profile_at(params).llf

    def score(self, params: ArrayLike = ()) -> pd.Series:
        """Return the gradient of `loglike`: the partial one at the best mixture."""
        free = self._start(None, None)[1]
        gradient = npmle.score(self._exposure, self._profile_at(params), free)
        return pd.Series(gradient, self._param_names)

    def _fit_free_mixture(
        self, params: Floats, free: Booleans, start_params: Any
    ) -> tuple[Estimate, Estimate | None]:
        """Return the maximum over all mixtures, and the gamma fit that started it."""
        self._check_free_mixture()
        exposure, start = self._exposure, None
        if not free.any():
            pilot = None
        else:
            pilot = shaper = gamma_likelihood.pilot(exposure, params, free)
            if free[-1] and not free.all():  # as in a profile, the shape stays put
                shaper = gamma_likelihood.pilot(exposure, params, np.ones_like(free))
            first = pilot.params if start_params is None else params
            params = np.append(first[:-1], shaper.params[-1])
        if isinstance(start_params, FrailtyMixtureResults):
            atoms = start_params.atoms
            places = atoms["log_frailty"].to_numpy() + exposure.offset(params)
            if np.abs(places[np.isfinite(places)]).max(initial=0) < 100:
                start = Atoms(places, atoms["mass"].to_numpy())
        moved = np.append(free[:-1], False)
        return npmle.at_shape(exposure, params, moved, start), pilot

    def _profile_at(self, params: Any) -> Estimate:
        if isinstance(params, pd.Series | Mapping):
            params = [params[name] for name in self._param_names]
        values = np.atleast_1d(np.asarray(params, dtype=float))
        if values.shape != (len(self._param_names),):
            raise ValueError(f"Give one value for each of {self._param_names}.")
        if self.shape is not None:
            values = np.append(values, self.shape)
        return npmle.at_params(self._exposure, values)

    @property
    def _param_names(self) -> list[str]:
        return self.exog_names + [self._shape_name] * (self.shape is None)

    def _check(self) -> None:
        lives = self._exposure.lifetimes
        if self.exog_names and not np.ptp(lives.upper[lives.outcome != CENSORED]):
            raise DataError(
                "All deaths fall at one age or in one interval, so a free mixture "
                "cannot tell the size of a coefficient. Use GammaFrailty with shape=, "
                "or a binary regression."
            )

    def _check_free_mixture(self) -> None:
        if self.effect == "hazard" and self.exog_names and self.shape is None:
            raise ValueError(
                "Coefficients on the hazard scale grow with the shape, which a free "
                "mixture cannot estimate. Give shape=: from sk.early_hazard, from "
                "sk.GammaFrailty, or from what is known of the species, and try "
                "several. Weibull coefficients with effect='time' need none, and nor "
                "does fit(max_atoms=)."
            )
