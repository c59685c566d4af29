"""The Kiefer-Wolfowitz estimate of the frailty's law, by `mixing`."""

from dataclasses import replace
from typing import Any

import numpy as np

from ... import mixing
from ...core.tables import Booleans, Floats
from ...exceptions import DataError
from ...mixing.grid import ImpossibleGrid, SolverFailure
from ...mixing.likelihood import Point
from ...mixing.programs import Constraints
from ..data.lifetimes import CENSORED, EXACT, INTERVAL
from ..likelihood.distributions import Discrete, Estimate
from ..likelihood.exposure import Exposure
from ..likelihood.mixture import LifetimeFamily, LifetimeKernel
from ..likelihood.rows import Rows
from . import gamma


def estimate(
    exposure: Exposure,
    params: Floats,
    free: Booleans,
    start: mixing.Atoms | None = None,
    *,
    objective: str = "likelihood",
) -> Estimate:
    """Refit from earlier coefficients, as for a profile or a bootstrap.

    A free shape is not maximized over: it is that of the gamma-frailty fit.
    """
    has_shape = True
    if free[exposure.shapes].any():
        pilot = gamma.pilot(exposure, params, np.ones_like(free))
        params = exposure.with_shapes_of(params, pilot.params)
        has_shape = pilot.converged
    found = at_shape(exposure, params, exposure.without_shapes(free), start)
    if objective == "spacings":
        found = by_spacings(exposure, found, None)
    return replace(found, converged=found.converged and has_shape)


def at_shape(
    exposure: Exposure,
    params: Floats,
    free: Booleans,
    start: mixing.Atoms | None = None,
    max_atoms: int | None = None,
) -> Estimate:
    """Maximize the likelihood over the mixture and the `free` parameters.

    The shape may be among them only with `max_atoms`. The maximum is then a local one.
    """
    exposure.check(params)
    family = LifetimeFamily(exposure, params, free)
    found = mixing.maximize(family, params[free], start=start, max_atoms=max_atoms)
    return as_estimate(exposure, family.whole(found.params), found)


def at_params(
    exposure: Exposure, params: Floats, start: mixing.Atoms | None = None
) -> Estimate:
    """Maximize the likelihood over the mixture alone."""
    return at_shape(exposure, params, np.zeros(len(params), dtype=bool), start)


def score(exposure: Exposure, found: Estimate, free: Booleans) -> Floats:
    """Return the profile's gradient: the partial one, at the best mixture."""
    point = Point(LifetimeKernel(exposure.rows(found.params, free)), found.atoms)
    return point.gradient[point.params]


def by_spacings(exposure: Exposure, found: Estimate, max_atoms: int | None) -> Estimate:
    """Replace an estimate's mixture with the one of greatest product of spacings."""
    rows = exposure.rows(found.params)
    kernel = LifetimeKernel(spacing_rows(rows))
    best = mixing.maximize(kernel, start=found.atoms, max_atoms=max_atoms)
    return replace(
        found,
        law=Discrete.on(best.atoms),
        llf=LifetimeKernel(rows).llf(best.atoms),
        converged=found.converged and best.converged,
        gap=best.gap,
    )


def on_grid(
    exposure: Exposure,
    params: Floats,
    grid: Floats,
    solver: str,
    constraints: Constraints,
) -> Estimate:
    """Solve the plain program on a grid, and bound what the grid still has to gain."""
    kernel = LifetimeKernel(exposure.rows(params))
    try:
        found = mixing.maximize_on_grid(kernel, grid, solver, constraints)
    except ImpossibleGrid:
        raise ValueError("The grid needs a finite log frailty.") from None
    except SolverFailure as failure:
        raise RuntimeError(
            f"{failure} Check that the constraints can be met, try a smaller grid or "
            "another solver, or use fit()."
        ) from None
    return as_estimate(exposure, params, found)


def as_estimate(exposure: Exposure, params: Floats, found: mixing.Mixture) -> Estimate:
    """Return a mixture as a law of frailty, at all the parameters."""
    law, origin = Discrete.on(found.atoms), exposure.origin(params)
    return Estimate(params, law, found.llf, found.converged, origin, found.gap)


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
