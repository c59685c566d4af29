"""The optimizer and the curvature, on likelihoods whose maxima are known."""

from types import SimpleNamespace

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from sm_killed.joint import Parameter
from sm_killed.joint.fit.curvature import Curvature
from sm_killed.joint.fit.estimation import estimate
from sm_killed.joint.fit.optimizer import maximize
from sm_killed.joint.fit.point import Point
from sm_killed.joint.likelihood.marginal import Evaluation, Plan
from sm_killed.joint.likelihood.mesh import Mesh
from sm_killed.joint.parameters.reparameterization import Reparameterization


class Subjects(list):
    """A panel in which everyone dies, with no delayed entry."""

    @property
    def known(self):
        return SimpleNamespace(cause=np.zeros(len(self)), entry=np.zeros(len(self)))


class Exact:
    """A likelihood with no approximation, from its terms and their scores."""

    is_sampling_asked, draws, plan = False, None, Plan(Mesh.empty())

    def __init__(self, loglikeobs, score_obs, start):
        self.loglikeobs, self.score_obs, k = loglikeobs, score_obs, len(start)
        self.panel, self.free = Subjects(loglikeobs(start)), np.ones(k, bool)
        self.spec = SimpleNamespace(
            parameters=[Parameter(f"b{i}", 0.0, scale=1.0) for i in range(k)],
            kinds=np.full(k, "real"),
            sizes=np.ones(k),
            bounds=np.tile([-np.inf, np.inf], (k, 1)),
            start=start,
            structural=slice(0, k),
            canonical=lambda params, free: params,
            layout=SimpleNamespace(axis=SimpleNamespace(needs_quadrature=False)),
            baseline=None,
            blocks=[],
            associations=[],
            covariates=[],
        )

    def evaluate(self, params, *arguments, **keywords):
        return Evaluation(self.loglikeobs(params), self.score_obs(params), 0, 0, 0)

    def first_plan(self, params):
        return self.plan

    def forget(self):
        pass

    def point(self, params):
        transform = Reparameterization(self.spec, params, self.free)
        return Point.at(self.evaluate, transform, params)


def poisson_regression():
    """The counts are overdispersed, so the scores misjudge the curvature."""
    rng = np.random.default_rng(0)
    x = sm.add_constant(rng.normal(size=(300, 3)) @ np.triu(np.ones((3, 3))))
    mean = np.exp(x @ [1, 0.3, -0.2, 0.4]) * rng.gamma(0.5, 2, 300)
    model = sm.Poisson(rng.poisson(mean), x)
    exact = Exact(model.loglikeobs, model.score_obs, np.zeros(4))
    return exact, model.fit(disp=False)


def test_the_optimizer_reaches_statsmodels_maximum_in_few_steps():
    exact, reference = poisson_regression()
    point, steps, _ = maximize(exact.evaluate, exact.point(np.zeros(4)), 1e-9, 100)
    assert_allclose(point.params, reference.params, atol=1e-4)
    assert steps < 25


def test_the_optimizer_comes_down_from_rates_that_are_far_too_high():
    # The scores then overstate the curvature a million times.
    exact, reference = poisson_regression()
    start = exact.point(reference.params + np.array([14, 0, 0, 0]))
    point, _, outcome = maximize(exact.evaluate, start, 1e-9, 100)
    assert_allclose(point.params, reference.params, atol=1e-4)
    assert outcome == "top"


def test_a_newton_step_would_gain_what_is_left():
    exact, reference = poisson_regression()
    point = exact.point(reference.params + 0.05 * reference.bse)
    gain = Curvature.at(exact.evaluate, point).newton_gain(point.gradient)
    assert gain == pytest.approx(reference.llf - point.value, rel=0.02)


def test_a_fit_leaves_a_saddle_point():
    """The mean is b squared, so the gradient vanishes at 0, between two maxima."""
    y = np.random.default_rng(0).normal(1, 1, 200)
    exact = Exact(
        lambda b: -((y - b**2) ** 2) / 2,
        lambda b: (2 * b * (y - b**2))[:, None],
        np.zeros(1),
    )
    fit = estimate(exact, np.zeros(1), exact.free, search=False, maxiter=50)
    assert fit.converged
    assert fit.params[0] ** 2 == pytest.approx(y.mean(), rel=1e-3)
    stuck = estimate(exact, np.zeros(1), exact.free, search=False, maxiter=0)
    assert (stuck.converged, stuck.gain) == (False, np.inf)


class Sampled(Exact):
    """A normal mean, whose estimate is off by `noise` standard errors at 64 pairs."""

    def __init__(self, y, noise):
        super().__init__(lambda b: -((y - b) ** 2) / 2, lambda b: y[:, None] - b, y[:1])
        self.noise = noise

    def contributions(self, mesh):
        records = {"sites": np.ones(len(self.panel))}
        return SimpleNamespace(histories=SimpleNamespace(records=records))

    def evaluate(self, params, plan, *arguments, **keywords):
        size = self.noise * np.sqrt(64 / max(plan.pairs, 16))
        errors = size * np.random.default_rng(plan.pairs).normal(size=len(self.panel))
        exact = super().evaluate(params)
        return exact._replace(
            loglike=exact.loglike + errors * params,
            scores=exact.scores + errors[:, None],
            gap=1.0,
            error=size / 10 * np.sqrt(len(errors)) if plan.pairs else 0.0,
        )


@pytest.mark.parametrize(("noise", "steady"), [(0.5, True), (3.0, False)])
def test_more_draws_follow_and_noise_that_outlasts_them_is_noted(noise, steady):
    y = np.random.default_rng(1).normal(size=400)
    sampled = Sampled(y, noise)
    fit = estimate(sampled, np.zeros(1), sampled.free, search=False, maxiter=300)
    assert fit.corrected
    assert fit.steady is steady
    if steady:
        assert abs(fit.params[0] - y.mean()) * np.sqrt(len(y)) < 0.5
