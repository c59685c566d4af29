"""A climb that its own approximation cannot fool.

An approximate likelihood can rise where the true one falls. On a coarse mesh, a strong
association puts the hazard between the nodes. With delayed entry, dividing by a lower
bound rewards that bound's gap. So an approximation is trusted only in a `Region` about
the last point at which its error was measured, the *anchor*. At the region's edge, and
at a top, the error is measured again. Where it is too large the plan is refined, and
the climb goes on from whichever checked point is highest under the finer plan.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np

from ...core.parallel import serial_blas
from ...core.tables import Booleans, Floats
from ..likelihood.accuracy import (
    FINE_BOUND,
    LEAST_PAIRS,
    Allowance,
    Checked,
    Effort,
    add_nodes,
    most_pairs,
)
from ..likelihood.marginal import Likelihood, Plan
from ..likelihood.mesh import Mesh
from ..parameters.reparameterization import Reparameterization
from .optimizer import Secant, maximize
from .point import Objective, Point, objective
from .region import Region
from .starts import association_strength

# The log-likelihood left to gain at a maximum, without and with sampling noise.
_EXACT_TOLERANCE, _NOISY_TOLERANCE = 1e-5, 5e-3
_WIDE_GAP = 2.0  # of the variational bound, for each event
# The associations are *large* if they spread a log hazard by over the first SD. With a
# Wald statistic under the second too, steps are dear and the likelihood is flat. A gain
# under the third is then not worth the long way to it.
_LARGE_SD, _FLAT_WALD, _FLAT_TOLERANCE = 5.0, 9.0, 0.04
# There the climb has *levelled off* if it gains so little as they grow by this factor.
_LEVEL_GAIN, _LEVEL_GROWTH = 0.3, 1.8
# How closely the variational bound is fitted by a rough climb, and by one that only
# draws from it.
_ROUGH_BOUND, _PROPOSAL_BOUND = 1e-3, 0.03

# The error of the hazard's integral that a climb aims for, and the most that it bears,
# over the root of the number of subjects. The second may take so many nodes a subject.
_NODE_ERROR, _WORST_NODE_ERROR, _MOST_NODES = 0.05, 0.15, 200
_NEEDLESS = 8  # a mesh whose error is this many times below the aim is made anew
# A gap so large that the bound's maximum may lie far from the likelihood's.
_MISLEADING_GAP = Allowance(0.0, 0.005)
# In standard errors: a bias this small adds under 0.4 % to a mean squared error.
NEGLIGIBLE_SHIFT = 0.06
_ENTRY_GAP = Allowance(0.2, 1e-3)  # with delayed entry, a wider one calls for sampling
_MOST_NOISE = 3.0  # of the fewest draws: beyond it their weights have collapsed

_MOST_UNCHECKED_STEPS = 25  # even within the region
_SLIGHT = 0.1  # a top no higher than this above its anchor needs no check of its own
_MOST_HALVINGS = 6  # of the way from the anchor to a point that was fooled
_MORE_DRAWS, _MOST_PAIRS = 4, 1024  # the factor between plans, and the last one
_PAIRS_A_STEP = 16  # a step with more pairs counts as several

GiveUp = Callable[[Point, float], bool]


@dataclass
class Climb:
    """The state of a climb, which may be taken up again under a finer plan.

    Attributes
    ----------
    point : Point
        The highest so far, as evaluated by `function`, which follows `plan`.
    rough : bool
        Whether it only has to rank maxima.
    anchors : list of Point
        Those whose error was measured, each under the plan of its time.
    coarsest : Mesh
        The last that it was given. Its own refinements may be undone as far as that.
    steps, effort : int
        The steps taken; and those with each counted by its draws, as `maxiter` does.
    measured_noise : float, optional
        The `noise`, as the last increase of the draws showed it.
    node_error : float
        Its aim for the hazard's integral, which it lowers where the error has lured it.
    has_levelled_off : bool
        Whether it stopped because ever larger associations gained next to nothing.
    beyond : Point, optional
        Where it was heading, if it had to stop because no plan was accurate there.
    """

    likelihood: Likelihood
    plan: Plan
    point: Point
    rough: bool
    coarsest: Mesh
    anchors: list[Point] = field(default_factory=list)
    secants: list[Secant] = field(default_factory=list)
    steps: int = 0
    effort: int = 0
    measured_noise: float | None = None
    node_error: float = _NODE_ERROR
    has_levelled_off: bool = False
    beyond: Point | None = None

    @classmethod
    def start(
        cls,
        likelihood: Likelihood,
        params: Floats,
        free: Booleans,
        plan: Plan,
        rough: bool = False,
    ) -> "Climb":
        """Evaluate at the start."""
        transform = Reparameterization(likelihood.spec, params, free)
        point = Point.at(_objective(likelihood, plan, rough), transform, params)
        return cls(likelihood, plan, point, rough, plan.mesh)

    @property
    def function(self) -> Objective:
        """The approximation that is being climbed."""
        return self.function_of(self.plan)

    def function_of(self, plan: Plan) -> Objective:
        """Return the approximation that it would climb under a plan."""
        return _objective(self.likelihood, plan, self.rough)

    @property
    def is_lost(self) -> bool:
        """Whether it had to stop short of a top."""
        return self.beyond is not None or self.has_levelled_off

    @property
    def noise(self) -> float:
        """How far sampling moves the estimates, in standard errors."""
        return self.point.noise if self.measured_noise is None else self.measured_noise

    @property
    def has_wide_gap(self) -> bool:
        """Whether the markers leave much of the hazard unknown."""
        events = np.sum(self.likelihood.panel.known.cause >= 0)
        return bool(self.point.evaluation.gap > _WIDE_GAP * events)

    @property
    def tolerance(self) -> float:
        """The log-likelihood that may be left to gain at a maximum."""
        if not self.plan.pairs or self.point.value == -np.inf:
            return _EXACT_TOLERANCE
        is_flat = self.is_flat(self.point.axes, _FLAT_WALD)
        return _FLAT_TOLERANCE if is_flat else _NOISY_TOLERANCE

    def is_flat(self, axes: Floats, least_wald: float) -> bool:
        """Tell whether the associations are large, and yet their Wald statistic small.

        The columns of `axes` are a root of the coordinates' covariance.
        """
        spec, point = self.likelihood.spec, self.point
        free = [i for i in spec.associations if point.transform.free[i]]
        if not free or not spec.log_hazard_sd(point.params) > _LARGE_SD:
            return False
        distance = np.linalg.lstsq(point.jacobian[free] @ axes, point.params[free])[0]
        return bool(distance @ distance < least_wald)

    @serial_blas()
    @np.errstate(all="ignore")  # a trial point may overflow, and is then turned down
    def run(
        self,
        maxiter: int,
        tolerance: float = 0.0,
        give_up: GiveUp | None = None,
        axes: Floats | None = None,
    ) -> None:
        """Climb to a checked top, unless its `effort` reaches `maxiter` first.

        ``give_up(point, gain)`` may end it early. `axes` is as in `maximize`.
        """

        def stop(point: Point, gain: float) -> bool:
            return point not in self._region or bool(give_up and give_up(point, gain))

        if not self.anchors and maxiter and self._strength(self.point) > 0:
            self._check()
        self.anchors = self.anchors or [self.point]
        while self.effort < maxiter and not self.is_lost:
            price = max(self.plan.pairs // _PAIRS_A_STEP, 1)
            affordable = math.ceil((maxiter - self.effort) / price)
            self.point, steps, outcome = maximize(
                self._region.walled(self.function),
                self.point,
                max(tolerance, self.tolerance),
                min(affordable, _MOST_UNCHECKED_STEPS),
                axes=axes,
                secants=self.secants,
                stop=stop,
            )
            self.steps, self.effort = self.steps + steps, self.effort + price * steps
            if outcome == "stopped" and self.point in self._region:
                return  # below a rival, whatever its error
            is_top, point = outcome == "top", self.point
            has_risen = point.value > self.anchors[-1].value + _SLIGHT
            if is_top and not has_risen and point in self._region:
                return
            self._check()
            if is_top and self.point is point:
                return

    def follow(self, plan: Plan, here: Point | None = None) -> None:
        """Take up a plan in earnest, from the checked point that is highest under it.

        `here` is the present point under that plan, if it is at hand.
        """
        is_same = plan == self.plan and (plan.pairs or not self.rough)
        if plan.mesh is not self.plan.mesh:
            self.coarsest = plan.mesh
        if here is not None and 0 < self.plan.pairs < plan.pairs:
            # Noise falls with the root of the draws, and bias with their number.
            more = plan.pairs / self.plan.pairs - 1
            noise, bias = self.point.spread_to(here), self.point.shift_to(here)
            self.measured_noise = max(noise / np.sqrt(more), bias / more)
        self.plan, self.rough = plan, False
        if not is_same:
            self._compare(here)

    def draw_more(self) -> bool:
        """Take up a plan with more draws; tell whether there was one."""
        likelihood, (mesh, pairs) = self.likelihood, self.plan
        most = most_pairs(likelihood, mesh)
        if not 0 < pairs < (most if likelihood.draws else min(most, _MOST_PAIRS)):
            return False
        plan = Plan(mesh, min(_MORE_DRAWS * pairs, most))
        self.follow(plan, self.point.under(self.function_of(plan)))
        return True

    def sample_if_misled(self) -> None:
        """Begin to sample, if the variational bound's top lies elsewhere."""
        point, allowed = self.point, _MISLEADING_GAP.of(self.likelihood.panel)
        if self.plan.pairs or not point.evaluation.gap > allowed:
            return
        plan = self.plan._replace(pairs=LEAST_PAIRS)
        sampled = point.under(self.function_of(plan))
        is_shifted = point.shift_to(sampled) > NEGLIGIBLE_SHIFT
        if is_shifted or abs(sampled.value - point.value) > allowed:
            self.plan, self.has_levelled_off = plan, False
            self._compare(sampled)

    def choose_signs(self) -> None:
        """Flip the states whose sign is arbitrary, to be as they are reported."""
        old = self.point
        params = self.likelihood.spec.canonical(old.params, old.transform.free)
        if not np.array_equal(params, old.params):
            self.point = Point.at(self.function, old.transform, params)
            self.anchors, self.secants = [self.point], []

    def _check(self) -> None:
        """Measure the error here, refine the plan as needed, and move the anchor."""
        panel, pairs = self.likelihood.panel, self.plan.pairs
        checked = self._refine()
        has_collapsed = self.point.noise * np.sqrt(pairs / LEAST_PAIRS) > _MOST_NOISE
        if self.anchors and (has_collapsed or not checked.accurate):
            self.beyond, self.point = self.point, self.anchors[-1].under(self.function)
            return
        if panel.known.entry.any() and self.point.evaluation.gap > _ENTRY_GAP.of(panel):
            pairs = max(pairs, LEAST_PAIRS)
        if (plan := Plan(checked.plan.mesh, pairs)) != self.plan:
            self.plan = plan
            self._compare()
        self._see_if_level(checked.quadrature_error)
        self.anchors.append(self.point)

    def _see_if_level(self, error: float) -> None:
        """Stop if much weaker associations were nearly as good as these.

        If they were better, as far as the `error` here lets it tell, go back to them.
        """
        point, most = self.point, self._strength(self.point) / _LEVEL_GROWTH
        weaker = [anchor for anchor in self.anchors if self._strength(anchor) < most]
        if not weaker or weaker[-1].value < point.value - _LEVEL_GAIN - error:
            return
        if self.is_flat(point.axes, _FLAT_WALD):
            back = weaker[-1].under(self.function)
            self.has_levelled_off = back.value < point.value - error
            if not self.has_levelled_off:
                self.point = back
                self.secants.clear()
                self.coarsest, self.node_error = self.plan.mesh, self.node_error / 4

    def _refine(self) -> Checked:
        """Find a mesh that suits this point.

        A point that owes its height to the error is first drawn back toward the anchor.
        """
        likelihood, mesh = self.likelihood, self.plan.mesh
        if not mesh.size:
            return Checked(self.plan, self.point.evaluation, 0.0, True)
        root = np.sqrt(len(likelihood.panel))
        effort = Effort(self.node_error * root, _WORST_NODE_ERROR * root, _MOST_NODES)

        def refined(start: Mesh, most_fall: float = np.inf) -> Checked:
            params = self.point.params
            return add_nodes(
                likelihood, params, start, effort, most_fall, remember=True
            )

        first = likelihood.first_plan(self.point.params).mesh
        for _ in range(_MOST_HALVINGS if self.anchors else 0):
            anchor = self.anchors[-1]
            lead = max(self.point.value - anchor.value, 0)
            checked = refined(mesh, lead + effort.worst)
            is_spent = effort.is_spent(likelihood, first, checked.plan.mesh)
            if checked.accurate or is_spent:
                break
            self.point = self.point.moved(self.function, (anchor.x - self.point.x) / 2)
            self.secants.clear()
        else:
            checked = refined(mesh)
        is_needless = _NEEDLESS * checked.quadrature_error < effort.aim
        if first.power > mesh.power:  # the baseline has grown more singular
            self.coarsest = first
        elif not is_needless or mesh.size <= 2 * self.coarsest.size:
            return checked
        return refined(self.coarsest)

    def _compare(self, here: Point | None = None) -> None:
        """Evaluate under a new plan here, and at the anchors that may be higher."""
        old, function = self.point, self.function
        found = [here or old.under(function)]
        for anchor in self.anchors[:1] + self.anchors[1:][-1:]:
            unknown = 0 if anchor.evaluation.error else anchor.evaluation.gap
            if anchor.value + unknown > found[0].value and old.distance_to(anchor) > 1:
                found.append(anchor.under(function))
        self.point = max(found, key=attrgetter("value"))
        if self.point is not found[0]:
            self.secants.clear()
        if self.anchors and self.anchors[-1].x is old.x:
            self.anchors[-1] = self.point

    @property
    def _region(self) -> Region:
        return Region(self.likelihood, self.anchors[-1])

    def _strength(self, point: Point) -> float:
        return association_strength(self.likelihood.spec, point.params)


def _objective(likelihood: Likelihood, plan: Plan, rough: bool) -> Objective:
    tolerance = _ROUGH_BOUND if rough else FINE_BOUND
    return objective(likelihood, plan, _PROPOSAL_BOUND if plan.pairs else tolerance)
