"""Time every public call on small, usual and ten-times-usual inputs.

    python benchmarks/all_calls.py [--seed N] [words that a call's name must hold]

It prints each time in yardsticks, the peak memory that the largest call allocates, and
the exponent of the growth in rows from the usual size to the largest. The peers run
from ``speed_joint.py peers`` and ``speed_frailty.py peers``, which ``--peers`` adds.
"""

import argparse
import subprocess
import sys
import tracemalloc
import warnings
from importlib import import_module
from pathlib import Path

import matplotlib
import numpy as np
from harness import seconds, yardstick

SCALES = (0.1, 1, 10)
LIMIT = 1.15


def measure(call, seed):
    """Return the rows and seconds at each scale, and the largest call's megabytes."""
    rows, times = [], []
    for scale in SCALES:
        count, work = call.prepare(scale, seed)
        elapsed = seconds(work, 1, warm=scale == SCALES[0])
        if elapsed < 1:
            elapsed = min(elapsed, seconds(work, 2, warm=False))
        rows.append(count)
        times.append(elapsed)
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return rows, np.array(times), peak / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--peers", action="store_true")
    options = parser.parse_args()
    matplotlib.use("Agg")
    warnings.simplefilter("ignore")  # small random inputs may not identify a model

    here, worst = Path(__file__).parent, (0.0, "")
    print(f"The yardstick takes {yardstick():.3f} s")
    print(
        f"{'':<58}{'rows':>11}{'small':>8}{'usual':>8}{'large':>8}{'MB':>7}{'growth':>8}"
    )
    for path in sorted(here.glob("calls_*.py")):
        for call in import_module(path.stem).CALLS:
            name = f"{path.stem.removeprefix('calls_')}: {call.name}"
            if not all(word in name for word in options.words):
                continue
            rows, times, peak = measure(call, options.seed)
            growth = np.log(times[2] / times[1]) / np.log(max(rows[2] / rows[1], 2))
            worst = max(worst, (growth, name))
            ratios = "".join(f"{t / yardstick():8.2f}" for t in times)
            flag = " TOO FAST A GROWTH" * bool(growth > LIMIT)
            print(
                f"{name[:58]:<58}{rows[1]:>11,}{ratios}{peak:7.0f}{growth:8.2f}{flag}",
                flush=True,
            )
    print(f"The largest exponent is {worst[0]:.2f} (limit {LIMIT}), for {worst[1]}")
    for part in ("joint", "frailty") * options.peers:
        subprocess.run([sys.executable, here / f"speed_{part}.py", "peers"], check=True)


if __name__ == "__main__":
    main()
