"""A saved fit opens with the model that was fitted, whatever a new fit would do.

Version 1 held months and squared time at their last values, took ``log`` for numpy's,
and made a spline's whole trend straight. Version 2 has lines and the user's ``log``.
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

SAVED = Path(__file__).parents[1] / "saved"


@pytest.mark.parametrize("name", ["joint_columns_v1", "joint_columns_v2"])
def test_a_saved_fit_predicts_as_it_did(name):
    opened, llf, rows, expected = pickle.loads((SAVED / f"{name}.pickle").read_bytes())
    new = pd.DataFrame(rows)
    for res in (opened, pickle.loads(pickle.dumps(opened))):
        assert res.model.loglike(res.params) == pytest.approx(llf, abs=0.05)
        for at, values in expected.items():
            survival = res.predict_survival(new, at, 3)
            marker = res.predict_marker(new, at, 14)["mean"]
            assert_allclose(np.ravel(survival), values[: len(survival)], atol=0.003)
            # The stored means have a Monte Carlo error of their own, of up to 0.003.
            assert_allclose(marker, values[len(survival) :], atol=0.006)
