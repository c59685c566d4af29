"""The plots of a fitted joint model show the numbers of its tables."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from joint_cases import flies, fly_fit, patient_fit, patient_model, patients, small_case
from numpy.testing import assert_allclose


def lines(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def test_markers_and_aging_are_those_of_the_chosen_subjects():
    res = fly_fit()
    (ax,) = res.plot_markers([3, 5]).axes
    assert_allclose(lines(ax)["fly 5"], flies().query("fly == 5")[["day", "eating"]])
    state, hazard = res.plot_aging(3, kind="smoothed").axes
    aging = res.aging(kind="smoothed").query("subject == 3")
    assert_allclose(lines(state)["fly 3"], aging[["time", "mean"]], atol=1e-3)
    assert_allclose(lines(hazard)["fly 3"], aging[["time", "log_hazard"]], atol=1e-3)
    ribbon = state.collections[0].get_paths()[0].vertices[:, 1]
    upper = aging["mean"] + 1.96 * aging["sd"]
    assert ribbon.max() == pytest.approx(upper.max(), abs=0.01)
    assert len(res.plot_markers().axes[0].lines) == 2


def test_remaining_life_is_restricted_only_where_the_axis_says_so():
    res = fly_fit()
    left, right = res.plot_remaining_life(3).axes
    assert left.get_ylabel() == "Mean remaining life"
    day, life = lines(right)["fly 3"][9]
    assert life == pytest.approx(res.remaining_life(at=day).loc[3, "mean"])
    assert "up to" in patient_model().fit().plot_remaining_life().axes[0].get_ylabel()


def test_a_prediction_shows_nothing_after_its_landmark():
    res, history = patient_fit(), patients().query("id == 3")
    unlabeled = history.drop(columns=["end", "died"])
    marker, survival = res.plot_prediction(3, unlabeled, at=2.5, horizon=4).axes
    assert_allclose(
        marker.lines[0].get_xydata(), history.query("time <= 2.5")[["time", "y"]]
    )
    expected = res.predict_survival(history, at=2.5, horizons=4).iloc[0, 0]
    assert_allclose(
        survival.lines[0].get_xydata()[[0, -1]], [[2.5, 1], [6.5, expected]], atol=2e-3
    )


def test_a_test_draws_on_the_axes_given():
    test, (figure, ax) = fly_fit().test_association(), plt.subplots()
    assert test.plot(ax, paths=4) is figure
    assert_allclose(lines(ax)["observed"][:, 1], test.path)
    assert_allclose(lines(ax)["95% band"][:, 1], test.band["lower"])
    assert sum(line.get_linestyle() == ":" for line in ax.lines) == 4
    assert f"p = {test.pvalue:.3g}" in ax.get_title()


def test_calibration_and_diagnostics_show_their_tables():
    res = fly_fit()
    (ax,) = res.plot_calibration(at=[40, 80], horizon=40, groups=3).axes
    table = res.calibration(at=80, horizon=40, groups=3)
    assert_allclose(lines(ax)["at 80"], table[["predicted", "observed"]])
    figure = plt.figure()
    assert res.plot_diagnostics("eating", lags=6, fig=figure) is figure
    _, quantiles, lags, survival = figure.axes
    assert quantiles.lines[0].get_ydata().max() == np.max(
        res.standardized_forecasts_error
    )
    assert lags.lines[0].get_xdata().tolist() == [1, 2, 3, 4, 5, 6]
    day, share = lines(survival)["cohort"][10]
    assert share == pytest.approx(
        np.mean(flies().groupby("fly")["lifespan"].first() > day)
    )


@pytest.mark.parametrize(
    ("case", "panels"), [("shared", [3, 2, 4]), ("all outcomes", [1, 3, 2])]
)
def test_each_marker_and_cause_gets_a_panel(case, panels):
    model, params, *_ = small_case(case)
    res = model.clone(model.simulate(params, 60, rng=0, censor=4.0)).smooth(params)
    figures = [res.plot_markers(), res.plot_aging(), res.plot_prediction(1)]
    assert [len(figure.axes) for figure in figures] == panels
    assert len(res.plot_population().axes) == 2
    test = res.test_association()
    assert len(test.plot().axes[0].get_legend().texts) == 2 + len(
        model._spec.associations
    )


def test_labels_stay_text():
    odd = "_$a^$ <b>50%"
    data = patients().rename(columns={"y": odd})
    data = data.assign(id=r"$\bad{$" + data["id"].astype(str))
    res = patient_model(data, f"`{odd}` ~ time").fit()
    for figure in (
        res.plot_markers(),
        res.plot_aging(),
        res.plot_prediction(r"$\bad{$3"),
    ):
        with plt.rc_context({"svg.fonttype": "none"}):
            figure.savefig(text := io.StringIO(), format="svg")
        assert r"$\bad{$" in text.getvalue()
        assert "_$a^$ &lt;b&gt;50%" in text.getvalue()


def test_an_unknown_subject_or_marker_is_named():
    with pytest.raises(ValueError, match="no subject '3'"):
        fly_fit().plot_aging("3")
    with pytest.raises(ValueError, match="variable=1 is not one of 0, 'eating'"):
        fly_fit().plot_diagnostics(1)
