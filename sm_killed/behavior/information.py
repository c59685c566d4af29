"""How much information a working model loses (Pavlov 2010, 5.1 to 5.3)."""

import warnings
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy

from ..core.parallel import compiled
from ..core.tables import Floats
from ..exceptions import SizeError
from .cycle import DailyCycle, daily_cycle

MAX_SUPPORT = 5_000_000
TAIL = 1e-15  # the probability that a sum or an integral may leave out
# An integral over a tail is taken a decade of probability at a time. It has converged
# if the last decade adds little, and diverges if that adds about as much as the last
# but one.
DECADES = [0.5, *np.geomspace(0.1, TAIL, 15)]
NEGLIGIBLE, NO_DECAY = 1e-9, 0.999
INSTANTS = 1e12  # a day of so many makes a hypergeometric count binomial
REACH = 7  # the standard deviations, and counts besides, past which its law is nil


class Insufficiency(NamedTuple):
    """The result of `insufficiency`, in nats.

    Attributes
    ----------
    divergence : float
        The Kullback-Leibler divergence of the working law from the true one.
    entropy : float
        The entropy of the true law.
    ratio : float
        Their ratio, or NaN unless the entropy is positive.
    """

    divergence: float
    entropy: float
    ratio: float


def insufficiency(
    true: Any, working: Any = None, *, resolution: Any = None, **options: Any
) -> Insufficiency:
    """Return the divergence of a working model, the true entropy, and their ratio.

    The ratio bounds the insufficiency of a statistic, at these parameters, only if
    the statistic is sufficient in the working family. For a continuous law it
    depends on the units.

    Parameters
    ----------
    true : scipy distribution, DailyCycle or log
        The true law, with its parameters set, such as ``scipy.stats.norm()``. For a
        log, the true law is a Markov process with rates for each hour of each window,
        and the working one has one set of rates a window.
    working : scipy distribution, optional
        The working law. Leave it out for a log.
    resolution : float, str or Timedelta, optional
        For a log, the precision of the transition times in its entropy. The default
        is the frame period or, for bouts, the first percentile of their lengths.
    **options
        For a raw log, the keywords of `daily_cycle`.

    Returns
    -------
    Insufficiency
        For a log, totals over all windows. The divergence is net of what chance
        alone would give, and at least zero.

    Examples
    --------
    >>> from scipy import stats
    >>> round(insufficiency(stats.norm(), stats.laplace(scale=0.7979)).ratio, 5)
    0.03412
    """
    if hasattr(true, "entropy") or working is not None:
        if options or resolution is not None:
            raise TypeError("Distributions take no keywords; those are for logs.")
        divergence, entropy = _of_distributions(true, working)
    else:
        if isinstance(true, DailyCycle) and options:
            raise TypeError(f"A DailyCycle takes no {', '.join(options)}.")
        if not isinstance(true, DailyCycle) and not options:
            raise TypeError(
                "Give two distributions, the result of daily_cycle, or a log with its "
                "subject=, time= and state=."
            )
        cycle = true if isinstance(true, DailyCycle) else daily_cycle(true, **options)
        divergence, entropy = _of_cycle(cycle, resolution)
    if 0 < entropy < np.inf:
        return Insufficiency(divergence, entropy, divergence / entropy)
    warnings.warn(
        f"The entropy is {entropy:.4g}, so the ratio means nothing and is NaN. The "
        "divergence stands. A finer unit of measurement raises the entropy.",
        stacklevel=2,
    )
    return Insufficiency(divergence, entropy, np.nan)


def _of_distributions(true: Any, working: Any) -> tuple[float, float]:
    if not all(hasattr(law, "support") for law in (true, working)):
        raise TypeError("Give two univariate scipy distributions: true, then working.")
    if np.shape([true.median(), working.median()]) != (2,) or np.isnan(
        true.median() + working.median()
    ):
        raise ValueError("Each distribution needs one valid value of each parameter.")
    if _is_discrete(true) != _is_discrete(working):
        raise ValueError("The distributions must be both discrete or both continuous.")
    if _is_discrete(true):
        divergence, entropy = _sums(true, working)
    else:
        divergence, entropy = _integral(true, working), true.entropy()
    return max(float(divergence), 0.0), float(entropy)


def _is_discrete(law: Any) -> bool:
    return hasattr(law, "pmf") and law.pmf(law.median()) > 0


def _quantiles(law: Any) -> tuple[Any, Any]:
    """Return the quantile functions from below and above, in either scipy interface."""
    return (law.ppf, law.isf) if hasattr(law, "ppf") else (law.icdf, law.iccdf)


