import os
from pathlib import Path

import matplotlib
import pandas as pd
import pytest

from sm_killed.core.parallel import serial_blas

matplotlib.use("Agg")

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("SM_KILLED_DATA", ROOT.parent / "shared" / "data"))


def pytest_report_header():
    return f"pandas: {pd.__version__}"


@pytest.fixture(scope="session")
def shared_data():
    """Return a function from a data file's name to its path."""

    def locate(name):
        if not (DATA / name).exists():
            pytest.skip(f"{name} is not in {DATA}; set SM_KILLED_DATA to its folder")
        return DATA / name

    return locate


@pytest.fixture(autouse=True, scope="session")
def one_blas_thread():
    """Tests run side by side, and BLAS' own threads would fight over the cores."""
    with serial_blas():
        yield


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Under CI, a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"Skipped under CI: {report.longrepr}"
    return report
