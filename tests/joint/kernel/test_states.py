"""The kernel with any number of states, against dense algebra and differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import block_diag, expm

from sm_killed.joint.kernel.factors import BINOMIAL, GAUSSIAN, POISSON
from sm_killed.joint.kernel.records import (
    DERIVATIVE,
    HISTORY,
    Coefficients,
    Sites,
    SiteTable,
)
from sm_killed.joint.kernel.transitions import form
from sm_killed.joint.likelihood.histories import Histories

# The first two sites are settled, and whole steps need a site at each.
TIMES = np.array([0.0, 1, 1, 2, 2, 3, 4])
KINDS = [GAUSSIAN, GAUSSIAN, POISSON, GAUSSIAN, BINOMIAL, POISSON, GAUSSIAN]
VALUES = np.array([0.4, -0.7, 0, 1.2, 1, 1, -0.3])
PREDICTORS = np.array([0, 1, 2, 1, 2, 2, 0])
MASKS = {"lower": np.tril, "upper": np.triu, "full": np.array}


def one_history(kinds, forms):
    known = np.equal(kinds, BINOMIAL)
    sites = Sites.of(TIMES, kinds, PREDICTORS, value=VALUES, known=known)
    stretches = np.array([[[0, len(TIMES)], [0, 0], [0, 0], [0, 0]]])
    table = SiteTable(
        (sites,) * 4, stretches, np.ones((1, 1)), np.empty((0, 0, 0)), forms
    )
    records = np.zeros(1, HISTORY)
    records["origin"], records["sites"] = -1, len(TIMES)
    return Histories(records, table)


def random_model(m, shape):
    """Return coefficients, their forms, and the transition over one unit of time.

    A static model has chains of up to three integrals. The others run in whole steps.
    """
    rng, is_static = np.random.default_rng(m), shape == "static"
    noise, start = (root @ root.T / m for root in rng.normal(size=(2, m, m)))
    forms, rates = np.zeros((2, m, m), np.int64), np.zeros(int(is_static))
    if is_static:
        sizes = np.diff([*range(0, m, 3), m])
        unit = expm(block_diag(*(np.eye(size, k=-1) for size in sizes)))
        transition, noise, start = 1.0 * (unit > 1e-9), 0 * noise, start / 20
        for i, j in np.argwhere(transition):
            forms[0, i, j] = form(0, i - j)
    else:
        is_linked = rng.random((m, m)) < 0.6
        is_linked = MASKS[shape](is_linked)
        unit = transition = 0.5 * np.eye(m) + is_linked * rng.normal(0, 0.5 / m, (m, m))
    c = Coefficients(
        transition=transition,
        state_cov=noise,
        initial_cov=start,
        initial_mean=rng.normal(0, 0.1, m),
        loading=rng.normal(0, m**-0.5, (3, 1, m)),
        scale=rng.uniform(0.5, 1.5, 3),
        rates=rates,
        offset=np.empty((3, 0)),
        shift=rng.normal(0, 0.3, (3, 1)),
    )
    return c, forms, unit


def law_of_signals(c, unit):
    """Return the mean and covariance of all the sites' signals."""
    steps, m = int(TIMES[-1]), len(unit)
    effects = np.zeros((len(TIMES), steps + 1, m))  # of the start, and of each noise
    for s, time in enumerate(TIMES.astype(int)):
        for step in range(time + 1):
            moved = np.linalg.matrix_power(unit, time - step)
            effects[s, step] = c.loading[PREDICTORS[s], 0] @ moved
    flat = effects.reshape(len(TIMES), -1)
    cov = flat @ block_diag(c.initial_cov, *[c.state_cov] * steps) @ flat.T
    return c.shift[PREDICTORS, 0] + effects[:, 0] @ c.initial_mean, cov


def by_quadrature(c, unit):
    """Return the log integral: the Gaussian sites exactly, and the rest on a grid."""
    mean, cov = law_of_signals(c, unit)
    seen = np.equal(KINDS, GAUSSIAN)
    total = cov[np.ix_(seen, seen)] + np.diag(c.scale[PREDICTORS[seen]])
    across = cov[np.ix_(seen, ~seen)]
    gains = np.linalg.solve(total, across)
    values, vectors = np.linalg.eigh(cov[np.ix_(~seen, ~seen)] - across.T @ gains)
    root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    grid = np.indices([len(nodes)] * 3).reshape(3, -1)
    grid = grid[:, weights[grid].prod(axis=0) > 1e-12]
    center = mean[~seen] + (VALUES - mean)[seen] @ gains
    s = center[:, None] + root @ nodes[grid]
    logs = VALUES[~seen] @ s - np.exp(s[0]) - np.logaddexp(0, s[1]) - np.exp(s[2])
    rest = np.log(weights[grid].prod(axis=0) @ np.exp(logs) / weights.sum() ** 3)
    density = stats.multivariate_normal(mean[seen], total).logpdf(VALUES[seen])
    return density + seen.sum() * np.log(2 * np.pi) / 2 + rest


