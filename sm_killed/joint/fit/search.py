"""The multistart search for the highest of several local maxima.

1. With the associations at zero, markers and survival are fitted separately, from each
   of the model's starts.
2. From each distinct fit, the associations are set free.
3. Where the markers say little of the state, more starts follow: one with everything
   free at once or, if the loadings are free, some with a strong frailty. A slope's
   association beside others is always started with each sign.
4. The variational bound falls short most under a strong frailty, and may hide such a
   maximum. So where its gap is wide, importance sampling ranks the finalists.
"""

from dataclasses import replace

import numpy as np

from ...core.tables import Booleans, Floats
from ..data.panel import Panel
from ..likelihood.accuracy import LEAST_PAIRS, Allowance
from ..likelihood.marginal import Likelihood
from ..parameters.dynamics import ASSOCIATION
from .climb import Climb
from .runaway import has_vanished
from .runs import ROUGH_TOLERANCE, Runs, height, highest
from .separate import approach, fit_separately, joint_start, with_signed_loadings
from .starts import with_levels_kept, with_strong_frailty, with_weak_loadings

# A large panel is thinned for the search, but keeps so many subjects, and events of its
# rarest cause. It keeps more sites where maxima must be ranked than to find just one.
_LEAST_SUBJECTS, _LEAST_EVENTS = 400, 100
_SITES_TO_RANK, _SITES_TO_FIND = 100_000, 4000
# At one stage, so that each sample's maximum is a good start for the next larger one.
_MOST_THINNING = 12
_NODES_A_SUBJECT = 8  # about the sites that the hazard's integral adds

# How far below a rival a joint run may still be worth finishing. With sampling there is
# its noise to allow for.
_JOINT_SLACK, _SAMPLED_SLACK = 1.0, 2.0
# A standard error above this share of a parameter's size leaves room for other maxima.
_POORLY_DETERMINED = 0.6
# The associations of the frailty starts, in typical sizes, from mild to extreme: at the
# best fit so far; with weak loadings, on a passing and on a persistent state; and last
# with sampling, where the bound would be of no use.
_STRONG, _WEAK_LOADINGS, _STRONGEST = 2.5, ((1.5, False), (4.0, True)), 6.0
_SLOPE = ASSOCIATION + "slope"
_LEAST_SPREAD = 0.01  # of the log hazard by a typical association, for slopes to vary
_TIGHT_GAP = Allowance(0.0, 1e-3)  # a variational gap too small to change the ranking


def search_starts(
    likelihood: Likelihood, params: Floats, free: Booleans, maxiter: int
) -> Climb:
    """Return a rough climb to the highest maximum that several starts lead to."""
    runs, spec = Runs(likelihood, params, free, maxiter), likelihood.spec
    if (start := _search_sample(runs)) is not None:
        return runs.start(start)
    runs = replace(runs, params=with_signed_loadings(runs))
    separate = fit_separately(runs)
    least = height(separate[0]) - runs.slack
    separate = [climb for climb in separate if height(climb) >= least]
    starts = [joint_start(runs, climb.point) for climb in separate]
    maxima: list[Climb] = []
    for climb, start in zip(separate, starts, strict=True):
        maxima.append(runs.run(start, maxima, _JOINT_SLACK, mesh=climb.plan.mesh))

    is_doubtful = _is_poorly_determined(highest(maxima))
    if spec.dynamics.may_hide_frailty:
        return _rank(runs, _add_frailty_starts(runs, maxima) if is_doubtful else maxima)
    if is_doubtful:  # alone, the markers may have led into the wrong basin
        maxima.append(runs.run(approach(runs, runs.params), maxima, _JOINT_SLACK))
    for start in _either_sign_of_slopes(runs, starts[0]):
        maxima.append(runs.run(start, maxima, runs.slack))
    return highest(maxima)


def thinning(panel: Panel, least_sites: int) -> int:
    """Return k, where one subject in k is enough for the search."""
    if panel.layout.axis.needs_quadrature:
        hazard_sites = _NODES_A_SUBJECT * len(panel)
    else:
        hazard_sites = panel.known.duration.sum()
    events = np.bincount(panel.known.cause + 1)[1:].min()
    surplus = min(
        len(panel) / _LEAST_SUBJECTS,
        (len(panel.obs_time) + hazard_sites) / least_sites,
        events / _LEAST_EVENTS,
    )
    return int(np.clip(surplus, 1, _MOST_THINNING))


