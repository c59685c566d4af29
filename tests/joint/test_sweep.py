"""A slice of the sweep of hard designs, and the reach of the whole."""

import numpy as np
import pandas as pd
import pytest
import sweep
from sweep_designs import DESIGNS, draw_design
from sweep_report import is_silently_low

from sm_killed.core.baselines import BASELINES
from sm_killed.joint.data.families import FAMILIES
from sm_killed.joint.parameters.associations import ASSOCIATIONS
from sm_killed.joint.parameters.processes import PROCESSES


@pytest.mark.parametrize("seed", range(16))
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
