"""Compare what a program prints with what the manual shows.

The words must be the same, however they are spaced. Every random draw in the manual
is seeded, so a number differs between machines only by where a search stopped and
how it was then rounded. A count may not differ at all.
"""

import re
from decimal import Decimal
from itertools import zip_longest

NUMBER = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?")
# A rule under a heading is as long as the table is wide, so it counts as one mark.
TOKEN = re.compile(rf"{NUMBER.pattern}|[^\W\d]\w*|[=-]+|\S")

# Searches and numerical derivatives leave an estimate this share of its size off.
RELATIVE = Decimal("0.001")
# That share would let a large log-likelihood be wrong by whole units.
AT_MOST = Decimal("0.02")
MONTE_CARLO_ERROR = re.compile(rf"Monte\s+Carlo\s+error\s+of\s+({NUMBER.pattern})")
# The gap is whatever the solver's last step left, so only its smallness is a result.
OPTIMALITY_GAP = re.compile(r"(?<=Optimality Gap:) +(0|[\d.]+e[-+]\d+)\b")
LARGEST_GAP = 1e-4


def differences(shown, printed):
    """Return the pairs of words or numbers in which two outputs disagree."""
    stated = MONTE_CARLO_ERROR.search(shown)
    # AIC and BIC have twice the error of the log-likelihood.
    at_most = AT_MOST + (2 * Decimal(stated[1]) if stated else 0)
    pairs = zip_longest(_tokens(shown), _tokens(printed), fillvalue="")
    return [pair for pair in pairs if not _agree(*pair, at_most)]


def _tokens(output):
    output = OPTIMALITY_GAP.sub(
        lambda gap: " small" if float(gap[1]) <= LARGEST_GAP else gap[0], output
    )
    return [re.sub(r"([=-])\1+", r"\1\1", token) for token in TOKEN.findall(output)]


def _agree(shown, printed, at_most):
    if not (NUMBER.fullmatch(shown) and NUMBER.fullmatch(printed)):
        return shown == printed
    expected, found = (Decimal(text.replace(",", "")) for text in (shown, printed))
    # Rounding may go either way. pandas drops zeros, so take the finer last digit.
    last_digit = min(expected.as_tuple().exponent, found.as_tuple().exponent)
    rounding = Decimal(10) ** last_digit if last_digit < 0 else 0
    return abs(found - expected) <= rounding + min(RELATIVE * abs(expected), at_most)
