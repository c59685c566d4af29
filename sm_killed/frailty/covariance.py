"""Covariances of the parameters, from curvature and from subjects' influence."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from ..inference import invert_information, sandwich
from ..parallel import serial_blas
from ..tables import Booleans, Floats, Integers
from . import gamma_likelihood, npmle
from .distributions import Atoms, Estimate, Gamma
from .exposure import Exposure
from .likelihood import evaluate
from .newton import tangent

COV_TYPES = {
    "auto": "the larger of those from curvature and the sandwich",
    "nonrobust": "from the curvature of the profile likelihood",
    "robust": "robust (sandwich), with subjects as units",
    "cluster": "robust to correlation within clusters",
}

# A coefficient whose standard error spans this many log hazards is not identified.
_HOPELESS = 200.0


@dataclass(frozen=True)
class Uncertainty:
    """The first-order behavior of the free parameters.

    Attributes
    ----------
    curvature : ndarray, (free, free)
        The covariance if the model holds.
    influence : ndarray, (subjects, free)
        How far one more such subject moves the estimates.
    """

    curvature: Floats
    influence: Floats
    unidentified: Booleans


@dataclass(frozen=True)
class Clusters:
    """The table's subjects: the cluster, pooled position and weight of each."""

    codes: Integers
    position: Integers
    weight: Floats

    @property
    def count(self) -> int:
        """The number of clusters."""
        return int(self.codes.max()) + 1


@serial_blas()
def covariance(
    found: Uncertainty, cov_type: str, weight: Floats, clusters: Clusters | None
) -> Floats:
    """Return the covariance of one of the `COV_TYPES`."""
    identity = np.eye(len(found.curvature))
    if clusters is not None:
        influence = found.influence.take(clusters.position, axis=0)
        return sandwich(identity, influence, clusters.codes, clusters.weight)
    if cov_type == "nonrobust":
        return found.curvature
    robust = sandwich(identity, found.influence, weights=weight)
    if cov_type == "robust":
        return robust
    # On axes that diagonalize both, so that the coding of the terms does not matter.
    scale = np.sqrt(np.maximum(found.curvature.diagonal(), 1e-300))
    values, vectors = np.linalg.eigh(found.curvature / np.outer(scale, scale))
    root, vectors = np.sqrt(values[values > 1e-12]), vectors[:, values > 1e-12]
    whiten = vectors / root / scale[:, None]
    ratios, axes = np.linalg.eigh(whiten.T @ robust @ whiten)
    back = (vectors * root * scale[:, None]) @ axes
    return (back * np.maximum(ratios, 1)) @ back.T


@serial_blas()
def of_gamma(
    exposure: Exposure, found: Estimate, free: Booleans, wanted: slice = slice(None)
) -> Uncertainty:
    """Return the uncertainty of the free parameters, the log level and the variance.

    A variance of 0 is on its boundary, and is left out.
    """
    assert isinstance(found.law, Gamma)
    rows = exposure.rows(found.params, free, from_entry=False)
    hessian = gamma_likelihood.evaluate(rows, found.law).hessian
    moves = np.eye(len(hessian))[:, : None if found.law.variance > 0 else -1]
    inverse, unidentified = invert_information(-moves.T @ hessian @ moves)
    unidentified[: free[:-1].sum()] |= _is_hopeless(exposure, found, free, inverse)
    surface = gamma_likelihood.evaluate(rows, found.law, moves @ inverse[:, wanted])
    influence = exposure.by_subject(surface.projected)
    return Uncertainty(inverse[wanted, wanted], influence, unidentified[wanted])


