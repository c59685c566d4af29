"""The rank correlation of the filtered state with remaining life (thesis, section 7.3).

With no association, a subject's filtered state is as likely to be its own mirror image,
whatever its lifespan, visits and censoring. So the null flips the sign of each
subject's whole path of centered ranks, and keeps everything else.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from ...core.kaplan_meier import kaplan_meier
from ...core.parallel import Seed, run_tasks, seeds
from ...core.tables import Booleans, Floats
from ..parameters.dynamics import ASSOCIATION, tagged
from ..predict.posterior import Posterior
from .landmarks import MarkersAlone, states_at
from .process import ProcessTest, choose_times, time_index

_FLIPS = 2**22  # signs in a task


def test_association(
    posterior: Posterior,
    times: Floats | None,
    draws: int,
    alpha: float,
    standardize: bool,
    rng: Seed,
    **workers: Any,
) -> ProcessTest:
    """Return the test; `Checks.test_association` describes the arguments."""
    panel, layout = posterior.panel, posterior.spec.layout
    known, signals = panel.known, _signals(posterior)
    if times is None:
        times = choose_times(known, layout.axis)
    ends = (known.lower + known.duration) / 2
    alone = MarkersAlone(posterior.spec, posterior.params, panel)
    products, rows = [], []
    for time in times:
        who = np.flatnonzero((known.entry <= time) & (time < ends))
        adjust = _adjustment(panel.covariates[who])
        if len(who) < adjust.shape[1] + 2:
            continue
        at = np.full(len(who), time)
        # Continuous time can leap to the landmark; whole steps are taken one by one.
        states, _ = states_at(
            alone, who, at, panel.count_obs(who, at), at if layout.axis.step else 0 * at
        )
        for name, (loading, cause) in signals.items():
            ranks = rankdata(states @ loading)
            lives = survival_scores(ends[who], known.cause[who] == cause)
            pair = np.array([ranks / len(who), lives])
            pair -= pair @ adjust @ adjust.T
            if np.abs(pair.prod(axis=0)).max() > 1e-9:
                products.append(np.zeros(len(panel)))
                products[-1][panel.rank[who]] = pair.prod(axis=0) / np.prod(
                    np.linalg.norm(pair, axis=1)
                )
                rows.append((name, time, len(who), products[-1].sum()))
    if not rows:
        raise ValueError(
            "There is no time at which several subjects are at risk, differ in their "
            "markers, and have events to come. Check times=."
        )

    table = pd.DataFrame(rows, columns=["signal", "time", "at_risk", "correlation"])
    order = np.argsort(pd.factorize(table["signal"])[0], kind="stable")
    table, terms = table.iloc[order], np.array(products)[order]
    index = time_index(table.pop("time").to_numpy(), layout.time, layout.axis)
    names = table.pop("signal").rename("association")
    if len(signals) > 1:
        index = pd.MultiIndex.from_arrays([names, index])
    if standardize:
        terms /= np.linalg.norm(terms, axis=1, keepdims=True)
    blocks = np.array_split(
        np.arange(draws), min(1 + draws * len(panel) // _FLIPS, draws)
    )
    null = run_tasks(
        partial(_flip, terms),
        list(zip(map(len, blocks), seeds(rng, len(blocks)), strict=True)),
        description="Null paths",
        **workers,
    )
    return ProcessTest(
        "Association test",
        "Standardized rank correlation" if standardize else "Rank correlation",
        pd.Series(terms.sum(axis=1), index),
        pd.DataFrame(np.hstack(null), index),
        table.set_axis(index),
        alpha,
        standardize,
    )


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
        params[i] += 0.01 * spec.parameters[i].size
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
    return axes[:, lengths > 1e-8]


def _flip(terms: Floats, task: tuple[int, int]) -> Floats:
    count, seed = task
    signs = np.random.default_rng(seed).integers(
        2, size=(terms.shape[1], count), dtype=bool
    )
    return terms @ (2.0 * signs - 1)
