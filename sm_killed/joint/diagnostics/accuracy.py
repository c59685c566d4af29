"""How well predictions from a landmark match what happened."""

import warnings
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from ...core import tables
from ...core.tables import Booleans, Floats
from ..data.layout import Layout
from ..data.outcomes import Outcomes
from ..data.panel import Panel
from ..predict.grid import Grid
from ..predict.posterior import Posterior
from .censoring import Window, last_followed
from .landmarks import forecast
from .process import critical, read_times, share_alive, time_index

_BASELINE_TOLERANCE = 0.005  # its error enters a Brier score squared


class Target(NamedTuple):
    """An event to predict, of one cause or any, within horizons of landmarks."""

    at: Floats
    horizons: Floats
    cause: int | None

    @classmethod
    def read(cls, panel: Panel, at: Any, horizon: Any, cause: Any) -> "Target":
        """Read a user's keywords, and refuse what the outcomes cannot judge."""
        layout = panel.layout
        at = read_times(at, "at", layout.axis)
        horizons = read_times(horizon, "horizon", layout.axis)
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


def score(panel: Panel, target: Target, risks: Floats, alpha: float) -> pd.DataFrame:
    """Return the Brier score and the AUC of `predict_both`."""
    z, rows = critical(alpha), []
    covariates = bool(panel.covariates.size or panel.layout.trends_differ)
    for (i, at), (j, horizon) in product(*map(enumerate, target[:2])):
        window = _window(panel.known, at, horizon)
        event = target.happened(window)
        risk, baseline = risks[:, i, j, window.subject]
        loss, baseline_loss = (event - risk) ** 2, (event - baseline) ** 2
        gain, error = window.mean(baseline_loss - loss)
        row: dict[str, float] = {"at_risk": window.at_risk, "events": int(event.sum())}
        row |= _bounded("brier", *window.mean(loss), z)
        row |= _bounded("auc", *_auc(window, event, risk), z)
        row["baseline_brier"] = window.mean(baseline_loss)[0]
        # Without covariates only the folds' fits differ, and they rank nobody.
        row["baseline_auc"] = _auc(window, event, baseline * covariates)[0]
        row |= {
            "gain": gain,
            "gain_lower": gain - z * error,
            "gain_upper": gain + z * error,
        }
        rows.append(row)
        if np.isnan(row["auc"]):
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
    if groups != int(groups) or not 1 <= groups <= 100:
        raise ValueError("groups= is a whole number from 1 to 100.")
    known, z, frames = posterior.panel.known, critical(alpha), []
    risks = predict_risk(posterior, target)
    for (i, at), (j, horizon) in product(*map(enumerate, target[:2])):
        who = np.flatnonzero(share_alive(known, at))
        risk = risks[i, j, who]
        # Equal risks stay together, so there may be fewer groups than were asked for.
        labels = np.searchsorted(np.sort(risk), risk) * groups // len(who)
        rows = []
        for label in np.unique(labels):
            window = Window(known.take(who[labels == label]), at, at + horizon)
            share, error = window.mean(target.happened(window).astype(float))
            if not window.followed:
                share = np.nan
                warnings.warn(
                    f"At {at:g}, a group's observed risk is NaN: its last subject is "
                    "censored before the horizon. Use fewer groups= or less horizon=.",
                    stacklevel=3,
                )
            # Wilson's interval, for the number of subjects that would give this error.
            count = float(np.count_nonzero(window.weight))
            count = share * (1 - share) / error**2 if error > 1e-9 else max(count, 1)
            shrink = z**2 / count
            half = np.sqrt(shrink * max(share * (1 - share), 0) + shrink**2 / 4)
            ends = (share + shrink / 2 + np.array([-half, half])) / (1 + shrink)
            rows.append(
                [window.at_risk, risk[labels == label].mean(), share, *ends.clip(0, 1)]
            )
        columns = ["at_risk", "predicted", "observed", "lower", "upper"]
        frames.append(
            pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="group"), columns)
        )
    index = _index(posterior.spec.layout, target)
    return pd.concat(frames, keys=index, names=[*index.names, "group"])


def explain(
    posterior: Posterior, at: Floats, restrict: float | None, alpha: float
) -> pd.DataFrame:
    """Return the share of the variance of remaining life that is explained."""
    known, layout, z = posterior.panel.known, posterior.spec.layout, critical(alpha)
    rows = []
    for landmark in at:
        _window(known, landmark, 0.0)
        end = landmark + restrict if restrict else last_followed(known, landmark)
        window = _window(known, landmark, restrict or end - landmark, end)
        who, life = window.subject, window.time - landmark
        grid = Grid.to_reach(posterior, end - landmark, growth=0.15)
        future, _ = forecast(posterior, who, np.full(len(who), landmark), True, 0.003)
        missed = (life - future.curves(grid)[0] @ grid.area) ** 2
        total = (life - window.mean(life)[0]) ** 2
        variance = window.mean(total)[0]
        if not variance > 1e-18 * end**2:
            raise ValueError(
                f"Remaining life at {landmark:g} does not vary, so there is nothing to "
                "explain. Choose an earlier landmark or a longer restrict=."
            )
        # The interval is symmetric in the log of the unexplained share.
        error = window.mean(missed)[0]
        width = z * window.error(missed / error - total / variance)
        shares = 1 - error / variance * np.exp([0, width, -width])
        rows.append([window.at_risk, end - landmark, *shares])
    columns = ["at_risk", "restrict", "r_squared", "lower", "upper"]
    return pd.DataFrame(rows, time_index(at, "at", layout.axis), columns)


def _window(
    known: Outcomes, at: float, horizon: float, end: float | None = None
) -> Window:
    if not share_alive(known, at).any():
        raise ValueError(
            f"Nobody is at risk at {at:g}: follow-up runs from the first entry, at "
            f"{known.entry.min():g}, to {known.duration.max():g}."
        )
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
    half = z * error / max(value * (1 - value), 1e-9)
    lower, upper = expit(logit(value) + np.array([-half, half]))
    return {name: value, f"{name}_lower": lower, f"{name}_upper": upper}


def _index(layout: Layout, target: Target) -> pd.Index:
    at = time_index(target.at, "at", layout.axis)
    if len(target.horizons) == 1:
        return at
    horizons = time_index(target.horizons, "horizon", layout.axis)
    return pd.MultiIndex.from_product([at, horizons])
