import numpy as np
import pytest
from joint_cases import patient_model, patients
from numpy.testing import assert_allclose
from statsmodels.tools.numdiff import approx_fprime

from sm_killed.joint.parameters.reparameterization import Reparameterization

HAZARD = ["hazard.x", "hazard.arm[T.treated]"]


@pytest.mark.parametrize("seed", range(6))
def test_coordinates_keep_fixed_entries_and_a_valid_matrix(seed):
    rng = np.random.default_rng(seed)
    spec = patient_model(patients().eval("z = y * x"), ["y ~ time", "z ~ time"])._spec
    (block,) = spec.blocks
    params, root = spec.start.copy(), rng.normal(size=(4, 6))
    params[block] = root @ root.T
    free = np.ones(len(params), dtype=bool)
    free[rng.choice(np.unique(block), 1 + seed % 3, replace=False)] = False
    transform = Reparameterization(spec, params, free)
    x = transform.unconstrain(params)
    assert_allclose(transform.constrain(x)[0], params, rtol=1e-6)
    x += 0.1 * rng.normal(size=len(x))
    moved, jacobian = transform.constrain(x)
    assert spec.is_valid(moved)
    slopes = approx_fprime(x, lambda x: transform.constrain(x)[0], centered=True)
    assert_allclose(jacobian, slopes, atol=1e-6)
