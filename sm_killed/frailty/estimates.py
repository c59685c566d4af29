"""A fit's parameters and their uncertainty, in the manner of statsmodels."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from formulaic.utils.constraints import LinearConstraints
from scipy import stats
from statsmodels.iolib import smpickle
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from .. import storage
from ..exceptions import IdentificationWarning
from ..inference import check_alpha, mask_unidentified
from ..tables import Booleans, Floats
from .covariance import Clusters, Uncertainty, covariance
from .distributions import Estimate
from .model import FrailtyModel
from .predictions import Predictions


@dataclass(frozen=True)
class HypothesisTest:
    """A test of some restrictions.

    Attributes
    ----------
    statistic : float
        On the chi-square scale.
    pvalue : float
        With clusters, from the F distribution with one less degree of freedom than
        there are clusters.
    df : int
    """

    statistic: float
    pvalue: float
    df: int


@dataclass(frozen=True)
class Inference:
    """Which parameters were estimated, and their covariances, by row of `params`."""

    free: Booleans
    cov_type: str
    cov: Floats
    curvature: Floats
    unidentified: Booleans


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
        cov: tuple[str, Clusters | None],
        options: dict[str, Any],
    ) -> Self:
        """Finish a fit. The Jacobian is of `params` in the uncertain parameters."""
        cov_type, clusters = cov
        weight = model._exposure.lifetimes.weight
        unidentified = (jacobian[:, uncertainty.unidentified] != 0).any(axis=1)
        missing = unidentified | ~jacobian.any(axis=1)
        with np.errstate(all="ignore"):  # a level far from the data can overflow
            chosen, curvature = (
                mask_unidentified(jacobian @ matrix @ jacobian.T, missing)
                for matrix in (
                    covariance(uncertainty, cov_type, weight, clusters),
                    uncertainty.curvature,
                )
            )
        inference = Inference(free, cov_type, chosen, curvature, unidentified)
        results = cls(model, estimate, inference, clusters, options)
        for category, message in results._problems():
            warnings.warn(message, category, stacklevel=3)
        return results

    @cached_property
    def params(self) -> pd.Series:
        """The estimates."""
        return pd.Series(self._values(self._estimate), self._names(), dtype=float)

    @cached_property
    def bse(self) -> pd.Series:
        """The standard errors."""
        return pd.Series(
            np.abs(self._inference.cov.diagonal()) ** 0.5, self.params.index
        )

    @property
    def tvalues(self) -> pd.Series:
        """The estimates over their standard errors."""
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for the coefficients."""
        values = pd.Series(
            2 * self._reference.sf(self.tvalues.abs()), self.params.index
        )
        return values.where(np.arange(len(values)) < len(self.model.exog_names))

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of the estimates."""
        return pd.DataFrame(
            self._inference.cov, self.params.index, self.params.index, copy=True
        )

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return Wald intervals. With clusters, they use Student's t."""
        check_alpha(alpha)
        half = self._reference.isf(alpha / 2) * self.bse
        return pd.DataFrame({0: self.params - half, 1: self.params + half})

    def wald_test(self, hypothesis: Any) -> HypothesisTest:
        """Test linear restrictions with the fit's covariance.

        Parameters
        ----------
        hypothesis : str, list, dict or matrix
            Coefficients or terms that are zero, such as ``"C(cohort)"``; values by
            name; equations, such as ``"a = 2 * b"``; or a matrix R for ``R b = 0``.
        """
        names = list(self.params.index)
        if (values := self._by_name(hypothesis, names)) is not None:
            matrix = np.eye(len(names))[[names.index(name) for name in values]]
            target = np.array(list(values.values()))
        else:
            spec = (
                hypothesis.to_numpy()
                if isinstance(hypothesis, pd.DataFrame)
                else hypothesis
            )
            if isinstance(spec, str):  # the parser would read "=-" as one operator
                spec = re.sub(r"=\s*-", "= 0 -", spec)
            try:
                linear = LinearConstraints.from_spec(spec, names)
            except KeyError as error:
                raise ValueError(f"{error} is not among {names}.") from None
            matrix, target = linear.constraint_matrix, linear.constraint_values
        used = matrix.any(axis=0)
        cov = (
            matrix[:, used]
            @ self._inference.cov[np.ix_(used, used)]
            @ matrix[:, used].T
        )
        if not np.isfinite(cov).all():
            raise ValueError("A fixed or unidentified parameter cannot be tested.")
        scale = np.sqrt(cov.diagonal())
        if np.linalg.matrix_rank(cov / np.outer(scale, scale), 1e-10) < len(cov):
            raise ValueError(
                "The restrictions repeat each other or outnumber the clusters."
            )
        distance = matrix[:, used] @ self.params.to_numpy()[used] - target
        return self._test(distance @ np.linalg.solve(cov, distance), len(cov))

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
        clusters, weight = None, model._table.lifetimes.weight
        if state["clusters"] is not None:
            kept = weight > 0
            clusters = Clusters(state["clusters"], model._position[kept], weight[kept])
        estimate = Estimate.from_plain(state["estimate"])
        return cls(
            model, estimate, Inference(**state["inference"]), clusters, state["options"]
        )

    @property
    def _reference(self) -> Any:
        return (
            stats.norm if self._clusters is None else stats.t(self._clusters.count - 1)
        )

    def _test(self, statistic: float, df: int) -> HypothesisTest:
        if self._clusters is None:
            pvalue = stats.chi2.sf(statistic, df)
        else:
            pvalue = stats.f.sf(statistic / df, df, self._clusters.count - 1)
        return HypothesisTest(float(statistic), float(pvalue), df)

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
        return problems

    # What each kind of model supplies.

    def _names(self) -> list[str]:
        raise NotImplementedError

    def _values(self, found: Estimate) -> Floats:
        raise NotImplementedError

    def _why_not_converged(self) -> str:
        raise NotImplementedError
