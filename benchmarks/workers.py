"""What further workers gain, on the synthetic twin of NUS-WIDE.

python benchmarks/workers.py LABELS_FOLDER WORK_FOLDER
"""

import pickle
import sys
from pathlib import Path

import machine

# isort: split
import numpy as np
from distributed import Client, LocalCluster
from scale import GIGABYTE, watched

import dxm
from dxm._jobs.stages import job
from dxm._runtime.tasks import map_tasks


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


def main(labels, folder):
    machine.describe("dask", "zarr")
    path = Path(folder, "twin")
    twin = dxm.open_dataset(path) if path.exists() else dxm.synth(path, labels=labels)
    scaling(twin, Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
