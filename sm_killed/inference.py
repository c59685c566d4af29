"""Covariances and intervals of estimates, for every model."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from .exceptions import DataError
from .tables import Booleans, Floats


def check_alpha(alpha: float) -> None:
    """Refuse a level that is no probability."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha={alpha!r} must be between 0 and 1, such as 0.05.")


def invert_information(
    information: Floats, tolerance: float = 1e-8
) -> tuple[Floats, Booleans]:
    """Invert an information matrix, and mark the parameters it does not identify.

    The test is made on the correlation scale, so units do not matter. The inverse
    is finite, and holds for the identified parameters; see `mask_unidentified`.
    """
    information = np.where(np.isfinite(information), information, 0.0)
    diagonal = np.abs(np.diag(information))
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    scaled = (information + information.T) / 2 / np.outer(scale, scale)
    values, vectors = np.linalg.eigh(scaled)
    flat = values <= tolerance
    unidentified = (vectors[:, flat] ** 2).sum(axis=1) > 1e-3
    kept = vectors[:, ~flat] / scale[:, None]
    return (kept / values[~flat]) @ kept.T, unidentified


def mask_unidentified(covariance: Floats, unidentified: Booleans) -> Floats:
    """Return a covariance with NaN in the rows and columns of some parameters."""
    return np.where(unidentified | unidentified[:, None], np.nan, covariance)


def sandwich(
    bread: Floats,
    scores: Floats,
    groups: ArrayLike | None = None,
    weights: Floats | None = None,
) -> Floats:
    """Return the robust covariance from an inverse information and unit scores.

    Parameters
    ----------
    scores : ndarray, (units, parameters)
    groups : array of int, optional
        Each unit's cluster, from 0. G clusters bring the factor G / (G - 1).
    weights : ndarray, optional
        The number of identical units that each row stands for.
    """
    weighted = scores if weights is None else scores * weights[:, None]
    if groups is None:
        return bread @ (weighted.T @ scores) @ bread
    codes = np.asarray(groups)
    count = len(np.unique(codes))
    if count < 2:
        raise DataError("Clustered standard errors need at least two groups.")
    totals = np.zeros((codes.max() + 1, scores.shape[1]))
    np.add.at(totals, codes, weighted)
    return bread @ (totals.T @ totals) @ bread * count / (count - 1)


def find_edge(
    margin: Callable[[float], float], inside: float, step: float, limit: float
) -> float:
    """Walk from an accepted value toward `limit`; return where `margin` turns negative.

    If it never does, the answer is `limit`.
    """
    tolerance = 1e-3 * abs(step)
    for _ in range(12):
        outside = inside + step
        if (limit - outside) * step <= 0:
            outside = inside + 0.8 * (limit - inside)
        if margin(outside) < 0:
            return float(
                brentq(
                    margin,
                    inside,
                    outside,
                    xtol=min(tolerance, 1e-2 * abs(outside - inside)),
                )
            )
        inside, step = outside, 2 * step
    return float(limit)
