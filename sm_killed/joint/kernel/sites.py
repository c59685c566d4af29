"""Read one history from the table of sites, and pass its derivatives back."""

from typing import Any

import numpy as np

from ...core.tables import Floats, Integers
from .compiling import clear, helper, inlined
from .factors import GAUSSIAN, is_approximated, prepare
from .moving import BACKWARD, FORWARD, find_link
from .quads import quads
from .records import (
    ENTRY,
    OUTLINE,
    SITE,
    TRANSITION,
    Coefficients,
    Ledger,
    SiteTable,
    Work,
    padded_width,
    scratch_array,
)
from .survey import LINEAR
from .transitions import FORMS, fill_forms


def allocate(n: int, c: Coefficients) -> tuple[Work, Ledger]:
    """Return scratch space for histories of up to `n` sites."""
    m, n = len(c.initial_mean), max(n, 1)
    w, steps = padded_width(m), n + 1 if len(c.rates) else 2
    work = Work(
        outline=scratch_array(1, OUTLINE),
        entries=scratch_array(2 * m * m, ENTRY),
        sites=scratch_array(n, SITE),
        approximated=scratch_array(n, np.uint32),
        loadings=scratch_array((n, w)),
        means=scratch_array((n + 1, w)),
        covs=scratch_array((n + 1, m, w)),
        cross=scratch_array((n, w)),
        moves=scratch_array((steps, 2, m, w)),
        score_cov=scratch_array((m, w)),
        by_start=scratch_array((m + 1, w)),
        by_loading=scratch_array((n, w)),
        by_moves=scratch_array((steps, 2, m, w)),
    )
    ledger = Ledger(
        loading=scratch_array((*c.loading.shape[:2], w)),
        needs_state=scratch_array(len(c.scale), bool),
        times=scratch_array(n),
        serials=scratch_array(n, np.uint32),
        positions=scratch_array(n, np.uint32),
        forms=scratch_array((steps, 2, 1 + FORMS * len(c.rates))),
        shifts=scratch_array(len(c.scale)),
        latest=scratch_array((len(c.scale), 2), np.int64),
    )
    return work, ledger


@inlined
def _start(history: Any, table: SiteTable, c: Coefficients, work: Work) -> float:
    """Set the state's first mean and covariance; return their time."""
    m, origin = len(c.initial_mean), history.origin
    for i in range(m):
        work.means[0, i] = (
            c.initial_mean[i] if origin < 0 else table.origins[origin, 0, i]
        )
        for j in range(m):
            work.covs[0, i, j] = (
                c.initial_cov[i, j] if origin < 0 else table.origins[origin, i + 1, j]
            )
    return 0.0 if origin < 0 else table.origins[origin, 0, m]


@inlined
def cell(column: Any, row: int) -> Any:
    """Return a row's entry in a column, which may have one for all rows."""
    return column[row if len(column) > 1 else 0]


@inlined
def _merge(stretches: Integers, table: SiteTable, ledger: Ledger) -> int:
    """Find each site's position in order of time; return their number.

    Each section is merged in from the back, so that it works in place.
    """
    times, serials, n = ledger.times, ledger.serials, 0
    for section in range(len(stretches)):
        sites = table.sections[section]
        first, stop = stretches[section, 0], stretches[section, 1]
        earlier, waiting = n, (stop - first) * sites.copies
        total = n + waiting
        for row in range(stop - 1, first - 1, -1):
            time = sites.time[row]
            while earlier and times[earlier - 1] > time:
                earlier -= 1
                here, there = earlier, earlier + waiting
                times[there], serials[there] = times[here], serials[here]
            left = waiting - sites.copies
            while waiting > left:
                waiting -= 1
                there = earlier + waiting
                times[there], serials[there] = time, n + waiting
        n = total
    for s in range(n):
        ledger.positions[serials[s]] = s
    return n


