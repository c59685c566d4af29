"""Columns of a trend that move with time, and so have values between the visits.

The hazard and the forecasts need a trend where the table has no row. A column that is
linear in time within each subject, as months, current age and time times arm are, goes
on along its line. Any other function of time cannot be continued from its values, and
is refused with the formula to write. What is left is a covariate that truly changes,
and keeps its last value.
"""

from .curves import describe_curve
from .histories import History, Sample
from .lines import Line, learn_line

__all__ = ["History", "Line", "Sample", "describe_curve", "learn_line"]
