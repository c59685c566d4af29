"""The results of any killed state-space model.

Each method reads its arguments, and calls `fit`, `predict`, `diagnostics` or `summary`.
"""

from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.stats.contrast import ContrastResults
from statsmodels.tools import eval_measures
from statsmodels.tsa.statespace.mlemodel import MLEResults

from .. import storage
from ..core import tables
from ..core.inference.covariance import check_alpha
from ..core.inference.profile import Profile
from ..core.inference.wald import Wald
from ..core.parallel import Seed
from ..core.reporting import Report
from ..core.tables import Floats
from .data.panel import Panel
from .diagnostics import accuracy, association, figures, residuals, whiteness
from .diagnostics.accuracy import Target
from .diagnostics.goodness import GoodnessOfFit
from .diagnostics.process import ProcessTest
from .fit import uncertainty
from .fit.record import Fit
from .likelihood.marginal import Likelihood
from .parameters.specification import Specification
from .predict import frames, population, simulation
from .predict.aging import aging_frame
from .predict.landmarks import Reader
from .predict.posterior import Posterior
from .profile import profile, profile_intervals
from .refusals import refused
from .summary import cautions, describe_outcome, summarize

if TYPE_CHECKING:
    from ..plots.canvas import Axes, Figure

INTERVAL_DRAWS = 200  # of parameters: five fall in each tail of a 95 % interval
_AHEAD = "Use predict_survival, remaining_life or predict_marker."
_OTHER_DATA = "Pass the new table to a prediction, or use apply."


class Model(Protocol):
    """What the results need of a `KilledStateSpace`, beyond its public methods."""

    _spec: Specification
    _panel: Panel

    @property
    def _live(self) -> Likelihood: ...
    def _check_names(self, named: Any) -> None: ...
    def _on(self, panel: Panel) -> Self: ...
    def _to_plain(self) -> dict[str, Any]: ...
    def __getattr__(self, public: str) -> Any: ...


def _stacked(name: str) -> Any:
    """Return a property that reads statsmodels' own output, computed on first use."""
    return property(
        lambda self: getattr(self._gaussian, name),
        doc=f"statsmodels' ``{name}`` by row, given the markers alone: it ignores "
        "survival, which `aging` conditions on.",
    )


