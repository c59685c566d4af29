import ast
from pathlib import Path

import sm_killed

PACKAGE = Path(sm_killed.__file__).parent


def imports_at_run_time(node):
    """Yield the packages that some code imports, outside ``if TYPE_CHECKING``."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.Import):
        yield from (alias.name.split(".")[0] for alias in node.names)
    if isinstance(node, ast.ImportFrom) and not node.level:
        yield node.module.split(".")[0]
    for child in ast.iter_child_nodes(node):
        yield from imports_at_run_time(child)


def test_outside_plots_matplotlib_is_imported_for_typing_only():
    importers = {
        path.relative_to(PACKAGE).parts[0]
        for path in PACKAGE.rglob("*.py")
        if "matplotlib" in imports_at_run_time(ast.parse(path.read_text("utf-8")))
    }
    assert importers == {"plots"}
