"""Few queries, ranked over the whole of a gallery that is larger than a worker.

    python benchmarks/gallery.py WORK_FOLDER [ITEMS ...]

The data is synthetic: 128 texts query images of 128 numbers, in ten classes, by `cosine`. Each
size is a real `dxm run` by two workers that are limited to 1.5 GB. scikit-learn checks some APs.
"""

import sys
from pathlib import Path

import machine

# isort: split
import numpy as np
from scale import GIGABYTE, watched
from scipy import sparse
from sklearn.metrics import average_precision_score
from sklearn.preprocessing import normalize

import dxm
from dxm._data.input_rows import InputRows, reader_of
from dxm._data.labels import Labels
from dxm._runtime.rows import ranges
from dxm._store.dataset_writer import write_dataset
from dxm._store.manifests import RunManifest
from dxm._store.store import open_store
from dxm._store.transaction import writing

QUERIES, WIDTH, CLASSES = 128, 128, 10
CHECKED = 4
BLOCK = 1 << 14


def split(name, n_rows, widths, rng):
    classes = rng.integers(CLASSES, size=n_rows)

    def blocks(width):
        centres = np.random.default_rng(0).normal(0, 0.3, (CLASSES, width)).astype(np.float32)
        for start, stop in ranges(n_rows, BLOCK):
            noise = rng.standard_normal((stop - start, width), np.float32)
            yield centres[classes[start:stop]] + noise

    marks = sparse.csr_array((np.ones(n_rows, bool), (np.arange(n_rows), classes)))
    ids = [f"{name}-{row}" for row in range(n_rows)]
    features = {m: reader_of(blocks(width)) for m, width in widths.items()}
    return InputRows(features, Labels(list(range(CLASSES)), marks), ids)


def dataset(path, n_items):
    if path.exists():
        return dxm.open_dataset(path)
    rng = np.random.default_rng(1)
    splits = {
        "train": split("train", QUERIES, {"image": WIDTH, "text": WIDTH}, rng),
        "test": split("test", QUERIES, {"text": WIDTH}, rng),
        "gallery": split("gallery", n_items, {"image": WIDTH}, rng),
    }
    with writing(path, False, []) as out:
        return write_dataset(out, splits, synthetic=True)


def by_scikit_learn(data):
    """The first queries' APs, and the CPU seconds for one, once its scores are in memory."""
    queries = normalize(data["test"].features["text"][:CHECKED].astype(float))
    items = data["gallery"].features["image"]
    blocks = (normalize(items[a:b].astype(float)) for a, b in ranges(len(items), BLOCK))
    scores = np.hstack([queries @ block.T for block in blocks])
    relevant = (data["test"]._labels.matrix[:CHECKED] @ data["gallery"]._labels.matrix.T).toarray()
    seconds, figures = machine.timed(lambda: list(map(average_precision_score, relevant, scores)))
    return figures, seconds / CHECKED


def main(folder, *sizes):
    machine.describe("dask", "scikit-learn")
    rows = []
    for n_items in map(int, sizes or (500_000, 2_000_000)):
        path, run = Path(folder, f"gallery-{n_items}"), Path(folder, "gallery-run")
        data = dataset(path, n_items)
        flags = ("--method", "cosine", "--workers", 2, "--memory-limit", "1.5GB", "--overwrite")
        result, wall, cpu, client, worker = watched("run", path, "-o", run, *flags)
        expected, seconds = by_scikit_learn(data)
        found = open_store(run, RunManifest).manifest.per_query["text->image"][:CHECKED, 0]
        times = (wall, cpu, result["seconds"]["rank-text-to-image"], seconds * QUERIES)
        rows.append(
            [
                f"{n_items:,}",
                *(f"{time:.1f}" for time in times),
                *(f"{peak / GIGABYTE:.2f}" for peak in (client, worker)),
                f"{np.abs(found - expected).max():.0e}",
            ]
        )
    times = ["wall s", "CPU s", "ranking s", "scikit-learn, projected s"]
    machine.table(["items", *times, "client GB", "worker GB", "AP differs by"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
