"""The record of a fit: the estimates, their covariances, and the errors measured."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ...core.inference.clusters import from_information, rests_on_one_cluster
from ...core.inference.covariance import invert_information, sandwich
from ...core.tables import Booleans, Floats
from ..data.quadrature import Rule
from ..likelihood.accuracy import Checked
from ..likelihood.marginal import Likelihood
from .curvature import FLAT, Curvature
from .point import Point

# A parameter is unidentified if flat directions spread it this many times as far as
# the others do.
_MOSTLY_FLAT = 3.0
_IDLE_SCORES = 0.3  # their spread along an axis, where it is 1 along an ordinary one
_LEAST_EIGENVALUE = 1e-6  # keeps the first spread finite


@dataclass
class Fit:
    """The outcome of a fit, as plain data. Saved files hold these fields by name.

    Attributes
    ----------
    loglike : ndarray
        By subject.
    basis : ndarray, (parameters, free parameters)
        Directions in which the information is well conditioned.
    covariances : dict
        Along `basis`, by ``cov_type``.
    converged : bool or None
        None for parameters that were given, and not fitted.
    gain : float
        The log-likelihood that a Newton step would still gain.
    error, shift : float
        What the first approximation did to the log-likelihood, and at most to an
        estimate, in standard errors.
    corrected : bool
        Whether a finer approximation than the first was maximized.
    accurate, steady : bool
        Whether the log-likelihood, and the estimates, came within their tolerances.
    leverage : dict, optional
        The fields of the clusters' `Leverage`.
    alone : ndarray, optional
        The parameters that one cluster alone identifies.
    runaway : dict, optional
        Where there is no maximum: the "limits" that parameters run off to, NaN for the
        others, and "values" to hold them at.
    """

    params: Floats
    free: Booleans
    llf: float
    loglike: Floats
    basis: Floats
    covariances: dict[str, Floats]
    unidentified: Booleans
    boundary: Booleans
    converged: bool | None
    gain: float
    iterations: int
    nodes: int
    draws: int
    error: float
    monte_carlo_error: float
    quadrature_error: float
    shift: float
    corrected: bool
    accurate: bool
    steady: bool = True
    leverage: dict[str, Any] | None = None
    alone: Booleans | None = None
    runaway: dict[str, Floats] | None = None


def record(
    likelihood: Likelihood,
    point: Point,
    curvature: Curvature,
    gain: float,
    checked: Checked,
    first_llf: float,
) -> Fit:
    """Return the record of a point, as if it had been given and not searched for.

    `first_llf` is the log-likelihood under the first approximation.
    """
    basis = point.jacobian @ curvature.axes
    unidentified, boundary = _without_errors(point, curvature)
    plan, evaluation = checked.plan, checked.evaluation
    covariances, leverage, alone = _covariances(curvature, basis)
    return Fit(
        params=point.params,
        free=point.transform.free,
        llf=evaluation.total,
        loglike=evaluation.loglike,
        basis=basis,
        covariances=covariances,
        unidentified=unidentified,
        boundary=boundary,
        converged=None,
        gain=gain,
        iterations=0,
        nodes=max(plan.mesh.size // len(likelihood.panel), Rule().nodes),
        draws=2 * plan.pairs,
        error=evaluation.total - first_llf,
        monte_carlo_error=float(evaluation.error if plan.pairs else evaluation.gap),
        quadrature_error=float(checked.quadrature_error),
        shift=0.0,
        corrected=False,
        accurate=bool(checked.accurate),
        leverage=leverage,
        alone=alone,
    )


def _without_errors(point: Point, curvature: Curvature) -> tuple[Booleans, Booleans]:
    """Mark the parameters that are unidentified, and the others on a boundary."""
    (values, vectors), free = curvature.eigen, point.transform.free
    is_flat, axes = values < FLAT, curvature.axes @ vectors
    spreads = 1 / np.sqrt(np.maximum(np.abs(values), _LEAST_EIGENVALUE))
    moves = np.abs(point.jacobian @ axes)
    errors = np.linalg.norm((moves * spreads)[:, ~is_flat], axis=1)
    # The Cholesky factor of a singular matrix can turn, and leave the matrix as it is.
    is_idle = np.linalg.norm(curvature.scores @ vectors, axis=0) < _IDLE_SCORES
    is_idle &= np.all(moves <= errors[:, None], axis=0)
    along_flat = np.linalg.norm((moves * spreads)[:, is_flat & ~is_idle], axis=1)
    unidentified = free & (along_flat > _MOSTLY_FLAT * errors)
    in_coordinates = np.linalg.norm((axes * spreads)[:, ~is_flat], axis=1)
    boundary = point.transform.on_boundary(point.x, in_coordinates)
    unidentified |= free & (errors == 0) & ~boundary
    return unidentified, boundary & ~unidentified


def _covariances(
    curvature: Curvature, basis: Floats
) -> tuple[dict[str, Floats], dict[str, Any] | None, Booleans | None]:
    """Return the `covariances`, `leverage` and `alone` of a `Fit`."""
    values, vectors = curvature.eigen
    is_flat = values < FLAT
    values, vectors = values[~is_flat], vectors[:, ~is_flat]
    inverse = (vectors / values) @ vectors.T
    scores, pools = curvature.scores, curvature.pools
    covariances = {
        "oim": inverse,
        "opg": invert_information(scores.T @ scores)[0],
        "robust": sandwich(inverse, scores),
    }
    if pools is None:
        return covariances, None, None
    root = vectors / np.sqrt(values)
    covariances["cluster"], leverage = from_information(
        scores @ root, pools, root.T @ curvature.parts @ root, root
    )
    alone = rests_on_one_cluster(scores @ root, pools.codes, basis @ root)
    return covariances, asdict(leverage.mapped(basis)), alone
