"""The package's errors and warnings, beside statsmodels' ``ConvergenceWarning``."""

__all__ = ["ApproximationWarning", "DataError", "IdentificationWarning", "SizeError"]


class DataError(ValueError):
    """A table cannot be read without guessing. The message names the remedy."""


class SizeError(ValueError):
    """A request is past a stated limit. The message names the likely cause."""


class ApproximationWarning(UserWarning):
    """A numerical approximation could not be brought within its tolerance."""


class IdentificationWarning(UserWarning):
    """The data do not determine some parameters, which the message names."""
