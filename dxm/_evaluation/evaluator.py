"""From a batch of scores to a row of figures for each query."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import gammaln

from dxm._data.groups import Distinct
from dxm._data.labels import Labels
from dxm._evaluation.grid import ScoreGrid
from dxm._evaluation.names import Metric
from dxm._solvers.ranking import measures
from dxm._solvers.ranking.sorting import in_order

CURVE_POINTS = measures.RECALL_STEPS + 1
KINDS = {
    "map": measures.AVERAGE_PRECISION,
    "precision": measures.HITS,
    "recall": measures.RECALL,
    "mrr": measures.RECIPROCAL_RANK,
    "pair_mrr": measures.RECIPROCAL_RANK,
    "ndcg": measures.NDCG,
}


def _label_bits(labels: Labels) -> np.ndarray:
    """A row of 32-bit words for each sample."""
    cells = labels.matrix.tocoo()
    n_words = math.ceil(len(labels.classes) / 32)
    words = np.zeros((len(labels), n_words), np.uint32)
    word, bit = np.divmod(cells.col.astype(np.int64), 32)
    masks = (1 << bit).astype(np.uint32)
    np.bitwise_or.at(words, (cells.row, word), masks)
    return words


class _Measures:
    """The metrics that the kernel computes from a ranking's ties: those by class, or by pair."""

    def __init__(self, metrics: Sequence[Metric], by_pair: bool, n_items: int) -> None:
        self.columns = [
            column
            for column, metric in enumerate(metrics)
            if metric.family in KINDS and metric.by_pair == by_pair
        ]
        self._kinds = np.array([KINDS[metrics[c].family] for c in self.columns], np.int64)
        self._tops = np.array([metrics[c].top(n_items) for c in self.columns], np.int64)

    def table(self, n_queries: int) -> np.ndarray:
        return np.full((n_queries, len(self.columns) + CURVE_POINTS), np.nan)

    def measure(self, ties: np.ndarray, out: np.ndarray) -> None:
        measures.measure(ties, self._kinds, self._tops, out)


class Evaluator:
    """Scores rankings of one gallery.

    Items are relevant to a query when they share a label, and are its pairs when they share its
    group.
    """

    def __init__(self, metrics: Sequence[Metric], gallery: Distinct) -> None:
        self._metrics = metrics
        self._label_bits = np.ascontiguousarray(_label_bits(gallery.labels).T)
        self._by_class = _Measures(metrics, False, len(gallery))
        self._by_pair = _Measures(metrics, True, len(gallery))
        self._items_by_group = np.argsort(gallery.groups, kind="stable")
        self._sorted_groups = gallery.groups[self._items_by_group]

    def __call__(self, scores: np.ndarray, grid: ScoreGrid, queries: Distinct) -> np.ndarray:
        """A column for each metric, then the precision-recall curve.

        Figures by class are NaN for unlabelled queries, and those by pair for queries whose group
        has no item.
        """
        n_queries, n_items = scores.shape
        wants_pairs = any(metric.by_pair for metric in self._metrics)
        wants_classes = not all(metric.by_pair for metric in self._metrics)
        wants_first_pair_only = not any(m.by_pair and m.family == "ndcg" for m in self._metrics)
        steps = grid.steps(scores)
        keys: np.ndarray = np.empty(n_items, grid.key_type)
        positions = np.empty(n_items + 1, np.int32)
        ties = np.empty((n_items, 4), np.int64)
        by_class = self._by_class.table(n_queries)
        by_pair = self._by_pair.table(n_queries)
        best_pairs = np.ones((n_queries, 4), np.int64)
        starts = np.searchsorted(self._sorted_groups, queries.groups, "left")
        stops = np.searchsorted(self._sorted_groups, queries.groups, "right")
        has_pair = stops > starts
        for row, bits in enumerate(_label_bits(queries.labels)):
            measures.pack(scores[row], steps[row], bits, self._label_bits, keys)
            if wants_pairs and has_pair[row]:
                pairs = self._items_by_group[starts[row] : stops[row]]
                count = measures.ties_of_pairs(keys, pairs, ties, wants_first_pair_only)
                best_pairs[row] = ties[0]
                if self._by_pair.columns:
                    self._by_pair.measure(ties[:count], by_pair[row])
            if wants_classes and bits.any():
                count = measures.find_ties(in_order(keys), positions, ties)
                self._by_class.measure(ties[:count], by_class[row])
        table = self._table(by_class, by_pair, best_pairs, n_items)
        pair_columns = np.flatnonzero([metric.by_pair for metric in self._metrics])
        table[np.ix_(~has_pair, pair_columns)] = np.nan
        return table

    def _table(
        self, by_class: np.ndarray, by_pair: np.ndarray, best_pairs: np.ndarray, n_items: int
    ) -> np.ndarray:
        curves = by_class[:, -CURVE_POINTS:]
        table = np.empty((len(curves), len(self._metrics) + CURVE_POINTS))
        table[:, self._by_class.columns] = by_class[:, :-CURVE_POINTS]
        table[:, self._by_pair.columns] = by_pair[:, :-CURVE_POINTS]
        table[:, -CURVE_POINTS:] = curves
        better, tied, _, pairs = best_pairs.T
        for column, metric in enumerate(self._metrics):
            if metric.family == "map11":
                table[:, column] = curves[:, :: measures.RECALL_STEPS // 10].mean(axis=1)
            elif metric.family == "median_rank":
                table[:, column] = better + (tied + 1) / (pairs + 1)
            elif metric.family in ("percentage", "pair_recall"):
                places = np.clip(metric.top(n_items) - better, 0, tied)
                table[:, column] = _chance_of_a_pair(places, tied, pairs)
        return table


def _chance_of_a_pair(places: np.ndarray, tied: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """That the first ``places`` of some tied items, in a random order, hold one of the pairs."""
    chance = places / tied
    others = tied - pairs
    chance[places > others] = 1.0
    unsure = (pairs > 1) & (places > 0) & (places <= others)
    places, tied, others = places[unsure], tied[unsure], others[unsure]
    log_ways_without = gammaln(others + 1) - gammaln(others - places + 1)
    log_ways = gammaln(tied + 1) - gammaln(tied - places + 1)
    chance[unsure] = -np.expm1(log_ways_without - log_ways)
    return chance


def overall(metric: Metric, values: np.ndarray, grouped: bool = False) -> float:
    """One figure from the queries' own. NaN stands for a row that doesn't count."""
    if np.isnan(values).all():
        return math.nan
    if metric.family != "median_rank":
        return float(np.nanmean(values))
    median = float(np.nanmedian(values))
    return float(math.floor(median)) if grouped else median  # as the caption benchmarks do
