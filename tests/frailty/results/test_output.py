"""Summaries, plots, saved results and the examples."""

import pickle
import pickletools
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from frailty_cases import PERIODS, SPELLS, by_period, cohort, fit, spells
from matplotlib.text import Text
from numpy.testing import assert_allclose

import sm_killed as sk

ROOT = Path(__file__).parents[3]
LABEL = "<b>_5% $x^$"


def test_the_summary_states_the_model_and_keeps_labels_as_text():
    summary = fit(cohort().replace({"group": {"c": f"z{LABEL}"}})).summary()
    assert "frailty * H(exp(x'b) * t)" in summary.as_text()
    assert LABEL in summary.as_text()
    assert "&lt;b&gt;_5% $x^$" in summary.as_html()
    assert r"\_5\% \$x" in summary.as_latex()


def test_compare_sets_the_rivals_side_by_side():
    fits = {
        kind.__name__: fit(cohort(), kind=kind)
        for kind in (sk.FrailtyMixture, sk.GammaFrailty)
    }
    table = sk.compare(fits).xs("estimate", axis=1, level=1)
    assert table.loc["dose"].tolist() == [res.params["dose"] for res in fits.values()]
    assert table.loc["AIC"].idxmin() == "FrailtyMixture"  # the frailty has two points


def test_plots_draw_the_fit_and_keep_labels_as_text():
    data = cohort()
    res = sk.FrailtyMixture(
        data["age"].rename(LABEL),
        data["dose"].rename(LABEL),
        event=data["died"],
        shape=2,
    ).fit()
    hazard = res.plot_hazard(label=f"_{LABEL}")
    ages, fitted = hazard.axes[0].lines[1].get_data()
    assert_allclose(fitted, res.hazard(ages))
    assert res.plot_hazard(hazard.axes[0], log=True) is hazard
    assert len({line.get_color() for line in hazard.axes[0].lines}) == 2
    for figure in hazard, res.profile(LABEL, [0.3, 0.5]).plot():
        figure.canvas.draw()  # "$x^$" would not parse as mathematics
        assert any("<b>_5%" in text.get_text() for text in figure.findobj(Text))
    stems = res.plot_frailty(cube_root=True).axes[0].lines
    assert_allclose([line.get_ydata()[1] ** 3 for line in stems], res.atoms["mass"])


def test_the_gamma_plot_is_a_density():
    res = fit(cohort(), kind=sk.GammaFrailty)
    places, density = res.plot_frailty().axes[0].lines[0].get_data()
    assert np.trapezoid(density * np.exp(places), places) == pytest.approx(1, abs=1e-3)


def saved_fits():
    """The fits in tests/saved/frailty_v*.pickle, all on simulated data."""
    data = cohort(60)
    return {
        "mixture": fit(data, "age ~ center(dose) + group", shape=None).model.fit(
            groups="cage"
        ),
        "gamma": sk.GammaFrailty.from_formula(
            "lower ~ dose", spells(40), baseline="gompertz", **SPELLS
        ).fit(),
        "arrays": sk.FrailtyMixture(data["age"].to_numpy(), shape=2).fit(),
    }


def newer_fits():
    """The further fits in tests/saved/frailty_v2.pickle."""
    return {
        "weighted": fit(cohort(60), kind=sk.GammaFrailty, weights="cage"),
        "periods": fit(by_period(cohort(60)), "age ~ dose + period", **PERIODS),
    }


def load(version):
    with (ROOT / "tests" / "saved" / f"frailty_v{version}.pickle").open("rb") as file:
        return pickle.load(file)


def test_results_saved_in_format_1_keep_their_own_errors():
    saved = load(1)
    assert_allclose(
        saved["mixture"].conf_int().iloc[0], [0.172862, 0.918303], atol=1e-6
    )
    assert_allclose(saved["gamma"].conf_int().iloc[0], [-0.728412, 1.826295], atol=1e-6)


