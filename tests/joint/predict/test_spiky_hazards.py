"""Under a strong association, a rough path's hazard comes in spikes between nodes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

import sm_killed as sk
from sm_killed.joint.predict import frames
from sm_killed.joint.predict.landmarks import Reader
from sm_killed.joint.predict.population import describe
from sm_killed.joint.predict.posterior import Posterior

NOISE, LOG_LEVEL = 0.1, -3.5
LEVELS = np.linspace(-5, 5, 201)


def at_params(rate, association):
    """Return the posterior of a small simulated table, under a unit OU process."""
    table = pd.DataFrame({"id": range(8), "t": 0.0, "y": range(8), "life": 4.0})
    model = sk.JointModel.from_formula(
        "y ~ 1", table, subject="id", time="t", duration="life", process="ou"
    )
    params = {"Intercept": 0, "var.ou": 1, "rate.ou": rate, "sigma2": NOISE}
    params |= {"association.value": association}
    params |= {"weibull.log_level": LOG_LEVEL, "weibull.shape": 1}
    return Posterior(model._spec, model._vector(params), model._panel)


def survival_by_levels(rate, association, visits, at, horizons):
    """Follow the killed process as a Markov chain on a fine grid of levels."""
    step, density = LEVELS[1] - LEVELS[0], np.exp(-(LEVELS**2) / 2)
    ratio = np.sqrt(density[1:] / density[:-1])
    generator = rate / step**2 * (np.diag(ratio, 1) + np.diag(1 / ratio, -1))
    hazard = np.exp(np.minimum(LOG_LEVEL + association * LEVELS, 12))
    generator -= np.diag(generator.sum(axis=1) + hazard)
    now = 0
    for time, value in visits.items():
        density = density @ expm((time - now) * generator)
        density, now = density * np.exp(-((value - LEVELS) ** 2) / 2 / NOISE), time
    density = density @ expm((at - now) * generator)
    return [(density @ expm(h * generator)).sum() / density.sum() for h in horizons]


@pytest.mark.parametrize(("rate", "association"), [(0.3, 6), (3, 3)])
def test_a_forecast(rate, association):
    visits, horizons = {0: 0.2, 1: 0.5, 2: 0.8}, [0.25, 1, 2]
    rows = pd.DataFrame({"id": 0, "t": list(visits), "y": list(visits.values())})
    landmarks = Reader(at_params(rate, association)).landmarks(rows, None, 3.5)
    found = frames.survival(landmarks, landmarks.horizons(horizons))
    expected = survival_by_levels(rate, association, visits, 3.5, horizons)
    assert_allclose(found.iloc[0], expected, atol=0.005)


def test_the_populations_survival():
    times = np.array([1.0, 4.0])
    found = describe(at_params(3, 3), times, None, life=False)["survival"]
    assert_allclose(found, survival_by_levels(3, 3, {}, 0, times), atol=0.01)
