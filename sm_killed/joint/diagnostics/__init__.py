"""Checks of a fit: tests, accuracy, residuals and figures."""
