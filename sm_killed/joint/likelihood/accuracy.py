"""How many nodes and draws a likelihood needs, by measuring its errors."""

from typing import Any, NamedTuple

import numpy as np

from ...core.tables import Floats
from ..data.panel import Panel
from .marginal import Evaluation, Likelihood, Plan
from .mesh import Mesh
from .node_errors import measure_nodes

MAX_PAIRS = 2**16
LEAST_PAIRS = 16  # four batches of four
PILOT_PAIRS = 64  # enough to measure the Monte Carlo error
_MAX_SITE_DRAWS = 1e9  # some seconds for one evaluation
# What may be spent on an aim, and on an error that would else call for a warning: nodes
# for each subject beyond the first mesh's, and antithetic pairs.
_USUAL_NODES, _MOST_NODES, _USUAL_PAIRS = 48, 400, 512
_MOST_HISTORIES = 6  # for a subject on average, that may each have that many nodes
# How closely the variational bound is fitted: to report it, and to compare meshes or
# draw from it. Its value's error is of the second order in this.
FINE_BOUND, _LOOSE_BOUND = 1e-5, 3e-3
# A refinement aims this far below the error allowed, so that one is enough as a rule.
_MARGIN = 0.7
# The power of its nodes that a piece's error falls with, on a rough and a smooth path.
_ROUGH_ORDER, _SMOOTH_ORDER = 2, 5


class Allowance(NamedTuple):
    """An error allowed in a log-likelihood. It grows with the number of subjects."""

    fixed: float
    by_subject: float

    def of(self, panel: Panel) -> float:
        """Return the error allowed for a panel."""
        return self.fixed + self.by_subject * len(panel)


_QUADRATURE = Allowance(0.02, 1e-5)  # the aim for the error of the hazard's integral
# A variational gap that is not worth removing by sampling.
_GAP = Allowance(0.002, 1e-5)
_SAMPLING = Allowance(0.02, 2.5e-4)  # the aim for the Monte Carlo error
# Either error before a warning: a tenth of the 1.92 at which a test of 5 % rejects.
_WORST = Allowance(0.2, 5e-4)
# The last two, where sampling is asked for.
_ASKED_SAMPLING, _WORST_ASKED = Allowance(0.005, 1.25e-4), Allowance(0.05, 5e-4)


class Effort(NamedTuple):
    """The error to aim for while that is cheap, and the worst that will do.

    The worst error may take so many `nodes` a subject, beyond the first mesh's.
    """

    aim: float
    worst: float
    nodes: int

    def is_spent(self, likelihood: Likelihood, first: Mesh, mesh: Mesh) -> bool:
        """Tell whether a mesh is too large to be refined further.

        An interval of death has a history for each of its times, whose nodes all count.
        """
        added = mesh.size - first.size
        if added <= 0:
            return False
        laid_out = likelihood.contributions(mesh).pieces.size
        most = self.nodes * len(likelihood.panel)
        return added >= most or laid_out >= _MOST_HISTORIES * (first.size + most)


class Checked(NamedTuple):
    """An evaluation whose errors were measured, and the plan that made it."""

    plan: Plan
    evaluation: Evaluation
    quadrature_error: float
    accurate: bool


def check(likelihood: Likelihood, params: Floats, gradient: bool = False) -> Checked:
    """Evaluate with as many nodes and draws as the measured errors call for.

    The result depends on the parameters alone, and not on what was evaluated before.
    """
    bound = check_bound(likelihood, params, gradient)
    return add_draws(likelihood, params, bound, gradient)


def check_bound(
    likelihood: Likelihood, params: Floats, gradient: bool = False
) -> Checked:
    """Evaluate the variational bound, on a mesh that is fine enough to report."""
    panel, first = likelihood.panel, likelihood.first_plan(params)
    if not first.mesh.size:
        return Checked(first, likelihood.evaluate(params, first, gradient), 0.0, True)
    effort = Effort(_QUADRATURE.of(panel), _WORST.of(panel), _MOST_NODES)
    return add_nodes(likelihood, params, first.mesh, effort, gradient=gradient)


