"""The covariance of each `cov_type`, from curvature and from subjects' influence."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from ...core.inference.clusters import Leverage, from_design
from ...core.inference.covariance import sandwich
from ...core.parallel import serial_blas
from ...core.tables import Booleans, Floats, Integers
from ..likelihood.exposure import Exposure

COV_TYPES = {
    "auto": "the larger of those from curvature and the sandwich",
    "nonrobust": "from the curvature of the profile likelihood",
    "robust": "robust (sandwich), with subjects as units",
    "cluster": "robust to correlation within clusters (CR2)",
}


@dataclass(frozen=True)
class Anchor:
    """The gamma fit whose influence is used in place of a mixture's.

    Attributes
    ----------
    curvature : ndarray, (free, free)
        Its own covariance by curvature.
    departure : ndarray, (free,)
        The mixture's estimates less its own.
    floor : ndarray, (free, free)
        The mixture's covariance by its local curvature.
    """

    curvature: Floats
    departure: Floats
    floor: Floats


@dataclass(frozen=True)
class Uncertainty:
    """The first-order behavior of the free parameters.

    Attributes
    ----------
    curvature : ndarray, (free, free)
        The covariance if the model holds.
    influence : ndarray, (subjects, free)
        How far one more such subject moves the estimates.
    residual : ndarray, (subjects,)
        The score in the level of the frailty.
    size : int
        The number of parameters, with those of the frailty's law.
    """

    curvature: Floats
    influence: Floats
    residual: Floats
    unidentified: Booleans
    size: int
    anchor: Anchor | None = None


@dataclass(frozen=True)
class Clusters:
    """The table's subjects: the cluster, pooled position and weight of each.

    Under sampling weights and no groups, each subject is a cluster.
    """

    codes: Integers
    position: Integers
    weight: Floats

    @property
    def count(self) -> int:
        """The number of clusters."""
        return int(self.codes.max()) + 1


@dataclass(frozen=True)
class Errors:
    """The standard errors that were asked for.

    Attributes
    ----------
    groups : label
        The name of the clusters' column.
    alone : ndarray, optional
        The coefficients that one cluster alone identifies.
    """

    cov_type: str
    clusters: Clusters | None = None
    groups: Hashable = None
    alone: Booleans | None = None


@dataclass(frozen=True)
class Covariance:
    """A covariance, with the leverage or else the degrees of freedom of its tests."""

    matrix: Floats
    leverage: Leverage | None = None
    freedom: float = np.inf


@serial_blas()
def covariance(found: Uncertainty, errors: Errors, exposure: Exposure) -> Covariance:
    """Return the covariance of one of the `COV_TYPES`."""
    cov_type, clusters = errors.cov_type, errors.clusters
    count, weight = len(found.curvature), exposure.lifetimes.weight
    if cov_type == "nonrobust" or not count:
        return Covariance(found.curvature)
    anchor = found.anchor
    extra = 0.0 if anchor is None else np.outer(anchor.departure, anchor.departure)
    if clusters is not None:
        parts = found.influence, found.residual, _design(exposure)
        influence, residual, design = (part[clusters.position] for part in parts)
        matrix, leverage = from_design(
            influence, residual, design, clusters.codes, clusters.weight
        )
        return Covariance(matrix + extra, leverage)
    robust = sandwich(np.eye(count), found.influence, weight)
    if cov_type == "robust":
        return Covariance(robust + extra)
    if anchor is None:
        matrix = _larger(found.curvature, robust)
    else:
        matrix = _larger(anchor.floor, _larger(anchor.curvature, robust) + extra)
    # As in least squares, each parameter costs a degree of freedom.
    subjects = float(weight.sum())
    freedom = max(subjects - found.size, 1.0)
    return Covariance(matrix * max(subjects / freedom, 1), freedom=freedom)


def _design(exposure: Exposure) -> Floats:
    """Return a constant, and each subject's covariates averaged over its spells."""
    lives = exposure.lifetimes
    length = (lives.end - lives.start)[:, None] + 1e-300
    sums = np.add.reduceat((lives.covariates - exposure.center) * length, lives.first)
    return np.column_stack(
        [np.ones(len(lives)), sums / np.add.reduceat(length, lives.first)]
    )


def _larger(first: Floats, second: Floats) -> Floats:
    """Return the larger of two covariances along each axis that diagonalizes both.

    On those axes, the coding of the terms does not matter.
    """
    scale = np.sqrt(np.maximum(first.diagonal(), 1e-300))
    values, vectors = np.linalg.eigh(first / np.outer(scale, scale))
    root, vectors = np.sqrt(values[values > 1e-12]), vectors[:, values > 1e-12]
    whiten = vectors / root / scale[:, None]
    ratios, axes = np.linalg.eigh(whiten.T @ second @ whiten)
    back = (vectors * root * scale[:, None]) @ axes
    return (back * np.maximum(ratios, 1)) @ back.T
