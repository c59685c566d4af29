import tracemalloc
from itertools import pairwise

import joblib
import numpy as np
import pandas as pd
import pytest
from behavior.logs import BOUTS, FRAMES, assert_same, random_bouts, to_frames

import sm_killed as sk
from sm_killed.behavior import frame_rates, records

OPTIONS = {"window": 100, "unobserved": ["?"]}


def cut(log, rng, count):
    edges = sorted([0, 0, 1, *rng.integers(len(log), size=count), len(log)])
    return [log.iloc[a:b] for a, b in pairwise(edges)]


@pytest.mark.parametrize("seed", range(12))
def test_chunking_changes_nothing(seed, monkeypatch):
    monkeypatch.setattr(records, "STRETCH", 200)
    monkeypatch.setattr(frame_rates, "SAMPLE", 20)
    rng, log, columns = np.random.default_rng(seed), random_bouts(seed), BOUTS
    if seed % 3:
        log, columns = to_frames(log), FRAMES
        log["t"] = log.t + rng.uniform(-0.1, 0.1, len(log))
    if seed % 2:
        log = log.sample(frac=1, random_state=seed)
    pieces = cut(log, rng, 12)
    shuffled = (pieces[i] for i in rng.permutation(len(pieces)))
    whole = sk.summarize_behavior(log, **columns, **OPTIONS)
    streamed = sk.summarize_behavior(shuffled, **columns, **OPTIONS)
    assert_same(streamed, whole)
    pd.testing.assert_frame_equal(streamed.subjects, whole.subjects)


@pytest.fixture
def files(tmp_path):
    log = random_bouts(0)
    paths = [tmp_path / name for name in ["a.csv", "b.csv.gz", "c.parquet"]]
    log.iloc[:100].to_csv(paths[0], index=False)
    log.iloc[100:250].to_csv(paths[1], index=False)
    log.iloc[250:].to_parquet(paths[2])
    return paths, sk.summarize_behavior(log, **BOUTS, **OPTIONS)


def test_files_equal_one_table(files, monkeypatch):
    paths, whole = files
    monkeypatch.setattr(records, "CSV_ROWS", 40)
    with joblib.parallel_config("threading"):
        assert_same(sk.summarize_behavior(paths, **BOUTS, **OPTIONS, n_jobs=2), whole)


def test_a_reader_takes_other_formats_and_an_error_names_the_file(tmp_path):
    log, path = random_bouts(0), tmp_path / "log.csv"
    log.to_csv(path, sep=";")
    with pytest.raises(sk.DataError, match=r"log\.csv.*sep=.*reader="):
        sk.summarize_behavior(path, **BOUTS, **OPTIONS)
    read = sk.summarize_behavior(
        path, **BOUTS, **OPTIONS, reader=lambda p: pd.read_csv(p, sep=";")
    )
    assert_same(read, sk.summarize_behavior(log, **BOUTS, **OPTIONS))


def test_faults_between_pieces_are_found():
    log = random_bouts(0)
    for second, message in [
        (log.iloc[99:], "overlapping bouts"),
        (log.iloc[100:].replace("bob", "Ann"), "only by case"),
        (log.iloc[100:].assign(t=pd.Timestamp("2024")), "different ways"),
    ]:
        with pytest.raises(sk.DataError, match=message):
            sk.summarize_behavior([log.iloc[:100], second], **BOUTS, **OPTIONS)


def test_one_long_life_streams_in_a_fraction_of_its_size():
    def days(count, size=100_000):
        for day in range(count):
            ticks = np.arange(day * size, (day + 1) * size)
            yield pd.DataFrame({"id": 1, "t": ticks / 5, "s": ticks // 500 % 3})

    sk.summarize_behavior(days(2), **FRAMES, window=20_000)
    tracemalloc.start()
    daily = sk.summarize_behavior(days(50), **FRAMES, window=20_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert daily.subjects.observed[1] == pytest.approx(1e6)
    assert peak < 50 * 100_000 * 24 / 5


def test_a_dask_cluster_takes_files_and_screens(files, flies):
    distributed = pytest.importorskip("distributed")
    (paths, whole), (_, daily, lifespans) = files, flies
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, distributed.Client(cluster) as client:
        with joblib.parallel_config("dask"):
            read = sk.summarize_behavior(paths, **BOUTS, **OPTIONS)
            table = daily.screen(lifespans, event="died")
        done = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(done.values()) >= 3
    assert_same(read, whole)
    pd.testing.assert_frame_equal(table, daily.screen(lifespans, event="died"))
