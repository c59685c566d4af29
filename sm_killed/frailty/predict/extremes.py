"""Atoms that rest on a few subjects at either end of the ages observed.

A free mixture follows the data as closely as a Kaplan-Meier curve does. So it can put
nearly all its mass on a death before most subjects have entered, and it makes the last
survivors immortal. Both belong to the maximum, and neither should rule a prediction.
"""

import numpy as np
from scipy import stats

from ..fit.newton import Climb
from ..likelihood.distributions import Atoms, Estimate, Gamma, Mortal
from ..likelihood.exposure import Exposure
from ..likelihood.mixture import evaluate

_FEW = 5  # subjects
_GONE = 0.01  # the part of its share that an atom keeps, once they have entered

# Those who outlive the follow-up are a trace if their share is tiny, or if it is small
# and not significant. In a small sample, a few subjects are a larger share.
_TINY, _SMALL, _LARGEST = 0.01, 0.05, 0.2
_SIGNIFICANT_GAIN = stats.chi2.isf(0.05, 1) / 2
_MASS_STEPS = 6  # Newton's method needs no more


def without_first_entrants(exposure: Exposure, found: Estimate) -> Atoms | Gamma:
    """Return the law less its frailest atoms, if most of it dies before a few enter."""
    law, count = found.law, len(exposure.lifetimes)
    if not (
        isinstance(law, Atoms) and exposure.lifetimes.entry.any() and count >= 4 * _FEW
    ):
        return law
    entries = exposure.rows(found.params).exposure[count:]
    log_share, masses = law.surviving(np.partition(entries, _FEW)[_FEW : _FEW + 1])
    is_gone = masses[:, 0] < _GONE * law.mass
    if log_share[0] > np.log(0.5) or not is_gone.any():
        return law
    mass = np.where(is_gone, 1e-300, law.mass)  # each atom keeps its place
    return Atoms(law.log_frailty, mass / mass.sum())


def for_mean_life(exposure: Exposure, found: Estimate) -> Atoms | Gamma:
    """Return the law, with an end for the few that it lets outlive all follow-up."""
    law = found.law
    if not isinstance(law, Atoms):
        return law
    rows = exposure.rows(found.params)
    longest = float(rows.upper.max())
    outlive = law.log_frailty < -np.log(longest)
    share = law.mass[outlive].sum()
    if not 0 < share < np.clip(_FEW / rows.subjects, _SMALL, _LARGEST):
        return law
    mortal = Mortal.beyond(law, longest)
    if share > _TINY:  # try the same frailties throughout, with their best masses
        rival = evaluate(rows, Atoms.of(mortal.log_frailty, law.mass))
        climb = Climb(rival, exposure, found.params, np.zeros(len(found.params), bool))
        for _ in range(_MASS_STEPS):
            climb.reweigh(climb.point)
        if found.llf - climb.point.llf > _SIGNIFICANT_GAIN:
            return law
    return mortal
