import numpy as np
import pandas as pd
import pytest
from behavior.logs import FLIES, assert_same

import sm_killed as sk
from sm_killed.datasets import behavior_logs, simulate_behavior_log


def test_frames_bouts_and_streams_describe_the_same_flies():
    log, lifespans = simulate_behavior_log(9, days=1, rng=0)
    frames, again = simulate_behavior_log(
        9, days=1, layout="frames", stream=True, rng=0
    )
    pd.testing.assert_frame_equal(lifespans, again)
    frames = list(frames)
    daily = sk.summarize_behavior(frames, **FLIES | {"duration": None})
    assert_same(daily, sk.summarize_behavior(log, **FLIES))
    np.testing.assert_allclose(daily.subjects.frame, 0.2)
    # One camera watches the nine cages in turn, and never rests.
    times = pd.concat(frames).time
    assert times.is_unique
    assert len(times) == 5 * 86_400


def test_appetite_moves_the_logit_of_eating_by_just_its_amount():
    def logits(appetite):
        chances = behavior_logs._rates(np.random.default_rng(0), appetite)
        steps = chances + np.eye(6) * (1 - chances.sum(axis=-1, keepdims=True))
        eating = np.linalg.matrix_power(steps, 2**24)[:, :, 0, -1].mean(axis=1)
        return np.log(eating / (1 - eating))

    appetite = np.linspace(-9, 8, 18)
    np.testing.assert_allclose(
        logits(appetite) - logits(0 * appetite), appetite, atol=1e-3
    )


def test_without_association_lifespans_are_gompertz():
    _, lifespans = simulate_behavior_log(4000, association=0, stream=True, rng=0)
    survival = np.exp(-np.cumsum(0.0013 * np.exp(0.022 * np.arange(1, 400))))
    assert lifespans.lifespan.mean() == pytest.approx(1 + survival.sum(), rel=0.02)


def test_ending_the_study_censors_only_the_flies_that_outlive_it():
    _, whole = simulate_behavior_log(500, stream=True, rng=0)
    _, cut = simulate_behavior_log(500, days=80, stream=True, rng=0)
    assert (whole.lifespan == 80).any()
    assert cut.lifespan.tolist() == whole.lifespan.clip(upper=80).tolist()
    assert cut.died.tolist() == (whole.lifespan <= 80).tolist()


def test_a_table_beyond_memory_is_refused():
    with pytest.raises(sk.SizeError, match="stream=True"):
        simulate_behavior_log(1000, layout="frames")
