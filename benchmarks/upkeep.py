"""Keeping an index: many small appends, a removal from a large index, and the audit.

python benchmarks/upkeep.py appends
python benchmarks/upkeep.py removal
python benchmarks/upkeep.py audit DATASET...
"""

import argparse
import shutil
import statistics
import tempfile
import warnings
from pathlib import Path

import machine
import numpy as np

import dxm

WIDTH = 128
ITEMS_IN_AN_APPEND = 10
CHANGED = 0.05
LISTED = 0.10
FAULTS = ("labels", "pairs")


def imported(place, **arrays):
    np.savez(f"{place}.npz", **arrays)
    data = dxm.import_dataset(f"{place}.npz", place, test_size=0, overwrite=True)
    Path(f"{place}.npz").unlink()
    return data


def synthetic(n_rows):
    rng = np.random.default_rng(0)
    return {
        "image": rng.standard_normal((n_rows, WIDTH), np.float32),
        "text": rng.standard_normal((n_rows, WIDTH), np.float32),
        "labels": rng.integers(10, size=n_rows),
        "ids": np.array([f"item-{row}" for row in range(n_rows)]),
    }


def fresh_index(folder, arrays):
    data = imported(folder / "data", **arrays)
    dxm.fit(data, folder / "model", "cosine", overwrite=True)
    return machine.timed(
        lambda: dxm.index(folder / "model", data, folder / "fresh", overwrite=True)
    )


def search_times(indexes, query):
    """For each way to search, each index's median. They take turns, and so meet the same noise."""
    request = {"source": "image", "target": "text", "queries": query}
    with dxm.open_index(indexes[0]) as first, dxm.open_index(indexes[1]) as second:
        ways = {
            "`open_index`": (200, [lambda o=one: o.search(**request) for one in (first, second)]),
            "`dxm.search`": (15, [lambda p=path: dxm.search(p, **request) for path in indexes]),
        }
        for name, (repeats, calls) in ways.items():
            assert calls[0]().results == calls[1]().results
            rounds = [[machine.timed(call)[0] for call in calls] for _ in range(repeats)]
            yield name, np.median(rounds, axis=0)


def appends(folder, count):
    arrays = synthetic(count * ITEMS_IN_AN_APPEND)
    fresh_index(folder, arrays)
    seconds = []
    for start in range(0, len(arrays["ids"]), ITEMS_IN_AN_APPEND):
        some = {name: rows[start : start + ITEMS_IN_AN_APPEND] for name, rows in arrays.items()}
        arguments = (folder / "model", imported(folder / "part", **some), folder / "grown")
        seconds.append(machine.timed(lambda a=arguments: dxm.index(*a, append=True))[0])
    print(f"{count:,} appends of {ITEMS_IN_AN_APPEND} synthetic items; CPU ms for one query\n")
    times = search_times([folder / "fresh", folder / "grown"], arrays["image"][:1])
    rows = [[way, f"{a * 1e3:.2f}", f"{b * 1e3:.2f}", f"{b / a:.2f}"] for way, (a, b) in times]
    machine.table(["Search", "Fresh", "Appended", "Ratio"], rows)
    tenths = [f"{part.mean() * 1e3:.0f}" for part in np.array_split(np.array(seconds), 10)]
    print(f"CPU ms for an append, in each tenth of them: {', '.join(tenths)}")


def removal(folder, n_rows):
    building, _ = fresh_index(folder, synthetic(n_rows))
    index = folder / "fresh"
    more = imported(folder / "more", **synthetic(10) | {"ids": [f"new-{n}" for n in range(10)]})
    seconds = {
        "Build the index": building,
        "Remove one item": machine.timed(lambda: dxm.remove(index, ids="item-7"))[0],
        "Append ten": machine.timed(lambda: dxm.index(index, more, index, append=True))[0],
    }
    print(f"{n_rows:,} synthetic items of two times {WIDTH} numbers\n")
    machine.table(["", "CPU s"], [[name, f"{value:.2f}"] for name, value in seconds.items()])


def spoiled(data, fault, seed):
    """The data set's arrays with some labels changed or some texts swapped, and those rows."""
    rng = np.random.default_rng(seed)
    splits = [data["train"], data["test"]]
    arrays = {m: np.vstack([np.asarray(s.features[m]) for s in splits]) for m in data.modalities}
    arrays["labels"] = np.concatenate([split.labels for split in splits])
    n_rows = len(arrays["labels"])
    rows = rng.permutation(n_rows)[: round(CHANGED * n_rows)]
    if fault == "labels":
        for row in rows:
            arrays["labels"][row] = rng.choice(np.setdiff1d(data.classes, arrays["labels"][row]))
    else:
        arrays["text"][rows] = arrays["text"][np.roll(rows, 1)]
    arrays["ids"] = np.array([f"row-{row}" for row in range(n_rows)])
    by_split = {}
    for name, values in arrays.items():
        by_split[f"{name}_train"], by_split[f"{name}_test"] = np.split(values, [len(splits[0])])
    return by_split, set(arrays["ids"][rows])


def found_by_audit(folder, data, fault, seed):
    """The model is fitted on the spoiled training split, and audits all rows."""
    arrays, wrong = spoiled(data, fault, seed)
    noisy = imported(folder / "noisy", **arrays)
    dxm.fit(noisy, folder / "model", "ksrsm", overwrite=True)
    ids = dxm.predict(folder / "model", noisy, audit=True).to_frame()["id"]
    return len(wrong & set(ids[: round(LISTED * len(ids))])) / len(wrong)


def audit(folder, sources, faults, seeds):
    rows = []
    for source in sources:
        shutil.rmtree(folder / "source", ignore_errors=True)
        is_store = (source / "zarr.json").exists()
        data = (
            dxm.open_dataset(source) if is_store else dxm.import_dataset(source, folder / "source")
        )
        for fault in faults:
            shares = [found_by_audit(folder, data, fault, seed) for seed in range(seeds)]
            each = ", ".join(f"{share:.2f}" for share in shares)
            rows.append([source.name, fault, f"{statistics.mean(shares):.2f}", each])
    print(f"With {CHANGED:.0%} made wrong, the share of those in the first {LISTED:.0%}\n")
    machine.table(["Data", "Wrong", "Mean", "Each seed"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["appends", "removal", "audit"])
    parser.add_argument("datasets", nargs="*", type=Path, help="with a train and a test split")
    parser.add_argument("--appends", type=int, default=1000)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--wrong", action="append", choices=FAULTS, help="by default both")
    options = parser.parse_args()
    warnings.simplefilter("ignore", dxm.DxmWarning)
    machine.describe()
    with tempfile.TemporaryDirectory() as folder, dxm.Cluster(workers=0):
        if options.part == "appends":
            appends(Path(folder), options.appends)
        elif options.part == "removal":
            removal(Path(folder), options.items)
        else:
            audit(Path(folder), options.datasets, options.wrong or FAULTS, options.seeds)


if __name__ == "__main__":
    main()
