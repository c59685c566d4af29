"""What the results of the two frailty models share: refits, summary and plots."""

import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from ...core import tables
from ...core.inference.profile import Profile
from ...core.inference.wald import HypothesisTest
from ...core.parallel import Seed, run_tasks, seeds
from ...core.reporting import Report, number
from ...core.tables import Booleans, Floats
from ...exceptions import SizeError
from .. import spacings
from ..data.life_tables import natural_width, tabulate
from ..inference.bootstrap import MAX_REPLICATIONS, Bootstrap, Resampler
from ..inference.covariance import COV_TYPES
from ..inference.profile import Estimator, Refits, profile
from ..likelihood.distributions import Estimate
from ..likelihood.rows import Rows
from ..predict import simulation
from .estimates import Estimates

if TYPE_CHECKING:
    from ...plots.canvas import Axes, Figure


class FrailtyResults(Estimates):
    """A fitted frailty model.

    Attributes
    ----------
    params, bse, tvalues, pvalues : Series
        A fixed or unidentified parameter has no standard error.
    df_inference : Series
        The degrees of freedom of each test and interval.
    shape : float
    llf, aic, bic : float
        Subjects are the units. The criteria count every fitted parameter of the
        frailty distribution.
    nobs : float
    converged : bool
    cov_type : str
    """

    _title: ClassVar[str]

    def lr_test(
        self, hypothesis: str | Sequence[str] | Mapping[str, float]
    ) -> HypothesisTest:
        """Test coefficients by refitting without them, or at given values.

        With clusters or sampling weights, the statistic is divided by the mean design
        effect (Rao and Scott, 1981). So is that of a free mixture with few deaths, or
        with delayed entry and an estimated shape.

        Parameters
        ----------
        hypothesis : str, list or dict
            Coefficients or terms that are zero, or values by name.
        """
        names = self.model.exog_names
        values = self._by_name(hypothesis, names)
        if not values:
            raise ValueError(f"Name some of the coefficients {names}.")
        positions = [names.index(name) for name in values]
        if self.bse.iloc[positions].isna().any():
            raise ValueError("A fixed or unidentified parameter cannot be tested.")
        params, free = self._estimate.params.copy(), self._profiled.copy()
        params[positions], free[positions] = list(values.values()), False
        found = self._estimator("likelihood")(
            self.model._exposure, params, free, self._estimate.law
        )
        if not found.converged:
            warnings.warn("The restricted fit did not converge.", ConvergenceWarning, 2)
        statistic = 2 * max(self._maximum.llf - found.llf, 0)
        if not self._scales_ratios:
            pvalue = float(stats.chi2.sf(statistic, len(positions)))
            return HypothesisTest(float(statistic), pvalue, len(positions))
        restrictions = np.eye(len(self.params))[positions]
        scaled = statistic / self._design_effect(positions)
        return self._wald.refer(scaled, restrictions)

    def test_spacings(
        self,
        *,
        min_age: float | None = None,
        max_age: float | None = None,
        rng: Seed = 0,
    ) -> spacings.SpacingsTest:
        """Test the fit by the product of spacings, Koenker and Gu's R_n.

        A death that is tied, grouped or censored is placed at random within what is
        known of it, so that the test keeps its size.

        Parameters
        ----------
        min_age, max_age : float, optional
            Test the fit between these ages only.
        rng : int or Generator
            For those placements.
        """
        self._check_ages(min_age, max_age)
        fitted, exposure = int(self._inference.free.sum()), self.model._exposure
        return spacings.run(exposure, self._estimate, fitted, rng, min_age, max_age)

    def profile(
        self,
        name: str,
        values: ArrayLike | None = None,
        *,
        objective: str = "likelihood",
        min_age: float | None = None,
        max_age: float | None = None,
        rng: Seed = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Profile:
        """Refit at each of some values of a coefficient or of the shape.

        Parameters
        ----------
        name : str
            A coefficient, or ``"shape"``. If a covariate has that name, the baseline's
            shape is ``"baseline.shape"``.
        values : array_like, optional
            Left out, 21 values around the estimate.
        objective : {"likelihood", "spacings"}
            With "spacings", each fit maximizes their product, and R_n is reported.
        min_age, max_age, rng
            As in `test_spacings`, wherever that test is used.
        n_jobs, progress
            As in `bootstrap`.
        """
        tables.choice("objective", objective, ("likelihood", "spacings"))
        self._check_ages(min_age, max_age)
        model = self.model
        position = self._position(name)
        has_maximum = name in model.exog_names or self._shape_has_maximum
        refits = Refits(
            self._estimator(objective),
            model._exposure,
            self._maximum,
            self._profiled,
            position,
            has_maximum,
            objective,
            seeds(rng, 1)[0],
            (min_age, max_age),
        )
        effect, freedom = 1.0, np.inf
        if self._scales_ratios and has_maximum and self._profiled[position]:
            effect = self._design_effect([position])
            freedom = self.df_inference.iloc[position]
        return profile(
            refits,
            name,
            values,
            variances=self._inference.curvature.diagonal(),
            design_effect=effect,
            freedom=freedom,
            n_jobs=n_jobs,
            progress=progress,
        )

    def bootstrap(
        self,
        replications: int = 200,
        *,
        groups: Any = None,
        rng: Seed = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Bootstrap:
        """Refit to resampled subjects, or to the fit's clusters if it has them.

        A shape that was estimated is estimated again in each replication. With
        clusters, intervals are widened to their degrees of freedom.

        Parameters
        ----------
        groups : column name or array_like, optional
            Other clusters to resample.
        rng : int or Generator, optional
        n_jobs : int, optional
            Workers, through joblib. The draws do not depend on their number.
        progress : bool, optional
            Show a bar. Left out, one appears on a terminal after two seconds.
        """
        if not 2 <= replications <= MAX_REPLICATIONS:
            raise SizeError(
                f"A bootstrap takes 2 to {MAX_REPLICATIONS:,} replications."
            )
        objective = self._options.get("objective", "likelihood")
        estimator = self._estimator(objective, search=False)
        model, free, clustered = self.model, self._inference.free, self
        if groups is not None:
            clustered = model.fit(
                self, groups=groups, fixed=self._fixed, **self._fit_keywords
            )
        if clustered._clusters is None:
            spacings.whole_counts(model._exposure.lifetimes.weight)
        is_alone = np.isin(model.exog_names, clustered._inference.alone)
        tested = free[model._exposure.coefficients] & ~is_alone
        draws = run_tasks(
            Resampler(
                estimator,
                model._exposure,
                self._estimate,
                free,
                clustered._clusters,
                tested,
            ),
            seeds(rng, replications),
            n_jobs=n_jobs,
            progress=progress,
            description="Bootstrap",
        )
        freedom = np.inf if clustered._clusters is None else clustered.df_inference
        return Bootstrap(self, draws, pd.Series(freedom, self.params.index))

    def simulate(
        self,
        n: int | None = None,
        *,
        data: Any = None,
        censor_at: float | None = None,
        rng: Seed = None,
    ) -> pd.DataFrame:
        """Draw a new cohort in the layout of the data.

        Parameters
        ----------
        n : int, optional
            Covariates and entry ages are drawn from the fitted subjects. Left out,
            as many as were fitted. Covariates that change follow the subject's own
            spells, and then keep their last value.
        data : DataFrame, optional
            Instead, draw one lifetime for each of its subjects.
        censor_at : float, optional
            Left out, the last age observed, if the data have censoring or some
            subjects never die.
        rng : int or Generator, optional
        """
        return simulation.simulate(self, n, data, censor_at, rng)

    def posterior_frailty(self) -> pd.DataFrame:
        """Return the ``mean`` and ``sd`` of each subject's frailty, given its fate."""
        mean, sd = self._posterior_moments(self._subject_rows())
        return pd.DataFrame({"mean": mean, "sd": sd}, self.model._table.labels)

    def plot_hazard(
        self,
        ax: "Axes | None" = None,
        *,
        width: float | None = None,
        log: bool = False,
        label: str | None = None,
    ) -> "Figure":
        """Plot the life table's hazard, with the sample's fitted hazard over it.

        Parameters
        ----------
        ax : Axes, optional
            Each call on the same axes takes the next color.
        width : float, optional
            Of the life table's intervals. Left out, it suits the data.
        log : bool
            Use a log scale.
        label : str, optional
        """
        from ...plots import frailty as plots

        lives = self.model._exposure.lifetimes
        if width is None:
            width = self.model.interval or natural_width(lives)
        raw = tabulate(lives, width).set_index("age")["hazard"]
        first = max(raw.index[0] - width / 4, self.model._earliest + width / 4)
        fitted = self.hazard(np.linspace(first, max(lives.upper.max(), first), 500))
        raw = raw.rename_axis(self.model._columns["time"].name)
        return plots.hazard(raw, fitted, ax, label=label, log=log)

    def summary(self, alpha: float = 0.05) -> Report:
        """Return the summary, which prints as text, HTML or LaTeX."""
        model, lives = self.model, self.model._exposure.lifetimes
        clusters = self._clusters if self.cov_type == "cluster" else None
        left = [
            ("Dep. Variable", model._columns["time"].name),
            ("Baseline", model.baseline.capitalize()),
            ("Shape", ", ".join(map(number, self._shape))),
            ("Subjects", f"{self.nobs:,.10g}"),
            ("Events", f"{lives.events:,.10g}"),
            *[("Covariance Type", self.cov_type)] * bool(len(self.params)),
        ]
        right = [
            ("Log-Likelihood", f"{self.llf:.3f}"),
            ("AIC", f"{self.aic:.3f}"),
            ("BIC", f"{self.bic:.3f}"),
            ("Converged", "yes" if self.converged else "NO"),
            *self._facts(),
            *([("Clusters", f"{clusters.count:,}")] if clusters else []),
        ]
        report = Report(self._title, left, right)
        interval, freedom = self.conf_int(alpha), self.df_inference
        report.add_estimates(
            self.params, self.bse, self.pvalues, interval, alpha, freedom
        )
        self._add_tables(report)
        notes = [f"Warning: {message}" for _, message in self._problems()]
        report.add_notes(notes + self._common_notes() + self._notes())
        return report

    def _common_notes(self) -> list[str]:
        """Return the summary's statement of the model and of its standard errors."""
        model, form = self.model, "H(t)"
        if model.exog_names:
            form = "H(exp(x'b) * t)" if model.effect == "time" else "exp(x'b) * H(t)"
        notes = [
            f"Cumulative hazard = {self._frailty_formula()} * {form}",
            f"H(t) = {model._exposure.baseline.formula}",
            *["A negative coefficient lengthens life."] * bool(model.exog_names),
        ]
        if len(self.params):
            notes.append(f"Standard errors are {COV_TYPES[self.cov_type]}.")
        if "weights" in model._columns:
            notes.append("Sampling weights were scaled to a mean of 1.")
        if self._fixed:
            notes.append(f"Fixed, not estimated: {', '.join(self._fixed)}.")
        return notes

    @property
    def _fixed(self) -> dict[str, float]:
        positions = self.model._exposure.coefficients
        return self.params.iloc[positions][~self._inference.free[positions]].to_dict()

    def _position(self, name: str) -> int:
        """Return the position of a coefficient or shape. "shape" is the first shape."""
        model = self.model
        if name in ("shape", "baseline.shape") and name not in model.exog_names:
            return len(model.exog_names)
        names = model.exog_names + model._shape_names
        return names.index(name) if name in names else model._coefficient(name)

    def _design_effect(self, positions: list[int]) -> float:
        """Return the mean ratio of some parameters' covariance to the profile's."""
        block, inference = np.ix_(positions, positions), self._inference
        if np.isnan(inference.cov[block]).any():
            raise ValueError("A parameter that has no standard error cannot be tested.")
        curvature = inference.curvature[block]
        if self.model.shape is None and not self._shape_has_maximum:
            # A profile holds the shapes, so what they carry with them is taken out.
            whole, shapes = inference.curvature, self.model._exposure.shapes
            if np.isfinite(own := whole[shapes, shapes]).all():
                cross = whole[positions, shapes]
                curvature = curvature - cross @ np.linalg.lstsq(own, cross.T, None)[0]
        scale = np.outer(*[curvature.diagonal() ** 0.5] * 2)
        ratios = np.linalg.solve(curvature / scale, inference.cov[block] / scale)
        return float(ratios.diagonal().mean())

    @property
    def _profiled(self) -> Booleans:
        """The parameters over which a profile maximizes."""
        free = self._inference.free
        if self._shape_has_maximum:
            return free
        return self.model._exposure.without_shapes(free)

    @cached_property
    def _maximum(self) -> Estimate:
        """The maximum likelihood estimate, even after a fit by spacings."""
        found = self._estimate
        if self._options.get("objective", "likelihood") == "likelihood":
            return found
        estimator = self._estimator("likelihood")
        return estimator(self.model._exposure, found.params, self._profiled, found.law)

    def _check_ages(self, min_age: float | None, max_age: float | None) -> None:
        low = self.model._earliest if min_age is None else self._ages(min_age)[0]
        if max_age is not None and not self._ages(max_age)[0] > low:
            raise ValueError(f"max_age={max_age!r} must be above {low:g}.")

    def _subject_rows(self) -> Rows:
        """Return a row for each of the table's subjects, counted from the origin."""
        lives, found = self.model._table.lifetimes, self._estimate
        rows = self.model._exposure.on(lives).rows(found.params, from_entry=False)
        count = len(lives)
        exposure = found.since_origin(rows.exposure[:count])
        return Rows(exposure, rows.log_width[:count], lives.outcome, np.ones(count))

    # What each kind of model supplies.

    @property
    def _shape_has_maximum(self) -> bool:
        return True

    @property
    def _scales_ratios(self) -> bool:
        """Whether likelihood ratios are calibrated by the fit's covariance."""
        return self._clusters is not None

    @property
    def _fit_keywords(self) -> dict[str, Any]:
        return {}

    def _estimator(self, objective: str, search: bool = True) -> Estimator:
        """Return what refits the model: without `search`, from the start alone."""
        raise NotImplementedError

    def _posterior_moments(self, rows: Rows) -> tuple[Floats, Floats]:
        raise NotImplementedError

    def _frailty_formula(self) -> str:
        return "frailty"

    def _facts(self) -> list[tuple[str, Any]]:
        return []

    def _add_tables(self, report: Report) -> None:
        pass

    def _notes(self) -> list[str]:
        return []
