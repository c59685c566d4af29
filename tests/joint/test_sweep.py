"""A slice of the sweep of hard designs, and the reach of the whole."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sweep
from sweep_designs import DESIGNS, Design, draw_design
from sweep_report import is_silently_low, report
from sweep_simulator import simulate

from sm_killed.core.baselines import BASELINES
from sm_killed.joint.data.families import FAMILIES
from sm_killed.joint.parameters.associations import ASSOCIATIONS
from sm_killed.joint.parameters.processes import PROCESSES


# The last two have a lower maximum too: with the other sign of a slope's association,
# and with a far higher rate, where most subjects die at once.
@pytest.mark.parametrize("seed", [*range(16), 755, 935])
def test_a_hard_design_reaches_the_truth_or_warns(seed):
    record = sweep.run(seed)
    assert record["error"] is None
    assert not is_silently_low(record), record


@pytest.fixture(scope="module")
def designs():
    return pd.DataFrame([draw_design(seed) for seed in range(DESIGNS)])


@pytest.mark.parametrize(
    ("trait", "options"),
    [
        ("process", PROCESSES),
        ("association", ASSOCIATIONS),
        ("families", FAMILIES),
        ("baseline", BASELINES),
        ("initial", ["zero", "stationary", "estimated"]),
        ("causes", [1, 2]),
        ("entry", [False, True]),
        ("covariates", [False, True]),
        ("intervals", [False, True]),
        ("regular", [False, True]),
        ("shared", [False, True]),
        (
            "model",
            [
                "JointModel",
                "KilledRandomWalk",
                "KilledAR",
                "KilledIntegratedAR",
                "KilledAgingRate",
            ],
        ),
    ],
)
def test_each_option_meets_each_band_of_strength(designs, trait, options):
    bands = designs.groupby(np.digitize(designs["strength"], [1, 2, 4]))[trait]
    assert len(bands) == 4
    for _, band in bands:
        assert set(band.explode().dropna()) == set(options)


def test_the_designs_reach_both_ends_of_each_range(designs):
    def ends(values):
        return values.min(), values.max()

    assert len(designs) >= 1000
    assert ends(designs["subjects"]) == (20, 2000)
    assert ends(designs["visits"]) == (1, 200)
    assert ends(designs["censoring"]) == (0.05, 0.95)
    assert ends(designs["strength"]) == pytest.approx((0, 6), abs=0.05)
    assert ends(designs["families"].map(len)) == (1, 3)
    assert designs["process"].map(len).max() == 3
    assert designs["association"].map(len).max() == 3
    assert np.histogram(designs["strength"], [0, 1, 2, 4, 6])[0].min() >= DESIGNS / 4


MILD = Design(
    seed=0,
    model="JointModel",
    subjects=600,
    visits=4,
    regular=False,
    horizon=10,
    censoring=0.4,
    strength=1.0,
    baseline="weibull",
    entry=True,
    covariates=True,
)


@pytest.mark.parametrize(
    "traits",
    [
        {"process": ("intercept", "slope"), "association": ("value", "slope")},
        {"process": ("ou",), "association": ("cumulative",), "causes": 2},
        {"model": "KilledRandomWalk", "initial": "estimated", "baseline": "spline"},
    ],
)
def test_the_score_at_the_simulated_truth_is_near_zero(traits):
    design = replace(MILD, **traits)
    model, truth = sweep.model_of(design, simulate(design))
    scores = model.score_obs(truth)
    assert np.abs(scores.sum(axis=0) / np.linalg.norm(scores, axis=0)).max() < 3.5


def intervals(covering):
    return json.dumps(
        [
            {"strength": strength, "events": 50, "covers": i < covering}
            for strength in (0.5, 1.5, 3, 5)
            for i in range(20)
        ]
    )


@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        ({}, None),
        ({"llf": -100.6, "warnings": '["Flat"]', "events": 19}, None),
        ({"error": "ValueError: no start"}, "No exception"),
        ({"llf": -100.6}, "No silent fit"),
        ({"llf": np.nan}, "No silent fit"),
        ({"warnings": '["Flat"]'}, "Warnings"),
        ({"seconds": 21.0}, "No fit over"),
        ({"associations": intervals(covering=10)}, "Coverage"),
    ],
)
def test_the_report_fails_the_condition_that_a_fit_breaks(fault, failure, capsys):
    sound = {"events": 50, "size": 100, "seconds": 1.0, "error": None, "warnings": None}
    sound |= {"llf": -100.4, "llf_truth": -100.0, "associations": intervals(19)}
    records = pd.DataFrame([sound, sound, sound | fault]).assign(seed=range(3))
    assert report(records) == (failure is None)
    failed = [line for line in capsys.readouterr().out.splitlines() if "FAIL" in line]
    assert all(line.startswith(f"FAIL  {failure}") for line in failed)
