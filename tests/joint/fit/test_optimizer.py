"""The optimizer and the curvature, on likelihoods whose maxima are known."""

from types import SimpleNamespace

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from sm_killed.joint import Parameter
from sm_killed.joint.fit.curvature import Curvature
from sm_killed.joint.fit.estimation import estimate
from sm_killed.joint.fit.optimizer import Point, maximize
from sm_killed.joint.likelihood.marginal import Checked, Evaluation, Plan
from sm_killed.joint.parameters.reparameterization import Reparameterization


class Exact:
    """A likelihood with no approximation, from its terms and their scores."""

    def __init__(self, loglikeobs, score_obs, start):
        self.loglikeobs, self.score_obs = loglikeobs, score_obs
        self.panel, self.free = loglikeobs(start), np.ones(len(start), bool)
        self.spec = SimpleNamespace(
            parameters=[Parameter(f"b{i}", 0.0, scale=1.0) for i in range(len(start))],
            start=start,
            blocks=[],
            canonical=lambda params, free: params,
            first_rule=lambda params: SimpleNamespace(nodes=1),
        )

    def evaluate(self, params, *arguments, **keywords):
        return Evaluation(self.loglikeobs(params), self.score_obs(params), 0, 0, 0)

    def check(self, params, most=None):
        plan = Plan(self.spec.first_rule(params))
        return Checked(plan, self.evaluate(params), 0.0, True)

    def is_poorly_bounded(self, params):
        return False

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
    point, steps = maximize(exact.evaluate, exact.point(np.zeros(4)), 1e-9, 100)
    assert_allclose(point.params, reference.params, atol=1e-4)
    assert steps < 25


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
    """A normal mean, whose estimate is off by `noise` standard errors at 256 pairs."""

    def __init__(self, y, noise):
        super().__init__(lambda b: -((y - b) ** 2) / 2, lambda b: y[:, None] - b, y[:1])
        self.error = noise / np.sqrt(len(y))

    def evaluate(self, params, plan, **keywords):
        return super().evaluate(
            params - self.error * np.sqrt(256 / max(plan.pairs, 64))
        )

    def check(self, params, most=4096):
        plan = Plan(self.spec.first_rule(params), most)
        return Checked(plan, self.evaluate(params, plan), 0.0, True)

    def most_pairs(self, rule):
        return 4096


@pytest.mark.parametrize(("noise", "steady"), [(0.8, True), (2.4, False)])
def test_more_draws_follow_and_noise_that_outlasts_them_is_noted(noise, steady):
    y = np.random.default_rng(0).normal(size=400)
    sampled = Sampled(y, noise)
    fit = estimate(sampled, np.zeros(1), sampled.free, search=False, maxiter=50)
    assert fit.corrected
    assert fit.shift == pytest.approx(noise, rel=0.1)
    assert fit.steady is steady
    if steady:  # 16 times the draws leave a quarter of the error
        assert fit.params[0] - y.mean() == pytest.approx(sampled.error / 4, rel=0.01)
