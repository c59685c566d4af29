"""The convex programs over the masses on a grid, stated and solved in CVXPY.

No solver's status is trusted: each answer is checked against the likelihood itself.
CVXPY takes a second to import, so that waits until a program is solved.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.tables import Floats
from .atoms import Atoms
from .sums import GridTable, count_units, count_untruncated

Constraints = Callable[[Any], Sequence[Any]]

# Shorter steps keep Clarabel off the exponential cone's edge, where it stalls. Its pool
# of threads does not survive a fork, and a worker would wait on it forever.
_SETTINGS = {"CLARABEL": {"max_step_fraction": 0.9, "max_threads": 1}}
# The objective is a mean, and no Newton steps follow the plain program.
_TIGHT = {"CLARABEL": dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-12)}

# A solver cannot use likelihood ratios beyond these, and zeros keep its matrix sparse.
_NEGLIGIBLE = 1e-12
_MAX_LOG_RATIO = 30

# A solver's tolerance is absolute, so EM steps mend the smallest masses of a start.
# It then keeps the atoms that have this posterior probability for some row.
_EM_STEPS = 20
_LEAST_POSTERIOR = 0.02

# For `extreme_mean`. A row of this weight keeps its likelihood ratio near 1. The other
# numbers are log-likelihoods: the most that a unit of a scaled mass may cost, the error
# of the heavy rows' squares, and the error of the answer.
_HEAVY = 200
_MAX_CORRECTIONS = 4
_MAX_COST, _SQUARES_ERROR, _DROP_ERROR = 100, 0.005, 0.02


def first_mixture(table: GridTable) -> Atoms:
    """Solve the Kiefer-Wolfowitz program roughly, as a start for Newton's method."""
    import cvxpy as cp

    kernel, share = _scaled(table)
    nobs = count_units(table.weight)
    cost = count_untruncated(table.weight, nobs) / nobs + _denominators_tangent(table)

    # With masses that need not sum to 1, the cost normalizes them at the optimum.
    mass = cp.Variable(len(cost), nonneg=True)
    objective = share @ cp.log(kernel @ mass) - cost @ mass
    found = _solve(cp.Problem(cp.Maximize(objective)), mass, "CLARABEL")

    found = np.maximum(np.ones(len(cost)) if found is None else found, _NEGLIGIBLE)
    for _ in range(_EM_STEPS):
        found *= (share / (kernel @ found)) @ kernel / np.maximum(cost, 1e-100)
    posterior = (kernel * found / (kernel @ found)[:, None]).max(axis=0)
    is_used = posterior >= min(_LEAST_POSTERIOR, posterior.max())
    return Atoms.of(table.grid, found * is_used)


def grid_masses(
    table: GridTable, is_concave: bool, solver: str, constraints: Constraints
) -> Floats | None:
    """Solve the plain program on a fixed grid; return None if the solver fails."""
    import cvxpy as cp

    kernel, share = _scaled(table)
    mass = cp.Variable(len(table.grid), nonneg=True)
    objective = share @ cp.log(kernel @ mass)
    if not is_concave:
        objective -= _denominators_tangent(table) @ mass
    limits = [cp.sum(mass) == 1, *constraints(mass)]
    problem = cp.Problem(cp.Maximize(objective), limits)
    return _solve(problem, mass, solver, **_TIGHT.get(solver, {}))


def greatest_mean(values: Floats, constraints: Constraints) -> float:
    """Return the greatest mean of some values over the masses that are allowed."""
    import cvxpy as cp

    mass = cp.Variable(len(values), nonneg=True)
    limits = [cp.sum(mass) == 1, *constraints(mass)]
    found = _solve(cp.Problem(cp.Maximize(values @ mass), limits), mass, "CLARABEL")
    return float(values.max() if found is None else values @ found)