@inlined
def _put_gaussian_first(stretches: Integers, table: SiteTable, ledger: Ledger) -> int:
    """Find each site's position in a static model; return their number."""
    n = 0
    for turn in range(2):
        serial = 0
        for section in range(len(stretches)):
            sites = table.sections[section]
            copies = sites.copies
            for row in range(stretches[section, 0], stretches[section, 1]):
                if (cell(sites.kind, row) == GAUSSIAN) == (turn == 0):
                    for copy in range(copies):
                        ledger.positions[serial + copy] = n
                        ledger.times[n] = sites.time[row]
                        n += 1
                serial += copies
    return n


@inlined
def _combine(weights: Floats, rows: Any, out: Any) -> None:
    """Set ``out = weights @ rows[:len(weights)]``, in quads."""
    for q in range(len(out)):
        out[q] = weights[0] * rows[0, q]
        for j in range(1, len(weights)):
            out[q] += weights[j] * rows[j, q]


@inlined
def _fill(
    stretches: Integers, table: SiteTable, c: Coefficients, work: Work, ledger: Ledger
) -> None:
    """Give each site its factor, its offset and its loading.

    A predictor's sites share a loading for as long as their row of design is the same,
    unless transitions are to be folded in.
    """
    serial, loadings, latest = 0, 0, ledger.latest
    is_static = work.outline[0].is_static
    for section in range(len(stretches)):
        sites = table.sections[section]
        for k in range(len(latest)):
            latest[k, 0] = -1
        for row in range(stretches[section, 0], stretches[section, 1]):
            x = sites.offset_design[cell(sites.offset_row, row)]
            loading_row = cell(sites.loading_row, row)
            for copy in range(sites.copies):
                s = ledger.positions[serial]
                predictor = cell(sites.predictor, row) + copy
                serial += 1
                site = work.sites[s]
                site.section = section
                site.source = row * sites.copies + copy
                site.kind, site.value = cell(sites.kind, row), cell(sites.value, row)
                offset = ledger.shifts[predictor]
                for j in range(len(x)):
                    offset += x[j] * c.offset[predictor, j]
                site.offset = offset
                prepare(site, cell(sites.known, row), c.scale[predictor])
                site.needs_state = ledger.needs_state[predictor]
                if is_static or latest[predictor, 0] != loading_row:
                    latest[predictor, 0], latest[predictor, 1] = loading_row, loadings
                    z = sites.loading_design[loading_row]
                    rows = quads(ledger.loading[predictor])
                    _combine(z, rows, quads(work.loadings[loadings]))
                    loadings += 1
                site.loading = latest[predictor, 1]


@inlined
def _move_row(work: Work, gap: float, backward: bool, row: Floats) -> None:
    """Apply a static model's transition over a gap, or its transpose, to a row."""
    for turn in range(work.outline[0].links):
        i, k, form = find_link(work, turn, backward)
        row[i] += (gap if form == LINEAR else 0.5 * gap * gap) * row[k]


@inlined
def _fold(n: int, start: float, work: Work, ledger: Ledger) -> None:
    """Make each site load on the first state, and leave in `times` the gap from it."""
    for s in range(n):
        site, gap = work.sites[s], max(ledger.times[s] - start, 0.0)
        site.step, ledger.times[s], loading = 0, gap, work.loadings[site.loading]
        _move_row(work, gap, BACKWARD, loading)


@inlined
def _connect(n: int, now: float, rates: Floats, work: Work, ledger: Ledger) -> int:
    """Find the transition that leads to each site; return how many differ.

    With no rates, time runs in whole steps, and every step has a site.
    """
    steps, last_gap = 0, -1.0
    for s in range(n):
        gap, now = ledger.times[s] - now, ledger.times[s]
        if gap > 0 and (not steps or (gap != last_gap and len(rates))):
            steps, last_gap = steps + 1, gap
            move, of_gap = work.moves[steps], ledger.forms[steps]
            fill_forms(of_gap, gap, rates)
            clear(move, len(move))
            for k in range(work.outline[0].entries):
                entry = work.entries[k]
                value = entry.coefficient * of_gap[0, entry.form]
                move[entry.layer, entry.row, entry.column] = value
        work.sites[s].step = steps if gap > 0 else 0
    return steps


