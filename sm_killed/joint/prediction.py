"""What a fit says of subjects: their states, their survival and their markers."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..core import tables
from ..core.inference.covariance import check_alpha
from ..core.parallel import Seed, run_tasks
from ..core.tables import Floats, Integers
from ..exceptions import DataError, SizeError
from .data.panel import Panel
from .data.reading import by_subject, join_tables, read_panel
from .estimates import Estimates
from .parameters.dynamics import tagged
from .predict import population, simulation
from .predict.forecast import Forecast
from .predict.grid import Grid
from .predict.lifespan import summarize_life
from .predict.posterior import Posterior, States

MAX_CELLS = 100_000_000
MAX_HORIZONS, MAX_TIMES = 10_000, 2_000


class Predictions(Estimates):
    """The predictions of a fitted model.

    In each method, `data` is a table like the fitted one, and is the fitted one if
    left out; `subjects` is its table of subjects. The landmark `at` is a number, a
    Series by subject, or left out for each subject's last measurement. Rows after it
    are ignored, and so is the outcome: each subject is taken to be alive there. With
    delayed entry, a landmark before the fitted cohort's first entry is refused, and a
    subject with no measurement since then has its own entry as the default.
    """

    def aging(
        self,
        data: pd.DataFrame | None = None,
        kind: str = "filtered",
        *,
        mode: bool = False,
        subjects: pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        """Estimate each subject's hidden state and hazard over its life.

        Parameters
        ----------
        data : DataFrame, optional
            With no outcome columns, each subject is alive at its last measurement.
        kind : {"filtered", "predicted", "smoothed"}
            Given markers and survival up to each time, before it, or in all.
        mode : bool
            Report the mode and curvature from the iterated Kalman filter (thesis,
            Algorithm 9), in place of the mean and SD.

        Returns
        -------
        DataFrame
            A row for each ``subject`` and ``time``: each step, or each visit. ``mean``
            and ``sd`` are of the first state, or of a `JointModel`'s first marker
            without its noise; others follow as ``mean[name]``. ``hazard`` is the
            expected hazard, and ``log_hazard`` and ``log_hazard_sd`` describe its log.
        """
        tables.choice("kind", kind, ("filtered", "predicted", "smoothed"))
        posterior = self._posterior(self._histories(data, subjects))
        panel, step = posterior.panel, posterior.spec.layout.axis.step
        who, times = panel.timeline()
        if kind == "smoothed":
            states = posterior.smoothed(who, times, mode)
        elif kind == "predicted":
            seen = panel.count_obs(who, np.nextafter(times, -np.inf))
            states = posterior.filtered(who, times, times - step, seen, mode=mode)
        else:
            states = posterior.filtered(
                who, times, times, panel.count_obs(who, times), mode=mode
            )
            is_last_step = times > panel.known.duration[who] - step
            last = is_last_step & (panel.known.cause[who] >= 0)
            if last.any():  # the death is known by its end
                final = posterior.smoothed(who[last], times[last], mode)
                for ours, theirs in zip(states, final, strict=True):
                    for values, replacement in zip(ours, theirs, strict=True):
                        values[last] = replacement
        return _aging_frame(posterior, who, times, states)

    def predict_survival(
        self,
        data: pd.DataFrame | None = None,
        at: Any = None,
        horizons: Any = None,
        *,
        subjects: pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        """Return P(T > at + h), given T > at and the markers up to `at`.

        Parameters
        ----------
        at : float, Series or "all", optional
            "all" takes each step, or each visit, at which a subject was alive.
        horizons : float or array_like
            The times h after the landmark.

        Returns
        -------
        DataFrame
            Subjects by horizons; with ``at="all"``, (subject, time) by horizons.
        """
        posterior, who, times, index = self._landmarks(data, subjects, at)
        columns, distinct, position = self._horizons(horizons, len(who))
        grid = Grid.to_horizons(posterior, distinct)
        survival, _ = Forecast(posterior, who, times).curves(grid)
        return pd.DataFrame(survival[:, position], index, columns)

    def predict_incidence(
        self,
        data: pd.DataFrame | None = None,
        at: Any = None,
        horizons: Any = None,
        *,
        subjects: pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        """Return the chance of an event of each cause within each horizon.

        The arguments are those of `predict_survival`. The columns are (cause, horizon).
        """
        posterior, who, times, index = self._landmarks(data, subjects, at)
        columns, distinct, position = self._horizons(horizons, len(who))
        grid = Grid.to_horizons(posterior, distinct)
        _, incidence = Forecast(posterior, who, times).curves(grid, causes=True)
        causes = [
            "event" if c is None else c for c in posterior.spec.layout.causes or ()
        ]
        frames = {
            cause: pd.DataFrame(incidence[:, position, k], index, columns)
            for k, cause in enumerate(causes)
        }
        return pd.concat(frames, axis=1, names=["cause"])

    def survival_interval(
        self,
        data: pd.DataFrame | None = None,
        at: Any = None,
        horizons: Any = None,
        *,
        alpha: float = 0.05,
        draws: int = 200,
        subjects: pd.DataFrame | None = None,
        rng: Seed = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Return `predict_survival` with intervals for the parameters' uncertainty.

        Parameters
        ----------
        draws : int
            Parameter vectors to draw from their asymptotic law.

        Returns
        -------
        DataFrame
            ``survival``, ``lower`` and ``upper``, by subject and horizon.
        """
        posterior, who, times, index = self._landmarks(data, subjects, at)
        columns, distinct, position = self._horizons(horizons, len(who) * draws)

        def curves(params: Floats, **options: float) -> Floats:
            moved = posterior.at(params)
            grid = Grid.to_horizons(moved, distinct)
            return Forecast(moved, who, times, True, **options).curves(grid)[0][
                :, position
            ]

        drawn = run_tasks(
            lambda params: curves(params, tolerance=0.003),
            list(self._draw_params(draws, rng)),
            n_jobs=n_jobs,
            progress=progress,
            description="Parameter draws",
        )
        survival = curves(posterior.params)
        lower, upper = np.quantile(drawn, _tails(alpha), axis=0)
        parts = {
            "survival": survival,
            "lower": np.minimum(lower, survival),
            "upper": np.maximum(upper, survival),
        }
        rows = pd.DataFrame(survival, index, columns).stack(future_stack=True).index
        return pd.DataFrame({name: part.ravel() for name, part in parts.items()}, rows)

    def remaining_life(
        self,
        data: pd.DataFrame | None = None,
        at: Any = None,
        *,
        alpha: float = 0.05,
        restrict: float | None = None,
        draws: int = 0,
        subjects: pd.DataFrame | None = None,
        rng: Seed = 0,
    ) -> pd.DataFrame:
        """Describe T - at, given T > at and the markers up to `at`.

        Parameters
        ----------
        at : float, Series or "all", optional
            As in `predict_survival`.
        alpha : float
            The chance that remaining life falls outside ``lower`` to ``upper``.
        restrict : float, optional
            Report the mean of remaining life cut off at this length.
        draws : int
            Average over so many parameter vectors, drawn from their asymptotic law,
            so that the interval includes their uncertainty. 100 is usually enough.

        Returns
        -------
        DataFrame
            ``mean``, ``median``, ``lower`` and ``upper``, by subject.

        Warns
        -----
        UserWarning
            Where the model gives an infinite mean, which is reported as inf.
        """
        posterior, who, times, index = self._landmarks(data, subjects, at)
        if draws:
            forecasts = [
                Forecast(posterior.at(params), who, times, tolerance=0.01)
                for params in self._draw_params(draws, rng)
            ]
        else:
            forecasts = [Forecast(posterior, who, times)]
        levels = np.array([0.5, *_tails(alpha)[::-1]])
        mean, quantiles = summarize_life(forecasts, levels, self._restriction(restrict))
        _warn_if_infinite(mean)
        columns = ["mean", "median", "lower", "upper"]
        return pd.DataFrame(np.column_stack([mean, quantiles]), index, columns)

    def draw_remaining_life(
        self,
        data: pd.DataFrame | None = None,
        at: Any = None,
        size: int = 1000,
        *,
        subjects: pd.DataFrame | None = None,
        rng: Seed = None,
    ) -> pd.DataFrame:
        """Return draws of T - at, as subjects by draws. An endless life is inf."""
        posterior, who, times, index = self._landmarks(data, subjects, at)
        _check_cells(len(who) * size)
        levels = 1 - np.random.default_rng(rng).random((len(who), size))
        _, lives = summarize_life([Forecast(posterior, who, times)], levels, 1.0)
        return pd.DataFrame(lives, index).rename_axis(columns="draw")

    def predict_marker(
        self,
        data: pd.DataFrame | None = None,
        at: Any = None,
        horizons: Any = None,
        *,
        alpha: float = 0.05,
        subjects: pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        """Forecast the markers at ``at + h``, for a subject that is still alive then.

        Returns
        -------
        DataFrame
            By subject, horizon and marker. ``mean`` is the expected measurement: for a
            count, per unit of exposure or per trial. ``sd`` is that of the true value,
            on the link scale. ``lower`` and ``upper`` bound a new Gaussian measurement,
            with the noise ``sigma2``, or else the true rate or probability.
        """
        self._spec.layout.check_continued()
        posterior, who, times, index = self._landmarks(data, subjects, at)
        columns, distinct, position = self._horizons(horizons, len(who))
        rows = pd.DataFrame(0, index, columns).stack(future_stack=True).index
        who, known = np.repeat(who, len(columns)), np.repeat(times, len(columns))
        then = known + np.tile(distinct[position], len(times))
        self._spec.layout.axis.check(pd.Series(then, name="at + horizons"), then)
        seen = posterior.panel.count_obs(who, known)
        moments = posterior.filtered(who, then, then, seen, known).markers
        frames = {}
        for k, marker in enumerate(posterior.spec.layout.markers):
            center, var, log_exp = (values[:, k] for values in moments)
            scale = posterior.coefficients.scale[k]
            mean, ends = marker.law.forecast(center, var, log_exp, scale, _tails(alpha))
            parts = {
                "mean": mean,
                "sd": np.sqrt(var),
                "lower": ends[0],
                "upper": ends[1],
            }
            frames[marker.name] = pd.DataFrame(parts, rows)
        frame = pd.concat(frames, axis=1, names=["marker", None])
        return frame.stack("marker", future_stack=True)

    def population(
        self, times: Any = None, *, restrict: float | None = None
    ) -> pd.DataFrame:
        """Describe the whole population, with no markers, beside the fitted cohort.

        The model's curves average over the cohort's covariates. With delayed entry,
        survival is given survival to the first entry.

        Parameters
        ----------
        times : array_like, optional
            Left out, 50 times over the follow-up.
        restrict : float, optional
            Cut remaining life off at this length.

        Returns
        -------
        DataFrame
            By time: ``survival``; ``hazard``, which in whole steps is that of the step
            ending there; and ``remaining_life``, its mean. Each has an ``empirical_``
            twin from the Kaplan-Meier curve. That of the hazard is an average around
            the time. They are NaN where the cohort was not followed long enough.
        """
        posterior = self._posterior(self._fitted_panel)
        layout = posterior.spec.layout
        if times is None:
            times = layout.axis.spread(*layout.follow_up, 50)
        index, distinct, position = self._horizons(times, 1, "times")
        self._check_entered(distinct, "times", layout.follow_up[0])
        frame = population.describe(posterior, distinct, self._restriction(restrict))
        _warn_if_infinite(frame["remaining_life"].to_numpy())
        return frame.iloc[position].set_axis(index.rename("time"))

    def mortality_plateau(self) -> float:
        """Return the limit of the population's hazard at great ages (thesis, Lemma 5).

        If the log hazard rises by C a unit of time and its variance by s2, the limit
        is ``C**2 / (2 * s2)``, plus any Makeham constant. It is inf if the hazard rises
        and its variance does not, and 0 if the variance outgrows the rise.
        """
        return population.plateau(self._posterior(self._fitted_panel))

    def simulate(
        self, n: int | None = None, rng: Seed = None, *, censor: Any = None
    ) -> pd.DataFrame:
        """Simulate a new cohort, in the layout of the fitted table.

        Each subject copies a fitted one's covariates, entry and pattern of visits. A
        marker whose transform has no known inverse gets a column named for the
        formula's left side, which that formula then reads.

        Parameters
        ----------
        n : int, optional
            The number of subjects. Left out, as many as were fitted.
        censor : float or array_like, optional
            The time at which follow-up ends, or inf. Left out, it is drawn from the
            Kaplan-Meier estimate of the fitted cohort's censoring.
        """
        self._spec.layout.check_continued()
        posterior = self._posterior(self._fitted_panel)
        return simulation.simulate(posterior, n, rng=rng, censor=censor)

    def _table(self, data: Any, subjects: Any) -> pd.DataFrame | None:
        """Return a user's table with its subjects' columns; None for the fitted one."""
        if data is not None:
            return join_tables(data, subjects, self._spec.layout.subject)
        if subjects is not None:
            raise ValueError(
                "subjects= goes with data=, the table of their visits. For subjects "
                "with none, give a table that has its columns and no rows."
            )
        return None

    def _histories(self, data: Any, subjects: Any) -> Panel:
        """Read a table with its outcomes or, if it has none, as still followed."""
        frame, layout = self._table(data, subjects), self._spec.layout
        if frame is None:
            return self._fitted_panel
        if any(
            name in frame
            for name in layout.outcome.names
            if name != layout.outcome.entry
        ):
            return read_panel(frame, layout, outcomes=True)
        panel = read_panel(frame, layout, outcomes=False)
        return replace(panel, outcomes=panel.still_followed())

    def _landmarks(
        self, data: Any, subjects: Any, at: Any
    ) -> tuple[Posterior, Integers, Floats, pd.Index]:
        layout = self._spec.layout
        if isinstance(at, str):
            tables.choice("at", at, ("all",))
            panel = self._histories(data, subjects)
            who, times = panel.timeline()
            alive = (times < panel.known.duration[who]) | (panel.known.cause[who] < 0)
            alive &= times >= self._first_entry
            if not alive.any() and len(times):
                self._check_entered(times, "at", self._first_entry)
            who, times = who[alive], times[alive]
            labels = [
                panel.ids[who],
                layout.axis.labels(times),
            ]
            index = pd.MultiIndex.from_arrays(
                labels, names=[layout.subject, layout.time]
            )
            return self._posterior(panel), who, times, index
        frame = self._table(data, subjects)
        if frame is None:
            panel = self._fitted_panel
        else:
            panel = read_panel(frame, layout, outcomes=False, until=at)
        if at is None:
            times = self._last_seen(panel)
        else:
            times = by_subject(at, panel.ids, "at")
        self._check_entered(times, "at", self._first_entry)
        layout.axis.check(pd.Series(times, name="at"), times, panel.ids)
        return self._posterior(panel), np.arange(len(panel)), times, panel.ids

    def _last_seen(self, panel: Panel) -> Floats:
        """Return each last measurement, or the entry where none can be a landmark."""
        times, entry = panel.last_visit, self._spec.layout.outcome.entry
        unseen = (np.diff(panel.obs_start) == 0) | (times < self._first_entry)
        if entry is not None and entry in panel.rows and unseen.any():
            given = panel.rows[entry].iloc[panel.row_start[:-1][unseen]]
            times[unseen] = tables.numbers(given, panel.ids[unseen], nonnegative=True)
        return times

    @property
    def _first_entry(self) -> float:
        """The earliest time at which anyone that the model has seen was at risk."""
        first, panel = self._spec.layout.follow_up[0], self.model._panel
        return min(first, panel.known.entry.min()) if len(panel) else first

    def _check_entered(self, times: Floats, keyword: str, first: float) -> None:
        """Refuse a time at which the data say nothing of the hazard."""
        if np.any(times < first):
            raise DataError(
                f"Nobody is seen before the first entry, {first:g}, and {keyword}= has "
                f"{times.min():g}. Give times on the clock of "
                f"{self._spec.layout.time!r}, not times since each subject's entry."
            )

    def _horizons(
        self, horizons: Any, rows: int, keyword: str = "horizons"
    ) -> tuple[pd.Index, Floats, Integers]:
        """Return labels, the sorted distinct values, and each label's place."""
        if horizons is None or not np.size(horizons):
            raise TypeError(f"Give {keyword}=, such as [1, 2, 5].")
        labels = pd.Index(np.atleast_1d(horizons), name="horizon")
        most = MAX_TIMES if keyword == "times" else MAX_HORIZONS
        if len(labels) > most:
            raise SizeError(f"{keyword}= takes at most {most:,} values.")
        _check_cells(rows * len(labels))
        series = pd.Series(labels, name=keyword)
        values = tables.numbers(series, nonnegative=True)
        self._spec.layout.axis.check(series, values)
        distinct, position = np.unique(values, return_inverse=True)
        return labels, distinct, position

    def _restriction(self, restrict: float | None) -> float | None:
        if restrict is None:
            return None
        (value,) = self._horizons(restrict, 1, "restrict")[1]
        if value == 0:
            raise ValueError("restrict= must be above zero.")
        return float(value)


def _aging_frame(
    posterior: Posterior, who: Integers, times: Floats, states: States
) -> pd.DataFrame:
    spec, signals, hazards = posterior.spec, states.signals, states.hazards
    by_cause = np.exp(hazards.log_exp.clip(max=700)) + posterior.makeham
    columns = {
        "subject": posterior.panel.ids[who],
        "time": spec.layout.axis.labels(times),
        "mean": signals.mean[:, 0],
        "sd": np.sqrt(signals.var[:, 0]),
        "hazard": by_cause.sum(axis=1),
    }
    for k, cause in enumerate(spec.causes):
        columns[tagged("hazard", cause)] = by_cause[:, k]
        columns[tagged("log_hazard", cause)] = hazards.mean[:, k]
        columns[tagged("log_hazard_sd", cause)] = np.sqrt(hazards.var[:, k])
    for k, name in list(enumerate(spec.dynamics.signals))[1:]:
        columns[tagged("mean", name)] = signals.mean[:, k]
        columns[tagged("sd", name)] = np.sqrt(signals.var[:, k])
    return pd.DataFrame(columns)


def _tails(alpha: float) -> Floats:
    check_alpha(alpha)
    return np.array([alpha / 2, 1 - alpha / 2])


def _check_cells(cells: int) -> None:
    if cells > MAX_CELLS:
        raise SizeError(
            f"That takes {cells:,} values, and the limit is {MAX_CELLS:,}. Ask for "
            "fewer subjects, horizons or draws at a time."
        )


def _warn_if_infinite(mean: Floats) -> None:
    if np.isinf(mean).any():
        warnings.warn(
            "Under this model the mean remaining life is infinite: a hazard that does "
            "not rise surely enough, as with a random slope or a falling rate, lets "
            "some subjects live on without end. Use the median, or restrict= for the "
            "mean up to a horizon.",
            stacklevel=3,
        )
