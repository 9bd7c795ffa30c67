"""Ranking a gallery that no worker holds. It is read from the store, a tile at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from dxm._data.absent_rows import spread
from dxm._data.directions import Direction
from dxm._data.groups import DistinctRows
from dxm._estimator.gallery import Gallery, Hits, InMemoryGallery, grid_of
from dxm._evaluation.model_handles import ModelHandle
from dxm._metrics.counting import (
    ByRelevance,
    QueryBatch,
    RelevantScores,
    ScoreBlock,
    Thresholds,
    add_counts,
)
from dxm._metrics.grid import ScoreGrid, best_items
from dxm._metrics.names import Metric
from dxm._runtime.rows import ranges
from dxm._runtime.tasks import count_workers, map_tasks, run_task
from dxm._store.arrays import LazyRows, StoredArray
from dxm._store.row_table import RowTable

BLOCK_SCORES = 1 << 23
BLOCK_ROWS = 1 << 18
#: A batch of queries is read against the whole gallery together.
BATCH_QUERIES, BATCH_RELEVANT = 1024, 1 << 24
#: Each part of the gallery sends back counts for all relevant items, which limits the parts.
SENT_RELEVANT = 1 << 26
SAMPLED_PLACES, SAMPLED_ROWS = 32, 128

#: The first row and the end of what one task reads.
Part = tuple[int, int]


@dataclass(frozen=True, eq=False)
class SpreadVectors(LazyRows):
    """The vectors of some of a table's rows, read at those rows' positions. Others are zeros."""

    #: (len(rows), width).
    values: np.ndarray | StoredArray
    #: Ascending.
    rows: np.ndarray
    n_rows: int
    chunk_rows: int

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (self.n_rows, self.values.shape[1])

    @property
    def n_chunks(self) -> int:
        return math.ceil(self.n_rows / self.chunk_rows)

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        stop = self.n_rows if stop is None else min(stop, self.n_rows)
        first, last = self.rows.searchsorted([start, stop]).tolist()
        values = self.values[first:last]
        if len(values) == stop - start:
            return values
        return spread(values, self.rows[first:last] - start, stop - start)

    def _gather(self, chosen: np.ndarray) -> np.ndarray:
        """All the rows that have vectors are asked for when a gallery is loaded. Spare a copy."""
        return self.values[:] if np.array_equal(chosen, self.rows) else super()._gather(chosen)


#: (n_rows, width): a vector for each row of a table, read in tiles of ``chunk_rows``.
Vectors: TypeAlias = StoredArray | SpreadVectors


@dataclass(frozen=True)
class GalleryStatistics:
    """What must be known of a whole gallery before it is read in parts."""

    n_items: int
    #: (n_classes,): the items that have each label.
    class_sizes: np.ndarray
    #: The most items that one group has in a block.
    most_pairs: int
    grid: ScoreGrid

    def most_relevant(self, queries: DistinctRows) -> np.ndarray:
        """(n_queries,): an estimate from above of each query's relevant items and pairs."""
        by_class = queries.labels.matrix @ self.class_sizes
        return np.minimum(by_class, self.n_items) + self.most_pairs


