"""The law of the state, given a subject's markers and its survival."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...core.tables import Floats, Integers
from ..data.panel import Panel
from ..data.quadrature import Rule
from ..data.ragged import gather
from ..data.trends import trend_at
from ..kernel.records import Coefficients, Output
from ..likelihood.contributions import Contributions
from ..likelihood.histories import Histories
from ..likelihood.sites import PROBES, Origins, Probes, SiteBuilder
from ..parameters.specification import Specification

# A long history is summed up as a Gaussian state every so many steps or measurements.
# A landmark starts from the last summary but one, so a whole life takes linear time.
WINDOW = 128
_MILD = 0.05  # an SD of the log importance weights, below which Gaussian moments stand
_FILTERING_PAIRS, _SMOOTHING_PAIRS = 512, 2048  # filtering has a history for each time
_MOST_PAST_NODES = 12  # the hazard's integral matters less here than in the fit
# But where noise moves the log hazard far between nodes, the hazard comes in spikes
# that they miss. So their spacing is halved until the noise adds no more than this
# variance, which keeps the error in a probability within about 0.003.
_VARIANCE_BETWEEN_NODES, _MOST_HALVINGS = 0.4, 10
# The most that this puts in a rule: for the past, and where the integral is the answer.
_MOST_SPIKY_PAST_NODES, _MOST_SPIKY_NODES = 96, 255
_CHUNK = 20_000  # histories at a time


class Moments(NamedTuple):
    """The mean, variance and log E exp of some signals, as (points, signals)."""

    mean: Floats
    var: Floats
    log_exp: Floats


class States(NamedTuple):
    """The moments of the reported signals, the markers' true values and log hazards."""

    signals: Moments
    markers: Moments
    hazards: Moments


