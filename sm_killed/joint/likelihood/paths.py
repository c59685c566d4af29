"""Lay subjects out as the kernel's paths, with nodes for the cumulative hazard."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ...core.parallel import run_threads, thread_count
from ...core.tables import Floats, Integers
from ...exceptions import SizeError
from ..data.panel import Panel, ranges
from ..parameters.specification import Specification
from .kernel.entry import integrate
from .kernel.records import (
    DIED,
    DIED_IN_STEP,
    FAMILIES,
    LINK,
    PATH,
    POISSON,
    Coefficients,
    Job,
    Output,
    Streams,
)

MAX_NODES = 100_000_000
_EMPTY = np.empty(0)
_NO_CHAIN = np.empty(0, LINK)
_NO_MEMORY = np.empty((0, 2))


class Rule(NamedTuple):
    """A Gauss-Legendre rule in ``u = t ** (1 / power)``, of about `nodes` nodes.

    The substitution smooths a Weibull hazard's singularity at time 0.
    """

    nodes: int = 8
    power: int = 1

    def finer(self) -> "Rule":
        """Return the next rule to try."""
        return Rule(self.nodes * 3 // 2, self.power)


def first_rule(spec: Specification, params: Floats) -> Rule:
    """Return the coarsest rule that suits the baseline."""
    if spec.layout.discrete or spec.baseline.name != "weibull":
        return Rule()
    shape = min(params[where][1] for where in spec.baselines)
    return Rule(power=1 if shape >= 3 else int(np.clip(np.ceil(1.9 / shape), 2, 12)))


def gauss_legendre(
    low: Floats, high: Floats, counts: Integers, power: int = 1
) -> tuple[Integers, Floats, Floats]:
    """Place nodes in intervals; return each one's interval, time and weight."""
    table = _rules(1 << int(counts.max(initial=1)).bit_length())
    position, weight = table[:, ranges(counts * (counts - 1) // 2, counts)]
    interval = np.repeat(np.arange(len(low)), counts)
    start = low ** (1 / power)
    width = (high ** (1 / power) - start)[interval]
    u = start[interval] + width * position
    scaled = u ** (power - 1)
    times = np.clip(scaled * u, low[interval], high[interval])
    return interval, times, weight * width * power * scaled


@cache
def _rules(orders: int) -> Floats:
    """Return the rules on (0, 1) of each order below `orders`, end to end."""
    rules = [np.polynomial.legendre.leggauss(n) for n in range(1, orders)]
    return (np.hstack(rules) + np.array([[1.0], [0.0]])) / 2


@cache
def normals() -> Floats:
    """Return the fixed pool of normal quantiles that all draws come from."""
    from scipy.special import ndtri

    pool = np.random.default_rng(0).permutation(ndtri((np.arange(2**16) + 0.5) / 2**16))
    pool /= pool.std()
    return np.append(pool, pool[:64])


@dataclass
class Paths:
    """Paths, and the data that they point into."""

    table: Any
    data: Streams

    def __len__(self) -> int:
        return len(self.table)

    def blank_memory(self) -> Floats:
        """Return room for the stand-ins, so that a later run starts from them."""
        table = self.table
        factors = table["sites"].copy()
        if not self.data.families.any():
            factors -= table["obs_stop"] - table["obs_start"]
        table["memory"] = np.cumsum(factors) - factors
        return np.full((factors.sum() + 1, 2), -1.0)

    def integrate(
        self,
        coefficients: Coefficients,
        *,
        chain: Any = None,
        parameters: int = 0,
        tolerance: float = 1e-6,
        pairs: int = 0,
        plain: bool = False,
        least_misfit: float = 0.0,
        seed: int = 0,
        memory: Floats = _NO_MEMORY,
        mode: bool = False,
        keep: tuple[str, ...] = (),
    ) -> Output:
        """Run the kernel on threads. `keep` may name "last", "probes" and "draws"."""
        count, m = len(self.table), len(coefficients.initial_mean)
        signals = len(coefficients.loading) - len(coefficients.scale)
        signals -= len(coefficients.hazard)
        job = Job(
            tolerance,
            float(not mode),
            chain is not None,
            "probes" in keep,
            pairs,
            plain,
            least_misfit,
            seed,
            normals() if pairs else _EMPTY,
            memory,
            _NO_CHAIN if chain is None else chain,
        )
        out = Output(
            np.empty((count, 4)),
            np.zeros((count, parameters)),
            np.empty((count if "last" in keep else 0, m + 1, m)),
            np.empty((len(self.data.probe_time), signals, 3)),
            np.zeros((count, 2 * pairs, m + 2) if "draws" in keep else (1, 0, 0)),
        )
        effort = np.cumsum(self.table["sites"]) * (1 + m * m // 4 + pairs // 32)
        run_threads(
            lambda block: integrate(
                self.table, block[0], block[1], self.data, coefficients, job, out
            ),
            split_work(effort),
        )
        return out


def split_work(effort: Any) -> list[tuple[int, int]]:
    """Cut items into blocks for threads, given their cumulative effort in sites.

    A block takes a fraction of a second, so that Ctrl-C is felt.
    """
    total = effort[-1] if len(effort) else 0
    threads = thread_count()
    count = 1 if total < 3000 else threads * int(1 + total // (200_000 * threads))
    if count == 1:
        return [(0, len(effort))]
    cuts = np.searchsorted(effort, np.arange(1, count) * (total / count)).tolist()
    edges = sorted({0, *cuts, len(effort)})
    return [(edges[i], edges[i + 1]) for i in range(len(edges) - 1)]


def build_paths(
    spec: Specification,
    panel: Panel,
    rule: Rule,
    subjects: Integers,
    stop: Floats,
    *,
    obs_stop: Integers,
    cause: Integers | None = None,
    entry: Floats | None = None,
    known: Floats | None = None,
    origins: tuple[Integers, Floats] | None = None,
    probes: tuple[Integers, Floats] | None = None,
) -> Paths:
    """Return one path for each of `subjects`, which may repeat.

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
        before it cancels against the path that ends there.
    known : ndarray, optional
        The time after which its covariates are not looked at.
    origins : (index, states), optional
        A state that it starts from (see `Streams.origins`), or -1 for time 0.
    probes : (counts, times), optional
        The times at which to report its signals.
    """
    table = np.zeros(len(subjects), PATH)
    table["subject"], table["obs_stop"] = subjects, obs_stop
    table["obs_start"] = panel.obs_start[subjects]
    start, states = np.zeros(len(subjects)), np.empty((0, 0, 0))
    table["origin"] = -1
    if origins is not None and len(origins[1]):
        table["origin"], states = origins
        resumed = origins[0] >= 0
        start[resumed] = states[origins[0][resumed], 0, -1]
        summed = panel.count_obs(subjects[resumed], start[resumed])
        table["obs_start"][resumed] = np.minimum(summed, obs_stop[resumed])
    died = np.zeros(len(subjects), dtype=bool) if cause is None else cause >= 0
    table["cause"] = 0 if cause is None else np.maximum(cause, 0)

    if spec.layout.discrete:  # all paths share one node a step
        times = np.arange(1.0, stop.max(initial=0) + 1)
        weights, design = np.zeros(len(times)), spec.baseline.design(times)
        table["node_start"], table["node_stop"] = start, stop
        table["ending"] = np.where(died, DIED_IN_STEP, POISSON)
    else:
        entry = start if entry is None else np.clip(entry, start, stop)
        owner, low, high = _pieces(spec, panel, subjects, start, entry, stop, obs_stop)
        early = high <= entry[owner] * (1 + 1e-12)
        ends = np.where(
            early, [start[owner], entry[owner]], [entry[owner], stop[owner]]
        )
        root = 1 / rule.power
        share = (high**root - low**root) / (ends[1] ** root - ends[0] ** root)
        counts = np.ceil(rule.nodes * np.maximum(share, 1 / 8) - 1e-6).astype(np.int64)
        if counts.sum() > MAX_NODES:
            raise SizeError(
                f"The hazard's integral needs {counts.sum():,} nodes, and the limit is "
                f"{MAX_NODES:,}. Use fewer subjects, visits or landmarks at a time."
            )
        piece, times, weights = gauss_legendre(low, high, counts, rule.power)
        owner, weights = owner[piece], np.log(weights)
        # A death at an exact time is a last node, of weight 1.
        dead = np.flatnonzero(died)
        at = np.searchsorted(owner, dead, side="right")
        owner, times = np.insert(owner, at, dead), np.insert(times, at, stop[dead])
        weights = np.insert(weights, at, 0.0)
        design = spec.node_design(
            panel, subjects[owner], times, None if known is None else known[owner]
        )
        edges = np.searchsorted(owner, np.arange(len(subjects) + 1))
        table["node_start"], table["node_stop"] = edges[:-1], edges[1:]
        table["ending"] = np.where(died, DIED, POISSON)

    table["sites"] = table["obs_stop"] - table["obs_start"]
    table["sites"] += (table["node_stop"] - table["node_start"]) * len(spec.causes)
    if probes is not None:
        table["probe_stop"] = np.cumsum(probes[0])
        table["probe_start"] = table["probe_stop"] - probes[0]
        signals = len(spec.dynamics.signals) + len(spec.trends) + len(spec.causes)
        table["sites"] += probes[0] * signals
    families = np.array([FAMILIES[marker.family] for marker in spec.layout.markers])
    arrays: tuple[Any, ...] = (
        panel.obs_time,
        panel.obs_marker,
        panel.obs_value,
        panel.obs_extra,
        panel.obs_design,
        times,
        weights,
        design,
        _EMPTY if probes is None else probes[1],
        panel.covariates,
        states,
        families,
        spec.forms,
    )
    # One array type each, so that the kernel compiles once.
    return Paths(
        table, Streams(*(np.require(a, requirements=["C", "W"]) for a in arrays))
    )


def _pieces(
    spec: Specification,
    panel: Panel,
    subjects: Integers,
    start: Floats,
    entry: Floats,
    stop: Floats,
    obs_stop: Integers,
) -> tuple[Integers, Floats, Floats]:
    """Cut each path's time where the hazard is not smooth."""
    paths = np.arange(len(subjects))
    owners, cuts = [paths, paths], [start, stop]
    for knot in [entry] * bool(np.any(entry > start)) + [*spec.baseline.knots]:
        owners.append(paths)
        cuts.append(np.clip(knot, start, stop))
    visits = []
    if spec.dynamics.rough:
        visits.append((panel.obs_time, panel.count_obs(subjects, start), obs_stop))
    if spec.layout.varying and spec.dynamics.links:
        ends = panel.count_rows(subjects, start), panel.count_rows(subjects, stop)
        visits.append((panel.row_time, *ends))
    for times, first, last in visits:
        counts = np.maximum(last - first, 0)
        owners.append(np.repeat(paths, counts))
        cuts.append(np.minimum(times[ranges(first, counts)], stop[owners[-1]]))
    if len(cuts) == 2:
        alive = np.flatnonzero(stop > start)
        return alive, start[alive], stop[alive]
    owner, cut = np.concatenate(owners), np.concatenate(cuts)
    order = np.argsort(owner + 1j * cut, kind="stable")
    owner, cut = owner[order], cut[order]
    keep = np.flatnonzero((np.diff(owner) == 0) & (np.diff(cut) > 1e-12 * cut[1:]))
    return owner[keep], cut[keep], cut[keep + 1]
