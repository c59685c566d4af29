"""What a killed state-space model declares: its parameters and its matrices."""

from dataclasses import dataclass
from math import inf
from typing import Any, Literal

ArrayLike = Any  # a number, nested lists or an array
Kind = Literal["real", "positive", "variance", "correlation"]
_BOUNDS = {"variance": (0.0, inf), "positive": (0.0, inf), "correlation": (-1.0, 1.0)}


@dataclass(frozen=True)
class Parameter:
    """One parameter of a model's structure.

    Parameters
    ----------
    name : str
        A name that starts with ``association.`` links the state to the hazard: the
        search begins with it at zero, and `test_association` tests it.
    start : float
        Where the search begins.
    kind : {"real", "positive", "variance", "correlation"}
        Its range: any number, above zero, zero or above, or between -1 and 1.
    scale : float, optional
        A typical size, which bounds the search's first steps. Left out, it is the
        size of `start`, or 1 if that is zero.
    """

    name: str
    start: float = 0.0
    kind: Kind = "real"
    scale: float | None = None

    @property
    def size(self) -> float:
        """The typical size."""
        return self.scale or abs(self.start) or 1.0

    @property
    def bounds(self) -> tuple[float, float]:
        """The ends of its range."""
        return _BOUNDS.get(self.kind, (-inf, inf))


@dataclass
class Structure:
    """The matrices of a killed state-space model, at some parameters.

    With m states and k markers, at each step t = 1, 2, ...::

        state[t]   = transition @ state[t - 1] + N(0, state_cov)
        markers[t] = trend + design @ state[t] + N(0, diag(obs_var))
        hazard[t]  = baseline(t) * exp(covariates + association @ state[t])

    Parameters
    ----------
    transition, state_cov : array_like, (m, m)
    design : array_like, (k, m)
    obs_var : array_like, (k,)
    association : array_like, (m,)
    initial_cov : array_like, (m, m), optional
    initial_mean : array_like, (m,), optional
        The law of the state at step 0. Left out, the state starts at zero.
    """

    transition: ArrayLike
    state_cov: ArrayLike
    design: ArrayLike
    obs_var: ArrayLike
    association: ArrayLike
    initial_cov: ArrayLike | None = None
    initial_mean: ArrayLike | None = None


@dataclass
class ContinuousStructure(Structure):
    """A structure whose matrices multiply functions of the gap between two times.

    Parameters
    ----------
    rates : sequence of float
        The rates of those functions; the first is zero.
    trend_association : array_like, (causes, links)
        The weight in the log hazard of each linked marker's trend.
    """

    rates: ArrayLike = (0.0,)
    trend_association: ArrayLike = ()
