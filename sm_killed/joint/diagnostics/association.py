"""The rank correlation of the filtered state with remaining life (thesis, section 7.3).

With no association, a subject's filtered state is as likely to be its own mirror image,
whatever its lifespan, visits and censoring. So the null flips the sign of each
subject's whole path of centered ranks, and keeps everything else.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from ...core.kaplan_meier import kaplan_meier
from ...core.parallel import Seed, run_tasks, seeds
from ...core.tables import Booleans, Floats
from ..parameters.dynamics import ASSOCIATION, tagged
from ..predict.posterior import Posterior
from .at_risk import choose_times, time_index
from .forecasts import MarkersAlone, states_at
from .process import ProcessTest, check_draws

_FLIPS = 2**22  # signs in a task
_NUDGE = 0.01  # of an association's size, to see which loadings it moves
# Of ranks, and of scaled covariates, which are at most 1: less is rounding error.
_LEAST_PRODUCT, _LEAST_SINGULAR_VALUE = 1e-9, 1e-8


class _Correlation(NamedTuple):
    """A rank correlation at one time, as the sum of one term a subject."""

    signal: str
    time: float
    at_risk: int
    terms: Floats


def test_association(
    posterior: Posterior,
    times: Floats | None,
    draws: int,
    alpha: float,
    standardize: bool,
    rng: Seed,
    **workers: Any,
) -> ProcessTest:
    """Return the test; `KilledResults.test_association` describes the arguments."""
    check_draws(draws, alpha)
    layout, signals = posterior.spec.layout, _signals(posterior)
    if times is None:
        times = choose_times(posterior.panel.known, layout.axis)
    found = list(_correlations(posterior, signals, times))
    if not found:
        raise ValueError(
            "There is no time at which several subjects are at risk, differ in their "
            "markers, and have events to come. Check times=."
        )
    order = list(dict.fromkeys(correlation.signal for correlation in found))
    found.sort(key=lambda correlation: order.index(correlation.signal))
    names, at, at_risk, terms = map(np.array, zip(*found, strict=True))
    index = time_index(at, layout.time, layout.axis)
    if len(signals) > 1:
        index = pd.MultiIndex.from_arrays([pd.Index(names, name="association"), index])
    table = pd.DataFrame({"at_risk": at_risk, "correlation": terms.sum(axis=1)}, index)
    if standardize:
        terms /= np.linalg.norm(terms, axis=1, keepdims=True)
    return ProcessTest(
        "Association test",
        "Standardized rank correlation" if standardize else "Rank correlation",
        pd.Series(terms.sum(axis=1), index),
        pd.DataFrame(_null_paths(terms, int(draws), rng, workers), index),
        table,
        alpha,
        standardize,
    )


def _correlations(
    posterior: Posterior, signals: dict[str, tuple[Floats, int]], times: Floats
) -> Iterator[_Correlation]:
    """Yield each signal's partial correlation with life, at each time that has one."""
    panel, known = posterior.panel, posterior.panel.known
    ends = (known.lower + known.duration) / 2
    alone = MarkersAlone(posterior.spec, posterior.params, panel)
    for time in times:
        who = np.flatnonzero((known.entry <= time) & (time < ends))
        adjust = _adjustment(panel.covariates[who])
        if len(who) < adjust.shape[1] + 2:
            continue
        at = np.full(len(who), time)
        # Continuous time can leap to the landmark; whole steps are taken one by one.
        alive = at if panel.layout.axis.step else np.zeros(len(who))
        states, _ = states_at(alone, who, at, panel.count_obs(who, at), alive)
        for name, (loading, cause) in signals.items():
            ranks = rankdata(states @ loading)
            lives = survival_scores(ends[who], known.cause[who] == cause)
            pair = np.array([ranks / len(who), lives])
            pair -= pair @ adjust @ adjust.T
            products = pair.prod(axis=0)
            if np.abs(products).max() > _LEAST_PRODUCT:
                terms = np.zeros(len(panel))
                terms[panel.rank[who]] = products / np.linalg.norm(pair, axis=1).prod()
                yield _Correlation(name, time, len(who), terms)


def _null_paths(
    terms: Floats, draws: int, rng: Seed, workers: dict[str, Any]
) -> Floats:
    """Return sums of the subjects' terms with random signs, as (times, draws)."""
    tasks = min(1 + draws * terms.shape[1] // _FLIPS, draws)
    counts = [len(block) for block in np.array_split(np.arange(draws), tasks)]
    paths = run_tasks(
        partial(_flip, terms),
        list(zip(counts, seeds(rng, tasks), strict=True)),
        description="Null paths",
        **workers,
    )
    return np.hstack(paths)


def survival_scores(ends: Floats, died: Booleans) -> Floats:
    """Return Peto and Peto's scores: with no censoring, the centered ranks of life."""
    curve = kaplan_meier(ends, died)
    own = curve.position
    return 1 - curve.survival[own] - died * curve.survival_before[own]


def _signals(posterior: Posterior) -> dict[str, tuple[Floats, int]]:
    """Return the part of the state that each association multiplies, and its cause."""
    spec = posterior.spec
    fitted, signals = posterior.hazard_loadings, {}
    for i in spec.associations:
        params = posterior.params.copy()
        params[i] += _NUDGE * spec.parameters[i].size
        change = spec.hazard_loadings(spec.coefficients(params)) - fitted
        cause = int(np.abs(change).sum(axis=1).argmax())
        signals[spec.names[i].removeprefix(ASSOCIATION)] = change[cause], cause
    return signals or {
        tagged("hazard", label): (fitted[k], k) for k, label in enumerate(spec.causes)
    }


def _adjustment(covariates: Floats) -> Floats:
    """Return an orthonormal basis for a constant and the hazard's covariates."""
    shifted = covariates - covariates[:1]
    scaled = shifted / np.maximum(np.abs(shifted).max(axis=0, initial=0), 1e-300)
    design = np.column_stack([np.ones(len(scaled)), scaled])
    axes, lengths, _ = np.linalg.svd(design, full_matrices=False)
    return axes[:, lengths > _LEAST_SINGULAR_VALUE]


def _flip(terms: Floats, task: tuple[int, int]) -> Floats:
    count, seed = task
    signs = np.random.default_rng(seed).integers(
        2, size=(terms.shape[1], count), dtype=bool
    )
    return terms @ (2.0 * signs - 1)
