"""The kernel's coefficients, against the structure itself and against differences."""

import numpy as np
import pytest
from joint_cases import patient_model, patients
from numpy.testing import assert_allclose
from statsmodels.tools.numdiff import approx_fprime

import sm_killed as sk


class Bent(sk.KilledAR):
    """A structure that is no polynomial."""

    def structure(self, p):
        return super().structure({**p, "sigma2": np.exp(abs(p["sigma2"]))})


def fly_model(cls, **keywords):
    flies = sk.datasets.simulate_fruit_flies(5, "I", 0)
    return cls.from_formula(
        "eating ~ day",
        flies,
        subject="fly",
        time="day",
        duration="lifespan",
        **keywords,
    )


def two_markers(**keywords):
    data = patients(30).eval("z = y * x")
    return patient_model(data, ["y ~ time", "z ~ time + x"], **keywords)


MODELS = {
    "slopes": lambda: patient_model(patients(30), hazard="x"),
    "reverting": lambda: two_markers(
        process=["intercept", "integrated-ou"], association=["value", "slope"]
    ),
    "shared": lambda: two_markers(process="ou", shared=True, baseline="gompertz"),
    "I": lambda: fly_model(sk.KilledRandomWalk, initial="estimated"),
    "IV": lambda: fly_model(sk.KilledAgingRate, baseline="weibull"),
    "own": lambda: fly_model(Bent, initial="stationary"),
}


@pytest.mark.parametrize("name", MODELS)
def test_coefficients_and_their_derivatives(name):
    model = MODELS[name]()
    spec = model._spec
    params = spec.start + 0.03 * np.random.default_rng(0).random(len(spec.start))
    c, derivatives = spec.differentiate(params)

    structure = model.structure(dict(zip(spec.names, params, strict=True)))
    for found, expected in (
        (c.transition, structure.transition),
        (c.state_cov, structure.state_cov),
        (spec.marker_loadings(c), structure.design),
        (spec.hazard_loadings(c), structure.association),
        (c.scale[spec.marker_predictors], structure.obs_var),
    ):
        assert_allclose(found.ravel(), np.ravel(expected))

    def flattened(params):
        c = spec.coefficients(params)
        return c._replace(rates=np.log(c.rates + 1e-300)).flatten()

    jacobian = np.zeros((len(c.flatten()), len(params)))
    jacobian[derivatives["entry"], derivatives["parameter"]] = derivatives["value"]
    slopes = approx_fprime(params, flattened, 1e-7, centered=True)
    assert_allclose(jacobian, slopes, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("variance", "covariance", "is_valid"),
    [(4, 2, True), (4, -2.00001, False), (0, 0, True), (0, 1e-9, False)],
)
def test_a_singular_covariance_is_the_last_valid_one(variance, covariance, is_valid):
    spec = patient_model(patients(30))._spec
    params = spec.start.copy()
    params[spec.blocks[0]] = [[variance, covariance], [covariance, 1]]
    assert spec.is_valid(params) is is_valid
