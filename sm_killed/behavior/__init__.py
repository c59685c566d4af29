"""From raw behavior logs to the markers that a joint model takes.

Data flows one way: `records` reads a log, `bouts` turns it into exact bouts, `tally`
counts them by window, `variances` and `dispersion` give the counts their errors, and
`summaries` and `cycle` present them. `counts.count_log` runs the steps in turn.
"""

from .charts import plot_event_history
from .cycle import DailyCycle, daily_cycle
from .information import Insufficiency, insufficiency
from .summaries import BehaviorSummary, summarize_behavior

__all__ = [
    "BehaviorSummary",
    "DailyCycle",
    "Insufficiency",
    "daily_cycle",
    "insufficiency",
    "plot_event_history",
    "summarize_behavior",
]
