"""Which standard errors a fit can have, given its weights and its clusters."""

from typing import Any

import numpy as np
import pandas as pd

from ...core import tables
from ...core.inference.clusters import refuse_one_cluster, rests_on_one_cluster
from ...core.tables import Booleans, Integers
from ...exceptions import DataError
from ..model import FrailtyModel
from .covariance import COV_TYPES, Clusters, Errors


def read_errors(
    model: FrailtyModel, cov_type: str | None, groups: Any, free: Booleans
) -> Errors:
    """Check how the standard errors of the `free` parameters were asked for."""
    _check_counts(model)
    if cov_type is None:
        cov_type = "auto" if groups is None else "cluster"
    tables.choice("cov_type", cov_type, COV_TYPES)
    if (cov_type == "cluster") != (groups is not None):
        raise ValueError("cov_type='cluster' and groups= go together.")
    if groups is not None:
        return _by_cluster(model, groups, free[model._exposure.coefficients])
    if "weights" not in model._columns:
        return Errors(cov_type)
    if cov_type == "nonrobust":
        raise ValueError("Sampling weights need robust errors: leave out cov_type=.")
    subjects = np.count_nonzero(model._table.lifetimes.weight)
    return Errors("robust", clusters_of(model, np.arange(subjects)))


def clusters_of(model: FrailtyModel, codes: Integers) -> Clusters:
    """Return the clusters, given those of the subjects who have some weight."""
    weight = model._table.lifetimes.weight
    return Clusters(codes, model._position[weight > 0], weight[weight > 0])


def _check_counts(model: FrailtyModel) -> None:
    if (column := model._columns.get("freq_weights")) is None:
        return
    who = model._columns.get("subject")
    counts = tables.numbers(column, who)
    remedy = (
        "freq_weights= are numbers of subjects, and set the standard errors. Give "
        "shares or sampling weights as weights=, or round counts that were estimated."
    )
    is_fraction = np.abs(counts - counts.round()) > 1e-9 * counts
    tables.refuse(column, is_fraction, "holds fractions", remedy, who)


def _by_cluster(model: FrailtyModel, groups: Any, free: Booleans) -> Errors:
    labels, lives = model._labels(groups), model._table.lifetimes
    codes = tables.labels(labels, model._columns.get("subject"))[0]
    codes = model._table.by_subject(labels, codes)[lives.weight > 0]
    codes = pd.factorize(codes, sort=True)[0]
    if not codes.any():
        raise DataError("Clusters need at least two groups.")

    spells, first = lives.spells_of(np.flatnonzero(lives.weight))
    centered = (lives.covariates[spells] - model._exposure.center)[:, free]
    alone = np.zeros(len(free), dtype=bool)
    alone[free] = rests_on_one_cluster(
        np.column_stack([np.ones(len(spells)), centered]),
        codes.repeat(np.diff(first, append=len(spells))),
    )[1:]
    # Effects of the clusters themselves are there to be adjusted for, not tested.
    if model._design is None or labels.name not in model._design.columns:
        refuse_one_cluster(np.array(model.exog_names)[alone].tolist(), labels.name)
    return Errors("cluster", clusters_of(model, codes), labels.name, alone)
