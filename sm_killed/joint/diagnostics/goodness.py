"""Goodness of fit from expected remaining life (thesis, section 7.2).

Each statistic sums, over the subjects at risk at t, a residual of mean zero::

    population   life - E(t)
    subject      life - E_Z(t)
    average      E_Z(t) - E(t)

where a censored life is completed by its expectation. `null` draws the sums' law from
a `Pool` of simulated subjects.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...core import tables
from ...core.parallel import Seed
from ...core.tables import Floats
from ..fit.record import Fit
from ..predict.posterior import Posterior
from .at_risk import time_index
from .null import null_sums
from .pool import Pool
from .process import ProcessTest, check_draws

KINDS = {
    "population": ("Population zeta test", "zeta"),
    "subject": ("Subject-specific zeta test", "zeta"),
    "average": ("Eta test", "eta"),
}
# Parameters that were given count as estimated, if a Newton step would gain less.
_AT_MAXIMUM = 0.01
# At early ages the fit can take up nearly all the variance. So the SD that standardizes
# is at least this share of that with known parameters.
_LEAST_SD = 0.15
_ROUNDING = 1e-9  # a spread below this share of the values is none


class _Terms(NamedTuple):
    """What the statistics sum, by subject and time; or their sums, by time.

    `value` and its `square` give the spread that studentizes the residual. `seen` is
    the life that is compared with its expectation.
    """

    residual: Floats
    at_risk: Floats
    value: Floats
    square: Floats
    seen: Floats

    def sum(self, subjects: slice) -> "_Terms":
        """Add up some of the subjects."""
        return _Terms(*(term[subjects].sum(axis=0) for term in self))


class GoodnessOfFit:
    """The tests of one fit. They share the last pool, which is slow to simulate."""

    def __init__(self, posterior: Posterior, fit: Fit) -> None:
        is_estimated = fit.converged is not None or fit.gain < _AT_MAXIMUM
        self._posterior = posterior
        self._basis = fit.basis if is_estimated else fit.basis[:, :0]
        self._last: dict[Any, Pool] = {}

    def test(
        self,
        kind: str,
        times: Floats | None,
        draws: int,
        alpha: float,
        standardize: bool,
        rng: Seed,
        **workers: Any,
    ) -> ProcessTest:
        """Return a test; `KilledResults.test_fit` describes the arguments."""
        tables.choice("kind", kind, KINDS)
        check_draws(draws, alpha)
        if kind == "average" and not self._posterior.hazard_loadings.any():
            raise ValueError(
                "kind='average' has no meaning with an association of zero: the "
                "markers do not change the predictions."
            )
        pool = self._pool(times, int(draws), rng, workers)
        return _test(pool, kind, int(draws), alpha, standardize)

    def _pool(
        self, times: Floats | None, draws: int, rng: Seed, workers: dict[str, Any]
    ) -> Pool:
        # Only an integer seed stands for the same draws each time.
        seed = rng if isinstance(rng, int) else object()
        key = draws, seed, None if times is None else tuple(times)
        if key not in self._last:
            self._last.clear()
            self._last[key] = Pool(
                self._posterior, self._basis, times, draws, rng, **workers
            )
        return self._last[key]


@np.errstate(divide="ignore", invalid="ignore")  # at times when nobody is at risk
def _test(
    pool: Pool, kind: str, draws: int, alpha: float, standardize: bool
) -> ProcessTest:
    cohort, simulated = slice(pool.n), slice(pool.n, None)
    terms = _terms(pool, kind, rough=True)
    observed, (residuals, *others) = terms.sum(cohort), (t[simulated] for t in terms)
    known_sd = residuals.std(axis=0) * np.sqrt(pool.n)
    varies = known_sd > _ROUNDING * pool.end
    if not varies.any():
        raise ValueError(
            "The statistic cannot vary at these times: nobody is at risk, or the "
            "markers do not change the predictions. Check times=."
        )
    scores = pool.scores[simulated], pool.scores[cohort]
    null = _Terms(*null_sums(residuals, others, *scores, draws, pool.seed))
    if standardize:
        center = null.residual.mean(axis=0)
        sd = np.maximum(null.residual.std(axis=0), _LEAST_SD * known_sd)
        path, paths = (observed.residual - center) / sd, (null.residual - center) / sd
    else:  # the rough forecasts' error no longer cancels, and is taken out
        rough, observed = observed, _terms(pool, kind, rough=False).sum(cohort)
        shifted = null.residual + (observed.residual - rough.residual)
        path, paths = (
            _studentize(observed),
            _studentize(null._replace(residual=shifted)),
        )
    (name, symbol), layout = KINDS[kind], pool.posterior.spec.layout
    index = time_index(pool.times[varies], layout.time, layout.axis)
    return ProcessTest(
        name,
        f"Standardized {symbol}" if standardize else symbol.capitalize(),
        pd.Series(path[varies], index),
        pd.DataFrame(paths.T[varies], index),
        _means(observed)[varies].set_axis(index),
        alpha,
        standardize,
    )


def _terms(pool: Pool, kind: str, rough: bool) -> _Terms:
    """Return each subject's terms, which are zero while it is not at risk."""
    seen, expected = pool.lives(markers=kind != "population", rough=rough)
    if kind == "average":
        seen, expected = expected, pool.lives(markers=False, rough=rough).expected
    value = seen - expected if kind == "average" else seen
    alive = pool.alive[: len(value)]
    return _Terms(*(t * alive for t in (seen - expected, 1, value, value**2, seen)))


def _means(sums: _Terms) -> pd.DataFrame:
    """Return the two means that a test compares."""
    columns = {
        "at_risk": sums.at_risk.round().astype(int),
        "observed": sums.seen / sums.at_risk,
        "expected": (sums.seen - sums.residual) / sums.at_risk,
    }
    return pd.DataFrame(columns)


def _studentize(sums: _Terms) -> Floats:
    """Return (7.20), (7.21) or (7.24); zero where too few are left for a spread."""
    count = sums.at_risk
    squares = sums.square - sums.value**2 / count
    spread = np.sqrt(squares * count / (count - 1))
    has_spread = (count > 1) & (squares > _ROUNDING * sums.square)
    return np.where(has_spread, sums.residual / spread, 0.0)
