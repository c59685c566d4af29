"""The plots of a fitted model: what each one shows, as frames for `plots.joint`."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...core.parallel import Seed
from ...exceptions import SizeError
from ..data.panel import Panel
from ..parameters.dynamics import tagged
from ..predict.forecast import Forecast
from ..predict.lifespan import has_finite_mean
from ..predict.population import describe
from ..prediction import Predictions
from .process import critical

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_SUBJECTS = 50


class Figures(Predictions):
    """The plots of subjects and of the population.

    `ids` is a subject's label, or a list of them. Left out, it is the two subjects at
    the quartiles of follow-up. `data` and `subjects` are as in the predictions.
    """

    def plot_markers(
        self,
        ids: Any = None,
        data: pd.DataFrame | None = None,
        *,
        subjects: pd.DataFrame | None = None,
        fig: "Figure | None" = None,
    ) -> "Figure":
        """Plot some subjects' measurements, as in figure 6.1 of the thesis."""
        from ...plots import joint

        panel = self._chosen(ids, data, subjects)
        series = {
            marker.name: {
                self._label(label): _measurements(panel, i, k)
                for i, label in enumerate(panel.ids)
            }
            for k, marker in enumerate(panel.layout.markers)
        }
        return joint.markers(series, panel.layout.time, fig)

    def plot_aging(
        self,
        ids: Any = None,
        data: pd.DataFrame | None = None,
        *,
        kind: str = "filtered",
        alpha: float = 0.05,
        subjects: pd.DataFrame | None = None,
        fig: "Figure | None" = None,
    ) -> "Figure":
        """Plot some subjects' `aging` and log hazard, with intervals (figure 7.1)."""
        from ...plots import joint

        spec, z = self._spec, critical(alpha)
        aging = self.aging(self._chosen(ids, data, subjects).rows, kind).set_index(
            "time"
        )
        columns = {next(iter(spec.dynamics.signals)): ("mean", "sd")}
        for cause in spec.causes:
            names = tagged("log_hazard", cause), tagged("log_hazard_sd", cause)
            columns[tagged("Log hazard", cause)] = names
        panels = {
            name: {
                self._label(label): pd.DataFrame(
                    {
                        "mean": rows[mean],
                        "lower": rows[mean] - z * rows[sd],
                        "upper": rows[mean] + z * rows[sd],
                    }
                )
                for label, rows in aging.groupby("subject", sort=False)
            }
            for name, (mean, sd) in columns.items()
        }
        return joint.ribbons(panels, spec.layout.time, fig)

    def plot_population(self, *, fig: "Figure | None" = None) -> "Figure":
        """Plot the `population`'s survival and hazard beside the cohort's."""
        from ...plots import joint

        return joint.population(self._curves(), self._spec.layout.time, fig)

    def plot_remaining_life(
        self,
        ids: Any = None,
        data: pd.DataFrame | None = None,
        *,
        restrict: float | None = None,
        subjects: pd.DataFrame | None = None,
        fig: "Figure | None" = None,
    ) -> "Figure":
        """Plot the population's and some subjects' mean remaining life (figure 7.2).

        Where the mean is infinite, or the cohort was not followed to its last death,
        `restrict` defaults to the median follow-up, and the axis says so.
        """
        from ...plots import joint

        fitted, layout = self._fitted_panel, self._spec.layout
        known = fitted.known
        if restrict is None:
            start = Forecast(
                self._posterior(fitted), np.zeros(1, np.int64), np.zeros(1)
            )
            unfinished = np.any(known.cause[known.duration == known.duration.max()] < 0)
            if unfinished or not has_finite_mean(start).all():
                restrict = float(np.median(known.duration - known.entry))
                restrict = layout.axis.round_up(restrict)
        rows = self._chosen(ids, data, subjects).rows
        life = self.remaining_life(rows, "all", restrict=restrict)["mean"]
        lives = {
            self._label(label): values.droplevel(0)
            for label, values in life.groupby(level=0, sort=False)
        }
        quantity = "Mean remaining life" + (
            f", up to {restrict:.3g}" if restrict else ""
        )
        frame = self._curves(restrict, life=True)
        return joint.remaining_life(frame, lives, quantity, layout.time, fig)

    def plot_prediction(
        self,
        subject: Any,
        data: pd.DataFrame | None = None,
        at: float | None = None,
        horizon: float | None = None,
        *,
        alpha: float = 0.05,
        subjects: pd.DataFrame | None = None,
        rng: Seed = 0,
        fig: "Figure | None" = None,
    ) -> "Figure":
        """Plot a subject's markers up to a landmark, their forecast, and its survival.

        The ribbons are those of `predict_marker` and `survival_interval`. Left out,
        `at` is the last measurement, and `horizon` the fitted cohort's median duration.
        """
        from ...plots import joint

        layout = self._spec.layout
        panel = _take(self._landmarks(data, subjects, at)[0].panel, [subject])
        (start,) = self._landmarks(panel.rows, None, at)[2]
        reach = (
            layout.lifetime
            if horizon is None
            else self._horizons(horizon, 1, "horizon")[1].max()
        )
        steps = layout.axis.nearest(np.linspace(0, reach, 41))
        survival = self.survival_interval(
            panel.rows, start, steps, alpha=alpha, rng=rng
        )
        ahead = self.predict_marker(panel.rows, start, steps, alpha=alpha)
        history, forecasts = {}, {}
        for k, marker in enumerate(layout.markers):
            history[marker.name] = _measurements(panel, 0, k).loc[:start]
            forecasts[marker.name] = ahead.xs(marker.name, level="marker").set_axis(
                start + steps
            )
        title = f"{self._label(panel.ids[0])}, from {layout.time} {start:.4g}"
        return joint.prediction(
            history,
            forecasts,
            survival.set_axis(start + steps),
            layout.time,
            title,
            fig,
        )

    def _curves(
        self, restrict: float | None = None, life: bool = False
    ) -> pd.DataFrame:
        """Return `population` at enough times for a plot."""
        layout = self._spec.layout
        times = layout.axis.spread(*layout.follow_up, 30)
        posterior = self._posterior(self._fitted_panel)
        return describe(posterior, times, restrict, life).set_axis(times)

    def _chosen(self, ids: Any, data: Any, subjects: Any) -> Panel:
        panel = self._histories(data, subjects)
        if ids is None:
            order = np.argsort(panel.known.duration, kind="stable")
            ids = panel.ids[order[[len(order) // 4, 3 * len(order) // 4]]]
        return _take(panel, list(ids) if pd.api.types.is_list_like(ids) else [ids])

    def _label(self, subject: Any) -> str:
        return f"{self._spec.layout.subject} {subject}"


def _take(panel: Panel, ids: list[Any]) -> Panel:
    if not 1 <= len(ids) <= MAX_SUBJECTS:
        raise SizeError(f"A plot shows from 1 to {MAX_SUBJECTS} subjects.")
    positions = panel.ids.get_indexer(ids)
    if np.any(positions < 0):
        raise ValueError(
            f"There is no subject {ids[positions.argmin()]!r}. The labels are like "
            f"{panel.ids[:3].tolist()}."
        )
    return panel.take(np.unique(positions))


def _measurements(panel: Panel, subject: int, marker: int) -> pd.Series:
    """Return a subject's values of a marker; a count's, per exposure or trial."""
    mine = (panel.obs_subject == subject) & (panel.obs_marker == marker)
    law = panel.layout.markers[marker].law
    values = law.per_unit(panel.obs_value[mine], panel.obs_extra[mine])
    return pd.Series(values, panel.obs_time[mine])
