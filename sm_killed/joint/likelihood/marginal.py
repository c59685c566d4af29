"""The marginal likelihood (6.10) of a panel, and the check on its approximations."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...core.tables import Floats
from ..data.panel import Panel
from ..data.quadrature import Rule
from ..kernel.records import Output
from ..parameters.dynamics import tagged
from ..parameters.specification import Specification
from .contributions import Contributions
from .sites import SiteBuilder

METHODS = ("auto", "importance", "monte-carlo")
MAX_RULE = 140  # nodes
MAX_PAIRS = 2**16
_LEAST_PAIRS = 16  # four batches of four
_PILOT_PAIRS = 64  # enough to measure the Monte Carlo error
_MAX_SITE_DRAWS = 1e9  # some seconds for one evaluation
_KEPT_RULES = 3  # a fit goes back and forth between a rule and its neighbors


class Allowance(NamedTuple):
    """An error allowed in a log-likelihood. It grows with the number of subjects."""

    fixed: float
    by_subject: float

    def of(self, panel: Panel) -> float:
        """Return the error allowed for a panel."""
        return self.fixed + self.by_subject * len(panel)


# What a finer rule may change. Four times as much calls for a warning.
_QUADRATURE = Allowance(0.02, 1e-5)
# A variational gap that is not worth removing by sampling.
_GAP = Allowance(0.002, 1e-5)
# The Monte Carlo error: by default, when sampling is asked for, and before a warning.
_SAMPLING = Allowance(0.02, 2.5e-4)
_ASKED_SAMPLING = Allowance(0.005, 1.25e-4)
_WORST_SAMPLING = Allowance(0.05, 5e-4)
# A gap so large that the bound's maximum may lie far from the likelihood's.
_MISLEADING_GAP = Allowance(0.0, 0.005)


class Plan(NamedTuple):
    """How to evaluate: the rule for the hazard's integral, and the pairs to draw."""

    rule: Rule
    pairs: int = 0


class Evaluation(NamedTuple):
    """The log-likelihood by subject, and what is known of its error."""

    loglike: Floats
    scores: Floats  # (subjects, parameters)
    bound: float  # the variational lower bound: the total before any sampling
    gap: float  # roughly, the most by which that bound falls short
    error: float  # the Monte Carlo standard error of the total

    @property
    def total(self) -> float:
        """The log-likelihood; -inf where it could not be computed."""
        total = float(self.loglike.sum())
        return total if np.isfinite(total) else -np.inf


class Checked(NamedTuple):
    """An evaluation whose errors were measured, and the plan that made it."""

    plan: Plan
    evaluation: Evaluation
    quadrature_error: float
    accurate: bool


