"""Ranking a run's gallery for its queries, a block of queries at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dxm._data.labels import Labels
from dxm._data.matrices import Matrix
from dxm._errors import InputError
from dxm._evaluation.evaluator import Evaluator, overall
from dxm._evaluation.grid import score_batches
from dxm._evaluation.names import Metric
from dxm._jobs.stages.encoding import direction
from dxm._methods.loading import StoredModel
from dxm._models.gallery import Gallery
from dxm._runtime.rows import ranges
from dxm._runtime.tasks import map_tasks
from dxm._store.arrays import LazyRows, StoredArray
from dxm._store.manifests import Protocol, RunManifest, Segment
from dxm._store.store import Store
from dxm._store.trees import load_once


@dataclass(frozen=True)
class Ranking:
    """One direction of a run. It holds addresses only, so it travels in every task."""

    model: StoredModel
    source: str
    target: str
    metrics: tuple[Metric, ...]
    queries: StoredArray
    items: StoredArray
    query_labels: LazyRows
    item_labels: LazyRows

    @property
    def name(self) -> str:
        return direction(self.source, self.target)

    @property
    def stage(self) -> str:
        return f"rank-{self.source}-to-{self.target}"

    def _load(self) -> tuple[Gallery, Evaluator]:
        gallery = Gallery.of(self.model.cached(), self.items.read(), self.source, self.target)
        return gallery, Evaluator(self.metrics, _unnamed(self.item_labels.read()))

    def evaluate(self, start: int, stop: int) -> np.ndarray:
        """A row of figures for each of these queries."""
        gallery, evaluator = load_once(self, self._load)
        labels = _unnamed(self.query_labels.read(start, stop))
        return gallery.evaluate(self.queries.read(start, stop), labels, evaluator, start)

    def evaluate_all(self) -> np.ndarray:
        blocks = ranges(len(self.queries), self.queries.chunk_rows)
        return np.concatenate(list(map_tasks(self.stage, self.evaluate, blocks)))

    def evaluate_into(self, table: StoredArray, start: int, stop: int) -> None:
        table.write(start, self.evaluate(start, stop))

    def top(self, queries: np.ndarray, count: int) -> np.ndarray:
        gallery, _ = load_once(self, self._load)
        rows, _ = gallery.top(self.queries[queries], count)
        return rows

    def scores(self, table: np.ndarray) -> dict[str, float]:
        return {str(metric): overall(metric, table[:, i]) for i, metric in enumerate(self.metrics)}


def _unnamed(matrix: Matrix) -> Labels:
    return Labels(list(range(matrix.shape[1])), matrix)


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
            queries.labels,
            gallery.labels,
        )
        for source in queries.modalities
        for target in gallery.modalities
        if source != target
    ]


def protocol_of(queries: Segment, gallery: Segment) -> Protocol:
    return Protocol(
        gallery=gallery.name,
        queries=len(queries.ids),
        items=len(gallery.ids),
        unlabelled_queries=int((queries.read_labels().counts == 0).sum()),
        unlabelled_items=int((gallery.read_labels().counts == 0).sum()),
    )


def ranking_memory(n_items: int, width: int, directions: int) -> int:
    """Bytes for the galleries of all directions, and a batch of scores with its temporaries."""
    batch = score_batches(n_items, n_items)[0].stop
    return 8 * n_items * (width * (directions + 2) + 2 * min(batch, 1024))
