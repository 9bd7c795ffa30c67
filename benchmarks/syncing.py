"""What syncing costs: each job's wall time with and without fsync, on synthetic data.

Usage: python benchmarks/syncing.py [FOLDER ON THE DISK TO MEASURE]
"""

import os
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest import mock

import machine

import dxm

SCALE = 0.02
REPEATS = 3


def seconds(job, output, fsync):
    """The job's wall time, the part of it that was spent in ``fsync``, and the number of calls."""
    waits = []

    def timed_fsync(descriptor):
        started = time.perf_counter()
        fsync(descriptor)
        waits.append(time.perf_counter() - started)

    with mock.patch("os.fsync", timed_fsync):
        started = time.perf_counter()
        job(output)
        return time.perf_counter() - started, sum(waits), len(waits)


def main(folder):
    data = dxm.synth(folder / "data", scale=SCALE)
    dxm.run(data, folder / "model", "cca")
    jobs = {
        "synth": lambda output: dxm.synth(output, scale=SCALE),
        "run": lambda output: dxm.run(data, output, "cca"),
        "index": lambda output: dxm.index(folder / "model", data, output),
    }
    rows = []
    for name, job in jobs.items():
        synced, unsynced = [], []
        for repeat in range(REPEATS):
            synced.append(seconds(job, folder / f"{name}-{repeat}", os.fsync))
            unsynced.append(seconds(job, folder / f"{name}-{repeat}-bare", lambda descriptor: None))
        total, waiting, calls = map(statistics.median, zip(*synced, strict=True))
        bare = statistics.median(one[0] for one in unsynced)
        figures = (f"{value:.2f}" for value in (waiting, total, bare, total / bare))
        rows.append([name, calls, *figures])
    machine.describe()
    machine.table(["job", "syncs", "waiting, s", "synced, s", "unsynced, s", "ratio"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", dxm.DxmWarning)
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as private:
        main(Path(private))
