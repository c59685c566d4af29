"""The curvature of each kind of fit, and each subject's influence on its estimates."""

from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from ...core.inference.clusters import design_effect
from ...core.inference.covariance import invert_information
from ...core.parallel import serial_blas
from ...core.tables import Booleans, Floats
from ...mixing.likelihood import Point
from ..fit import gamma, npmle
from ..likelihood.distributions import Estimate
from ..likelihood.exposure import Exposure
from ..likelihood.gamma import evaluate
from ..likelihood.mixture import LifetimeKernel
from .covariance import Anchor, Clusters, Uncertainty

# A coefficient whose standard error spans this many log hazards is not identified.
_HOPELESS = 200.0

# A frailty's law can change along nearly flat ridges, which are short. A subject's
# influence follows them as if each log frailty, each log mass and log(1 + variance)
# moved by no more than about this.
_RIDGE_LENGTH = 1.0

_SINGULAR = 1e-12  # a relative curvature of the mixture that rounding can explain


@serial_blas()
def of_gamma(
    exposure: Exposure, found: Estimate, free: Booleans, *, damped: bool
) -> Uncertainty:
    """Return the uncertainty of the free parameters, the log level and the variance.

    A variance that is held, or on its boundary of 0, is left out. With `damped`, the
    influence owes less to a flat ridge in the variance.
    """
    law = found.gamma
    rows = exposure.rows(found.params, free, from_entry=False)
    information = -evaluate(rows, law).hessian
    axes = np.eye(len(information))
    moves = axes[:, : -1 if law.is_held or not law.variance else None]
    inverse, unidentified = invert_information(moves.T @ information @ moves)
    unidentified |= _is_hopeless(exposure, found, free, inverse)
    information[-1, -1] += damped / (_RIDGE_LENGTH * (1 + law.variance)) ** 2
    bread = invert_information(moves.T @ information @ moves)[0]
    directions = np.column_stack([moves @ bread, axes[-2]])
    scores = exposure.by_subject(evaluate(rows, law, directions).projected)
    return Uncertainty(
        inverse, scores[:, :-1], scores[:, -1], unidentified, len(inverse)
    )


@serial_blas()
def of_finite_mixture(
    exposure: Exposure, found: Estimate, free: Booleans, *, is_overfit: bool = False
) -> Uncertainty:
    """Return the uncertainty of the free parameters, with the number of atoms held.

    A mixture `is_overfit` if BIC prefers fewer atoms.
    """
    if not free.any():
        return _certain(exposure)
    profile = _Profile(exposure, found, free)
    inverse, unidentified = invert_information(profile.information(profile.moves))
    unidentified |= _is_hopeless(exposure, found, free, inverse)
    if is_overfit:
        cold = np.append(np.zeros(len(exposure.center)), gamma.first_shape(exposure))
        pilot = gamma.pilot(exposure, np.where(free, cold, found.params), free)
        smooth = of_gamma(exposure, pilot, free, damped=True)
        if _can_anchor(pilot, smooth, unidentified):
            departure = (found.params - pilot.params)[free]
            return _anchored(smooth, departure, inverse, inverse, unidentified)
    influence, residual = profile.influence(profile.moves @ inverse)
    size = len(inverse) + found.law.size
    return Uncertainty(inverse, influence, residual, unidentified, size)


@serial_blas()
def of_free_mixture(
    exposure: Exposure,
    found: Estimate,
    free: Booleans,
    pilot: Estimate | None,
    clusters: Clusters | None,
) -> Uncertainty:
    """Return the uncertainty of the free coefficients, and of a free shape.

    A free shape is that of the `pilot`, the gamma fit. It carries the coefficients
    with it along the profile's ridge.
    """
    if pilot is None:
        return _certain(exposure)
    count, size = int(free[exposure.coefficients].sum()), int(free.sum())
    smooth = of_gamma(exposure, pilot, free, damped=True)
    effect = _design_effect(smooth, clusters)
    profile = _Profile(exposure, found, free, effect / _RIDGE_LENGTH**2)
    whole, damped = profile.information(profile.moves), profile.damped_moves[:, :count]

    # The coefficients, with the shapes held.
    local, unidentified = invert_information(whole[:count, :count])
    information = profile.information(damped)
    curvature, bread = local, invert_information(information)[0]
    if count and found.origin and found.converged:
        wide = _wide_information(exposure, found, free)
        if not (unsure := invert_information(wide)[1]).any():
            ratios, axes = eigh(information, wide)
            curvature, unidentified = axes @ axes.T, unsure
            bread = (axes / np.sqrt(np.abs(ratios))) @ axes.T
    unidentified |= _is_hopeless(exposure, found, free, curvature)

    # What the free shapes add, if there are any.
    shapes, added = slice(count, size), (0, size - count)
    ridge = np.vstack([-local @ whole[:count, shapes], np.eye(size - count)])
    by_shape = ridge @ smooth.curvature[shapes, shapes] @ ridge.T
    curvature, local = (np.pad(own, added) + by_shape for own in (curvature, local))
    unidentified = np.append(unidentified, smooth.unidentified[shapes])

    # The mixture fits better only if it gains more than BIC charges for its atoms.
    price = effect * found.law.size * np.log(exposure.lifetimes.events / effect) / 2
    if found.llf - pilot.llf < price and _can_anchor(pilot, smooth, unidentified):
        departure = (found.params - pilot.params)[free]
        return _anchored(smooth, departure, curvature, local, unidentified)
    influence, residual = profile.influence(np.pad(damped @ bread, [(0, 0), added]))
    if size > count:
        influence += smooth.influence[:, shapes] @ ridge.T
    return Uncertainty(curvature, influence, residual, unidentified, smooth.size)