@dataclass(frozen=True)
class Posterior:
    """The law of some subjects' states, under a model at given parameters."""

    spec: Specification
    params: Floats
    panel: Panel
    nodes: int = 8  # that the fit needed for the hazard's integral

    @cached_property
    def coefficients(self) -> Coefficients:
        """The kernel's numbers."""
        return self.spec.coefficients(self.params)

    @cached_property
    def onward(self) -> Coefficients:
        """The same with one idle probe, which carries the state on to the end."""
        idle = np.zeros_like(self.coefficients.loading[:1])
        return self.coefficients.with_predictors(idle)

    @cached_property
    def builder(self) -> SiteBuilder:
        """What lays the subjects' histories out."""
        return SiteBuilder(self.spec, self.panel)

    @cached_property
    def spacing(self) -> float:
        """The longest time between nodes that the noise in the log hazard allows."""
        spec, c = self.spec, self.coefficients
        if not (spec.layout.axis.needs_quadrature and c.state_cov.any()):
            return np.inf
        gaps = spec.layout.lifetime / 2.0 ** np.arange(_MOST_HALVINGS + 1)
        loadings, noise = self.hazard_loadings, spec.transitions(c, gaps)[1]
        added = np.einsum("ci,gij,cj->gc", loadings, noise, loadings).max(axis=1)
        halvings = np.count_nonzero(added[:-1] > _VARIANCE_BETWEEN_NODES)
        return float(gaps[halvings]) if halvings else np.inf

    @cached_property
    def rule(self) -> Rule:
        """The quadrature for the past."""
        return self.rule_of(min(self.nodes, _MOST_PAST_NODES), _MOST_SPIKY_PAST_NODES)

    def rule_of(self, least: int, most: int = _MOST_SPIKY_NODES) -> Rule:
        """Return a rule of `least` nodes, or up to `most` as `spacing` needs."""
        needed = min(int(self.spec.layout.lifetime / self.spacing), most)
        return self.spec.first_rule(self.params)._replace(nodes=max(least, needed))

    @property
    def hazard_loadings(self) -> Floats:
        """What the state adds to each cause's log hazard."""
        return self.spec.hazard_loadings(self.coefficients)

    @property
    def makeham(self) -> Floats:
        """Each cause's constant hazard."""
        constants = self.params[self.spec.makeham]
        return constants if len(constants) else np.zeros(len(self.spec.causes))

    def at(self, params: Floats) -> "Posterior":
        """Return the same histories, with the same `spacing`, at nearby parameters."""
        nearby = replace(self, params=params)
        vars(nearby)["spacing"] = self.spacing
        return nearby

    def log_hazard(
        self, subjects: Integers, times: Floats, known: Floats | None = None
    ) -> Floats:
        """Return the log hazard at a state of zero, as (points, causes)."""
        spec = self.spec
        design = spec.hazard_design(self.panel, subjects, times, known)
        offset = design @ spec.hazard_coefficients(self.coefficients).T
        if powers := spec.powers_at_zero(self.params):
            falls, rises = np.less(powers, 1), np.greater(powers, 1)
            offset[times == 0] += np.select([falls, rises], [np.inf, -np.inf])
        return offset + self.covariate_effects[subjects]

    @cached_property
    def covariate_effects(self) -> Floats:
        """What covariates add to the log hazard, as (subjects, causes)."""
        effects = self.coefficients.shift[self.spec.hazard_predictors]
        # Not by BLAS, whose last digits depend on the other subjects.
        return np.einsum("pj,cj->pc", self.panel.covariates, effects)

    def histories(
        self,
        subjects: Integers,
        alive: Floats,
        obs_stop: Integers,
        known: Floats | None = None,
        probes: Probes | None = None,
    ) -> Histories:
        """Return histories that survive to `alive`, with measurements to `obs_stop`."""
        return self.builder.histories(
            self.rule,
            subjects,
            alive,
            obs_stop=obs_stop,
            known=known,
            origins=self._origins(subjects, alive, obs_stop),
            probes=probes,
        )

    def windows(
        self, subjects: Integers, alive: Floats, obs_stop: Integers
    ) -> Integers:
        """Return how many windows of each history are summed up as a state."""
        in_steps = bool(self.spec.layout.axis.step)  # else windows count measurements
        length = alive if in_steps else obs_stop - self.panel.obs_start[subjects]
        return np.maximum(length // WINDOW - 1, 0).astype(np.int64)

    def filtered(
        self,
        subjects: Integers,
        times: Floats,
        alive: Floats,
        obs_stop: Integers,
        known: Floats | None = None,
        mode: bool = False,
        exact: bool = True,
    ) -> States:
        """Return the states at `times`, given survival to `alive` and some markers.

        In whole steps, a time is at most one step past `alive`. Without `exact`, the
        Gaussian approximation is not corrected by sampling.
        """
        parts, signals = [], len(self._probed)
        pairs = _FILTERING_PAIRS if exact else 0
        for start in range(0, max(len(subjects), 1), _CHUNK):
            part = slice(start, start + _CHUNK)
            histories = self.histories(
                subjects[part],
                alive[part],
                obs_stop[part],
                None if known is None else known[part],
                Probes.one_each(times[part], signals),
            )
            parts.append(self._probe(histories, pairs, mode).probes)
        probes = np.concatenate(parts).reshape(-1, signals, 3)
        return self._add_offsets(probes, subjects, times, known)

    def smoothed(self, subjects: Integers, times: Floats, mode: bool = False) -> States:
        """Return the states given all markers and the outcome; `subjects` is sorted."""
        starts = np.searchsorted(subjects, np.arange(len(self.panel) + 1))
        wanted = Probes(np.diff(starts), times, len(self._probed))
        mesh = self.builder.mesh(self.rule)
        contributions = Contributions.lay_out(self.builder, mesh, wanted)
        out = self._probe(contributions.histories, _SMOOTHING_PAIRS, mode)
        probes = out.probes.reshape(-1, wanted.signals, 3)
        if not contributions.is_simple:
            points, edges = gather(starts, contributions.owner)
            shares = contributions.add_up(out.integrals["estimate"], self.params)[1]
            probes = _mix(probes, np.repeat(shares, np.diff(edges)), points, len(times))
        return self._add_offsets(probes, subjects, times, None)

    @cached_property
    def _probed(self) -> Floats:
        """The loadings of the reported signals, the markers and the log hazards."""
        signals = [row[None] for row, _ in self.spec.dynamics.signals.values()]
        return np.concatenate([signals, self.coefficients.loading])

    def _probe(self, histories: Histories, pairs: int, mode: bool) -> Output:
        return histories.integrate(
            self.coefficients.with_predictors(self._probed),
            pairs=0 if mode else pairs,
            least_weight_sd=_MILD,
            mode=mode,
            probed=PROBES,
        )

    def _add_offsets(
        self, probes: Floats, subjects: Integers, times: Floats, known: Floats | None
    ) -> States:
        spec = self.spec
        trends = [
            trend_at(self.panel, k, subjects, times, known=known) @ self.params[where]
            for k, where in enumerate(spec.trends)
        ]
        signals = [
            np.zeros(len(times)) if marker is None else trends[marker]
            for _, marker in spec.dynamics.signals.values()
        ]
        offsets = np.column_stack(
            [*signals, *trends, self.log_hazard(subjects, times, known)]
        )
        moments = probes[..., 0] + offsets, probes[..., 1], probes[..., 2] + offsets
        cuts = np.cumsum([len(signals), len(trends)])
        pieces = (np.split(values, cuts, axis=1) for values in moments)
        return States(*(Moments(*piece) for piece in zip(*pieces, strict=True)))

    def _origins(
        self, subjects: Integers, alive: Floats, obs_stop: Integers
    ) -> Origins:
        """Sum up long histories, a window at a time; return where each then starts."""
        panel, m = self.panel, self.spec.states
        first = panel.obs_start[subjects]
        depth = self.windows(subjects, alive, obs_stop)
        index, states = np.full(len(subjects), -1), np.empty((0, m + 1, m + 1))
        for level in range(1, depth.max(initial=0) + 1):
            deep, end = np.flatnonzero(depth >= level), level * WINDOW
            time = (
                np.full(len(deep), float(end))
                if self.spec.layout.axis.step
                else panel.obs_time[first[deep] + end - 1]
            )
            seen = np.minimum(panel.count_obs(subjects[deep], time), obs_stop[deep])
            keys = subjects[deep] + 1j * seen  # histories with the same past share it
            _, one, same = np.unique(keys, return_index=True, return_inverse=True)
            histories = self.builder.histories(
                self.rule,
                subjects[deep[one]],
                time[one],
                obs_stop=seen[one],
                origins=Origins(index[deep[one]], states),
            )
            new = np.zeros((len(one), m + 1, m + 1))
            new[:, :, :m] = histories.integrate(self.coefficients, keep=("last",)).last
            new[:, 0, m] = time[one]
            index[deep] = len(states) + same
            states = np.concatenate([states, new])
        return Origins(index, states)


def _mix(probes: Floats, shares: Floats, points: Integers, count: int) -> Floats:
    """Return the moments at `count` points, mixed over each subject's histories."""
    mean, var, log_exp = np.moveaxis(probes, -1, 0)
    raw = np.stack([mean, var + mean**2, np.exp(log_exp)], axis=-1)
    mixed = np.zeros((count, *probes.shape[1:]))
    np.add.at(mixed, points, shares[:, None, None] * raw)
    mean, square, exponential = np.moveaxis(mixed, -1, 0)
    return np.stack(
        [mean, np.maximum(square - mean**2, 0), np.log(exponential)], axis=-1
    )
