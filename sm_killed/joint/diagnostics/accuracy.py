"""How well predictions from a landmark match what happened."""

import warnings
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

from ...core import tables
from ...core.inference.covariance import check_alpha
from ...core.tables import Booleans, Floats
from ..data.layout import Layout
from ..data.outcomes import Outcomes
from ..data.panel import Panel
from ..predict.grid import Grid
from ..predict.landmarks import read_shared_times
from ..predict.posterior import Posterior
from .at_risk import choose_times, share_alive, time_index
from .censoring import Window, last_followed
from .forecasts import forecast

MAX_GROUPS = 100
# The errors allowed in forecasts that enter a mean square, and so count squared.
_BASELINE_TOLERANCE, _LIFE_TOLERANCE = 0.005, 0.003
_LIFE_GRID_GROWTH = 0.15  # a coarse grid, for the same reason
_LANDMARKS = 5  # of R squared, by default
_ROUNDING = 1e-9  # a spread below this share of the values is none


class Target(NamedTuple):
    """An event to predict, of one cause or any, within horizons of landmarks."""

    at: Floats
    horizons: Floats
    cause: int | None

    @classmethod
    def read(cls, panel: Panel, at: Floats, horizon: Any, cause: Any) -> "Target":
        """Read a user's `horizon` and `cause`; refuse what the outcomes cannot tell."""
        layout = panel.layout
        horizons = read_shared_times(horizon, "horizon", layout.axis)
        if horizons[0] == 0:
            raise ValueError("horizon= must be above zero.")
        if cause is not None:
            causes = layout.causes or []
            if len(causes) < 2:
                raise ValueError("cause= is for a model with competing causes.")
            cause = causes.index(tables.choice("cause", cause, causes))
        for landmark in at:
            _window(panel.known, landmark, horizons[-1])
        return cls(at, horizons, cause)

    def pairs(self) -> Iterator[tuple[int, int, float, float]]:
        """Yield each landmark's position and each horizon's, and the two values."""
        for (i, at), (j, horizon) in product(
            enumerate(self.at), enumerate(self.horizons)
        ):
            yield i, j, at, horizon

    def happened(self, window: Window) -> Booleans:
        """Mark the entries that had the event."""
        return window.cause >= 0 if self.cause is None else window.cause == self.cause


def predict_risk(posterior: Posterior, target: Target, markers: bool = True) -> Floats:
    """Return the chance of the event, as (landmarks, horizons, subjects)."""
    grid = Grid.to_horizons(posterior, target.horizons)
    when, who = np.nonzero(share_alive(posterior.panel.known, target.at[:, None]))
    risk = np.zeros((len(target.at), len(target.horizons), len(posterior.panel)))
    if len(who):
        options = {} if markers else {"tolerance": _BASELINE_TOLERANCE}
        future, place = forecast(posterior, who, target.at[when], markers, **options)
        survival, incidence = future.curves(grid, causes=target.cause is not None)
        chances = 1 - survival if target.cause is None else incidence[..., target.cause]
        risk[when, :, who] = chances[place]
    return risk


def predict_both(posterior: Posterior, target: Target) -> Floats:
    """Return `predict_risk` with the markers, and without."""
    return np.array([predict_risk(posterior, target, use) for use in (True, False)])


def critical(alpha: float) -> float:
    """Return the normal quantile of a two-sided interval."""
    check_alpha(alpha)
    return float(-ndtri(alpha / 2))


def score(panel: Panel, target: Target, risks: Floats, alpha: float) -> pd.DataFrame:
    """Return the Brier score and the AUC of `predict_both`."""
    z, rows = critical(alpha), []
    has_covariates = bool(panel.covariates.size or panel.layout.trends_differ)
    for i, j, at, horizon in target.pairs():
        window = _window(panel.known, at, horizon)
        risk, baseline = risks[:, i, j, window.subject]
        event = target.happened(window)
        rows.append(_scores(window, event, risk, baseline, has_covariates, z))
        if np.isnan(rows[-1]["auc"]):
            warnings.warn(
                f"The AUC at {at:g} is NaN: within {horizon:g} of it, either nobody or "
                "everybody had the event. Choose another landmark or horizon.",
                stacklevel=3,
            )
    return pd.DataFrame(rows, _index(panel.layout, target))


