"""Seeded properties: what must not change a fit, and what any fit must satisfy."""

import io

import numpy as np
import pandas as pd
import pytest
from frailty_cases import SPELLS, cohort, fit, spells
from numpy.testing import assert_allclose

import sm_killed as sk

KINDS = [sk.FrailtyMixture, sk.GammaFrailty]
AGES = np.array([2.0, 8, 20])


def assert_same(one, other, tolerance=1e-7):
    assert one.llf == pytest.approx(other.llf, abs=tolerance)
    assert_allclose(one.params, other.params, atol=tolerance)
    assert_allclose(one.bse, other.bse, atol=tolerance)
    assert_allclose(one.survival(AGES), other.survival(AGES), atol=tolerance)


@pytest.mark.parametrize("kind", KINDS)
def test_row_order_ids_and_index_change_nothing(kind):
    data = spells()
    other = data.sample(frac=1, random_state=1).iloc[:, ::-1]
    ids = pd.Categorical(other["id"].str[1:].astype(int), categories=range(500, -1, -1))
    other = other.assign(id=ids).set_axis([7] * len(other))
    one, two = (
        kind.from_formula("lower ~ dose", d, shape=2, **SPELLS).fit()
        for d in (data, other)
    )
    assert_same(one, two)
    assert one.test_spacings().statistic == pytest.approx(two.test_spacings().statistic)
    renamed = two.posterior_frailty().rename(lambda i: f"s{i}").sort_index()
    assert_allclose(one.posterior_frailty(), renamed)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("groups", [None, "cage"])
def test_weights_are_repeated_rows(kind, groups):
    data = cohort().assign(count=np.arange(300) % 7 // 2)
    repeated = data.loc[data.index.repeat(data["count"])]
    one, two = (
        kind.from_formula("age ~ dose", d, event="died", freq_weights=w).fit(
            groups=groups
        )
        for d, w in ((data, "count"), (repeated, None))
    )
    assert_same(one, two)
    assert one.bic == pytest.approx(two.bic)
    assert_allclose(one.bootstrap(3, rng=0).params, two.bootstrap(3, rng=0).params)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("baseline", "shape"), [("weibull", None), ("gompertz", 0.15)])
@pytest.mark.parametrize(("unit", "scale", "shift"), [(365.25, 1e6, 0), (1e-4, 1, 1e6)])
def test_units_shifts_and_the_reference_change_no_fit(
    kind, baseline, shape, unit, scale, shift
):
    data = cohort()
    other = data.assign(
        age=data["age"] * unit,
        dose=data["dose"] * scale + shift,
        group=pd.Categorical(data["group"], [*"zbca"]),
    )
    one = fit(data, kind=kind, baseline=baseline, shape=shape)
    two = fit(other, kind=kind, baseline=baseline, shape=shape and shape / unit)
    assert two.llf + data["died"].sum() * np.log(unit) == pytest.approx(
        one.llf, abs=1e-4
    )
    assert two.params["dose"] * scale == pytest.approx(one.params["dose"], rel=1e-3)
    assert two.bse["dose"] * scale == pytest.approx(one.bse["dose"], rel=1e-3)
    assert two.params["group[T.a]"] == pytest.approx(
        -one.params["group[T.b]"], rel=1e-3
    )
    assert_allclose(
        two.survival(AGES * unit, other), one.survival(AGES, data), atol=1e-4
    )


def test_shifting_a_covariate_changes_no_fit_with_delayed_entry():
    data = spells().eval("enter = enter + 0.01")
    one, two = (
        sk.FrailtyMixture.from_formula(f"lower ~ {term}", data, shape=2, **SPELLS).fit()
        for term in ("dose", "I(dose + 50)")
    )
    assert_same(one, two, 1e-5)


def test_weibull_hazard_ratios_are_the_shape_times_the_time_ratios():
    time, hazard = fit(cohort()), fit(cohort(), effect="hazard")
    assert_allclose(hazard.params, 2 * time.params, atol=1e-5)
    assert_allclose(hazard.bse, 2 * time.bse, atol=1e-5)


def test_splitting_a_life_into_spells_changes_nothing():
    data = cohort().assign(id=range(300), enter=0.0)
    halves = [
        data.assign(age=data["age"] / 2, died=0),
        data.assign(enter=data["age"] / 2),
    ]
    assert_same(fit(data), fit(pd.concat(halves), subject="id", entry="enter"), 1e-4)


