"""The sums over rows that the solver needs, for a kernel with no structure to use.

The derivatives are in these coordinates: the relative change of each mass, each
location, and then the kernel's own parameters.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from ..core.tables import Floats

# A larger ratio of likelihoods is cut to this log, so that its sums stay finite.
_MAX_LOG_RATIO = 300.0

# Weights that cancel to this share of their total differ by rounding alone.
_CANCELED = 1e-9


@dataclass(frozen=True)
class Expansion:
    """A mixture's log-likelihood to second order, with masses free of their total.

    Attributes
    ----------
    llf : float
        It is -inf if any row has no likelihood.
    loglike : ndarray, (rows,)
    gradient : ndarray, (2 * atoms + parameters,)
    hessian : ndarray, (2 * atoms + parameters, 2 * atoms + parameters)
    counts : ndarray, (atoms,)
        The expected number of units and denominators that each atom accounts for.
    """

    llf: float
    loglike: Floats
    gradient: Floats
    hessian: Floats
    counts: Floats


@dataclass(frozen=True)
class GridTable:
    """Rows' log-likelihoods on a grid: the data of a convex program.

    Attributes
    ----------
    grid : ndarray, (points,)
    logs : ndarray, (rows, points)
    weight : ndarray, (rows,)
    loglike : ndarray, (rows,)
        A guess at the log-likelihoods under the best mixture. Only those of the
        denominators are used: their terms are convex, and are linearized there.
    """

    grid: Floats
    logs: Floats
    weight: Floats
    loglike: Floats


def count_units(weight: Floats) -> float:
    """Return the number of units: the rows other than denominators."""
    return float(weight[weight > 0].sum())


def count_untruncated(weight: Floats, nobs: float) -> float:
    """Return how many of the `nobs` units have no denominator."""
    net = float(weight.sum())
    return net if net > _CANCELED * nobs else 0.0


def total(weight: Floats, loglike: Floats) -> float:
    """Return the weighted sum of log-likelihoods, or -inf if any row has none."""
    return float(weight @ loglike) if np.isfinite(loglike).all() else -np.inf


def expand(
    weight: Floats, mass: Floats, logs: Floats, first: Floats, second: Floats
) -> Expansion:
    """Return a mixture's expansion, from the kernel and its derivatives at the atoms.

    A row's score is the posterior mean of its scores at the atoms. The Hessian is the
    posterior mean of K'' / K, less the square of that score (Louis, 1982).
    """
    count, terms = len(mass), logs + np.log(mass)
    loglike = logsumexp(terms, axis=1)
    posterior = np.exp(terms - np.where(loglike > -np.inf, loglike, 0)[:, None])
    in_params = np.einsum("ik,ikp->ip", posterior, first[..., 1:])
    scores = np.hstack([posterior, posterior * first[..., 0], in_params])

    weighted = weight[:, None] * posterior
    slopes = np.einsum("ik,ikp->kp", weighted, first)
    bends = np.einsum("ik,ikpq->kpq", weighted, second)
    bends += np.einsum("ik,ikp,ikq->kpq", weighted, first, first)
    hessian = -(scores * weight[:, None]).T @ scores
    for atom in range(count):
        own = np.r_[count + atom, 2 * count : len(hessian)]
        hessian[atom, own] += slopes[atom]
        hessian[own, atom] += slopes[atom]
        hessian[np.ix_(own, own)] += bends[atom]
    counts = np.abs(weight) @ posterior
    return Expansion(total(weight, loglike), loglike, weight @ scores, hessian, counts)


def ratio_sums(
    weight: Floats, loglike: Floats, logs: Floats, first: Floats, second: Floats
) -> Floats:
    """Return the sums of ``weight * K / L`` and their derivatives: (3, locations)."""
    ratios = np.exp(np.minimum(logs - loglike[:, None], _MAX_LOG_RATIO))
    slope, bend = first[..., 0], second[..., 0, 0]
    return np.array([weight @ (ratios * f) for f in (1, slope, slope**2 + bend)])


def pooled(grid: Floats, logs: Floats, weight: Floats) -> GridTable:
    """Pool the rows that peak at the same grid point, at their mean log-likelihood."""
    key = 2 * logs.argmax(axis=1) + (weight < 0)
    groups = [key == value for value in np.unique(key)]
    means = np.array([np.average(logs[g], 0, np.abs(weight[g])) for g in groups])
    totals = np.array([weight[g].sum() for g in groups])
    under_uniform = logsumexp(means, axis=1) - np.log(len(grid))
    return GridTable(grid, means, totals, under_uniform)