@helper
def lay_out(
    h: int, history: Any, table: SiteTable, c: Coefficients, work: Work, ledger: Ledger
) -> tuple[int, ...]:
    """Read history `h`; count its sites, non-Gaussian factors and transitions."""
    for predictor in range(len(c.scale)):
        shift = 0.0
        for j in range(c.shift.shape[1]):
            shift += table.shared_design[history.shared_row, j] * c.shift[predictor, j]
        ledger.shifts[predictor] = shift
    outline, stretches, steps = work.outline[0], table.stretches[h], 0
    if outline.is_static:
        n = _put_gaussian_first(stretches, table, ledger)
    else:
        n = _merge(stretches, table, ledger)
    _fill(stretches, table, c, work, ledger)
    start = _start(history, table, c, work)
    if outline.is_static:
        _fold(n, start, work, ledger)
    else:
        steps = _connect(n, start, c.rates, work, ledger)
    factors = settled = 0
    for s in range(n):
        work.approximated[factors] = s
        factors += is_approximated(work.sites[s].kind)
        settled += settled == s and work.sites[s].kind == GAUSSIAN
    outline.settled = settled
    return n, factors, steps


@inlined
def _pass_back_states(
    steps: int, work: Work, ledger: Ledger, gradient: Coefficients
) -> None:
    """Add the derivatives by the first state's law, and by the moves."""
    m = len(gradient.initial_mean)
    for i in range(m):
        gradient.initial_mean[i] = work.by_start[m, i]
        for j in range(m):
            gradient.initial_cov[i, j] = work.by_start[i, j]
    for k in range(work.outline[0].entries):
        entry = work.entries[k]
        if not entry.varies:
            continue
        by_coefficient = by_rate = 0.0
        for step in range(1, steps + 1):
            by_entry = work.by_moves[step, entry.layer, entry.row, entry.column]
            by_coefficient += by_entry * ledger.forms[step, 0, entry.form]
            by_rate += by_entry * ledger.forms[step, 1, entry.form]
        out = gradient.transition if entry.layer == TRANSITION else gradient.state_cov
        out[entry.row, entry.column] = by_coefficient
        if entry.form > FORMS:  # of a rate other than zero
            gradient.rates[(entry.form - 1) // FORMS] += by_rate * entry.coefficient


@inlined
def _pass_back_loading(
    s: int, z: Floats, work: Work, ledger: Ledger, gradient: Floats
) -> None:
    """Add the derivatives by one predictor's loadings, through those of site `s`."""
    by_loading = work.by_loading[work.sites[s].loading]
    if work.outline[0].is_static:
        _move_row(work, ledger.times[s], FORWARD, by_loading)
    for j in range(len(z)):
        for i in range(gradient.shape[1]):
            gradient[j, i] += z[j] * by_loading[i]


@helper
def pass_back(
    h: int,
    history: Any,
    steps: int,
    table: SiteTable,
    work: Work,
    ledger: Ledger,
    gradient: Coefficients,
) -> None:
    """Turn the work's derivatives into those by the coefficients, which start at 0."""
    _pass_back_states(steps, work, ledger, gradient)
    stretches, by_shift, serial = table.stretches[h], ledger.shifts, 0
    for predictor in range(len(by_shift)):
        by_shift[predictor] = 0.0
    loadings = 0
    for section in range(len(stretches)):
        sites = table.sections[section]
        for row in range(stretches[section, 0], stretches[section, 1]):
            x = sites.offset_design[cell(sites.offset_row, row)]
            for copy in range(sites.copies):
                s = ledger.positions[serial]
                predictor = cell(sites.predictor, row) + copy
                serial += 1
                site = work.sites[s]
                by_offset = site.by_offset
                by_shift[predictor] += by_offset
                gradient.scale[predictor] += site.by_scale
                for j in range(len(x)):
                    gradient.offset[predictor, j] += by_offset * x[j]
                if site.loading == loadings:  # the first site to have it
                    loadings += 1
                    if site.needs_state:
                        z = sites.loading_design[cell(sites.loading_row, row)]
                        out = gradient.loading[predictor]
                        _pass_back_loading(s, z, work, ledger, out)
    for predictor in range(len(by_shift)):
        for j in range(gradient.shift.shape[1]):
            shared = table.shared_design[history.shared_row, j]
            gradient.shift[predictor, j] += by_shift[predictor] * shared