def calibrate(
    posterior: Posterior, target: Target, groups: int, alpha: float
) -> pd.DataFrame:
    """Return the mean predicted and the observed risk, in groups of rising risk."""
    if groups != int(groups) or not 1 <= groups <= MAX_GROUPS:
        raise ValueError(f"groups= is a whole number from 1 to {MAX_GROUPS}.")
    known, z, frames = posterior.panel.known, critical(alpha), []
    risks = predict_risk(posterior, target)
    columns = ["at_risk", "predicted", "observed", "lower", "upper"]
    for i, j, at, horizon in target.pairs():
        who = np.flatnonzero(share_alive(known, at))
        risk = risks[i, j, who]
        # Equal risks stay together, so there may be fewer groups than were asked for.
        labels = np.searchsorted(np.sort(risk), risk) * groups // len(who)
        rows = []
        for label in np.unique(labels):
            window = Window(known.take(who[labels == label]), at, at + horizon)
            if not window.followed:
                warnings.warn(
                    f"At {at:g}, a group's observed risk is NaN: its last subject is "
                    "censored before the horizon. Use fewer groups= or less horizon=.",
                    stacklevel=3,
                )
            observed = _observed_risk(window, target.happened(window), z)
            rows.append([window.at_risk, risk[labels == label].mean(), *observed])
        numbers = pd.RangeIndex(1, len(rows) + 1, name="group")
        frames.append(pd.DataFrame(rows, numbers, columns))
    index = _index(posterior.spec.layout, target)
    return pd.concat(frames, keys=index, names=[*index.names, "group"])


def r_squared(
    posterior: Posterior, at: Floats | None, restrict: float | None, alpha: float
) -> pd.DataFrame:
    """Return the share of the variance of remaining life that is explained."""
    known, axis, z = posterior.panel.known, posterior.spec.layout.axis, critical(alpha)
    if at is None:  # the first has no markers yet, and the last few lives left
        at = choose_times(known, axis, count=_LANDMARKS + 2)
        at = at[1:-1] if len(at) > 2 else at
    rows = [_r_squared_at(posterior, landmark, restrict, z) for landmark in at]
    columns = ["at_risk", "restrict", "r_squared", "lower", "upper"]
    return pd.DataFrame(rows, time_index(at, "at", axis), columns)


def _scores(
    window: Window,
    event: Booleans,
    risk: Floats,
    baseline: Floats,
    has_covariates: bool,
    z: float,
) -> dict[str, float]:
    """Score the risks of one landmark and horizon, with the markers and without."""
    loss, baseline_loss = (event - risk) ** 2, (event - baseline) ** 2
    gain, error = window.mean(baseline_loss - loss)
    return {
        "at_risk": window.at_risk,
        "events": int(event.sum()),
        **_bounded("brier", *window.mean(loss), z),
        **_bounded("auc", *_auc(window, event, risk), z),
        "baseline_brier": window.mean(baseline_loss)[0],
        # Without covariates only the folds' fits differ, and they rank nobody.
        "baseline_auc": _auc(window, event, baseline * has_covariates)[0],
        "gain": gain,
        "gain_lower": gain - z * error,
        "gain_upper": gain + z * error,
    }


