"""Ranking a gallery for queries and scoring the ranking, for every job that evaluates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dxm._data.directions import Direction, for_path
from dxm._data.groups import DistinctRows
from dxm._errors import InputError, warn
from dxm._estimator.gallery import (
    SMALL_GALLERY,
    Gallery,
    Hits,
    InMemoryGallery,
    fits_in_memory,
    gallery_bytes,
)
from dxm._evaluation.model_handles import ModelHandle, StoredHandle
from dxm._evaluation.streamed_gallery import BATCH_QUERIES, StreamedGallery, Vectors
from dxm._metrics.evaluator import CURVE_POINTS, LONG_RANKING, Evaluator
from dxm._metrics.grid import BATCH_SCORES
from dxm._metrics.names import Metric
from dxm._plugins.stored_model import StoredModel
from dxm._runtime.cluster import memory_here
from dxm._runtime.rows import ranges
from dxm._runtime.tasks import map_tasks, run_task
from dxm._store.arrays import CHUNK_ROWS, StoredArray
from dxm._store.manifests import Protocol, RunManifest, Segment
from dxm._store.row_table import RowTable
from dxm._store.store import Store
from dxm._timing import loading

#: The K of the curve of precision against K. Up to 100 they cost nothing beside the usual metrics.
CUTS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
CHEAP_CUTS = CUTS[:7]
TIE_QUERIES = 32
NEARLY_ALL = 0.9
#: A gallery that doesn't count as small is still held for so many queries, if it fills at most
#: half of the worker's memory.
MANY_QUERIES = 8192
COPIES = 3  # of a gallery, while it is made ready for scoring


@dataclass(frozen=True)
class LoadedGallery(Gallery):
    """A table's items in memory. As in a ``StreamedGallery``, positions are the table's rows."""

    items: InMemoryGallery
    #: (n_items,): each item's first row.
    rows: np.ndarray
    evaluator: Evaluator
    has_labelled_items: bool

    def top(self, queries: np.ndarray, count: int) -> Hits:
        places, scores = self.items.top(queries, count)
        return self.rows[places], scores

    def evaluate(self, vectors: np.ndarray, queries: DistinctRows) -> np.ndarray:
        """A row of metric values for each query."""
        grid, batches = self.items.grid, self.items.batches(vectors)
        return np.concatenate([self.evaluator(scores, grid, queries[at]) for at, scores in batches])


@dataclass(frozen=True)
class Ranking:
    """One direction. That of a stored run holds addresses only, so it travels in every task.

    Its *values* have a row for each row of the queries' table: the metrics, the precision at each
    of the ``cuts``, and the precision-recall curve. They are NaN where the row doesn't count.
    """

    model: ModelHandle
    direction: Direction
    metrics: tuple[Metric, ...]
    queries: Vectors
    items: Vectors
    query_table: RowTable
    item_table: RowTable
    cuts: tuple[int, ...] = ()

    @property
    def is_by_class(self) -> bool:
        return not all(metric.by_pair for metric in self.metrics)

    @property
    def _computed(self) -> tuple[Metric, ...]:
        return (*self.metrics, *(Metric("precision", cut) for cut in self.cuts))

    @property
    def name(self) -> str:
        return str(self.direction)

    @property
    def stage(self) -> str:
        return f"rank-{for_path(self.name)}"

    @property
    def _streamed(self) -> StreamedGallery | None:
        """None if the gallery is small, or if a score may depend on all of it."""
        n_items, width = self.items.shape
        is_small = n_items < LONG_RANKING or fits_in_memory(n_items, width)
        if is_small or not width or self.model.has_own_score:
            return None
        return StreamedGallery(
            self.model, self.direction, self._computed, self.items, self.item_table, self.stage
        )

    def _is_worth_loading(self) -> bool:
        """Streaming computes each score twice, once in each pass, which tells for many queries."""
        if len(self.queries) < MANY_QUERIES:
            return False
        return 2 * COPIES * gallery_bytes(*self.items.shape) <= memory_here()

    def _loaded(self) -> LoadedGallery:
        with loading("gallery", self.name):
            return self.model.cached_gallery(self, self._load)

    def _load(self) -> LoadedGallery:
        items = self.model.distinct(self.item_table, self.direction.target, 0, len(self.items))
        vectors = self.items.read() if len(items) == len(self.items) else self.items[items.rows]
        gallery = InMemoryGallery.of(self.model.method, vectors, *self.direction)
        evaluator = Evaluator(self._computed, items)
        return LoadedGallery(gallery, items.rows, evaluator, bool(items.labels.matrix.nnz))

    def distinct_queries(self, start: int = 0, stop: int | None = None) -> DistinctRows:
        stop = len(self.queries) if stop is None else stop
        return self.model.distinct(self.query_table, self.direction.source, start, stop)

    def evaluate(self, start: int, stop: int) -> np.ndarray:
        """The values of these rows. NaN for one that lacks the modality or repeats a query."""
        queries = self.distinct_queries(start, stop)
        values = np.full((stop - start, len(self._computed) + CURVE_POINTS), np.nan)
        if not len(queries):
            return values
        places = queries.rows - start
        streamed = self._streamed
        gallery = streamed if streamed and not self._is_worth_loading() else self._loaded()
        values[places] = gallery.evaluate(self.queries.read(start, stop)[places], queries)
        if not gallery.has_labelled_items:  # all of them may lack the modality
            values[:, np.flatnonzero([not metric.by_pair for metric in self._computed])] = np.nan
        return values

    def splits_by_gallery(self) -> bool:
        """Whether the queries are so few that parts of the gallery make the better tasks."""
        streamed = self._streamed
        if not streamed or len(self.queries) > BATCH_QUERIES:
            return False
        return streamed.is_worth_sharing_out(self.distinct_queries(), self.queries.n_chunks)

    def evaluate_all(self) -> np.ndarray:
        if self.splits_by_gallery():
            return self.evaluate(0, len(self.queries))
        blocks = ranges(len(self.queries), self.queries.chunk_rows)
        return np.concatenate(list(map_tasks(self.stage, self.evaluate, blocks)))

    def evaluate_into(self, values: StoredArray, start: int, stop: int) -> None:
        values.write(start, self.evaluate(start, stop))

    def top(self, queries: np.ndarray, count: int) -> np.ndarray:
        """The rows of the best items, for the queries in these rows."""
        if streamed := self._streamed:  # which makes its own tasks
            return streamed.top(self.queries[queries], count)[0]
        return run_task("examples", self._top, queries, count)

    def _top(self, queries: np.ndarray, count: int) -> np.ndarray:
        return self._loaded().top(self.queries[queries], count)[0]

    def tie_notes(self, values: np.ndarray) -> list[str]:
        """A note if, for most of a sample of the queries, nearly all items have one score."""
        scored = np.flatnonzero(~np.isnan(values[:, : len(self.metrics)]).all(axis=1))
        chosen = np.random.default_rng(0).permutation(scored)[:TIE_QUERIES]
        n_tied = run_task("ties", self._count_tied, chosen) if len(chosen) else 0
        if 2 * n_tied <= len(chosen):
            return []
        return [
            f"In {self.name}, nearly all items tie for {n_tied} of {len(chosen)} queries that were "
            "checked, so its figures are close to those of a random order. Check that the "
            "features vary and are on one scale in all splits, and the method's parameters."
        ]

    def _count_tied(self, queries: np.ndarray) -> int:
        streamed = self._streamed
        gallery = streamed.sample() if streamed else self._loaded().items
        n_tied = 0
        for vector in self.queries[queries]:
            _, counts = np.unique(gallery.scores(vector[None]), return_counts=True)
            n_tied += (counts.max() - 1) / max(gallery.size - 1, 1) >= NEARLY_ALL
        return int(n_tied)


def sides(run: Store[RunManifest], gallery: str | None = None) -> tuple[Segment, Segment]:
    """A run's queries, and its gallery or another split that it has encoded."""
    by_name = {segment.name: segment for segment in run.manifest.segments}
    gallery = gallery or run.manifest.gallery
    if gallery not in by_name:
        raise InputError(
            f"{run.files} has not encoded a split {gallery!r}. Use `dxm run --gallery`."
        )
    return by_name["test"], by_name[gallery]


