"""``srsm`` and ``ksrsm`` on a training set that is larger than any worker.

    python benchmarks/training_set.py WORK_FOLDER [--rows N] [--method NAME ...]

The data is synthetic: images of 192 numbers and texts of 64, around ten class centres. Each method
is a real `dxm run` by two workers that are limited to 1.5 GB, which stream the dictionaries.
"""

import argparse
from pathlib import Path

import machine

# isort: split
import numpy as np
from gallery import split
from scale import GIGABYTE, watched

import dxm
from dxm._store.dataset_writer import write_dataset
from dxm._store.transaction import writing

WIDTHS = {"image": 192, "text": 64}
TEST_ROWS = 512
BLOCK_ROWS = 256


def dataset(path, n_rows):
    if path.exists():
        return dxm.open_dataset(path)
    rng = np.random.default_rng(1)
    sizes = {"train": n_rows, "test": TEST_ROWS}
    splits = {name: split(name, size, WIDTHS, rng) for name, size in sizes.items()}
    with writing(path, False, []) as out:
        return write_dataset(out, splits, synthetic=True, independent_groups=True)


def whole_run(path, method, output):
    cluster = ("--workers", 2, "--memory-limit", "1.5GB", "--block-rows", BLOCK_ROWS)
    result, wall, cpu, client, worker = watched(
        "run", path, "-o", output, "--method", method, "--overwrite", *cluster
    )
    atoms = sum(chunk.stat().st_size for chunk in output.rglob("atoms.*/atoms/c.*"))
    sizes = [f"{size / GIGABYTE:.2f}" for size in (atoms, client, worker)]
    maps = " / ".join(f"{scores['map']:.3f}" for scores in result["scores"].values())
    return [method, f"{wall:.0f}", f"{cpu:.0f}", *sizes, result["codes"]["uncertified"], maps]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--method", nargs="+", default=["srsm", "ksrsm"])
    given = parser.parse_args()
    machine.describe("dask", "zarr")
    path = given.folder / f"rows-{given.rows}"
    dataset(path, given.rows)
    memory = ["atoms GB", "client GB", "worker GB"]
    machine.table(
        ["method", "wall s", "CPU s", *memory, "uncertified", "synthetic MAP"],
        [whole_run(path, method, given.folder / method) for method in given.method],
    )


if __name__ == "__main__":
    main()
