"""Read one history from the table of sites, and pass its derivatives back."""

from typing import Any

import numpy as np

from ...core.tables import Floats, Integers
from .compiling import add, helper, inlined
from .factors import is_approximated, prepare
from .records import SITE, Coefficients, Ledger, SiteTable, Work, scratch_array
from .transitions import FORMS, fill_forms


def allocate(n: int, c: Coefficients) -> tuple[Work, Ledger]:
    """Return scratch space for histories of up to `n` sites."""
    m, n = len(c.initial_mean), max(n, 1)
    steps = n + 1 if len(c.rates) else 2
    # Positions are unsigned, which spares numba a test for counting from the end.
    work = Work(
        sites=scratch_array(n, SITE),
        approximated=scratch_array(n, np.uint32),
        loadings=scratch_array((n, m)),
        means=scratch_array((n + 1, m)),
        covs=scratch_array((n + 1, m, m)),
        cross=scratch_array((n, m)),
        moves=scratch_array((steps, 2, m, m)),
    )
    ledger = Ledger(
        times=scratch_array(n),
        serials=scratch_array(n, np.uint32),
        positions=scratch_array(n, np.uint32),
        forms=scratch_array((steps, 2, 1 + FORMS * len(c.rates))),
        shifts=scratch_array(len(c.scale)),
        latest=scratch_array((len(c.scale), 2), np.int64),
        by_offset=scratch_array(n),
        by_scale=scratch_array(n),
        by_loading=scratch_array((n, m)),
        by_moves=scratch_array((steps, 2, m, m)),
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
def cell(column: Any, row: Any) -> Any:
    """Return a row's entry in a column, which may have one for all rows."""
    return column[row if len(column) > 1 else np.uint64(0)]


@inlined
def _rows(stretch: Integers) -> range:
    return range(np.uint64(stretch[0]), np.uint64(stretch[1]))


@inlined
def _merge(stretches: Integers, table: SiteTable, ledger: Ledger) -> int:
    """Find each site's position in order of time; return their number.

    Each section is merged in from the back, so that it works in place.
    """
    times, serials, n = ledger.times, ledger.serials, 0
    for section, sites in enumerate(table.sections):
        first, stop = stretches[section, 0], stretches[section, 1]
        earlier, waiting = n, (stop - first) * sites.copies
        total = n + waiting
        for row in range(stop - 1, first - 1, -1):
            time = sites.time[np.uint64(row)]
            while earlier and times[np.uint64(earlier - 1)] > time:
                earlier -= 1
                here, there = np.uint64(earlier), np.uint64(earlier + waiting)
                times[there], serials[there] = times[here], serials[here]
            left = waiting - sites.copies
            while waiting > left:
                waiting -= 1
                there = np.uint64(earlier + waiting)
                times[there], serials[there] = time, n + waiting
        n = total
    for s in range(n):
        ledger.positions[serials[s]] = s
    return n


@helper
def _combine(weights: Floats, rows: Floats, out: Floats) -> None:
    """Set ``out = weights @ rows[:len(weights)]``."""
    for i in range(len(out)):
        out[i] = 0.0
        for j in range(len(weights)):
            out[i] += weights[j] * rows[j, i]


@inlined
def _fill(
    stretches: Integers, table: SiteTable, c: Coefficients, work: Work, ledger: Ledger
) -> None:
    """Give each site its factor, its offset and its loading.

    A predictor's sites share a loading for as long as their row of design is the same.
    """
    serial, loadings, latest = np.uint64(0), 0, ledger.latest
    for section, sites in enumerate(table.sections):
        for k in range(len(latest)):
            latest[k, 0] = -1
        for row in _rows(stretches[section]):
            x = sites.offset_design[cell(sites.offset_row, row)]
            loading_row = cell(sites.loading_row, row)
            for copy in range(np.uint64(sites.copies)):
                s = ledger.positions[serial]
                predictor = cell(sites.predictor, row) + copy
                serial += np.uint64(1)
                site = work.sites[s]
                site.section = section
                site.source = row * np.uint64(sites.copies) + copy
                site.kind, site.value = cell(sites.kind, row), cell(sites.value, row)
                offset = ledger.shifts[predictor]
                for j in range(len(x)):
                    offset += x[j] * c.offset[predictor, j]
                site.offset = offset
                prepare(site, cell(sites.known, row), c.scale[predictor])
                if latest[predictor, 0] != loading_row:
                    latest[predictor, 0], latest[predictor, 1] = loading_row, loadings
                    z = sites.loading_design[loading_row]
                    _combine(z, c.loading[predictor], work.loadings[loadings])
                    loadings += 1
                site.loading = latest[predictor, 1]


@inlined
def _connect(
    n: int, now: float, forms: Integers, c: Coefficients, work: Work, ledger: Ledger
) -> int:
    """Find the transition that leads to each site; return how many differ.

    With no rates, time runs in whole steps, and every step has a site.
    """
    m, steps, last_gap = len(c.initial_mean), 0, -1.0
    for s in range(n):
        gap, now = ledger.times[s] - now, ledger.times[s]
        if gap > 0 and (not steps or (gap != last_gap and len(c.rates))):
            steps, last_gap = steps + 1, gap
            of_gap = ledger.forms[steps]
            fill_forms(of_gap, gap, c.rates)
            for i in range(m):
                for j in range(m):
                    move, noise = forms[0, i, j], forms[1, i, j]
                    work.moves[steps, 0, i, j] = c.transition[i, j] * of_gap[0, move]
                    work.moves[steps, 1, i, j] = c.state_cov[i, j] * of_gap[0, noise]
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
    n = _merge(table.stretches[h], table, ledger)
    _fill(table.stretches[h], table, c, work, ledger)
    steps = _connect(n, _start(history, table, c, work), table.forms, c, work, ledger)
    factors = 0
    for s in range(n):
        work.approximated[factors] = s
        factors += is_approximated(work.sites[s].kind)
    return n, factors, steps


@inlined
def _pass_back_moves(
    steps: int, forms: Integers, c: Coefficients, ledger: Ledger, gradient: Coefficients
) -> None:
    m = len(c.initial_mean)
    for step in range(1, steps + 1):
        of_gap = ledger.forms[step]
        for i in range(m):
            for j in range(m):
                by_move = ledger.by_moves[step, 0, i, j]
                by_noise = ledger.by_moves[step, 1, i, j]
                move, noise = np.uint64(forms[0, i, j]), np.uint64(forms[1, i, j])
                gradient.transition[i, j] += by_move * of_gap[0, move]
                gradient.state_cov[i, j] += by_noise * of_gap[0, noise]
                if move > FORMS:  # of a rate other than zero
                    by_rate = by_move * c.transition[i, j] * of_gap[1, move]
                    gradient.rates[(forms[0, i, j] - 1) // FORMS] += by_rate
                if noise > FORMS:
                    by_rate = by_noise * c.state_cov[i, j] * of_gap[1, noise]
                    gradient.rates[(forms[1, i, j] - 1) // FORMS] += by_rate


@helper
def pass_back(
    h: int,
    history: Any,
    steps: int,
    table: SiteTable,
    c: Coefficients,
    work: Work,
    ledger: Ledger,
    gradient: Coefficients,
) -> None:
    """Add the ledger's derivatives to those by the coefficients."""
    _pass_back_moves(steps, table.forms, c, ledger, gradient)
    stretches, by_shift, serial = table.stretches[h], ledger.shifts, np.uint64(0)
    for predictor in range(len(by_shift)):
        by_shift[predictor] = 0.0
    loadings = 0
    for section, sites in enumerate(table.sections):
        for row in _rows(stretches[section]):
            x = sites.offset_design[cell(sites.offset_row, row)]
            for copy in range(np.uint64(sites.copies)):
                s = ledger.positions[serial]
                predictor = cell(sites.predictor, row) + copy
                serial += np.uint64(1)
                by_offset = ledger.by_offset[s]
                by_shift[predictor] += by_offset
                gradient.scale[predictor] += ledger.by_scale[s]
                for j in range(len(x)):
                    gradient.offset[predictor, j] += by_offset * x[j]
                if work.sites[s].loading == loadings:  # the first site to have it
                    z = sites.loading_design[cell(sites.loading_row, row)]
                    by_loading = ledger.by_loading[loadings]
                    for j in range(len(z)):
                        add(gradient.loading[predictor, j], z[j], by_loading)
                    loadings += 1
    for predictor in range(len(by_shift)):
        for j in range(gradient.shift.shape[1]):
            shared = table.shared_design[history.shared_row, j]
            gradient.shift[predictor, j] += by_shift[predictor] * shared