def _observed_risk(window: Window, event: Booleans, z: float) -> list[float]:
    """Return the weighted share that had the event, and Wilson's interval for it."""
    if not window.followed:
        return [np.nan] * 3
    share, error = window.mean(event.astype(float))
    if error > _ROUNDING:  # the number of subjects that would give this error
        count = share * (1 - share) / error**2
    else:
        count = max(int(np.count_nonzero(window.weight)), 1)
    shrink = z**2 / count
    half = np.sqrt(shrink * max(share * (1 - share), 0) + shrink**2 / 4)
    ends = (share + shrink / 2 + np.array([-half, half])) / (1 + shrink)
    return [share, *ends.clip(0, 1)]


def _r_squared_at(
    posterior: Posterior, at: float, restrict: float | None, z: float
) -> list[float]:
    """Return a row of `r_squared`."""
    known = posterior.panel.known
    _check_at_risk(known, at)
    end = at + restrict if restrict else last_followed(known, at)
    window = _window(known, at, restrict or end - at, end)
    who, life = window.subject, window.time - at
    grid = Grid.to_reach(posterior, end - at, growth=_LIFE_GRID_GROWTH)
    future, _ = forecast(posterior, who, np.full(len(who), at), True, _LIFE_TOLERANCE)
    missed = (life - future.curves(grid)[0] @ grid.area) ** 2
    total = (life - window.mean(life)[0]) ** 2
    variance = window.mean(total)[0]
    if not variance > (_ROUNDING * end) ** 2:
        raise ValueError(
            f"Remaining life at {at:g} does not vary, so there is nothing to "
            "explain. Choose an earlier landmark or a longer restrict=."
        )
    # The interval is symmetric in the log of the unexplained share.
    error = window.mean(missed)[0]
    width = z * window.error(missed / error - total / variance)
    shares = 1 - error / variance * np.exp([0, width, -width])
    return [window.at_risk, end - at, *shares]


def _check_at_risk(known: Outcomes, at: float) -> None:
    if not share_alive(known, at).any():
        raise ValueError(
            f"Nobody is at risk at {at:g}: follow-up runs from the first entry, at "
            f"{known.entry.min():g}, to {known.duration.max():g}."
        )


def _window(
    known: Outcomes, at: float, horizon: float, end: float | None = None
) -> Window:
    """Return a window that can be judged. `end` is at + horizon, without rounding."""
    _check_at_risk(known, at)
    window = Window(known, at, at + horizon if end is None else end)
    if not window.followed:
        raise ValueError(
            f"Nobody at risk at {at:g} is followed to {at + horizon:g}, so predictions "
            "that far cannot be judged. Choose a shorter horizon."
        )
    return window


def _auc(window: Window, event: Booleans, risk: Floats) -> tuple[float, float]:
    """Return the chance that a case outranks a control, and its standard error."""
    position = np.unique(risk, return_inverse=True)[1]
    cases, controls = (
        np.bincount(position, window.weight * e) for e in (event, ~event)
    )
    if not (cases.any() and controls.any()):
        return np.nan, np.nan
    beaten = (np.cumsum(controls) - controls / 2) / controls.sum()
    beating = 1 - (np.cumsum(cases) - cases / 2) / cases.sum()
    auc = float(np.clip(cases @ beaten / cases.sum(), 0, 1))
    influence = np.where(
        event,
        (beaten[position] - auc) / cases.sum(),
        (beating[position] - auc) / controls.sum(),
    )
    return auc, window.error(influence)


def _bounded(name: str, value: float, error: float, z: float) -> dict[str, Any]:
    """Return a value between 0 and 1, with an interval symmetric in its logit."""
    half = z * error / max(value * (1 - value), _ROUNDING)
    lower, upper = expit(logit(value) + np.array([-half, half]))
    return {name: value, f"{name}_lower": lower, f"{name}_upper": upper}


def _index(layout: Layout, target: Target) -> pd.Index:
    at = time_index(target.at, "at", layout.axis)
    if len(target.horizons) == 1:
        return at
    horizons = time_index(target.horizons, "horizon", layout.axis)
    return pd.MultiIndex.from_product([at, horizons])
