import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
GUIDES = runpy.run_path(str(ROOT / "docs" / "run_guides.py"))


def words(page):
    """Return a page's words, without the numbers that rounding may change."""
    return re.findall(r"[A-Za-z_]{3,}", page)


@pytest.mark.parametrize("page", GUIDES["PAGES"], ids=lambda page: page.stem)
def test_a_page_runs_and_prints_what_it_shows(page, tmp_path):
    assert words(GUIDES["run"](page, tmp_path)) == words(page.read_text("utf-8"))
    for figure in tmp_path.glob("*.png"):
        assert (ROOT / "docs" / "figures" / figure.name).exists()


def test_the_quickstart_prints_two_summaries(capsys):
    fitted = runpy.run_path(str(ROOT / "examples" / "quickstart.py"))
    assert capsys.readouterr().out.count("Log-Likelihood:") == 2
    assert fitted["joint"].converged
    atoms = fitted["mixture"].atoms
    assert atoms["mass"][atoms["log_frailty"] < -10.4].sum() == pytest.approx(
        0.2, abs=0.04
    )


def test_ci_runs_the_readmes_test_command():
    readme = (ROOT / "README.md").read_text("utf-8")
    (command,) = [line for line in readme.splitlines() if "bin/pytest" in line]
    assert command in (ROOT / ".ci" / "run").read_text()
