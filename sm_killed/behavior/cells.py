"""What is counted in a cell: a window of one subject, or one clock hour of it.

The numbers in parentheses are equations of Pavlov (2010).
"""

from typing import NamedTuple

from ..core.tables import Floats, Integers


class Tally(NamedTuple):
    """The sufficient statistics of each cell with any observed time."""

    subject: Integers  # (cells,)
    window: Integers  # (cells,)
    hour: Integers  # (cells,), 0 unless hourly
    exposure: Floats  # (cells, states), (5.8)
    visits: Integers  # (cells, states), bouts seen in whole or in part
    bouts: Integers  # (cells, states), (5.7)
    transitions: Integers  # (cells, states, states), (5.6)
    logit_var: Floats  # (cells, states)
    log_rate_var: Floats  # (cells, states, states)
