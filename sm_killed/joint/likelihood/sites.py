"""Build the table of sites from a panel's visits and spells.

This is where markers, causes and covariates become the kernel's factors. A history is
what one subject is known to have gone through up to some time. Its sites lie in four
sections:

============ ==================================== ====================================
Section      A site for                           Its row of offset design
============ ==================================== ====================================
MEASUREMENTS Each measurement                     The trend's
SURVIVAL     Each cause, at each node survived    The baseline's and the linked trends'
EVENTS       The event that ends the history      The same
PROBES       Each signal to report, at each time  None
============ ==================================== ====================================

Hazard covariates are the row of design that a history's sites share. Every site's row
of loading design is the constant 1, since no loading depends on the data.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...core.tables import Floats, Integers
from ..data.panel import Panel
from ..data.quadrature import Rule
from ..data.ragged import ranges
from ..kernel.factors import POISSON, PROBE
from ..kernel.records import HISTORY, Sites, SiteTable, kernel_array
from ..parameters.specification import Specification
from .histories import Histories
from .mesh import SAME_TIME, Mesh

MEASUREMENTS, SURVIVAL, EVENTS, PROBES = range(4)
_LEAST_SHARE = 1 / 8  # of a rule's nodes, for any one piece of a history


class Section(NamedTuple):
    """Sites, and each history's first row among them and one past its last."""

    sites: Sites
    first: Any
    stop: Any


_NO_PROBES = Section(Sites.of([], PROBE, 0), 0, 0)


class Origins(NamedTuple):
    """States for histories to start from, in place of time 0."""

    rows: Integers  # for each history, its state or -1
    states: Floats  # as in `SiteTable.origins`

    @classmethod
    def none(cls, count: int) -> "Origins":
        """Return the origins of histories that all start at time 0."""
        return cls(np.full(count, -1), np.empty((0, 0, 0)))

    @property
    def times(self) -> Floats:
        """The time at which each history starts."""
        times, resumed = np.zeros(len(self.rows)), self.rows >= 0
        if resumed.any():
            times[resumed] = self.states[self.rows[resumed], 0, -1]
        return times


class Probes(NamedTuple):
    """Times at which to report signals, history after history.

    The signals are those of the predictors that follow the model's own.
    """

    counts: Integers
    times: Floats
    signals: int = 1

    @classmethod
    def one_each(cls, times: Floats, signals: int = 1) -> "Probes":
        """Return one time for each history."""
        return cls(np.ones(len(times), np.int64), times, signals)


class _Spans(NamedTuple):
    """For each history: whose it is, and the times that it covers."""

    subjects: Integers
    start: Floats
    stop: Floats
    cause: Integers
    obs_stop: Integers
    known: Floats | None


