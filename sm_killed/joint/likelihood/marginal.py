"""The likelihood (6.10) of a panel, and the check on its own approximations."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from ...core.tables import Floats
from ..data.panel import Panel
from ..parameters.specification import Specification
from .paths import Rule, first_rule
from .terms import Terms

METHODS = ("auto", "importance", "monte-carlo")
MAX_RULE = 140
MAX_PAIRS = 2**16
_MAX_SITE_DRAWS = 1e9


class Plan(NamedTuple):
    """How to evaluate: the rule for the hazard's integral, and the pairs to draw."""

    rule: Rule
    pairs: int = 0


class Evaluation(NamedTuple):
    """The log-likelihood by subject, and what is known of its error."""

    loglike: Floats
    scores: Floats  # (subjects, parameters)
    bound: float  # the total before any sampling
    misfit: float  # roughly, the most that sampling could add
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
        self._terms: dict[Rule, Terms] = {}

    def of(self, panel: Panel) -> "Likelihood":
        """Return the same likelihood for another panel."""
        return Likelihood(self.spec, panel, self.method, self.draws, self.seed)

    def forget(self) -> None:
        """Drop the remembered stand-ins, so that each fit begins alike."""
        for terms in self._terms.values():
            terms.memory = None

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
        terms = self._lay_out(plan.rule)
        options: dict[str, Any] = {}
        if remember:
            if terms.memory is None:
                terms.memory = terms.paths.blank_memory()
            options["memory"] = terms.memory
        with np.errstate(all="ignore"):
            if gradient:
                coefficients, options["chain"] = spec.differentiate(params)
            else:
                coefficients = spec.coefficients(params)
            out = terms.paths.integrate(
                coefficients,
                parameters=k,
                tolerance=tolerance,
                pairs=plan.pairs,
                plain=plan.pairs > 0 and self.method == "monte-carlo",
                seed=self.seed * len(terms.paths),
                **options,
            )
            result = self._combine(terms, params, out.values, out.scores)
            return self._add_constants(result, params, coefficients.scale)

    def check(
        self, params: Floats, gradient: bool = False, most: int = MAX_PAIRS
    ) -> Checked:
        """Evaluate with as many nodes and draws as the measured errors call for.

        `most` caps the antithetic pairs.
        """
        n = len(self.panel)
        plan = Plan(first_rule(self.spec, params))
        result = self.evaluate(params, plan, gradient)
        if result.total == -np.inf:
            return Checked(plan, result, 0.0, True)
        gap, allowed = 0.0, 0.02 + 1e-5 * n
        while not self.spec.layout.discrete:
            finer = self.evaluate(params, Plan(plan.rule.finer()), gradient)
            change = finer.loglike - result.loglike
            gap = max(abs(change.sum()), float(np.linalg.norm(change)))
            if gap <= allowed or plan.rule.finer().nodes > MAX_RULE:
                break
            plan, result = Plan(plan.rule.finer()), finer
        if (
            self.method == "auto"
            and not self.draws
            and result.misfit <= 0.002 + 1e-5 * n
        ):
            return Checked(plan, result, gap, gap <= 4 * allowed)

        target = 0.02 + 2.5e-4 * n if self.method == "auto" else 0.005 + 1.25e-4 * n
        most = min(most, self.most_pairs(plan.rule))
        pairs = most if self.draws else 64
        while True:
            plan = Plan(plan.rule, pairs)
            result = self.evaluate(params, plan, gradient and pairs <= 64)
            if pairs >= most or not result.error > target:
                break
            pairs = min(_power_of_two(pairs * (result.error / target) ** 2), most)
        if gradient and pairs > 64:
            result = result._replace(scores=self.evaluate(params, plan, True).scores)
        accurate = gap <= 4 * allowed and 2 * result.error <= 0.1 + 0.001 * n
        return Checked(plan, result, gap, accurate)

    def most_pairs(self, rule: Rule) -> int:
        """Return the antithetic pairs that were asked for, or else that time allows."""
        if self.draws:
            return _power_of_two(max(self.draws / 2, 16))
        sites = self._lay_out(rule).paths.table["sites"].sum()
        return _power_of_two(np.clip(_MAX_SITE_DRAWS / sites, 64, MAX_PAIRS))

    def is_poorly_bounded(self, params: Floats) -> bool:
        """Tell whether climbing the Gaussian bound from here could lead astray."""
        rule, allowed = first_rule(self.spec, params), 0.005 * len(self.panel)
        if (
            self.evaluate(params, Plan(rule), tolerance=1e-3, remember=True).misfit
            <= allowed
        ):
            return False
        sampled = self.evaluate(params, Plan(rule, 16), tolerance=1e-3, remember=True)
        return bool(abs(sampled.total - sampled.bound) > allowed)

    def _lay_out(self, rule: Rule) -> Terms:
        """Return the paths under a rule. Those of the last three rules are kept."""
        terms = self._terms.get(rule)
        if terms is None:
            terms = Terms.lay_out(self.spec, self.panel, rule)
            table = terms.paths.table
            table["seed"] = self.panel.rank[table["subject"]]
            table["seed"][len(terms.owner) :] += len(self.panel)
        others = [item for item in self._terms.items() if item[0] != rule]
        self._terms = dict(others[-2:]) | {rule: terms}
        return terms

    def _combine(
        self, terms: Terms, params: Floats, values: Floats, scores: Floats
    ) -> Evaluation:
        bound, misfit, estimate, variance = values.T
        if terms.simple:
            error = np.sqrt(variance.sum())
            return Evaluation(estimate, scores, bound.sum(), misfit @ misfit / 2, error)
        own = len(terms.owner)
        loglike, shares = terms.add_up(estimate, params, scores)
        combined = np.add.reduceat(scores[:own] * shares[:, None], terms.first)
        combined[terms.entrants] -= scores[own:]
        # A subject's paths share their draws, so their errors add in full.
        spread = np.add.reduceat(np.sqrt(variance[:own]) * shares, terms.first)
        return Evaluation(
            loglike,
            combined,
            terms.add_up(bound, params)[0].sum(),
            (shares @ misfit[:own] ** 2 + misfit[own:] @ misfit[own:]) / 2,
            np.sqrt(spread @ spread + variance[own:].sum()),
        )

    def _add_constants(
        self, result: Evaluation, params: Floats, scale: Floats
    ) -> Evaluation:
        """Add the parts of the markers' densities that do not involve the state."""
        panel, constants = self.panel, self._constants
        for k, marker in enumerate(self.spec.layout.markers):
            if marker.family != "negative-binomial":
                continue
            mine = np.flatnonzero(panel.obs_marker == k)
            counts, owner = (
                panel.obs_value[mine].astype(np.int64),
                panel.obs_subject[mine],
            )
            # The ratio of gamma functions as a sum, which is exact near zero.
            below = np.arange(-1, counts.max(initial=0)).clip(0)
            logs = np.cumsum(np.log1p(below * scale[k]))[counts]
            constants = constants + np.bincount(owner, logs, len(panel))
            if result.scores.size:
                slopes = np.cumsum(below / (1 + below * scale[k]))[counts]
                column = self.spec.dispersion(k)
                result.scores[:, column] += np.bincount(owner, slopes, len(panel))
        return Evaluation(
            result.loglike + constants,
            result.scores,
            result.bound + constants.sum(),
            *result[3:],
        )

    @cached_property
    def _constants(self) -> Floats:
        panel = self.panel
        families = np.array([marker.family for marker in self.spec.layout.markers])
        if np.all(families == "gaussian"):
            return -0.5 * np.log(2 * np.pi) * np.diff(panel.obs_start)
        gaussian = (families == "gaussian")[panel.obs_marker]
        binomial = (families == "binomial")[panel.obs_marker]
        y, trials = np.where(gaussian, 0, panel.obs_value), panel.obs_extra[binomial]
        logs = np.where(gaussian, -0.5 * np.log(2 * np.pi), -gammaln(y + 1))
        logs[binomial] += gammaln(trials + 1) - gammaln(trials - y[binomial] + 1)
        return np.bincount(panel.obs_subject, logs, len(panel)).astype(float)


def _power_of_two(at_least: float) -> int:
    return 1 << int(np.ceil(np.log2(at_least)))
