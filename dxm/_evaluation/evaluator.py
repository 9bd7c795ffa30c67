"""From a batch of scores to a row of figures for each query."""

import math
from collections.abc import Sequence

import numpy as np

from dxm._data.labels import Labels
from dxm._evaluation.names import Metric
from dxm._solvers.ranking import measures
from dxm._solvers.ranking.sorting import in_order

CURVE_POINTS = measures.RECALL_STEPS + 1
KINDS = {"map": measures.AVERAGE_PRECISION, "precision": measures.HITS, "recall": measures.RECALL}


def _label_bits(labels: Labels) -> np.ndarray:
    """A row of 32-bit words for each sample."""
    cells = labels.matrix.tocoo()
    n_words = math.ceil(len(labels.classes) / 32)
    words = np.zeros((len(labels), n_words), np.uint32)
    word, bit = np.divmod(cells.col.astype(np.int64), 32)
    masks = (1 << bit).astype(np.uint32)
    np.bitwise_or.at(words, (cells.row, word), masks)
    return words


class Evaluator:
    """Scores rankings of one gallery. Items are relevant to a query when they share a label."""

    def __init__(self, metrics: Sequence[Metric], gallery: Labels) -> None:
        self._metrics = metrics
        self._gallery = np.ascontiguousarray(_label_bits(gallery).T)
        self._counted = [i for i, metric in enumerate(metrics) if metric.family in KINDS]
        self._kinds = np.array([KINDS[metrics[i].family] for i in self._counted], np.int64)
        self._tops = np.array([metrics[i].top(len(gallery)) for i in self._counted], np.int64)

    def __call__(
        self,
        scores: np.ndarray,
        steps: np.ndarray,
        queries: Labels,
        first_pair: int = 0,
        key_type: type = np.int32,
    ) -> np.ndarray:
        """A column for each metric, then the precision-recall curve.

        Query i's pair is item ``first_pair + i``. Figures by class are NaN for unlabelled queries.
        """
        n_queries, n_items = scores.shape
        n_metrics = len(self._metrics)
        n_counted = len(self._counted)
        by_pair = [metric.by_pair for metric in self._metrics]
        keys: np.ndarray = np.empty(n_items, key_type)
        positions = np.empty(n_items + 1, np.int32)
        groups = np.empty((n_items, 4), np.int64)
        figures = np.full((n_queries, n_counted + CURVE_POINTS), np.nan)
        better = np.zeros(n_queries)
        tied = np.ones(n_queries)
        for row, bits in enumerate(_label_bits(queries)):
            measures.pack(scores[row], steps[row], bits, self._gallery, keys)
            if any(by_pair):
                better[row], tied[row] = measures.rank_of(keys, first_pair + row)
            if bits.any() and not all(by_pair):
                count = measures.find_groups(in_order(keys), positions, groups)
                measures.measure(groups[:count], self._kinds, self._tops, figures[row])

        curves = figures[:, n_counted:]
        table = np.empty((n_queries, n_metrics + CURVE_POINTS))
        table[:, self._counted] = figures[:, :n_counted]
        table[:, n_metrics:] = curves
        for i, metric in enumerate(self._metrics):
            if metric.family == "map11":
                table[:, i] = curves[:, :: measures.RECALL_STEPS // 10].mean(axis=1)
            elif metric.family == "median_rank":
                table[:, i] = better + (tied + 1) / 2
            elif metric.by_pair:
                table[:, i] = np.clip((metric.top(n_items) - better) / tied, 0, 1)
        return table


def overall(metric: Metric, values: np.ndarray) -> float:
    """One figure from the queries' own."""
    return float(np.median(values) if metric.family == "median_rank" else np.nanmean(values))
