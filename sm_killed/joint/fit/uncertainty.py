"""The estimates' asymptotic law: its covariance, its Wald tests, and draws from it."""

import numpy as np
import pandas as pd

from ...core.inference.clusters import Leverage
from ...core.inference.covariance import mask_unidentified
from ...core.inference.wald import Wald
from ...core.parallel import Seed
from ...core.tables import Floats
from ..parameters.reparameterization import Reparameterization
from ..parameters.specification import Specification
from .record import Fit

MAX_DRAWS = 100_000  # each is a forecast


@np.errstate(over="ignore")  # of a parameter that has run off
def covariance(
    spec: Specification, fit: Fit, cov_type: str, n_subjects: int
) -> pd.DataFrame:
    """Return the parameters' covariance, with NaN for those that have no error."""
    cov = fit.basis @ fit.covariances[cov_type] @ fit.basis.T
    lacking = ~fit.free | fit.unidentified | fit.boundary
    if cov_type == "cluster" and fit.alone is not None:
        lacking |= fit.alone
    if cov_type == "opg" and n_subjects <= fit.free.sum():  # the scores sum to zero
        lacking = np.ones_like(lacking)
    return pd.DataFrame(mask_unidentified(cov, lacking), spec.names, spec.names)


def wald(spec: Specification, fit: Fit, cov: pd.DataFrame) -> Wald:
    """Return the tests and intervals that a covariance gives."""
    return Wald(
        pd.Series(fit.params, spec.names),
        cov,
        is_positive=~np.isin(spec.kinds, ["real", "correlation"]),
        is_correlation=spec.kinds == "correlation",
        leverage=None if fit.leverage is None else Leverage(**fit.leverage),
    )


def draw_params(
    spec: Specification, fit: Fit, cov_type: str, freedom: float, count: int, rng: Seed
) -> Floats:
    """Draw antithetic pairs of parameter vectors, in unconstrained coordinates.

    Their law is Student's t with `freedom` degrees of freedom, and so normal at inf.
    """
    if not 2 <= count <= MAX_DRAWS:
        raise ValueError(f"draws= must be from 2 to {MAX_DRAWS:,}.")
    transform = Reparameterization(spec, fit.params, fit.free)
    x = transform.unconstrain(fit.params)
    root = _covariance_root(fit, cov_type, transform.constrain(x)[1][fit.free])
    generator = np.random.default_rng(rng)
    half = generator.standard_normal(((count + 1) // 2, len(x)))
    if np.isfinite(freedom):
        half /= np.sqrt(generator.chisquare(freedom, (len(half), 1)) / freedom)
    steps = np.vstack([half, -half])[:count] @ root.T
    drawn = [transform.constrain(x + step)[0] for step in steps]
    return np.array([params for params in drawn if spec.is_valid(params)])


def _covariance_root(fit: Fit, cov_type: str, jacobian: Floats) -> Floats:
    """Return a root of the covariance, in the coordinates that have this Jacobian."""
    # Rows are scaled alike, so that the parameters' units do not decide the rank.
    scale = np.abs(jacobian).max(axis=1, keepdims=True, initial=1e-300)
    axes = np.linalg.lstsq(jacobian / scale, fit.basis[fit.free] / scale)[0]
    values, vectors = np.linalg.eigh(fit.covariances[cov_type])
    return axes @ vectors * np.sqrt(values.clip(0))
