"""Cross-validated predictions on real trials, beside those recorded for R's JM 1.5-2.

python benchmarks/study_prediction.py

A subject's fold is the rank of its id modulo 5, and the folds' predictions are pooled.
"""

import warnings

import numpy as np
import pandas as pd
from harness import DATA
from sksurv.metrics import brier_score, cumulative_dynamic_auc
from sksurv.util import Surv

import sm_killed as sk

PBC = {"subject": "id", "time": "year", "duration": "years", "event": "status2"}
AIDS = {"subject": "patient", "time": "obstime", "duration": "Time", "event": "death"}
BILIRUBIN = "np.log(serBilir) ~ year"
# The formula, columns, landmarks and horizon; then JM's Brier scores and AUCs.
TRIALS = {
    "pbc2": (
        BILIRUBIN,
        PBC,
        [2, 4, 6],
        3,
        [0.1024, 0.1143, 0.1403],
        [0.886, 0.8, 0.784],
    ),
    "aids": ("CD4 ~ obstime", AIDS, [6, 12], 6, [0.1479, 0.1679], [0.732, 0.625]),
}
SLOPE, BROWNIAN = ["intercept", "slope"], ["intercept", "brownian"]
MORE_MARKERS = [
    ["albumin"],
    ["albumin", "np.log(prothrombin)"],
    ["albumin", "np.log(prothrombin)", "np.log(SGOT)"],
]


def folds_of(table, subject, count=5):
    ids = np.sort(table[subject].unique())
    return pd.Series(np.arange(len(ids)) % count, ids)


def one_marker():
    for name, (formula, columns, at, horizon, brier, auc) in TRIALS.items():
        table = pd.read_csv(DATA / f"{name}.csv")
        folds = folds_of(table, columns["subject"])
        scores = {"JM, recorded": pd.DataFrame({"brier": brier, "auc": auc}, at)}
        for process in (SLOPE, BROWNIAN, [*SLOPE, "brownian"]):
            model = sk.JointModel.from_formula(
                formula, table, process=process, **columns
            )
            result = sk.cross_validate(model, at, horizon, folds)
            scores[" + ".join(process)] = result[["brier", "auc"]].set_axis(at)
        scores["no marker"] = (
            result[["baseline_brier"]].set_axis(at).set_axis(["brier"], axis=1)
        )
        show(f"{name}, one marker", scores)


def show(title, scores):
    table = pd.DataFrame({name: frame.unstack() for name, frame in scores.items()}).T
    table["mean brier"] = table["brier"].mean(axis=1)
    print(f"\n{title}\n{table.round(4).to_string(na_rep='')}", flush=True)


def several_markers():
    """Choose a model by cross-validation within each training fold, then predict."""
    table = pd.read_csv(DATA / "pbc2.csv")
    _, _, at, horizon, brier, auc = TRIALS["pbc2"]
    folds = folds_of(table, "id")
    risks = {None: [], "age": []}
    for fold, hazard in ((fold, hazard) for fold in range(5) for hazard in risks):
        held = table["id"].map(folds) == fold
        training = table[~held]
        candidates = {
            ", ".join(markers): sk.JointModel.from_formula(
                [BILIRUBIN, *(f"{marker} ~ year" for marker in markers)],
                training,
                hazard=hazard,
                **PBC,
            )
            for markers in MORE_MARKERS
        }
        inner = folds_of(training, "id", 3)
        losses = {
            name: sk.cross_validate(model, at, horizon, inner)["brier"].mean()
            for name, model in candidates.items()
        }
        chosen = min(losses, key=losses.get)
        print(f"fold {fold}, hazard={hazard}: bilirubin, {chosen}", flush=True)
        results = candidates[chosen].fit()
        survival = {
            t: results.predict_survival(table[held], t, horizon)[horizon] for t in at
        }
        risks[hazard].append(1 - pd.DataFrame(survival))
    scores = {
        "JM, one marker, recorded": pd.DataFrame({"brier": brier, "auc": auc}, at)
    }
    outcomes = table.groupby("id")[["years", "status2"]].first()
    for hazard, parts in risks.items():
        scores[f"chosen, hazard={hazard}"] = pooled(pd.concat(parts), outcomes, horizon)
    show("pbc2, several markers", scores)


def pooled(risks, outcomes, horizon):
    """Score predictions that came from different models, with scikit-survival."""
    rows = {}
    for at, risk in risks.items():
        alive = outcomes[outcomes["years"] > at]
        fates, risk = (
            Surv.from_arrays(alive["status2"], alive["years"]),
            risk[alive.index],
        )
        rows[at] = {
            "brier": brier_score(fates, fates, 1 - risk, at + horizon)[1][0],
            "auc": cumulative_dynamic_auc(fates, fates, risk, at + horizon)[1],
        }
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        one_marker()
        several_markers()
    print(
        "\nWarnings:",
        pd.Series([w.category.__name__ for w in caught]).value_counts().to_dict(),
    )
