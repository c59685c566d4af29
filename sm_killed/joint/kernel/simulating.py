"""Draw each history's states, its signals, and the first of its competing events."""

import math
from typing import Any

import numpy as np

from ...core.parallel import compiled
from ...core.tables import Floats
from .compiling import dot, helper, square_root
from .forecasting import MOST_LOG_HAZARD
from .linking import EntryCompiler
from .records import Coefficients, Ledger, SiteTable, Work
from .references import refer
from .sites import cell, lay_out
from .survey import survey


@helper
def _draw(mean: Floats, root: Floats, rng: Any, out: Floats) -> None:
    """Draw from a Gaussian law with a lower triangular root. `mean` is used up."""
    for j in range(len(mean)):
        shock = rng.standard_normal() if root[j, j] else 0.0
        for i in range(j, len(mean)):
            mean[i] += root[i, j] * shock
        out[j] = mean[j]


@helper
def _pick(hazards: Floats, total: float, rng: Any) -> int:
    """Pick one of some hazards, in proportion."""
    place, left = len(hazards) - 1, rng.random() * total
    while place and left > hazards[place]:
        left -= hazards[place]
        place -= 1
    return place


@compiled(pipeline_class=EntryCompiler)
def simulate_histories(
    histories: Any,
    table: SiteTable,
    c: Coefficients,
    work: Work,
    ledger: Ledger,
    observed: int,
    at_risk: int,
    background: Floats,
    rng: Any,
    signals: Floats,
    events: Floats,
    states: Floats,
) -> None:
    """Simulate each history, to its end whether or not it has an event.

    Parameters
    ----------
    work, ledger
        From `sites.allocate`.
    observed, at_risk : int
        Two sections of the table. The sites of the second are Poisson processes, each
        over a stretch of time whose log is its `known`. The copies of a row
        compete.
    background : (competitors,)
        A constant added to each one's hazard.
    signals : (sites of `observed`,)
        Filled with their signals.
    events : (histories, 2)
        Where there is an event, filled with which competitor had the first, and the
        time at risk before it.
    states : (histories, m)
        Filled with the last states.
    """
    m, log_widths = len(c.initial_mean), table.sections[at_risk].known
    root, mean, hazards = np.empty((m, m)), np.empty(m), np.empty(len(background))
    of_table, of_c, room = refer(table), refer(c), (refer(work), refer(ledger))
    survey(table.forms, of_c, of_c, np.False_, *room)
    for h in range(len(histories)):
        n, _, _ = lay_out(h, histories[h], of_table, of_c, *room)
        # The event comes when the cumulative hazard has used up this allowance.
        allowance, elapsed, competitor = rng.standard_exponential(), 0.0, 0
        state, rooted, width = states[h], 0, 0.0
        square_root(work.covs[0], root)
        _draw(work.means[0, :m], root, rng, state)
        for s in range(n):
            site = work.sites[s]
            if site.step:
                if site.step != rooted:
                    square_root(work.moves[site.step, 1], root)
                    rooted = site.step
                for i in range(m):
                    mean[i] = dot(state, work.moves[site.step, 0, i])
                _draw(mean, root, rng, state)
            signal = site.offset + dot(state, work.loadings[site.loading])
            if site.section == observed:
                signals[site.source] = signal
            if site.section != at_risk or allowance < 0:
                continue
            if competitor == 0:
                width = math.exp(cell(log_widths, site.source // len(hazards)))
            hazards[competitor] = math.exp(min(signal, MOST_LOG_HAZARD))
            hazards[competitor] += background[competitor] * width
            competitor += 1
            if competitor == len(hazards):  # all have had their turn
                competitor, total = 0, 0.0
                for k in range(len(hazards)):
                    total += hazards[k]
                if total > allowance:
                    events[h, 0] = _pick(hazards, total, rng)
                    events[h, 1] = elapsed + width * allowance / total
                allowance, elapsed = allowance - total, elapsed + width
