"""Whole runs on the synthetic twin of NUS-WIDE: time and memory.

    python benchmarks/scale.py LABELS_FOLDER WORK_FOLDER [PART ...]

A part is a method's name (on the full twin), or METHOD@subset. Every run is the real
command in a process of its own, whose whole tree is watched. The runs stay in WORK_FOLDER, for
workers.py.
"""

import json
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import machine

# isort: split
import numpy as np
import psutil

import dxm

GIGABYTE = 1e9


def watched(*arguments):
    """Run dxm; return its JSON, wall and CPU seconds, and the peak memory of client and workers."""
    started, cpu, peaks = time.perf_counter(), {}, {}
    process = psutil.Popen(
        [sys.executable, "-m", "dxm", *map(str, arguments), "--json"], stdout=subprocess.PIPE
    )
    while process.poll() is None:
        with suppress(psutil.Error, OSError, IndexError):
            for member in [process, *process.children(recursive=True)]:
                cpu[member.pid] = sum(member.cpu_times()[:2])
                status = Path(f"/proc/{member.pid}/status").read_text()
                peaks[member.pid] = 1024 * int(status.split("VmHWM:")[1].split()[0])
        time.sleep(0.25)
    if process.returncode:
        sys.exit(f"dxm {arguments[0]} failed")
    client = peaks.pop(process.pid)
    return (
        json.load(process.stdout),
        time.perf_counter() - started,
        sum(cpu.values()),
        client,
        max(peaks.values()),
    )


@cache
def product_seconds(path):
    """One float32 product of all test images with the labelled training images, on one thread."""
    data = dxm.open_dataset(path)
    train = data["train"]
    atoms = train.features["image"][train._labels.counts > 0]
    tiles, total = np.array_split(atoms, -(-len(atoms) // 2048)), 0.0
    for start in range(0, len(data["test"]), 1024):
        queries = data["test"].features["image"][start : start + 1024]
        total += machine.timed(lambda q=queries: [(q @ tile.T)[0, 0] for tile in tiles])[0]
    return total


def whole_run(data, method, output):
    flags = ("--method", method, "--workers", 2, "--memory-limit", "3GB", "--overwrite")
    result, wall, cpu, client, worker = watched("run", data._store.files, "-o", output, *flags)
    maps = " / ".join(f"{scores['map']:.3f}" for scores in result["scores"].values())
    row = [
        method,
        len(data["train"]),
        f"{wall:.0f}",
        f"{cpu:.0f}",
        f"{client / GIGABYTE:.2f}",
        f"{worker / GIGABYTE:.2f}",
        maps,
    ]
    machine.table(
        ["method", "training rows", "wall s", "CPU s", "client GB", "worker GB", "synthetic MAP"],
        [row],
    )
    print(f"Seconds by stage: {result['seconds']}\nCodes: {result['codes']}\n")
    if method in ("srsm", "ksrsm"):
        product = product_seconds(data._store.files.url)
        print(
            f"One product takes {product:.0f} s, so the run takes {cpu / product:.2f} products.\n"
        )
    if method == "srsm":
        queries, atoms = (
            data["test"].features["image"][:256],
            dxm.load_model(output)._atoms_["image"].atoms,
        )
        codes = dxm.sparse_code(
            queries / np.linalg.norm(queries, axis=1, keepdims=True), atoms, penalty=0.1
        )
        truth = data["test"]._labels.matrix.astype(np.float32)
        asked = truth[np.flatnonzero(truth.sum(axis=1))[:500]]
        chance = (asked @ truth.T).nnz / (500 * truth.shape[0])
        print(
            f"Image codes have {codes.nnz / 256:.0f} non-zeros; chance MAP is about {chance:.3f}.\n"
        )


def main(labels, folder, *parts):
    machine.describe("dask", "zarr")
    folder = Path(folder)

    @cache
    def twin(name, **options):
        path = folder / name
        return (
            dxm.open_dataset(path) if path.exists() else dxm.synth(path, labels=labels, **options)
        )

    for part in parts or ("srsm", "ksrsm", "slim2@subset", "slim2"):
        method, _, subset = part.partition("@")
        data = twin("subset", top_classes=10, single_label=True) if subset else twin("twin")
        whole_run(data, method, folder / part.replace("@", "-"))


if __name__ == "__main__":
    main(*sys.argv[1:])
