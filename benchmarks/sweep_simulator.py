"""Simulate a design's cohort, with no code from the package.

Paths and hazards run from time 0, and a subject who dies before its entry is never
seen. Visits, entry and censoring fall on the nodes of the grid. The size of the
associations, the knots and the baselines' levels are set on a pilot cohort, so the
truth does not depend on the cohort that is fitted. A cohort that the package must
refuse, such as one with no event of some cause, is drawn again.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from sweep_designs import Design, log_uniform, stream, tagged
from sweep_hazards import Cause, Grid
from sweep_markers import Marker
from sweep_paths import ContinuousPaths, ThesisPaths

_PILOT = 400
_BATCH = 250  # subjects at a time, which bounds the memory
_FEWEST_ENTERING = 0.15  # of those born; it takes precedence over the censoring
_LOG_LEVELS = (-300, 300)  # wide enough for a marker that lies far from zero
_MOST_KNOTS = {"piecewise": 4, "spline": 2}
_EVENTS_PER_KNOT = 15
_MOST_ATTEMPTS = 1000


class Cohort(NamedTuple):
    """A simulated table, the keywords of its model's `from_formula`, and the truth.

    Attributes
    ----------
    causes : list of dict
        Each cause's "strength", its "events", and the names of its "associations".
    """

    table: pd.DataFrame
    keywords: dict
    truth: dict[str, float]
    causes: list[dict]


class Births(NamedTuple):
    """Subjects at time 0: their paths, and their entry and censoring in grid steps."""

    markers: np.ndarray
    linked: np.ndarray
    covariates: dict[str, np.ndarray]
    first: np.ndarray
    last: np.ndarray


def simulate(design: Design) -> Cohort:
    """Return a design's cohort."""
    study, rng = Study(design), stream(design.seed, "cohort")
    for _ in range(_MOST_ATTEMPTS):
        table = study.recruit(rng)
        if study.can_be_fitted(table):
            return study.describe(table)
    raise RuntimeError(f"No cohort of {design} can be fitted.")


