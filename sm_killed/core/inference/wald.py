"""Standard errors, Wald intervals and Wald tests, from estimates and their covariance.

A statistic is referred to Student's t or to F, with the degrees of freedom of the
covariance. Where those are infinite, the laws are the normal and the chi-square.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.contrast import ContrastResults

from ..tables import Booleans, Floats
from .clusters import Leverage
from .covariance import check_alpha, critical_value, select_covariance
from .hypotheses import f_form, read_restrictions, wald_statistic


@dataclass(frozen=True)
class HypothesisTest:
    """A test of some restrictions.

    Attributes
    ----------
    statistic : float
        On the chi-square scale.
    pvalue : float
        From the F distribution, where the covariance has finite degrees of freedom.
    df : int
        The number of restrictions.
    """

    statistic: float
    pvalue: float
    df: int


@dataclass(frozen=True)
class Wald:
    """Estimates with their covariance, and the inference that needs no further fit.

    Attributes
    ----------
    params : Series
    cov : DataFrame
        NaN in the rows and columns of a parameter that has no standard error.
    is_positive, is_correlation : ndarray or bool
        The parameters that range over (0, inf), and over (-1, 1).
    leverage : Leverage, optional
        That of the clusters, which gives each test its degrees of freedom.
    freedom : float
        The degrees of freedom where there are no clusters.
    """

    params: pd.Series
    cov: pd.DataFrame
    is_positive: Booleans | bool = False
    is_correlation: Booleans | bool = False
    leverage: Leverage | None = None
    freedom: float = np.inf

    @cached_property
    def bse(self) -> pd.Series:
        """The standard errors."""
        # Rounding can leave a variance of zero slightly negative.
        return pd.Series(np.sqrt(np.abs(np.diag(self.cov))), self.params.index)

    @property
    def tvalues(self) -> pd.Series:
        """The estimates over their standard errors."""
        return self.params / self.bse

    @cached_property
    def df_inference(self) -> pd.Series:
        """The degrees of freedom of each estimate's test and interval."""
        freedom = self._freedom_of_each(np.eye(len(self.params)))
        return pd.Series(freedom, self.params.index, float).where(self.bse.notna())

    @property
    def pvalues(self) -> pd.Series:
        """The two-sided p-values of the hypotheses that a parameter is zero."""
        tails = stats.t.sf(self.tvalues.abs(), self.df_inference)
        return pd.Series(2 * tails, self.params.index)

    def cov_params(
        self,
        r_matrix: Any = None,
        column: Any = None,
        scale: Any = None,
        cov_p: Any = None,
        other: Any = None,
    ) -> Any:
        """Return the covariance, or that of linear combinations, as in statsmodels."""
        return select_covariance(self.cov, r_matrix, column, scale, cov_p, other)

    def conf_int(self, alpha: float) -> pd.DataFrame:
        """Return intervals that stay in each parameter's range.

        They are symmetric in the log of a positive parameter, and in the inverse tanh
        of a correlation. The delta method gives the errors on those scales.
        """
        check_alpha(alpha)
        value = self.params.to_numpy()
        width = np.outer([-1, 1], critical_value(alpha, self.df_inference) * self.bse)
        with np.errstate(all="ignore"):
            in_logs = value * np.exp(width / value)
            in_arctanh = np.tanh(np.arctanh(value) + width / (1 - value**2))
        ends = np.where(self.is_positive, in_logs, value + width)
        ends = np.where(self.is_correlation, in_arctanh, ends)
        return pd.DataFrame(ends.T, self.params.index)

    def test(self, hypothesis: Any) -> HypothesisTest:
        """Test linear restrictions jointly. See `read_restrictions` for their forms."""
        matrix, _, distance = self._restrict(hypothesis)
        return self.refer(wald_statistic(distance, self.cov_params(matrix)), matrix)

    def refer(self, statistic: float, restrictions: Floats) -> HypothesisTest:
        """Refer a statistic on the chi-square scale to this covariance's law for it."""
        size = len(restrictions)
        ratio, freedom = self._as_f(statistic, size, restrictions, self.freedom)
        if np.isinf(freedom):
            pvalue = stats.chi2.sf(statistic, size)
        else:
            pvalue = stats.f.sf(ratio, size, freedom)
        return HypothesisTest(float(statistic), float(pvalue), size)

    def t_contrasts(
        self, hypothesis: Any, *, cov_p: Any, use_t: bool, df_resid: int
    ) -> ContrastResults:
        """Test restrictions one by one, as statsmodels' ``t_test`` does.

        Without clusters, a t test has `df_resid` degrees of freedom.
        """
        matrix, effect, distance = self._restrict(hypothesis)
        sd = np.sqrt(np.diag(self.cov_params(matrix, cov_p=cov_p)))
        if not use_t:
            return ContrastResults(
                statistic=distance / sd,
                effect=effect,
                sd=sd,
                df_denom=df_resid,
                distribution="norm",
            )
        freedom = df_resid if self.leverage is None else self._freedom_of_each(matrix)
        return ContrastResults(t=distance / sd, effect=effect, sd=sd, df_denom=freedom)

    def joint_contrast(
        self,
        hypothesis: Any,
        *,
        cov_p: Any,
        invcov: Any,
        use_f: bool,
        df_constraints: int | None,
        scalar: bool,
        df_resid: int,
    ) -> ContrastResults:
        """Test restrictions jointly, as statsmodels' ``wald_test`` does.

        Without clusters, an F test has `df_resid` degrees of freedom.
        """
        matrix, _, distance = self._restrict(hypothesis)
        size = df_constraints or len(matrix)
        if invcov is None:
            statistic = wald_statistic(distance, self.cov_params(matrix, cov_p=cov_p))
        else:
            statistic = float(distance @ invcov @ distance)
        shaped = float if scalar else np.atleast_2d
        if not use_f:
            return ContrastResults(
                statistic=shaped(statistic), df_denom=size, distribution="chi2"
            )
        ratio, freedom = self._as_f(statistic, size, matrix, df_resid)
        return ContrastResults(F=shaped(ratio), df_num=size, df_denom=freedom)

    def _restrict(self, hypothesis: Any) -> tuple[Floats, Floats, Floats]:
        """Return R, R @ params and R @ params - q, for a hypothesis R @ params = q."""
        matrix, target = read_restrictions(hypothesis, list(self.params.index))
        used = matrix.any(axis=0)  # another parameter may be infinite
        effect = matrix[:, used] @ self.params.to_numpy()[used]
        return matrix, effect, effect - target

    def _freedom_of_each(self, combinations: Floats) -> Floats:
        if self.leverage is None:
            return np.full(len(combinations), self.freedom)
        return self.leverage.freedom_of_each(combinations)

    def _as_f(
        self, statistic: float, size: int, restrictions: Floats, unclustered: float
    ) -> tuple[float, float]:
        """Return a statistic as an F, and the degrees of freedom of its denominator."""
        if self.leverage is None:
            return statistic / size, float(unclustered)
        return f_form(statistic, size, self.leverage.freedom(restrictions))
