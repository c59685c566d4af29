"""The kernel on a table built by hand, whose loadings and offsets vary by site."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logsumexp

from sm_killed.joint.kernel import factors
from sm_killed.joint.kernel.records import (
    DERIVATIVE,
    HISTORY,
    Coefficients,
    Sites,
    SiteTable,
)
from sm_killed.joint.kernel.transitions import form
from sm_killed.joint.likelihood.histories import Histories

GAUSSIAN_ONLY = [[factors.GAUSSIAN]] * 4
MIXED = [
    [factors.GAUSSIAN, factors.BINOMIAL],
    [factors.POISSON],
    [factors.NEGATIVE_BINOMIAL, factors.EVENT_IN_STEP],
    [factors.EVENT],
]
COPIES = [1, 2, 1, 1]
# Two histories, which overlap in every section. One section is empty for the first.
STRETCHES = np.array(
    [[[0, 4], [1, 3], [2, 2], [0, 1]], [[1, 5], [0, 5], [0, 3], [3, 5]]]
)


def random_histories(kinds, seed):
    """Return sections whose times interleave and tie, and whose designs repeat."""
    rng, sections = np.random.default_rng(seed), []
    for section, (allowed, copies) in enumerate(zip(kinds, COPIES, strict=True)):
        kind = rng.choice(allowed, 5)
        sections.append(
            Sites.of(
                np.sort(rng.integers(0, 6, 5)) / 2,
                kind,
                rng.integers(0, 4 - copies, 5),
                value=rng.integers(0, 3, 5 if section < 2 else 1),
                known=np.where(kind == factors.BINOMIAL, 3, rng.uniform(0.1, 0.4, 5)),
                offset_row=rng.integers(0, 4, 5),
                loading_row=rng.integers(0, 3, 5 if section else 1),
                offset_design=rng.normal(size=(4, section % 3)),
                loading_design=rng.normal(size=(3, 1 + section % 2)),
                copies=copies,
            )
        )
    # Two Ornstein-Uhlenbeck states of one rate.
    forms = np.array([np.full((2, 2), form(1, 0)), np.full((2, 2), form(1, 0, 0))])
    shared, origins = rng.normal(size=(3, 2)), np.empty((0, 0, 0))
    records = np.zeros(2, HISTORY)
    records["shared_row"], records["origin"] = [2, 0], -1
    records["sites"] = np.diff(STRETCHES)[..., 0] @ COPIES
    table = SiteTable(tuple(sections), STRETCHES, shared, origins, forms)
    return Histories(records, table)


def random_coefficients(seed, noise):
    rng = np.random.default_rng(seed)
    return Coefficients(
        transition=np.eye(2),
        state_cov=noise * np.array([[0.5, 0.1], [0.1, 0.3]]),
        initial_cov=np.array([[0.6, -0.2], [-0.2, 0.4]]),
        initial_mean=np.array([0.3, -0.2]),
        loading=rng.normal(0, 0.5, (3, 2, 2)),
        scale=rng.uniform(0.2, 0.6, 3),
        rates=np.array([0.0, 0.7]),
        offset=rng.normal(0, 0.3, (3, 2)),
        shift=rng.normal(0, 0.3, (3, 2)),
    )


def written_out(histories, h, c):
    """Return each site's time, kind, value, known, scale, offset and loading."""
    table, rows = histories.table, []
    shared = table.shared_design[histories.records["shared_row"][h]]
    for sites, stretch in zip(table.sections, table.stretches[h], strict=True):
        columns = np.broadcast_arrays(*sites[:7])
        for i, copy in product(range(*stretch), range(sites.copies)):
            time, kind, p, value, known, x_row, z_row = (each[i] for each in columns)
            p, x, z = p + copy, sites.offset_design[x_row], sites.loading_design[z_row]
            offset = x @ c.offset[p, : len(x)] + shared @ c.shift[p]
            factor = kind, value, known, c.scale[p]
            rows.append((time, *factor, offset, z @ c.loading[p, : len(z)]))
    return [np.array(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize("seed", range(5))
def test_gaussian_sites_give_the_dense_normal_density(seed):
    histories, c = random_histories(GAUSSIAN_ONLY, seed), random_coefficients(seed, 1)
    found = histories.integrate(c).integrals["estimate"]
    for h in range(2):
        t, _, y, known, scale, offset, z = written_out(histories, h, c)
        rate = c.rates[1]
        decay = np.exp(-rate * np.add.outer(t, t))
        built_up = (np.exp(-rate * np.abs(np.subtract.outer(t, t))) - decay) / 2 / rate
        cov = decay * (z @ c.initial_cov @ z.T) + built_up * (z @ c.state_cov @ z.T)
        mean = offset + np.exp(-rate * t) * (z @ c.initial_mean)
        law = stats.multivariate_normal(mean, cov + np.diag(scale + known))
        assert found[h] == pytest.approx(law.logpdf(y) + len(y) * np.log(2 * np.pi) / 2)


def log_factor(kind, y, known, scale, s):
    """Return a factor by scipy's laws, less the constant that the kernel leaves out."""
    rate = np.exp(s + known)
    if kind == factors.GAUSSIAN:
        return stats.norm.logpdf(y, s, np.sqrt(scale + known)) + np.log(2 * np.pi) / 2
    if kind == factors.BINOMIAL:
        return y * np.log(expit(s)) + (known - y) * np.log(expit(-s))
    if kind == factors.NEGATIVE_BINOMIAL:
        return y * np.log(rate) - (y + 1 / scale) * np.log1p(scale * rate)
    if kind == factors.EVENT_IN_STEP:
        return stats.poisson.logsf(0, rate)
    return np.log(rate) if kind == factors.EVENT else y * np.log(rate) - rate


@pytest.mark.parametrize("seed", range(5))
def test_every_kind_of_factor_matches_quadrature(seed):
    # With no noise, the state is its start, and the integral has two dimensions.
    histories, c = random_histories(MIXED, seed), random_coefficients(seed, 0)
    found = histories.integrate(c, pairs=2**14).integrals
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    grid = np.array(list(product(nodes, repeat=2)))
    starts = c.initial_mean + grid @ np.linalg.cholesky(c.initial_cov).T
    for h in range(2):
        logs = np.log(np.outer(weights, weights).ravel() / (2 * np.pi))
        for t, *factor, offset, z in zip(*written_out(histories, h, c), strict=True):
            logs += log_factor(*factor, offset + np.exp(-c.rates[1] * t) * starts @ z)
        assert found["estimate"][h] == pytest.approx(logsumexp(logs), abs=2e-3)
        assert found["bound"][h] < logsumexp(logs) + 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_the_gradient_in_every_coefficient_matches_differences(seed):
    histories, c = random_histories(MIXED, seed), random_coefficients(seed, 1)
    flat = c.flatten()
    positions = c.unflatten(np.arange(len(flat)))
    # Each entry on its own, but covariances stay symmetric and a rate moves by its log.
    directions = np.eye(len(flat))
    for cov in positions.state_cov, positions.initial_cov:
        directions[cov[0, 1], cov[1, 0]] = directions[cov[1, 0], cov[0, 1]] = 1
    jacobian = np.array([(*at, 1.0) for at in np.argwhere(directions)], DERIVATIVE)
    directions[positions.rates] *= c.rates[:, None]

    def bound(values):
        return histories.integrate(c.unflatten(values), tolerance=1e-12).integrals[
            "bound"
        ]

    out = histories.integrate(
        c, jacobian=jacobian, parameters=len(flat), tolerance=1e-12
    )
    expected = [(bound(flat + d) - bound(flat - d)) / 2e-6 for d in 1e-6 * directions]
    assert_allclose(out.scores.T, expected, atol=2e-6, rtol=1e-6)


def test_sampling_corrects_a_probe_to_the_skewed_law():
    # A normal signal of variance 16, given a count of zero and an event in a step.
    kinds, known = [factors.POISSON, factors.EVENT_IN_STEP, factors.PROBE], [-1, 3, 0]
    zeros, nothing, one = np.zeros(3), np.empty((1, 0)), np.ones((1, 1))
    sites = Sites.of(zeros, kinds, 0, known=known)
    stretches = np.array([[[0, 3], [0, 0], [0, 0], [0, 0]]])
    forms, origins = np.zeros((2, 1, 1), np.int64), np.empty((0, 0, 0))
    table = SiteTable((sites,) * 4, stretches, nothing, origins, forms)
    records = np.array([(0, -1, 0, 0, 3)], HISTORY)
    c = Coefficients(
        one,
        0 * one,
        16 * one,
        zeros[:1],
        one[None],
        zeros[:1],
        zeros[:0],
        nothing,
        nothing,
    )
    out = Histories(records, table).integrate(c, pairs=2**15, probed=0)
    s = np.linspace(-30, 8, 2000)
    weights = np.exp(-(s**2) / 32 - np.exp(s - 1)) * -np.expm1(-np.exp(s + 3))
    mean, square, growth = np.average([s, s**2, np.exp(s)], 1, weights)
    assert_allclose(out.probes[2], [mean, square - mean**2, np.log(growth)], rtol=0.015)
