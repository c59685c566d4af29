"""Covariances and intervals of estimates, for every model."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from ..tables import Booleans, Floats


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


def sandwich(bread: Floats, scores: Floats, counts: Floats | None = None) -> Floats:
    """Return the robust covariance from an inverse information and subjects' scores.

    `counts` are the numbers of identical subjects that the rows stand for.
    """
    weighted = scores if counts is None else scores * counts[:, None]
    return bread @ (weighted.T @ scores) @ bread


def select_covariance(
    cov: pd.DataFrame, r_matrix: Any, column: Any, scale: Any, cov_p: Any, other: Any
) -> Any:
    """Do as statsmodels' ``cov_params``. A NaN spreads only where it counts."""
    if column is not None and (r_matrix is not None or other is not None):
        raise ValueError("Give column= or r_matrix=, not both.")
    if other is not None and r_matrix is None:
        raise ValueError("other= needs r_matrix=.")
    cov = cov if cov_p is None else pd.DataFrame(cov_p)
    cov = cov * (1.0 if scale is None else scale)
    values = cov.to_numpy()
    if column is not None:
        if np.asarray(column).dtype.kind in "OU":
            return cov.loc[column, column]
        return values[column][..., column]
    if r_matrix is None:
        return cov
    left = np.asarray(r_matrix, dtype=float)
    right = left if other is None else np.asarray(other, dtype=float)
    lacking = (left != 0) @ np.isnan(values) @ (right != 0).T
    return np.where(lacking, np.nan, left @ np.nan_to_num(values) @ right.T)


def critical_value(alpha: float, freedom: ArrayLike) -> Floats:
    """Return the two-sided quantile of Student's t, which is normal at inf."""
    return -stdtrit(freedom, alpha / 2)
