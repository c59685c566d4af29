"""Covariances and degrees of freedom that hold their level with few clusters.

A fit absorbs part of each cluster's own deviation, so the plain sandwich is too small.
CR2 (Bell and McCaffrey, 2002) divides each cluster's total score by the square root of
one minus its leverage, which is its share of the information. The same leverages give
the degrees of freedom of any test: Satterthwaite's for one restriction, and those of
Hotelling's T-squared for several (Pustejovsky and Tipton, 2018).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from ...exceptions import DataError
from ..tables import Booleans, Floats, Integers

# Beyond the most influential clusters, the rest are too small to differ in a way that
# matters, and count as equal. That keeps time and memory linear in their number.
_LISTED = 200

# A share of the information that is within rounding of none, or of all.
_ROUNDING = 1e-9
_COLLINEAR = 1e-12  # an eigenvalue of a correlation matrix


@dataclass(frozen=True)
class Leverage:
    """Each cluster's share of the information, on axes where the whole is the identity.

    Attributes
    ----------
    shares : ndarray, (listed clusters, axes, axes)
    copies : ndarray, (listed clusters,)
        The number of clusters that each share stands for.
    loading : ndarray, (parameters, axes)
        How a score along each axis moves each parameter.
    """

    shares: Floats
    copies: Floats
    loading: Floats

    @classmethod
    def equal(cls, count: int, parameters: int) -> "Leverage":
        """Return that of clusters which are all alike: one less degree of freedom."""
        identity = np.eye(parameters)
        return cls(identity[None] / count, np.array([float(count)]), identity)

    @property
    def count(self) -> int:
        """The number of clusters."""
        return round(self.copies.sum())

    def mapped(self, jacobian: Floats) -> "Leverage":
        """Return the same leverage for other parameters, given their Jacobian."""
        return replace(self, loading=jacobian @ self.loading)

    @cached_property
    def inflations(self) -> Floats:
        """Each (1 - leverage)**-0.5, less the directions that a cluster absorbs."""
        return _power(np.eye(self.shares.shape[1]) - self.shares, -0.5)

    def freedom_of_each(self, combinations: Floats) -> Floats:
        """Return `freedom` for each row of a matrix by itself."""
        return np.array([self.freedom(row[None]) for row in combinations])

    def freedom(self, restrictions: Floats) -> float:
        """Return the degrees of freedom of the covariance of some restrictions.

        They are those of the Wishart law with the same mean and total variance.
        """
        used = restrictions.any(axis=0)
        contrasts = restrictions[:, used] @ self.loading[used]
        if not (np.isfinite(contrasts).all() and contrasts.any()):
            return np.nan
        size, copies = len(contrasts), self.copies
        contrasts = contrasts / np.abs(contrasts).max(axis=1, keepdims=True)
        weights = self.inflations @ np.linalg.qr(contrasts.T)[0]
        # The adjusted totals of clusters g and h have the covariance
        # own[g] * (g == h) - fitted[g].T @ fitted[h].
        fitted = self.shares @ weights
        own, shared = weights.mT @ fitted, fitted.mT @ fitted

        def variance(blocks: Floats) -> Floats:
            square = (blocks * blocks.mT).sum(axis=(-2, -1))
            return square + np.trace(blocks, axis1=-2, axis2=-1) ** 2

        total = copies @ (variance(own - shared) - variance(shared))
        for times, block in zip(copies, fitted, strict=True):
            total += times * copies @ variance(block.T @ fitted)
        return min(size * (size + 1) / max(float(total), 1e-300), self.count - 1.0)


@dataclass(frozen=True)
class Pools:
    """Clusters in pools: each influential one by itself, and all the others together.

    Attributes
    ----------
    codes : ndarray, (subjects,)
        Each subject's cluster, from 0.
    pool : ndarray, (clusters,)
        Each cluster's pool, from 0.
    """

    codes: Integers
    pool: Integers

    @classmethod
    def of(cls, whitened: Floats, codes: Integers) -> "Pools":
        """Pool clusters by their size in a design or in scores, on orthonormal axes."""
        sizes = np.bincount(codes, np.einsum("ij,ij->i", whitened, whitened))
        # A cluster that alone identifies a parameter has a size of 1 or more.
        count = max(_LISTED, int(np.sum(sizes > 0.5)))
        ranks = np.argsort(np.argsort(-sizes, kind="stable"))
        return cls(codes, np.minimum(ranks, count))

    @cached_property
    def members(self) -> csr_array:
        """The matrix that adds up subjects by pool."""
        return _membership(self.pool[self.codes])

    def squares(self, rows: Floats, by_cluster: bool = False) -> Floats:
        """Return each pool's sum of outer products, of rows by subject or cluster."""
        members = _membership(self.pool) if by_cluster else self.members
        blocks = (rows[own] for own in np.split(members.indices, members.indptr[1:-1]))
        return np.array([block.T @ block for block in blocks])


def from_information(
    scores: Floats, pools: Pools, information: Floats, loading: Floats
) -> tuple[Floats, Leverage]:
    """Return the CR2 covariance and leverage, from each pool's observed information.

    Parameters
    ----------
    scores : ndarray, (subjects, axes)
        On axes along which the whole information is the identity.
    information : ndarray, (pools, axes, axes)
    loading : ndarray, (parameters, axes)
    """
    # A small cluster's own likelihood may curve upward, which is no information.
    positive = _power(information, 1.0)
    root = _power(positive.sum(axis=0), -0.5)
    return _reduce_bias(scores, pools, root @ positive @ root, loading)


