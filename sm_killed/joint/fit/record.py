"""The record of a fit: the estimates, their covariances, and the errors measured."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ...core.inference.clusters import from_information, rests_on_one_cluster
from ...core.inference.covariance import invert_information, sandwich
from ...core.tables import Booleans, Floats
from ..likelihood.marginal import Checked, Likelihood, Plan
from .curvature import FLAT, Curvature
from .optimizer import Point

# A coordinate is unidentified if this share of its variance lies along flat directions.
_MOSTLY_FLAT = 0.9
_LEAST_EIGENVALUE = 1e-6  # keeps that variance finite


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


def record(
    likelihood: Likelihood,
    point: Point,
    curvature: Curvature,
    gain: float,
    checked: Checked,
) -> Fit:
    """Return the record of a point, as if it had been given and not searched for."""
    basis = point.jacobian @ curvature.axes
    unidentified, boundary = _without_errors(point, curvature)
    plan, evaluation = checked.plan, checked.evaluation
    first_plan = Plan(likelihood.spec.first_rule(point.params))
    first_llf = evaluation.total
    if plan != first_plan:
        first_llf = likelihood.evaluate(point.params, first_plan, remember=True).total
    covariances, leverage, alone = _covariances(point, curvature, basis)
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
        nodes=plan.rule.nodes,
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
    is_flat = values < FLAT
    # Each coordinate's variance, by eigenvector.
    variances = (curvature.axes @ vectors) ** 2
    variances /= np.maximum(np.abs(values), _LEAST_EIGENVALUE)
    along_flat = variances[:, is_flat].sum(axis=1)
    unidentified = np.zeros(len(free), dtype=bool)
    unidentified[free] = along_flat > _MOSTLY_FLAT * variances.sum(axis=1)
    errors = np.sqrt(variances[:, ~is_flat].sum(axis=1))
    return unidentified, point.transform.on_boundary(point.x, errors) & ~unidentified


def _covariances(
    point: Point, curvature: Curvature, basis: Floats
) -> tuple[dict[str, Floats], dict[str, Any] | None, Booleans | None]:
    """Return the `covariances`, `leverage` and `alone` of a `Fit`."""
    values, vectors = curvature.eigen
    is_flat = values < FLAT
    values, vectors = values[~is_flat], vectors[:, ~is_flat]
    inverse = (vectors / values) @ vectors.T
    scores, pools = point.evaluation.scores @ basis, curvature.pools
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