class Likelihood:
    """The likelihood of one panel under one specification."""

    def __init__(
        self,
        spec: Specification,
        panel: Panel,
        method: str = "auto",
        draws: int | None = None,
        seed: int = 0,
    ) -> None:
        self.spec, self.panel = spec, panel
        self.method, self.draws, self.seed = method, draws, seed
        self._builder = SiteBuilder(spec, panel)
        self._laid_out: dict[Rule, Contributions] = {}

    def of(self, panel: Panel) -> "Likelihood":
        """Return the same likelihood for another panel."""
        return Likelihood(self.spec, panel, self.method, self.draws, self.seed)

    def afresh(self, rule: Rule) -> "Likelihood":
        """Return a twin that remembers nothing, but shares the sites under a rule."""
        twin = self.of(self.panel)
        twin._laid_out[rule] = replace(self._lay_out(rule), memory=None)
        return twin

    def forget(self) -> None:
        """Drop the remembered pseudo-observations, so that each fit begins alike."""
        for contributions in self._laid_out.values():
            contributions.memory = None

    def evaluate(
        self,
        params: Floats,
        plan: Plan,
        gradient: bool = False,
        tolerance: float = 1e-5,
        remember: bool = False,
    ) -> Evaluation:
        """Evaluate under a plan. With `remember`, start from the last such call."""
        spec, n = self.spec, len(self.panel)
        k = len(params) if gradient else 0
        if not spec.is_valid(params):
            return Evaluation(
                np.full(n, -np.inf), np.full((n, k), np.nan), -np.inf, 0, 0
            )
        contributions = self._lay_out(plan.rule)
        histories = contributions.histories
        options: dict[str, Any] = {}
        if remember:
            if contributions.memory is None:
                contributions.memory = histories.blank_memory()
            options["memory"] = contributions.memory
        with np.errstate(all="ignore"):
            if gradient:
                coefficients, options["jacobian"] = spec.differentiate(params)
            else:
                coefficients = spec.coefficients(params)
            out = histories.integrate(
                coefficients,
                parameters=k,
                tolerance=tolerance,
                pairs=plan.pairs,
                plain=plan.pairs > 0 and self.method == "monte-carlo",
                seed=self.seed * len(histories),
                **options,
            )
            result = _combine(contributions, params, out)
            return self._add_constants(result, coefficients.scale)

    def check(
        self, params: Floats, gradient: bool = False, most: int = MAX_PAIRS
    ) -> Checked:
        """Evaluate with as many nodes and draws as the measured errors call for.

        `most` caps the antithetic pairs.
        """
        checked = self._add_nodes(params, gradient)
        plan, result = checked.plan, checked.evaluation
        is_tight = result.gap <= _GAP.of(self.panel)
        if result.total == -np.inf or (
            self.method == "auto" and not self.draws and is_tight
        ):
            return checked
        plan, result = self._add_draws(params, plan.rule, gradient, most)
        accurate = checked.accurate and result.error <= _WORST_SAMPLING.of(self.panel)
        return Checked(plan, result, checked.quadrature_error, accurate)

    def most_pairs(self, rule: Rule) -> int:
        """Return the antithetic pairs that were asked for, or else that time allows."""
        if self.draws:
            return _power_of_two(max(self.draws / 2, _LEAST_PAIRS))
        sites = self._lay_out(rule).histories.records["sites"].sum()
        return _power_of_two(np.clip(_MAX_SITE_DRAWS / sites, _PILOT_PAIRS, MAX_PAIRS))

    def is_poorly_bounded(self, params: Floats) -> bool:
        """Tell whether maximizing the variational bound from here could lead astray."""
        rule, allowed = self.spec.first_rule(params), _MISLEADING_GAP.of(self.panel)

        def roughly(pairs: int) -> Evaluation:
            return self.evaluate(
                params, Plan(rule, pairs), tolerance=1e-3, remember=True
            )

        if roughly(0).gap <= allowed:
            return False
        sampled = roughly(_LEAST_PAIRS)
        return bool(abs(sampled.total - sampled.bound) > allowed)

    def _add_nodes(self, params: Floats, gradient: bool) -> Checked:
        """Refine the quadrature until a finer one makes too little difference."""
        rule = self.spec.first_rule(params)
        result = self.evaluate(params, Plan(rule), gradient)
        error, allowed = 0.0, _QUADRATURE.of(self.panel)
        refining = self.spec.layout.axis.needs_quadrature and result.total > -np.inf
        while refining:
            finer = self.evaluate(params, Plan(rule.finer()), gradient)
            change = finer.loglike - result.loglike
            error = max(abs(change.sum()), float(np.linalg.norm(change)))
            if error <= allowed or rule.finer().nodes > MAX_RULE:
                break
            rule, result = rule.finer(), finer
        return Checked(Plan(rule), result, error, error <= 4 * allowed)

    def _add_draws(
        self, params: Floats, rule: Rule, gradient: bool, most: int
    ) -> tuple[Plan, Evaluation]:
        """Sample until the Monte Carlo error is small enough, or `most` is reached."""
        target = (_SAMPLING if self.method == "auto" else _ASKED_SAMPLING).of(
            self.panel
        )
        most = min(most, self.most_pairs(rule))
        pairs = most if self.draws else _PILOT_PAIRS
        while True:
            plan, is_cheap = Plan(rule, pairs), pairs <= _PILOT_PAIRS
            result = self.evaluate(params, plan, gradient and is_cheap)
            if pairs >= most or not result.error > target:
                break
            pairs = min(_power_of_two(pairs * (result.error / target) ** 2), most)
        if gradient and not is_cheap:
            result = result._replace(scores=self.evaluate(params, plan, True).scores)
        return plan, result

    def _lay_out(self, rule: Rule) -> Contributions:
        """Return the histories under a rule. Those of the last few rules are kept."""
        found = self._laid_out.get(rule)
        if found is None:
            found = Contributions.lay_out(self._builder, rule)
            # Draws go with a subject's data, and those for its entry are others.
            rank, seeds = self.panel.rank, found.histories.records["seed"]
            seeds[:] = np.append(rank[found.owner], rank[found.entrants] + len(rank))
        others = [item for item in self._laid_out.items() if item[0] != rule]
        self._laid_out = dict(others[1 - _KEPT_RULES :]) | {rule: found}
        return found

    def _add_constants(self, result: Evaluation, scale: Floats) -> Evaluation:
        """Add the parts of the markers' densities that do not involve the state."""
        panel, layout, constants = self.panel, self.spec.layout, self._constants
        for k, marker in enumerate(layout.markers):
            law = marker.law
            if not law.has_constant_in_scale:
                continue
            mine = panel.measurements_of(k)
            logs, slopes = law.log_constant_in_scale(panel.obs_value[mine], scale[k])
            owner = panel.obs_subject[mine]
            constants = constants + np.bincount(owner, logs, len(panel))
            if result.scores.size:
                column = self.spec.index[
                    tagged(str(law.scale_name), layout.marker_tag(k))
                ]
                result.scores[:, column] += np.bincount(owner, slopes, len(panel))
        return result._replace(
            loglike=result.loglike + constants, bound=result.bound + constants.sum()
        )

    @cached_property
    def _constants(self) -> Floats:
        panel = self.panel
        owner, total = panel.obs_subject, np.zeros(len(panel))
        for k, marker in enumerate(self.spec.layout.markers):
            mine = panel.measurements_of(k)
            logs = marker.law.log_constant(panel.obs_value[mine], panel.obs_extra[mine])
            total += np.bincount(owner[mine], logs, len(panel))
        return total


def _combine(contributions: Contributions, params: Floats, out: Output) -> Evaluation:
    """Add up the histories' integrals by subject."""
    bound, estimate = out.integrals["bound"], out.integrals["estimate"]
    variance, scores = out.integrals["variance"], out.scores
    gaps = out.integrals["weight_sd"] ** 2 / 2  # to second order
    if contributions.is_simple:
        return Evaluation(
            estimate, scores, bound.sum(), gaps.sum(), np.sqrt(variance.sum())
        )
    own, first = len(contributions.owner), contributions.first
    loglike, shares = contributions.add_up(estimate, params, scores)
    combined = np.add.reduceat(scores[:own] * shares[:, None], first)
    combined[contributions.entrants] -= scores[own:]
    # A subject's histories share their draws, so their errors add in full.
    spread = np.add.reduceat(np.sqrt(variance[:own]) * shares, first)
    return Evaluation(
        loglike,
        combined,
        bound=contributions.add_up(bound, params)[0].sum(),
        gap=shares @ gaps[:own] + gaps[own:].sum(),
        error=np.sqrt(spread @ spread + variance[own:].sum()),
    )


def _power_of_two(at_least: float) -> int:
    return 1 << int(np.ceil(np.log2(at_least)))
