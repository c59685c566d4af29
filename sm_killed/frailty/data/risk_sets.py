"""Who is at risk at each age, and the terms that are functions of age alone."""

import numpy as np
from scipy.linalg import eigh

from ...core.tables import Booleans, Floats, Integers
from .lifetimes import CENSORED, Lifetimes

# Enough ages to follow a hazard, and enough spells to describe a risk set.
_AGES, _SPELLS = 40, 20_000

# A term is a function of age if it has under this share of its variance within ages.
_WITHIN_AGES = 0.02

# In a smaller risk set, a term may be constant by chance.
_FEWEST_AT_RISK = 5


def spread_over(ages: Floats, weight: Floats) -> Floats:
    """Return the distinct ages if they are few, or else some quantiles of them."""
    if len(distinct := np.unique(ages)) <= _AGES:
        return distinct
    shares = np.arange(_AGES) / _AGES
    return np.unique(np.quantile(ages, shares, weights=weight, method="inverted_cdf"))


def death_ages(lives: Lifetimes) -> Floats:
    """Return ages that span the deaths, at the starts of their intervals."""
    dead = lives.outcome != CENSORED
    return spread_over(lives.stop[lives.last[dead]], lives.weight[dead])


def at_risk(lives: Lifetimes, age: float) -> Integers:
    """Return the spells at risk just after an age, or a regular sample of them."""
    spells = np.flatnonzero((lives.start <= age) & (age < lives.end))
    return spells[:: len(spells) // _SPELLS + 1]


def age_terms(lives: Lifetimes) -> Booleans:
    """Mark the covariates that stand for the baseline, as dummies for periods do.

    Alone or combined, they change with age and are the same for all who are at risk at
    one age. They are the terms that a Cox model cannot estimate.
    """
    count = lives.covariates.shape[1]
    marked, within = np.zeros(count, dtype=bool), np.zeros((count, count))
    if not (count and lives.start.any()):
        return marked
    means, sizes = [], []
    for age in death_ages(lives):
        spells = at_risk(lives, age)
        values, weight = lives.covariates[spells], lives.weight[lives.owner[spells]]
        if weight.sum() >= _FEWEST_AT_RISK:
            means.append(np.average(values, axis=0, weights=weight))
            sizes.append(weight.sum())
            within += ((values - means[-1]).T * weight) @ (values - means[-1])
    # With too few subjects, some combination of terms is constant in every risk set.
    if sum(sizes) - len(sizes) < _FEWEST_AT_RISK * count:
        return marked
    apart = np.array(means) - np.average(means, axis=0, weights=sizes)
    total = within + (apart.T * sizes) @ apart
    scale = np.sqrt(total.diagonal()) + 1e-12 * np.abs(means).max(axis=0) + 1e-150
    within, total = (matrix / scale / scale[:, None] for matrix in (within, total))
    ridge = 1e-9 * np.eye(count)  # a term that is constant in these risk sets scores 1
    shares, combinations = eigh(within + ridge, total + ridge)
    of_age = combinations[:, shares < _WITHIN_AGES]
    return np.linalg.norm(of_age, axis=1) > 0.1
