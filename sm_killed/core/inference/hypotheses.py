"""Linear hypotheses and their Wald tests, for every model."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.utils.constraints import LinearConstraints

from ..tables import Floats

_NUMBER = r"(?<![\w.])(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def read_restrictions(hypothesis: Any, names: Sequence[str]) -> tuple[Floats, Floats]:
    """Return the R and q of a hypothesis ``R @ params = q``.

    Parameters
    ----------
    hypothesis : str, list of str, dict, matrix or pair
        Equations such as ``"a = 2 * b, c = 0"``; values by name; R, whose columns a
        DataFrame may name; or (R, q).
    """
    if isinstance(hypothesis, Mapping):
        hypothesis = [
            f"{name} = {float(value)!r}" for name, value in hypothesis.items()
        ]
    if isinstance(hypothesis, list | tuple) and all(
        isinstance(part, str) for part in hypothesis
    ):
        hypothesis = ", ".join(hypothesis)
    if isinstance(hypothesis, str):
        return _read_equations(hypothesis, names)
    is_pair = isinstance(hypothesis, tuple) and np.ndim(hypothesis[0]) > 0
    matrix, target = hypothesis if is_pair else (hypothesis, 0.0)
    if isinstance(matrix, pd.Series):
        matrix = matrix.to_frame().T
    if isinstance(matrix, pd.DataFrame) and matrix.columns.isin(names).all():
        matrix = matrix.reindex(columns=names, fill_value=0.0)
    matrix = np.atleast_2d(np.asarray(matrix, dtype=float))
    if matrix.shape[1] != len(names):
        raise ValueError(f"A restriction needs one entry for each of {list(names)}.")
    return matrix, np.broadcast_to(np.ravel(target), len(matrix)).astype(float)


def wald_statistic(distance: Floats, cov: Floats) -> float:
    """Return the chi-square statistic, found in standard errors and free of units."""
    if not np.isfinite(cov).all():
        raise ValueError(
            "A parameter that is fixed, unidentified or on its boundary has no "
            "standard error, and cannot be tested."
        )
    scale = np.sqrt(np.maximum(cov.diagonal(), 1e-300))
    correlation = cov / scale / scale[:, None]
    if np.linalg.matrix_rank(correlation, 1e-13, hermitian=True) < len(cov):
        raise ValueError(
            "The restrictions repeat each other or outnumber the clusters."
        )
    return float(distance / scale @ np.linalg.solve(correlation, distance / scale))


def f_form(statistic: float, size: int, freedom: float) -> tuple[float, float]:
    """Return a statistic as an F, and the degrees of freedom of its denominator.

    The statistic is read as Hotelling's T-squared, for `size` restrictions whose
    covariance has the given degrees of `freedom`.
    """
    denominator = freedom - size + 1
    if not denominator > 0:
        raise ValueError(
            f"There are too few clusters to test {size} restrictions at once. Test "
            "fewer of them."
        )
    return statistic * denominator / (freedom * size), denominator


def _read_equations(text: str, names: Sequence[str]) -> tuple[Floats, Floats]:
    # Names may hold any mark, so plain ones stand in for them.
    plain = {name: f"_{position}" for position, name in enumerate(names)}
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = rf"`?(?<![\w.])({longest_first})(?![\w.])`?"
    written = re.sub(pattern, lambda match: plain[match[1]], text)
    written = re.sub(
        _NUMBER, lambda m: np.format_float_positional(float(m[0])), written
    )
    differences = []
    for equation in written.split(","):
        sides = re.sub(r"^\s*\(([^()]*=[^()]*)\)\s*$", r"\1", equation).split("=")
        differences += [f"({a}) - ({b})" for a, b in pairwise(sides)] or sides
    try:
        found = LinearConstraints.from_spec(
            ", ".join(differences), list(plain.values())
        )
    except (KeyError, FormulaicError, RuntimeError):
        raise ValueError(
            f"{text!r} is not linear, or has a name that is not among {list(names)}."
        ) from None
    return found.constraint_matrix, found.constraint_values
