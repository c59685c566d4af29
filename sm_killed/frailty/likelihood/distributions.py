"""The two laws of frailty, a few atoms and the gamma, and what a fit finds."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ...core.tables import Floats
from ...mixing import Atoms

# Beyond this log exposure only the least frail atom is left, and products overflow.
_MAX_LOG_EXPOSURE = 400.0


@dataclass(frozen=True)
class Discrete(Atoms):
    """A discrete law of frailty, whose locations are log frailties."""

    @classmethod
    def on(cls, atoms: Atoms) -> "Discrete":
        """Return the law that has these atoms."""
        return cls(atoms.location, atoms.mass)

    @property
    def log_frailty(self) -> Floats:
        """The atoms' locations."""
        return self.location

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
        finite = self.log_frailty[self.is_finite]
        return 5 + float(np.ptp(finite) if len(finite) else 0)

    def log_scale(self, spent: Floats) -> Floats:
        """Return a log frailty that is as high as any that matters."""
        finite = self.log_frailty[self.is_finite]
        return np.full(spent.shape, finite.max() if len(finite) else 0.0)

    def _cumulative(self, exposure: Floats) -> Floats:
        """Return each atom's cumulative hazard: (atoms, ...)."""
        result = np.zeros((len(self), *exposure.shape))
        frailty = np.exp(self.log_frailty).reshape(-1, *[1] * exposure.ndim)
        return np.multiply(frailty, exposure, out=result, where=exposure > 0)


@dataclass(frozen=True)
class Mortal(Discrete):
    """A law that is `fitted` up to an exposure, and beyond it has these frailties."""

    fitted: Discrete
    until: float

    @classmethod
    def beyond(cls, fitted: Discrete, until: float) -> "Mortal":
        """Return the law whose survivors of `until` last at most as long again."""
        places = np.maximum(fitted.log_frailty, -np.log(until))
        return cls(places, fitted.mass, fitted, until)

    def _cumulative(self, exposure: Floats) -> Floats:
        seen = self.fitted._cumulative(np.minimum(exposure, self.until))
        return seen + super()._cumulative(exposure - self.until)


@dataclass(frozen=True)
class Gamma:
    """A gamma law with mean 1, times a level. Its methods are those of `Discrete`."""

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
    law : Discrete or Gamma
        The frailty among those who survive the exposure `origin`.
    gap : float
        A bound on the objective that other mixtures could gain.
    """

    params: Floats
    law: Discrete | Gamma
    llf: float
    converged: bool
    origin: float = 0.0
    gap: float = np.nan

    @classmethod
    def from_plain(cls, state: dict[str, Any]) -> "Estimate":
        """Rebuild an estimate from `to_plain`."""
        saved = state["law"]
        is_gamma = "variance" in saved
        law = (
            Gamma(**saved)
            if is_gamma
            else Discrete(saved["log_frailty"], saved["mass"])
        )
        return cls(**{**state, "law": law})

    @property
    def atoms(self) -> Discrete:
        """The law of a mixture's estimate."""
        assert isinstance(self.law, Discrete)
        return self.law

    @property
    def gamma(self) -> Gamma:
        """The law of a gamma-frailty estimate."""
        assert isinstance(self.law, Gamma)
        return self.law

    def since_origin(self, exposure: Floats) -> Floats:
        """Return exposures less the origin. The unseen dead are never brought back."""
        return np.where(exposure > self.origin * (1 + 1e-11), exposure - self.origin, 0)

    def to_plain(self) -> dict[str, Any]:
        """Return plain data."""
        state = asdict(self)
        if isinstance(law := self.law, Discrete):
            state["law"] = {"log_frailty": law.log_frailty, "mass": law.mass}
        return state