@dataclass(frozen=True)
class StreamedGallery(Gallery):
    """For a score that depends on the query and the item alone. Positions are the table's rows.

    Called in a task, it does all the work there. Otherwise the workers share out the gallery.
    """

    model: ModelHandle
    direction: Direction
    metrics: tuple[Metric, ...]
    vectors: Vectors
    table: RowTable
    stage: str

    def statistics(self) -> GalleryStatistics:
        return run_task(self.stage, self.model.cached, self, self._statistics)

    @property
    def has_labelled_items(self) -> bool:
        return bool(self.statistics().class_sizes.any())

    def _statistics(self) -> GalleryStatistics:
        n_items, most_pairs = 0, 1
        class_sizes = np.zeros(self.table.labels.shape[1], np.int64)
        for start, stop in ranges(len(self.vectors), BLOCK_ROWS):
            items = self._items(start, stop)
            n_items += len(items)
            class_sizes += items.labels.sizes
            if self.table.groups is not None:
                most_pairs = max(most_pairs, np.bincount(items.groups).max(initial=0))
        return GalleryStatistics(n_items, class_sizes, most_pairs, grid_of(self.model.method))

    def _most_parts(self, queries: DistinctRows) -> int:
        n_relevant = min(self.statistics().most_relevant(queries).sum(), BATCH_RELEVANT)
        return int(SENT_RELEVANT // max(n_relevant, 1))

    def is_worth_sharing_out(self, queries: DistinctRows, n_blocks: int) -> bool:
        """The other way gives each block of queries a task, which reads the whole gallery."""
        n_workers = count_workers()
        n_batches = len(list(_batches(self.statistics().most_relevant(queries))))
        leaves_workers_idle = n_blocks < n_workers
        reads_too_often = n_blocks >= 2 * n_batches
        has_enough_parts = self._most_parts(queries) >= min(n_workers, n_blocks)
        return has_enough_parts and (leaves_workers_idle or reads_too_often)

    def evaluate(self, vectors: np.ndarray, queries: DistinctRows) -> np.ndarray:
        """A row of metric values for each query."""
        statistics = self.statistics()
        parts = self._parts(self._most_parts(queries))
        rows: list[np.ndarray] = []
        for some in _batches(statistics.most_relevant(queries)):
            batch = QueryBatch.of(queries[some], self.metrics)
            rows += self._evaluate(vectors[some], batch, statistics, parts)
        return np.concatenate(rows)

    def _evaluate(
        self,
        vectors: np.ndarray,
        batch: QueryBatch,
        statistics: GalleryStatistics,
        parts: list[Part],
    ) -> Iterator[np.ndarray]:
        in_parts = partial(map_tasks, self.stage, tasks=parts, small_results=False)
        found = in_parts(self._first_pass, shared=(vectors, batch))
        thresholds = Thresholds.of(RelevantScores.joined(found, len(vectors)), statistics.grid)
        counts = add_counts(in_parts(self._second_pass, shared=(vectors, batch, thresholds)))
        return thresholds.metric_values(counts, batch, self.metrics, statistics.n_items)

    def _first_pass(self, vectors: np.ndarray, batch: QueryBatch, *part: int) -> RelevantScores:
        found = (RelevantScores.of(block, batch) for block in self._score_blocks(vectors, *part))
        return RelevantScores.joined(found, len(vectors))

    def _second_pass(
        self, vectors: np.ndarray, batch: QueryBatch, thresholds: Thresholds, *part: int
    ) -> list[ByRelevance]:
        return thresholds.count(self._score_blocks(vectors, *part), batch)

    def top(self, queries: np.ndarray, count: int) -> Hits:
        """To spare a pass, the scores aren't rounded."""
        parts = self._parts(len(self.vectors))
        found = map_tasks("examples", self._top, parts, shared=(queries, count), quiet=True)
        return _merged(list(found), len(queries), count)

    def _top(self, vectors: np.ndarray, count: int, *part: int) -> Hits:
        found = []
        for items, scores in self._score_blocks(vectors, *part):
            places, best = best_items(scores, count)
            found.append((items.rows[places], best))
        return _merged(found, len(vectors), count)

    def sample(self) -> InMemoryGallery:
        """Some thousand items from all over."""
        places = ranges(len(self.vectors), math.ceil(len(self.vectors) / SAMPLED_PLACES))
        rows = [self._items(*place).rows[:SAMPLED_ROWS].copy() for place in places]
        return self._gallery_of(self.vectors[np.concatenate(rows)])

    def _items(self, start: int, stop: int) -> DistinctRows:
        return self.model.distinct(self.table, self.direction.target, start, stop)

    def _gallery_of(self, vectors: np.ndarray) -> InMemoryGallery:
        return InMemoryGallery.of(self.model.method, vectors, *self.direction)

    def _in_tiles(self, n_rows: int) -> int:
        """Rounded up to whole stored chunks, so that blocks and parts change no score."""
        return math.ceil(n_rows / self.vectors.chunk_rows) * self.vectors.chunk_rows

    def _parts(self, most: int) -> list[Part]:
        n_parts = min(count_workers(), most)
        return ranges(len(self.vectors), self._in_tiles(math.ceil(len(self.vectors) / n_parts)))

    def _score_blocks(self, queries: np.ndarray, first: int, last: int) -> Iterator[ScoreBlock]:
        """The scores of a part of the gallery. Each block's overwrite those of the one before."""
        step = self._in_tiles(min(BLOCK_SCORES // len(queries), BLOCK_ROWS, last - first))
        buffer = np.empty((len(queries), step))
        for start in range(first, last, step):
            stop = min(start + step, last)
            items = self._items(start, stop)
            for tile in range(start, stop, self.vectors.chunk_rows):
                end = min(tile + self.vectors.chunk_rows, stop)
                places = slice(*items.rows.searchsorted([tile, end]))
                if len(rows := items.rows[places]):
                    vectors = self.vectors.read(tile, end)
                    vectors = vectors if len(rows) == len(vectors) else vectors[rows - tile]
                    buffer[:, places] = self._gallery_of(vectors).scorer(queries)
            if len(items):
                yield ScoreBlock(items, buffer[:, : len(items)])


def _batches(n_relevant: np.ndarray) -> Iterator[slice]:
    """Runs of queries whose relevant items fit in memory. Each has one query at least."""
    start = 0
    while start < len(n_relevant):
        held = np.cumsum(n_relevant[start : start + BATCH_QUERIES])
        stop = start + max(int(held.searchsorted(BATCH_RELEVANT, "right")), 1)
        yield slice(start, stop)
        start = stop


def _merged(found: list[Hits], n_queries: int, count: int) -> Hits:
    """The best of the hits of parts that are in the gallery's order, so that ties go by row."""
    nothing = (np.empty((n_queries, 0), int), np.empty((n_queries, 0)))
    rows, scores = (np.hstack(parts) for parts in zip(nothing, *found, strict=True))
    places, best = best_items(scores, count)
    return np.take_along_axis(rows, places, axis=1), best
