"""Exact transitions over any gap of time.

In continuous time, each entry of the transition and of the noise is a coefficient times
one function of the gap, its *form*. For a rate of mean reversion, ``phi_k`` is the
k-fold integral of ``exp(-rate * t)``, and ``psi_jk`` the integral of ``phi_j * phi_k``.
These are the response of a state to another that lies k integrals below it, and the
covariance that noise builds up between two such states. Form 0 is the constant 1.
"""

import math

import numpy as np

from ...core.parallel import compiled
from ...core.tables import Floats
from .compiling import helper, inlined

FORMS = 9  # of each rate: three of phi, and six of psi

# Below these products of rate and gap, the rate is in effect zero, and the closed forms
# cancel so that a series is needed.
_NEGLIGIBLE, _SERIES = 1e-7, 0.5


def form(slot: int, j: int, k: int | None = None) -> int:
    """Number the function ``phi_j``, or ``psi_jk``, of one rate; slot 0 has rate 0."""
    if k is None:
        return 1 + FORMS * slot + j
    j, k = sorted((j, k))
    return 1 + FORMS * slot + (3, 5, 6)[j] + k


@inlined
def _responses(gap: float, rate: float) -> tuple[float, ...]:
    """Return ``phi_0`` to ``phi_4``, for a rate above zero."""
    x, t2, t3 = rate * gap, gap * gap / 2, gap**3 / 6
    if x < _SERIES:  # the highest by its series, then downward
        p4 = 1.0
        for k in range(16, 4, -1):
            p4 = 1 - p4 * x / k
        p4 *= t3 * gap / 4
        p3 = t3 - rate * p4
        p2 = t2 - rate * p3
        p1 = gap - rate * p2
        return 1 - rate * p1, p1, p2, p3, p4
    p0 = math.exp(-x)
    p1 = (1 - p0) / rate
    p2 = (gap - p1) / rate
    p3 = (t2 - p2) / rate
    return p0, p1, p2, p3, (t3 - p3) / rate


@helper
def fill_forms(forms: Floats, gap: float, rates: Floats) -> None:
    """Fill row 0 with the forms of a gap, and row 1 with their slopes in log rate."""
    forms[0, 0], forms[1, 0] = 1.0, 0.0
    for slot in range(len(rates)):
        rate, x = rates[slot], rates[slot] * gap
        if x < _NEGLIGIBLE:
            p0, p1, p2 = 1 - x, gap, gap * gap / 2
            s00, s11, s22 = gap, gap**3 / 3, gap**5 / 20
        else:
            p0, p1, p2, p3, p4 = _responses(gap, rate)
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


@compiled
def evaluate_forms(gaps: Floats, rates: Floats) -> Floats:
    """Return the forms of each gap, as (gaps, forms)."""
    forms = np.empty((len(gaps), 2, 1 + FORMS * len(rates)))
    for i in range(len(gaps)):
        fill_forms(forms[i], gaps[i], rates)
    return forms[:, 0]
