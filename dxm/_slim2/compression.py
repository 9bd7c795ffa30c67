"""Sorting the training rows into classes, and compressing the large classes exactly.

Eq. 4 doesn't change when a class's rows, all modalities side by side, are rotated. So they can be
replaced by any root of their Gram matrix, which has no more rows than there are features.

================  ===================================================================
compress-chunks   A task sorts a *span* of the training rows by class.
compress-pieces   A task makes the Gram matrix of a large class's rows in some spans.
compress-classes  A task collects a shard's classes, and takes their roots.
================  ===================================================================
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy.linalg import lapack

from dxm._data.labels import Labels
from dxm._data.matrices import Matrix, stack
from dxm._estimator.training_set import TrainingSet, read_by_modality
from dxm._methods.scaling import Scaling
from dxm._runtime.rows import Slice, ranges
from dxm._runtime.tasks import map_tasks
from dxm._slim2.tasks import ClassShard, sum_of, uncompressed
from dxm._store.arrays import CHUNK_ROWS, LazyRows, rows_per_chunk, write_rows
from dxm._store.at_once import at_once
from dxm._store.store import Folder
from dxm._store.trees import StoredTree, existing

T = TypeVar("T")

SHARDS_WANTED = 64
SHARD_BYTES = 16 << 20  # a smaller shard is little more work than its task and its requests
CLASS_BYTES = 1 << 20  # rows that are as much work as a class's group lasso
PIECE_BYTES = 32 << 20  # below this, a class's pieces cost more than sharing them out saves
PIECES_WANTED = 128
SPANS = 32
SHORTEST_SPAN = 4 * CHUNK_ROWS
SPAN_VALUES = 1 << 24
COLLECTED_VALUES = 1 << 23
CACHE_BYTES = 5 << 28  # workers keep the shards in memory if all of them fit in this
WEIGHTS = "row.weights"  # no modality has this name


def _longest(data: TrainingSet, compress: bool) -> int:
    """A class with more rows than this is compressed."""
    return sum(data.widths.values()) if compress else len(data)


def _class_bytes(data: TrainingSet, compress: bool, n_atoms: int = 0) -> np.ndarray:
    """For each class's rows in its shard, and for their codes."""
    n_rows = np.minimum(data.labels.sizes, _longest(data, compress))
    return 8 * (sum(data.widths.values()) + n_atoms) * n_rows


def _cached_bytes(data: TrainingSet, compress: bool) -> int:
    total = int(_class_bytes(data, compress).sum())
    return total if total <= CACHE_BYTES else 0


def memory(data: TrainingSet, compress: bool, n_atoms: int) -> int:
    """A worker's bytes for the shards that it keeps, and for the work on one."""
    costs = _class_bytes(data, compress, n_atoms)
    largest = max(costs[group].sum() for group in _group_classes(costs))
    return int(_cached_bytes(data, compress) + 6 * largest)


def _in_runs(items: Sequence[T], sizes: Sequence[float], most: float) -> list[list[T]]:
    """Neighbours together, as long as their sizes add up to ``most`` or less."""
    runs: list[list[T]] = []
    total = math.inf
    for item, size in zip(items, sizes, strict=True):
        if total + size > most:
            runs.append([])
            total = 0
        runs[-1].append(item)
        total += size
    return runs


def _group_classes(costs: np.ndarray) -> list[list[int]]:
    """A shard for each large class. Small neighbours share one."""
    present = np.flatnonzero(costs)
    work = costs[present] + CLASS_BYTES
    return _in_runs(present.tolist(), work.tolist(), max(work.sum() / SHARDS_WANTED, SHARD_BYTES))


def class_shards(
    data: TrainingSet, weights: np.ndarray, compress: bool, n_atoms: int, folder: Folder
) -> list[ClassShard]:
    """Their plan, which follows from the labels and the widths alone."""
    costs = _class_bytes(data, compress, n_atoms)
    cached = _cached_bytes(data, compress) > 0
    piece_bytes = max(costs.sum() / PIECES_WANTED, PIECE_BYTES)
    return [
        ClassShard(
            tree=folder.tree(f"shard-{number}"),
            classes=classes,
            weights=weights[classes].tolist(),
            cached=cached,
            n_pieces=math.ceil(costs[classes[0]] / piece_bytes) if len(classes) == 1 else 1,
        )
        for number, classes in enumerate(_group_classes(costs))
    ]