def _design_effect(smooth: Uncertainty, clusters: Clusters | None) -> float:
    """Return how many clustered subjects say as much as one that is independent."""
    if clusters is None:
        return 1.0
    influence = smooth.influence[clusters.position]
    return design_effect(influence, clusters.codes, clusters.weight)


def _can_anchor(pilot: Estimate, smooth: Uncertainty, unidentified: Booleans) -> bool:
    """Tell whether the gamma fit identifies all that the mixture does."""
    lacking = smooth.unidentified[: len(unidentified)] & ~unidentified
    return pilot.converged and not lacking.any()


def _anchored(
    smooth: Uncertainty,
    departure: Floats,
    curvature: Floats,
    local: Floats,
    unidentified: Booleans,
) -> Uncertainty:
    """Return a mixture's uncertainty, with the influence of the gamma fit.

    Atoms that the data do not call for follow noise, and their curvature overstates
    what they know. The estimates then vary as the gamma fit's do, and by their
    difference from those besides (Hausman, 1978).
    """
    size = len(departure)
    return replace(
        smooth,
        curvature=curvature,
        influence=smooth.influence[:, :size],
        unidentified=unidentified,
        anchor=Anchor(smooth.curvature[:size, :size], departure, local),
    )


def _certain(exposure: Exposure) -> Uncertainty:
    count, none = len(exposure.lifetimes), np.empty(0, dtype=bool)
    return Uncertainty(np.empty((0, 0)), np.empty((count, 0)), np.zeros(count), none, 0)


class _Profile:
    """The likelihood near a fit, as the mixture follows the free parameters.

    Attributes
    ----------
    moves : ndarray, (coordinates, free)
        The directions along which the mixture stays at its maximum.
    damped_moves : ndarray, (coordinates, free)
        The same, less what they owe to flat ridges among the atoms.
    """

    def __init__(
        self, exposure: Exposure, found: Estimate, free: Booleans, damping: float = 0.0
    ) -> None:
        self._exposure, self._found, self._free = exposure, found, free
        point = Point(LifetimeKernel(exposure.rows(found.params, free)), found.atoms)
        basis, self._hessian = point.tangent(), point.hessian
        direct = np.eye(len(basis))[:, point.params]
        inner, cross = (basis.T @ self._hessian @ moves for moves in (basis, direct))
        self.moves, self.damped_moves = (
            direct - basis @ np.linalg.pinv(matrix, _SINGULAR, hermitian=True) @ cross
            for matrix in (inner, inner - damping * basis.T @ basis)
        )

    def information(self, moves: Floats) -> Floats:
        """Return minus the Hessian along some moves."""
        return -moves.T @ self._hessian @ moves

    def influence(self, directions: Floats) -> tuple[Floats, Floats]:
        """Return each subject's scores along some directions, and in the level."""
        atoms = self._found.atoms
        level = np.zeros(len(directions))
        level[len(atoms) : 2 * len(atoms)] = atoms.is_finite
        rows = self._exposure.rows(self._found.params, self._free)
        scores = LifetimeKernel(rows).scores(
            atoms, np.column_stack([directions, level])
        )
        scores = self._exposure.by_subject(scores)
        return scores[:, :-1], scores[:, -1]


def _wide_information(exposure: Exposure, found: Estimate, free: Booleans) -> Floats:
    """Return the profile's curvature over about two standard errors each way.

    With delayed entry, a very frail atom can serve the few subjects who enter
    first. That puts narrow spikes on the profile, and its local curvature misleads.
    """
    lives, free = exposure.lifetimes, exposure.without_shapes(free)
    centered = (lives.covariates[lives.last] - exposure.center)[
        :, free[exposure.coefficients]
    ]
    spread = (centered.T * lives.weight) @ centered * lives.events / lives.weight.sum()
    spread += np.diag(exposure.scale[free[exposure.coefficients]] ** 2)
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
        return npmle.score(
            exposure, npmle.at_params(exposure, params, found.atoms), free
        )

    falls = np.array([gradient(-step) - gradient(step) for step in steps]) / 2
    information = np.linalg.solve(steps, falls)
    return (information + information.T) / 2


def _is_hopeless(
    exposure: Exposure, found: Estimate, free: Booleans, inverse: Floats
) -> Booleans:
    """Mark coefficients that run off to infinity, as for a group with no deaths."""
    reach = exposure.extent[free[exposure.coefficients]] * exposure.multiplier(
        found.params
    )
    errors = np.sqrt(np.abs(inverse.diagonal()[: len(reach)]))
    return np.pad(errors * reach > _HOPELESS, (0, len(inverse) - len(reach)))
