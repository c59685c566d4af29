"""Cross-validated accuracy."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...core.parallel import Seed, run_tasks
from ...core.tables import Booleans, Floats, Integers
from ..data.panel import Panel
from ..estimates import Estimates
from .accuracy import Target, predict_both, score

if TYPE_CHECKING:
    from ..models.killed import KilledStateSpace

MAX_FOLDS = 1000


def cross_validate(
    model: "KilledStateSpace | Estimates",
    at: Any,
    horizon: Any,
    folds: Any = 5,
    *,
    cause: Any = None,
    alpha: float = 0.05,
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Score a joint model's predictions for subjects that it was not fitted to.

    Each fold is predicted from a fresh fit to the others, and the predictions are
    pooled. The folds share only the model's form: its knots and its categories.

    Parameters
    ----------
    model : KilledStateSpace or its results
        Parameters that are held fixed stay so.
    at, horizon, cause, alpha
        As in `KilledResults.accuracy`.
    folds : int, Series or str
        The number of folds, which then get equal shares of the events; or each
        subject's fold, as a Series by subject or a column of the data.

    Returns
    -------
    DataFrame
        As from `KilledResults.accuracy`. The intervals take the fits as given.
    """
    if isinstance(model, Estimates):
        fixed, model = dict(model.params[model.fixed_params]), model.model
    elif hasattr(model, "_live"):
        fixed = model._fixed
    else:
        raise TypeError("cross_validate takes a joint model, or its results.")
    panel = model._live.panel
    target = Target.read(panel, at, horizon, cause)
    labels = _assign(panel, folds, rng)
    held_out = [labels == fold for fold in np.unique(labels)]
    if not 2 <= len(held_out) <= MAX_FOLDS:
        raise ValueError(f"folds= must give from 2 to {MAX_FOLDS:,} folds.")
    for held in held_out:
        if not set(panel.known.cause) - {-1} <= set(panel.known.cause[~held]):
            raise ValueError(
                "One fold holds all the events of a cause, so the others cannot "
                "estimate its hazard. Spread the events over the folds."
            )
    parts = run_tasks(
        partial(_predict_fold, model, fixed, target),
        held_out,
        n_jobs=n_jobs,
        progress=progress,
        description="Folds",
    )
    risks = np.empty((*parts[0].shape[:-1], len(panel)))
    for held, part in zip(held_out, parts, strict=True):
        risks[..., held] = part
    return score(panel, target, risks, alpha)


def _assign(panel: Panel, folds: Any, rng: Seed) -> Integers:
    if isinstance(folds, str) or np.ndim(folds):
        return panel.labels_by_subject(folds, "folds")
    if folds != int(folds) or not 2 <= folds <= len(panel):
        raise ValueError(f"folds= must be from 2 to the {len(panel):,} subjects.")
    shuffled = np.random.default_rng(rng).permutation(len(panel))[panel.rank]
    return np.argsort(np.lexsort([shuffled, panel.known.cause])) % int(folds)


def _predict_fold(
    model: "KilledStateSpace", fixed: dict[str, float], target: Target, held: Booleans
) -> Floats:
    panel = model._panel
    training = model._on(panel.take(np.flatnonzero(~held)))
    with training.fix_params(fixed):
        results = training.fit()
    return predict_both(results._posterior(panel.take(np.flatnonzero(held))), target)
