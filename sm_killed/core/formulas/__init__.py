"""Turn formulas into checked design matrices, the same way for fits and new data."""

from .design import Design
from .limits import MAX_COLUMNS, check_rank
from .names import caller_namespace
from .syntax import quote, split

__all__ = ["MAX_COLUMNS", "Design", "caller_namespace", "check_rank", "quote", "split"]
