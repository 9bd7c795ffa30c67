"""What further workers gain, on the synthetic twin of NUS-WIDE.

    python benchmarks/workers.py LABELS_FOLDER WORK_FOLDER [second-worker] [projection]

Both parts code test images with ``srsm``, over the whole dictionary. WORK_FOLDER keeps the twin and
the model for the next time.
"""

import math
import pickle
import shutil
import sys
import time
from pathlib import Path

import machine

# isort: split
import numpy as np

import dxm
from dxm._runtime.rows import block_rows
from dxm._runtime.tasks import overlap
from dxm._stages import encoding

SHORT_STAGE = 20_480
MEASURED_BLOCKS = 16
TURNS = 10


def image_queries(twin, folder, n_queries):
    np.save(folder / "image.npy", twin["test"].features["image"][:n_queries])
    return dxm.import_dataset(folder / "image.npy", folder / "queries", test_size=0, overwrite=True)


def coding_seconds(queries, folder, workers):
    """On the clock, from the first task's submission to the last one's end, on new workers."""
    with dxm.Cluster(workers=workers):
        index = dxm.index(folder / "model", queries, folder / "index", overwrite=True)
    return index["seconds"]["encode-image"], index["blocks"]["computed"]


def second_worker(twin, folder):
    coding_seconds(image_queries(twin, folder, 512), folder, 1)  # compiles, if that is needed
    queries = image_queries(twin, folder, SHORT_STAGE)
    (one, n_blocks), (two, _) = (coding_seconds(queries, folder, workers) for workers in (1, 2))
    machine.table(
        ["queries", "blocks", "one worker, s", "two workers, s", "gain"],
        [[SHORT_STAGE, n_blocks, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}"]],
    )


class PlannedError(Exception):
    """Carries a job's stage out of it, before any block is computed."""


def whole_stage(twin, folder):
    """The real tasks that code all test images."""
    plan = encoding.encoding_stages

    def stop(*arguments):
        raise PlannedError(plan(*arguments)[0])

    shutil.rmtree(folder / "planned", ignore_errors=True)
    encoding.encoding_stages = stop
    try:
        dxm.index(folder / "model", twin, folder / "planned", split="test")
    except PlannedError as planned:
        return planned.args[0]
    finally:
        encoding.encoding_stages = plan


def block_seconds(stage, folder):
    """The CPU time of some of the stage's tasks, reading and writing included, at best of two."""
    chosen = stage.tasks[:: len(stage.tasks) // MEASURED_BLOCKS][:MEASURED_BLOCKS]
    turns = []
    for _ in range(2):
        for chunk in (folder / "planned").rglob("*.vectors/c.*"):
            chunk.unlink()  # or its task would have nothing to do
        turns.append([machine.timed(stage.function, *task)[0] for task in chosen])
    return np.min(turns, axis=0)


def task_seconds(stage):
    """What a task costs the client and the scheduler, which share this process, in CPU time.

    Every task is one whose block is written, so the workers return at once. The cost of starting
    and ending the stage is spread over its tasks.
    """
    emptied = stage._replace(tasks=stage.tasks[:1] * len(stage.tasks))
    with dxm.Cluster(workers=2):
        list(overlap([emptied]))  # starts the workers
        time.sleep(1)
        turns = [machine.timed(lambda: list(overlap([emptied])))[0] for _ in range(TURNS)]
    return min(turns) / len(stage.tasks)


def projection(twin, folder):
    stage = whole_stage(twin, folder)
    n_tasks = len(stage.tasks)
    blocks = block_seconds(stage, folder)
    each = task_seconds(stage)
    print(
        f"{stage.name} has {n_tasks} blocks of {block_rows(len(twin['test']))} rows. One takes "
        f"{blocks.mean():.3f} s, and the slowest of {len(blocks)} takes {blocks.max():.3f} s.\n"
        f"A task is {len(pickle.dumps(stage.tasks[0]))} bytes, and costs client and scheduler "
        f"{1e3 * each:.2f} ms.\n"
    )
    rows = []
    for workers in (2, 16, 64, 100, 256):
        # The last wave lasts as long as a slow block, and no task's cost is hidden behind work.
        waves = math.ceil(n_tasks / workers)
        seconds = (waves - 1) * blocks.mean() + blocks.max() + n_tasks * each
        efficiency = n_tasks * blocks.mean() / (workers * seconds)
        rows.append([workers, f"{seconds:.2f}", f"{efficiency:.0%}"])
    print("A projection, not a measurement: coding all test images, once the model is loaded.")
    machine.table(["workers", "projected s", "efficiency"], rows)


PARTS = {"second-worker": second_worker, "projection": projection}


def main(labels, folder, *parts):
    machine.describe("dask", "zarr")
    folder = Path(folder)
    path = folder / "twin"
    twin = dxm.open_dataset(path) if path.exists() else dxm.synth(path, labels=labels)
    dxm.fit(twin, folder / "model", "srsm")
    for part in parts or PARTS:
        PARTS[part](twin, folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
