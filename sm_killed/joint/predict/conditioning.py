"""The law of the state, given a subject's markers and its survival."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...core.tables import Floats, Integers
from ..data.panel import Panel, gather
from ..data.trends import trend_at
from ..likelihood.kernel.records import Coefficients
from ..likelihood.paths import Paths, Rule, build_paths, first_rule
from ..likelihood.terms import Terms
from ..parameters.specification import Specification

# A long history is summed up as a Gaussian state every so many steps or measurements.
# A landmark starts from the last summary but one, so a whole life takes linear time.
WINDOW = 128
_MILD = 0.05  # a misfit below which the Gaussian moments stand
_CHUNK = 20_000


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
class Setting:
    """A model at given parameters, and some subjects' histories."""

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
        """The same with one idle probe, which carries the state on to a path's end."""
        c = self.coefficients
        return c._replace(loading=np.vstack([c.loading, np.zeros(self.spec.states)]))

    @property
    def rule(self) -> Rule:
        """The quadrature for the past, which matters less here than in the fit."""
        return first_rule(self.spec, self.params)._replace(nodes=min(self.nodes, 12))

    @property
    def makeham(self) -> Floats:
        """Each cause's constant hazard."""
        constants = self.params[self.spec.makeham]
        return constants if len(constants) else np.zeros(len(self.spec.causes))

    def at(self, params: Floats) -> "Setting":
        """Return the same histories under other parameters."""
        return replace(self, params=params)

    def log_hazard(
        self, subjects: Integers, times: Floats, known: Floats | None = None
    ) -> Floats:
        """Return the log hazard at a state of zero, as (points, causes)."""
        c = self.coefficients
        offset = self.spec.node_design(self.panel, subjects, times, known) @ c.hazard.T
        if self.spec.baseline.name == "weibull" and not times.all():
            shapes = np.array([self.params[where][1] for where in self.spec.baselines])
            offset[times == 0] += np.select([shapes < 1, shapes > 1], [np.inf, -np.inf])
        if c.covariate.size:
            offset += (self.panel.covariates @ c.covariate.T)[subjects]
        return offset

    def paths(
        self,
        subjects: Integers,
        alive: Floats,
        obs_stop: Integers,
        known: Floats | None = None,
        probes: Floats | None = None,
    ) -> Paths:
        """Return paths that survive to `alive`, and see measurements to `obs_stop`."""
        return build_paths(
            self.spec,
            self.panel,
            self.rule,
            subjects,
            alive,
            obs_stop=obs_stop,
            known=known,
            origins=self._origins(subjects, alive, obs_stop),
            probes=None if probes is None else (np.ones(len(probes), np.int64), probes),
        )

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
        coefficients = self.spec.coefficients(self.params, probing=True)
        parts = []
        for start in range(0, max(len(subjects), 1), _CHUNK):
            part = slice(start, start + _CHUNK)
            paths = self.paths(
                subjects[part],
                alive[part],
                obs_stop[part],
                None if known is None else known[part],
                times[part],
            )
            out = paths.integrate(
                coefficients,
                pairs=512 if exact and not mode else 0,
                least_misfit=_MILD,
                mode=mode,
                keep=("probes",),
            )
            parts.append(out.probes)
        return self._add_offsets(np.concatenate(parts), subjects, times, known)

    def smoothed(self, subjects: Integers, times: Floats, mode: bool = False) -> States:
        """Return the states given all markers and the outcome; `subjects` is sorted."""
        starts = np.searchsorted(subjects, np.arange(len(self.panel) + 1))
        terms = Terms.lay_out(self.spec, self.panel, self.rule, (starts, times))
        out = terms.paths.integrate(
            self.spec.coefficients(self.params, probing=True),
            pairs=0 if mode else 2048,
            least_misfit=_MILD,
            mode=mode,
            keep=("probes",),
        )
        probes = out.probes
        if not terms.simple:  # a mixture over each subject's paths
            points, edges = gather(starts, terms.owner)
            shares = terms.add_up(out.values[:, 2], self.params)[1]
            shares = np.repeat(shares, np.diff(edges))[:, None, None]
            probes[..., 1] += probes[..., 0] ** 2
            probes[..., 2] = np.exp(probes[..., 2])
            mixed = np.zeros((len(times), *probes.shape[1:]))
            np.add.at(mixed, points, shares * probes)
            mixed[..., 1] = np.maximum(mixed[..., 1] - mixed[..., 0] ** 2, 0)
            mixed[..., 2] = np.log(mixed[..., 2])
            probes = mixed
        return self._add_offsets(probes, subjects, times, None)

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
    ) -> tuple[Integers, Floats] | None:
        """Sum up long histories; return each path's summary, and the summaries."""
        panel, discrete = self.panel, self.spec.layout.discrete
        length = alive if discrete else obs_stop - panel.obs_start[subjects]
        depth = np.maximum(length // WINDOW - 1, 0).astype(np.int64)
        if not depth.any():
            return None
        m = self.spec.states
        index, states = np.full(len(subjects), -1), np.empty((0, m + 1, m + 1))
        for level in range(1, depth.max() + 1):
            deep = np.flatnonzero(depth >= level)
            if discrete:
                time = np.full(len(deep), float(level * WINDOW))
            else:
                time = panel.obs_time[
                    panel.obs_start[subjects[deep]] + level * WINDOW - 1
                ]
            seen = np.minimum(panel.count_obs(subjects[deep], time), obs_stop[deep])
            keys = np.column_stack([subjects[deep], seen, index[deep]])
            _, one, same = np.unique(
                keys, axis=0, return_index=True, return_inverse=True
            )
            paths = build_paths(
                self.spec,
                panel,
                self.rule,
                subjects[deep[one]],
                time[one],
                obs_stop=seen[one],
                origins=(index[deep[one]], states),
            )
            new = np.zeros((len(one), m + 1, m + 1))
            new[:, :, :m] = paths.integrate(self.coefficients, keep=("last",)).last
            new[:, 0, m] = time[one]
            index[deep], states = (
                len(states) + same.ravel(),
                np.concatenate([states, new]),
            )
        return index, states
