"""Ranking a run's gallery for its queries, a block of queries at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dxm._data.labels import Labels
from dxm._errors import InputError
from dxm._evaluation.evaluator import Evaluator, overall
from dxm._evaluation.grid import best_items, model_steps, rounded, score_batches
from dxm._evaluation.names import Metric
from dxm._jobs.segments import Segment, direction, labels_of, query_vectors
from dxm._methods.base import Scorer
from dxm._methods.registry import cached_model
from dxm._runtime.rows import ranges
from dxm._runtime.tasks import map_tasks, run_task
from dxm._store.arrays import StoredArray
from dxm._store.store import Store
from dxm._store.trees import StoredTree, load_once

EXAMPLES, EXAMPLE_HITS = 3, 5


@dataclass(frozen=True)
class Ranking:
    """One direction of a run. It holds addresses only, so it travels in every task."""

    model: StoredTree
    source: str
    target: str
    metrics: tuple[Metric, ...]
    queries: StoredArray
    items: StoredArray
    query_labels: Any
    item_labels: Any

    @property
    def name(self) -> str:
        return direction(self.source, self.target)

    @property
    def stage(self) -> str:
        return f"rank-{self.source}-to-{self.target}"

    def _prepare(self) -> tuple[Scorer, Evaluator]:
        scorer = cached_model(self.model)._scorer(self.items.read(), self.source, self.target)
        return scorer, Evaluator(self.metrics, _unnamed(self.item_labels.read()))

    def evaluate(self, start: int, stop: int) -> np.ndarray:
        """A row of figures for each of these queries."""
        scorer, evaluator = load_once(self, self._prepare)
        queries, labels = (
            self.queries.read(start, stop),
            _unnamed(self.query_labels.read(start, stop)),
        )
        tables = []
        for batch in score_batches(len(queries), len(self.items)):
            scores = scorer(queries[batch])
            tables.append(
                evaluator(scores, model_steps(scores), labels[batch], start + batch.start)
            )
        return np.concatenate(tables)

    def evaluate_all(self) -> np.ndarray:
        blocks = ranges(len(self.queries), self.queries.chunk_rows)
        return np.concatenate(list(map_tasks(self.stage, self.evaluate, blocks)))

    def evaluate_into(self, table: StoredArray, start: int, stop: int) -> None:
        table.write(start, self.evaluate(start, stop))

    def best(self, rows: np.ndarray) -> np.ndarray:
        scorer, _ = load_once(self, self._prepare)
        return best_items(rounded(scorer(self.queries[rows])), EXAMPLE_HITS)[0]


def _unnamed(matrix: Any) -> Labels:
    return Labels(list(range(matrix.shape[1])), matrix)


def sides(run: Store, gallery: str | None = None) -> tuple[Segment, Segment]:
    """A run's queries, and its gallery or another split that it has encoded."""
    by_name = {segment["name"]: segment for segment in run.manifest["segments"]}
    gallery = gallery or run.manifest["protocol"]["gallery"]
    if gallery not in by_name:
        raise InputError(
            f"{run.files} has not encoded a split {gallery!r}. Use `dxm run --gallery`."
        )
    return by_name["test"], by_name[gallery]


def rankings(
    model: StoredTree, queries: Segment, gallery: Segment, metrics: Sequence[Metric]
) -> list[Ranking]:
    """Every direction between two segments of one data set."""
    sources, targets = ([k for k in s["encodings"] if "->" not in k] for s in (queries, gallery))
    return [
        Ranking(
            model,
            source,
            target,
            tuple(metrics),
            query_vectors(queries, source, target),
            gallery["encodings"][target]["vectors"],
            queries["labels"],
            gallery["labels"],
        )
        for source in sources
        for target in targets
        if source != target
    ]


def scores_of(ranking: Ranking, table: np.ndarray) -> dict[str, float]:
    return {str(metric): overall(metric, table[:, i]) for i, metric in enumerate(ranking.metrics)}


def details(
    ranking: Ranking, table: np.ndarray, queries: Segment, gallery: Segment
) -> dict[str, Any]:
    """What the report shows of one direction, beyond its scores."""
    names = [str(metric) for metric in ranking.metrics]
    labels, item_labels = labels_of(queries), labels_of(gallery)
    found: dict[str, Any] = {}
    if "map" in names:
        merit = table[:, names.index("map")]
        totals = labels.matrix.T @ np.nan_to_num(merit)
        found["curve"] = np.nanmean(table[:, len(names) :], axis=0).tolist()
        found["map_by_class"] = [
            [name, float(total / size)]
            for name, total, size in zip(labels.classes, totals, labels.sizes, strict=True)
            if size
        ]
    else:
        merit = 1 / table[:, names.index("median_rank")]
    order = np.argsort(-merit, kind="stable")[: np.count_nonzero(~np.isnan(merit))]
    chosen = np.concatenate([order[:EXAMPLES], order[EXAMPLES:][-EXAMPLES:][::-1]])

    def card(segment: Segment, known: Labels, modality: str, row: int) -> dict[str, Any]:
        previews = segment["columns"].get(f"{modality}.preview")
        preview = None if previews is None else previews[row]
        return {"id": segment["ids"][row], "labels": known.names(row), "preview": preview}

    found["examples"] = [
        {
            "best": i < EXAMPLES,
            "merit": float(merit[row]),
            "query": card(queries, labels, ranking.source, row),
            "hits": [card(gallery, item_labels, ranking.target, hit) for hit in hits],
        }
        for i, (row, hits) in enumerate(
            zip(chosen, run_task("examples", ranking.best, chosen), strict=True)
        )
    ]
    return found


def memory(n_items: int, width: int, directions: int) -> int:
    """Bytes for the galleries of all directions, and a batch of scores with its temporaries."""
    batch = score_batches(n_items, n_items)[0].stop
    return 8 * n_items * (width * (directions + 2) + 2 * min(batch, 1024))
