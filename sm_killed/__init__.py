"""Survival with unobserved aging and frailty, for statsmodels.

Each part loads on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import datasets as datasets
    from .behavior import *  # noqa: F403
    from .exceptions import *  # noqa: F403
    from .frailty import *  # noqa: F403
    from .joint import *  # noqa: F403
    from .reporting import compare as compare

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
    "reporting": ["compare"],
}
_HOME = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = [*sorted(_HOME), "datasets"]


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return import_module(".datasets", __name__)
    if name not in _HOME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOME[name]}", __name__), name)


def __dir__() -> list[str]:
    return list(__all__)
