import runpy
from pathlib import Path

import pytest
from printed_output import differences

ROOT = Path(__file__).parents[1]
GUIDES = runpy.run_path(str(ROOT / "docs" / "run_guides.py"))


@pytest.mark.parametrize("page", GUIDES["PAGES"], ids=lambda page: page.stem)
def test_a_page_runs_and_prints_what_it_shows(page, tmp_path):
    shown = GUIDES["outputs"](page.read_text("utf-8"))
    printed = GUIDES["outputs"](GUIDES["run"](page, tmp_path))
    for old, new in zip(shown, printed, strict=True):
        assert not differences(old, new), f"The page shows\n{old}but prints\n{new}"
    for figure in tmp_path.glob("*.png"):
        assert (ROOT / "docs" / "figures" / figure.name).exists()


@pytest.mark.parametrize("page", GUIDES["PAGES"], ids=lambda page: page.stem)
def test_every_output_on_a_page_follows_the_code_that_prints_it(page):
    text = page.read_text("utf-8")
    assert len(GUIDES["outputs"](text)) == text.count("```text")


def test_a_page_with_a_wrong_number_is_found_out(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nprint(round(2 / 3, 3))\n```\n\n```text\n0.669\n```\n")
    (shown,) = GUIDES["outputs"](page.read_text())
    (printed,) = GUIDES["outputs"](GUIDES["run"](page, tmp_path))
    assert differences(shown, printed) == [("0.669", "0.667")]


@pytest.mark.parametrize(
    ("shown", "printed"),
    [
        ("ar   0.5606\n=====", "ar 0.5607\n======="),
        ("0.0000", "-0.0000"),
        ("0.1", "0.11"),
        ("z -39.695", "z -39.702"),
        ("pvalue=6.032346677643108e-24", "pvalue=6.032351190022467e-24"),
        ("Optimality Gap:  1.8e-06", "Optimality Gap:  4.0e-09"),
        ("3611.49, Monte Carlo error of 0.06", "3611.58, Monte Carlo error of 0.06"),
    ],
)
def test_outputs_may_differ_by_rounding_and_stated_error(shown, printed):
    assert not differences(shown, printed)


@pytest.mark.parametrize(
    ("shown", "printed"),
    [
        ("ar 0.5606", "ar 0.5616"),
        ("0.083", "0.085"),
        ("0.1", "0.12"),
        ("-0.33", "0.33"),
        ("3.5e-60", "3.5e-59"),
        ("Transitions: 348,343", "Transitions: 348,344"),
        ("Log-Likelihood: -20060.973", "Log-Likelihood: -20061.073"),
        ("3611.49, Monte Carlo error of 0.06", "3611.79, Monte Carlo error of 0.06"),
        ("Optimality Gap:  1.8e-06", "Optimality Gap:  1.8e-02"),
        ("sigma2 0.38", "sigma3 0.38"),
        ("Converged: yes", "Converged: no"),
        ("upper 2.61", "upper inf"),
        ("0.917 0.711", "0.917"),
        ("0.917", "0.917 0.711"),
    ],
)
def test_a_wrong_number_or_word_is_a_difference(shown, printed):
    assert differences(shown, printed)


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
