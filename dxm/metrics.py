"""Retrieval metrics for a matrix of scores: a row for each query, and higher is closer.

Every figure is the exact mean over all orders of tied scores. Scores tie when they agree in their
first twelve digits or so. An item that was never retrieved may have any very low score, or -inf.
"""

import math
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from dxm._data.groups import DistinctRows
from dxm._data.labels import Labels, align, as_labels
from dxm._data.matrices import as_matrix, dense
from dxm._data.parameters import COUNT, NONE
from dxm._errors import InputError
from dxm._metrics.evaluator import CURVE_POINTS, Evaluator, overall
from dxm._metrics.grid import GIVEN, with_finite_fillers
from dxm._metrics.names import Metric, choose

__all__ = ["evaluate", "mean_average_precision", "percentage", "precision_recall_curve"]

_Array: TypeAlias = ArrayLike | sparse.sparray | sparse.spmatrix


def mean_average_precision(
    scores: _Array, query_labels: _Array, gallery_labels: _Array, top: int | None = None
) -> float:
    """MAP over the whole ranking, or over the ``top`` ranks.

    Items are relevant when they share a label with the query. With ``top``, a query's precisions
    are divided by the relevant items within the top. A labelled query with none scores 0, and an
    unlabelled query is left out.

    Examples
    --------
    The cats rank first and fourth, so the precisions are 1/1 and 2/4.

    >>> import dxm
    >>> scores = [[0.9, 0.7, 0.4, 0.1]]
    >>> dxm.metrics.mean_average_precision(scores, ["cat"], ["cat", "dog", "dog", "cat"])
    0.75
    """
    (COUNT | NONE).check("top", top)
    name = "map" if top is None else f"map@{top}"
    return evaluate(scores, query_labels, gallery_labels, metrics=[name])[name]


def percentage(scores: _Array, fraction: float = 0.2) -> float:
    """The share of queries whose pair ranks within ceil(fraction × n). Query i's pair is item i.

    The matrix must be square. For any other, give ``evaluate`` the groups.

    Examples
    --------
    Only the first query has its pair in the better half.

    >>> import dxm
    >>> dxm.metrics.percentage([[0.9, 0.1], [0.8, 0.3]], fraction=0.5)
    0.5
    """
    [value] = evaluate(scores, metrics=[f"percentage@{fraction}"]).values()
    return value


def evaluate(
    scores: _Array,
    query_labels: _Array | None = None,
    gallery_labels: _Array | None = None,
    *,
    metrics: Iterable[str],
    query_groups: ArrayLike | None = None,
    gallery_groups: ArrayLike | None = None,
) -> dict[str, float]:
    """Any of the metrics by name, such as ``"map11"``, ``"precision@10"`` or ``"median_rank"``.

    In a square matrix, query i's pair is item i. For any other, as where an image has several
    captions, give each query and each item its group, and list each image once. A query's pairs
    are then its group's items.

    Examples
    --------
    >>> import dxm
    >>> scores = [[0.9, 0.1], [0.8, 0.3]]
    >>> labels = ["cat", "dog"]
    >>> dxm.metrics.evaluate(scores, labels, labels, metrics=["map", "median_rank"])
    {'map': 0.75, 'median_rank': 1.5}
    >>> groups = {"query_groups": ["a.jpg"], "gallery_groups": ["b.jpg", "a.jpg", "a.jpg"]}
    >>> dxm.metrics.evaluate([[0.9, 0.2, 0.7]], metrics=["pair_recall@2", "mrr"], **groups)
    {'pair_recall@2': 1.0, 'mrr': 0.5}
    """
    groups = _matched_groups(query_groups, gallery_groups)
    chosen, table = _per_query(scores, query_labels, gallery_labels, metrics, groups)
    grouped = groups is not None and any(len(np.unique(side)) < len(side) for side in groups)
    return {str(m): overall(m, table[:, column], grouped) for column, m in enumerate(chosen)}


def precision_recall_curve(
    scores: _Array, query_labels: _Array, gallery_labels: _Array
) -> tuple[np.ndarray, np.ndarray]:
    """Mean interpolated precision, and the recalls 0, 0.05, …, 1 at which it is taken.

    Examples
    --------
    >>> import dxm
    >>> scores = [[0.9, 0.7, 0.4, 0.1]]
    >>> gallery = ["cat", "dog", "dog", "cat"]
    >>> precision, recall = dxm.metrics.precision_recall_curve(scores, ["cat"], gallery)
    >>> recall[::10].tolist(), precision[::10].tolist()
    ([0.0, 0.5, 1.0], [1.0, 1.0, 0.5])
    """
    _, table = _per_query(scores, query_labels, gallery_labels, ["map"])
    precision = np.nanmean(table[:, 1:], axis=0)
    recall = np.linspace(0, 1, CURVE_POINTS)
    return precision, recall


