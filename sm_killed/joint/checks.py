"""Checks of a fitted model: tests, accuracy, residuals and plots."""

from .prediction import Predictions


class Checks(Predictions):
    """The checks of a fitted model."""