@dataclass(frozen=True)
class _Span:
    """Some training rows, sorted by class."""

    #: Each modality's raw rows, and under ``WEIGHTS`` what each row counts for in its class.
    columns: dict[str, LazyRows]
    #: Where each class begins among those.
    bounds: list[int]
    #: By a class's number as text, the Gram matrix that stands for its rows if they were many.
    grams: dict[str, StoredTree]

    def n_rows(self, label: int) -> int:
        return self.bounds[label + 1] - self.bounds[label]

    def read(self, labels: list[int]) -> list[dict[str, Matrix]]:
        """Each class's columns. Neighbours share chunks, so they are read together."""
        rows = np.concatenate([np.arange(*self.bounds[label : label + 2]) for label in labels])
        values = at_once(lambda column: column[rows], self.columns.values())
        stops = np.cumsum([self.n_rows(label) for label in labels])
        return [
            {name: one[start:stop] for name, one in zip(self.columns, values, strict=True)}
            for start, stop in zip([0, *stops], stops, strict=False)
        ]


@dataclass(frozen=True)
class _Sorted:
    """All training rows, in spans. Every task that collects a class gets this."""

    spans: list[_Span]
    scalings: dict[str, Scaling]
    longest: int

    @property
    def widths(self) -> list[int]:
        return [len(scaling.mean) for scaling in self.scalings.values()]

    @property
    def most_rows(self) -> int:
        """How many rows a task collects at a time. Fewer wouldn't be worth a Gram matrix."""
        width = sum(self.widths)
        return max(4 * width, COLLECTED_VALUES // width)

    def sizes(self, label: int) -> list[int]:
        """The class's rows in each span. A Gram matrix is as much to read as ``longest`` rows."""
        return [self.longest if str(label) in s.grams else s.n_rows(label) for s in self.spans]

    def collect(self, labels: list[int]) -> Iterator[np.ndarray]:
        """Each class's scaled rows, or if they are many, the root of their Gram matrix."""
        for label, raw in zip(labels, _read_classes(labels, self.spans), strict=True):
            grams = _grams_of(label, self.spans)
            if grams or len(raw[WEIGHTS]) > self.longest:
                yield gram_root(self.gram(raw, grams))
            else:
                yield _scaled(raw, slice(None), self.scalings)

    def gram(self, raw: dict[str, Matrix], others: list[StoredTree]) -> np.ndarray:
        gram = _gram(raw, np.arange(len(raw[WEIGHTS])), self.scalings)
        return gram + sum_of(others) if others else gram


def _read_classes(labels: list[int], spans: list[_Span]) -> Iterator[dict[str, Matrix]]:
    by_span = at_once(lambda span: span.read(labels), spans)
    for parts in zip(*by_span, strict=True):
        yield {name: stack([part[name] for part in parts]) for name in parts[0]}


def _grams_of(label: int, spans: list[_Span]) -> list[StoredTree]:
    return [span.grams[str(label)] for span in spans if str(label) in span.grams]


def write_shards(
    shards: list[ClassShard],
    data: TrainingSet,
    scalings: dict[str, Scaling],
    compress: bool,
    folder: Folder,
) -> None:
    """Those that an earlier attempt didn't write. ``folder`` is for the steps on the way."""
    written = existing([shard.tree for shard in shards])
    missing = [shard for shard in shards if shard.tree not in written]
    if not missing:
        return
    longest = _longest(data, compress)
    rows = _Sorted(_sort_spans(data, scalings, longest, folder), scalings, longest)
    labels = [label for shard in missing for label in shard.classes]
    pieces = _sum_large_classes(rows, labels, folder) if compress else {}
    tasks = [(shard, {c: pieces[c] for c in shard.classes if c in pieces}) for shard in missing]
    list(map_tasks("compress-classes", _write_shard, tasks, shared=(rows,), done=len(written)))
    folder.delete()


def _span_rows(data: TrainingSet) -> int:
    """Whole chunks: few enough to share out the work, and to fit in a worker's memory."""
    row_values = sum(data.row_values.values())
    wanted = min(max(len(data.used) / SPANS, SHORTEST_SPAN), SPAN_VALUES / max(row_values, 1))
    return math.ceil(wanted / CHUNK_ROWS) * CHUNK_ROWS


def _sort_spans(
    data: TrainingSet, scalings: dict[str, Scaling], longest: int, folder: Folder
) -> list[_Span]:
    """Cut the rows into spans, and sort those that ``folder`` lacks."""
    blocks = data.blocks(step=_span_rows(data))
    trees = [folder.tree(str(number)) for number in range(len(blocks))]
    written = existing(trees)
    tasks = [
        (tree, *block) for tree, block in zip(trees, blocks, strict=True) if tree not in written
    ]
    shared = (scalings, longest)
    list(map_tasks("compress-chunks", _sort_span, tasks, shared=shared, done=len(written)))
    return [_Span(**outline) for outline in at_once(StoredTree.outline, trees)]


def _sort_span(
    scalings: dict[str, Scaling], longest: int, out: StoredTree, labels: Labels, *slices: Slice
) -> None:
    """Store a span's rows by class: as they are, or as their Gram matrix if they are many."""
    raw = read_by_modality(*slices)
    raw[WEIGHTS] = labels.counts**-0.5  # a row with k labels has 1/√k in each class
    by_class = labels.matrix.tocsc()
    grams = {}
    kept = []
    bounds = [0]
    for label in range(len(labels.classes)):
        members = by_class.indices[by_class.indptr[label] : by_class.indptr[label + 1]]
        if len(members) > longest:
            tree = StoredTree(out.files, f"{out.path}.gram-{label}")
            grams[str(label)] = tree.save(uncompressed(_gram(raw, members, scalings), tree))
            members = members[:0]  # the Gram matrix stands for them
        kept.append(members)
        bounds.append(bounds[-1] + len(members))
    order = np.concatenate(kept)

    def write_in_order(name: str) -> LazyRows:
        step = rows_per_chunk(4 * math.prod(raw[name].shape[1:]))
        cuts = ranges(len(order), step) or [(0, 0)]  # an empty array needs a block too
        blocks = (raw[name][order[start:stop]] for start, stop in cuts)
        return write_rows(out.files, f"{out.path}/{name}", blocks, step)

    columns = dict(zip(raw, at_once(write_in_order, raw), strict=True))
    out.save({"columns": columns, "bounds": bounds, "grams": grams})


def _scaled(
    raw: dict[str, Matrix], rows: np.ndarray | slice, scalings: dict[str, Scaling]
) -> np.ndarray:
    side_by_side = np.hstack([scaling(raw[m][rows]) for m, scaling in scalings.items()])
    return side_by_side * raw[WEIGHTS][rows, None]


def _gram(raw: dict[str, Matrix], members: np.ndarray, scalings: dict[str, Scaling]) -> np.ndarray:
    """The Gram matrix of the rows ``members``, which are scaled a few at a time."""
    width = sum(raw[modality].shape[1] for modality in scalings)
    gram = np.zeros((width, width))
    for start, stop in ranges(len(members), 2 * CHUNK_ROWS):
        block = _scaled(raw, members[start:stop], scalings)
        gram += block.T @ block
    return gram


def _sum_large_classes(
    rows: _Sorted, labels: list[int], folder: Folder
) -> dict[int, list[StoredTree]]:
    """For each class that is too large for one task, the Gram matrices of its pieces."""
    pieces: dict[int, list[StoredTree]] = {}
    tasks = []
    for label in labels:
        runs = _in_runs(range(len(rows.spans)), rows.sizes(label), rows.most_rows)
        if len(runs) > 1:
            pieces[label] = [folder.tree(f"class-{label}.{run[0]}") for run in runs]
            tasks += [(tree, label, run) for tree, run in zip(pieces[label], runs, strict=True)]
    written = existing([tree for tree, _, _ in tasks])
    tasks = [task for task in tasks if task[0] not in written]
    list(map_tasks("compress-pieces", _write_piece, tasks, shared=(rows,), done=len(written)))
    return pieces


def _write_piece(rows: _Sorted, out: StoredTree, label: int, numbers: list[int]) -> None:
    spans = [rows.spans[number] for number in numbers]
    [raw] = _read_classes([label], spans)
    out.save(uncompressed(rows.gram(raw, _grams_of(label, spans)), out))


def gram_root(gram: np.ndarray) -> np.ndarray:
    """R with RᵀR = G. It has a row for each dimension that G spans.

    R is made triangular, so the first modality is zero in all but as many rows as it has features.
    """
    factor, pivots, rank, _ = lapack.dpstrf(gram)
    if rank == 0:
        return np.zeros((1, len(gram)))
    root = np.triu(factor)[:rank, np.argsort(pivots)]
    return np.asarray(np.linalg.qr(root, mode="r"))


def _write_shard(rows: _Sorted, shard: ClassShard, pieces: dict[int, list[StoredTree]]) -> None:
    """``pieces`` has the Gram matrices of those of its classes that were summed in pieces."""
    by_class = {label: gram_root(sum_of(trees)) for label, trees in pieces.items()}
    others = [label for label in shard.classes if label not in pieces]
    sizes = [sum(rows.sizes(label)) for label in others]
    for labels in _in_runs(others, sizes, rows.most_rows):
        by_class.update(zip(labels, rows.collect(labels), strict=True))
    blocks = [by_class[label] for label in shard.classes]
    by_modality = np.hsplit(np.concatenate(blocks), np.cumsum(rows.widths)[:-1])
    bounds = np.cumsum([0, *map(len, blocks)])
    shard.save(dict(zip(rows.scalings, by_modality, strict=True)), bounds.tolist())
