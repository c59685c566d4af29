"""The compiled loops of the mixture likelihood; see `rows` for its terms."""

import math

import numpy as np

from ...core.parallel import compiled
from ...core.tables import Floats, Integers
from ..data.lifetimes import CENSORED, EXACT, INTERVAL

# exp(-z a) is a power series in a around the center of a's bin. With these bins and
# this many terms, its error is under 1e-15.
BIN = 0.2
TERMS = 15
_SERIES_END = 60  # of z a, past which a bin's exp(-z a) times its series is nothing

# exp(-x) is lost in rounding beside 1.
_NEGLIGIBLE = 45

# An interval this narrow, relative to its exposure, has ends whose terms would cancel.
_NARROW = 1e-5

_MAX_LOG_TERM = 300.0  # a larger term is cut to this, so that sums stay finite

# The rows of the scratch array, which has a column for each atom: its term in a row's
# likelihood, its z a, and the derivatives of the log chance of death in log z.
_TERM, _SPENT, _SLOPE, _BEND = range(4)
SCRATCH_ROWS = 4


@compiled(inline="always")
def _fill_terms(
    exposure: float,
    log_width: float,
    outcome: int,
    log_frailty: Floats,
    frailty: Floats,
    log_mass: Floats,
    scratch: Floats,
) -> tuple[float, float]:
    """Fill in one row's scratch. Its likelihood is exp(top) * total; return those."""
    width = math.exp(log_width) if outcome == INTERVAL else 0.0
    top = -math.inf
    for k in range(len(frailty)):
        spent = frailty[k] * exposure if exposure > 0 else 0.0
        value = log_mass[k] - spent
        if outcome != CENSORED and value > -math.inf:
            log_rate = log_frailty[k] + log_width
            value += log_rate if outcome == EXACT or log_rate < 0 else 0.0
        scratch[_TERM, k], scratch[_SPENT, k] = value, spent
        if value > top:
            top = value
    total = 0.0
    for k in range(len(frailty)):
        term, slope, bend = 0.0, 1.0 if outcome == EXACT else 0.0, 0.0
        if scratch[_TERM, k] - top > -_NEGLIGIBLE:
            term = math.exp(scratch[_TERM, k] - top)
            rate = frailty[k] * width
            if outcome == INTERVAL and 0 < rate < _NEGLIGIBLE:
                dying = -math.expm1(-rate)
                term *= dying / rate if rate < 1 else dying
                slope = rate * (1 - dying) / dying
                bend = slope * (1 - rate - slope)
        scratch[_TERM, k], scratch[_SLOPE, k], scratch[_BEND, k] = term, slope, bend
        total += term
    return top, total


@compiled
def mixture_rows(
    exposure: Floats,
    log_width: Floats,
    outcome: Integers,
    weight: Floats,
    origin: float,
    by_exposure: Floats,
    by_width: Floats,
    log_frailty: Floats,
    frailty: Floats,
    log_mass: Floats,
    scratch: Floats,
    out: Floats,
    scores: Floats,
    second: Floats,
) -> None:
    """Fill in each row's log-likelihood and scores.

    Coordinates are the relative change of each mass, each log frailty, and the free
    parameters. `out` takes the log-likelihood, and its weighted derivatives in the
    exposure and the log width. `second` takes the upper triangle of the weighted
    sum of second derivatives of the likelihood, each over the likelihood.

    A suffix names a derivative of the likelihood, over the likelihood: in the log
    frailty (u), the exposure (a) or the log width (d).
    """
    atoms, free = len(log_frailty), by_exposure.shape[1]
    for i in range(len(exposure)):
        w = weight[i]
        top, total = _fill_terms(
            exposure[i],
            log_width[i],
            outcome[i],
            log_frailty,
            frailty,
            log_mass,
            scratch,
        )
        in_a = in_d = in_aa = in_ad = in_dd = 0.0
        for k in range(atoms):
            if scratch[_TERM, k] == 0:
                continue
            p, spent = scratch[_TERM, k] / total, scratch[_SPENT, k]
            slope, bend = scratch[_SLOPE, k], scratch[_BEND, k]
            in_u = slope - spent
            scores[i, k], scores[i, atoms + k] = p, p * in_u
            second[k, atoms + k] += w * p * in_u
            second[atoms + k, atoms + k] += w * p * (in_u * in_u + bend - spent)
            if free == 0 or frailty[k] == math.inf:
                continue
            loss = spent + frailty[k] * origin
            in_a -= p * loss
            in_d += p * slope
            in_aa += p * loss * loss
            in_ad -= p * loss * slope
            in_dd += p * (slope * slope + bend)
            for j in range(free):
                a, d = w * p * by_exposure[i, j], w * p * by_width[i, j]
                shift = slope * d - loss * a
                second[k, 2 * atoms + j] += shift
                second[atoms + k, 2 * atoms + j] += shift * in_u + bend * d - loss * a
        for j in range(free):
            a, d = by_exposure[i, j], by_width[i, j]
            scores[i, 2 * atoms + j] = in_a * a + in_d * d
            a, d = w * (in_aa * a + in_ad * d), w * (in_ad * a + in_dd * d)
            for m in range(j, free):
                value = a * by_exposure[i, m] + d * by_width[i, m]
                second[2 * atoms + j, 2 * atoms + m] += value
        out[0, i] = top + math.log(total)
        out[1, i], out[2, i] = w * in_a, w * in_d


@compiled
def bin_moments(
    exposure: Floats,
    log_width: Floats,
    outcome: Integers,
    weight: Floats,
    loglike: Floats,
    low: float,
    moments: Floats,
) -> float:
    """Write the sum of weight * likelihood(z) / likelihood(mixture) as moments.

    With a = center * (1 - e), ``moments[bin, 0, j]`` is the coefficient of
    e**j exp(-z a), and ``moments[bin, 1, j]`` that of e**j z center exp(-z a).
    Return the part that does not depend on z.
    """
    constant = 0.0
    for i in range(len(exposure)):
        end, kind = exposure[i], outcome[i]
        width = math.exp(log_width[i]) if kind == INTERVAL else 0.0
        if kind == INTERVAL and width < _NARROW * end:
            end, kind = end + width / 2, EXACT
        for side in range(2 if kind == INTERVAL else 1):
            size = -loglike[i]
            place, error = 0, 0.0
            if end > 0:
                place = int((math.log(end) - low) / BIN + 0.5)
                center = low + place * BIN
                error = 1 - end * math.exp(-center)
                if kind == EXACT:
                    size += log_width[i] - center
            size = size if size < _MAX_LOG_TERM else _MAX_LOG_TERM
            term = (1 - 2 * side) * weight[i] * math.exp(size)
            if end > 0:
                for j in range(TERMS):
                    moments[place, 1 if kind == EXACT else 0, j] += term
                    term *= error
            else:
                constant += term
            end += width
    return constant


@compiled
def series(polynomials: Floats, centers: Floats, frailty: Floats, out: Floats) -> None:
    """Sum exp(-x) P(x) over bins at x = z center, with two derivatives in log z."""
    for b in range(len(centers)):
        for g in range(len(frailty)):
            x = frailty[g] * centers[b]
            if x > _SERIES_END:
                continue
            value = slope = bend = 0.0
            for j in range(TERMS, -1, -1):
                bend = bend * x + slope
                slope = slope * x + value
                value = value * x + polynomials[b, j]
            decay = np.exp(-x)
            first = decay * x * (slope - value)
            out[0, g] += decay * value
            out[1, g] += first
            out[2, g] += first + decay * x * x * (2 * bend - 2 * slope + value)
