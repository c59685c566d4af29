"""The nonparametric maximum likelihood estimate, from a cold or a warm start."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.parallel import serial_blas
from ...core.tables import Booleans, Floats
from ...exceptions import DataError
from ..data.lifetimes import CENSORED, EXACT, INTERVAL
from ..likelihood.distributions import Atoms, Estimate
from ..likelihood.exposure import Exposure
from ..likelihood.mixture import Directional, evaluate, log_kernel
from ..likelihood.rows import Rows
from . import gamma as gamma_likelihood
from . import solver
from .newton import Climb

# Above this many rows, the atoms are first found on finely binned ones.
_MANY_ROWS = 3_000
_FINE_BIN = 0.05

GRID_TOLERANCE = 0.01


def estimate(
    exposure: Exposure,
    params: Floats,
    free: Booleans,
    start: Atoms | None = None,
    *,
    objective: str = "likelihood",
) -> Estimate:
    """Refit from earlier coefficients, as for a profile or a bootstrap.

    A free shape is not maximized over: it is that of the gamma-frailty fit.
    """
    has_shape = True
    if free[-1]:
        pilot = gamma_likelihood.pilot(exposure, params, np.ones_like(free))
        params, has_shape = np.append(params[:-1], pilot.params[-1]), pilot.converged
    found = at_shape(exposure, params, np.append(free[:-1], False), start)
    if objective == "spacings":
        found = by_spacings(exposure, found, None)
    return replace(found, converged=found.converged and has_shape)


def at_shape(
    exposure: Exposure,
    params: Floats,
    free: Booleans,
    start: Atoms | None = None,
    max_atoms: int | None = None,
) -> Estimate:
    """Maximize the likelihood over the mixture and the `free` parameters.

    The shape may be among them only with `max_atoms`. The maximum is then a local one.
    """
    exposure.check(params)
    return _maximize(exposure.rows, exposure, params, free, start, max_atoms)


def by_spacings(exposure: Exposure, found: Estimate, max_atoms: int | None) -> Estimate:
    """Replace an estimate's mixture with the one of greatest product of spacings."""
    assert isinstance(found.law, Atoms)
    rows, fixed = exposure.rows(found.params), np.zeros(len(found.params), dtype=bool)
    spaced = spacing_rows(rows)
    best = _maximize(
        lambda *_: spaced, exposure, found.params, fixed, found.law, max_atoms
    )
    assert isinstance(best.law, Atoms)
    converged = found.converged and best.converged
    return replace(best, llf=evaluate(rows, best.law).llf, converged=converged)


def refine(rows: Rows, atoms: Atoms, exposure: Exposure, params: Floats) -> Atoms:
    """Return the best mixture for rows that have no free parameters."""
    point, fixed = evaluate(rows, atoms), np.zeros(len(params), dtype=bool)
    if not np.isfinite(point.llf):
        return atoms
    return Climb(point, exposure, params, fixed).finish().point.atoms


@serial_blas()
def _maximize(
    rows_at: Callable[[Floats, Booleans], Rows],
    exposure: Exposure,
    params: Floats,
    free: Booleans,
    start: Atoms | None,
    max_atoms: int | None,
) -> Estimate:
    """Climb from the start, and from a cold one if there is none or that fails."""

    def begin(params: Floats, atoms: Atoms | None) -> Climb:
        rows = rows_at(params, free)
        if max_atoms is None:
            is_large = len(rows) > _MANY_ROWS
            bins = rows.binned(_FINE_BIN, spread=True) if is_large else rows
            atoms = atoms or solver.first_mixture(bins)
            atoms = refine(bins, atoms, exposure, params) if is_large else atoms
        elif atoms is None:
            deaths = rows.weight[rows.outcome != CENSORED].sum()
            atoms = Atoms(np.log([deaths / (rows.weight @ rows.upper)]), np.ones(1))
        return Climb(evaluate(rows, atoms), exposure, params, free)

    def climb_from(atoms: Atoms | None) -> Estimate:
        climb = begin(params, atoms)
        if climb.point.llf == -np.inf:
            return Estimate(params, climb.point.atoms, -np.inf, False, gap=np.inf)
        # On many rows, the mixture is cheaper to find anew on bins than to carry along.
        for _ in range(10 * (len(climb.point.rows) > _MANY_ROWS and free.any())):
            moved, gain = climb.proposal()
            is_far = (np.abs(moved - climb.params) > exposure.units(params) / 2).any()
            if max_atoms or gain < 1 or is_far or not exposure.can_reach(moved):
                break
            trial = begin(moved, climb.point.atoms)
            if not trial.point.llf > climb.point.llf:
                break
            climb = trial
        point = climb.finish(max_atoms).point
        converged = climb.settled and (max_atoms is not None or climb.certified)
        origin = float(point.rows.origin)
        return Estimate(
            climb.params, point.atoms, point.llf, converged, origin, point.gap
        )

    if start is None:
        return climb_from(None)
    if (warm := climb_from(start)).converged:
        return warm
    return max(climb_from(None), warm, key=lambda found: (found.converged, found.llf))


