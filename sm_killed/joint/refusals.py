"""Methods inherited from statsmodels that have no meaning for subjects who die."""

from typing import Any, NoReturn


def refused(name: str, alternative: str) -> Any:
    """Return a method that says why it has no meaning here, and what to use."""

    def method(self: Any, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            f"{name} treats the data as one unending series, which a panel of subjects "
            f"who die is not. {alternative}"
        )

    method.__name__, method.__doc__ = name, f"Not available. {alternative}"
    return method
