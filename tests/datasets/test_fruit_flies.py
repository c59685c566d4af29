import pytest

from sm_killed.datasets import simulate_fruit_flies


def test_the_parameters_given_replace_those_of_the_table():
    usual = simulate_fruit_flies(5, rng=0)
    raised = simulate_fruit_flies(5, rng=0, params={"Intercept": 0.0})
    # Table 6.2 of the thesis has -3.27.
    assert (raised["eating"] - usual["eating"]).to_numpy() == pytest.approx(3.27)
