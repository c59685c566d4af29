"""Killed state-space models: markers and survival driven by one hidden process."""

from .diagnostics.process import ProcessTest
from .models.continuous import JointModel
from .models.killed import KilledStateSpace
from .models.thesis import (
    KilledAgingRate,
    KilledAR,
    KilledIntegratedAR,
    KilledRandomWalk,
)
from .parameters.structure import Parameter, Structure
from .results import KilledResults
from .validation import cross_validate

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
