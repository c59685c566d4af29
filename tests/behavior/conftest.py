import pandas as pd
import pytest
from behavior.logs import FLIES

import sm_killed as sk


@pytest.fixture(scope="session")
def mice(shared_data):
    return pd.read_csv(shared_data("mouse_sleep_bouts.csv"))


@pytest.fixture(scope="session")
def flies():
    """A simulated log, its summary and its lifespans."""
    log, lifespans = sk.datasets.simulate_behavior_log(
        40, watch=600, cages=24, days=100, rng=0
    )
    return log, sk.summarize_behavior(log, **FLIES, birth=lifespans.birth[0]), lifespans
