"""The search's first stage: markers and survival fitted apart, with no association."""

from dataclasses import replace

import numpy as np

from ...core.tables import Floats
from .climb import Climb
from .point import Point
from .runs import Runs, height, highest, is_near
from .starts import association_strength, with_constant_hazards, with_levels_kept

_ONLY_START_TOLERANCE = 1.0  # of log-likelihood: with no rivals, a fit is just a start
# A long first step can strand a correlation beyond this, where its slope vanishes.
_STRANDED = 0.999
_LEAST_POWER = 0.03  # of time in a cumulative hazard, before it is all at time 0
_OFF_BOUNDARY = 0.2  # of a typical size: as far as a start is moved from a boundary


def fit_separately(joint: Runs) -> list[Climb]:
    """Return the distinct maxima with no association, from the highest."""
    spec = joint.likelihood.spec
    starts = np.where(joint.free, joint.params, 0.0)  # zero, unless a subclass says not
    runs = joint.holding(spec.associations, starts[spec.associations])
    if not (spec.dynamics.starts or spec.dynamics.may_hide_frailty):
        runs = replace(runs, tolerance=_ONLY_START_TOLERANCE)
    found: list[Climb] = []
    for changes in ({}, *spec.dynamics.starts):
        # Trends and baselines hardly depend on the start, so they are kept.
        start = (found[0].point.params if found else runs.params).copy()
        start[spec.structural] = runs.params[spec.structural]
        start[[spec.index[name] for name in changes]] = list(changes.values())
        climb = runs.run(start, found, runs.slack)
        if shapes := _singular_shapes(runs, climb.point.params):
            start = with_constant_hazards(spec, runs.likelihood.panel, runs.params)
            runs = replace(runs, params=np.where(runs.free, start, runs.params))
            return fit_separately(runs.holding(shapes, start[shapes]))
        if not any(is_near(climb.point, rival.point) for rival in found):
            found.append(climb)
    best = highest(found).point.params
    is_stranded = runs.free & (spec.kinds == "correlation") & (np.abs(best) > _STRANDED)
    if is_stranded.any():
        found.append(runs.run(np.where(is_stranded, runs.params, best)))
    return sorted(found, key=height, reverse=True)


def with_signed_loadings(joint: Runs) -> Floats:
    """Start each loading that is zero at its typical size, on the side that rises.

    From zero, a long first step may give one the wrong sign. The way back would lead
    through a state of no variance, with loadings of infinity.
    """
    spec, params = joint.likelihood.spec, joint.params.copy()
    is_idle = np.char.startswith(spec.names, "loading") & joint.free & (params == 0)
    if is_idle.any():
        score = joint.holding(spec.associations, 0.0).start(params).point.score
        params[is_idle] = (np.sign(np.nan_to_num(score)) * spec.sizes)[is_idle]
    return params


def joint_start(joint: Runs, separate: Point) -> Floats:
    """Return where a joint run should start, after a separate fit."""
    spec = joint.likelihood.spec
    if separate.value == -np.inf:
        return approach(joint, separate.params)
    # A variance of zero is a stationary point, which the run would not leave.
    errors = np.linalg.norm(separate.axes, axis=1)
    errors = np.minimum(errors, _OFF_BOUNDARY * separate.sizes)
    is_near_zero = separate.transform.is_root & (np.abs(separate.x) < errors)
    start = separate.transform.constrain(np.where(is_near_zero, errors, separate.x))[0]
    # An association that is held decides the sign of a state, which was arbitrary.
    held = np.zeros(len(start))
    held[spec.associations] = np.where(joint.free, 0, joint.params)[spec.associations]
    for group in spec.dynamics.sign_groups:
        members = [spec.index[name] for name in group]
        if held[members] @ separate.score[members] < 0:
            start[members] *= -1
    return approach(joint, start)


def approach(joint: Runs, start: Floats) -> Floats:
    """Take the associations from zero to where they are held, by doubling."""
    spec, panel = joint.likelihood.spec, joint.likelihood.panel
    held = [i for i in spec.associations if not joint.free[i]]
    start = start.copy()
    start[held] = 0.0
    strength = association_strength(spec, np.where(joint.free, 0, joint.params))
    if not strength:
        return start
    for doublings in range(int(np.log2(max(strength, 1))), -1, -1):
        stage, moved = (
            joint.holding(held, joint.params[held] / 2**doublings),
            start.copy(),
        )
        moved[held] = stage.params[held]
        start = with_levels_kept(spec, panel, start, moved)
        if doublings:
            start = stage.run(start).point.params
    return start


def _singular_shapes(runs: Runs, params: Floats) -> list[int]:
    """Return the free shapes that put nearly all of a hazard at time 0.

    With delayed entry and no association, a Weibull shape can run off to zero. The
    likelihood is flat there, and no later run would bring it back.
    """
    spec = runs.likelihood.spec
    powers = zip(spec.baselines, spec.powers_at_zero(params), strict=False)
    shapes = [where.start + 1 for where, power in powers if power < _LEAST_POWER]
    return [shape for shape in shapes if runs.free[shape]]
