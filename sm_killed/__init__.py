"""Survival with unobserved aging and frailty, for statsmodels.

Each part loads on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import datasets as datasets
    from .behavior import BehaviorSummary as BehaviorSummary
    from .behavior import DailyCycle as DailyCycle
    from .behavior import Insufficiency as Insufficiency
    from .behavior import daily_cycle as daily_cycle
    from .behavior import insufficiency as insufficiency
    from .behavior import plot_event_history as plot_event_history
    from .behavior import summarize_behavior as summarize_behavior
    from .core.reporting import compare as compare
    from .exceptions import ApproximationWarning as ApproximationWarning
    from .exceptions import DataError as DataError
    from .exceptions import IdentificationWarning as IdentificationWarning
    from .exceptions import SizeError as SizeError
    from .frailty import EarlyHazard as EarlyHazard
    from .frailty import FrailtyMixture as FrailtyMixture
    from .frailty import GammaFrailty as GammaFrailty
    from .frailty import early_hazard as early_hazard
    from .frailty import life_table as life_table
    from .joint import JointModel as JointModel
    from .joint import KilledAgingRate as KilledAgingRate
    from .joint import KilledAR as KilledAR
    from .joint import KilledIntegratedAR as KilledIntegratedAR
    from .joint import KilledRandomWalk as KilledRandomWalk
    from .joint import KilledResults as KilledResults
    from .joint import KilledStateSpace as KilledStateSpace
    from .joint import Parameter as Parameter
    from .joint import ProcessTest as ProcessTest
    from .joint import Structure as Structure
    from .joint import cross_validate as cross_validate

__version__ = "0.1.0"

_PUBLIC = {
    "behavior": [
        "BehaviorSummary",
        "DailyCycle",
        "Insufficiency",
        "daily_cycle",
        "insufficiency",
        "plot_event_history",
        "summarize_behavior",
    ],
    "exceptions": [
        "ApproximationWarning",
        "DataError",
        "IdentificationWarning",
        "SizeError",
    ],
    "frailty": [
        "EarlyHazard",
        "FrailtyMixture",
        "GammaFrailty",
        "early_hazard",
        "life_table",
    ],
    "joint": [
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
    ],
    "core.reporting": ["compare"],
}
_HOME = {name: module for module, names in _PUBLIC.items() for name in names}

# A type checker that saw __getattr__ would accept any name. It reads the imports above.
if not TYPE_CHECKING:
    __all__ = [*sorted(_HOME), "datasets"]

    def __getattr__(name: str) -> Any:
        if name == "datasets" or name in _PUBLIC:
            return import_module(f".{name}", __name__)
        if name not in _HOME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_HOME[name]}", __name__), name)

    def __dir__() -> list[str]:
        return list(__all__)
