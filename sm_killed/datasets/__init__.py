"""Simulated cohorts and logs, and the loader of the real medfly data."""

from importlib import import_module
from typing import Any

_HOME = {
    "load_medflies": "medflies",
    "simulate_behavior_log": "behavior_logs",
    "simulate_fruit_flies": "fruit_flies",
}
__all__ = list(_HOME)


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOME[name]}", __name__), name)


def __dir__() -> list[str]:
    return list(__all__)
