"""Search through dxm.open_index beside FAISS's IndexFlatIP, on one thread, in one run.

    python benchmarks/search.py WORK_FOLDER [--items N] [--method NAME ...]

The items are synthetic: 128 numbers each, around ten class centres. The indexes are built in
WORK_FOLDER, and a second run reuses them. dxm's time is that of the whole call, from a query's
features to the hits' ids, labels and metadata. Both sides are warmed up, and then timed in turns by
CPU time. One query's figure is the median of QUERIES different ones, and a batch's the best turn.

FAISS gets dxm's stored vectors as float32. For cosine it must find the same hits. It can't compute
ksrsm's score, so there it only times a scan of as many numbers, and hits are compared with those of
dxm's full ranking.
"""

import argparse
import time
import warnings
from pathlib import Path

import machine

# isort: split
import faiss
import numpy as np
import psutil
import pyarrow as pa

import dxm
from dxm._data import texts
from dxm._data.input_rows import InputRows, reader_of
from dxm._data.labels import as_labels
from dxm._store.dataset_writer import write_dataset
from dxm._store.store import open_store
from dxm._store.transaction import writing

WIDTH, CLASSES, TOP, BATCH = 128, 10, 10, 512
QUERIES, TURNS, CHECKED = 41, 3, 8
TRAINING_ROWS, BLOCK, YEARS = 1000, 1 << 14, 100
METHODS = {
    "cosine": dxm.Cosine(),
    # A small kernel map encodes a million rows in a minute, and gives vectors of the usual form.
    "ksrsm": dxm.KernelSRSM(rank=128, neighbours=16),
}
CENTRES = 0.4 * np.random.default_rng(0).normal(size=(CLASSES, WIDTH))


def pairs(n_rows, seed):
    """Images, texts and classes. Row i is of class i mod CLASSES."""
    rng = np.random.default_rng(seed)
    classes = np.arange(n_rows) % CLASSES
    shared, of_image, of_text = rng.standard_normal((3, n_rows, WIDTH), np.float32)
    subjects = CENTRES[classes].astype(np.float32) + shared
    return subjects + of_image, subjects + of_text, classes


def photographs(n_rows, seed):
    """Like the images of ``pairs``, for a third of the random numbers."""
    noise = np.random.default_rng(seed).standard_normal((n_rows, WIDTH), np.float32)
    return CENTRES.astype(np.float32)[np.arange(n_rows) % CLASSES] + 2**0.5 * noise


def collection(path, n_items):
    """Images with a label and a year, of which each has 1% of them."""
    if not (path / "zarr.json").exists():
        starts = range(0, n_items, BLOCK)
        blocks = (photographs(min(BLOCK, n_items - start), [2, start]) for start in starts)
        years = np.random.default_rng(3).integers(1900, 1900 + YEARS, n_items)
        source = InputRows(
            {"image": reader_of(blocks)},
            as_labels(np.arange(n_items) % BLOCK % CLASSES),
            texts.positions(n_items, "photo-"),
            metadata=pa.table({"year": years}),
        )
        with writing(path) as output:
            write_dataset(output, {"gallery": source}, synthetic=True)
    return dxm.open_dataset(path)


def built(folder, method, n_items):
    index = folder / f"{method}-{n_items}"
    if not (index / "zarr.json").exists() or not dxm.info(index)["complete"]:
        images, captions, classes = pairs(TRAINING_ROWS, 1)
        model = METHODS[method].fit({"image": images, "text": captions}, classes)
        model.save(folder / f"{method}-model", overwrite=True)
        items = collection(folder / f"items-{n_items}", n_items)
        dxm.index(folder / f"{method}-model", items, index, overwrite=True)
    return index


def peer_of(index):
    """FAISS's index of the same vectors, a view of its float32 matrix, and each item's year."""
    segments = open_store(index).manifest.segments
    width = segments[0].encodings["image"].vectors.shape[1]
    n_items = sum(len(segment.ids) for segment in segments)
    peer = faiss.IndexFlatIP(width)
    peer.codes.resize(4 * n_items * width)  # growing by steps would take twice the memory
    peer.codes.resize(0)
    for segment in segments:
        peer.add(segment.encodings["image"].vectors.read().astype(np.float32))
    matrix = faiss.rev_swig_ptr(peer.get_xb(), n_items * width).reshape(n_items, width)
    years = np.concatenate([segment.metadata[0].values.read() for segment in segments])
    return peer, matrix, years