def add_nodes(
    likelihood: Likelihood,
    params: Floats,
    mesh: Mesh,
    effort: Effort,
    most_fall: float = np.inf,
    *,
    gradient: bool = False,
    remember: bool = False,
) -> Checked:
    """Refine a mesh until its error is small enough.

    It gives up where more nodes have lowered the bound by over `most_fall`. The
    keywords are those of `Likelihood.evaluate`.
    """
    first, (aim, worst, _) = likelihood.first_plan(params).mesh, effort
    usual = first.size + _USUAL_NODES * len(likelihood.panel)
    most = first.size + effort.nodes * len(likelihood.panel)
    order = _ROUGH_ORDER if likelihood.spec.dynamics.rough else _SMOOTH_ORDER
    options: dict[str, Any] = {"gradient": gradient, "remember": remember}
    options["tolerance"] = _LOOSE_BOUND if remember else FINE_BOUND
    floor = None
    while True:
        allowed, limit = (aim, usual) if mesh.size < usual else (worst, most)
        evaluation, error, change, by_piece, of_deaths = measure_nodes(
            likelihood, params, mesh, allowed, **options
        )
        floor = evaluation.total - most_fall if floor is None else floor
        has_fallen = evaluation.total + change < floor and error > allowed
        is_spent = effort.is_spent(likelihood, first, mesh)
        if has_fallen or is_spent or not allowed < error < np.inf:
            is_accurate = error <= worst and not has_fallen
            return Checked(Plan(mesh), evaluation, error, is_accurate)
        if needs_draws(likelihood, evaluation):  # so the bound will not be reported
            options["tolerance"] = _LOOSE_BOUND
        mesh = mesh.refined(
            by_piece, of_deaths, _MARGIN * allowed / error, order, limit
        )


def needs_draws(likelihood: Likelihood, bound: Evaluation) -> bool:
    """Tell whether sampling is asked for, or the bound is too loose to report."""
    is_loose = bound.gap > _GAP.of(likelihood.panel)
    return bound.total > -np.inf and (likelihood.is_sampling_asked or is_loose)


def add_draws(
    likelihood: Likelihood,
    params: Floats,
    bound: Checked,
    gradient: bool = False,
    pilot: Evaluation | None = None,
) -> Checked:
    """Sample, if need be, until the Monte Carlo error is small enough.

    `pilot` is the evaluation with `PILOT_PAIRS`, if that is at hand.
    """
    if not needs_draws(likelihood, bound.evaluation):
        return bound
    panel, mesh = likelihood.panel, bound.plan.mesh
    most = most_pairs(likelihood, mesh)
    aim, worst, usual = _SAMPLING.of(panel), _WORST.of(panel), _USUAL_PAIRS
    if likelihood.is_sampling_asked:
        aim, worst, usual = _ASKED_SAMPLING.of(panel), _WORST_ASKED.of(panel), most
    pairs = most if likelihood.draws else PILOT_PAIRS
    while True:
        plan, is_cheap = Plan(mesh, pairs), pairs <= PILOT_PAIRS
        if pilot is not None and pairs == PILOT_PAIRS:
            result = pilot
        else:
            result = evaluate_finely(likelihood, params, plan, gradient and is_cheap)
        needed = max(
            min(pairs * (result.error / aim) ** 2, usual),
            pairs * (result.error / worst) ** 2,
        )
        if pairs >= most or not needed > pairs:
            break
        pairs = _power_of_two(min(needed, most))
    if gradient and not is_cheap:
        scores = evaluate_finely(likelihood, params, plan, True).scores
        result = result._replace(scores=scores)
    accurate = bound.accurate and result.error <= worst
    return Checked(plan, result, bound.quadrature_error, accurate)


def evaluate_finely(
    likelihood: Likelihood, params: Floats, plan: Plan, gradient: bool
) -> Evaluation:
    """Evaluate as `check` does. Draws make up for a bound that is fitted loosely."""
    tolerance = _LOOSE_BOUND if plan.pairs else FINE_BOUND
    return likelihood.evaluate(params, plan, gradient, tolerance)


def most_pairs(likelihood: Likelihood, mesh: Mesh) -> int:
    """Return the antithetic pairs that were asked for, or else that time allows."""
    if likelihood.draws:
        return _power_of_two(max(likelihood.draws / 2, LEAST_PAIRS))
    sites = likelihood.contributions(mesh).histories.records["sites"].sum()
    return _power_of_two(np.clip(_MAX_SITE_DRAWS / sites, PILOT_PAIRS, MAX_PAIRS))


def _power_of_two(at_least: float) -> int:
    return 1 << int(np.ceil(np.log2(at_least)))
