"""Results that use a script's own code load in another process, or say why not."""

import pickle
import re
import subprocess
import sys
import threading

import pytest
from joint_cases import VISIT, patients

import sm_killed as sk
from sm_killed import storage

FIT = """
import pickle
from dataclasses import replace
import numpy as np
import sm_killed as sk

visits = pickle.load(open("visits.pickle", "rb"))
lives = visits.drop_duplicates("id")
columns = dict(subject="id", time="time", duration="end", event="died")
offset = 1.0
squared = lambda x: (x + offset) ** 2

def root(x):
    return np.sqrt(squared(x) + 1)

def inflate(variance):
    return 2 * variance

class Noisier(sk.JointModel):
    def __init__(self, *arguments, change, **keywords):
        self.change = change
        super().__init__(*arguments, **keywords)

    def structure(self, p):
        structure = super().structure(p)
        return replace(structure, obs_var=self.change(structure.obs_var))

class Mine(sk.GammaFrailty):
    pass

joint = [
    sk.JointModel.from_formula(
        "y ~ root(time)", visits, hazard="squared(x)", **columns
    ),
    Noisier.from_formula("y ~ time", visits, change=inflate, **columns),
]
frailty = [
    model.from_formula("end ~ root(x)", lives, event="died")
    for model in (sk.GammaFrailty, Mine)
]
fits = [model.fit() for model in joint + frailty]
offset = 100.0
for number, res in enumerate(fits):
    res.save(f"{number}.pickle")
for res in fits[:2]:
    alone, shared = (sk.cross_validate(res, 2, 3, 2, n_jobs=jobs) for jobs in (1, 2))
    np.testing.assert_allclose(shared, alone, atol=1e-9)
"""
LOAD = """
import pickle
visits = pickle.load(open("visits.pickle", "rb"))
lives = visits.drop_duplicates("id")
fits = [pickle.load(open(f"{number}.pickle", "rb")) for number in range(4)]
"""
SHOW = """
for res in fits[:2]:
    print(round(res.model.loglike(res.params) - res.llf, 1) + 0)
    print(res.predict_survival(visits.head(30), 2, 3).round(8))
for res in fits[2:]:
    print(type(res.model).__name__, res.survival([3], data=lives.head(3)).round(8))
"""


def test_a_scripts_functions_and_classes_reach_workers_and_a_new_process(tmp_path):
    def run(script):
        (tmp_path / "script.py").write_text(script + SHOW)
        command = [sys.executable, "script.py"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    patients().to_pickle(tmp_path / "visits.pickle")
    fitted = run(FIT)
    assert fitted.startswith("0.0\n")
    assert run(LOAD) == fitted
    # A base class is named as users name it, so the files outlast a move of the code.
    for number in range(4):
        saved = (tmp_path / f"{number}.pickle").read_bytes()
        assert set(re.findall(rb"sm_killed\.[a-z]+", saved)) == {b"sm_killed.storage"}


def test_a_function_that_cannot_be_saved_is_named():
    lock = threading.Lock()

    def guarded(x):
        with lock:
            return x

    model = sk.JointModel.from_formula("y ~ guarded(time)", patients(), **VISIT)
    with pytest.raises(ValueError, match=r"Cannot save 'guarded'.*lock.*module"):
        pickle.dumps(model)


def test_only_code_that_is_saved_whole_needs_the_same_python(monkeypatch):
    whole, imported = (storage.pack_code(f, "it") for f in (lambda: 1, pickle.dumps))
    monkeypatch.setattr(storage, "_PYTHON", "9.9")
    assert storage.unpack_code(imported) is pickle.dumps
    with pytest.raises(ValueError, match=r"needs Python 3\.\d+, and this is 9\.9"):
        storage.unpack_code(whole)