def from_design(
    influence: Floats, residual: Floats, design: Floats, codes: Integers, weight: Floats
) -> tuple[Floats, Leverage]:
    """Return the CR2 covariance and the leverage, from a regression's design.

    The part of the influence that is the design times a residual has the design's
    leverage. In the rest, a cluster counts by its size.

    Parameters
    ----------
    influence : ndarray, (subjects, parameters)
        How far each subject moves the estimates.
    residual : ndarray, (subjects,)
        The score in the level.
    design : ndarray, (subjects, columns)
        With a constant.
    weight : ndarray, (subjects,)
    """
    roots = np.sqrt(weight)[:, None]
    design = _whiten(design * roots)[0]
    pools, share = Pools.of(design, codes), weight / weight.sum()
    regressors = design * (residual / np.sqrt(share @ residual**2))[:, None]
    influence = influence * roots
    squares, products = regressors.T @ regressors, regressors.T @ influence
    slopes = np.linalg.lstsq(squares, products)[0]
    sizes = np.linalg.norm(influence, axis=0)
    rest, back, _ = _whiten(influence - regressors @ slopes, sizes)
    count = design.shape[1]
    shares = (pools.members @ share)[:, None, None] * np.eye(count + rest.shape[1])
    shares[:, :count, :count] = pools.squares(design)
    scores = np.hstack([regressors, rest]) * roots
    return _reduce_bias(scores, pools, shares, np.hstack([slopes.T, back]))


def design_effect(influence: Floats, codes: Integers, weight: Floats) -> float:
    """Return the mean ratio of clustered variances to those of independent subjects."""
    roots = np.sqrt(weight)[:, None]
    totals = _membership(codes) @ (_whiten(influence * roots)[0] * roots)
    return float(np.sum(totals**2) / totals.shape[1])


def rests_on_one_cluster(
    rows: Floats, codes: Integers, basis: Floats | None = None
) -> Booleans:
    """Mark the parameters that are not identified without one of the clusters.

    Parameters
    ----------
    rows : ndarray, (rows, columns)
        A design matrix, or the subjects' scores.
    basis : ndarray, (parameters, columns), optional
        The change in the parameters along each column, if they are not the same.
    """
    whitened, _, directions = _whiten(rows)
    directions = directions if basis is None else basis @ directions
    pools = Pools.of(whitened, codes)
    values, vectors = np.linalg.eigh(pools.squares(whitened))
    is_single = np.bincount(pools.pool)[:, None] == 1
    lost = vectors.mT[is_single & (values > 1 - _ROUNDING)]
    moved = ((directions @ lost.T) ** 2).sum(axis=1)
    return moved > 1e-8 * (directions**2).sum(axis=1)


def one_cluster_problem(names: Sequence[str], groups: object) -> str:
    """Say why some parameters can have no clustered standard error."""
    listed = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
    return (
        f"One cluster of {groups!r} alone identifies {listed}, so the effect cannot be "
        "told from that cluster's own, and has no standard error."
    )


def refuse_one_cluster(names: Sequence[str], groups: object) -> None:
    """Refuse parameters that `rests_on_one_cluster` marked, if there are any."""
    if len(names):
        raise DataError(
            f"{one_cluster_problem(names, groups)} Each level of a term needs two "
            "clusters or more: merge the level with another, or remove it or the term."
        )


def _reduce_bias(
    scores: Floats, pools: Pools, shares: Floats, loading: Floats
) -> tuple[Floats, Leverage]:
    copies = np.bincount(pools.pool).astype(float)
    leverage = Leverage(shares / copies[:, None, None], copies, loading)
    squares = pools.squares(_membership(pools.codes) @ scores, by_cluster=True)
    meat = (leverage.inflations @ squares @ leverage.inflations).sum(axis=0)
    return loading @ meat @ loading.T, leverage


def _membership(codes: Integers) -> csr_array:
    return csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))


def _power(matrices: Floats, exponent: float) -> Floats:
    """Return a power of symmetric matrices, on the axes where they are positive."""
    values, vectors = np.linalg.eigh(matrices)
    powers = np.where(values > _ROUNDING, values.clip(_ROUNDING) ** exponent, 0)
    return (vectors * powers[..., None, :]) @ vectors.mT


def _whiten(rows: Floats, sizes: Floats | None = None) -> tuple[Floats, Floats, Floats]:
    """Return rows on orthonormal axes, and the maps from and to those axes.

    ``rows = whitened @ back.T`` and ``whitened = rows @ forth``. Directions in which
    the rows vary by next to nothing of the columns' `sizes` are left out.
    """
    square = rows.T @ rows
    sizes = np.sqrt(square.diagonal()) if sizes is None else sizes
    sizes = np.where(sizes > 0, sizes, 1)
    values, vectors = np.linalg.eigh(square / np.outer(sizes, sizes))
    kept = values > _COLLINEAR
    forth = vectors[:, kept] / np.sqrt(values[kept]) / sizes[:, None]
    # A second pass removes what rounding left of nearly collinear columns.
    whitened = rows @ forth
    polish = _power(whitened.T @ whitened, -0.5)
    whitened = whitened @ polish
    return whitened, rows.T @ whitened, forth @ polish
