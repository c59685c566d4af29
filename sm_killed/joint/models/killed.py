"""The killed state-space model, which users fit and subclass."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from ... import storage
from ...core import tables
from ...core.baselines import BASELINES, Baseline
from ...core.formulas import caller_namespace
from ...core.inference.clusters import refuse_one_cluster
from ...core.tables import Floats
from ...exceptions import DataError
from ..data.arrays import as_table
from ..data.keywords import CONTINUOUS_KEYWORDS, DATA_KEYWORDS, read_hazard, read_layout
from ..data.layout import Layout
from ..data.learning import check_estimable, learn_panel
from ..data.panel import Panel
from ..data.reading import join_tables, read_panel
from ..data.time_axis import STEPS, TimeAxis
from ..fit import estimation
from ..fit.record import Fit
from ..likelihood.accuracy import MAX_PAIRS
from ..likelihood.marginal import METHODS, Likelihood
from ..parameters.dynamics import ASSOCIATION, Dynamics
from ..parameters.specification import Specification
from ..parameters.structure import Parameter, Structure
from ..predict.posterior import Posterior
from ..predict.simulation import simulate
from ..results import KilledResults
from ..summary import count_data
from .adapter import PanelModel

# The names that statsmodels' other models use are accepted too.
_COV_TYPES = {name: name for name in ("oim", "opg", "robust", "cluster")} | {
    "approx": "oim",
    "nonrobust": "oim",
    "robust_oim": "robust",
    "robust_approx": "robust",
}
# statsmodels fits a model through these. Here they only report on the compiled one.
_NEVER_CALLED = (
    *("loglike", "loglikeobs", "score", "score_obs", "hessian", "update"),
    *("transform_params", "untransform_params", "param_names"),
    *("observed_information_matrix", "opg_information_matrix"),
)


class KilledStateSpace(PanelModel):
    """A linear Gaussian state that drives both markers and the hazard of death.

    Time runs in whole steps from 1. A subject alive after step t - 1 survives step t
    with probability ``exp(-hazard[t])``; `Structure` gives the equations. Subclasses
    define `parameters` and `structure`. Most users call `from_formula`.

    Parameters
    ----------
    endog : array_like
        The markers, one a column. NaN is missing.
    exog : array_like, optional
        The trend's design. Left out, the trend is a constant.
    subject, time, duration, event, entry, variance, hazard : array_like
        As in `from_formula`, but with one value a row in place of each name.
    baseline : str, optional
        "gompertz" (the default in whole steps), "gompertz-makeham", "weibull",
        "piecewise" or "spline".
    knots : int or sequence of float, optional
        The inner knots of a piecewise or spline baseline, or their number.
    likelihood : {"auto", "importance", "monte-carlo"}
        "auto" uses a Gaussian approximation, bounds its error, and removes it by
        importance sampling where it matters. "importance" always samples.
        "monte-carlo" draws states given the markers alone, as in Pavlov (2010).
    draws : int, optional
        The draws for each subject. Left out, the measured error sets them.
    rng : int or Generator, optional
        Picks the draws, which then stay fixed. The default is 0.

    Attributes
    ----------
    sign_groups : sequence of sequences of str
        Parameters whose signs flip together when a state does. The first of each
        group is reported as non-negative.

    References
    ----------
    Pavlov, A. (2010). A New Approach in Survival Analysis with Longitudinal
    Covariates. PhD thesis, Queen's University. Chapters 6 and 7.
    """

    sign_groups: ClassVar[Sequence[Sequence[str]]] = ()
    _axis: ClassVar[TimeAxis] = STEPS
    _data_keywords: ClassVar[tuple[str, ...]] = DATA_KEYWORDS
    _default_baseline: ClassVar[str] = "gompertz"
    _options: dict[str, Any]

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        # Keep the keywords, a subclass's too, to rebuild the model on other data.
        model = super().__new__(cls)
        data = ("endog", "exog", *DATA_KEYWORDS, *CONTINUOUS_KEYWORDS)
        model._options = {k: v for k, v in keywords.items() if k not in data}
        return model

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        baseline: str | None = None,
        knots: Any = None,
        likelihood: str = "auto",
        draws: int | None = None,
        rng: Any = 0,
        **data: Any,
    ) -> None:
        if not isinstance(endog, Panel):
            formulas, frame, data = as_table(endog, exog, data)
            endog, data = self._learn(formulas, frame, data, {})
        if data:
            name = next(iter(data))
            hint = " JointModel does." if name in CONTINUOUS_KEYWORDS else ""
            raise TypeError(f"{type(self).__name__} has no keyword {name!r}.{hint}")
        self._panel, layout = endog, endog.layout
        tables.choice("likelihood", likelihood, METHODS)
        if likelihood == "monte-carlo" and not layout.is_gaussian:
            raise ValueError("likelihood='monte-carlo' needs Gaussian markers.")
        is_outside = draws is not None and (
            is_list_like(draws) or not 1 <= draws <= 2 * MAX_PAIRS
        )
        if is_outside:
            raise ValueError(f"draws= must be from 1 to {2 * MAX_PAIRS:,}.")
        if not isinstance(rng, int):
            rng = int(np.random.default_rng(rng).integers(2**31))
        self._options["rng"] = rng
        hazard = self._options["baseline"] = self._place(baseline, knots)
        self._options.pop("knots", None)
        spec = Specification(layout, hazard, self._dynamics())
        if spec.dynamics.links:  # the hazard needs the trends at all times
            layout.check_continued()
        super().__init__(Likelihood(spec, endog, likelihood, draws, rng % 2**31))

    @classmethod
    def from_formula(
        cls,
        formula: str | Sequence[str],
        data: pd.DataFrame,
        *,
        subjects: pd.DataFrame | None = None,
        **keywords: Any,
    ) -> Self:
        """Build a model from a table with one row for each subject and time.

        A formula runs code, so it must come from a source that you trust.

        Parameters
        ----------
        formula : str or list of str
            ``marker ~ trend``, one for each marker. An empty marker is missing, and
            one of Yes and No is 1 and 0. Between visits, a trend's column goes on along
            its line if it is linear in time, and else keeps its last value.
        data : DataFrame
        subject, time : str
            The columns of the subject's label, and of the time of each row.
        duration : str
            The column of the time of death, or of the last time known alive.
        event : str, optional
            A 0/1, boolean or Yes/No column. Left out, everyone died.
        entry : str, optional
            For delayed entry, the column of the time that it had survived to.
        variance : str or list of str, optional
            Known measurement variances, which add to ``sigma2``.
        hazard : str, optional
            A formula for hazard covariates, which are fixed within a subject.
        subjects : DataFrame, optional
            More columns, with one row a subject. It may list subjects with no visit.
        **keywords
            The class's other keywords.
        """
        frame = join_tables(data, subjects, keywords.get("subject"))
        panel, rest = cls._learn(formula, frame, keywords, caller_namespace())
        return cls(panel, **rest)

    def parameters(self) -> Sequence[Parameter]:
        """Declare the structure's parameters. Trends and the baseline add their own."""
        raise NotImplementedError("A subclass defines parameters() and structure(p).")

    def structure(self, p: Mapping[str, float]) -> Structure:
        """Return the matrices at the parameters `p`, which are given by name."""
        raise NotImplementedError("A subclass defines parameters() and structure(p).")

    def starts(self) -> Sequence[Mapping[str, float]]:
        """Return further starts for the search, each as changes to the first."""
        return ()

    @property
    def marker_sd(self) -> list[float]:
        """Each marker's SD about its least-squares trend, for choosing starts."""
        return [marker.sd for marker in self._panel.layout.markers]

    @property
    def lifetime(self) -> float:
        """The median duration, for choosing starts."""
        return self._panel.layout.lifetime

    def fit(
        self,
        start_params: Any = None,
        *,
        cov_type: str | None = None,
        groups: Any = None,
        cov_kwds: Mapping[str, Any] | None = None,
        maxiter: int = 300,
        disp: bool = False,
    ) -> KilledResults:
        """Maximize the likelihood.

        Parameters
        ----------
        start_params : results, Series, dict or array, optional
            Start from here, in place of a search from several starts. Values by name
            may be incomplete, and an earlier fit may be of another model.
        cov_type : {"oim", "opg", "robust", "cluster"}
            Observed information (the default), outer product of scores, or their
            sandwich. Subjects are the units, or with "cluster", `groups` of them.
            Tests and intervals then have the clusters' degrees of freedom.
        groups : str or Series, optional
            A column of the data, or a Series by subject. ``cov_kwds={"groups": ...}``
            does the same, as elsewhere in statsmodels.
        maxiter : int
            The most steps from each start. A step on many draws counts as several.
        disp : bool
            Print a line on convergence.

        Warns
        -----
        ConvergenceWarning, IdentificationWarning, ApproximationWarning
            The summary repeats each of them.
        """
        cov_type, clusters, groups = self._covariance(cov_type, groups, cov_kwds)
        self._check_overrides()
        check_estimable(self._live.panel)
        params = self._start(start_params)
        fit = estimation.estimate(
            self._live, params, self._free, start_params is None, maxiter, clusters
        )
        results = self._results(fit, cov_type, clusters, groups)
        for category, message in results.cautions:
            warnings.warn(message, category, stacklevel=2)
        if disp:
            print(f"Log-likelihood {fit.llf:.3f}; converged: {fit.converged}.")
        return results

    def smooth(
        self,
        params: Any,
        transformed: bool = True,
        includes_fixed: bool = False,
        cov_type: str | None = None,
        groups: Any = None,
    ) -> KilledResults:
        """Return results at given parameters, with no fitting."""
        cov_type, clusters, groups = self._covariance(cov_type, groups, None)
        self._check_overrides()
        values = self._vector(params, transformed, includes_fixed)
        fit = estimation.describe(self._live, values, self._free, clusters)
        return self._results(fit, cov_type, clusters, groups)

    filter = smooth

    def simulate(
        self, params: Any, n: int | None = None, **keywords: Any
    ) -> pd.DataFrame:
        """Simulate a cohort at given parameters; see `KilledResults.simulate`."""
        self._spec.layout.check_continued()
        posterior = Posterior(self._spec, self._vector(params), self._live.panel)
        return simulate(posterior, n, **keywords)

    def clone(self, data: pd.DataFrame, subjects: pd.DataFrame | None = None) -> Self:
        """Return this model on another table, with the same knots and categories."""
        frame = join_tables(data, subjects, self._spec.layout.subject)
        panel = read_panel(frame, self._spec.layout, outcomes=True)
        return self._on(replace(panel, source=frame))

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce(type(self), self._to_plain())

    def _check_overrides(self) -> None:
        """Refuse a subclass's methods that the fit would never call, or misread."""
        for start in self._spec.dynamics.starts:
            self._check_names(start)
        for name in _NEVER_CALLED:
            if getattr(type(self), name) is not getattr(KilledStateSpace, name):
                raise ValueError(
                    f"{type(self).__name__} overrides {name}, which the fit does not "
                    "use. A subclass defines its model by parameters() and "
                    "structure(p); fit_constrained holds parameters fixed."
                )

    def _start(self, given: Any) -> Floats:
        """Return all starting values; the default ones complete those given by name."""
        default = self._vector(self.start_params)
        if isinstance(given, KilledResults):
            given = given.params[given.params.index.intersection(self._spec.names)]
        if isinstance(given, Mapping | pd.Series):
            given = dict(zip(self._spec.names, default, strict=True)) | {**given}
        return default if given is None else self._vector(given)

    def _results(
        self, fit: Fit, cov_type: str, clusters: Any, groups: Any
    ) -> KilledResults:
        panel, column = self._panel, groups if isinstance(groups, str) else None
        # Effects of the clusters themselves are there to be adjusted for, not tested.
        if fit.alone is not None and column not in panel.layout.covariate_columns:
            names = np.array(self._spec.names)[fit.alone].tolist()
            refuse_one_cluster(
                names, column or getattr(groups, "name", None) or "groups"
            )
        counts = count_data(panel, self.nobs, clusters, column)
        return KilledResults(self, fit, cov_type, counts)

    def _on(self, panel: Panel) -> Self:
        return type(self)(panel, **self._options)

    def _to_plain(self) -> dict[str, Any]:
        baseline = self._spec.baseline
        return {
            "layout": self._spec.layout.to_plain(),
            "rows": storage.pack(self._panel.rows) if len(self._panel) else None,
            "options": self._options | {"baseline": (baseline.name, baseline.knots)},
        }

    @classmethod
    def _migrate(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        """Keep the model that version 1 fitted.

        Every column held its last value, and any spline made its whole trend straight
        outside the measured times.
        """
        markers = []
        for marker in state["layout"]["markers"]:
            trend = marker["trend"]
            has_spline = any("upper_bound" in s for s in trend["transforms"].values())
            reads_time = state["layout"]["time"] in trend["columns"]
            is_straightened = has_spline and reads_time
            markers.append(
                marker | {"span": marker["span"] if is_straightened else None}
            )
        changes = {"markers": markers, "lines": {}, "overrides": False}
        return state | {"layout": state["layout"] | changes}

    @classmethod
    def _from_plain(cls, state: dict[str, Any]) -> Any:
        layout, options = Layout.from_plain(state["layout"]), state["options"]
        panel = Panel.empty(layout)
        if state["rows"] is not None:
            panel = read_panel(storage.unpack(state["rows"]), layout, outcomes=True)
        name, knots = options["baseline"]
        model = cls(panel, **options | {"baseline": BASELINES[name](knots)})
        if "results" in state:
            return KilledResults._restore(model, state["results"])
        return model

    def _dynamics(self) -> Dynamics:
        parameters = list(self.parameters())
        start = self.structure({p.name: p.start for p in parameters})
        rows = np.eye(len(np.atleast_2d(start.transition)))
        self.k_states = len(rows)
        return Dynamics(
            parameters,
            self.structure,
            {
                name: (row, None)
                for name, row in zip(self.state_names, rows, strict=True)
            },
            self.starts(),
            self.sign_groups,
            hazard_terms=[
                f"{p.name} * {p.name.removeprefix(ASSOCIATION)}(t)"
                for p in parameters
                if p.name.startswith(ASSOCIATION)
            ],
            may_hide_frailty=True,
        )

    def _place(self, baseline: Any, knots: Any) -> Baseline:
        if isinstance(baseline, Baseline):
            return baseline
        name = tables.choice("baseline", baseline or self._default_baseline, BASELINES)
        known, span = self._panel.known, self._panel.layout.follow_up
        return BASELINES[name].place(
            knots, known.duration[known.cause >= 0], np.array(span)
        )

    def _covariance(
        self, cov_type: str | None, groups: Any, cov_kwds: Any
    ) -> tuple[str, Any, Any]:
        """Return the kind of covariance, each subject's cluster, and `groups`."""
        if cov_kwds:
            if set(cov_kwds) != {"groups"}:
                raise TypeError("cov_kwds takes only 'groups'.")
            groups = cov_kwds["groups"]
        cov_type = cov_type or ("oim" if groups is None else "cluster")
        cov_type = _COV_TYPES[tables.choice("cov_type", cov_type, _COV_TYPES)]
        if (groups is None) == (cov_type == "cluster"):
            raise ValueError("cov_type='cluster' and groups= go together.")
        if groups is None:
            return cov_type, None, None
        clusters = self._live.panel.labels_by_subject(groups, "groups")
        if not clusters.any():
            raise DataError("Clusters need at least two groups.")
        return cov_type, clusters, groups

    @classmethod
    def _learn(
        cls, formula: Any, frame: pd.DataFrame, keywords: dict[str, Any], namespace: Any
    ) -> tuple[Panel, dict[str, Any]]:
        """Read a table; return its panel and the keywords that are not about data."""
        accepted = cls._data_keywords
        given = {name: keywords.get(name) for name in accepted}
        for name in ("subject", "time"):
            if given[name] is None:
                raise TypeError(f"{cls.__name__} needs {name}=.")
        layout, hazard = read_layout(formula, given, cls._axis), read_hazard(given)
        panel = learn_panel(tables.prepare(frame), layout, hazard, namespace)
        return panel, {k: v for k, v in keywords.items() if k not in accepted}
