import numpy as np
import pytest
from joint_cases import patient_model, patients

from sm_killed.joint.fit import search
from sm_killed.joint.fit.climb import Climb


def test_a_large_panel_is_searched_on_a_sample(monkeypatch):
    data, sizes = patients(n=1300), []
    run = Climb.run

    def watched(climb, *arguments, **keywords):
        sizes.append(len(climb.likelihood.panel))
        return run(climb, *arguments, **keywords)

    monkeypatch.setattr(Climb, "run", watched)
    model = patient_model(data, hazard="x")
    start = model.start_params.to_numpy()
    found = search.search_starts(model._live, start, np.ones(len(start), bool), 100)
    assert set(sizes) == {434}  # every third subject

    # The search ends at the sample's own maximum, and the fit at that of everyone.
    third = model._panel.ids[model._panel.rank % 3 == 0]
    sample = patient_model(data[data["id"].isin(third)], hazard="x").fit(start)
    assert np.abs((found.point.params - sample.params) / sample.bse).max() < 0.25
    assert model.fit().llf == pytest.approx(model.fit(start).llf, abs=1e-3)


def test_a_sample_keeps_enough_events():
    data = patients(n=1300)
    rare = data.assign(died=data["died"] * (data["id"] < 200))
    assert search.thinning(patient_model(rare)._panel, 1000) == 1
