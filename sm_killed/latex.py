"""Users' labels in LaTeX, for summaries and plots."""

_LATEX = str.maketrans(
    {mark: "\\" + mark for mark in "&%$#_{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
    | {
        mark: f"\\text{name}{{}}"
        for mark, name in {
            "\\": "backslash",
            "~": "asciitilde",
            "^": "asciicircum",
            "<": "less",
            ">": "greater",
            "|": "bar",
        }.items()
    }
)


def escape_latex(text: str) -> str:
    """Return text in a form that LaTeX prints as it is."""
    return text.translate(_LATEX)
