"""Summaries as CSV, and fits side by side."""

import csv
import io
import pickle

import numpy as np
import pandas as pd
import pytest
from frailty_cases import cohort, fit
from joint_cases import patient_fit, patient_model, patients
from statsmodels.iolib.summary2 import summary_col

import sm_killed as sk

LABELS = ['=HYPERLINK("x", "y")', "+1+1", "-2+3", "@SUM(A1)", 'a, "b";=c']


def test_an_interval_is_headed_by_its_two_quantiles():
    res = fit(cohort(), kind=sk.GammaFrailty)
    header, first, *_ = res.summary(alpha=0.1).tables[1].data
    assert header[5:7] == ["[0.05", "0.95]"]
    ends = [float(cell) for cell in first[5:7]]
    assert ends == pytest.approx(res.conf_int(0.1).iloc[0].tolist(), abs=1e-3)


def test_csv_cells_are_quoted_and_no_label_is_a_formula():
    data = cohort()
    exog = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 5)), columns=LABELS)
    res = sk.GammaFrailty(data["age"].rename("=age"), exog, event=data["died"]).fit()
    summary = res.summary()
    for text in summary.as_csv(), summary.tables[1].as_csv():
        rows = {row[0]: row for row in csv.reader(io.StringIO(text))}
        for label in LABELS:
            row = rows[label if label[0] == "a" else f"'{label}"]
            assert float(row[1]) == pytest.approx(res.params[label], abs=1e-4)
    assert '"\'=age"' in summary.as_csv()
    assert (res.params < 0).any()  # negative numbers stay numbers


def has_criteria(**fits):
    return sk.compare(fits).xs("estimate", axis=1, level=1).loc["AIC"].notna().tolist()


def test_only_fits_to_the_same_lifetimes_share_an_aic():
    data, gamma = cohort(), {"kind": sk.GammaFrailty, "formula": "age ~ dose"}
    whole = fit(data, **gamma)
    data = data.assign(id=range(300), enter=0.0)
    halves = [data.eval("age = age / 2").assign(died=0), data.eval("enter = age / 2")]
    cut = fit(pd.concat(halves)[::-1], entry="enter", subject="id", **gamma)
    assert has_criteria(a=whole, b=cut) == [True, True]
    assert has_criteria(a=whole) == [True]
    for other in (
        fit(data[1:], **gamma),
        fit(data.eval("age = age * 12"), **gamma),
        fit(data, interval=0.01, **gamma),
        fit(data.assign(died=1), **gamma),
        patient_fit(),
    ):
        assert has_criteria(a=whole, b=other) == [False, False]
        assert has_criteria(a=other, b=whole, c=cut) == [False, True, True]


def test_only_joint_fits_to_the_same_markers_and_events_share_an_aic():
    res, data = patient_fit(), patients()
    slim = pickle.loads(
        pickle.dumps(patient_model(data[::-1], process="intercept").fit())
    )
    slim.remove_data()
    assert has_criteria(a=res, b=pickle.loads(pickle.dumps(slim))) == [True, True]
    for other in (
        patient_model(formula="np.arcsinh(y) ~ time"),
        patient_model(data.assign(died=data["died"] * (data["id"] > 10))),
    ):
        assert has_criteria(a=res, b=other.fit()) == [False, False]


def test_statsmodels_sets_any_fits_side_by_side():
    fits = [
        fit(cohort(), shape=None),
        fit(cohort(), kind=sk.GammaFrailty),
        patient_fit(),
    ]
    table = summary_col(fits, model_names=["a", "b", "c"]).tables[0]
    assert table.loc["dose", "a"] == f"{fits[0].params['dose']:.4f}"
    assert table.loc["frailty.variance", "b"] == f"{fits[1].variance:.4f}"
    assert table.loc["hazard.x", "c"] == f"{fits[2].params['hazard.x']:.4f}"


@pytest.mark.parametrize("make", [patient_fit, lambda: fit(cohort())])
def test_the_covariance_takes_statsmodels_keywords(make):
    res = make()
    cov, row = res.cov_params().to_numpy(), np.arange(len(res.params))
    np.testing.assert_allclose(res.cov_params(scale=4), 4 * cov)
    np.testing.assert_allclose(res.cov_params(row, scale=2), 2 * row @ cov @ row)
    np.testing.assert_allclose(res.cov_params(column=[0, 2]), cov[::2, ::2][:2, :2])
    with pytest.raises(ValueError, match="needs r_matrix"):
        res.cov_params(other=row)
