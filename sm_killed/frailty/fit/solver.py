"""The convex programs over the masses on a grid, stated and solved in CVXPY.

No solver's status is trusted. Each caller checks the answer on the exact rows.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.tables import Floats
from ..data.lifetimes import CENSORED
from ..likelihood.distributions import Atoms
from ..likelihood.mixture import log_kernel
from ..likelihood.rows import Rows

Constraints = Callable[[Any], Sequence[Any]]

_BIN = 0.4
_MAX_BINS = 150
_HEAVY = 200

# Shorter steps keep Clarabel off the exponential cone's edge, where it stalls. Its pool
# of threads does not survive a fork, and a worker would wait on it forever.
_SETTINGS = {"CLARABEL": {"max_step_fraction": 0.9, "max_threads": 1}}
# The objective is a mean, and no Newton steps follow the plain program.
_TIGHT = {"CLARABEL": dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-12)}


def first_mixture(rows: Rows) -> Atoms:
    """Solve the Kiefer-Wolfowitz program on binned rows and a few candidate atoms."""
    import cvxpy as cp

    low, high = rows.span
    step = max(_BIN, (high - low) / _MAX_BINS)
    bins = rows.binned(step, spread=False)
    # A death at exposure a is likeliest at frailty 1 / a.
    deaths = (np.log(bins.upper[bins.outcome != CENSORED]) - low) / (1.5 * step)
    grid = np.append(-low - 1.5 * step * np.unique(deaths.round()), -high - 1)
    logs = log_kernel(bins, grid)
    kernel, share = _scaled(bins, logs)
    cost = np.ones(len(grid))
    if not bins.unconditioned:
        cost = _entry_cost(bins, logs, -_nelson_aalen(bins))

    # With masses that need not sum to 1, the cost normalizes them at the optimum.
    mass = cp.Variable(len(grid), nonneg=True)
    objective = share @ cp.log(kernel @ mass) - cost @ mass
    found = _solve(cp.Problem(cp.Maximize(objective)), mass, "CLARABEL")

    # The solver's tolerance is absolute, and EM steps mend the smallest masses.
    found = np.maximum(np.ones(len(grid)) if found is None else found, 1e-12)
    for _ in range(20):
        found *= (share / (kernel @ found)) @ kernel / np.maximum(cost, 1e-100)
    posterior = (kernel * found / (kernel @ found)[:, None]).max(axis=0)
    return Atoms.of(grid, found * (posterior >= min(0.02, posterior.max())))


def grid_masses(
    rows: Rows,
    logs: Floats,
    entry_loglike: Floats,
    solver: str,
    constraints: Constraints,
) -> Floats | None:
    """Solve the plain program on a fixed grid; return None if the solver fails.

    Parameters
    ----------
    logs : ndarray, (rows, grid)
        From `log_kernel`.
    entry_loglike : ndarray, (rows,)
        The log-likelihoods at which the rows for entry are linearized.
    """
    import cvxpy as cp

    kernel, share = _scaled(rows, logs)
    mass = cp.Variable(logs.shape[1], nonneg=True)
    objective = share @ cp.log(kernel @ mass)
    if not rows.is_concave:
        objective -= _entry_cost(rows, logs, entry_loglike) @ mass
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


def extreme_masses(
    values: Floats, ratios: Floats, weight: Floats, drop: float
) -> Floats | None:
    """Maximize a mean over the mixtures whose log-likelihood is within `drop`.

    A drop of 2 in a sum over a million subjects is below a solver's tolerance. So
    the sum of ``weight * log(r)`` is split into its tangent at r = 1, which is known
    exactly, and a small remainder. For a heavy row r stays near 1, and the remainder
    is a square whose factor is corrected from one solution to the next.

    Parameters
    ----------
    ratios : ndarray, (rows, grid)
        Each row's likelihood at each grid point, over that of the best mixture.
    """
    import cvxpy as cp

    tangent = weight @ (ratios - 1)
    unit = 1 / np.maximum(ratios.max(axis=0), -tangent / 100).clip(min=1)
    heavy, mass = weight > _HEAVY, cp.Variable(len(values), nonneg=True)
    change = (tangent * unit) @ mass
    if not heavy.all():
        light = _sparse(ratios[~heavy] * unit) @ mass
        change += weight[~heavy] @ (cp.log(light) - light + 1)
    factor = weight[heavy] / 2
    for _ in range(4):
        scaled = np.sqrt(factor)[:, None] * (ratios[heavy] - 1) * unit
        remainder = cp.sum_squares(scaled @ mass) if heavy.any() else 0
        limits = [unit @ mass == 1, change - remainder >= -drop]
        problem = cp.Problem(cp.Maximize((values * unit) @ mass), limits)
        if (found := _solve(problem, mass, "CLARABEL")) is None:
            return None
        found = found * unit / (found @ unit)
        excess = ratios[heavy] @ found - 1
        used, factor = factor, weight[heavy] * (1 / 2 - excess / 3 + excess**2 / 4)
        if abs((factor - used) @ excess**2) < 0.005:
            break
    return found


def _sparse(kernel: Floats) -> Floats:
    return np.where(kernel < 1e-12, 0, kernel)


def _scaled(rows: Rows, logs: Floats) -> tuple[Floats, Floats]:
    """Return the subjects' likelihoods, each over its largest, and their shares."""
    kept = rows.weight > 0
    kernel = np.exp(logs[kept] - logs[kept].max(axis=1, keepdims=True))
    return _sparse(kernel), rows.weight[kept] / rows.subjects


def _entry_cost(rows: Rows, logs: Floats, loglike: Floats) -> Floats:
    """Return the tangent of the rows for entry, which are convex in the masses."""
    entry = rows.weight < 0
    ratios = np.exp(np.minimum(logs[entry] - loglike[entry, None], 30))
    return -rows.weight[entry] / rows.subjects @ ratios


def _nelson_aalen(rows: Rows) -> Floats:
    """Return the cumulative hazard, per subject at risk, up to each row's exposure."""
    order = np.argsort(rows.exposure, kind="stable")
    weight = rows.weight[order]
    deaths = weight * (rows.outcome[order] != CENSORED)
    rate = deaths / np.maximum(np.cumsum(weight[::-1])[::-1], deaths + 1)
    result = np.empty(len(rows))
    result[order] = np.cumsum(rate) - rate
    return result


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
