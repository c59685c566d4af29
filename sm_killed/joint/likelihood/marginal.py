"""The marginal likelihood (6.10) of a panel, under a plan of approximation."""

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
from .mesh import Mesh
from .sites import SURVIVAL, SiteBuilder

METHODS = ("auto", "importance", "monte-carlo")
_KEPT_MESHES = 3  # a fit goes back and forth between a mesh and its neighbors


class Plan(NamedTuple):
    """How to evaluate: the mesh for the hazard's integral, and the pairs to draw."""

    mesh: Mesh
    pairs: int = 0


class Evaluation(NamedTuple):
    """The log-likelihood by subject, and what is known of its error."""

    loglike: Floats
    scores: Floats  # (subjects, parameters)
    bound: float  # the variational lower bound: the total before any sampling
    gap: float  # roughly, the most by which that bound falls short
    error: float  # the Monte Carlo standard error of the total
    kernel: Any = None  # with the log hazard's law at each node, if asked for

    @property
    def total(self) -> float:
        """The log-likelihood; -inf where it could not be computed."""
        total = float(self.loglike.sum())
        return total if np.isfinite(total) else -np.inf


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
        self._meshes: dict[Rule, Mesh] = {}
        self._laid_out: dict[Mesh, Contributions] = {}

    @property
    def is_sampling_asked(self) -> bool:
        """Whether the user has chosen a method of sampling, or a number of draws."""
        return self.method != "auto" or bool(self.draws)

    def of(self, panel: Panel) -> "Likelihood":
        """Return the same likelihood for another panel."""
        return Likelihood(self.spec, panel, self.method, self.draws, self.seed)

    def mesh(self, rule: Rule) -> Mesh:
        """Return the mesh of a rule."""
        if rule not in self._meshes:
            self._meshes[rule] = self._builder.mesh(rule)
        return self._meshes[rule]

    def first_plan(self, params: Floats) -> Plan:
        """Return the cheapest plan: the variational bound, on the coarsest mesh."""
        return Plan(self.mesh(self.spec.first_rule(params)))

    def afresh(self, mesh: Mesh) -> "Likelihood":
        """Return a twin that remembers nothing, but shares the sites on a mesh."""
        twin = self.of(self.panel)
        twin._laid_out[mesh] = replace(self.contributions(mesh), memory=None)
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
        at_nodes: bool = False,
    ) -> Evaluation:
        """Evaluate under a plan. With `remember`, start from the last such call."""
        spec, n = self.spec, len(self.panel)
        k = len(params) if gradient else 0
        if not spec.is_valid(params):
            return Evaluation(
                np.full(n, -np.inf), np.full((n, k), np.nan), -np.inf, 0, 0
            )
        contributions = self.contributions(plan.mesh)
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
                probed=SURVIVAL if at_nodes else -1,
                **options,
            )
            result = _combine(contributions, params, out)
            result = self._add_constants(result, coefficients.scale)
        return result._replace(kernel=out) if at_nodes else result

    def contributions(self, mesh: Mesh) -> Contributions:
        """Return the histories on a mesh. Those of the last few meshes are kept."""
        found = self._laid_out.get(mesh)
        if found is None:
            found = Contributions.lay_out(self._builder, mesh)
            # Draws go with a subject's data, and those for its entry are others.
            rank, seeds = self.panel.rank, found.histories.records["seed"]
            seeds[:] = np.append(rank[found.owner], rank[found.entrants] + len(rank))
        others = [item for item in self._laid_out.items() if item[0] is not mesh]
        self._laid_out = dict(others[1 - _KEPT_MESHES :]) | {mesh: found}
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
