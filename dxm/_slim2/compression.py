"""Sorting the training rows into classes, and compressing the large classes exactly.

Eq. 4 doesn't change when a class's rows, all modalities side by side, are rotated. So they can be
replaced by any root of their Gram matrix, which has no more rows than there are features.
"""

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from scipy.linalg import lapack

from dxm._data.labels import Labels
from dxm._data.matrices import Matrix
from dxm._estimator.training_set import TrainingSet
from dxm._methods.scaling import Scaling
from dxm._runtime.rows import Slice, ranges, stored_values
from dxm._runtime.tasks import add_up, map_tasks
from dxm._slim2.tasks import ClassShard
from dxm._store.arrays import CHUNK_ROWS, StoredArray, StoredSparse, rows_per_chunk, write_rows
from dxm._store.store import Folder
from dxm._store.trees import StoredTree

MOST_SHARDS = 96
PIECE_BYTES = 8 << 20  # a smaller piece is less work than its task
PIECES_WANTED = 128
SPANS = 16
SPAN_VALUES = 1 << 24
CACHE_BYTES = 5 << 28  # workers keep the shards in memory if all of them fit in this


def shard_bytes(data: TrainingSet, compress: bool) -> np.ndarray:
    """For each class."""
    width = sum(data.widths.values())
    n_rows = data.labels.sizes
    if compress:
        n_rows = np.minimum(n_rows, width)
    return 8 * width * n_rows


def group_classes(costs: np.ndarray) -> list[list[int]]:
    """A shard for each class; where there are very many, neighbours share one."""
    present = np.flatnonzero(costs)
    if len(present) <= MOST_SHARDS:
        return [[int(c)] for c in present]
    work = np.cumsum(costs[present] + costs[present].mean())
    numbers = np.ceil(work / work[-1] * MOST_SHARDS)
    return [present[numbers == number].tolist() for number in np.unique(numbers)]


def class_shards(
    data: TrainingSet,
    scalings: dict[str, Scaling],
    weights: np.ndarray,
    compress: bool,
    folder: Folder,
) -> list[ClassShard]:
    """Write the shards that ``folder`` lacks: a pass over the rows, then a task a shard."""
    costs = shard_bytes(data, compress)
    cached = bool(costs.sum() <= CACHE_BYTES)
    piece_bytes = max(costs.sum() / PIECES_WANTED, PIECE_BYTES)
    shards = [
        ClassShard(
            trees={name: folder.tree(f"shard-{number}.{name}") for name in data.features},
            bounds=folder.tree(f"shard-{number}"),
            classes=classes,
            weights=weights[classes].tolist(),
            cached=cached,
            n_pieces=math.ceil(costs[classes[0]] / piece_bytes) if len(classes) == 1 else 1,
        )
        for number, classes in enumerate(group_classes(costs))
    ]
    missing = [shard for shard in shards if not shard.bounds.exists()]
    if missing:
        # A class with more rows than this is compressed.
        longest = sum(data.widths.values()) if compress else len(data)
        spans = _sort_spans(data, scalings, longest, folder / "spans")
        tasks = [(shard, spans, scalings, longest) for shard in missing]
        list(map_tasks("compress-classes", _write_shard, tasks))
        (folder / "spans").delete()
    return shards


