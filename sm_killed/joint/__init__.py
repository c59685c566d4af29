"""Killed state-space models: markers and survival driven by one hidden process."""

from .continuous import JointModel
from .diagnostics.process import ProcessTest
from .diagnostics.validation import cross_validate
from .model import KilledStateSpace
from .results import KilledResults
from .structure import Parameter, Structure
from .thesis import KilledAgingRate, KilledAR, KilledIntegratedAR, KilledRandomWalk

__all__ = [
    "JointModel",
    "KilledAR",
    "KilledAgingRate",
    "KilledIntegratedAR",
    "KilledRandomWalk",
    "KilledResults",
    "KilledStateSpace",
    "Parameter",
    "ProcessTest",
    "Structure",
    "cross_validate",
]
