"""Checks of a fitted model: tests, accuracy and residuals."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from statsmodels.stats.stattools import jarque_bera

from ..core import tables
from ..core.parallel import Seed
from ..core.tables import Floats
from .data.panel import Panel
from .data.reading import read_panel
from .diagnostics import accuracy, association, goodness, residuals
from .diagnostics.accuracy import Target
from .diagnostics.figures import Figures
from .diagnostics.process import (
    ProcessTest,
    check_draws,
    choose_times,
    read_times,
    time_index,
)
from .diagnostics.whiteness import Series, read_lags
from .predict.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Checks(Figures):
    """The checks of a fitted model.

    `data` is a table like the fitted one, with its outcomes, and is the fitted one if
    left out; `subjects` is its table of subjects.
    """

    def test_fit(
        self,
        kind: str = "population",
        *,
        times: Any = None,
        draws: int = 1000,
        alpha: float = 0.05,
        standardize: bool = True,
        rng: Seed = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> ProcessTest:
        """Test the fit by the remaining life of those at risk at each age.

        A censored life is completed by its expectation, and competing causes count
        together. The null allows for the parameters' estimation; results from `apply`
        or `smooth`, which were not fitted to their data, take them as known.

        Parameters
        ----------
        kind : {"population", "subject", "average"}
            Remaining life less its expectation given age and covariates (thesis, 7.20);
            less its expectation given the markers too (7.21); or the second
            expectation less the first (7.24), which checks the markers' own law.
        times : array_like, optional
            Left out, 16 ages at which enough events are still to come.
        draws : int
            The null paths.
        alpha : float
            The chance that a null path leaves the band.
        standardize : bool
            Divide by the null's own SD, so that all ages count alike. False gives the
            thesis's statistic, whose supremum the last few survivors dominate.

        Returns
        -------
        ProcessTest
            ``pvalue``, ``path``, ``band``, ``null`` and ``plot()``. Where the path is
            high, subjects outlive the model's expectation. ``table`` has the two
            means, from forecasts that are rough unless `standardize` is False.
        """
        tables.choice("kind", kind, goodness.KINDS)
        check_draws(draws, alpha)
        posterior, fit = self._posterior(self._fitted_panel), self._fit
        if kind == "average" and not posterior.hazard_loadings.any():
            raise ValueError(
                "kind='average' has no meaning with an association of zero: the "
                "markers do not change the predictions."
            )
        times = self._times(times)
        # Only an integer seed stands for the same draws each time.
        key = (
            draws,
            rng if isinstance(rng, int) else object(),
            times is None or tuple(times),
        )
        if key not in self._pools:
            estimated = fit.converged is not None or fit.gain < 0.01
            basis = fit.basis if estimated else fit.basis[:, :0]
            self._pools.clear()
            self._pools[key] = goodness.Pool(
                posterior,
                basis,
                times,
                int(draws),
                rng,
                n_jobs=n_jobs,
                progress=progress,
            )
        return self._pools[key].test(kind, alpha, standardize)

    def test_association(
        self,
        *,
        times: Any = None,
        draws: int = 1000,
        alpha: float = 0.05,
        standardize: bool = True,
        rng: Seed = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> ProcessTest:
        """Test whether the markers tell anything of survival, beyond the covariates.

        The path is Spearman's correlation, among those at risk, of remaining life with
        the state filtered from the markers (thesis, 7.26). Censored lives are ranked by
        their Kaplan-Meier scores. Each association parameter has a path, for its own
        signal and cause, and one band covers them all.

        The keywords are those of `test_fit`.

        Returns
        -------
        ProcessTest
            Where the path is low, a higher state goes with a shorter life. ``table``
            has the correlations.
        """
        check_draws(draws, alpha)
        return association.test_association(
            *(self._posterior(self._fitted_panel), self._times(times), int(draws)),
            *(alpha, standardize, rng),
            n_jobs=n_jobs,
            progress=progress,
        )

    def accuracy(
        self,
        data: pd.DataFrame | None = None,
        at: Any = None,
        horizon: Any = None,
        *,
        cause: Any = None,
        alpha: float = 0.05,
        subjects: pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        """Score the predictions of an event within `horizon` of each landmark.

        Those at risk are weighted against censoring. On the fitted data the scores
        flatter the model: see `cross_validate`.

        Parameters
        ----------
        at, horizon : float or array_like
        cause : optional
            One of the competing causes. Left out, an event of any cause counts.

        Returns
        -------
        DataFrame
            By landmark, and by horizon if there are several: ``at_risk``, ``events``,
            ``brier`` and ``auc``; ``baseline_brier`` and ``baseline_auc``, of the same
            model with the markers withheld; and ``gain``, the fall in the Brier score
            that the markers bring. Intervals end in ``_lower`` and ``_upper``.
        """
        posterior = self._judged(data, subjects)
        target = self._target(posterior.panel, at, horizon, cause)
        risks = accuracy.predict_both(posterior, target)
        return accuracy.score(posterior.panel, target, risks, alpha)

    def calibration(
        self,
        data: pd.DataFrame | None = None,
        at: Any = None,
        horizon: Any = None,
        *,
        groups: int = 5,
        cause: Any = None,
        alpha: float = 0.05,
        subjects: pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        """Set predicted beside observed risk, in equal groups of rising risk.

        The other arguments are those of `accuracy`.

        Returns
        -------
        DataFrame
            By landmark and group: ``at_risk``; the mean ``predicted`` risk; and the
            ``observed`` one, by Kaplan-Meier or Aalen-Johansen, with ``lower`` and
            ``upper``.
        """
        posterior = self._judged(data, subjects)
        target = self._target(posterior.panel, at, horizon, cause)
        return accuracy.calibrate(posterior, target, groups, alpha)

    def r_squared(
        self,
        data: pd.DataFrame | None = None,
        at: Any = None,
        *,
        restrict: float | None = None,
        alpha: float = 0.05,
        subjects: pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        """Return the share of the variance of remaining life that predictions explain.

        It is 1 less the mean squared error over the variance, among those at risk and
        weighted against censoring. It is negative where their plain mean does better.

        Parameters
        ----------
        at : float or array_like, optional
            Left out, five landmarks over the follow-up.
        restrict : float, optional
            Cut remaining life off at this length. Left out, it is cut at the last
            event, or where censoring leaves less than a quarter still followed.

        Returns
        -------
        DataFrame
            By landmark: ``at_risk``, ``restrict``, ``r_squared``, ``lower``, ``upper``.
        """
        posterior = self._judged(data, subjects)
        times = self._times(at, "at")
        if times is None:
            times = choose_times(posterior.panel.known, self._spec.layout.axis, count=7)
            times = times[1:-1] if len(times) > 2 else times
        return accuracy.explain(posterior, times, self._restriction(restrict), alpha)

    def innovations(
        self,
        data: pd.DataFrame | None = None,
        *,
        subjects: pd.DataFrame | None = None,
        rng: Seed = 0,
    ) -> pd.DataFrame:
        """Predict each measurement from the subject's earlier ones and its survival.

        Markers measured at one time are taken in turn. No outcome column is needed.

        Returns
        -------
        DataFrame
            A row for each ``subject``, ``time`` and ``marker``: ``observed``,
            ``predicted``, ``sd`` and ``standardized``. The last are independent
            standard normals under the model; for a count, they are randomized quantile
            residuals.
        """
        posterior = self._posterior(self._histories(data, subjects))
        return residuals.innovations_frame(
            posterior, residuals.innovate(posterior, rng)
        )

    def martingale_residuals(
        self, data: pd.DataFrame | None = None, *, subjects: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        """Return each subject's events, less those that its history led one to expect.

        Returns
        -------
        DataFrame
            By subject: ``event``; ``expected``, the sum over its time at risk of the
            hazard given the markers so far; their difference, ``martingale``; and the
            more symmetric ``deviance``. Competing causes each get the four columns.
        """
        return residuals.martingale_frame(self._judged(data, subjects))

    @property
    def fittedvalues(self) -> Any:
        """The one-step predictions, by subject and time; NaN where not measured."""
        return self._by_row(self._innovations.predicted)

    @property
    def resid(self) -> Any:
        """The measurements less `fittedvalues`."""
        return self._by_row(self._errors)

    @property
    def standardized_forecasts_error(self) -> Floats:
        """The standardized `innovations`, as (markers, rows); NaN if not measured."""
        return np.atleast_2d(self._by_row(self._innovations.standardized).to_numpy().T)

    @property
    def sse(self) -> float:
        """The sum of squares of `resid`."""
        return float(self._errors @ self._errors)

    @property
    def mse(self) -> float:
        """The mean square of `resid`."""
        return self.sse / len(self._errors)

    @property
    def mae(self) -> float:
        """The mean absolute value of `resid`."""
        return float(np.abs(self._errors).mean())

    def test_normality(self, method: str | None = None) -> Floats:
        """Apply Jarque and Bera's test to the standardized innovations.

        Returns
        -------
        ndarray, (markers, 4)
            The statistic, its p-value, the skewness and the kurtosis.
        """
        tables.choice("method", method, (None, "jarquebera"))
        return np.array([jarque_bera(series.value) for series in self._series])

    def test_serial_correlation(
        self, method: str | None = None, df_adjust: bool = False, lags: Any = None
    ) -> Floats:
        """Apply Ljung and Box's test to pairs of innovations from the same subject.

        Parameters
        ----------
        df_adjust : bool
            Take the free parameters of the markers' process, less one, from the degrees
            of freedom. Lags that have none left get a p-value of NaN.
        lags : int or array_like, optional
            The largest lag, in measurements, or the lags to report. Left out, a fifth
            of the longest history, up to 10.

        Returns
        -------
        ndarray, (markers, 2, lags)
            The statistics and their p-values.
        """
        tables.choice("method", method, (None, "ljungbox"))
        each = self._series
        lags = read_lags(min(s.usual_lags for s in each) if lags is None else lags)
        free = self._fit.free.copy()
        free[self._spec.associations] = False
        fitted = max(free[self._spec.structural].sum() // len(each) - 1, 0) * df_adjust
        return np.array([series.portmanteau(lags, fitted) for series in each])

    def test_heteroskedasticity(
        self,
        method: str | None = None,
        alternative: str = "two-sided",
        use_f: bool = True,
    ) -> Floats:
        """Compare the innovations' variance in the last and the first third of ages.

        Parameters
        ----------
        alternative : {"two-sided", "increasing", "decreasing"}
        use_f : bool
            Refer the ratio to the F law, or else to its large-sample limit.

        Returns
        -------
        ndarray, (markers, 2)
            The ratio of late to early variance, and its p-value.
        """
        tables.choice("method", method, (None, "breakvar"))
        tables.choice(
            "alternative", alternative, ("two-sided", "increasing", "decreasing")
        )
        return np.array([s.variance_ratio(alternative, use_f) for s in self._series])

    def plot_calibration(
        self, *arguments: Any, ax: "Axes | None" = None, **keywords: Any
    ) -> "Figure":
        """Plot `calibration`, whose arguments it takes."""
        from ..plots import joint

        table = self.calibration(*arguments, **keywords).reset_index("group")
        groups = {}
        for key in table.index.unique():
            pairs = zip(table.index.names, np.atleast_1d(key), strict=True)
            groups[", ".join(f"{name} {v:g}" for name, v in pairs)] = table.loc[[key]]
        return joint.calibration(groups, ax)

    def plot_diagnostics(
        self,
        variable: int | str = 0,
        lags: int = 10,
        fig: "Figure | None" = None,
        figsize: tuple[float, float] | None = None,
    ) -> "Figure":
        """Plot a marker's innovations by time, by quantile and by lag, and survival.

        `variable` is the marker's position or name. The correlogram pairs only
        measurements of the same subject, and is shaded where 95 % should fall.
        """
        from ..plots import joint

        each, time = self._series, self._spec.layout.time
        choices = dict(enumerate(each)) | {series.name: series for series in each}
        series = choices[tables.choice("variable", variable, choices)]
        value, pairs = series.autocorrelation(read_lags(lags).max())
        lagged = pd.DataFrame(
            {"value": value, "pairs": pairs}, 1 + np.arange(len(pairs))
        )
        errors = pd.Series(
            series.value, pd.Index(series.time, name=time), name=series.name
        )
        return joint.diagnostics(
            errors, lagged[pairs > 0], self._curves(), fig, figsize
        )

    @cached_property
    def _pools(self) -> dict[Any, goodness.Pool]:
        """The last pool of null subjects, under the keywords that made it."""
        return {}

    @cached_property
    def _innovations(self) -> residuals.Innovations:
        return residuals.innovate(self._posterior(self._fitted_panel), 0)

    @property
    def _errors(self) -> Floats:
        return self._fitted_panel.obs_value - self._innovations.predicted

    @property
    def _series(self) -> list[Series]:
        return Series.each(self._fitted_panel, self._innovations.standardized)

    def _by_row(self, values: Floats) -> Any:
        """Return one value a measurement as a Series; for several markers, a frame."""
        panel, layout = self._fitted_panel, self._spec.layout
        table = np.full((len(panel.rows), len(layout.markers)), np.nan)
        table[panel.obs_row, panel.obs_marker] = values
        index = pd.MultiIndex.from_arrays(
            [
                panel.ids[panel.row_subject].rename(layout.subject),
                time_index(panel.row_time, layout.time, layout.axis),
            ]
        )
        frame = pd.DataFrame(table, index, [marker.name for marker in layout.markers])
        return frame.squeeze(axis=1)

    def _judged(self, data: Any, subjects: Any) -> Posterior:
        """Return the posterior of a table that must have its outcomes."""
        frame = self._table(data, subjects)
        if frame is None:
            return self._posterior(self._fitted_panel)
        return self._posterior(read_panel(frame, self._spec.layout, outcomes=True))

    def _times(self, times: Any, keyword: str = "times") -> Floats | None:
        if times is None:
            return None
        values = read_times(times, keyword, self._spec.layout.axis)
        self._check_entered(values, keyword, self._first_entry)
        return values

    def _target(self, panel: Panel, at: Any, horizon: Any, cause: Any) -> Target:
        target = Target.read(panel, at, horizon, cause)
        self._check_entered(target.at, "at", self._first_entry)
        return target
