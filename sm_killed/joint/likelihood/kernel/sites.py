"""Lay a path out as sites, with the exact transitions between them."""

import math
from typing import Any

import numpy as np

from ....core.tables import Floats
from .compiling import allocating, helper, on_stack
from .records import (
    BINOMIAL,
    FORMS,
    GAUSSIAN,
    POISSON,
    PROBE,
    SITE,
    Coefficients,
    Streams,
    Work,
)


@helper
def fill_forms(forms: Floats, gap: float, rates: Floats) -> None:
    """Evaluate the functions of a gap that `records.form` numbers.

    For each rate, ``phi_k`` is the k-fold integral of ``exp(-rate * t)``, and
    ``psi_jk`` the integral of ``phi_j * phi_k``. Row 1 is by the log of the rate.
    """
    forms[0, 0], forms[1, 0] = 1.0, 0.0
    t2, t3 = gap * gap / 2, gap**3 / 6
    for slot in range(len(rates)):
        rate, x = rates[slot], rates[slot] * gap
        if x < 1e-7:
            p0, p1, p2 = 1 - x, gap, t2
            s00, s11, s22 = gap, 2 * t3, 0.3 * t3 * gap * gap
        else:
            if x < 0.5:  # a series, then downward: the closed forms cancel
                p4 = 1.0
                for k in range(16, 4, -1):
                    p4 = 1 - p4 * x / k
                p4 *= t3 * gap / 4
                p3 = t3 - rate * p4
                p2 = t2 - rate * p3
                p1 = gap - rate * p2
                p0 = 1 - rate * p1
            else:
                p0 = math.exp(-x)
                p1 = (1 - p0) / rate
                p2 = (gap - p1) / rate
                p3 = (t2 - p2) / rate
                p4 = (t3 - p3) / rate
            s00, s11 = p1 * (1 + p0) / 2, (p2 - p1 * p1 / 2) / rate
            s22 = (gap * p3 - p4 - p2 * p2 / 2) / rate
        at = 1 + FORMS * slot
        phi = (p0, p1, p2)
        psi = (s00, p1 * p1 / 2, p1 * p2 - s11, s11, p2 * p2 / 2, s22)
        for j in range(3):
            forms[0, at + j] = phi[j]
        for j in range(6):
            forms[0, at + 3 + j] = psi[j]
        if slot:
            forms[1, at] = -x * p0
            forms[1, at + 1], forms[1, at + 2] = gap * p0 - p1, gap * p1 - 2 * p2
            at += 3
            for j in range(3):
                for k in range(j, 3):
                    forms[1, at] = gap * phi[j] * phi[k] - (j + k + 1) * forms[0, at]
                    at += 1


@allocating
def allocate(paths: Any, start: int, stop: int, c: Coefficients) -> Work:
    """Return scratch space for the longest of some paths."""
    m, n = len(c.initial_mean), 1
    for p in range(start, stop):
        n = max(n, paths[p].sites)
    steps = n + 1 if len(c.rates) else 2
    return Work(
        np.empty(n, SITE),
        np.empty(n, np.int64),
        np.empty((n + 1, m)),
        np.empty((n + 1, m, m)),
        np.empty((n, m)),
        np.empty((steps, 2, m, m)),
        np.empty((steps, 2, 1 + FORMS * len(c.rates))),
    )


@helper
def lay_out(path: Any, data: Streams, c: Coefficients, work: Work) -> tuple[int, ...]:
    """Merge a path's measurements, nodes and probes; count sites, factors, steps."""
    m, markers, causes = len(c.initial_mean), len(c.scale), len(c.hazard)
    known = path.origin >= 0
    now = data.origins[path.origin, 0, m] if known else 0.0
    for i in range(m):
        work.means[0, i] = (
            data.origins[path.origin, 0, i] if known else c.initial_mean[i]
        )
        for j in range(m):
            work.covs[0, i, j] = (
                data.origins[path.origin, i + 1, j] if known else c.initial_cov[i, j]
            )
    shifts = on_stack((causes,))
    for k in range(causes):
        shifts[k] = 0.0
        for j in range(c.covariate.shape[1]):
            shifts[k] += c.covariate[k, j] * data.covariates[path.subject, j]

    obs, node, probe = path.obs_start, path.node_start, path.probe_start
    n = factors = steps = 0
    last_gap = -1.0
    while True:
        obs_time = data.obs_time[obs] if obs < path.obs_stop else np.inf
        node_time = data.node_time[node] if node < path.node_stop else np.inf
        probe_time = data.probe_time[probe] if probe < path.probe_stop else np.inf
        time = min(obs_time, node_time, probe_time)
        if time == np.inf:
            return n, factors, steps
        gap, now = time - now, time
        if gap > 0 and (not steps or (gap != last_gap and len(c.rates))):
            steps, last_gap = steps + 1, gap
            forms = work.forms[steps]
            fill_forms(forms, gap, c.rates)
            for i in range(m):
                for j in range(m):
                    move, noise = data.forms[0, i, j], data.forms[1, i, j]
                    work.moves[steps, 0, i, j] = c.transition[i, j] * forms[0, move]
                    work.moves[steps, 1, i, j] = c.state_cov[i, j] * forms[0, noise]

        ending = POISSON
        if obs_time == time:
            source, first, count = obs, data.obs_marker[obs], 1
            obs += 1
        elif node_time == time:
            source, first, count = node, markers, causes
            node += 1
            if node == path.node_stop and path.ending != POISSON:
                ending, first, count = path.ending, markers + path.cause, 1
        else:
            source, first = probe, markers + causes
            count = len(c.loading) - first
            probe += 1
        for row in range(first, first + count):
            site = work.sites[n]
            site.row, site.source = row, source
            site.step = steps if gap > 0 and row == first else 0
            site.center = site.slope = site.precision = site.by_extra = 0.0
            site.want_slope = site.want_precision = 0.0
            site.noise, site.value, site.extra, offset = 1.0, 0.0, 0.0, 0.0
            if row < markers:
                site.kind, site.value = data.families[row], data.obs_value[source]
                extra = data.obs_extra[source]
                for j in range(c.trend.shape[1]):
                    offset += c.trend[row, j] * data.obs_design[source, j]
                if site.kind == GAUSSIAN:
                    site.center, site.precision = site.value, 1.0
                    site.noise = c.scale[row] + extra
                elif site.kind == BINOMIAL:
                    site.extra = extra
                else:
                    site.extra, offset = c.scale[row], offset + extra
            elif row < markers + causes:
                site.kind = ending
                offset = data.node_weight[source] + shifts[row - markers]
                for j in range(c.hazard.shape[1]):
                    offset += c.hazard[row - markers, j] * data.node_design[source, j]
            else:
                site.kind = PROBE
            site.offset = offset
            if site.kind != GAUSSIAN and site.kind != PROBE:
                work.open[factors] = n
                factors += 1
            n += 1
