"""The Kiefer-Wolfowitz frailty mixture, with covariates by profile likelihood."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..core import tables
from ..core.tables import Booleans, Floats
from ..exceptions import DataError, SizeError
from ..mixing import Atoms
from .data.lifetimes import CENSORED
from .fit import finite, gamma, npmle
from .inference import uncertainty
from .inference.covariance import Clusters, Uncertainty
from .inference.errors import read_errors
from .likelihood.distributions import Estimate
from .likelihood.mixture import LifetimeKernel
from .model import FrailtyModel
from .results.mixture import FrailtyMixtureResults

MAX_GRID_CELLS = 5_000_000

# Distances in log frailty from the data's center. Atoms beyond the first are no use as
# a start, and beyond the second their cumulative hazards can overflow.
_FARTHEST_START, _FARTHEST_GRID = 100, 300


class _Fit(NamedTuple):
    """What each route of `fit` finds, with the `options` that its results keep."""

    estimate: Estimate
    uncertainty: Uncertainty
    max_atoms: int | None
    options: dict[str, Any]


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
        params, free = self._start(start_params, fixed)
        errors = read_errors(self, cov_type, groups, free)
        if max_atoms is not None:
            fit = self._fit_limited(params, free, int(max_atoms))
        else:
            unlimited = self._fit_unlimited(params, free, start_params, errors.clusters)
            fit = unlimited or self._fit_by_criterion(params, free)
        found = fit.estimate
        if objective == "spacings":
            found = npmle.by_spacings(self._exposure, found, fit.max_atoms)
        options = fit.options | {
            "objective": objective,
            "max_atoms": fit.max_atoms,
            "shape_has_maximum": fit.max_atoms is not None,
        }
        return FrailtyMixtureResults._of(
            self, found, free, fit.uncertainty, self._jacobian(free), errors, options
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
        exposure, points = self._exposure, self._read_grid(grid, params)

        def limits(mass: Any) -> Sequence[Any]:
            return [] if constraints is None else constraints(mass, points)

        shifted = points + exposure.offset(params)
        found = npmle.on_grid(exposure, params, shifted, solver, limits)
        certain = uncertainty.of_finite_mixture(exposure, found, free)
        options = {"solver": solver, "shape_has_maximum": False}
        return FrailtyMixtureResults._of(
            self, found, free, certain, self._jacobian(free), errors, options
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

    def _fit_limited(self, params: Floats, free: Booleans, max_atoms: int) -> _Fit:
        """Return the best fit with at most some number of atoms."""
        exposure = self._exposure
        fits = finite.up_to(exposure, params, free, max_atoms)
        criteria = [finite.criterion(exposure, fit, free) for fit in fits]
        spread = uncertainty.of_finite_mixture(
            exposure, fits[-1], free, is_overfit=criteria[-1] > min(criteria)
        )
        return _Fit(fits[-1], spread, max_atoms, {})

    def _fit_by_criterion(self, params: Floats, free: Booleans) -> _Fit:
        """Return the fit with the number of atoms that BIC prefers."""
        fits, chosen = finite.by_criterion(self._exposure, params, free)
        spread = uncertainty.of_finite_mixture(self._exposure, fits[chosen], free)
        path = [fit.to_plain() for fit in fits]
        return _Fit(fits[chosen], spread, chosen + 1, {"path": path})

    def _fit_unlimited(
        self,
        params: Floats,
        free: Booleans,
        start_params: Any,
        clusters: Clusters | None,
    ) -> _Fit | None:
        """Return the maximum over all mixtures, or None if the coefficients have none.

        They grow with each atom beside terms that are functions of age, and with
        delayed entry they may.
        """
        exposure = self._exposure
        coefficients = free[exposure.coefficients]
        if (self._is_age_term & coefficients).any():
            return None
        self._check_free_mixture()
        pilot = None
        if free.any():
            pilot = gamma.pilot(exposure, params, free)
            first = pilot.params if start_params is None else params
            params = exposure.with_shapes_of(first, self._shapes(params, free, pilot))
        start = self._starting_atoms(start_params, params)
        found = npmle.at_shape(exposure, params, exposure.without_shapes(free), start)
        if found.origin and coefficients.any() and not found.converged:
            return None
        spread = uncertainty.of_free_mixture(exposure, found, free, pilot, clusters)
        has_shape = self.shape is not None or bool(pilot and pilot.converged)
        return _Fit(found, spread, None, {"shape_converged": has_shape})

    def _shapes(self, params: Floats, free: Booleans, pilot: Estimate) -> Floats:
        """Return parameters with a free mixture's shapes, which `fixed` leaves alone.

        So fits that fix a coefficient lie on its profile.
        """
        if self.shape is not None or free.all():
            return pilot.params
        return gamma.pilot(self._exposure, params, np.ones_like(free)).params

    def _starting_atoms(self, start_params: Any, params: Floats) -> Atoms | None:
        """Return the atoms of an earlier fit, unless they are far from these data."""
        if not isinstance(start_params, FrailtyMixtureResults):
            return None
        earlier = start_params.atoms
        location = earlier["log_frailty"].to_numpy() + self._exposure.offset(params)
        atoms = Atoms(location, earlier["mass"].to_numpy())
        distance = np.abs(location[atoms.is_finite]).max(initial=0)
        return atoms if distance < _FARTHEST_START else None

    def _read_grid(self, grid: int | ArrayLike, params: Floats) -> Floats:
        """Return the log frailties of a grid, in the user's units."""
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
            low, high = LifetimeKernel(exposure.rows(params)).likeliest
            points = np.linspace(low - 1, high + 1, int(size)) - offset
        if (np.abs(points + offset)[np.isfinite(points)] > _FARTHEST_GRID).any():
            raise ValueError("The grid is far from the data. It holds log frailties.")
        return points

    def _jacobian(self, free: Booleans) -> Floats:
        """Return the derivatives of the reported parameters in the free ones."""
        return np.eye(len(free))[: len(self._param_names), free]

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
        return self.exog_names + self._shape_names * (self.shape is None)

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
