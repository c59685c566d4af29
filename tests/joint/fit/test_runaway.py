"""Likelihoods with no maximum. Each warning's remedy must give a fit with none."""

import ast
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from joint_cases import patient_model, patients
from statsmodels.tools.sm_exceptions import ConvergenceWarning


def fit_with_warning(model, match):
    with pytest.warns(ConvergenceWarning, match=match) as caught:
        res = model.fit()
    assert len(caught) == 1
    assert not res.converged
    return res, str(caught[0].message)


@pytest.mark.parametrize(("sign", "limit"), [(1, "infinity"), (-1, "-infinity")])
def test_death_at_a_threshold_names_the_association(sign, limit):
    rng, n = np.random.default_rng(0), 40
    level, slope = rng.normal(size=n), rng.normal(1, 0.2, n)
    subjects = pd.DataFrame({"id": range(n), "end": (5 - level) / slope, "died": 1})
    rows = subjects.merge(pd.Series(np.arange(12.0), name="time"), how="cross")
    rows = rows.query("time < end")
    true = level[rows["id"]] + slope[rows["id"]] * rows["time"]
    model = patient_model(rows.assign(y=sign * rng.normal(true, 0.5)))
    res, message = fit_with_warning(model, f"association.value runs off toward {limit}")
    for opened in res, pickle.loads(pickle.dumps(res)):
        assert "association.value runs off" in " ".join(str(opened.summary()).split())

    held = ast.literal_eval(re.search(r"fit_constrained\((.*?)\)", message)[1])
    remedied = model.fit_constrained(held)
    assert remedied.converged
    assert remedied.llf > res.llf - 2
    further = {name: 3 * value for name, value in held.items()}
    assert model.fit_constrained(further).llf > remedied.llf


def test_a_category_with_no_events_is_named():
    data = patients().eval("safe = (died == 0) & (id % 2 == 0)").astype({"safe": int})
    match = "hazard.safe runs off toward -infinity.*leave it out of hazard="
    res, _ = fit_with_warning(patient_model(data, hazard="x + safe"), match)
    assert np.isfinite(res.bse[["association.value", "hazard.x"]]).all()
    assert patient_model(data, hazard="x").fit().converged


def test_a_piece_of_the_baseline_with_no_events_is_named():
    data = patients().query("died == 0 or end < 3 or end > 4")
    match = r"piecewise.log_level.2 runs off toward -infinity.*fewer knots"
    fit_with_warning(patient_model(data, baseline="piecewise", knots=[3, 4]), match)
    assert patient_model(data, baseline="piecewise", knots=[4]).fit().converged


def test_a_rate_of_zero_is_a_boundary_and_no_fault():
    # Each subject keeps its level, about which the marker alternates.
    data = patients()
    data = data.assign(
        y=np.sin(data["id"]) + 0.3 * (-1) ** data.groupby("id").cumcount()
    )
    res = patient_model(data, "y ~ 1", process="ou").fit()
    assert res.converged
    assert "On the boundary, with no standard error: rate.ou" in str(res.summary())
    simpler = patient_model(data, "y ~ 1", process="intercept").fit()
    assert res.llf == pytest.approx(simpler.llf, abs=0.02)
