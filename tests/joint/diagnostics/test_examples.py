"""The two examples run, and the fruit-fly analysis runs on real flies."""

import runpy
from pathlib import Path

import pandas as pd
import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_the_fruit_fly_example_finds_its_own_model(tmp_path, capsys):
    fits, pvalues = runpy.run_path(EXAMPLES / "fruit_fly_aging.py")["main"](tmp_path)
    assert "simulated" in capsys.readouterr().out
    assert min(fits, key=lambda name: fits[name].aic) == "I"
    assert pvalues["I"].drop("Association test").min() > 0.01
    assert len(list(tmp_path.glob("figure_*.png"))) == 6


def test_the_same_analysis_of_medfly_eggs_rejects_all_four_models(
    tmp_path, shared_data
):
    analyze = runpy.run_path(EXAMPLES / "fruit_fly_aging.py")["analyze"]
    flies = pd.read_csv(shared_data("medfly_eggs.csv")).query("fly <= 150")
    fits, pvalues = analyze(flies, "np.log1p(eggs) ~ day", tmp_path)
    assert all(fit.converged for fit in fits.values())
    assert min(fits, key=lambda name: fits[name].aic) == "II"
    assert pvalues.drop("Association test").max(axis=None) < 0.05


def test_the_pbc_example_prefers_a_stochastic_process(tmp_path):
    aic, ratio, scores = runpy.run_path(EXAMPLES / "pbc_trial.py")["main"](tmp_path)
    assert aic["slope"] == pytest.approx(3806.6, abs=0.5)  # as R's JM finds
    assert aic.min() < aic["slope"] - 150
    assert 2.4 < ratio < 3.3
    assert (scores["brier"] < scores["baseline_brier"]).all()
    assert (tmp_path / "patient.png").exists()
