import numpy as np
import pytest
from joint_cases import patient_model, patients

from sm_killed.joint.fit import search


def test_a_large_panel_is_searched_on_a_sample(monkeypatch):
    monkeypatch.setattr(search, "_LEAST_SITES", 1000)
    data, sizes = patients(n=1300), []
    maximize_from = search.maximize_from

    def watched(likelihood, *arguments):
        sizes.append(len(likelihood.panel))
        return maximize_from(likelihood, *arguments)

    monkeypatch.setattr(search, "maximize_from", watched)
    model = patient_model(data, hazard="x")
    start = model.start_params.to_numpy()
    found = search.search_starts(model._live, start, np.ones(len(start), bool), 100)
    assert set(sizes) == {434}  # every third subject

    # The search ends at the sample's own maximum, and the fit at that of everyone.
    third = model._panel.ids[model._panel.rank % 3 == 0]
    sample = patient_model(data[data["id"].isin(third)], hazard="x").fit(start)
    assert np.abs((found - sample.params) / sample.bse).max() < 0.25
    assert model.fit().llf == pytest.approx(model.fit(start).llf, abs=1e-3)


def test_a_sample_keeps_enough_events(monkeypatch):
    monkeypatch.setattr(search, "_LEAST_SITES", 1000)
    data = patients(n=1300)
    rare = data.assign(died=data["died"] * (data["id"] < 200))
    assert search.thinning(patient_model(rare)._panel) == 1
