"""The factors on quads, against libm and against decimal arithmetic of many digits."""

from decimal import Decimal, localcontext

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from sm_killed.joint.kernel import factors
from sm_killed.joint.kernel.elementary import exp_both_ways, log_sum
from sm_killed.joint.kernel.quads import quads


@numba.njit(_nrt=False)
def fill(kind, y, parameter, x, out):
    """Fill `out` with a factor's four numbers at x, then some elementary functions."""
    values, rows = quads(x), quads(out)
    for q in range(len(values)):
        at = factors.factor(kind, y, parameter, values[q]) + exp_both_ways(values[q])
        for k, result in enumerate((*at, log_sum(1.0, values[q]))):
            rows[k, q] = result


def evaluate(x, kind=factors.EVENT, y=0.0, parameter=0.0):
    out = np.empty((7, len(x)))
    fill(kind, y, parameter, x, out)
    return out


def test_exp_matches_libm_in_both_directions():
    x = np.append(np.linspace(-700, 700, 2000), np.linspace(-1, 1, 2000))
    assert_allclose(evaluate(x)[4:6], np.exp([x, -x]), rtol=1e-13)
    held = evaluate(np.array([-np.inf, -1e4, np.inf, np.nan]))[4]
    assert_allclose(held, np.exp([-700, -700, 700, np.nan]))


def test_log_matches_libm_for_small_and_large_numbers():
    x = np.append(np.geomspace(1e-300, 1e300, 2000), np.linspace(-0.99, 3, 2000))
    assert_allclose(evaluate(x)[6], np.log1p(x), rtol=1e-14)


def exact(kind, y, parameter, s):
    rate = s.exp()
    if kind == factors.BINOMIAL:
        return y * s - parameter * (1 + rate).ln()
    if kind == factors.NEGATIVE_BINOMIAL:
        return y * s - (y + 1 / parameter) * (1 + parameter * rate).ln()
    return (1 - (-rate).exp()).ln() if kind == factors.EVENT_IN_STEP else y * s - rate


@pytest.mark.parametrize(
    ("kind", "parameter"),
    [
        (factors.POISSON, 1.0),
        (factors.BINOMIAL, 5.0),
        (factors.NEGATIVE_BINOMIAL, 0.7),
        (factors.NEGATIVE_BINOMIAL, 1e-12),
        (factors.EVENT_IN_STEP, 1.0),
    ],
)
def test_a_factor_and_its_derivatives_hold_in_the_tails(kind, parameter):
    signals, expected = np.linspace(-40, 11, 52), []
    y, p, h = Decimal(2), Decimal(parameter), Decimal("1e-20")
    with localcontext() as context:
        context.prec = 80
        for s in map(Decimal, signals):
            below, at, above = (exact(kind, y, p, s + k * h) for k in (-1, 0, 1))
            has_it = kind == factors.NEGATIVE_BINOMIAL
            by_dispersion = has_it * (exact(kind, y, p + h, s) - at) / h
            curvature = (2 * at - above - below) / h**2
            expected.append([at, (above - below) / (2 * h), curvature, by_dispersion])
    found = evaluate(signals, kind, 2.0, parameter)[:4].T
    assert_allclose(found, np.array(expected, float), rtol=1e-9, atol=1e-12)


def test_a_negative_binomial_of_no_dispersion_is_a_poisson():
    signals = np.linspace(-10, 5, 8)
    found = evaluate(signals, factors.NEGATIVE_BINOMIAL, 2.0, 0.0)
    assert_allclose(found[:3], evaluate(signals, factors.POISSON, 2.0)[:3])
    rates = np.exp(signals)
    assert_allclose(found[3], rates**2 / 2 - 2 * rates)
