"""New cohorts from a fit, in the layout of its data."""

from typing import Any

import numpy as np
import pandas as pd

from ...core.parallel import Seed
from ...core.spells import ALIGN
from ...core.tables import Booleans, Floats
from ...exceptions import DataError, SizeError
from ..data.lifetimes import CENSORED, INTERVAL
from ..model import FrailtyModel
from .new_data import CovariateSpells, read_covariate_spells
from .predictions import Predictions

MAX_SUBJECTS = 50_000_000

_ROUNDING = 1e-9  # of the time between censuses


def simulate(
    fit: Predictions, n: int | None, data: Any, censor_at: float | None, rng: Seed
) -> pd.DataFrame:
    """Draw a cohort; see ``results.simulate``."""
    model, generator = fit.model, np.random.default_rng(rng)
    if data is None:
        spells = _draw_subjects(model, n, generator)
    elif n is not None:
        raise ValueError("Give n or data, not both.")
    else:
        spells = read_covariate_spells(model, data)
    entry = fit._ages(spells.start[spells.first])
    paths = fit._along(spells).at(entry[:, None])
    ages = paths.quantiles(generator.random((len(entry), 1)))[:, 0]
    ages = np.maximum(ages, np.nextafter(entry, np.inf))
    if censor_at is None:
        censor_at = _end_of_follow_up(model, ages)

    if model.interval is None:
        recorded, upper, died = ages, ages, ages <= censor_at
    else:
        recorded, upper, died, censor_at = _by_census(model, ages, censor_at)
    exit_age = np.maximum(censor_at, entry)
    endings = {
        "time": np.where(died, recorded, exit_age),
        "lower": np.where(died, ages, exit_age),
        "upper": np.where(died, upper, np.inf),
        "event": died.astype(np.int64),
    }
    return _as_table(model, spells, np.where(died, upper, exit_age), endings)


def _end_of_follow_up(model: FrailtyModel, ages: Floats) -> float:
    """Return the last age in the data, or inf if nobody needs to be censored."""
    lives = model._exposure.lifetimes
    is_open = (lives.outcome == CENSORED).any() or np.isinf(ages).any()
    return float(lives.upper.max()) if is_open else np.inf


def _by_census(
    model: FrailtyModel, ages: Floats, censor_at: float
) -> tuple[Floats, Floats, Booleans, float]:
    """Observe deaths on the same census days as the data.

    Return the ages as recorded, the census that finds each death, whether that census
    is held, and the last one that is.
    """
    lives, width = model._exposure.lifetimes, model.interval
    assert width is not None
    phase = lives.upper[lives.outcome == INTERVAL][0] % width
    found = phase + width * np.maximum(np.ceil((ages - phase) / width), phase == 0)
    recorded = np.maximum(found - ALIGN[model.align] * width, 0)
    last = phase + width * np.floor((censor_at - phase) / width + _ROUNDING)
    return recorded, found, found <= last + _ROUNDING * width, last


def _draw_subjects(
    model: FrailtyModel, n: int | None, generator: np.random.Generator
) -> CovariateSpells:
    """Draw fitted subjects, with a spell for each change in their covariates."""
    if model._age_terms:
        raise DataError(
            f"{', '.join(model._age_terms)} changes with age, and the table does not "
            "say how it would have gone on after a death. Give each subject's spells "
            "through the last period as data=."
        )
    lives, n = model._table.lifetimes, round(model.nobs) if n is None else n
    if n > MAX_SUBJECTS:
        raise SizeError(f"A cohort may have {MAX_SUBJECTS:,} subjects, not {n:,}.")
    drawn = generator.choice(len(lives), n, p=lives.weight / lives.weight.sum())
    rows, first = lives.spells_of(drawn)
    is_first = np.zeros(len(rows), dtype=bool)
    is_first[first] = True
    kept = is_first | lives.changes[rows].any(axis=1)
    rows, first = rows[kept], np.flatnonzero(is_first[kept])
    used = list(model._frame) if model._design is None else model._design.columns
    frame = model._frame[used].iloc[model._table.rows[rows]]
    return CovariateSpells(
        frame,
        lives.covariates[rows],
        lives.start[rows],
        first,
        pd.RangeIndex(n),
        np.full(n, np.inf),
    )


def _as_table(
    model: FrailtyModel,
    spells: CovariateSpells,
    end: Floats,
    endings: dict[str, np.ndarray],
) -> pd.DataFrame:
    """Return the spells that start before each subject's end, with its ending."""
    owner = np.repeat(np.arange(len(end)), spells.last - spells.first + 1)
    is_lived = spells.start < end[owner]
    is_lived[spells.first] = True
    frame = spells.frame[is_lived].reset_index(drop=True)
    owner, start = owner[is_lived], spells.start[is_lived]
    is_last, following = np.diff(owner, append=len(end)) > 0, np.roll(start, -1)
    going_on: dict[str, Any] = {
        "time": following,
        "lower": following,
        "upper": np.inf,
        "event": 0,
    }
    ones = np.ones(len(frame), dtype=np.int64)
    columns = {"subject": owner + 1, "entry": start}
    columns |= {
        role: np.where(is_last, values[owner], going_on[role])
        for role, values in endings.items()
    }
    columns |= {"freq_weights": ones, "weights": ones}
    for role, values in columns.items():
        if role in model._columns:
            frame[model._columns[role].name] = values
        elif role == "event" and not values.all():
            frame["event"] = values
    return frame