def extreme_mean(
    values: Floats, ratios: Floats, weight: Floats, drop: float
) -> float | None:
    """Maximize a mean over the mixtures whose log-likelihood is within `drop`.

    Return None if the program is not solved accurately.

    Parameters
    ----------
    values : ndarray, (grid,)
    ratios : ndarray, (rows, grid)
        Each row's likelihood at each grid point, over that of the best mixture.
    weight : ndarray, (rows,)
        All are positive.
    """
    if np.ptp(values) == 0:
        return float(values[0])
    scaled = (values - values.min()) / np.ptp(values)
    if (mass := _extreme_masses(scaled, ratios, weight, drop)) is None:
        return None
    unused = drop + weight @ np.log(ratios @ mass)
    is_at_top = scaled @ mass > 1 - 1e-6
    if unused > -_DROP_ERROR and (unused < _DROP_ERROR or is_at_top):
        return float(values @ mass)
    return None


def _extreme_masses(
    values: Floats, ratios: Floats, weight: Floats, drop: float
) -> Floats | None:
    """Return the masses for `extreme_mean`.

    A drop of 2 in a sum over a million units is below a solver's tolerance. So the
    sum of ``weight * log(r)`` is split into its tangent at r = 1, which is known
    exactly, and a small remainder. For a heavy row r stays near 1, and the remainder
    is a square whose factor is corrected from one solution to the next.
    """
    import cvxpy as cp

    tangent = weight @ (ratios - 1)
    scale = 1 / np.maximum(ratios.max(axis=0), -tangent / _MAX_COST).clip(min=1)
    heavy, mass = weight > _HEAVY, cp.Variable(len(values), nonneg=True)
    change = (tangent * scale) @ mass
    if not heavy.all():
        light = _sparse(ratios[~heavy] * scale) @ mass
        change += weight[~heavy] @ (cp.log(light) - light + 1)
    factor = weight[heavy] / 2
    for _ in range(_MAX_CORRECTIONS):
        scaled = np.sqrt(factor)[:, None] * (ratios[heavy] - 1) * scale
        remainder = cp.sum_squares(scaled @ mass) if heavy.any() else 0
        limits = [scale @ mass == 1, change - remainder >= -drop]
        problem = cp.Problem(cp.Maximize((values * scale) @ mass), limits)
        if (found := _solve(problem, mass, "CLARABEL")) is None:
            return None
        found = found * scale / (found @ scale)
        excess = ratios[heavy] @ found - 1
        used, factor = factor, weight[heavy] * (1 / 2 - excess / 3 + excess**2 / 4)
        if abs((factor - used) @ excess**2) < _SQUARES_ERROR:
            break
    return found


def _sparse(kernel: Floats) -> Floats:
    return np.where(kernel < _NEGLIGIBLE, 0, kernel)


def _scaled(table: GridTable) -> tuple[Floats, Floats]:
    """Return the units' likelihoods, each over its largest, and their shares."""
    logs, weight = table.logs[table.weight > 0], table.weight[table.weight > 0]
    kernel = np.exp(logs - logs.max(axis=1, keepdims=True))
    return _sparse(kernel), weight / weight.sum()


def _denominators_tangent(table: GridTable) -> Floats:
    """Return what each mass costs through the denominators, per unit."""
    rows = table.weight < 0
    logs = table.logs[rows] - table.loglike[rows, None]
    share = -table.weight[rows] / count_units(table.weight)
    return share @ np.exp(np.minimum(logs, _MAX_LOG_RATIO))


def _solve(problem: Any, mass: Any, solver: str, **settings: float) -> Floats | None:
    import cvxpy as cp

    if solver not in cp.installed_solvers():
        raise ValueError(f"solver={solver!r} is not one of {cp.installed_solvers()}.")
    options = _SETTINGS.get(solver, {}) | settings
    # These are the steps of problem.solve, less its warning of an inaccurate solution:
    # callers check that themselves, and a filter would reach other threads.
    with np.errstate(all="ignore"):
        try:
            data, chain, inverse = problem.get_problem_data(solver, solver_opts=options)
            raw = chain.solve_via_data(problem, data, solver_opts=options)
        except cp.SolverError:
            return None
        solution = chain.invert(raw, inverse)
    if solution.status not in cp.settings.SOLUTION_PRESENT:
        return None
    problem.unpack(solution)
    if mass.value is None or not np.isfinite(mass.value).all():
        return None
    return np.maximum(mass.value, 0)
