"""Atoms that rest on a few subjects at either end of the ages observed.

A free mixture follows the data as closely as a Kaplan-Meier curve does. So it can put
nearly all its mass on a death before most subjects have entered, and it makes the last
survivors immortal. Both belong to the maximum, and neither should rule a prediction.
"""

import numpy as np
from scipy import stats

from ...mixing import Atoms
from ...mixing.newton import with_best_masses
from ..likelihood.distributions import Discrete, Estimate, Gamma, Mortal
from ..likelihood.exposure import Exposure
from ..likelihood.mixture import LifetimeKernel

_FEW = 5  # subjects
_GONE = 0.01  # the part of its share that an atom keeps, once they have entered

# Those who outlive the follow-up are a trace if their share is tiny, or if it is small
# and not significant. In a small sample, a few subjects are a larger share.
_TINY, _SMALL, _LARGEST = 0.01, 0.05, 0.2
_SIGNIFICANT_GAIN = stats.chi2.isf(0.05, 1) / 2


def without_first_entrants(exposure: Exposure, found: Estimate) -> Discrete | Gamma:
    """Return the law less its frailest atoms, if most of it dies before a few enter."""
    law, count = found.law, len(exposure.lifetimes)
    if not (
        isinstance(law, Discrete)
        and exposure.lifetimes.entry.any()
        and count >= 4 * _FEW
    ):
        return law
    entries = exposure.rows(found.params).exposure[count:]
    log_share, masses = law.surviving(np.partition(entries, _FEW)[_FEW : _FEW + 1])
    is_gone = masses[:, 0] < _GONE * law.mass
    if log_share[0] > np.log(0.5) or not is_gone.any():
        return law
    mass = np.where(is_gone, 1e-300, law.mass)  # each atom keeps its place
    return Discrete(law.log_frailty, mass / mass.sum())


def for_mean_life(exposure: Exposure, found: Estimate) -> Discrete | Gamma:
    """Return the law, with an end for the few that it lets outlive all follow-up."""
    law = found.law
    if not isinstance(law, Discrete):
        return law
    kernel = LifetimeKernel(exposure.rows(found.params))
    longest = float(kernel.rows.upper.max())
    outlive = law.log_frailty < -np.log(longest)
    share = law.mass[outlive].sum()
    if not 0 < share < np.clip(_FEW / kernel.nobs, _SMALL, _LARGEST):
        return law
    mortal = Mortal.beyond(law, longest)
    if share > _TINY:  # try the same frailties throughout, with their best masses
        rival = with_best_masses(kernel, Atoms.of(mortal.log_frailty, law.mass))
        if found.llf - rival.llf > _SIGNIFICANT_GAIN:
            return law
    return mortal