def test_every_way_to_give_an_interval_agrees():
    data = cohort().assign(age=lambda d: np.ceil(d["age"]))
    died = data["died"]
    base = fit(data, interval=1)
    assert_same(
        base, fit(data.assign(age=data["age"] - died), interval=1, align="start")
    )
    assert_same(
        base, fit(data.assign(age=data["age"] - died / 2), interval=1, align="center")
    )
    data = data.assign(
        low=data["age"] - died, high=data["age"].where(died == 1, np.inf)
    )
    assert_same(base, fit(data, bounds=("low", "high"), event=None))
    assert_same(base, fit(data.eval("low = age - 1"), bounds=("low", "age")))


def test_arrays_agree_with_the_formula():
    data = cohort()
    exog = np.column_stack([np.ones(300), data["dose"]])
    res = sk.FrailtyMixture(
        data["age"].tolist(), exog, event=data["died"].to_numpy(), shape=2
    ).fit()
    expected = fit(data, "age ~ dose")
    assert_same(res, expected)
    assert_allclose(res.survival(5, exog[:3]), expected.survival(5, data[:3]))


SAVED = {
    "text": lambda d: d.astype(str),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "booleans": lambda d: d.assign(died=d["died"] == 1),
    "timedeltas": lambda d: d.assign(age=pd.to_timedelta(d["age"], unit="D")),
    "empty rows": lambda d: pd.read_csv(
        io.StringIO(d.to_csv(index=False) + ",,,,\n,,,,\n")
    ),
    "padded header": lambda d: d.rename(columns=lambda name: f" {name} "),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_table_as_users_save_it_gives_the_same_fit(save):
    data = save(cohort())
    before = data.copy()
    found, expected = (fit(d).model.fit(groups="cage") for d in (data, cohort()))
    assert_same(found, expected, 1e-5)
    pd.testing.assert_frame_equal(data, before)
    tables = (sk.life_table(d, event="died", by="group") for d in (data, cohort()))
    assert_allclose(*(table["rate"] for table in tables))


def test_column_names_may_have_spaces_and_dots():
    data = cohort().rename(columns={"age": "age at death", "dose": "dose.mg"})
    assert_same(fit(data, "age at death ~ dose.mg + group"), fit(cohort()))


def test_a_later_change_to_the_table_does_not_reach_the_fit():
    data = cohort()
    res = fit(data, "age ~ dose")
    before = res.posterior_frailty(), res.simulate(rng=0)
    data.loc[:, ["age", "dose"]] = 1.0
    assert_allclose(res.posterior_frailty(), before[0])
    assert_allclose(res.simulate(rng=0), before[1])


@pytest.mark.parametrize("seed", range(16))
def test_random_designs_converge_to_proper_curves(seed):
    rng = np.random.default_rng(seed)
    n, shape = rng.choice([60, 500]), rng.choice([0.6, 1, 4])
    frailty = [np.ones(n), rng.gamma(0.5, 2, n), rng.choice([1e-9, 1, 30], n)][seed % 3]
    dose, enter = rng.normal(size=n), rng.uniform(0, 0.3, n) * (seed % 4 == 1)
    ages = (rng.exponential(size=n) / frailty * np.exp(dose / 2)) ** (1 / shape)
    options = (
        {"baseline": "gompertz", "shape": shape - 1}
        if seed % 5 == 0
        else {"shape": shape}
    )
    if seed % 2 == 0:
        ages, options["interval"] = np.ceil(8 * ages) / 8, 0.125
    data = pd.DataFrame(
        {"age": ages.clip(max=3), "died": ages <= 3, "dose": dose, "enter": enter}
    )
    res = fit(data[ages > enter], "age ~ dose", entry="enter", **options)
    assert res.optimality_gap < 1e-3
    assert res.atoms["mass"].sum() == pytest.approx(1)
    grid = np.append(np.linspace(0.3, 5, 30), [50, 1e4])
    survival = res.survival(grid, data.head(5)).to_numpy()
    assert ((survival >= 0) & (survival <= 1)).all()
    assert (np.diff(survival) <= 1e-15).all()
    assert (res.hazard(grid) >= 0).all()
    life = res.remaining_life(data.head(5), at=0.5, horizon=2)
    assert ((life["lower"] <= life["median"]) & (life["median"] <= life["upper"])).all()
    assert (life["restricted_mean"] <= np.minimum(life["mean"], 2) + 1e-9).all()
    assert 0 <= res.test_spacings().pvalue <= 1
