"""A process, association, baseline or family is added by declaring it in one place."""

from dataclasses import dataclass

import brute_force
import numpy as np
import pytest
from joint_cases import patient_model, patients, small_case
from numpy.testing import assert_allclose

from sm_killed.core.baselines import BASELINES, Flexible
from sm_killed.joint.data.families import FAMILIES, Binomial
from sm_killed.joint.data.trends import trend_at
from sm_killed.joint.parameters.associations import (
    ASSOCIATIONS,
    SLOPE,
    VALUE,
    Association,
)
from sm_killed.joint.parameters.processes import PROCESSES, Process


def by_brute_force(params, table, **keywords):
    twin = brute_force.Continuous(params, {"y": "gaussian"}, **keywords)
    rng = np.random.default_rng(0)
    return [twin.loglike(rows, rng, 2**12) for _, rows in table.groupby("id")]


def test_a_new_process(monkeypatch):
    process = Process("integrated-brownian", "level", SLOPE, has_noise=True)
    monkeypatch.setitem(PROCESSES, process.name, process)
    _, params, table, _ = small_case("slopes")
    model = patient_model(table, process=["intercept", "slope", process.name])
    others = brute_force.process_cov

    def process_cov(p, t, *tags):
        early, late = np.minimum.outer(t, t), np.maximum.outer(t, t)
        return others(p, t, *tags) + 0.2 * early**2 * (3 * late - early) / 6

    monkeypatch.setattr(brute_force, "process_cov", process_cov)
    found = model.loglikeobs(params | {"var.integrated-brownian": 0.2})
    assert_allclose(found, by_brute_force(params, table), atol=0.02)


def test_a_new_association(monkeypatch):
    """The marker's distance from its trend: as its value, with the trend taken out."""
    deviation = Association(
        "deviation", VALUE, lambda *at: 0 * trend_at(*at), "deviation of "
    )
    monkeypatch.setitem(ASSOCIATIONS, deviation.name, deviation)
    _, params, table, _ = small_case("slopes")
    renamed = {name.replace(".value", ".deviation"): v for name, v in params.items()}
    found = patient_model(table, association="deviation").loglikeobs(renamed)
    centered = table.assign(
        y=table["y"] - params["Intercept"] - params["time"] * table["time"]
    )
    expected = by_brute_force(params, centered, trend=lambda t, tag: 0 * t)
    assert_allclose(found, expected, atol=0.02)
    summary = str(patient_model(association="deviation").fit().summary())
    assert "association.deviation * deviation of true y at t" in " ".join(
        summary.split()
    )


@dataclass(frozen=True)
class Line(Flexible):
    """The Gompertz baseline in other clothes: log levels at times 0 and 1."""

    name = "line"
    default_knots, events_per_knot = 0, 1
    hazard_formula = "exp(a line in t)"
    size = 2

    def design(self, t):
        return np.column_stack([1 - t, t])


def test_a_new_baseline(monkeypatch):
    monkeypatch.setitem(BASELINES, Line.name, Line)
    new, known = (patient_model(baseline=name).fit() for name in ("line", "gompertz"))
    level, rate = known.params[["gompertz.log_level", "gompertz.rate"]]
    assert new.llf == pytest.approx(known.llf, abs=1e-3)
    assert_allclose(new.params.filter(like="line."), [level, level + rate], atol=5e-3)
    survival = [fit.predict_survival(at=2, horizons=3) for fit in (new, known)]
    assert_allclose(*survival, atol=2e-3)


class OutOfFive(Binomial):
    name = "out-of-five"
    default_known = 5.0


def test_a_new_family(monkeypatch):
    monkeypatch.setitem(FAMILIES, OutOfFive.name, OutOfFive())
    data = patients(40).assign(k=lambda d: (d["y"] + 2).round().clip(0, 5), size=5)
    keywords = {"formula": "k ~ time", "process": "intercept"}
    new = patient_model(data, family="out-of-five", **keywords).fit()
    known = patient_model(data, family="binomial", trials="size", **keywords).fit()
    assert_allclose(new.params, known.params)
    assert_allclose(new.simulate(rng=0)["k"], known.simulate(rng=0)["k"])
    assert_allclose(new.resid, known.resid)
