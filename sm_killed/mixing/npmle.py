"""The nonparametric maximum likelihood estimate, from a cold or a warm start."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from ..core.parallel import serial_blas
from ..core.tables import Floats
from . import programs
from .atoms import Atoms
from .kernel import Kernel, KernelFamily, as_family
from .likelihood import Point
from .newton import Newton, polish

# Steps in the parameters go by way of a coarse kernel while they gain much and are
# short enough to trust: a Newton decrement, and a length in the family's scales.
_MAX_COARSE_STEPS = 10
_LEAST_COARSE_DECREMENT = 1.0
_LONGEST_COARSE_STEP = 0.5


@dataclass(frozen=True)
class Mixture:
    """A fitted mixture.

    Attributes
    ----------
    params : ndarray
        Those of the kernel's family, if it has one.
    gap : float
        No mixture has a log-likelihood above ``llf + gap`` at these parameters. Under
        truncation, it bounds only the slope toward any other mixture.
    """

    atoms: Atoms
    params: Floats
    llf: float
    gap: float
    converged: bool


class _Fit(Protocol):
    @property
    def converged(self) -> bool: ...

    @property
    def llf(self) -> float: ...


def merit(fit: _Fit) -> tuple[bool, float]:
    """Rank fits: a maximum is above any point on a ridge that has none."""
    return fit.converged, fit.llf


@serial_blas()
def maximize(
    model: Kernel | KernelFamily,
    params: ArrayLike = (),
    *,
    start: Atoms | None = None,
    max_atoms: int | None = None,
) -> Mixture:
    """Maximize the likelihood over the mixture, and over a family's parameters.

    Parameters
    ----------
    model : Kernel or KernelFamily
    params : array_like
        The start of a family's parameters. The maximum in them is a local one.
    start : Atoms, optional
        A mixture near the best. If the fit from it fails, a cold start is tried too.
    max_atoms : int, optional
        Add no atoms beyond this many. The maximum is then a local one, and the gap is
        to any number. `FiniteSearch` tries many starts.
    """
    family, params = as_family(model), np.asarray(params, dtype=float)
    found = _maximize_from(family, params, start, max_atoms)
    if start is None or found.converged:
        return found
    cold = _maximize_from(family, params, None, max_atoms)
    return max(cold, found, key=merit)


def _maximize_from(
    family: KernelFamily, params: Floats, start: Atoms | None, max_atoms: int | None
) -> Mixture:
    if max_atoms is None:
        newton = _approach(family, params, start)
    else:
        newton = _begin_limited(family, params, start)
    if newton.point.llf == -np.inf:
        return Mixture(newton.point.atoms, params, -np.inf, np.inf, False)
    newton.finish(max_atoms)
    converged = newton.settled and (max_atoms is not None or newton.certified)
    point = newton.point
    return Mixture(point.atoms, newton.params, point.llf, point.gap, converged)


def _begin_limited(family: KernelFamily, params: Floats, atoms: Atoms | None) -> Newton:
    """Set up Newton's method at some atoms, or else at a single one."""
    kernel = family.at(params)
    atoms = atoms or Atoms(np.array([kernel.first_atom()]), np.ones(1))
    return Newton(family, params, Point(kernel, atoms))


def _begin(family: KernelFamily, params: Floats, atoms: Atoms | None) -> Newton:
    """Set up Newton's method at a mixture that is near the best, and cheap to find."""
    kernel = family.at(params)
    atoms = atoms or programs.first_mixture((kernel.coarse or kernel).first_table())
    if kernel.coarse is not None:
        atoms = polish(kernel.coarse, atoms)
    return Newton(family, params, Point(kernel, atoms))


def _approach(family: KernelFamily, params: Floats, atoms: Atoms | None) -> Newton:
    """Begin, and take the first steps in the parameters if there is a coarse kernel.

    On many rows, the mixture is cheaper to find anew there than to carry along.
    """
    newton = _begin(family, params, atoms)
    has_coarse = newton.point.kernel.coarse is not None
    if not (has_coarse and len(params) and newton.point.llf > -np.inf):
        return newton
    longest = _LONGEST_COARSE_STEP * family.scales(params)
    for _ in range(_MAX_COARSE_STEPS):
        moved, decrement = newton.proposal()
        is_far = (np.abs(moved - newton.params) > longest).any()
        if decrement < _LEAST_COARSE_DECREMENT or is_far or not family.allows(moved):
            break
        trial = _begin(family, moved, newton.point.atoms)
        if not trial.point.llf > newton.point.llf:
            break
        newton = trial
    return newton