def _per_query(
    scores: _Array,
    query_labels: _Array | None,
    gallery_labels: _Array | None,
    names: Iterable[str],
    groups: list[np.ndarray] | None = None,
) -> tuple[list[Metric], np.ndarray]:
    scores = np.array(
        dense(as_matrix(with_finite_fillers(scores), "scores")), np.float64, order="C"
    )
    n_queries, n_items = scores.shape
    if not n_queries:
        raise InputError("scores has no rows.")
    if (query_labels is None) != (gallery_labels is None):
        raise InputError("query_labels and gallery_labels go together.")
    if query_labels is None or gallery_labels is None:
        queries = Labels.none(n_queries)
        gallery = Labels.none(n_items)
    else:
        queries, gallery = _matched(query_labels, gallery_labels)
        if (len(queries), len(gallery)) != scores.shape:
            raise InputError(
                f"scores has shape {scores.shape}, but there are labels for {len(queries)} "
                f"queries and {len(gallery)} gallery items."
            )
    metrics = choose(names, paired=True, labelled=queries.matrix.nnz > 0)
    by_pair = any(metric.by_pair for metric in metrics)
    if by_pair and groups is None and n_queries != n_items:
        needing = next(metric for metric in metrics if metric.by_pair)
        raise InputError(
            f"{needing} needs each query's pairs, which {n_queries:,} queries against {n_items:,} "
            "items don't show. Give dxm.metrics.evaluate query_groups and gallery_groups, such "
            "as the image that each row and each column belongs to."
        )
    query_groups, item_groups = groups or [np.arange(n_queries), np.arange(n_items)]
    if (len(query_groups), len(item_groups)) != scores.shape:
        raise InputError(
            f"scores has shape {scores.shape}, but there are groups for {len(query_groups)} "
            f"queries and {len(item_groups)} gallery items."
        )
    unpaired = np.flatnonzero(~np.isin(query_groups, item_groups))
    if by_pair and len(unpaired):
        raise InputError(f"No gallery item is in the group of query {unpaired[0]} (from 0).")
    evaluator = Evaluator(metrics, DistinctRows.of(gallery, item_groups))
    return metrics, evaluator(scores, GIVEN, DistinctRows.of(queries, query_groups))


def _matched_groups(
    queries: ArrayLike | None, gallery: ArrayLike | None
) -> list[np.ndarray] | None:
    if queries is None and gallery is None:
        return None
    if queries is None or gallery is None:
        raise InputError("query_groups and gallery_groups go together.")
    sides = [np.ravel(queries), np.ravel(gallery)]
    # As Python's values: NumPy would round long ids of two types to floats, which may be equal.
    keys = [key for side in sides for key in side.tolist()]
    if any(key is None or (isinstance(key, float) and math.isnan(key)) for key in keys):
        raise InputError("A group is None or NaN. Give each query and each item its group.")
    if not all(side.dtype.kind in "biuf" for side in sides):
        keys = np.concatenate(sides).astype(str).tolist()
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    return np.split(np.array([numbers[key] for key in keys], int), [len(sides[0])])


def _label_columns(labels: _Array) -> int:
    """The width of a label matrix. A vector has one column."""
    shape = np.shape(labels)
    return max(shape[1], 1) if len(shape) > 1 else 1


def _matched(query_labels: _Array, gallery_labels: _Array) -> list[Labels]:
    parts = [as_labels(query_labels, "query_labels"), as_labels(gallery_labels, "gallery_labels")]
    if all(getattr(labels, "classes", None) for labels in (query_labels, gallery_labels)):
        return align(parts)
    # A plain matrix names its classes by column alone, so both sides need the same columns.
    n_columns = _label_columns(query_labels)
    if n_columns != _label_columns(gallery_labels):
        raise InputError(
            "query_labels and gallery_labels must be two vectors, or two 0/1 matrices with the "
            "same columns."
        )
    if n_columns > 1:
        return [Labels(parts[0].classes, part.matrix) for part in parts]
    return align(parts)