def _sums(true: Any, working: Any) -> tuple[float, float]:
    """Return the divergence and the entropy, which scipy cuts short for wide laws."""
    values = getattr(getattr(true, "dist", true), "xk", None)
    if values is not None:
        values = values - values[0] + true.support()[0]
    else:
        # Double the range: scipy's quantiles of a heavy tail can exhaust memory.
        center = true.median()
        reaches = 2.0 ** np.arange(6, np.log2(MAX_SUPPORT))
        edges = true.pmf(center + np.outer([-1, 1], reaches)).max(axis=0)
        if not len(enough := reaches[edges * reaches < TAIL]):
            raise SizeError(
                f"The true law spreads over more than {MAX_SUPPORT:,} values."
            )
        values = center + np.arange(-enough[0], enough[0] + 1)
    values = values[true.pmf(values) > 0]
    own, other = true.logpmf(values), working.logpmf(values)
    return np.exp(own) @ (own - other), -np.exp(own) @ own


def _integral(true: Any, working: Any) -> float:
    """Integrate over the true quantiles, so that location and scale do not matter."""
    from scipy.integrate import quad

    (low, high), (floor, ceiling) = true.support(), working.support()
    if low < floor or high > ceiling:
        return np.inf

    def log_ratio(probability: float, quantile: Any) -> float:
        x = quantile(probability)
        own = true.logpdf(x)
        # A quantile that rounds to the end of the support carries no mass.
        return own - working.logpdf(x) if low < x < high and np.isfinite(own) else 0.0

    total = 0.0
    for quantile in _quantiles(true):
        parts = [
            quad(log_ratio, a, b, (quantile,), epsabs=1e-12, full_output=True)[0]
            for b, a in pairwise(DECADES)
        ]
        if not np.isfinite(parts).all():
            warnings.warn(
                "scipy gives the working law no density where the true one has some, "
                "so the divergence is infinite. It may only have underflowed.",
                stacklevel=4,
            )
            return np.inf
        total += sum(parts)
        total += _beyond(*parts[-2:])
        if total == np.inf:
            break
    return total


def _beyond(before: float, last: float) -> float:
    """Return the rest of a geometric series, from its last two terms."""
    if last >= max(NO_DECAY * before, NEGLIGIBLE):
        return np.inf
    return last**2 / (before - last) if last > NEGLIGIBLE else 0.0


def _of_cycle(cycle: DailyCycle, resolution: Any) -> tuple[float, float]:
    """Return the divergence of daily rates from hourly ones, and the entropy."""
    counts, day, heads = cycle._counts, cycle._day, cycle._heads
    step = counts.resolution
    if resolution is not None:
        step = counts.plan.clock.span("resolution", resolution)
    if step == 0:
        raise ValueError("resolution= must be positive.")
    divergence = entropy = 0.0
    for source, exposure in enumerate(counts.cells.exposure.T):
        seen = exposure > 0
        hourly = counts.cells.transitions[:, source] * seen[:, None].astype(float)
        daily = np.add.reduceat(hourly, heads)[day[seen]]
        share = exposure[seen] / np.add.reduceat(exposure, heads)[day[seen]]
        hourly, time = hourly[seen], exposure[seen, None]
        gain = xlogy(hourly, hourly / (np.maximum(daily, 1) * share[:, None])).sum()
        # By chance, a day's exits fall in its hours in proportion to their exposure,
        # and their targets are dealt out at random.
        exits, instants = daily.sum(axis=1), np.full(len(share), INSTANTS)
        chance = _chance_gain(exits, np.round(share * instants)[:, None], instants)
        chance *= _exit_dispersion(hourly, counts.cells.log_rate_var[seen, source])
        chance += _chance_gain(hourly.sum(axis=1), daily, exits)
        divergence += gain - chance
        # Fitting lowers the plain entropy by as much as it raises the divergence.
        entropy += hourly.sum() - xlogy(hourly, hourly * step / time).sum() + chance
    return max(float(divergence), 0.0), float(entropy)


def _exit_dispersion(counts: Floats, log_rate_var: Floats) -> float:
    """Return the variance of a state's exits over their mean, from each target's.

    A target with a share s of the exits has s times their excess over 1.
    """
    totals = counts.sum(axis=0)
    if not totals.any():
        return 1.0
    excess = (counts**2 * log_rate_var - counts).sum()
    return max(1 + excess * totals.sum() / (totals @ totals), 0.0)


@compiled
def _chance_gain(drawn: Floats, marked: Floats, total: Floats) -> float:
    """Sum E[k log(k / E k)] over hypergeometric k: those marked among those drawn."""
    result = 0.0
    for row in range(len(drawn)):
        n, size = drawn[row], total[row]
        for good in marked[row]:
            if n == 0 or good == 0:
                continue
            mean = n * good / size
            reach = REACH * np.sqrt(mean * (1 - good / size)) + REACH
            k = np.ceil(max(0, n + good - size, mean - reach))
            chance, mass, gain = 1.0, 0.0, 0.0
            while k <= min(n, good, mean + reach):
                mass += chance
                gain += chance * k * np.log(max(k, 1) / mean)
                chance *= (good - k) * (n - k) / ((k + 1) * (size - good - n + k + 1))
                k += 1
            result += gain / mass
    return result
