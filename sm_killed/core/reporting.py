"""Summaries in which users' labels stay text, and fits side by side."""

import csv
import html
import io
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

from ..latex import escape_latex
from .tables import Floats

WIDTH = 78  # that of statsmodels' summaries
# Outside this range, fixed decimals would show too few digits or too many.
_FIXED_FROM, _FIXED_TO = 0.01, 1e5
_SAME_SUMS = 1e-9  # the share by which the order of the rows may change `moments`

# A spreadsheet runs a cell that starts with one of these marks, unless it is a number.
_FORMULA = re.compile(r"\s*[-+=@\uff0b\uff0d\uff1d\uff20]")
_NUMBER = re.compile(r"-?(\d+\.?\d*(e[-+]?\d+)?|inf)")


def number(value: float, digits: int = 4) -> str:
    """Format an estimate so that small and large values keep their digits."""
    if value != 0 and not _FIXED_FROM <= abs(value) < _FIXED_TO:
        return f"{value:.{digits}g}"
    return f"{value:.{digits}f}"


class Report(Summary):
    """A statsmodels summary that escapes its text in HTML, LaTeX and CSV.

    Parameters
    ----------
    title : str
    left, right : sequence of (label, value)
        The two columns of facts at the top.
    """

    def __init__(
        self,
        title: str,
        left: Sequence[tuple[str, Any]],
        right: Sequence[tuple[str, Any]],
    ) -> None:
        super().__init__()
        self._parts: list[tuple[list[list[str]], list[str] | None, str | None]] = []
        self._notes: list[str] = []
        rows = [
            [a and f"{a}:", str(b), c and f"  {c}:", str(d)]
            for (a, b), (c, d) in zip_longest(left, right, fillvalue=("", ""))
        ]
        self._add(rows, None, title)

    def add_estimates(
        self,
        params: pd.Series,
        bse: Any,
        pvalues: Any,
        interval: Any,
        alpha: float,
        freedom: Any,
    ) -> None:
        """Add the usual table of coefficients. A NaN p-value leaves the test blank.

        Finite degrees of freedom get a column, and make the statistic a t.
        """
        rows, is_t = [], bool(np.isfinite(freedom).any())
        for name, value, error, p, (low, high), df in zip(
            params.index,
            params,
            bse,
            pvalues,
            np.asarray(interval),
            freedom,
            strict=True,
        ):
            test = ["", ""] if np.isnan(p) else [f"{value / error:.3f}", f"{p:.3f}"]
            ends = [number(low, 3), number(high, 3)]
            rows.append([str(name), number(value), number(error, 3), *test, *ends])
            if is_t:
                rows[-1].append("" if np.isnan(df) else f"{df:.1f}".removesuffix(".0"))
        test = ["t", "P>|t|"] if is_t else ["z", "P>|z|"]
        ends = [f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
        self._add(rows, ["", "coef", "std err", *test, *ends, *["df"] * is_t], None)

    def add_frame(self, frame: pd.DataFrame, title: str | None = None) -> None:
        """Add a table whose stubs are the frame's index."""
        rows = [
            [str(stub), *(number(v) if isinstance(v, float) else str(v) for v in row)]
            for stub, *row in frame.itertuples()
        ]
        headers = [str(frame.index.name or ""), *map(str, frame.columns)]
        self._add(rows, headers, title)

    def add_notes(self, notes: Sequence[str]) -> None:
        """Add paragraphs under the tables."""
        self._notes.extend(notes)
        self.extra_txt = "\n".join(
            textwrap.fill(note, WIDTH, subsequent_indent="  ", break_on_hyphens=False)
            for note in self._notes
        )

    def as_csv(self) -> str:
        """Return the summary as CSV. Text that a spreadsheet would run gets a '."""
        tables = "".join(table.as_csv() for table in self.tables)
        return tables + _csv([note] for note in self._notes)

    def as_html(self) -> str:
        """Return the summary as HTML."""
        parts = [_table(*part, html.escape).as_html() for part in self._parts]
        return "\n".join(parts + [f"<p>{html.escape(n)}</p>" for n in self._notes])

    def as_latex(self) -> str:
        """Return the summary as LaTeX, for use with the booktabs package."""
        parts = []
        for rows, headers, title in self._parts:
            if title:
                parts.append(rf"\begin{{center}}{escape_latex(title)}\end{{center}}")
            table = _table(rows, headers, None, escape_latex)
            if headers:  # a change of alignment would start a new tabular
                table[0][0].datatype = "stub"
            parts.append(table.as_latex_tabular(replacements={}))
        return "\n\n".join(parts + [escape_latex(note) for note in self._notes])

    def _add(
        self, rows: list[list[str]], headers: list[str] | None, title: str | None
    ) -> None:
        if rows:
            self._parts.append((rows, headers, title))
            self.tables.append(_table(rows, headers, title, str))


class _Table(SimpleTable):
    """A table whose CSV is quoted."""

    def as_csv(self) -> str:
        rows = [[cell.data for cell in row] for row in self]
        return _csv([[self.title]] * bool(self.title) + rows)


def _csv(rows: Iterable[Sequence[str]]) -> str:
    def as_text(cell: str) -> str:
        return (
            f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
        )

    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerows([as_text(cell).strip() for cell in row] for row in rows)
    return text.getvalue()


def _table(
    rows: list[list[str]],
    headers: list[str] | None,
    title: str | None,
    escape: Callable[[str], str],
) -> SimpleTable:
    cells = [[escape(cell) for cell in row] for row in rows]
    headers = headers and [escape(header) for header in headers]
    columns = zip(*cells, *([headers] if headers else []), strict=True)
    widths = np.array([max(map(len, column)) for column in columns])
    spare = max(WIDTH - widths.sum() - len(widths) + 1, 0)
    widths += np.diff(np.linspace(0, spare, len(widths) + 1).round().astype(int))
    aligns = "l" + "r" * (len(widths) - 1) if headers else "lrlr"
    layout = {"data_aligns": aligns, "header_align": "r", "data_fmts": ["%s"]}
    return _Table(
        cells,
        headers,
        title=title and escape(title),
        txt_fmt=layout | {"colwidths": widths.tolist(), "table_dec_below": "="},
        ltx_fmt=layout,
    )


def moments(values: ArrayLike, weight: ArrayLike = 1.0) -> Floats:
    """Return a few sums that tell one sample from another, in any order."""
    values, weight = np.broadcast_arrays(np.asarray(values, dtype=float), weight)
    sizes = np.abs(values)
    terms = np.ones_like(values), sizes**0.5, np.maximum(values, 0), sizes**2
    return np.array([np.sum(weight * term) for term in terms])


def compare(results: Mapping[str, Any]) -> pd.DataFrame:
    """Set fits side by side.

    Parameters
    ----------
    results : mapping
        Fitted models by name: joint models, or frailty models.

    Returns
    -------
    DataFrame
        The columns are (name, "estimate") and (name, "se"). There is a row for each
        parameter of any fit, then the log-likelihood, AIC and BIC. Those three compare
        only fits to the same outcomes, so they are given for the largest set of such
        fits, and are NaN for the others.
    """
    if not isinstance(results, Mapping) or not results:
        raise ValueError("Give the fits by name, as in compare({'I': a, 'II': b}).")
    fits = {"log-likelihood": "llf", "AIC": "aic", "BIC": "bic"}
    names = dict.fromkeys(name for res in results.values() for name in res.params.index)
    comparable, columns = _with_one_outcome(results), {}
    for label, res in results.items():
        criteria = {
            row: getattr(res, name) for row, name in fits.items() if label in comparable
        }
        columns[label, "estimate"] = pd.Series({**res.params, **criteria}, dtype=float)
        columns[label, "se"] = res.bse
    return pd.DataFrame(columns).reindex([*names, *fits])


def _with_one_outcome(results: Mapping[str, Any]) -> list[str]:
    """Return the most fits whose likelihoods are of the same data, if any two are."""
    outcomes = {label: getattr(res, "_outcome", None) for label, res in results.items()}

    def is_same(one: Floats | None, other: Floats | None) -> bool:
        if one is None or other is None or len(one) != len(other):
            return False
        return np.allclose(one, other, rtol=_SAME_SUMS, atol=0)

    alike = [
        [k for k in outcomes if is_same(outcomes[k], own)] for own in outcomes.values()
    ]
    largest = max(alike, key=len)
    if len(results) == 1:
        return list(results)
    return largest if len(largest) > 1 else []
