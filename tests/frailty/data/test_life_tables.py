import pickle

import numpy as np
import pandas as pd
import pytest
from frailty_cases import cohort
from lifelines import KaplanMeierFitter
from numpy.testing import assert_allclose

import sm_killed as sk


def test_a_small_table_by_hand():
    data = pd.DataFrame(
        {
            "age": [0.5, 1.0, 1.5, 2.5],
            "died": [1, 1, 0, 1],
            "n": [1, 2, 4, 2],
            "enter": [0, 0, 0, 1.25],
        }
    )
    table = sk.life_table(data, event="died", freq_weights="n", entry="enter", window=3)
    assert table["age"].tolist() == [0.5, 1.5, 2.5]
    assert table["at_risk"].tolist() == [7, 4 * 0.5 + 2 * 0.75, 2]
    assert table["deaths"].tolist() == [3, 0, 2]
    assert_allclose(table["survival"], [4 / 7, 4 / 7, 0])
    assert_allclose(table["smoothed"], [1 - (4 / 7) ** 0.5, 1, 1])


def test_survival_on_whole_days_is_kaplan_meier():
    data = cohort().assign(age=lambda d: np.ceil(d["age"]), enter=np.arange(300) % 4)
    data = data.query("age > enter")
    table = sk.life_table(data, event="died", entry="enter")
    other = KaplanMeierFitter().fit(data["age"], data["died"], entry=data["enter"])
    assert_allclose(
        table["survival"], other.predict(table["age"].to_numpy() + 0.5), atol=1e-12
    )


def test_units_and_groups():
    data = cohort().assign(age=lambda d: np.ceil(d["age"]))
    days = sk.life_table(data.query("group == 'b'"), event="died")
    tenths = sk.life_table(
        data.eval("age = age * 0.1"), event="died", width=0.1, by="group"
    )
    tenths = tenths.query("group == 'b'")
    assert_allclose(tenths["rate"], days["rate"])
    assert_allclose(tenths["hazard"], 10 * days["hazard"])


@pytest.mark.parametrize(("baseline", "shape"), [("weibull", 2.5), ("gompertz", 0.3)])
def test_the_early_hazard_recovers_an_exact_law(baseline, shape):
    ages = np.arange(10) + 0.5
    rate = 0.001 * (
        ages ** (shape - 1) if baseline == "weibull" else np.exp(shape * ages)
    )
    alive = 1e6 * np.cumprod(np.append(1, 1 - rate))
    data = pd.DataFrame({"age": [*ages, 30], "n": [*(alive[:-1] * rate), alive[-1]]})
    early = sk.early_hazard(data, until=10, baseline=baseline, freq_weights="n")
    early = pickle.loads(pickle.dumps(early))
    assert_allclose([early.level, early.shape], [0.001, shape])
    assert_allclose(early.rate(ages), rate)


def test_an_early_hazard_must_suit_its_use():
    with pytest.raises(sk.DataError, match="a slope needs two"):
        sk.early_hazard(cohort(), until=1)
    fitted = sk.early_hazard(cohort(), until=5)
    with pytest.raises(ValueError, match="weibull fit"):
        sk.FrailtyMixture([1, 2], baseline="gompertz", shape=fitted)
