"""The two laws of frailty, a few atoms and the gamma, and what a fit finds."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ...core.tables import Booleans, Floats

# Beyond this log exposure only the least frail atom is left, and products overflow.
_MAX_LOG_EXPOSURE = 400.0


@dataclass(frozen=True)
class Atoms:
    """A discrete law. Log frailties rise, and may start at -inf and end at inf."""

    log_frailty: Floats
    mass: Floats

    def __len__(self) -> int:
        return len(self.mass)

    @classmethod
    def of(cls, log_frailty: Floats, mass: Floats) -> "Atoms":
        """Sort and normalize atoms, less those without mass; pool equal ones."""
        kept = mass > 0
        places, codes = np.unique(log_frailty[kept], return_inverse=True)
        return cls(places, np.bincount(codes, mass[kept]) / float(mass.sum()))

    @property
    def size(self) -> int:
        """The number of masses and locations that are free to move."""
        return len(self) - 1 + int(np.isfinite(self.log_frailty).sum())

    def merged(self, joins: Booleans) -> "Atoms":
        """Merge each atom with the next where `joins` holds."""
        group = np.append(0, np.cumsum(~joins))
        mass = np.bincount(group, self.mass).astype(float)
        return Atoms(np.bincount(group, self.mass * self.log_frailty) / mass, mass)

    def revived(self, exposure: float) -> "Atoms":
        """Return the law of which this one is the survivors after an exposure."""
        finite = self.log_frailty < np.inf
        if exposure == 0 or not finite.any():
            return self
        places = self.log_frailty[finite]
        log_mass = np.log(self.mass[finite]) + np.exp(places) * exposure
        return Atoms.of(places, np.exp(np.maximum(log_mass - log_mass.max(), -600)))

    def surviving(self, exposure: Floats) -> tuple[Floats, Floats]:
        """Return the log of the share that survives, and its masses: (atoms, ...)."""
        log_mass = np.log(self.mass).reshape(-1, *[1] * exposure.ndim)
        terms = log_mass - np.minimum(self._cumulative(exposure), 1e300)
        top = terms.max(axis=0)
        terms = np.exp(terms - top)
        total = terms.sum(axis=0)
        return top + np.log(total), terms / total

    def survive(self, spent: Floats, log_further: Floats) -> tuple[Floats, Floats]:
        """Return the log chance to survive a further exposure, and log mean frailty.

        The mean is among those who do survive it. It leaves out an atom at
        infinity, whose deaths come all at once.
        """
        further = np.exp(np.minimum(log_further, _MAX_LOG_EXPOSURE))
        log_survival, mass = self.surviving(spent + further)
        frailty = np.where(self.log_frailty < np.inf, np.exp(self.log_frailty), 0)
        with np.errstate(divide="ignore"):
            log_mean = np.log(np.tensordot(frailty, mass, 1))
        return np.minimum(log_survival - self.surviving(spent)[0], 0), log_mean

    def reach(self) -> float:
        """Return the log ratio of the longest lives' exposure to the typical one."""
        finite = self.log_frailty[np.isfinite(self.log_frailty)]
        return 5 + float(np.ptp(finite) if len(finite) else 0)

    def log_scale(self, spent: Floats) -> Floats:
        """Return a log frailty that is as high as any that matters."""
        finite = self.log_frailty[np.isfinite(self.log_frailty)]
        return np.full(spent.shape, finite.max() if len(finite) else 0.0)

    def _cumulative(self, exposure: Floats) -> Floats:
        """Return each atom's cumulative hazard: (atoms, ...)."""
        result = np.zeros((len(self), *exposure.shape))
        frailty = np.exp(self.log_frailty).reshape(-1, *[1] * exposure.ndim)
        return np.multiply(frailty, exposure, out=result, where=exposure > 0)


@dataclass(frozen=True)
class Mortal(Atoms):
    """A law that is `fitted` up to an exposure, and beyond it has these frailties."""

    fitted: Atoms
    until: float

    @classmethod
    def beyond(cls, fitted: Atoms, until: float) -> "Mortal":
        """Return the law whose survivors of `until` last at most as long again."""
        places = np.maximum(fitted.log_frailty, -np.log(until))
        return cls(places, fitted.mass, fitted, until)

    def _cumulative(self, exposure: Floats) -> Floats:
        seen = self.fitted._cumulative(np.minimum(exposure, self.until))
        return seen + super()._cumulative(exposure - self.until)


@dataclass(frozen=True)
class Gamma:
    """A gamma law with mean 1, times a level. Its methods are those of `Atoms`."""

    log_level: float
    variance: float
    is_held: bool = False  # whether the variance was given

    size = 2

    def survive(self, spent: Floats, log_further: Floats) -> tuple[Floats, Floats]:
        """Return the log chance to survive a further exposure, and log mean frailty."""
        level = self.log_scale(spent)
        if self.variance == 0:
            rate = np.exp(np.minimum(level + log_further, _MAX_LOG_EXPOSURE))
            return -rate, np.broadcast_to(level, rate.shape)
        selection = np.logaddexp(0, np.log(self.variance) + level + log_further)
        return -selection / self.variance, level - selection

    def reach(self) -> float:
        """Return the log ratio of the longest lives' exposure to the typical one."""
        return 5 + min(25 * self.variance, 100)

    def log_scale(self, spent: Floats) -> Floats:
        """Return the log mean frailty among those who survived an exposure."""
        return self.log_level - np.log1p(self.variance * np.exp(self.log_level) * spent)


@dataclass(frozen=True)
class Estimate:
    """What a fit finds, on the scale of its `Exposure`.

    Attributes
    ----------
    params : ndarray
        The coefficients, then the shape.
    law : Atoms or Gamma
        The frailty among those who survive the exposure `origin`.
    gap : float
        A bound on the objective that other mixtures could gain.
    """

    params: Floats
    law: Atoms | Gamma
    llf: float
    converged: bool
    origin: float = 0.0
    gap: float = np.nan

    @classmethod
    def from_plain(cls, state: dict[str, Any]) -> "Estimate":
        """Rebuild an estimate from `to_plain`."""
        law = Atoms if "mass" in state["law"] else Gamma
        return cls(**{**state, "law": law(**state["law"])})

    def since_origin(self, exposure: Floats) -> Floats:
        """Return exposures less the origin. The unseen dead are never brought back."""
        return np.where(exposure > self.origin * (1 + 1e-11), exposure - self.origin, 0)

    def to_plain(self) -> dict[str, Any]:
        """Return plain data."""
        return asdict(self)