def _search_sample(runs: Runs) -> Floats | None:
    """Search on a systematic sample of the subjects, if one says enough."""
    spec, panel = runs.likelihood.spec, runs.likelihood.panel
    to_rank, to_find = thinning(panel, _SITES_TO_RANK), thinning(panel, _SITES_TO_FIND)
    every = to_rank if spec.dynamics.may_hide_frailty else to_find
    if every == 1:
        return None
    sample = runs.likelihood.of(panel.take(np.flatnonzero(panel.rank % every == 0)))
    climb = search_starts(sample, runs.params, runs.free, runs.maxiter)
    if to_rank == 1 and _is_poorly_determined(climb):
        return None
    climb.sample_if_misled()
    climb.run(runs.maxiter, ROUGH_TOLERANCE)
    # A rare category may have no events in the sample.
    return np.where(has_vanished(spec, climb.point), runs.params, climb.point.params)


def _either_sign_of_slopes(runs: Runs, params: Floats) -> list[Floats]:
    """Return starts with a strong association of each sign, for slopes beside values.

    A slope acts from time 0, before the markers show it. Its association then mimics a
    frailty with either sign, and one with the value makes up for the wrong one.
    """
    spec, panel = runs.likelihood.spec, runs.likelihood.panel
    slopes = [i for i in spec.associations if spec.names[i].startswith(_SLOPE)]
    if len(slopes) in (0, len(spec.associations)) or not runs.free[slopes].all():
        return []
    unit = params.copy()
    unit[spec.associations] = 0.0
    unit[slopes] = spec.sizes[slopes]
    if not (spread := spec.log_hazard_sd(unit)) > _LEAST_SPREAD:
        return []
    starts = [params.copy(), params.copy()]
    for start, sign in zip(starts, (1, -1), strict=True):
        start[slopes] = sign * _STRONG / spread * unit[slopes]
    return [with_levels_kept(spec, panel, params, start) for start in starts]


def _add_frailty_starts(runs: Runs, maxima: list[Climb]) -> list[Climb]:
    """Look for a strong frailty that the markers barely measure.

    No run finds one from a loading and an association that are both near zero.
    """
    spec, maxima = runs.likelihood.spec, maxima.copy()
    starts = [with_strong_frailty(spec, highest(maxima).point.params, _STRONG)]
    for strength, persistent in _WEAK_LOADINGS:
        weak = with_weak_loadings(spec, runs.params, persistent)
        starts.append(with_strong_frailty(spec, weak, strength))
    for start in starts:
        # The rivals' standard errors are wide here, so nearness says little.
        maxima.append(runs.run(start, maxima, runs.slack, stop_near=False))
    return maxima


def _rank(runs: Runs, maxima: list[Climb]) -> Climb:
    """Return the highest maximum, by sampling if the variational gap could hide it."""
    spec, panel, best = runs.likelihood.spec, runs.likelihood.panel, highest(maxima)
    finalists = [climb for climb in maxima if height(climb) > height(best) - runs.slack]
    if all(climb.point.evaluation.gap < _TIGHT_GAP.of(panel) for climb in finalists):
        return best
    starts = [climb.point.params for climb in finalists]
    starts.append(with_strong_frailty(spec, best.point.params, _STRONGEST))
    sampled: list[Climb] = []
    for start in starts:
        sampled.append(runs.run(start, sampled, _SAMPLED_SLACK, LEAST_PAIRS))
    return highest(sampled)


def _is_poorly_determined(climb: Climb) -> bool:
    """Tell whether some parameter of the structure has a wide standard error."""
    point = climb.point
    if point.value == -np.inf:
        return True
    is_wide = np.zeros(len(point.params), dtype=bool)
    errors = np.linalg.norm(point.axes, axis=1)
    is_wide[point.transform.free] = errors > _POORLY_DETERMINED * point.sizes
    return bool(is_wide[climb.likelihood.spec.structural].any())
