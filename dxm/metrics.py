"""Retrieval metrics for a matrix of scores: a row for each query, and higher is closer.

Every figure is the exact mean over all orders of tied scores. Scores tie when they round to the
same multiple of a step of about 1e-12 times their row's largest magnitude.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from dxm._data.labels import Labels, align, as_labels
from dxm._data.matrices import as_matrix, dense
from dxm._data.parameters import COUNT, NONE
from dxm._errors import InputError
from dxm._evaluation.evaluator import CURVE_POINTS, Evaluator, overall
from dxm._evaluation.names import Metric, choose
from dxm._solvers.ranking.measures import grid_steps

__all__ = ["evaluate", "mean_average_precision", "percentage", "precision_recall_curve"]


def mean_average_precision(
    scores: Any, query_labels: Any, gallery_labels: Any, top: int | None = None
) -> float:
    """MAP over the whole ranking, or over the ``top`` ranks.

    Items are relevant when they share a label with the query. With ``top``, a query's precisions
    are divided by the relevant items within the top. A labelled query with none scores 0, and an
    unlabelled query is left out.
    """
    (COUNT | NONE).check("top", top)
    name = "map" if top is None else f"map@{top}"
    return evaluate(scores, query_labels, gallery_labels, metrics=[name])[name]


def percentage(scores: Any, fraction: float = 0.2) -> float:
    """The share of queries whose pair ranks within ceil(fraction × n). Query i's pair is item i."""
    [value] = evaluate(scores, metrics=[f"percentage@{fraction}"]).values()
    return value


def evaluate(
    scores: Any, query_labels: Any = None, gallery_labels: Any = None, *, metrics: Iterable[str]
) -> dict[str, float]:
    """Any of the metrics by name, such as ``"map11"``, ``"precision@10"`` or ``"median_rank"``."""
    chosen, table = _per_query(scores, query_labels, gallery_labels, metrics)
    return {str(metric): overall(metric, table[:, i]) for i, metric in enumerate(chosen)}


def precision_recall_curve(
    scores: Any, query_labels: Any, gallery_labels: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Mean interpolated precision, and the recalls 0, 0.05, …, 1 at which it is taken."""
    _, table = _per_query(scores, query_labels, gallery_labels, ["map"])
    return np.nanmean(table[:, 1:], axis=0), np.linspace(0, 1, CURVE_POINTS)


def _per_query(
    scores: Any, query_labels: Any, gallery_labels: Any, names: Iterable[str]
) -> tuple[list[Metric], np.ndarray]:
    scores = np.array(dense(as_matrix(scores, "scores")), np.float64, order="C")
    n_queries, n_items = scores.shape
    if not n_queries:
        raise InputError("scores has no rows.")
    queries, gallery = Labels.none(n_queries), Labels.none(n_items)
    if query_labels is not None and gallery_labels is not None:
        queries, gallery = _matched(query_labels, gallery_labels)
        if (len(queries), len(gallery)) != scores.shape:
            raise InputError(
                f"scores has shape {scores.shape}, but there are labels for {len(queries)} "
                f"queries and {len(gallery)} gallery items."
            )
    metrics = choose(names, paired=True, labelled=queries.matrix.nnz > 0)
    if n_queries > n_items and any(metric.by_pair for metric in metrics):
        raise InputError(f"Query i's pair is item i, but scores has shape {scores.shape}.")
    return metrics, Evaluator(metrics, gallery)(
        scores, grid_steps(scores, 50, 0.0), queries, 0, np.int64
    )


def _matched(query_labels: Any, gallery_labels: Any) -> list[Labels]:
    parts = [as_labels(query_labels, "query_labels"), as_labels(gallery_labels, "gallery_labels")]
    # A plain matrix names its classes by column alone, so both sides need the same columns.
    columns = {
        np.shape(labels)[1:] if np.shape(labels)[1:] > (1,) else ()
        for labels in (query_labels, gallery_labels)
    }
    named = all(getattr(labels, "classes", None) for labels in (query_labels, gallery_labels))
    if len(columns) > 1 and not named:
        raise InputError(
            "query_labels and gallery_labels must be two vectors, or two 0/1 matrices with the "
            "same columns."
        )
    if columns != {()} and not named:
        return [Labels(parts[0].classes, part.matrix) for part in parts]
    return align(parts)