def _span_rows(data: TrainingSet) -> int:
    """Whole chunks: few enough to share out the work, and to fit in a worker's memory."""
    n_rows = len(data.used)
    row_values = sum(map(stored_values, data.features.values())) / n_rows
    wanted = min(n_rows / SPANS, SPAN_VALUES / max(row_values, 1))
    n_chunks = int(wanted // CHUNK_ROWS) + 1
    return n_chunks * CHUNK_ROWS


def _sort_spans(
    data: TrainingSet, scalings: dict[str, Scaling], longest: int, folder: Folder
) -> list[StoredTree]:
    """Cut the rows into spans, and sort those that ``folder`` lacks."""
    blocks = data.blocks(step=_span_rows(data))
    spans = [folder.tree(str(number)) for number in range(len(blocks))]
    tasks = [
        (span, scalings, longest, *block)
        for span, block in zip(spans, blocks, strict=True)
        if not span.exists()
    ]
    list(map_tasks("compress-chunks", _sort_span, tasks, done=len(spans) - len(tasks)))
    return spans


def _scaled(
    raw: dict[str, Matrix], weights: np.ndarray, scalings: dict[str, Scaling]
) -> np.ndarray:
    return np.hstack([scalings[m](raw[m]) for m in scalings]) * weights[:, None]


def _sort_span(
    span: StoredTree, scalings: dict[str, Scaling], longest: int, labels: Labels, *slices: Slice
) -> None:
    """Store a span's rows by class: as they are, or as their Gram matrix if they are many."""
    raw = {part.name: part.read() for part in slices}
    weights = labels.counts**-0.5  # a row with k labels has 1/√k in each class
    by_class = labels.matrix.tocsc()
    grams = {}
    kept = []
    bounds = [0]
    for label in range(len(labels.classes)):
        members = by_class.indices[by_class.indptr[label] : by_class.indptr[label + 1]]
        if len(members) > longest:
            tree = StoredTree(span.files, f"{span.path}.gram-{label}")
            grams[str(label)] = tree.save(_upper_gram(raw, members, weights, scalings))
            members = members[:0]  # the Gram matrix stands for them
        kept.append(members)
        bounds.append(bounds[-1] + len(members))
    order = np.concatenate(kept)
    rows = {m: _write_in_order(span, m, matrix, order) for m, matrix in raw.items()}
    span.save({"grams": grams, "bounds": bounds, "rows": rows, "row.weights": weights[order]})


def _upper_gram(
    raw: dict[str, Matrix], members: np.ndarray, weights: np.ndarray, scalings: dict[str, Scaling]
) -> np.ndarray:
    """The upper triangle of the Gram matrix of ``members``, scaled a few rows at a time."""
    width = sum(matrix.shape[1] for matrix in raw.values())
    gram = np.zeros((width, width))
    for start, stop in ranges(len(members), 2 * CHUNK_ROWS):
        part = members[start:stop]
        block = _scaled({m: matrix[part] for m, matrix in raw.items()}, weights[part], scalings)
        gram += block.T @ block
    return np.triu(gram)


def _write_in_order(
    span: StoredTree, modality: str, matrix: Matrix, order: np.ndarray
) -> StoredArray | StoredSparse:
    step = rows_per_chunk(4 * matrix.shape[1])
    bounds = ranges(len(order), step) or [(0, 0)]  # an empty array needs a block too
    blocks = (matrix[order[start:stop]] for start, stop in bounds)
    return write_rows(span.files, f"{span.path}/{modality}", blocks, step)


def _pieces(
    label: int, outlines: list[dict[str, Any]], scalings: dict[str, Scaling]
) -> Iterator[np.ndarray]:
    """The scaled rows of a class that each span kept as they were."""
    for outline in outlines:
        part = slice(*outline["bounds"][label : label + 2])
        if part.stop > part.start:
            raw = {m: rows[part] for m, rows in outline["rows"].items()}
            yield _scaled(raw, outline["row.weights"][part], scalings)


def gram_root(gram: np.ndarray) -> np.ndarray:
    """R with RᵀR = G, from G's upper triangle. It has a row for each dimension that G spans.

    R is made triangular, so the first modality is zero in all but as many rows as it has features.
    """
    factor, pivots, rank, _ = lapack.dpstrf(gram)
    if rank == 0:
        return np.zeros((1, len(gram)))
    root = np.triu(factor)[:rank, np.argsort(pivots)]
    return np.asarray(np.linalg.qr(root, mode="r"))


def _class_rows(
    label: int, outlines: list[dict[str, Any]], scalings: dict[str, Scaling], longest: int
) -> np.ndarray:
    """A class's rows from all spans, or the root of their Gram matrix if they are many."""
    grams = []
    n_plain = 0
    for outline in outlines:
        if str(label) in outline["grams"]:
            grams.append(outline["grams"][str(label)])
        n_plain += outline["bounds"][label + 1] - outline["bounds"][label]
    pieces = _pieces(label, outlines, scalings)
    if not grams and n_plain <= longest:
        return np.concatenate(list(pieces))
    stored = (gram.load() for gram in grams)
    computed = (piece.T @ piece for piece in pieces)
    return gram_root(add_up(chain(stored, computed)))


def _write_shard(
    shard: ClassShard, spans: list[StoredTree], scalings: dict[str, Scaling], longest: int
) -> None:
    outlines = [span.outline() for span in spans]
    blocks = [_class_rows(label, outlines, scalings, longest) for label in shard.classes]
    edges = np.cumsum([len(scaling.mean) for scaling in scalings.values()])[:-1]
    by_modality = np.hsplit(np.concatenate(blocks), edges)
    for modality, rows in zip(scalings, by_modality, strict=True):
        shard.trees[modality].save(rows)
    bounds = np.cumsum([0, *map(len, blocks)])
    shard.bounds.save(bounds.tolist())