def spacing_rows(rows: Rows) -> Rows:
    """Return rows whose likelihood is the product of spacings.

    Each exact death becomes the interval since the one before, and one survivor is
    added after the last. Tied deaths after the first keep their density, as in
    Cheng and Amin (1983). Censored and grouped rows are spacings already.
    """
    if not rows.is_concave:
        raise DataError(
            "A product of spacings needs one sample of ordered deaths, and these "
            "subjects enter at different cumulative hazards. Use the likelihood."
        )
    exact = rows.outcome == EXACT
    if not exact.any():
        return rows
    ends, codes = np.unique(rows.exposure[exact], return_inverse=True)
    deaths = np.bincount(codes, rows.weight[exact])
    firsts, starts = np.minimum(deaths, 1), np.append(0.0, ends[:-1])
    other = ~exact & (rows.weight > 0)
    parts: list[tuple[Any, ...]] = [
        (starts, np.log(ends - starts), INTERVAL, firsts),
        (ends, np.log(ends), EXACT, deaths - firsts),
        (ends[-1:], 0.0, CENSORED, 1.0),
        (
            rows.exposure[other],
            rows.log_width[other],
            rows.outcome[other],
            rows.weight[other],
        ),
    ]
    columns = zip(*(np.broadcast_arrays(*part) for part in parts), strict=True)
    exposure, log_width, outcome, weight = map(np.concatenate, columns)
    kept = weight > 0
    return Rows(
        exposure[kept], log_width[kept], outcome[kept], weight[kept], rows.origin
    )


def on_grid(
    exposure: Exposure,
    params: Floats,
    grid: Floats,
    solver_name: str,
    constraints: solver.Constraints,
) -> Estimate:
    """Solve the plain program on a grid, and bound what the grid still has to gain.

    With delayed entry, the program is solved again at each new tangent.
    """
    rows = exposure.rows(params)
    logs = log_kernel(rows, grid)
    if not np.isfinite(logs.max(axis=1)).all():
        raise ValueError("The grid needs a finite log frailty.")
    loglike = np.zeros(len(rows))
    if not rows.is_concave:
        loglike = evaluate(rows, solver.first_mixture(rows)).loglike
    llf = -np.inf
    for _ in range(1 if rows.is_concave else 30):
        mass = solver.grid_masses(rows, logs, loglike, solver_name, constraints)
        if mass is None:
            raise RuntimeError(
                f"{solver_name} found no solution. Check that the constraints can be "
                "met, try a smaller grid or another solver, or use fit()."
            )
        point = evaluate(rows, Atoms.of(grid, mass))
        # Interior-point solvers leave a trace of mass on every point.
        atoms, is_trace = point.atoms, point.counts < min(1e-7 * rows.subjects, 1e-3)
        point = evaluate(rows, Atoms.of(atoms.log_frailty, atoms.mass * ~is_trace))
        gain, llf, loglike = point.llf - llf, point.llf, point.loglike
        if gain < 1e-5:
            break
    slopes = Directional(rows, loglike)(grid)[0]
    gap = (
        max(solver.greatest_mean(slopes, constraints), 0.0) if llf > -np.inf else np.inf
    )
    converged = gap <= GRID_TOLERANCE
    return Estimate(params, point.atoms, llf, converged, float(rows.origin), gap)
