"""The masses on a fixed grid, by the convex program of Koenker and Mizera (2014)."""

import numpy as np

from ..core.tables import Floats
from . import programs
from .atoms import Atoms
from .kernel import Kernel
from .likelihood import Point
from .npmle import Mixture
from .sums import GridTable

# No Newton steps follow the program, so its gap is allowed to be wider.
_TOLERANCE = 0.01

# Under truncation, the program is solved again until its log-likelihood stays put.
_MAX_TANGENTS = 30
_NO_GAIN = 1e-5

# Interior-point solvers leave a trace of mass on every point. An atom is dropped if it
# accounts for less than both this share of the units and this number.
_TRACE_SHARE, _TRACE_UNITS = 1e-7, 1e-3


class ImpossibleGrid(ValueError):
    """Some row has no likelihood at any point of the grid."""


class SolverFailure(RuntimeError):
    """CVXPY's solver gave no masses, as when the constraints cannot be met."""


def maximize_on_grid(
    kernel: Kernel,
    grid: Floats,
    solver: str = "CLARABEL",
    constraints: programs.Constraints = lambda mass: (),
) -> Mixture:
    """Maximize over the masses on a grid. The gap is to those that are allowed.

    Parameters
    ----------
    solver : str
        Any CVXPY solver for the exponential cone.
    constraints : callable, optional
        From the masses, a CVXPY variable, to a list of convex constraints.
    """
    logs = kernel.log_likelihood(grid)
    if not np.isfinite(logs.max(axis=1)).all():
        raise ImpossibleGrid("Each row needs some likelihood on the grid.")
    loglike, llf = np.zeros(len(logs)), -np.inf
    if not kernel.is_concave:
        loglike = Point(kernel, programs.first_mixture(kernel.first_table())).loglike
    for _ in range(1 if kernel.is_concave else _MAX_TANGENTS):
        table = GridTable(grid, logs, kernel.weight, loglike)
        mass = programs.grid_masses(table, kernel.is_concave, solver, constraints)
        if mass is None:
            raise SolverFailure(f"{solver} found no solution.")
        point = _without_traces(Point(kernel, Atoms.of(grid, mass)))
        gain, llf, loglike = point.llf - llf, point.llf, point.loglike
        if gain < _NO_GAIN:
            break
    gap = np.inf
    if llf > -np.inf:
        gap = max(programs.greatest_mean(point.directional(grid)[0], constraints), 0.0)
    return Mixture(point.atoms, np.empty(0), llf, gap, gap <= _TOLERANCE)


def _without_traces(point: Point) -> Point:
    kernel, atoms = point.kernel, point.atoms
    is_trace = point.counts < min(_TRACE_SHARE * kernel.nobs, _TRACE_UNITS)
    return Point(kernel, Atoms.of(atoms.location, atoms.mass * ~is_trace))
