"""Speed and memory of summarize_behavior on simulated logs, beside a pandas groupby.

python benchmarks/speed_behavior.py
"""

import resource
import subprocess
import sys
import time

import numpy as np
import pandas as pd
from harness import report, seconds

import sm_killed as sk

COLUMNS = {"subject": "fly", "time": "time", "state": "behavior"}
FRAMES = 10_000_000


def with_pandas(log):
    """Exposures and counts alone, from sorted rows: no checks, and no variances."""
    time = log["time"]
    if time.dtype.kind == "M":
        time = (time - time.min()) / pd.Timedelta(seconds=1)
    log = log.assign(time=time)
    by_fly = log.groupby("fly", observed=True, sort=False)
    before = by_fly[["time", "behavior"]].shift()
    log["window"] = ((time - by_fly["time"].transform("first")) / 86_400).astype(int)
    keys = ["fly", "window", "behavior"]
    exposure = log.groupby(keys, observed=True).size() * 0.2
    moved = (time - before["time"] < 0.3) & (log["behavior"] != before["behavior"])
    moves = log[moved].assign(source=before["behavior"][moved])
    return exposure, moves.groupby([*keys, "source"], observed=True).size()


def forms():
    log, _ = sk.datasets.simulate_behavior_log(9, layout="frames", days=30, rng=1)
    log = log.sort_values("time", kind="stable", ignore_index=True).iloc[:FRAMES]
    assert len(log) == FRAMES
    yield "as filmed, cage after cage", log
    log = log.sort_values("fly", kind="stable", ignore_index=True)
    yield "by fly, timestamps, categories", log
    log = log.assign(time=(log.time - log.time.min()) / pd.Timedelta(seconds=1))
    yield "by fly, seconds, integers", log.assign(behavior=log.behavior.cat.codes)
    names = log.fly.astype("category").cat.rename_categories("fly {}".format)
    for kind in (object, "string[pyarrow]"):
        text = {"fly": names.astype(kind), "behavior": log.behavior.astype(kind)}
        yield f"by fly, seconds, {getattr(kind, '__name__', kind)}", log.assign(**text)


def ten_million():
    for label, log in forms():

        def ours(log=log):
            daily = sk.summarize_behavior(log, **COLUMNS, window=86_400)
            return daily.fractions, daily.rates

        (fractions, rates), (exposure, counts) = ours(), with_pandas(log)
        assert rates["count"].sum() == counts.sum()
        assert np.isclose(fractions["exposure"].sum(), exposure.sum())
        own = seconds(ours, 3, warm=False)
        peer = seconds(lambda log=log: with_pandas(log), 2, warm=False)
        report(f"10 million frames, {label}", own, target=3)
        verdict = "met" if peer >= 5 * own else "MISSED"
        print(f"    {peer / own:.1f} times as fast as pandas; target 5: {verdict}")


def stream(jitter):
    """Run in a process of its own, so that the peak is this job's."""
    pieces, _ = sk.datasets.simulate_behavior_log(layout="frames", stream=True, rng=3)
    random, sizes = np.random.default_rng(0), []

    def noted(piece):
        sizes.append(len(piece))
        if jitter:
            piece["time"] += random.integers(5000, size=len(piece)).astype("m8[us]")
        return piece

    start = time.perf_counter()
    sk.summarize_behavior(map(noted, pieces), **COLUMNS)
    elapsed = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1e-9 if sys.platform == "darwin" else 1024e-9
    clock = "jittered" if jitter else "even"
    report(f"Simulate and stream {sum(sizes):,} {clock} frames", elapsed)
    print(f"    peak {peak:.2f} GB; target 1.5: {'met' if peak < 1.5 else 'MISSED'}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        stream(jitter=sys.argv[1] == "jittered")
    else:
        for clock in ("even", "jittered"):
            subprocess.run([sys.executable, __file__, clock], check=True)
        ten_million()