def test_results_saved_in_format_2_keep_their_errors_weights_and_path():
    saved = load(2)
    for name, fresh in (saved_fits() | newer_fits()).items():
        assert_allclose(saved[name].conf_int(), fresh.conf_int(), rtol=1e-3)
        assert_allclose(saved[name].df_inference, fresh.df_inference, rtol=1e-3)
    assert_allclose(
        saved["periods"].atom_path["llf"], fresh.atom_path["llf"], atol=1e-3
    )


@pytest.mark.parametrize("version", [1, 2])
def test_saved_results_still_load_and_work(version):
    saved = load(version)
    for name, fresh in saved_fits().items():
        res = saved[name]
        assert res.llf == pytest.approx(fresh.llf, abs=1e-4)
        assert_allclose(res.params, fresh.params, rtol=1e-3)
        assert f"{res.llf:.3f}" in str(res.summary())
        assert_allclose(
            res.survival(5, cohort(5)), fresh.survival(5, cohort(5)), atol=1e-4
        )
        assert_allclose(
            res.posterior_frailty(), fresh.posterior_frailty(), rtol=1e-2, atol=1e-6
        )
        assert res.posterior_frailty().index.equals(fresh.posterior_frailty().index)
        assert res.simulate(3, rng=0).columns.equals(fresh.simulate(3, rng=0).columns)
    assert saved["mixture"].bootstrap(3, rng=0).params.shape == (3, 4)


def test_a_pickle_holds_plain_data_and_no_unused_column():
    saved = pickle.dumps(
        [
            fit(cohort().assign(secret="confidential")),
            *(saved_fits() | newer_fits()).values(),
        ]
    )
    words = {word for _, word, _ in pickletools.genops(saved) if isinstance(word, str)}
    modules = {
        w for w in words if w.startswith(("sm_killed", "pandas", "formulaic", "scipy"))
    }
    assert modules == {"sm_killed.storage"}
    assert not {"secret", "confidential"} & words


def test_saved_results_predict_in_a_new_process(tmp_path):
    res = fit(cohort(), "age ~ np.exp(dose) + group")
    res.save(tmp_path / "fit.pickle")
    code = (
        "import pickle, sys; res = pickle.load(open(sys.argv[1], 'rb')); "
        "print(res.survival(5, {'dose': 1, 'group': 'b'}).item()); "
        "print('cvxpy' in sys.modules)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", code, tmp_path / "fit.pickle"]
    )
    value, has_cvxpy = output.split()
    assert float(value) == pytest.approx(
        res.survival(5, {"dose": 1, "group": "b"}).item()
    )
    assert has_cvxpy == b"False"


def example(name):
    return runpy.run_path(ROOT / "examples" / name)["main"]


def test_the_reanalysis_reproduces_the_paper(shared_data, tmp_path):
    example("medfly_reanalysis.py")(
        ["--data", str(shared_data("flies.rda")), "--output", str(tmp_path)]
    )
    assert len(list(tmp_path.glob("figure_*.png"))) == 8
    ours = pd.read_csv(tmp_path / "table.csv", index_col="quantity")["ours"]
    assert ours["Density effect"] == "-0.4943"
    assert ours["  cages as clusters"] == "-0.494 (clustered SE 0.083)"


def test_the_simulated_reanalysis_labels_every_output(tmp_path, capsys):
    example("medfly_reanalysis.py")(["--simulated", "--output", str(tmp_path)])
    assert [file.name.startswith("simulated_") for file in tmp_path.iterdir()] == [
        True
    ] * 9
    assert "SIMULATED" in capsys.readouterr().out
    ours = pd.read_csv(tmp_path / "simulated_table.csv", index_col="quantity").iloc[
        :, 1
    ]
    assert float(ours["Density effect"]) == pytest.approx(-0.4943, abs=0.015)


def test_the_unemployment_example_runs(tmp_path, capsys):
    example("unemployment_durations.py")(tmp_path / "exits.png")
    assert "shape 1.5: -1.61" in capsys.readouterr().out
    assert (tmp_path / "exits.png").exists()
