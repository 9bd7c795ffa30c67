"""Ranking a run's gallery for its queries, a block of queries at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dxm._data.directions import Direction
from dxm._data.groups import Distinct
from dxm._errors import InputError, warn
from dxm._estimator.gallery import InMemoryGallery
from dxm._estimator.traits import has_own_score
from dxm._evaluation.streamed_gallery import BATCH_QUERIES, StreamedGallery
from dxm._metrics.evaluator import CURVE_POINTS, LONG_RANKING, Evaluator, overall
from dxm._metrics.grid import BATCH_SCORES
from dxm._metrics.names import Metric
from dxm._plugins.stored_model import StoredModel
from dxm._runtime.rows import ranges
from dxm._runtime.tasks import map_tasks, memory_here, run_task
from dxm._store.arrays import CHUNK_ROWS, StoredArray
from dxm._store.manifests import Protocol, RunManifest, Segment
from dxm._store.row_table import RowTable
from dxm._store.store import Store
from dxm._store.trees import forget, load_once

TIE_QUERIES = 32
NEARLY_ALL = 0.9
#: Workers hold a gallery of up to so many bytes. They hold a larger one only for many queries,
#: and if it fills at most half of their memory.
SMALL_GALLERY = 120 << 20
MANY_QUERIES = 8192
COPIES = 3  # of a gallery, while it is made ready for scoring
ITEM_NUMBERS = 8  # an item's labels and keys take as much room as so many numbers


@dataclass(frozen=True)
class Ranking:
    """One direction of a run. It holds addresses only, so it travels in every task."""

    model: StoredModel
    source: str
    target: str
    metrics: tuple[Metric, ...]
    queries: StoredArray
    items: StoredArray
    query_facts: RowTable
    item_facts: RowTable

    @property
    def name(self) -> str:
        return str(Direction(self.source, self.target))

    @property
    def stage(self) -> str:
        return f"rank-{self.source}-to-{self.target}"

    @property
    def _large(self) -> StreamedGallery | None:
        """None if the gallery is small, or if a score may depend on all of it."""
        n_items, width = self.items.shape
        is_small = n_items < LONG_RANKING or _gallery_bytes(n_items, width) <= SMALL_GALLERY
        code = self.model.code
        if is_small or not width or (code and has_own_score(code.load())):
            return None
        about = (self.model, self.source, self.target)
        return StreamedGallery(*about, self.items, self.item_facts, self.stage)

    def _is_worth_holding(self) -> bool:
        """Reading a gallery scores it twice. Either way gives the same figures."""
        if len(self.queries) < MANY_QUERIES:
            return False
        return 2 * COPIES * _gallery_bytes(*self.items.shape) <= memory_here()

    def _held(self) -> "LoadedGallery":
        return load_once((self._held_tag, self), self._load)

    @property
    def _held_tag(self) -> str:
        return f"the gallery for {self.model.tree.path}"

    def _load(self) -> "LoadedGallery":
        forget(self._held_tag)  # that of the direction before
        items = self.item_facts.distinct(self.target)
        vectors = self.items.read() if len(items) == len(self.items) else self.items[items.rows]
        gallery = InMemoryGallery.of(self.model.cached(), vectors, self.source, self.target)
        evaluator = Evaluator(self.metrics, items)
        return LoadedGallery(gallery, evaluator, items.rows, bool(items.labels.matrix.nnz))

    def _asking(self, start: int, stop: int) -> Distinct:
        return self.query_facts.distinct_within(self.source, start, stop, self.model.tree)

    def evaluate(self, start: int, stop: int) -> np.ndarray:
        """The figures of these rows. NaN for one that lacks the modality or repeats a query."""
        queries = self._asking(start, stop)
        table = np.full((stop - start, len(self.metrics) + CURVE_POINTS), np.nan)
        if not len(queries):
            return table
        places = queries.rows - start
        vectors = self.queries.read(start, stop)[places]
        large = self._large
        if large and not self._is_worth_holding():
            table[places] = large.evaluate(vectors, queries, self.metrics)
            has_labelled_items = bool(large.statistics().class_sizes.any())
        else:
            held = self._held()
            table[places] = held.gallery.evaluate(vectors, queries, held.evaluator)
            has_labelled_items = held.has_labelled_items
        if not has_labelled_items:  # all of them may lack the modality
            drop_values_by_class(table, self.metrics)
        return table

    def splits_by_gallery(self) -> bool:
        """Whether the queries are so few that parts of the gallery make the better tasks."""
        large = self._large
        if not large or len(self.queries) > BATCH_QUERIES:
            return False
        queries = self._asking(0, len(self.queries))
        return large.is_worth_sharing_out(queries, self.queries.n_chunks)

    def evaluate_all(self) -> np.ndarray:
        if self.splits_by_gallery():
            return self.evaluate(0, len(self.queries))
        blocks = ranges(len(self.queries), self.queries.chunk_rows)
        return np.concatenate(list(map_tasks(self.stage, self.evaluate, blocks)))

    def evaluate_into(self, table: StoredArray, start: int, stop: int) -> None:
        table.write(start, self.evaluate(start, stop))

    def top(self, queries: np.ndarray, count: int) -> np.ndarray:
        """The rows of the best items, for the queries in these rows."""
        if large := self._large:
            return large.top(self.queries[queries], count)
        return run_task("examples", self._top, queries, count)

    def _top(self, queries: np.ndarray, count: int) -> np.ndarray:
        held = self._held()
        items, _ = held.gallery.top(self.queries[queries], count)
        return held.item_rows[items]

    def tie_notes(self, table: np.ndarray) -> list[str]:
        chosen = queries_to_check(table[:, : len(self.metrics)])
        return run_task("ties", self._tie_notes, chosen) if len(chosen) else []

    def _tie_notes(self, queries: np.ndarray) -> list[str]:
        large = self._large
        gallery = large.sample() if large else self._held().gallery
        return tie_notes(self.name, gallery, self.queries[queries])

    def scores(self, table: np.ndarray, grouped: bool) -> dict[str, float]:
        return overall_scores(self.metrics, table, grouped)


def drop_values_by_class(table: np.ndarray, metrics: Sequence[Metric]) -> None:
    table[:, np.flatnonzero([not metric.by_pair for metric in metrics])] = np.nan


def overall_scores(metrics: Sequence[Metric], table: np.ndarray, grouped: bool) -> dict[str, float]:
    """Of the metrics that some query counts in."""
    return {
        str(metric): overall(metric, table[:, column], grouped)
        for column, metric in enumerate(metrics)
        if not np.isnan(table[:, column]).all()
    }


def queries_to_check(figures: np.ndarray) -> np.ndarray:
    """A few of the rows that have a figure, from all over the table."""
    scored = np.flatnonzero(~np.isnan(figures).all(axis=1))
    return np.random.default_rng(0).permutation(scored)[:TIE_QUERIES]


def tie_notes(name: str, gallery: InMemoryGallery, queries: np.ndarray) -> list[str]:
    """A note if, for most of these encoded queries, the ranking is hardly one."""
    n_tied = 0
    for vector in queries:
        _, counts = np.unique(gallery.scores(vector[None]), return_counts=True)
        n_tied += (counts.max() - 1) / max(gallery.size - 1, 1) >= NEARLY_ALL
    if 2 * n_tied <= len(queries):
        return []
    return [
        f"In {name}, nearly all items tie for {n_tied} of {len(queries)} queries that were "
        "checked, so its figures are close to those of a random order. Check that the "
        "features vary and are on one scale in all splits, and the method's parameters."
    ]


@dataclass(frozen=True)
class LoadedGallery:
    gallery: InMemoryGallery
    evaluator: Evaluator
    item_rows: np.ndarray
    has_labelled_items: bool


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
            model,
            source,
            target,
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
    found = {name: figures for name, figures in scores.items() if figures}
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


def _gallery_bytes(n_items: int, width: int) -> int:
    return 8 * n_items * (width + ITEM_NUMBERS)


def ranking_memory(n_items: int, width: int, must_hold: bool) -> int:
    """Bytes for a gallery that is being made ready, or for one and a batch of its scores."""
    gallery = _gallery_bytes(n_items, width)
    if not must_hold:  # reading a larger one takes about as much
        gallery = min(gallery, SMALL_GALLERY)
    scores = 8 * min(BATCH_SCORES, CHUNK_ROWS * n_items)
    return max(COPIES * gallery, gallery + scores)
