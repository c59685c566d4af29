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
from ...exceptions import SizeError
from ..data.panel import Panel
from ..data.quadrature import Rule, gauss_legendre
from ..data.ragged import ranges
from ..kernel.factors import POISSON, PROBE
from ..kernel.records import HISTORY, Sites, SiteTable
from ..parameters.specification import Specification
from .histories import Histories

MEASUREMENTS, SURVIVAL, EVENTS, PROBES = range(4)
MAX_NODES = 100_000_000
_LEAST_SHARE = 1 / 8  # of a rule's nodes, for any one piece of a history
_CONSTANT_LOADING = np.ones((1, 1))


class Section(NamedTuple):
    """Sites, and each history's first row among them and one past its last."""

    sites: Sites
    first: Any
    stop: Any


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
    entry: Floats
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
        rule: Rule,
        subjects: Integers,
        stop: Floats,
        *,
        obs_stop: Integers,
        cause: Integers | None = None,
        entry: Floats | None = None,
        known: Floats | None = None,
        origins: Origins | None = None,
        probes: Probes | None = None,
    ) -> Histories:
        """Return one history for each of `subjects`, which may repeat.

        Parameters
        ----------
        stop : ndarray
            The time that it survived to, or died at.
        obs_stop : ndarray
            Where its measurements end among the panel's.
        cause : ndarray, optional
            What it died of at `stop`, or -1.
        entry : ndarray, optional
            The times before and after it get a rule each, so that the integral's error
            before it cancels against the history that ends there.
        known : ndarray, optional
            The time after which its covariates are not looked at.
        """
        count = len(subjects)
        origins = origins or Origins.none(count)
        start = origins.times
        entry = start if entry is None else np.clip(entry, start, stop)
        cause = np.full(count, -1) if cause is None else cause
        spans = _Spans(subjects, start, entry, stop, cause, obs_stop, known)
        if self.spec.layout.axis.needs_quadrature:
            survival, events = self._at_nodes(spans, rule)
        else:
            survival, events = self._at_steps(spans)
        sections = (
            self._measured(spans, origins),
            survival,
            events,
            self._probed(probes),
        )

        stretches = np.empty((count, len(sections), 2), np.int64)
        for k, section in enumerate(sections):
            stretches[:, k, 0] = section.first
            stretches[:, k, 1] = np.maximum(section.stop, section.first)
        records = np.zeros(count, HISTORY)
        records["shared_row"], records["origin"] = subjects, origins.rows
        records["sites"] = (stretches[..., 1] - stretches[..., 0]).sum(axis=1)
        shared: Any = self.panel.covariates, origins.states, self.spec.forms
        table = SiteTable(
            tuple(section.sites for section in sections),
            stretches,
            *(np.require(array, requirements=["C", "W"]) for array in shared),
        )
        return Histories(records, table, len(table.sections[PROBES].time))

    @cached_property
    def _measurements(self) -> Sites:
        """The sites of all measurements, which share the panel's own arrays."""
        panel, markers = self.panel, self.spec.layout.markers
        kinds = np.array([marker.law.factor for marker in markers], np.uint8)
        return _sites(
            panel.obs_time,
            kinds[panel.obs_marker],
            panel.obs_marker,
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
        """Return survival and events in whole steps, whose sites histories share."""
        causes, died = len(self.spec.causes), spans.cause >= 0
        steps = np.arange(1.0, spans.stop.max(initial=0) + 1)
        design, rows = self.spec.baseline.design(steps), np.arange(len(steps))
        survival = self._for_each_cause(
            POISSON, steps, np.zeros(len(steps)), rows, design
        )
        events = survival._replace(
            kind=np.full_like(survival.kind, self.spec.layout.axis.event_factor)
        )
        survived = (spans.stop - died).astype(np.int64) * causes
        event = survived + np.maximum(spans.cause, 0)
        return (
            Section(survival, spans.start.astype(np.int64) * causes, survived),
            Section(events, event, event + died),
        )

    def _at_nodes(self, spans: _Spans, rule: Rule) -> tuple[Section, Section]:
        """Return survival at each history's own quadrature nodes, and exact events."""
        spec, died = self.spec, spans.cause >= 0
        owner, times, weights = self._place_nodes(spans, rule)
        owners = np.append(owner, np.flatnonzero(died))
        design = spec.hazard_design(
            self.panel,
            spans.subjects[owners],
            np.append(times, spans.stop[died]),
            None if spans.known is None else spans.known[owners],
        )
        rows = np.arange(len(owners), dtype=np.uint32)
        survival = self._for_each_cause(
            POISSON, times, np.log(weights), rows[: len(times)], design
        )
        events = _sites(
            spans.stop[died],
            np.full(died.sum(), spec.layout.axis.event_factor),
            spec.hazard_predictors.start + spans.cause[died],
            offset_row=rows[len(times) :],
            offset_design=design,
        )
        edges = np.searchsorted(owner, np.arange(len(died) + 1)) * len(spec.causes)
        return (
            Section(survival, edges[:-1], edges[1:]),
            Section(events, np.cumsum(died) - died, np.cumsum(died)),
        )

    def _for_each_cause(
        self, kind: int, times: Floats, log_weights: Floats, rows: Any, design: Floats
    ) -> Sites:
        """Return a site for each cause at each node. They share its row of design."""
        where, causes = self.spec.hazard_predictors, len(self.spec.causes)
        predictors = np.arange(where.start, where.stop, dtype=np.uint16)
        return _sites(
            np.repeat(times, causes),
            np.full(len(times) * causes, kind, np.uint8),
            np.tile(predictors, len(times)),
            known=np.repeat(log_weights, causes),
            offset_row=np.repeat(rows, causes),
            offset_design=design,
        )

    def _probed(self, probes: Probes | None) -> Section:
        counts, times, signals = probes or Probes(np.zeros(1, np.int64), np.empty(0))
        predictors = self.spec.hazard_predictors.stop + np.arange(signals)
        sites = _sites(
            np.repeat(times, signals),
            np.full(len(times) * signals, PROBE, np.uint8),
            np.tile(predictors, len(times)),
        )
        stop = np.cumsum(counts) * signals
        return Section(sites, stop - counts * signals, stop)

    def _place_nodes(
        self, spans: _Spans, rule: Rule
    ) -> tuple[Integers, Floats, Floats]:
        """Return the history, time and weight of each node of the hazard's integral.

        The rule's nodes are shared among the pieces before entry, and again among
        those after it, in proportion to their lengths.
        """
        owner, low, high = self._smooth_pieces(spans)
        start, entry, stop = spans.start[owner], spans.entry[owner], spans.stop[owner]
        ends = np.where(high <= entry * (1 + 1e-12), [start, entry], [entry, stop])
        root = 1 / rule.power
        share = (high**root - low**root) / (ends[1] ** root - ends[0] ** root)
        counts = np.ceil(rule.nodes * np.maximum(share, _LEAST_SHARE) - 1e-6)
        if counts.sum() > MAX_NODES:
            raise SizeError(
                f"The hazard's integral needs {counts.sum():,.0f} nodes, and the "
                f"limit is {MAX_NODES:,}. Use fewer subjects, visits or landmarks at a "
                "time."
            )
        piece, times, weights = gauss_legendre(
            low, high, counts.astype(np.int64), rule.power
        )
        return owner[piece], times, weights

    def _smooth_pieces(self, spans: _Spans) -> tuple[Integers, Floats, Floats]:
        """Cut each history's time at entry, and where the hazard is not smooth."""
        spec, panel = self.spec, self.panel
        subjects, start, entry, stop = spans[:4]
        everyone = np.arange(len(subjects))
        owners, cuts = [everyone, everyone], [start, stop]
        for knot in [entry] * bool(np.any(entry > start)) + [*spec.baseline.knots]:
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
        keep = np.flatnonzero((np.diff(owner) == 0) & (np.diff(cut) > 1e-12 * cut[1:]))
        return owner[keep], cut[keep], cut[keep + 1]


def _sites(time: Floats, kind: Any, predictor: Any, **columns: Any) -> Sites:
    """Return sites with a constant loading. Columns that are left out are zero."""
    count = len(time)  # untouched zeros take no memory
    zeros, first_row = np.zeros(count), np.zeros(count, np.uint32)
    defaults = Sites(
        time=time,
        kind=kind,
        predictor=predictor,
        value=zeros,
        known=zeros,
        offset_row=first_row,
        loading_row=first_row,
        offset_design=np.empty((1, 0)),
        loading_design=_CONSTANT_LOADING,
    )
    return Sites.of(*defaults._replace(**columns))
