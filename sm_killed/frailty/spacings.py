"""The product-of-spacings test of fit.

Under the true model, each subject's survival function at its age of death is uniform,
and so are the spacings between those values. Where the age is known only to an
interval (a census, censoring, or rounding that makes ties), the value is drawn
uniformly between the two ends. That keeps it exactly uniform.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from ..core.parallel import Seed
from ..core.tables import Floats
from ..exceptions import DataError, SizeError
from .data.lifetimes import CENSORED, EXACT, INTERVAL, Lifetimes
from .likelihood.distributions import Estimate
from .likelihood.exposure import Exposure

MAX_SUBJECTS = 50_000_000

# With this many deaths at one age, the neighboring ages on the clock have some too.
_CROWD = 10

_LOG_SPACING_VARIANCE = np.pi**2 / 6 - 1  # what each adds to the variance of their sum


@dataclass(frozen=True)
class SpacingsTest:
    """The result of a test of fit by spacings.

    Attributes
    ----------
    statistic : float
        R_n: standard normal in large samples if the model holds, and lower if not.
    pvalue : float
        One-sided, with Cheng and Stephens' (1989) allowance for the sample size and
        the number of fitted parameters.
    nobs : int
    """

    statistic: float
    pvalue: float
    nobs: int


def statistic(uniforms: Floats) -> float:
    """Return R_n, the standardized sum of the log spacings of values in [0, 1]."""
    spacings = np.diff(np.sort(uniforms), prepend=0, append=1)
    count = len(spacings)
    # Values that differ by less than floating point's resolution are no real tie.
    total = np.log(np.maximum(spacings, 1e-17) * count).sum() + count * np.euler_gamma
    return float(total / np.sqrt(count * _LOG_SPACING_VARIANCE))


def run(
    exposure: Exposure,
    found: Estimate,
    fitted: int,
    rng: Seed,
    min_age: float | None = None,
    max_age: float | None = None,
) -> SpacingsTest:
    """Test an estimate that has `fitted` free parameters besides its law's."""
    lives, generator = exposure.lifetimes, np.random.default_rng(rng)
    counts = whole_counts(lives.weight)
    if (size := int(counts.sum())) > MAX_SUBJECTS:
        raise SizeError(
            f"The test draws a value for each of {size:,} subjects, and its limit is "
            f"{MAX_SUBJECTS:,}. Are the weights counts of subjects?"
        )
    high, low = _survival_between(exposure.on(spread_ties(lives)), found)
    values = low.repeat(counts) + (high - low).repeat(counts) * generator.random(size)

    def survival_to(age: float) -> Floats:
        return _survival_between(exposure.on(lives.until(age)), found)[0].repeat(counts)

    # Outside the ages under test, the model itself fills in the ages at death.
    if max_age is not None:
        limit = survival_to(max_age)
        values = np.where(values < limit, limit * generator.random(size), values)
    if min_age is not None:
        limit = survival_to(min_age)
        redrawn = 1 - (1 - limit) * generator.random(size)
        values = np.where(values > limit, redrawn, values)
    value = statistic(values)
    return SpacingsTest(value, _pvalue(value, size, fitted + found.law.size), size)


def _pvalue(value: float, size: int, parameters: int) -> float:
    """Return the p-value of R_n by Cheng and Stephens' chi-square approximation."""
    count = size + 1
    spread = np.sqrt(count * _LOG_SPACING_VARIANCE)
    excess = -value * spread + 1 / 2 + 1 / (12 * count) + parameters / 2
    score = excess / np.sqrt(spread**2 - 1 / 2 - 1 / (6 * count))
    return float(stats.chi2.sf(size + score * np.sqrt(2 * size), size))


def whole_counts(weight: Floats) -> np.ndarray:
    """Return weights as counts of subjects."""
    if np.abs(weight - weight.round()).max() > 1e-6:
        raise DataError("This needs whole subjects, and some weights are fractions.")
    return weight.round().astype(np.int64)


def spread_ties(lives: Lifetimes) -> Lifetimes:
    """Treat exact ages as rounded, if any are tied: each stands for a cell around it.

    A cell wider than the rounding does no harm while it is narrow beside the
    lifetimes, so the typical distance between tied ages serves for all.
    """
    exact = lives.outcome == EXACT
    ages, codes = np.unique(lives.upper[exact], return_inverse=True)
    deaths = np.bincount(codes, lives.weight[exact])
    if len(ages) < 2 or deaths.max() < 1.5:
        return lives
    gaps = np.diff(ages)
    below, above = np.append(gaps[0], gaps), np.append(gaps, gaps[-1])
    nearest = np.minimum(below, above)
    order = np.argsort(nearest)
    ties = np.cumsum(np.maximum(deaths[order] - 1, 0))
    typical = nearest[order][np.searchsorted(ties, ties[-1] / 2)]
    below, above = (
        np.where(deaths < _CROWD, typical, gap) / 2 for gap in (below, above)
    )
    stop, upper, last = lives.stop.copy(), lives.upper.copy(), lives.last[exact]
    stop[last] = np.maximum((ages - below)[codes], lives.start[last])
    upper[exact] = (ages + above)[codes]
    outcome = np.where(exact, INTERVAL, lives.outcome)
    return replace(lives, stop=stop, upper=upper, outcome=outcome)


def _survival_between(exposure: Exposure, found: Estimate) -> tuple[Floats, Floats]:
    """Return each subject's survival from entry to the two ends of its interval."""
    rows, count = exposure.rows(found.params, from_entry=False), len(exposure.lifetimes)
    entry = rows.exposure[count:] if len(rows) > count else np.zeros(count)
    spent = found.since_origin(entry)

    def survival(end: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            further = np.log(np.maximum(end[:count] - entry, 0))
        return np.exp(found.law.survive(spent, further)[0])

    high = survival(rows.exposure)
    low = survival(rows.upper) if (rows.outcome == INTERVAL).any() else high
    return high, np.where(rows.outcome[:count] == CENSORED, 0, low)