def product(queries, matrix):
    """One float32 product, in tiles that stay in cache."""
    out = np.empty((len(queries), 2048), np.float32)
    for start in range(0, len(matrix), 2048):
        tile = matrix[start : start + 2048]
        np.matmul(queries, tile.T, out=out[:, : len(tile)])


def rows_of(results):
    return np.array([[hit["row"] for hit in answer["hits"]] for answer in results])


def compare(index, path, method, peer, matrix, where, kept):
    _, queries, _ = pairs(BATCH, 4)
    vectors = dxm.load_model(path).transform(queries, "text").astype(np.float32)
    options = None
    if where:
        bitmap = np.packbits(kept, bitorder="little")
        options = faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bitmap))

    def ours(part):
        return index.search(source="text", queries=queries[part], top=TOP, where=where).results

    def theirs(part):
        return peer.search(vectors[part], TOP, params=options)[1]

    singles = [slice(row, row + 1) for row in range(QUERIES)]
    ours(singles[0]), theirs(singles[0])
    turns = [(machine.timed(ours, one), machine.timed(theirs, one)) for one in singles]
    one_of_ours, one_of_theirs = np.median([[a[0], b[0]] for a, b in turns], axis=0)
    batches = [
        (machine.timed(ours, slice(None)), machine.timed(product, vectors, matrix))
        for _ in range(TURNS)
    ]
    batch, one_product = np.min([[a[0], b[0]] for a, b in batches], axis=0)

    found = rows_of([answer for (_, [answer]), _ in turns])
    assert np.array_equal(found, rows_of(batches[0][0][1][:QUERIES])), "a batch gives other hits"
    full = dxm.search(path, source="text", queries=queries[:CHECKED], top=TOP, where=where)
    assert np.array_equal(found[:CHECKED], rows_of(full.results)), "the full ranking differs"
    same = "-"
    if method == "cosine":
        agree = (found == np.vstack([rows for _, (_, rows) in turns])).all(axis=1)
        same = f"{agree.sum()} of {QUERIES}"
    return [
        f"{method}, {matrix.shape[1]} numbers",
        where or "none",
        f"{1e3 * one_of_ours:.1f}",
        f"{1e3 * one_of_theirs:.1f}",
        f"{one_of_theirs / one_of_ours:.1f}",
        same,
        f"{batch:.2f}",
        f"{batch / one_product:.2f}",
    ]


def measure(folder, method, n_items):
    path = built(folder, method, n_items)
    query = {"source": "text", "queries": pairs(1, 5)[1]}
    dxm.search(path, **query)
    once, _ = machine.timed(lambda: dxm.search(path, **query))
    peer, matrix, years = peer_of(path)
    before = psutil.Process().memory_info()
    with dxm.open_index(path, threads=1) as index:
        first, _ = machine.timed(lambda: index.search(**query))
        after = psutil.Process().memory_info()
        private = (after.rss - after.shared) - (before.rss - before.shared)
        print(
            f"{method}: dxm.search takes {once:.2f} s. An open index takes {first:.2f} s for its "
            f"first query, and {private / 1e9:.2f} GB beside the mapped files."
        )
        return [
            compare(index, path, method, peer, matrix, where, years == 1950)
            for where in (None, "year=1950")
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--method", action="append", choices=METHODS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", dxm.DxmWarning)
    faiss.omp_set_num_threads(1)
    machine.describe("faiss-cpu")
    started = time.perf_counter()
    methods = arguments.method or METHODS
    rows = [row for one in methods for row in measure(arguments.folder, one, arguments.items)]
    print(
        f"\n{arguments.items:,} synthetic items, top {TOP}, {time.perf_counter() - started:.0f} s"
    )
    header = ["method", "filter", "dxm, ms", "FAISS, ms", "× FAISS", "same hits"]
    machine.table([*header, f"batch of {BATCH}, s", "float32 products"], rows)


if __name__ == "__main__":
    main()