@serial_blas()
def of_mixture(
    exposure: Exposure,
    found: Estimate,
    free: Booleans,
    max_atoms: int | None,
    shape: Uncertainty | None,
) -> Uncertainty:
    """Return the uncertainty of the free coefficients, and of a free shape.

    A free shape comes from the gamma-frailty fit, with the uncertainty `shape`. It
    carries the coefficients with it along the profile's ridge.
    """
    atoms, count = found.law, int(free[:-1].sum())
    assert isinstance(atoms, Atoms)
    if not free.any():
        return Uncertainty(
            np.empty((0, 0)), np.empty((len(exposure.lifetimes), 0)), free[:0]
        )
    point = evaluate(exposure.rows(found.params, free), atoms)
    basis, hessian = tangent(point), point.hessian
    del point  # its rows are large
    inner = np.linalg.pinv(basis.T @ hessian @ basis, 1e-12, hermitian=True)
    direct = np.eye(len(basis))[:, 2 * len(atoms) :]
    # Along these moves, the mixture follows the parameters at its maximum.
    moves = direct - basis @ inner @ basis.T @ hessian @ direct
    whole = -moves.T @ hessian @ moves
    information = whole[:count, :count]
    inverse, unidentified = invert_information(information)
    curvature = bread = inverse
    if count and found.origin and found.converged and max_atoms != 1:
        wide = _wide_information(exposure, found, free, max_atoms)
        if not (unsure := invert_information(wide)[1]).any():
            ratios, axes = eigh(information, wide)
            curvature, unidentified = axes @ axes.T, unsure
            bread = (axes / np.sqrt(np.abs(ratios))) @ axes.T
    unidentified |= _is_hopeless(exposure, found, free, curvature)
    rows = exposure.rows(found.params, np.append(free[:-1], False))
    directions = np.zeros((2 * len(atoms) + count, free.sum()))
    directions[:, :count] = moves[: len(directions), :count] @ bread
    influence = exposure.by_subject(evaluate(rows, atoms, directions).projected)
    if shape is None:
        return Uncertainty(curvature, influence, unidentified)

    ridge = np.append(-inverse @ whole[:count, -1], 1)
    for column, slope in zip(influence.T, ridge, strict=True):
        column += slope * shape.influence[:, 0]
    curvature = np.pad(curvature, (0, 1)) + shape.curvature * np.outer(ridge, ridge)
    unidentified = np.append(unidentified, False) | shape.unidentified
    return Uncertainty(curvature, influence, unidentified)


def _wide_information(
    exposure: Exposure, found: Estimate, free: Booleans, max_atoms: int | None
) -> Floats:
    """Return the profile's curvature over about two standard errors each way.

    With delayed entry, a very frail atom can serve the few subjects who enter
    first. That puts narrow spikes on the profile, and its local curvature misleads.
    """
    assert isinstance(found.law, Atoms)
    lives, free = exposure.lifetimes, np.append(free[:-1], False)
    centered = (lives.covariates[lives.last] - exposure.center)[:, free[:-1]]
    spread = (centered.T * lives.weight) @ centered * lives.events / lives.weight.sum()
    spread += np.diag(exposure.scale[free[:-1]] ** 2)
    steps = (
        2
        * np.linalg.inv(np.linalg.cholesky(spread))
        / exposure.multiplier(found.params)
    )

    def gradient(step: Floats) -> Floats:
        params = found.params.copy()
        params[free] += step
        if not exposure.can_reach(params):
            return np.full(len(step), np.nan)
        fixed = np.zeros_like(free)
        atoms = npmle.at_shape(exposure, params, fixed, start, max_atoms).law
        assert isinstance(atoms, Atoms)
        return evaluate(exposure.rows(params, free), atoms).gradient[2 * len(atoms) :]

    start = found.law
    falls = np.array([gradient(-step) - gradient(step) for step in steps]) / 2
    information = np.linalg.solve(steps, falls)
    return (information + information.T) / 2


def _is_hopeless(
    exposure: Exposure, found: Estimate, free: Booleans, inverse: Floats
) -> Booleans:
    """Mark coefficients that run off to infinity, as for a group with no deaths."""
    reach = exposure.extent[free[:-1]] * exposure.multiplier(found.params)
    return np.sqrt(np.abs(inverse.diagonal()[: len(reach)])) * reach > _HOPELESS
