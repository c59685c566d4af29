"""A fit's parameters and their uncertainty, in the manner of statsmodels."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from statsmodels.iolib import smpickle
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from ... import storage
from ...core.inference.clusters import Leverage, one_cluster_problem
from ...core.inference.covariance import mask_unidentified
from ...core.inference.wald import HypothesisTest, Wald
from ...core.reporting import moments
from ...core.tables import Booleans, Floats
from ...exceptions import IdentificationWarning
from ..data.lifetimes import CENSORED
from ..inference.covariance import Clusters, Errors, Uncertainty, covariance
from ..inference.errors import clusters_of
from ..likelihood.distributions import Estimate
from ..model import FrailtyModel
from ..predict.predictions import Predictions


@dataclass(frozen=True)
class Inference:
    """Which parameters were estimated, and their covariances, by row of `params`.

    Attributes
    ----------
    leverage : dict, optional
        The fields of the clusters' `Leverage`.
    freedom : float
        The degrees of freedom where there are no clusters.
    alone : list of str
        The coefficients that one cluster of the column `groups` alone identifies.
    """

    free: Booleans
    cov_type: str
    cov: Floats
    curvature: Floats
    unidentified: Booleans
    leverage: dict[str, Any] | None = None
    freedom: float = np.inf
    alone: Sequence[str] = ()
    groups: Hashable = None


class Estimates(Predictions):
    """The part of `FrailtyResults` that needs no further fit, and is saved."""

    def __init__(
        self,
        model: FrailtyModel,
        estimate: Estimate,
        inference: Inference,
        clusters: Clusters | None,
        options: dict[str, Any],
    ) -> None:
        super().__init__(model, estimate)
        self._inference, self._clusters, self._options = inference, clusters, options
        self.llf, self.converged = estimate.llf, estimate.converged
        self.nobs, self.cov_type = model.nobs, inference.cov_type
        self.df_model = int(inference.free.sum()) + estimate.law.size
        self.aic = 2 * self.df_model - 2 * self.llf
        self.bic = float(np.log(self.nobs)) * self.df_model - 2 * self.llf

    @classmethod
    def _of(
        cls,
        model: FrailtyModel,
        estimate: Estimate,
        free: Booleans,
        uncertainty: Uncertainty,
        jacobian: Floats,
        errors: Errors,
        options: dict[str, Any],
    ) -> Self:
        """Finish a fit. The Jacobian is of `params` in the uncertain parameters."""
        found = covariance(uncertainty, errors, model._exposure)
        unidentified = (jacobian[:, uncertainty.unidentified] != 0).any(axis=1)
        missing, alone = unidentified | ~jacobian.any(axis=1), []
        if errors.alone is not None:
            missing[: len(errors.alone)] |= errors.alone
            alone = np.array(model.exog_names)[errors.alone].tolist()
        with np.errstate(all="ignore"):  # a level far from the data can overflow
            chosen, curvature = (
                mask_unidentified(jacobian @ matrix @ jacobian.T, missing)
                for matrix in (found.matrix, uncertainty.curvature)
            )
            leverage = (
                None
                if found.leverage is None
                else asdict(found.leverage.mapped(jacobian))
            )
        inference = Inference(
            free,
            errors.cov_type,
            chosen,
            curvature,
            unidentified,
            leverage,
            found.freedom,
            alone,
            errors.groups,
        )
        results = cls(model, estimate, inference, errors.clusters, options)
        for category, message in results._problems():
            warnings.warn(message, category, stacklevel=3)
        return results

    @cached_property
    def params(self) -> pd.Series:
        """The estimates."""
        return pd.Series(
            self._values(self._estimate), self.model._param_names, dtype=float
        )

    @property
    def bse(self) -> pd.Series:
        """The standard errors."""
        return self._wald.bse

    @property
    def tvalues(self) -> pd.Series:
        """The estimates over their standard errors."""
        return self._wald.tvalues

    @property
    def df_inference(self) -> pd.Series:
        """The degrees of freedom of each estimate's test and interval."""
        return self._wald.df_inference

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for the coefficients."""
        return self._wald.pvalues.where(self._is_coefficient)

    def cov_params(
        self,
        r_matrix: Any = None,
        column: Any = None,
        scale: Any = None,
        cov_p: Any = None,
        other: Any = None,
    ) -> Any:
        """Return the covariance of the estimates. The keywords are statsmodels'."""
        return self._wald.cov_params(r_matrix, column, scale, cov_p, other)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return Wald intervals by Student's t, in the log of a positive parameter."""
        return self._wald.conf_int(alpha)

    def wald_test(self, hypothesis: Any) -> HypothesisTest:
        """Test linear restrictions with the fit's covariance.

        Parameters
        ----------
        hypothesis : str, list, dict or matrix
            Coefficients or terms that are zero, such as ``"C(cohort)"``; values by
            name; equations, such as ``"a = 2 * b"``; or a matrix R for ``R b = 0``.
        """
        values = self._by_name(hypothesis, list(self.params.index))
        return self._wald.test(values or hypothesis)

    def save(self, fname: Any) -> None:
        """Pickle the results, with the columns of the data that the model reads."""
        smpickle.save_pickle(self, fname)

    @staticmethod
    def load(fname: Any) -> Any:
        """Load saved results. A pickle runs code: load only what you trust."""
        return smpickle.load_pickle(fname)

    def __reduce__(self) -> tuple[Any, ...]:
        results = {
            "estimate": self._estimate.to_plain(),
            "inference": asdict(self._inference),
            "clusters": self._clusters and self._clusters.codes,
            "options": self._options,
        }
        return storage.reduce(
            type(self.model), self.model._to_plain() | {"results": results}
        )

    @classmethod
    def _restore(cls, model: FrailtyModel, state: dict[str, Any]) -> Self:
        codes = state["clusters"]
        clusters = None if codes is None else clusters_of(model, codes)
        estimate = Estimate.from_plain(state["estimate"])
        return cls(
            model, estimate, Inference(**state["inference"]), clusters, state["options"]
        )

    @property
    def _outcome(self) -> Floats:
        """Sums that tell what the likelihood is of, however spells are cut."""
        lives = self.model._exposure.lifetimes
        deaths = lives.weight * (lives.outcome != CENSORED)
        observed = np.add.reduceat(lives.stop - lives.start, lives.first)
        parts = [moments(ages, lives.weight) for ages in (lives.entry, observed)]
        parts += [
            moments(ages, deaths) for ages in (lives.stop[lives.last], lives.upper)
        ]
        return np.concatenate(parts)

    @property
    def _is_coefficient(self) -> Booleans:
        return np.arange(len(self.params)) < len(self.model.exog_names)

    @property
    def _is_positive(self) -> Booleans:
        return (
            self.params.index.isin(self.model._positive_names) & ~self._is_coefficient
        )

    @cached_property
    def _wald(self) -> Wald:
        inference, names = self._inference, self.params.index
        leverage = inference.leverage
        return Wald(
            self.params,
            pd.DataFrame(inference.cov, names, names),
            is_positive=self._is_positive,
            leverage=None if leverage is None else Leverage(**leverage),
            freedom=inference.freedom,
        )

    def _by_name(self, hypothesis: Any, names: list[str]) -> dict[str, float] | None:
        """Return the values that a hypothesis gives to names, if it has that form."""
        if isinstance(hypothesis, str):
            hypothesis = [hypothesis]
        if isinstance(hypothesis, list | tuple) and all(
            isinstance(h, str) for h in hypothesis
        ):
            hypothesis = dict.fromkeys(hypothesis, 0.0)
        if not isinstance(hypothesis, Mapping):
            return None
        terms = self.model._design.terms if self.model._design else {}
        values = {n: v for key, v in hypothesis.items() for n in terms.get(key, [key])}
        return values if values and set(values) <= set(names) else None

    def _problems(self) -> list[tuple[type[Warning], str]]:
        problems: list[tuple[type[Warning], str]] = []
        if not self.converged:
            problems.append((ConvergenceWarning, self._why_not_converged()))
        if names := self.params.index[self._inference.unidentified].tolist():
            message = (
                f"The data do not identify {', '.join(names)}. Look for a category "
                "with no deaths, or too few distinct ages for the model."
            )
            problems.append((IdentificationWarning, message))
        if alone := self._inference.alone:
            message = one_cluster_problem(alone, self._inference.groups)
            problems.append((IdentificationWarning, message))
        return problems

    # What each kind of model supplies.

    def _values(self, found: Estimate) -> Floats:
        raise NotImplementedError

    def _why_not_converged(self) -> str:
        raise NotImplementedError
