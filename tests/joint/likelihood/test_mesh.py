import killed_diffusion
import numpy as np
import pandas as pd
import pytest
from joint_cases import patient_model
from numpy.testing import assert_allclose
from scipy.stats import norm

from sm_killed.joint.likelihood.mesh import Mesh


@pytest.mark.parametrize("power", [1, 3])
def test_a_refined_mesh_covers_the_same_time_and_favors_the_piece_at_fault(power):
    owner, counts = np.array([0, 0, 1]), np.array([8, 8, 8])
    low, high = np.array([0.0, 1.0, 0.0]), np.array([1.0, 3.0, 2.0])
    mesh = Mesh(owner, low, high, counts, 0 * counts, power)
    for _ in range(3):
        errors = np.where((mesh.low >= 1) & (mesh.owner == 0), 1.0, 1e-12)
        mesh = mesh.refined(errors, np.zeros(len(errors), bool), 0.1, 2, np.inf)
    owner, times, weights = mesh.nodes()
    assert_allclose(np.bincount(owner, weights * times), [4.5, 2.0])
    assert np.sum((times < 1) | (owner == 1)) == 16
    assert mesh.size > 100

    cut, _ = mesh.until(np.array([0, 0, 1]), np.array([1.0, 2.3, 0.5]))
    owner, times, weights = cut.nodes()
    assert_allclose(np.bincount(owner, weights), [1.0, 2.3, 0.5])


@pytest.mark.parametrize(
    ("association", "every", "tolerance"), [(1, 5, 0.06), (3, 1, 0.25), (6, 2, 0.5)]
)
def test_a_rough_path_matches_a_markov_chain(association, every, tolerance):
    rows = killed_diffusion.cohort(association, every=every)
    model, truth = (
        killed_diffusion.model(rows),
        killed_diffusion.true_params(association),
    )
    expected = killed_diffusion.loglike(rows, association)
    assert model.loglike(truth) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("entry", [0.0, 1e-5])
def test_a_death_in_an_interval_may_come_almost_at_once(entry):
    # The hazard is constant in time, and from 0.05 to 160,000 for these markers.
    rows = pd.DataFrame({"id": range(6), "time": entry, "y": np.linspace(-1, 4, 6)})
    rows = rows.assign(start=entry, lower=entry, upper=1.0)
    keywords = {"duration": None, "event": None, "bounds": ("lower", "upper")}
    keywords |= {"process": "intercept", "entry": "start", "draws": 2**14}
    model = patient_model(rows, "y ~ 1", **keywords)
    params = {"Intercept": 0, "var.intercept": 4, "sigma2": 0.1, "association.value": 3}
    params |= {"weibull.log_level": 0.0, "weibull.shape": 1.0}
    levels, step = np.linspace(-12, 12, 4001, retstep=True)
    prior, hazard = norm.pdf(levels, 0, 2) * step, np.exp(3 * levels)
    entered = prior * np.exp(-hazard * entry)
    died = entered * -np.expm1(-hazard * (1 - entry))
    density = norm.pdf(rows["y"].to_numpy()[:, None], levels, 0.1**0.5)
    expected = np.log(density @ died / entered.sum())
    assert_allclose(model.loglikeobs(params), expected, atol=0.03)
