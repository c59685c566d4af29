"""Run the manual's code. As a script, also refresh its printed output and figures.

    python docs/run_guides.py [page ...]

Each ``python`` block of a page runs in order. A ``text`` block right after one holds
what it prints, and a figure that it saves goes to docs/figures.
"""

import contextlib
import io
import re
import shutil
import sys
import tempfile
from pathlib import Path

import matplotlib
import pandas as pd

DOCS = Path(__file__).resolve().parent
PAGES = [
    page
    for page in [
        DOCS.parent / "README.md",
        *sorted(DOCS.glob("*.md")),
        *sorted(DOCS.glob("*/*.md")),
    ]
    if "```python" in page.read_text(encoding="utf-8")
]
BLOCK = re.compile(
    r"```python\n(?P<code>.*?)```\n(?:\n```text\n(?P<output>.*?)```\n)?", re.DOTALL
)
# Left alone, pandas would fit each table to the width of the terminal.
DISPLAY = ("display.width", 88, "display.max_columns", None)


def outputs(text):
    """Return the printed output that a page's text shows, block by block."""
    blocks = BLOCK.finditer(text)
    return [block["output"] for block in blocks if block["output"] is not None]


def run(page, folder):
    """Run a page's code in a folder; return its text with the output refreshed."""
    namespace = {"__name__": "__main__"}

    def execute(block):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(block["code"], str(page), "exec"), namespace)
        if block["output"] is None:
            return block[0]
        lines = "".join(
            f"{line.rstrip()}\n" for line in printed.getvalue().splitlines()
        )
        return f"```python\n{block['code']}```\n\n```text\n{lines}```\n"

    with contextlib.chdir(folder), pd.option_context(*DISPLAY):
        return BLOCK.sub(execute, page.read_text(encoding="utf-8"))


def refresh(page):
    """Rewrite a page's printed output, and its figures."""
    with tempfile.TemporaryDirectory() as folder:
        page.write_text(run(page, folder), encoding="utf-8")
        for figure in Path(folder).glob("*.png"):
            shutil.copy(figure, DOCS / "figures")


if __name__ == "__main__":
    matplotlib.use("Agg")
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        refresh(page)
