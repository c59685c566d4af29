"""What a model class tells the engine about its hidden state."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...core.tables import Floats, Integers
from .associations import Association
from .structure import Parameter, Structure

ASSOCIATION = "association."


def tagged(name: str, *tags: Any) -> str:
    """Return a parameter's name with its marker and cause, where there are several."""
    shown = [str(tag) for tag in tags if tag is not None]
    return f"{name}[{', '.join(shown)}]" if shown else name


@dataclass
class Dynamics:
    """A model's structure, and what the engine may assume of it.

    Attributes
    ----------
    parameters, structure, starts, sign_groups
        As in `KilledStateSpace`.
    signals : dict
        The loading and the marker, if any, of each signal that `aging` reports.
    hazard_terms : list of str
        The state's terms in the log hazard, as a summary writes them, if known.
    forms : ndarray, (2, m, m), optional
        In continuous time, the function of the gap in each matrix entry.
    links : list of (association, marker)
        The trends that enter the hazard.
    blocks : list of ndarray
        Covariance matrices, as arrays of their entries' parameter names.
    rough : bool
        Whether the log hazard's mean has a kink at each visit.
    may_hide_frailty : bool
        Whether every loading is free, so that the hazard may depend on a state that
        the markers barely see.
    is_polynomial : bool
        Whether `structure` only adds and multiplies, so that it takes `Polynomial`s.
    """

    parameters: Sequence[Parameter]
    structure: Callable[[Mapping[str, float]], Structure]
    signals: dict[str, tuple[Floats, int | None]]
    starts: Sequence[Mapping[str, float]] = ()
    sign_groups: Sequence[Sequence[str]] = ()
    hazard_terms: Sequence[str] = ()
    forms: Integers | None = None
    links: list[tuple[Association, int]] = field(default_factory=list)
    blocks: list[Any] = field(default_factory=list)
    rough: bool = False
    may_hide_frailty: bool = False
    is_polynomial: bool = False