@dataclass(frozen=True)
class SiteBuilder:
    """Lays out histories of one panel's subjects, under one specification."""

    spec: Specification
    panel: Panel

    def histories(
        self,
        rule: Rule | Mesh,
        subjects: Integers,
        stop: Floats,
        *,
        obs_stop: Integers,
        cause: Integers | None = None,
        known: Floats | None = None,
        origins: Origins | None = None,
        probes: Probes | None = None,
    ) -> Histories:
        """Return one history for each of `subjects`, which may repeat.

        Parameters
        ----------
        rule : Rule or Mesh
            For the hazard's integral. A mesh's owners are the histories.
        stop : ndarray
            The time that it survived to, or died at.
        obs_stop : ndarray
            Where its measurements end among the panel's.
        cause : ndarray, optional
            What it died of at `stop`, or -1.
        known : ndarray, optional
            The time after which its covariates are not looked at.
        """
        count = len(subjects)
        origins = origins or Origins.none(count)
        cause = np.full(count, -1) if cause is None else cause
        spans = _Spans(subjects, origins.times, stop, cause, obs_stop, known)
        if self.spec.layout.axis.needs_quadrature:
            mesh = rule if isinstance(rule, Mesh) else self._spread(rule, spans)
            survival, events = self._at_nodes(spans, mesh)
        else:
            survival, events = self._at_steps(spans)
        sections = (
            self._measured(spans, origins),
            survival,
            events,
            self._probed(probes),
        )

        stretches = np.empty((count, len(sections), 2), np.int64)
        records = np.zeros(count, HISTORY)
        records["shared_row"], records["origin"] = subjects, origins.rows
        for k, (sites, first, last) in enumerate(sections):
            rows = np.maximum(last - first, 0)
            stretches[:, k, 0], stretches[:, k, 1] = first, first + rows
            records["sites"] += rows * sites.copies
        table = SiteTable(
            tuple(section.sites for section in sections),
            stretches,
            kernel_array(self.panel.covariates, float),
            kernel_array(origins.states, float),
            kernel_array(self.spec.forms, np.int64),
        )
        return Histories(records, table)

    def mesh(self, rule: Rule) -> Mesh:
        """Return the mesh that a rule gives each subject's whole life."""
        if not self.spec.layout.axis.needs_quadrature:
            return Mesh.empty()
        known, count = self.panel.known, len(self.panel)
        everyone, obs_stop = np.arange(count), self.panel.obs_start[1:]
        spans = _Spans(
            everyone, np.zeros(count), known.duration, known.cause, obs_stop, None
        )
        return self._spread(rule, spans, known.entry, known.lower)

    @cached_property
    def _measurements(self) -> Sites:
        """The sites of all measurements, which share the panel's own arrays."""
        panel, markers = self.panel, self.spec.layout.markers
        kinds = np.array([marker.law.factor for marker in markers], np.uint8)
        marker = panel.obs_marker if len(markers) > 1 else 0
        return Sites.of(
            panel.obs_time,
            kinds[marker],
            marker,
            value=panel.obs_value,
            known=panel.obs_extra,
            offset_row=np.arange(len(panel.obs_time), dtype=np.uint32),
            offset_design=panel.obs_design,
        )

    def _measured(self, spans: _Spans, origins: Origins) -> Section:
        """Return each history's measurements, less those that its origin sums up."""
        first = self.panel.obs_start[spans.subjects]
        if (resumed := origins.rows >= 0).any():
            summed = self.panel.count_obs(spans.subjects[resumed], spans.start[resumed])
            first[resumed] = np.minimum(summed, spans.obs_stop[resumed])
        return Section(self._measurements, first, spans.obs_stop)

    def _at_steps(self, spans: _Spans) -> tuple[Section, Section]:
        """Return survival and events in whole steps, which all histories share."""
        spec, died = self.spec, spans.cause >= 0
        steps = np.arange(1.0, spans.stop.max(initial=0) + 1)
        survival = self._survival(steps, 0.0, spec.baseline.design(steps))
        last = spans.stop.astype(np.int64)
        return (
            Section(survival, spans.start.astype(np.int64), last - died),
            self._events(spans, last[died] - 1, survival.offset_design),
        )

    def _at_nodes(self, spans: _Spans, mesh: Mesh) -> tuple[Section, Section]:
        """Return survival at each history's own quadrature nodes, and exact events."""
        spec, died = self.spec, spans.cause >= 0
        owner, times, weights = mesh.nodes()
        owners = np.append(owner, np.flatnonzero(died))
        design = spec.hazard_design(
            self.panel,
            spans.subjects[owners],
            np.append(times, spans.stop[died]),
            None if spans.known is None else spans.known[owners],
        )
        edges = np.searchsorted(owner, np.arange(len(died) + 1))
        return (
            Section(
                self._survival(times, np.log(weights), design), edges[:-1], edges[1:]
            ),
            self._events(spans, np.arange(len(times), len(owners)), design),
        )

    def _survival(self, times: Floats, log_weights: Any, design: Floats) -> Sites:
        """Return a Poisson count of zero for each cause, at each node."""
        return Sites.of(
            times,
            POISSON,
            self.spec.hazard_predictors.start,
            known=log_weights,
            offset_row=np.arange(len(times), dtype=np.uint32),
            offset_design=design,
            copies=len(self.spec.causes),
        )

    def _events(self, spans: _Spans, rows: Integers, design: Floats) -> Section:
        """Return the events that end histories, given their rows of design."""
        died = spans.cause >= 0
        sites = Sites.of(
            spans.stop[died],
            self.spec.layout.axis.event_factor,
            self.spec.hazard_predictors.start + spans.cause[died],
            offset_row=rows,
            offset_design=design,
        )
        so_far = np.cumsum(died)
        return Section(sites, so_far - died, so_far)

    def _probed(self, probes: Probes | None) -> Section:
        if probes is None:
            return _NO_PROBES
        first = self.spec.hazard_predictors.stop
        sites = Sites.of(probes.times, PROBE, first, copies=probes.signals)
        so_far = np.cumsum(probes.counts)
        return Section(sites, so_far - probes.counts, so_far)

    def _spread(
        self,
        rule: Rule,
        spans: _Spans,
        entry: Floats | None = None,
        lower: Floats | None = None,
    ) -> Mesh:
        """Share a rule's nodes among each history's pieces, by their lengths.

        The time before `entry` has a rule of its own, so that its error cancels against
        the history that ends there. An interval of death, from `lower`, has half as
        many times of death to sum over.
        """
        entry = spans.start if entry is None else entry
        lower = spans.stop if lower is None else lower
        owner, low, high = self._smooth_pieces(spans, [entry, lower])
        root = 1 / rule.power
        width = high**root - low**root
        start, entry, lower, stop = (
            times[owner] ** root for times in (spans.start, entry, lower, spans.stop)
        )
        middle = low**root + width / 2
        share = width / np.where(middle < entry, entry - start, stop - entry)
        late, share_of_deaths = middle > lower, np.zeros(len(owner))
        share_of_deaths[late] = width[late] / (stop - lower)[late] / 2
        share_of_deaths[low**root <= entry * (1 + SAME_TIME)] *= 2  # which are crowded
        shares = np.maximum(share, _LEAST_SHARE), share_of_deaths
        counts, deaths = np.ceil(rule.nodes * np.array(shares) - 1e-6).astype(np.int64)
        return Mesh(owner, low, high, counts, np.maximum(deaths, late), rule.power)

    def _smooth_pieces(
        self, spans: _Spans, marks: list[Floats]
    ) -> tuple[Integers, Floats, Floats]:
        """Cut each history's time at its marks, and where the hazard is not smooth."""
        spec, panel = self.spec, self.panel
        subjects, start, stop = spans[:3]
        everyone = np.arange(len(subjects))
        owners, cuts = [everyone, everyone], [start, stop]
        inside = [mark for mark in marks if np.any((start < mark) & (mark < stop))]
        knots: list[Any] = [*inside, *spec.baseline.knots]
        for knot in knots:
            owners.append(everyone)
            cuts.append(np.clip(knot, start, stop))
        visits = []
        if spec.dynamics.rough:
            first = panel.count_obs(subjects, start)
            visits.append((panel.obs_time, first, spans.obs_stop))
        if spec.layout.varying and spec.dynamics.links:
            ends = panel.count_rows(subjects, start), panel.count_rows(subjects, stop)
            visits.append((panel.row_time, *ends))
        for times, first, last in visits:
            counts = np.maximum(last - first, 0)
            owners.append(np.repeat(everyone, counts))
            cuts.append(np.minimum(times[ranges(first, counts)], stop[owners[-1]]))
        if len(cuts) == 2:
            alive = np.flatnonzero(stop > start)
            return alive, start[alive], stop[alive]
        owner, cut = np.concatenate(owners), np.concatenate(cuts)
        order = np.argsort(owner + 1j * cut, kind="stable")
        owner, cut = owner[order], cut[order]
        is_apart = np.diff(cut) > SAME_TIME * cut[1:]
        keep = np.flatnonzero((np.diff(owner) == 0) & is_apart)
        return owner[keep], cut[keep], cut[keep + 1]