class KilledResults(MLEResults):
    """The results of a fitted `KilledStateSpace` or `JointModel`.

    Attributes
    ----------
    params, bse, tvalues, pvalues : Series
    df_inference : Series
        The degrees of freedom of each test and interval: inf without clusters.
    llf, aic, bic : float
    converged : bool
        Whether the curvature confirms a maximum, with nothing left to gain.
    n_subjects, nobs : int
        The subjects, which are the units of all inference, and the table's rows.

    Notes
    -----
    In each method, `data` is a table like the fitted one, and is the fitted one if
    left out; `subjects` is its table of subjects. Scores and martingale residuals
    need its outcomes.

    In a prediction, the landmark `at` is a number, a Series by subject, or left out for
    each subject's last measurement. Rows after it are ignored, and so is the outcome:
    each subject is taken to be alive there. With delayed entry, a landmark before the
    fitted cohort's first entry is refused, and a subject with no measurement since then
    has its own entry as the default.

    In a plot, `ids` is a subject's label, or a list of them. Left out, it is the two
    subjects at the quartiles of follow-up.
    """

    model: Model
    cov_kwds: dict[str, Any]

    def __init__(
        self, model: Model, fit: Fit, cov_type: str, counts: dict[str, Any]
    ) -> None:
        # MLEResults' own constructor needs the stacked filter's output, and is skipped.
        self._spec, self._fit, self._counts = model._spec, fit, counts
        names = self._spec.names
        LikelihoodModelResults.__init__(self, model, pd.Series(fit.params, names))
        self.data, self.param_names = model.data, list(names)
        self.fixed_params = [
            n for n, free in zip(names, fit.free, strict=True) if not free
        ]
        self.cov_type, self.cov_kwds = cov_type, {}
        self.converged = fit.converged
        self.mle_retvals = {"converged": fit.converged, "iterations": fit.iterations}
        self.nobs = self.nobs_effective = counts["rows"]
        self.n_subjects = counts["subjects"]
        self.df_model = int(fit.free.sum())
        self.df_resid = self.n_subjects - self.df_model
        self.use_t = fit.leverage is not None

    # The fit

    def summary(self, alpha: float = 0.05, *, title: str | None = None) -> Report:
        """Return the summary, which prints as text, HTML or LaTeX."""
        return summarize(
            self._spec,
            self._fit,
            self._counts,
            self._wald,
            model=type(self.model).__name__,
            cov_type=self.cov_type,
            aic=self.aic,
            bic=self.bic,
            alpha=alpha,
            title=title,
        )

    @property
    def cautions(self) -> list[tuple[type[Warning], str]]:
        """What went wrong in the fit, as warnings."""
        return cautions(self._spec, self._fit, self._counts)

    @property
    def llf(self) -> float:
        """The joint log-likelihood of the markers and the survival times."""
        return self._fit.llf

    @property
    def llf_obs(self) -> pd.Series:
        """The log-likelihood of each subject."""
        return pd.Series(self._fit.loglike, self.model._live.panel.ids, name="loglike")

    @property
    def approximation_error(self) -> float:
        """What `llf` gained over the first approximation, by measurement."""
        return self._fit.error

    @property
    def aic(self) -> float:
        """Akaike's criterion."""
        return self.info_criteria("aic")

    @property
    def aicc(self) -> float:
        """Akaike's criterion, corrected for the number of subjects."""
        return self.info_criteria("aicc")

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with the number of subjects."""
        return self.info_criteria("bic")

    @property
    def hqic(self) -> float:
        """The Hannan-Quinn criterion, with the number of subjects."""
        return self.info_criteria("hqic")

    def info_criteria(self, criteria: str) -> float:
        """Return "aic", "aicc", "bic" or "hqic"."""
        name = tables.choice("criteria", criteria, ("aic", "aicc", "bic", "hqic"))
        if name == "aicc" and self.df_resid <= 1:
            return np.inf
        return float(
            getattr(eval_measures, name)(self.llf, self.n_subjects, self.df_model)
        )

    # Standard errors, intervals and tests

    @cached_property
    def cov_params_default(self) -> pd.DataFrame:
        """The covariance of the chosen `cov_type`."""
        return self._covariance(self.cov_type)

    @property
    def cov_params_oim(self) -> pd.DataFrame:
        """The inverse of the observed information."""
        return self._covariance("oim")

    @property
    def cov_params_opg(self) -> pd.DataFrame:
        """The inverse of the outer product of the subjects' scores."""
        return self._covariance("opg")

    @property
    def cov_params_robust(self) -> pd.DataFrame:
        """The sandwich covariance."""
        return self._covariance("robust")

    cov_params_approx = cov_params_oim
    cov_params_robust_oim = cov_params_robust_approx = cov_params_robust

    def cov_params(
        self,
        r_matrix: Any = None,
        column: Any = None,
        scale: Any = None,
        cov_p: Any = None,
        other: Any = None,
    ) -> Any:
        """Return the covariance of the estimates, or of linear combinations of them.

        It is NaN for a parameter that is fixed, unidentified or on its boundary.
        """
        return self._wald.cov_params(r_matrix, column, scale, cov_p, other)

    @property
    def bse(self) -> pd.Series:
        """The standard errors."""
        return self._wald.bse

    @property
    def tvalues(self) -> pd.Series:
        """The estimates over their standard errors."""
        return self._wald.tvalues

    zvalues = tvalues

    @property
    def df_inference(self) -> pd.Series:
        """Each estimate's degrees of freedom, which are infinite without clusters."""
        return self._wald.df_inference

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values, from the normal law or, with clusters, Student's t."""
        return self._wald.pvalues

    def conf_int(
        self, alpha: float = 0.05, cols: Any = None, method: str = "wald"
    ) -> pd.DataFrame:
        """Return confidence intervals.

        Parameters
        ----------
        cols : list of str, optional
            The parameters wanted.
        method : {"wald", "profile"}
            A Wald interval is symmetric in the log of a positive parameter and in the
            inverse tanh of ``ar``, so that it stays in range. "profile" inverts the
            likelihood-ratio test, and takes several fits for each parameter.
        """
        tables.choice("method", method, ("wald", "profile"))
        check_alpha(alpha)
        names: list[Any] = (
            self.param_names if cols is None else list(np.atleast_1d(cols))
        )
        names = [
            self.param_names[n] if np.issubdtype(type(n), np.integer) else str(n)
            for n in names
        ]
        self.model._check_names(dict.fromkeys(names))
        if method == "wald":
            return self._wald.conf_int(alpha).loc[names]
        return profile_intervals(
            self.model._live,
            self._fit,
            names,
            alpha,
            oim=self.cov_params_oim,
            robust=self._robust,
        )

    def t_test(
        self, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None
    ) -> ContrastResults:
        """Test linear hypotheses one by one, such as ``"ar = 0.5"``."""
        return self._wald.t_contrasts(
            r_matrix,
            cov_p=cov_p,
            use_t=self.use_t if use_t is None else use_t,
            df_resid=self.df_resid,
        )

    def wald_test(
        self,
        r_matrix: Any,
        cov_p: Any = None,
        invcov: Any = None,
        use_f: bool | None = None,
        df_constraints: int | None = None,
        scalar: bool = True,
    ) -> ContrastResults:
        """Test linear hypotheses jointly, such as ``"ar = 0.5, day = 0"``.

        The keywords are statsmodels'. With clusters, the default is an F test with
        their degrees of freedom.
        """
        return self._wald.joint_contrast(
            r_matrix,
            cov_p=cov_p,
            invcov=invcov,
            use_f=self.use_t if use_f is None else use_f,
            df_constraints=df_constraints,
            scalar=scalar,
            df_resid=self.df_resid,
        )

    def profile(
        self,
        name: str,
        values: Any = None,
        *,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Profile:
        """Maximize the likelihood with one parameter held at each of some values.

        Left out, `values` span its 99.5 % interval. The result has ``values``,
        ``llf``, ``conf_int()`` and ``plot()``.
        """
        self.model._check_names({name: None})
        return profile(
            self.model._live,
            self._fit,
            name,
            values,
            oim=self.cov_params_oim,
            robust=self._robust,
            n_jobs=n_jobs,
            progress=progress,
        )

    # Predictions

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
        return aging_frame(self._reader.histories(data, subjects), kind, mode)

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
        landmarks = self._reader.landmarks(data, subjects, at)
        return frames.survival(landmarks, landmarks.horizons(horizons))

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
        landmarks = self._reader.landmarks(data, subjects, at)
        return frames.incidence(landmarks, landmarks.horizons(horizons))

    def survival_interval(
        self,
        data: pd.DataFrame | None = None,
        at: Any = None,
        horizons: Any = None,
        *,
        alpha: float = 0.05,
        draws: int = INTERVAL_DRAWS,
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
        landmarks = self._reader.landmarks(data, subjects, at)
        ahead = landmarks.horizons(horizons, draws)
        drawn = self._draw_params(draws, rng)
        return frames.survival_interval(
            landmarks, ahead, drawn, alpha, n_jobs, progress
        )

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
        landmarks = self._reader.landmarks(data, subjects, at)
        restrict = self._reader.restriction(restrict)
        drawn = self._draw_params(draws, rng) if draws else None
        return frames.remaining_life(landmarks, restrict, alpha, drawn)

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
        landmarks = self._reader.landmarks(data, subjects, at)
        return frames.draw_remaining_life(landmarks, size, rng)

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
        landmarks = self._reader.landmarks(data, subjects, at)
        return frames.markers(landmarks, landmarks.horizons(horizons), alpha)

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
        return frames.population(self._reader, times, restrict)

    def mortality_plateau(self) -> float:
        """Return the limit of the population's hazard at great ages (thesis, Lemma 5).

        If the log hazard rises by C a unit of time and its variance by s2, the limit
        is ``C**2 / (2 * s2)``, plus any Makeham constant. It is inf if the hazard rises
        and its variance does not, and 0 if the variance outgrows the rise.
        """
        return population.plateau(self._reader.cohort())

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
        return simulation.simulate(self._reader.cohort(), n, rng=rng, censor=censor)

    # Checks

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
        times = self._reader.optional_landmarks(times, "times")
        workers = {"n_jobs": n_jobs, "progress": progress}
        return self._goodness.test(
            kind, times, draws, alpha, standardize, rng, **workers
        )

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
        times = self._reader.optional_landmarks(times, "times")
        workers = {"n_jobs": n_jobs, "progress": progress}
        return association.test_association(
            self._reader.cohort(), times, draws, alpha, standardize, rng, **workers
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
        cohort = self._reader.cohort(data, subjects)
        at = self._reader.shared_landmarks(at, "at")
        target = Target.read(cohort.panel, at, horizon, cause)
        risks = accuracy.predict_both(cohort, target)
        return accuracy.score(cohort.panel, target, risks, alpha)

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
        cohort = self._reader.cohort(data, subjects)
        at = self._reader.shared_landmarks(at, "at")
        target = Target.read(cohort.panel, at, horizon, cause)
        return accuracy.calibrate(cohort, target, groups, alpha)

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
        cohort = self._reader.cohort(data, subjects)
        at = self._reader.optional_landmarks(at, "at")
        return accuracy.r_squared(cohort, at, self._reader.restriction(restrict), alpha)

    # Residuals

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
        histories = self._reader.histories(data, subjects)
        return residuals.innovate(histories, rng).to_frame()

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
        return residuals.martingale_frame(self._reader.cohort(data, subjects))

    @property
    def fittedvalues(self) -> Any:
        """The one-step predictions, by subject and time; NaN where not measured."""
        return self._innovations.by_row(self._innovations.predicted)

    @property
    def resid(self) -> Any:
        """The measurements less `fittedvalues`."""
        return self._innovations.by_row(self._innovations.errors)

    @property
    def standardized_forecasts_error(self) -> Floats:
        """The standardized `innovations`, as (markers, rows); NaN if not measured."""
        by_row = self._innovations.by_row(self._innovations.standardized)
        return np.atleast_2d(by_row.to_numpy().T)

    @property
    def sse(self) -> float:
        """The sum of squares of `resid`."""
        return float(np.sum(self._innovations.errors**2))

    @property
    def mse(self) -> float:
        """The mean square of `resid`."""
        return float(np.mean(self._innovations.errors**2))

    @property
    def mae(self) -> float:
        """The mean absolute value of `resid`."""
        return float(np.abs(self._innovations.errors).mean())

    def test_normality(self, method: str | None = None) -> Floats:
        """Apply Jarque and Bera's test to the standardized innovations.

        Returns
        -------
        ndarray, (markers, 4)
            The statistic, its p-value, the skewness and the kurtosis.
        """
        tables.choice("method", method, (None, "jarquebera"))
        return whiteness.normality(self._innovations)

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
        fitted = whiteness.fitted_lags(self._spec, self._fit.free) if df_adjust else 0
        return whiteness.serial_correlation(self._innovations, lags, fitted)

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
        return whiteness.heteroskedasticity(self._innovations, alternative, use_f)

    # Plots

    def plot_markers(
        self,
        ids: Any = None,
        data: pd.DataFrame | None = None,
        *,
        subjects: pd.DataFrame | None = None,
        fig: "Figure | None" = None,
    ) -> "Figure":
        """Plot some subjects' measurements, as in figure 6.1 of the thesis."""
        chosen = figures.choose_subjects(self._reader, ids, data, subjects)
        return figures.markers(chosen.panel, fig)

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
        chosen = figures.choose_subjects(self._reader, ids, data, subjects)
        return figures.aging(chosen, kind, alpha, fig)

    def plot_population(self, *, fig: "Figure | None" = None) -> "Figure":
        """Plot the `population`'s survival and hazard beside the cohort's."""
        return figures.population(self._reader.cohort(), fig)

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
        chosen = figures.choose_subjects(self._reader, ids, data, subjects)
        return figures.remaining_life(self._reader, chosen, restrict, fig)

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
        landmark = figures.choose_landmark(self._reader, subject, data, subjects, at)
        drawn = self._draw_params(INTERVAL_DRAWS, rng)
        return figures.prediction(landmark, horizon, drawn, alpha, fig)

    def plot_calibration(
        self, *arguments: Any, ax: "Axes | None" = None, **keywords: Any
    ) -> "Figure":
        """Plot `calibration`, whose arguments it takes."""
        return figures.calibration(self.calibration(*arguments, **keywords), ax)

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
        return figures.diagnostics(
            self._reader.cohort(), self._innovations, variable, lags, fig, figsize
        )

    # Other data, and saving

    def apply(
        self,
        data: pd.DataFrame,
        refit: bool = False,
        *,
        subjects: pd.DataFrame | None = None,
        groups: Any = None,
    ) -> "KilledResults":
        """Return the results on another table, at these parameters or refitted.

        Errors are of the same kind. Clusters are read from the same column, unless
        `groups` gives them as in ``fit``.
        """
        model = self.model.clone(data, subjects)
        groups = self._counts.get("groups") if groups is None else groups
        if groups is None and self.cov_type == "cluster":
            raise ValueError("This fit has clusters. Give the new table's as groups=.")
        cov_type = self.cov_type if groups is None else "cluster"
        with model.fix_params(dict(self.params[self.fixed_params])):
            finish = model.fit if refit else model.smooth
            return finish(self.params, cov_type=cov_type, groups=groups)

    def remove_data(self) -> None:
        """Drop all that is kept by subject. Predictions for new data still work."""
        self._counts = self._counts | {"outcome": self._outcome}
        self._fit = replace(self._fit, loglike=np.empty(0))
        self.model = self.model._on(Panel.empty(self._spec.layout))
        self.data = self.model.data
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(self, name)

    def save(self, fname: Any, remove_data: bool = False) -> None:
        """Pickle the results as plain data. Load only files that you trust."""
        saved = type(self)(self.model, self._fit, self.cov_type, self._counts)
        if remove_data:
            saved.remove_data()
        super(KilledResults, saved).save(fname)

    def __reduce__(self) -> tuple[Any, ...]:
        results = {
            "fit": asdict(self._fit),
            "names": self.param_names,
            "cov_type": self.cov_type,
            "counts": self._counts,
        }
        state = self.model._to_plain() | {"results": results}
        return storage.reduce(type(self.model), state)

    @classmethod
    def _restore(cls, model: Model, state: dict[str, Any]) -> Self:
        if state["names"] != model.param_names:
            raise ValueError(
                f"The saved parameters are {state['names']}, but "
                f"{type(model).__name__} now has {model.param_names}."
            )
        return cls(model, Fit(**state["fit"]), state["cov_type"], state["counts"])

    # The rest of statsmodels' interface

    predict = refused("predict", _AHEAD)
    forecast = refused("forecast", _AHEAD)
    get_prediction = refused("get_prediction", _AHEAD)
    get_forecast = refused("get_forecast", _AHEAD)
    impulse_responses = refused("impulse_responses", _AHEAD)
    append = refused("append", _OTHER_DATA)
    extend = refused("extend", _OTHER_DATA)
    news = refused("news", _OTHER_DATA)
    get_smoothed_decomposition = refused("get_smoothed_decomposition", "Use aging.")
    t_test_pairwise = refused("t_test_pairwise", "Use t_test.")
    wald_test_terms = refused("wald_test_terms", "Use wald_test.")

    states = _stacked("states")
    filter_results = _stacked("filter_results")
    smoother_results = _stacked("smoother_results")
    predicted_state = _stacked("predicted_state")
    predicted_state_cov = _stacked("predicted_state_cov")
    filtered_state = _stacked("filtered_state")
    filtered_state_cov = _stacked("filtered_state_cov")
    smoothed_state = _stacked("smoothed_state")
    smoothed_state_cov = _stacked("smoothed_state_cov")

    # What the methods share. `remove_data` drops all that is cached.

    @property
    def _reader(self) -> Reader:
        fit = self._fit
        return Reader(Posterior(self._spec, fit.params, self.model._panel, fit.nodes))

    @cached_property
    def _wald(self) -> Wald:
        return uncertainty.wald(self._spec, self._fit, self.cov_params_default)

    @property
    def _robust(self) -> Wald | None:
        """The covariance that calibrates likelihood ratios, if it is a sandwich."""
        return None if self.cov_type in ("oim", "opg") else self._wald

    @cached_property
    def _goodness(self) -> GoodnessOfFit:
        return GoodnessOfFit(self._reader.cohort(), self._fit)

    @cached_property
    def _innovations(self) -> residuals.Innovations:
        return residuals.innovate(self._reader.cohort(), rng=0)

    @cached_property
    def _gaussian(self) -> MLEResults:
        params = self.model.update(self.params, includes_fixed=True)
        return MLEResults(self.model, params, self.model.ssm.smooth(), cov_type="none")

    @property
    def _outcome(self) -> Floats | None:
        """Sums that tell what the likelihood is of. They outlast `remove_data`."""
        panel = self.model._panel
        return describe_outcome(panel) if len(panel) else self._counts.get("outcome")

    def _covariance(self, cov_type: str) -> pd.DataFrame:
        return uncertainty.covariance(self._spec, self._fit, cov_type, self.n_subjects)

    def _draw_params(self, count: int, rng: Seed) -> Floats:
        freedom = self.df_inference.median()
        return uncertainty.draw_params(
            self._spec, self._fit, self.cov_type, freedom, count, rng
        )
