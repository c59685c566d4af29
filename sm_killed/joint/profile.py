"""How a joint model is refitted along one parameter, for its `Profile`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..core.inference.profile import Profile, ProfilePoint, Wilks, read_values
from ..core.inference.wald import Wald
from ..core.tables import Floats
from .fit.climb import Climb
from .fit.record import Fit
from .fit.starts import with_levels_kept
from .likelihood.accuracy import check_bound
from .likelihood.marginal import Likelihood, Plan
from .parameters.cholesky import pin_covariances
from .parameters.reparameterization import Reparameterization

_MAXITER = 500  # for a refit, which starts from the estimate
_MOST_PAIRS = 256  # antithetic pairs

# Without a standard error, steps are this share of a parameter's typical size. The
# size is capped, since that of a parameter which the data do not bound can be vast.
_SHARE_OF_SIZE, _LARGEST_SIZE = 0.1, 1e3

# The default values span a wide interval, but stay within some standard errors of the
# estimate, and short of the ends of the range, where the model may not hold.
_DEFAULT_COUNT, _DEFAULT_ALPHA = 15, 0.005
_FARTHEST, _SHARE_OF_RANGE = 8, 0.99


def profile(
    likelihood: Likelihood,
    fit: Fit,
    name: str,
    values: ArrayLike | None,
    *,
    oim: pd.DataFrame,
    robust: Wald | None,
    n_jobs: int | None,
    progress: bool | None,
) -> Profile:
    """Profile a parameter.

    `oim` is the inverse of the observed information. `robust` holds the covariance
    that calibrates likelihood ratios, if the fit's is robust or clustered.
    """
    refits = _Refits.along(likelihood, fit, name)
    wilks = _wilks(refits, oim, robust)
    wilks.check_free()
    points = _default_values(wilks) if values is None else read_values(values)
    return Profile(wilks, refits.at, points, n_jobs=n_jobs, progress=progress)


def profile_intervals(
    likelihood: Likelihood,
    fit: Fit,
    names: list[str],
    alpha: float,
    *,
    oim: pd.DataFrame,
    robust: Wald | None,
) -> pd.DataFrame:
    """Return Wilks intervals, with NaN for a fixed parameter. See `profile`."""
    tests = [_wilks(_Refits.along(likelihood, fit, n), oim, robust) for n in names]
    ends = [t.interval(alpha) if t.is_free else (np.nan, np.nan) for t in tests]
    return pd.DataFrame(ends, names)


@dataclass(frozen=True)
class _Refits:
    """The fits along one parameter. Each starts from the estimate, in any order.

    Attributes
    ----------
    plan : Plan
        The fit's nodes, with fewer draws. A refit refines it if it must.
    """

    likelihood: Likelihood
    fit: Fit
    position: int
    plan: Plan

    @classmethod
    def along(cls, likelihood: Likelihood, fit: Fit, name: str) -> "_Refits":
        spec = likelihood.spec
        mesh = check_bound(likelihood, fit.params).plan.mesh
        plan = Plan(mesh, min(fit.draws // 2, _MOST_PAIRS) * fit.corrected)
        bare = likelihood.of(likelihood.panel)  # small enough to send to workers
        return cls(bare, fit, spec.names.index(name), plan)

    @np.errstate(all="ignore")
    def at(self, value: float) -> ProfilePoint:
        """Maximize over the other free parameters."""
        spec = self.likelihood.spec
        low, high = spec.bounds[self.position]
        if not low <= value <= high:
            return ProfilePoint(-np.inf, converged=True)
        start, free = self.fit.params.copy(), self.fit.free.copy()
        start[self.position], free[self.position] = value, False
        start, free = pin_covariances(spec.blocks, start, free)
        panel = self.likelihood.panel
        start = np.where(
            free, with_levels_kept(spec, panel, self.fit.params, start), start
        )
        inside = Reparameterization(spec, start, free).off_boundary(start)
        starts = [start] if np.allclose(inside, start, 1e-6, 0) else [start, inside]
        # Its own likelihood, because a search leaves its pseudo-observations behind.
        likelihood = self.likelihood.afresh(self.plan.mesh)
        climbs = [Climb.start(likelihood, params, free, self.plan) for params in starts]
        for climb in climbs:
            climb.run(_MAXITER)
            climb.sample_if_misled()
            climb.run(_MAXITER)
        best = max(climbs, key=lambda climb: climb.point.value)
        # The plan's error at the estimate is taken to be its error here too.
        error = likelihood.evaluate(self.fit.params, best.plan).total - self.fit.llf
        has_converged = best.effort < _MAXITER and not best.is_lost
        return ProfilePoint(best.point.value - error, has_converged)

    def llf(self, value: float) -> float:
        """Return the profile log-likelihood."""
        return self.at(value).llf


def _wilks(refits: _Refits, oim: pd.DataFrame, robust: Wald | None) -> Wilks:
    """Return the likelihood-ratio test of the parameter that some refits hold."""
    spec, fit, position = refits.likelihood.spec, refits.fit, refits.position
    parameter, (low, high) = spec.parameters[position], spec.bounds[position]
    variances = np.diag(oim)
    scale = np.sqrt(variances[position])
    if not np.isfinite(scale):
        scale = _SHARE_OF_SIZE * min(parameter.size, _LARGEST_SIZE)
    effect, freedom = 1.0, np.inf
    if robust is not None:
        effects, freedoms = robust.bse**2 / variances, robust.df_inference
        effect, freedom = effects.iloc[position], freedoms.iloc[position]
        if np.isnan(effect):  # on a boundary: take those of a typical parameter
            effect, freedom = effects.median(), freedoms.median()
    return Wilks(
        spec.names[position],
        refits.llf,
        estimate=fit.params[position],
        maximum=fit.llf,
        scale=scale,
        limits=(low, high),
        includes_lower=parameter.kind == "variance",
        is_free=fit.free[position],
        design_effect=effect,
        freedom=freedom,
    )


def _default_values(wilks: Wilks) -> Floats:
    farthest = _FARTHEST * wilks.scale
    room = _SHARE_OF_RANGE * (np.array(wilks.limits) - wilks.estimate)
    reach = wilks.estimate + room.clip(-farthest, farthest)
    low, high = np.clip(wilks.interval(_DEFAULT_ALPHA), *reach)
    return np.linspace(low, high, _DEFAULT_COUNT)
