from dataclasses import replace

import pytest
from joint_cases import flies, fly_fit, fly_model, table_params

import sm_killed as sk
from sm_killed.exceptions import ApproximationWarning


def text(res):
    return " ".join(str(res.summary()).split())


def test_too_few_draws_for_a_strong_frailty_bring_a_warning():
    params = table_params("I", association_aging=0.25)
    data = fly_model("I", flies()).simulate(params, 27, rng=1)
    model = fly_model("I", data, likelihood="monte-carlo", draws=32)
    with pytest.warns(ApproximationWarning, match="could not be brought within"):
        res = model.fit(params)
    assert "Warning: The likelihood's error could not" in text(res)
    # The remedy that it names works.
    assert not fly_model("I", data, draws=4096).fit(res).cautions


def test_sampling_noise_in_the_estimates_brings_a_warning():
    res = fly_fit()
    fit = replace(res._fit, steady=False)
    noisy = sk.KilledResults(res.model, fit, res.cov_type, res._counts)
    assert [category for category, _ in noisy.cautions] == [ApproximationWarning]
    assert "Warning: Sampling noise still moves the estimates" in text(noisy)
    assert "Warning" not in text(res)


def test_zero_is_not_tested_where_it_is_outside_the_range():
    res = fly_fit()
    rows = {
        line.split()[0]: line.split()
        for line in str(res.summary()).splitlines()
        if line.strip()
    }
    assert f"{res.pvalues['day']:.3f}" in rows["day"]
    for name in ("sigma2", "gompertz.level"):
        assert f"{res.pvalues[name]:.3f}" not in rows[name]
        assert len(rows[name]) < len(rows["day"])
