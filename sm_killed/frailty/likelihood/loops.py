"""The compiled loops of the mixture likelihood; see `rows` for its terms."""

import math

import numpy as np

from ...core.parallel import compiled
from ...core.tables import Floats, Integers
from ..data.lifetimes import CENSORED, EXACT

# exp(-z a) is a power series in a around the center of a's bin. With these bins and
# this many terms, its error is under 1e-15.
BIN = 0.2
TERMS = 15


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
    work: Floats,
    out: Floats,
    scores: Floats,
    second: Floats,
) -> None:
    """Fill in each row's log-likelihood and scores.

    Coordinates are the relative change of each mass, each log frailty, and the free
    parameters. `out` takes the log-likelihood, and its weighted derivatives in the
    exposure and the log width. `second` takes the upper triangle of the weighted
    sum of second derivatives of the likelihood, each over the likelihood.
    """
    atoms, free = len(log_frailty), by_exposure.shape[1]
    for i in range(len(exposure)):
        kind, w = outcome[i], weight[i]
        width = math.exp(log_width[i]) if kind > EXACT else 0.0
        top = -math.inf
        for k in range(atoms):
            spent = frailty[k] * exposure[i] if exposure[i] > 0 else 0.0
            value = log_mass[k] - spent
            if kind != CENSORED and value > -math.inf:
                rate = log_frailty[k] + log_width[i]
                value += rate if kind == EXACT or rate < 0 else 0.0
            work[0, k], work[1, k] = value, spent
            if value > top:
                top = value
        total = 0.0
        for k in range(atoms):
            term, slope, bend = 0.0, 1.0 if kind == EXACT else 0.0, 0.0
            if work[0, k] - top > -45:
                term = math.exp(work[0, k] - top)
                rate = frailty[k] * width
                if kind > EXACT and 0 < rate < 45:
                    dying = -math.expm1(-rate)
                    term *= dying / rate if rate < 1 else dying
                    slope = rate * (1 - dying) / dying
                    bend = slope * (1 - rate - slope)
            work[0, k], work[2, k], work[3, k] = term, slope, bend
            total += term

        in_a = in_d = in_aa = in_ad = in_dd = 0.0
        for k in range(atoms):
            if work[0, k] == 0:
                continue
            p = work[0, k] / total
            spent, slope, bend = work[1, k], work[2, k], work[3, k]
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
        width = math.exp(log_width[i]) if kind > EXACT else 0.0
        if kind > EXACT and width < 1e-5 * end:  # the two ends would cancel
            end, kind = end + width / 2, EXACT
        for side in range(2 if kind > EXACT else 1):
            size = -loglike[i]
            place, error = 0, 0.0
            if end > 0:
                place = int((math.log(end) - low) / BIN + 0.5)
                center = low + place * BIN
                error = 1 - end * math.exp(-center)
                if kind == EXACT:
                    size += log_width[i] - center
            term = (1 - 2 * side) * weight[i] * math.exp(size if size < 300 else 300.0)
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
            if x > 60:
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