class Study:
    """A design with its true parameters, from which cohorts are drawn."""

    def __init__(self, design: Design) -> None:
        rng = stream(design.seed, "study")
        self.design, self.grid = design, Grid.of(design)
        self.markers = [Marker(design, k) for k in range(len(design.families))]
        self.paths = (ThesisPaths if design.is_discrete else ContinuousPaths)(
            design,
            self.grid.times,
            np.array([marker.sd for marker in self.markers]),
            [marker.tag for marker in self.markers],
        )
        # Entry begins at time 0, or late, as it does when age is the time scale.
        opens = rng.choice([0, rng.uniform(0.1, 0.5)])
        window = np.array([opens, opens + rng.uniform(0.15, 0.35)]) * design.entry
        self.entry_window = (window * self.grid.steps).round()
        self.first_entry = self.entry_window[0] * self.grid.step
        self.dropout = rng.uniform(0, design.censoring)
        self.inspection_gap = design.horizon / log_uniform(rng, 5, 50)
        self.causes = [
            Cause(design, index, self.grid, self.first_entry)
            for index in range(design.causes)
        ]
        pilot = self._bear(rng, _PILOT)
        self._set_associations(rng, pilot)
        self._set_levels(pilot)
        self.knots = np.empty(0)
        if design.baseline in _MOST_KNOTS:
            self._set_knots(rng, pilot)
            self._set_levels(pilot)

    def recruit(self, rng: np.random.Generator) -> pd.DataFrame:
        """Return the table of the first subjects who live to their entry."""
        tables, wanted = [], self.design.subjects
        while wanted:
            born = _BATCH if self.design.entry else min(wanted, _BATCH)
            table = self._observe(rng, self._bear(rng, born))
            order = pd.factorize(table["id"])[0]
            table["id"] = self.design.subjects - wanted + order
            tables.append(table[order < wanted])
            wanted -= tables[-1]["id"].nunique()
        return pd.concat(tables, ignore_index=True)

    def can_be_fitted(self, table: pd.DataFrame) -> bool:
        """Tell whether a table has events, markers that vary, and room for knots."""
        measured = table.dropna(subset=[marker.name for marker in self.markers])
        trend = measured[["t", "arm"][: 1 + self.design.covariates]].assign(constant=1)
        first, last = table["entry"].min(), table["life"].max()
        return (
            all((table["status"] == cause.label).any() for cause in self.causes)
            and all(
                _has_full_rank(trend.assign(marker=measured[marker.name]))
                for marker in self.markers
            )
            and all(first < knot < last for knot in self.knots)
            # A spline is level before the first entry in the table.
            and (self.design.baseline != "spline" or first == self.first_entry)
        )

    def describe(self, table: pd.DataFrame) -> Cohort:
        """Return a table with its model and the truth."""
        truth, causes = dict(self.paths.truth), []
        for marker in self.markers:
            truth |= marker.truth
        statuses = table.drop_duplicates("id")["status"]
        for cause in self.causes:
            names = [
                tagged(
                    f"association.{name}",
                    None if k is None else self.markers[k].tag,
                    cause.tag,
                )
                for name, k in self.paths.links
            ]
            truth |= cause.truth(table["life"].max())
            truth |= zip(names, cause.associations, strict=True)
            events = int((statuses == cause.label).sum())
            causes.append(
                {"strength": cause.strength, "events": events, "associations": names}
            )
        truth = {name: float(value) for name, value in truth.items()}
        return Cohort(table, self._keywords(), truth, causes)

    def _keywords(self) -> dict:
        design = self.design
        keywords = {
            "formula": [marker.formula for marker in self.markers],
            "subject": "id",
            "time": "t",
            "event": "died",
            "baseline": design.baseline,
        }
        if design.intervals:
            keywords["bounds"] = ["last_alive", "life"]
        else:
            keywords["duration"] = "life"
        if design.causes > 1:
            keywords |= {"event": "status", "causes": [c.label for c in self.causes]}
        if design.entry:
            keywords["entry"] = "entry"
        if design.covariates:
            keywords["hazard"] = "arm + age"
        if design.baseline in _MOST_KNOTS:
            keywords["knots"] = self.knots.tolist()
        if design.is_discrete:
            return keywords | {"initial": design.initial}
        for keyword in ("exposure", "trials"):
            columns = [marker.columns.get(keyword) for marker in self.markers]
            if any(columns):
                keywords[keyword] = columns
        return keywords | {
            "family": list(design.families),
            "process": list(design.process),
            "association": list(design.association),
            "shared": design.shared,
        }

    def _set_associations(self, rng: np.random.Generator, pilot: Births) -> None:
        """Give each cause its strength, in a random direction among the signals.

        A signal's SD is that between subjects, pooled over time, as if no one died.
        """
        centered = pilot.linked - pilot.linked.mean(axis=1, keepdims=True)
        flat = centered.reshape(len(centered), -1)
        cov = flat @ flat.T / flat.shape[1]
        for cause in self.causes:
            weights = rng.normal(size=len(cov)) / np.sqrt(np.diag(cov))
            if self.design.is_discrete:  # the sign is in the marker's loading
                weights = np.abs(weights)
            sd = np.sqrt(weights @ cov @ weights)
            cause.associations = cause.strength * weights / sd

    def _set_levels(self, pilot: Births) -> None:
        """Give the causes like shares of the events, and all of them the censoring."""
        edges = np.array([pilot.first, pilot.last])
        subjects, times = np.arange(_PILOT), self.grid.edges[edges]
        hazards = np.array(
            [
                cause.cumulative(pilot.linked, pilot.covariates)[subjects, edges]
                for cause in self.causes
            ]
        )
        constant = sum(cause.constant for cause in self.causes) * times
        levels = [_log_level(own, constant, self.design.censoring) for own in hazards]
        total = np.tensordot(np.exp(levels), hazards, 1)
        shift = _log_level(total, constant, self.design.censoring)
        for cause, level in zip(self.causes, levels, strict=True):
            cause.log_level = level + shift

    def _set_knots(self, rng: np.random.Generator, pilot: Births) -> None:
        """Put knots on the grid's edges, at quantiles of the pilot's events."""
        design = self.design
        events = design.subjects * (1 - design.censoring) / design.causes
        count = int(
            np.clip(events // _EVENTS_PER_KNOT, 1, _MOST_KNOTS[design.baseline])
        )
        deaths = self._observe(rng, pilot).drop_duplicates("id").query("died")["life"]
        if deaths.empty:
            return
        quantiles = deaths.quantile(np.arange(1, count + 1) / (count + 1)).to_numpy()
        nodes = np.floor(quantiles / self.grid.step)
        # Each piece holds at least one whole step at risk.
        nodes = nodes.clip(self.entry_window[0] + 1, self.grid.steps - 1)
        self.knots = (np.unique(nodes) + 0.5) * self.grid.step
        for cause in self.causes:
            cause.knots = self.knots

    def _bear(self, rng: np.random.Generator, n: int) -> Births:
        """Draw subjects at time 0."""
        markers, linked = self.paths.draw(rng, n)
        covariates = {"arm": rng.permutation(n) % 2, "age": rng.normal(60, 10, n)}
        arm = covariates["arm"][:, None]
        for signal, (name, k) in zip(linked, self.paths.links, strict=True):
            if k is not None:
                signal += self.markers[k].trend_at(self.grid.times, arm, name)
        # A fifth of the subjects enter as the study opens.
        opens, closes = self.entry_window
        wait = rng.uniform(-0.25, 1, n).clip(0)
        first = np.ceil(opens + wait * (closes - opens)).astype(int)
        early = rng.integers(first, self.grid.steps) + 1
        last = np.where(rng.random(n) < self.dropout, early, self.grid.steps)
        return Births(markers, linked, covariates, first, last)

    def _plan_visits(self, rng: np.random.Generator, first):
        """Return the nodes of the subjects' planned visits, in order."""
        steps, visits = self.grid.steps, self.design.visits
        if self.design.regular:
            return first[:, None] + np.arange(visits) * steps // visits
        shares = np.sort(rng.random((len(first), visits)), axis=1)
        if visits == 1:
            shares /= 3  # early, so that most live to be measured
        else:
            shares[:, 0] = 0
        return first[:, None] + (shares * (steps - first[:, None])).astype(int)

    def _observe(self, rng: np.random.Generator, births: Births) -> pd.DataFrame:
        """Return a row for each visit of those who live to their entry."""
        grid = self.grid
        by_cause = np.array(
            [c.draw_times(rng, births.linked, births.covariates) for c in self.causes]
        )
        death, entry = by_cause.min(axis=0), births.first * grid.step
        censoring = births.last * grid.step
        died, life = death <= censoring, np.minimum(death, censoring)
        labels = np.array([cause.label for cause in self.causes])
        nodes = self._plan_visits(rng, births.first)
        planned = grid.times[0] + nodes * grid.step
        subjects = {
            "entry": entry,
            "life": life,
            "died": died,
            "status": np.where(died, labels[by_cause.argmin(axis=0)], "censored"),
            **births.covariates,
        }
        if self.design.intervals:
            before, after = self._inspect(rng, life, planned)
            subjects["last_alive"] = np.where(died, np.maximum(before, entry), life)
            subjects["life"] = np.minimum(after, censoring)

        is_measured = (planned <= life[:, None]) & (np.diff(nodes, prepend=-1) > 0)
        has_row = is_measured.copy()
        has_row[:, 0] = True  # a subject who is never measured has an empty row
        who, visit = np.nonzero(has_row & (death > entry)[:, None])
        is_measured, t = is_measured[who, visit], planned[who, visit]
        columns = {"id": who, "t": np.where(is_measured, t, entry[who] + grid.times[0])}
        columns |= {name: values[who] for name, values in subjects.items()}
        for marker, paths in zip(self.markers, births.markers, strict=True):
            trend = marker.trend_at(t, columns["arm"])
            columns |= marker.measure(rng, trend + paths[who, nodes[who, visit]])
            columns[marker.name] = np.where(is_measured, columns[marker.name], np.nan)
        return pd.DataFrame(columns)

    def _inspect(self, rng: np.random.Generator, life, planned):
        """Return the inspections before and after each life's end, visits included."""
        gap = self.inspection_gap
        before = life - (life - rng.uniform(0, gap, len(life))) % gap
        is_past = planned <= life[:, None]
        last_visit = np.where(is_past, planned, 0).max(axis=1)
        next_visit = np.where(is_past, np.inf, planned).min(axis=1)
        return np.maximum(before, last_visit), np.minimum(before + gap, next_visit)


def _log_level(hazards, constant, censoring: float) -> float:
    """Return the log level that censors a share of those who enter.

    `hazards` and the Makeham `constant` are cumulative, to entry and to censoring.
    """

    def room(log_level: float) -> float:
        entered, censored = np.exp(-np.exp(log_level) * hazards - constant).mean(axis=1)
        return min(censored - censoring * entered, entered - _FEWEST_ENTERING)

    return brentq(room, *_LOG_LEVELS, xtol=1e-3)


def _has_full_rank(columns: pd.DataFrame) -> bool:
    values = columns.to_numpy(float)
    norms = np.linalg.norm(values, axis=0)
    return norms.all() and np.linalg.matrix_rank(values / norms, 1e-8) == len(norms)
