"""Inference from a fit, with subjects as the units."""

from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.stats.contrast import ContrastResults
from statsmodels.tools import eval_measures
from statsmodels.tools.sm_exceptions import ConvergenceWarning
from statsmodels.tsa.statespace.mlemodel import MLEResults

from .. import storage
from ..core import tables
from ..core.inference.clusters import Leverage, one_cluster_problem
from ..core.inference.covariance import check_alpha, mask_unidentified
from ..core.inference.wald import Wald
from ..core.parallel import Seed
from ..core.reporting import moments
from ..core.tables import Floats
from ..exceptions import ApproximationWarning, IdentificationWarning
from .data.families import Count
from .data.panel import Panel
from .fit.record import Fit
from .parameters.reparameterization import Reparameterization
from .predict.posterior import Posterior
from .profile import profile_intervals

if TYPE_CHECKING:
    from .models.killed import KilledStateSpace


class Estimates(MLEResults):
    """The estimates of a fit, their covariance, and what to beware of."""

    model: "KilledStateSpace"
    cov_kwds: dict[str, Any]

    def __init__(
        self, model: "KilledStateSpace", fit: Fit, cov_type: str, counts: dict[str, Any]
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

    @property
    def llf(self) -> float:
        """The joint log-likelihood of the markers and the survival times."""
        return self._fit.llf

    @property
    def llf_obs(self) -> pd.Series:
        """The log-likelihood of each subject."""
        return pd.Series(self._fit.loglike, self._fitted_panel.ids, name="loglike")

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

    @cached_property
    def _wald(self) -> Wald:
        fit, kinds = self._fit, np.array([p.kind for p in self._spec.parameters])
        return Wald(
            pd.Series(fit.params, self.param_names),
            self.cov_params_default,
            is_positive=~np.isin(kinds, ["real", "correlation"]),
            is_correlation=kinds == "correlation",
            leverage=None if fit.leverage is None else Leverage(**fit.leverage),
        )

    @property
    def _robust(self) -> Wald | None:
        """The covariance that calibrates likelihood ratios, if it is a sandwich."""
        return None if self.cov_type in ("oim", "opg") else self._wald

    @property
    def cautions(self) -> list[tuple[type[Warning], str]]:
        """What went wrong in the fit, as warnings."""
        fit, found = self._fit, []
        names = np.array(self.param_names)
        if fit.converged is False:
            left = (
                f"about {fit.gain:.2g} of log-likelihood is left to gain"
                if np.isfinite(fit.gain)
                else "the point reached is not a maximum"
            )
            message = (
                f"The fit did not converge: {left}. Raise maxiter=, or simplify the "
                "model."
            )
            if self._counts["entrants"]:
                message += (
                    " With delayed entry, a random intercept or slope carried back to "
                    "time 0 can explain the markers by who survived to entry, without "
                    "limit. Count time from near the first entry, or use process='ou'."
                )
            found.append((ConvergenceWarning, message))
        if fit.unidentified.any():
            message = (
                f"The data do not identify {', '.join(names[fit.unidentified])}, whose "
                "standard errors are NaN. Fix them with fit_constrained, or simplify."
            )
            found.append((IdentificationWarning, message))
        if fit.alone is not None and fit.alone.any():
            message = one_cluster_problem(
                names[fit.alone].tolist(), self._counts["groups"]
            )
            found.append((IdentificationWarning, message))
        if not fit.accurate:
            message = (
                "The likelihood's error could not be brought within tolerance: "
                f"sampling leaves {fit.monte_carlo_error:.2g} and the hazard's "
                f"integral {fit.quadrature_error:.2g}. Raise draws=, or check the "
                "time's origin."
            )
            found.append((ApproximationWarning, message))
        if not fit.steady:
            message = (
                "Sampling noise still moves the estimates by over 0.2 standard errors: "
                "the likelihood is nearly flat, as when a frailty's strength has no "
                "upper bound. Profile the association, or fix it."
            )
            found.append((ApproximationWarning, message))
        return found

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
        super(Estimates, saved).save(fname)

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
    def _restore(cls, model: "KilledStateSpace", state: dict[str, Any]) -> Self:
        if state["names"] != model.param_names:
            raise ValueError(
                f"The saved parameters are {state['names']}, but "
                f"{type(model).__name__} now has {model.param_names}."
            )
        return cls(model, Fit(**state["fit"]), state["cov_type"], state["counts"])

    @property
    def _outcome(self) -> Floats | None:
        """Sums that tell what the likelihood is of. They outlast `remove_data`."""
        panel = self.model._panel
        return _describe_outcome(panel) if len(panel) else self._counts.get("outcome")

    @property
    def _fitted_panel(self) -> Panel:
        return self.model._live.panel

    def _posterior(self, panel: Panel) -> Posterior:
        return Posterior(self._spec, self._fit.params, panel, self._fit.nodes)

    def _covariance(self, cov_type: str) -> pd.DataFrame:
        fit = self._fit
        cov = fit.basis @ fit.covariances[cov_type] @ fit.basis.T
        lacking = ~fit.free | fit.unidentified | fit.boundary
        if cov_type == "cluster" and fit.alone is not None:
            lacking |= fit.alone
        if cov_type == "opg" and self.df_resid <= 0:
            lacking = np.ones_like(lacking)
        return pd.DataFrame(
            mask_unidentified(cov, lacking), self.param_names, self.param_names
        )

    def _draw_params(self, count: int, rng: Seed) -> Floats:
        """Draw from the estimates' asymptotic law, in unconstrained coordinates."""
        if not 2 <= count <= 100_000:
            raise ValueError("draws= must be from 2 to 100,000.")
        fit = self._fit
        transform = Reparameterization(self._spec, fit.params, fit.free)
        x = transform.unconstrain(fit.params)
        jacobian = transform.constrain(x)[1][fit.free]
        scale = np.maximum(np.abs(jacobian).max(axis=1, initial=0), 1e-300)[:, None]
        axes = np.linalg.lstsq(jacobian / scale, fit.basis[fit.free] / scale)[0]
        values, vectors = np.linalg.eigh(fit.covariances[self.cov_type])
        generator = np.random.default_rng(rng)
        half = generator.standard_normal(((count + 1) // 2, len(x)))
        if np.isfinite(freedom := self.df_inference.median()):  # Student's t
            half /= np.sqrt(generator.chisquare(freedom, (len(half), 1)) / freedom)
        steps = (
            np.vstack([half, -half])[:count]
            @ (axes @ vectors * np.sqrt(values.clip(0))).T
        )
        drawn = [transform.constrain(x + step)[0] for step in steps]
        return np.array([params for params in drawn if self._spec.is_valid(params)])


def _describe_outcome(panel: Panel) -> Floats:
    """Return sums that tell what a panel's likelihood is of."""
    known, layout = panel.known, panel.layout
    has_density = np.array(
        [not isinstance(marker.law, Count) for marker in layout.markers]
    )
    is_density, died = has_density[panel.obs_marker], known.cause >= 0
    parts = [
        *(moments(panel.obs_value[kind]) for kind in (is_density, ~is_density)),
        *(moments(times) for times in (known.entry, known.duration)),
        *(moments(times[died]) for times in (known.lower, known.duration)),
        moments(np.bincount(known.cause[died])),
    ]
    return np.append(np.concatenate(parts), layout.axis.step)
