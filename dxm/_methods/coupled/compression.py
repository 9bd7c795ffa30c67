"""Sorting the training rows into classes, and compressing the large classes exactly.

Eq. 4 doesn't change when a class's rows, all modalities side by side, are rotated. So they can be
replaced by any root of their Gram matrix, which has no more rows than there are features.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from scipy.linalg import lapack

from dxm._data.labels import Labels
from dxm._data.matrices import Matrix
from dxm._methods.coupled.shards import ClassShard
from dxm._methods.shared.scaling import Scaling
from dxm._models.training_set import TrainingSet
from dxm._runtime.rows import Slice, ranges, stored_values
from dxm._runtime.tasks import add_up, map_tasks
from dxm._store.arrays import CHUNK_ROWS, rows_per_chunk, write_rows
from dxm._store.store import Folder
from dxm._store.trees import StoredTree

MOST_SHARDS = 96
SPANS, SPAN_VALUES = 16, 1 << 24
CACHE_BYTES = 5 << 28  # workers keep the shards in memory if all of them fit in this


def shard_bytes(data: TrainingSet, compress: bool) -> np.ndarray:
    """For each class."""
    width, sizes = sum(data.widths.values()), data.labels.sizes
    return 8 * width * (np.minimum(sizes, width) if compress else sizes)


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
    shards = [
        ClassShard(
            {name: folder.tree(f"shard-{number}.{name}") for name in data.features},
            folder.tree(f"shard-{number}"),
            classes,
            weights[classes].tolist(),
            bool(costs.sum() <= CACHE_BYTES),
        )
        for number, classes in enumerate(group_classes(costs))
    ]
    missing = [shard for shard in shards if not shard.bounds.exists()]
    if missing:
        longest = sum(data.widths.values()) if compress else len(data)
        row_values = sum(map(stored_values, data.features.values())) / len(data.used)
        step = (
            int(min(len(data.used) / SPANS, SPAN_VALUES / max(row_values, 1)) // CHUNK_ROWS + 1)
            * CHUNK_ROWS
        )
        blocks = data.blocks(step=step)
        spans = [(folder / "spans").tree(str(number)) for number in range(len(blocks))]
        tasks = [
            (span, scalings, longest, *block)
            for span, block in zip(spans, blocks, strict=True)
            if not span.exists()
        ]
        list(map_tasks("compress-chunks", _sort_span, tasks, done=len(spans) - len(tasks)))
        list(
            map_tasks(
                "compress-classes", _write_shard, [(s, spans, scalings, longest) for s in missing]
            )
        )
        (folder / "spans").delete()
    return shards


def _scaled(
    raw: dict[str, Matrix], weights: np.ndarray, scalings: dict[str, Scaling]
) -> np.ndarray:
    return np.hstack([scalings[m](raw[m]) for m in scalings]) * weights[:, None]


def _sort_span(
    span: StoredTree, scalings: dict[str, Scaling], longest: int, labels: Labels, *slices: Slice
) -> None:
    """Store a span's rows by class: as they are, or as their Gram matrix if they are many."""
    raw = {part.name: part.read() for part in slices}
    weights, by_class = labels.counts**-0.5, labels.matrix.tocsc()  # k labels: 1/√k in each
    grams, kept, bounds = {}, [], [0]
    for label in range(len(labels.classes)):
        members = by_class.indices[by_class.indptr[label] : by_class.indptr[label + 1]]
        if len(members) > longest:
            parts = (members[a:b] for a, b in ranges(len(members), 2 * CHUNK_ROWS))
            scaled = (
                _scaled({m: x[part] for m, x in raw.items()}, weights[part], scalings)
                for part in parts
            )
            gram = np.triu(sum(block.T @ block for block in scaled))
            grams[str(label)] = StoredTree(span.files, f"{span.path}.gram-{label}").save(gram)
            members = members[:0]
        kept.append(members)
        bounds.append(bounds[-1] + len(members))
    order = np.concatenate(kept)

    def sorted_rows(name: str, matrix: Matrix) -> Any:
        step = rows_per_chunk(4 * matrix.shape[1])
        blocks = (matrix[order[a:b]] for a, b in ranges(len(order), step) or [(0, 0)])
        return write_rows(span.files, f"{span.path}/{name}", blocks, step)

    rows = {m: sorted_rows(m, matrix) for m, matrix in raw.items()}
    span.save({"grams": grams, "bounds": bounds, "rows": rows, "row.weights": weights[order]})


def _pieces(
    label: int, outlines: list[dict[str, Any]], scalings: dict[str, Scaling]
) -> Iterator[np.ndarray]:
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
    root = np.triu(factor)[: max(rank, 1), np.argsort(pivots)] * (rank > 0)
    return np.asarray(np.linalg.qr(root, mode="r"))


def _write_shard(
    shard: ClassShard, spans: list[StoredTree], scalings: dict[str, Scaling], longest: int
) -> None:
    outlines, blocks = [span.outline() for span in spans], []
    for label in shard.classes:
        grams = [o["grams"][str(label)] for o in outlines if str(label) in o["grams"]]
        plain = sum(o["bounds"][label + 1] - o["bounds"][label] for o in outlines)
        pieces = _pieces(label, outlines, scalings)
        if grams or plain > longest:
            terms = chain((gram.load() for gram in grams), (piece.T @ piece for piece in pieces))
            blocks.append(gram_root(add_up(terms)))
        else:
            blocks.append(np.concatenate(list(pieces)))
    edges = np.cumsum([len(scaling.mean) for scaling in scalings.values()])[:-1]
    for modality, rows in zip(scalings, np.hsplit(np.concatenate(blocks), edges), strict=True):
        shard.trees[modality].save(rows)
    shard.bounds.save(np.cumsum([0, *map(len, blocks)]).tolist())