def random_directions(c, shape):
    """Return a direction in each kind of coefficient, and their Jacobian."""
    rng, directions = np.random.default_rng(0), []
    names = ["initial_cov", "initial_mean", "loading", "scale", "shift"]
    for name in names + ["transition", "state_cov"] * (shape != "static"):
        flat = np.zeros_like(c.flatten())
        part = getattr(c.unflatten(flat), name)
        part[:] = rng.normal(size=part.shape)
        if name.endswith("cov"):
            part[:] = getattr(c, name) + (part + part.T) * getattr(c, name).std() / 10
        directions.append(flat / np.linalg.norm(flat))
    dense = np.transpose(directions)
    entries = [(*at, dense[tuple(at)]) for at in np.argwhere(dense)]
    return np.array(directions), np.array(entries, DERIVATIVE)


def differences(function, c, directions):
    values = [
        function(c.unflatten(c.flatten() + step * direction))
        for direction in directions
        for step in (1e-5, -1e-5)
    ]
    return np.subtract(values[::2], values[1::2]) / 2e-5


models = pytest.mark.parametrize(
    ("m", "shape"),
    [
        *((m, shape) for m in (1, 2, 4, 6, 9) for shape in ("static", "lower")),
        *((m, shape) for m in (2, 3, 7) for shape in ("upper", "full")),
    ],
)


@models
def test_gaussian_sites_give_the_dense_density_and_last_state(m, shape):
    c, forms, unit = random_model(m, shape)
    histories = one_history([GAUSSIAN] * len(TIMES), forms)
    mean, cov = law_of_signals(c, unit)
    total = cov + np.diag(c.scale[PREDICTORS])
    density = stats.multivariate_normal(mean, total).logpdf(VALUES)
    for keep in (), ("last",):
        out = histories.integrate(c, keep=keep)
        found = out.integrals["estimate"][0] - len(TIMES) * np.log(2 * np.pi) / 2
        assert found == pytest.approx(density, rel=1e-10)
    gains, loading = np.linalg.solve(total, cov[-1]), c.loading[PREDICTORS[-1], 0]
    last_mean = c.shift[PREDICTORS[-1], 0] + out.last[0, 0] @ loading
    assert last_mean == pytest.approx(mean[-1] + gains @ (VALUES - mean))
    last_var = loading @ out.last[0, 1:] @ loading
    assert last_var == pytest.approx(cov[-1, -1] - gains @ cov[-1])


@models
def test_the_gradient_of_the_bound_matches_differences(m, shape):
    c, forms, _ = random_model(m, shape)
    histories = one_history(KINDS, forms)
    directions, jacobian = random_directions(c, shape)

    def bound(c):
        return histories.integrate(c, tolerance=1e-12).integrals["bound"][0]

    # Each on its own too, so that all that the others need is skipped.
    expected, count = differences(bound, c, directions), len(directions)
    for asked in [np.arange(count), *np.arange(count)[:, None]]:
        part = jacobian[np.isin(jacobian["parameter"], asked)]
        out = histories.integrate(c, jacobian=part, parameters=count, tolerance=1e-12)
        assert_allclose(out.scores[0, asked], expected[asked], atol=1e-7)


@models
def test_sampling_gives_the_true_integral_and_gradient(m, shape):
    c, forms, unit = random_model(m, shape)
    histories = one_history(KINDS, forms)
    copies = np.zeros(40, int)  # the sketch's noise falls only with more histories
    histories.records = histories.records[copies]
    histories.records["seed"] = np.arange(len(copies))
    histories.table = histories.table._replace(
        stretches=histories.table.stretches[copies]
    )
    directions, jacobian = random_directions(c, shape)
    out = histories.integrate(
        c, jacobian=jacobian, parameters=len(directions), pairs=2**12
    )

    def truth(c):
        return by_quadrature(c, unit if shape == "static" else c.transition)

    assert out.integrals["estimate"].mean() == pytest.approx(truth(c), abs=1e-3)
    expected = differences(truth, c, directions)
    error = np.abs(out.scores.mean(axis=0) - expected)
    assert (error < 1e-8 + 4 * stats.sem(out.scores)).all()
    assert stats.sem(out.scores).max() < 3e-3
