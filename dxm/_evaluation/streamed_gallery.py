"""Ranking a gallery that no worker holds. It is read from the store, a tile at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dxm._data.groups import Distinct
from dxm._estimator.gallery import InMemoryGallery, grid_of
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
from dxm._plugins.stored_model import StoredModel
from dxm._runtime.rows import ranges
from dxm._runtime.tasks import count_workers, map_tasks
from dxm._store.arrays import StoredArray
from dxm._store.row_table import RowTable
from dxm._store.trees import load_once

BLOCK_SCORES = 1 << 23
BLOCK_ROWS = 1 << 18
#: A batch of queries is read against the whole gallery together.
BATCH_QUERIES, BATCH_RELEVANT = 1024, 1 << 24
#: Each part of the gallery sends back counts for all relevant items, which limits the parts.
SENT_RELEVANT = 1 << 26
SAMPLED_PLACES, SAMPLED_ROWS = 32, 128

Part = tuple[int, int]


@dataclass(frozen=True)
class GalleryStatistics:
    n_items: int
    class_sizes: np.ndarray
    most_pairs: int
    grid: ScoreGrid

    def most_relevant(self, queries: Distinct) -> np.ndarray:
        by_class = queries.labels.matrix @ self.class_sizes
        return np.minimum(by_class, self.n_items) + self.most_pairs


@dataclass(frozen=True)
class StreamedGallery:
    """For a score that depends on the query and the item alone. It holds addresses only.

    Called in a task, it does all the work there. Otherwise the workers share out the gallery.
    """

    model: StoredModel
    source: str
    target: str
    vectors: StoredArray
    facts: RowTable
    stage: str

    def statistics(self) -> GalleryStatistics:
        [statistics] = map_tasks(self.stage, load_once, [(self, self._statistics)], quiet=True)
        return statistics

    def _statistics(self) -> GalleryStatistics:
        n_items, most_pairs = 0, 1
        class_sizes = np.zeros(self.facts.labels.shape[1], np.int64)
        for start, stop in ranges(len(self.vectors), BLOCK_ROWS):
            items = self._items(start, stop)
            n_items += len(items)
            class_sizes += items.labels.sizes
            if self.facts.groups is not None:
                most_pairs = max(most_pairs, np.bincount(items.groups).max(initial=0))
        return GalleryStatistics(n_items, class_sizes, most_pairs, grid_of(self.model.cached()))

    def _most_parts(self, queries: Distinct) -> int:
        n_relevant = min(self.statistics().most_relevant(queries).sum(), BATCH_RELEVANT)
        return int(SENT_RELEVANT // max(n_relevant, 1))

    def is_worth_sharing_out(self, queries: Distinct, n_blocks: int) -> bool:
        """The other way gives each block of queries a task, which reads the whole gallery."""
        n_workers = count_workers()
        n_batches = len(list(_batches(self.statistics().most_relevant(queries))))
        leaves_workers_idle = n_blocks < n_workers
        reads_too_often = n_blocks >= 2 * n_batches
        has_enough_parts = self._most_parts(queries) >= min(n_workers, n_blocks)
        return has_enough_parts and (leaves_workers_idle or reads_too_often)

    def evaluate(
        self, vectors: np.ndarray, queries: Distinct, metrics: Sequence[Metric]
    ) -> np.ndarray:
        """A row of figures for each query."""
        statistics = self.statistics()
        parts = self._parts(self._most_parts(queries))
        rows: list[np.ndarray] = []
        for some in _batches(statistics.most_relevant(queries)):
            batch = QueryBatch.of(queries[some], metrics)
            rows += self._evaluate(vectors[some], batch, metrics, statistics, parts)
        return np.concatenate(rows)

    def _evaluate(
        self,
        vectors: np.ndarray,
        batch: QueryBatch,
        metrics: Sequence[Metric],
        statistics: GalleryStatistics,
        parts: list[Part],
    ) -> Iterator[np.ndarray]:
        in_parts = partial(map_tasks, self.stage, tasks=parts, small_results=False)
        surveys = in_parts(self._relevant_scores, shared=(vectors, batch))
        thresholds = Thresholds.of(RelevantScores.joined(surveys, len(vectors)), statistics.grid)
        counts = add_counts(in_parts(self._count, shared=(vectors, batch, thresholds)))
        return thresholds.metric_values(counts, batch, metrics, statistics.n_items)

    def _relevant_scores(
        self, vectors: np.ndarray, batch: QueryBatch, *part: int
    ) -> RelevantScores:
        surveys = (RelevantScores.of(block, batch) for block in self._score_blocks(vectors, *part))
        return RelevantScores.joined(surveys, len(vectors))

    def _count(
        self, vectors: np.ndarray, batch: QueryBatch, thresholds: Thresholds, *part: int
    ) -> list[ByRelevance]:
        return thresholds.count(self._score_blocks(vectors, *part), batch)

    def top(self, vectors: np.ndarray, count: int) -> np.ndarray:
        """The rows of each query's best items. To spare a pass, their scores aren't rounded."""
        parts = self._parts(len(self.vectors))
        found = map_tasks("examples", self._top, parts, shared=(vectors, count), quiet=True)
        rows, _ = _best_of(list(found), len(vectors), count)
        return rows

    def _top(self, vectors: np.ndarray, count: int, *part: int) -> tuple[np.ndarray, np.ndarray]:
        found = []
        for items, scores in self._score_blocks(vectors, *part):
            places, best = best_items(scores, count)
            found.append((items.rows[places], best))
        return _best_of(found, len(vectors), count)

    def sample(self) -> InMemoryGallery:
        """Some thousand items from all over."""
        places = ranges(len(self.vectors), math.ceil(len(self.vectors) / SAMPLED_PLACES))
        rows = [self._items(*place).rows[:SAMPLED_ROWS].copy() for place in places]
        return self._gallery_of(self.vectors[np.concatenate(rows)])

    def _items(self, start: int, stop: int) -> Distinct:
        return self.facts.distinct_within(self.target, start, stop, self.model.tree)

    def _gallery_of(self, vectors: np.ndarray) -> InMemoryGallery:
        return InMemoryGallery.of(self.model.cached(), vectors, self.source, self.target)

    def _in_tiles(self, n_rows: int) -> int:
        """Rounded up to whole stored chunks, so that blocks and parts change no score."""
        return math.ceil(n_rows / self.vectors.chunk_rows) * self.vectors.chunk_rows

    def _parts(self, most: int) -> list[Part]:
        n_parts = min(count_workers(), most)
        return ranges(len(self.vectors), self._in_tiles(math.ceil(len(self.vectors) / n_parts)))

    def _score_blocks(self, queries: np.ndarray, first: int, last: int) -> Iterator[ScoreBlock]:
        """Each one's scores overwrite those of the one before."""
        step = self._in_tiles(min(BLOCK_SCORES // len(queries), BLOCK_ROWS, last - first))
        room = np.empty((len(queries), step))
        for start in range(first, last, step):
            stop = min(start + step, last)
            items = self._items(start, stop)
            for tile in range(start, stop, self.vectors.chunk_rows):
                end = min(tile + self.vectors.chunk_rows, stop)
                places = slice(*items.rows.searchsorted([tile, end]))
                if len(rows := items.rows[places]):
                    vectors = self.vectors.read(tile, end)
                    vectors = vectors if len(rows) == len(vectors) else vectors[rows - tile]
                    room[:, places] = self._gallery_of(vectors).scorer(queries)
            if len(items):
                yield ScoreBlock(items, room[:, : len(items)])


def _batches(n_relevant: np.ndarray) -> Iterator[slice]:
    """Runs of queries whose relevant items fit in memory. Each has one query at least."""
    start = 0
    while start < len(n_relevant):
        held = np.cumsum(n_relevant[start : start + BATCH_QUERIES])
        stop = start + max(int(held.searchsorted(BATCH_RELEVANT, "right")), 1)
        yield slice(start, stop)
        start = stop


def _best_of(
    found: list[tuple[np.ndarray, np.ndarray]], n_queries: int, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """From rows and scores that are in the gallery's order, so that ties go by row."""
    nothing = (np.empty((n_queries, 0), int), np.empty((n_queries, 0)))
    rows, scores = (np.hstack(parts) for parts in zip(nothing, *found, strict=True))
    places = np.argsort(-scores, axis=1, kind="stable")[:, :count]
    return np.take_along_axis(rows, places, 1), np.take_along_axis(scores, places, 1)
