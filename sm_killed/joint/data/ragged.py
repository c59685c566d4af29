"""Arrays that hold a stretch for each subject, end to end."""

import numpy as np

from ...core.tables import Integers


def ranges(starts: Integers, counts: Integers) -> Integers:
    """Concatenate ``arange(start, start + count)`` for each pair."""
    before = np.cumsum(counts) - counts
    return np.repeat(starts - before, counts) + np.arange(counts.sum())


def gather(starts: Integers, chosen: Integers) -> tuple[Integers, Integers]:
    """Return the positions in some stretches of an array, and their new starts."""
    counts = starts[chosen + 1] - starts[chosen]
    return ranges(starts[chosen], counts), np.append(0, np.cumsum(counts))
