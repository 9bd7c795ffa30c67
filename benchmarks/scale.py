"""Whole runs on the synthetic twin of NUS-WIDE: time, memory and scaling.

    python benchmarks/scale.py LABELS_FOLDER WORK_FOLDER [PART ...]

A part is a method's name (on the full twin), METHOD@subset, or scaling. Every run is the real
command in a process of its own, whose whole tree is watched.
"""

import json
import pickle
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import machine

# isort: split
import numpy as np
import psutil
from distributed import Client, LocalCluster

import dxm
from dxm._jobs.stages import job
from dxm._runtime.tasks import map_tasks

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


def product_seconds(data):
    """One float32 product of all test images with the labelled training images, on one thread."""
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
    if method == "srsm":
        product = product_seconds(data)
        print(
            f"One product takes {product:.0f} s, so the run takes {cpu / product:.1f} products.\n"
        )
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


def scaling(twin, folder):
    """Code a tenth of the test images, and all of them, over the full dictionary."""
    dxm.fit(twin, folder / "model", "srsm", overwrite=True)
    rows, total = [], len(twin["test"])
    for n_queries, workers in ((total // 10, 2), (total, 2), (total, 1)):
        np.save(folder / "image.npy", twin["test"].features["image"][:n_queries])
        dxm.import_dataset(folder / "image.npy", folder / "queries", test_size=0, overwrite=True)
        flags = ("-o", folder / "index", "--workers", workers, "--overwrite")
        result, _, _, _, worker = watched("index", folder / "model", folder / "queries", *flags)
        seconds = result["seconds"]["encode-image"]
        rows.append([n_queries, workers, seconds, f"{worker / GIGABYTE:.2f}"])
    machine.table(["queries", "workers", "coding s", "worker GB"], rows)
    print(f"Ten times the queries: {rows[1][2] / rows[0][2]:.2f} times the time.")
    print(f"Two workers: {rows[2][2] / rows[1][2]:.2f} times as fast as one.\n")
    overhead(twin, folder, rows[2][2] / total)


def overhead(twin, folder, seconds_a_query):
    """A real stage's tasks, emptied of their work, cost only the client's and scheduler's time."""
    captured = []

    def capture(stage, function, tasks, **options):
        captured.extend(tasks)
        return map_tasks(stage, function, tasks, **options)

    job.map_tasks = capture
    dxm.index(
        folder / "model",
        dxm.synth(folder / "few", scale=0.001, overwrite=True),
        folder / "index",
        overwrite=True,
    )
    tasks = [captured[0]] * 2000
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as local,
        Client(local),
    ):
        list(map_tasks("warm-up", lambda *task: None, tasks[:20]))
        each = machine.timed(lambda: list(map_tasks("empty", lambda *task: None, tasks)))[0] / len(
            tasks
        )
    print(
        f"A task is {len(pickle.dumps(tasks[0]))} bytes, and costs client and scheduler "
        f"{1e3 * each:.1f} ms.\n"
    )
    rows = []
    for workers, block in ((2, 1024), (64, 1024), (256, 1024), (64, 256), (256, 256)):
        n_tasks = -(-len(twin["test"]) // block)
        seconds = -(-n_tasks // workers) * block * seconds_a_query + n_tasks * each
        rows.append([workers, block, n_tasks, f"{seconds:.1f}"])
    print("A projection, not a measurement: coding all test images, once the model is loaded.")
    machine.table(["workers", "--block-rows", "tasks", "projected s"], rows)


def main(labels, folder, *parts):
    machine.describe("dask", "zarr")
    folder = Path(folder)

    def twin(name, **options):
        path = folder / name
        return (
            dxm.open_dataset(path) if path.exists() else dxm.synth(path, labels=labels, **options)
        )

    for part in parts or ("srsm", "ksrsm", "slim2@subset", "slim2", "scaling"):
        method, _, subset = part.partition("@")
        data = twin("subset", top_classes=10, single_label=True) if subset else twin("twin")
        if part == "scaling":
            scaling(data, folder)
        else:
            whole_run(data, method, folder / "run")


if __name__ == "__main__":
    main(*sys.argv[1:])