def rankings(
    model: StoredModel, queries: Segment, gallery: Segment, metrics: Sequence[Metric]
) -> list[Ranking]:
    """Every direction between two segments of one data set."""
    return [
        Ranking(
            StoredHandle(model),
            Direction(source, target),
            tuple(metrics),
            queries.query_vectors(source, target),
            gallery.encodings[target].vectors,
            queries.side(source),
            gallery.side(target),
        )
        for source in queries.modalities
        for target in gallery.modalities
        if source != target
    ]


def with_values(scores: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
    """Rows that lack a modality may leave a direction nothing to score."""
    found = {name: values for name, values in scores.items() if values}
    if not found:
        raise InputError(
            "Nothing can be scored: among the rows that have each modality, no query has a pair "
            "or labels that these metrics could count."
        )
    for name in scores:
        if name not in found:
            warn(f"{name} is left out, since none of its queries counts in these metrics.")
    return found


def protocol_of(queries: Segment, gallery: Segment) -> Protocol:
    groups = queries.group_numbers()
    return Protocol(
        absent_queries=queries.absent_counts() or None,
        absent_items=gallery.absent_counts() or None,
        groups=None if groups is None else int(groups.max()) + 1,
        gallery=gallery.name,
        queries=len(queries.ids),
        items=len(gallery.ids),
        unlabelled_queries=int((queries.read_labels().counts == 0).sum()),
        unlabelled_items=int((gallery.read_labels().counts == 0).sum()),
    )


def ranking_memory(n_items: int, width: int, must_hold: bool) -> int:
    """Bytes for a gallery that is being made ready, or for one and a batch of its scores."""
    gallery = gallery_bytes(n_items, width)
    if not must_hold:  # streaming a larger one takes about as much
        gallery = min(gallery, SMALL_GALLERY)
    scores = 8 * min(BATCH_SCORES, CHUNK_ROWS * n_items)
    return max(COPIES * gallery, gallery + scores)
