"""Run the manual's code. As a script, also refresh its printed output and figures.

    python docs/run_guides.py [page ...]

Each ``python`` block of a page runs in order. A ``text`` block right after one holds
what it prints, and a figure that it saves goes to docs/figures.
"""

import contextlib
import io
import re
import sys
from pathlib import Path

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
BLOCK = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```\n)?", re.DOTALL)


def run(page, folder):
    """Run a page's code in a folder; return the page with its output refreshed."""
    namespace = {"__name__": "__main__"}

    def execute(match):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(match[1], str(page), "exec"), namespace)
        if match[2] is None:
            return match[0]
        lines = "".join(
            f"{line.rstrip()}\n" for line in printed.getvalue().splitlines()
        )
        return f"```python\n{match[1]}```\n\n```text\n{lines}```\n"

    with contextlib.chdir(folder):
        return BLOCK.sub(execute, page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    import shutil
    import tempfile

    import matplotlib

    matplotlib.use("Agg")
    for page in [Path(name) for name in sys.argv[1:]] or PAGES:
        with tempfile.TemporaryDirectory() as folder:
            page.write_text(run(page.resolve(), folder), encoding="utf-8")
            for figure in Path(folder).glob("*.png"):
                shutil.copy(figure, DOCS / "figures")
