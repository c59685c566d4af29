"""The package's errors and warnings.

Non-convergence and unidentified parameters use statsmodels' own
``ConvergenceWarning`` and ``IdentificationWarning``.
"""

__all__ = ["ApproximationWarning", "DataError", "SizeError"]


class DataError(ValueError):
    """A table cannot be read without guessing. The message names the remedy."""


class SizeError(ValueError):
    """A request is past a stated limit. The message names the likely cause."""


class ApproximationWarning(UserWarning):
    """A numerical approximation could not be brought within its tolerance."""
