"""New cohorts from a fit, in the layout of its data."""

from typing import Any

import numpy as np
import pandas as pd

from ..exceptions import SizeError
from ..parallel import Seed
from .lifetimes import ALIGN, CENSORED, INTERVAL
from .predictions import Predictions

MAX_SUBJECTS = 50_000_000


def simulate(
    fit: Predictions, n: int | None, data: Any, censor_at: float | None, rng: Seed
) -> pd.DataFrame:
    """Draw a cohort; see ``results.simulate``."""
    model, generator = fit.model, np.random.default_rng(rng)
    lives, pooled = model._table.lifetimes, model._exposure.lifetimes
    used = list(model._frame) if model._design is None else model._design.columns
    if data is None:
        n = round(model.nobs) if n is None else n
        if n > MAX_SUBJECTS:
            raise SizeError(f"A cohort may have {MAX_SUBJECTS:,} subjects, not {n:,}.")
        drawn = generator.choice(len(lives), n, p=lives.weight / lives.weight.sum())
        frame = model._frame[used].iloc[model._table.rows[lives.first[drawn]]]
        covariates, entry = lives.covariates[lives.first[drawn]], lives.entry[drawn]
    elif n is not None:
        raise ValueError("Give n or data, not both.")
    else:
        frame = model._new_frame(data)
        covariates, entry = (
            model._covariates(frame),
            np.full(len(frame), model._earliest),
        )
        if "entry" in model._columns and model._columns["entry"].name in frame:
            entry = fit._ages(frame[model._columns["entry"].name])
    frame = frame.reset_index(drop=True)

    effect = fit._effects(covariates)[:, None]
    cohorts = fit._at_entry(effect, np.zeros_like(effect)).at(entry[:, None])
    ages = cohorts.quantiles(generator.random((len(frame), 1)))[:, 0]
    lower = upper = ages = np.maximum(ages, np.nextafter(entry, np.inf))
    if model.interval is not None:  # on the same census days as the data
        width = model.interval
        phase = pooled.upper[pooled.outcome == INTERVAL][0] % width
        upper = phase + width * np.maximum(np.ceil((ages - phase) / width), phase == 0)
        ages = np.maximum(upper - ALIGN[model.align] * width, 0)
    if censor_at is None:
        is_open = (pooled.outcome == CENSORED).any() or np.isinf(ages).any()
        censor_at = float(pooled.upper.max()) if is_open else np.inf
    died = upper <= censor_at
    exit_age = np.maximum(censor_at, entry)
    if (
        model.interval is not None and censor_at < np.inf
    ):  # at the last census before it
        last = phase + width * np.floor((censor_at - phase) / width + 1e-9)
        died, exit_age = upper <= last + 1e-9 * width, np.maximum(last, entry)

    columns = {
        "subject": np.arange(1, len(frame) + 1),
        "entry": entry,
        "time": np.where(died, ages, exit_age),
        "lower": np.where(died, lower, exit_age),
        "upper": np.where(died, upper, np.inf),
        "event": died.astype(np.int64),
        "freq_weights": np.ones(len(frame), dtype=np.int64),
    }
    for role, values in columns.items():
        if role in model._columns:
            frame[model._columns[role].name] = values
        elif role == "event" and not died.all():
            frame["event"] = values
    return frame
