"""Cross-validated accuracy."""

from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from ..core.parallel import Seed, run_tasks
from ..core.tables import Booleans, Floats, Integers
from .data.panel import Panel
from .diagnostics.accuracy import Target, predict_both, score
from .models.killed import KilledStateSpace
from .predict.landmarks import read_shared_times
from .results import KilledResults

MAX_FOLDS = 1000


def cross_validate(
    model: KilledStateSpace | KilledResults,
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
    model, fixed = _model_and_fixed(model)
    panel = model._live.panel
    at = read_shared_times(at, "at", panel.layout.axis)
    target = Target.read(panel, at, horizon, cause)
    held_out = _split(panel, folds, rng)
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


def _model_and_fixed(given: Any) -> tuple[KilledStateSpace, dict[str, float]]:
    """Return the model to refit, and the parameters that it holds fixed."""
    if isinstance(given, KilledStateSpace):
        return given, given._fixed
    if isinstance(given, KilledResults):
        fixed = dict(given.params[given.fixed_params])
        return cast(KilledStateSpace, given.model), fixed
    raise TypeError("cross_validate takes a joint model, or its results.")


def _split(panel: Panel, folds: Any, rng: Seed) -> list[Booleans]:
    """Mark the subjects of each fold."""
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
    return held_out


def _assign(panel: Panel, folds: Any, rng: Seed) -> Integers:
    if isinstance(folds, str) or np.ndim(folds):
        return panel.labels_by_subject(folds, "folds")
    if folds != int(folds) or not 2 <= folds <= len(panel):
        raise ValueError(f"folds= must be from 2 to the {len(panel):,} subjects.")
    shuffled = np.random.default_rng(rng).permutation(len(panel))[panel.rank]
    return np.argsort(np.lexsort([shuffled, panel.known.cause])) % int(folds)


def _predict_fold(
    model: KilledStateSpace, fixed: dict[str, float], target: Target, held: Booleans
) -> Floats:
    panel = model._panel
    training = model._on(panel.take(np.flatnonzero(~held)))
    with training.fix_params(fixed):
        results = training.fit()
    return predict_both(results._reader.of(panel.take(np.flatnonzero(held))), target)
