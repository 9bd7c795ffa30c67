"""From a batch of scores to a row of metric values for each query.

Items are relevant to a query when they share a label, and are its pairs when in its group.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cache, partial

import numpy as np

from dxm._data.groups import DistinctRows
from dxm._data.labels import Labels
from dxm._metrics import measures
from dxm._metrics.grid import ScoreGrid
from dxm._metrics.measures import Ties
from dxm._metrics.names import RSUM, SUMMED, Metric
from dxm._solvers.ranking.keys import extremes, pack, telling_ties, ties_of_pairs
from dxm._solvers.ranking.sorting import Sorter


def label_bits(labels: Labels) -> np.ndarray:
    """(n_rows, n_words) uint32, in which bit c % 32 of word c // 32 stands for class c."""
    cells = labels.matrix.tocoo()
    n_words = math.ceil(len(labels.classes) / 32)
    words = np.zeros((len(labels), n_words), np.uint32)
    word, bit = np.divmod(cells.col.astype(np.int64), 32)
    masks = (1 << bit).astype(np.uint32)
    np.bitwise_or.at(words, (cells.row, word), masks)
    return words


class Relevance:
    """Which of some items are relevant to queries, given by their ``label_bits`` or groups."""

    def __init__(self, items: DistinctRows) -> None:
        #: (n_words, n_items).
        self.label_bits = np.ascontiguousarray(label_bits(items.labels).T)
        self._groups = items.groups
        self._by_group = np.argsort(items.groups, kind="stable")
        self._sorted_groups = items.groups[self._by_group]

    def shares_a_label(self, bits: np.ndarray) -> np.ndarray:
        """(n_queries, n_items) marks."""
        shares = np.zeros((len(bits), len(self._groups)), bool)
        for word, of_items in enumerate(self.label_bits):
            queries = np.flatnonzero(bits[:, word])
            shares[queries] |= bits[queries, word, None] & of_items != 0
        return shares

    def is_a_pair(self, groups: np.ndarray) -> np.ndarray:
        return groups[:, None] == self._groups

    def pairs(self, groups: np.ndarray) -> list[np.ndarray]:
        """For each query, the positions of the items in its group."""
        starts = np.searchsorted(self._sorted_groups, groups, "left")
        stops = np.searchsorted(self._sorted_groups, groups, "right")
        return [self._by_group[start:stop] for start, stop in zip(starts, stops, strict=True)]


CURVE_POINTS = measures.RECALL_STEPS + 1
#: NumPy ranks fewer items than this sooner than the kernels would be compiled.
LONG_RANKING = 4096
SHORT_BATCH_SCORES = 1 << 16  # NumPy's many temporaries then stay in cache
FIRST_HIT_WITHIN = ("percentage", "pair_recall")


class Evaluator:
    """Scores rankings of one gallery."""

    def __init__(self, metrics: Sequence[Metric], gallery: DistinctRows) -> None:
        self._metrics = metrics
        self._relevance = Relevance(gallery)
        self._wants_pairs = any(metric.by_pair for metric in metrics)
        self._wants_classes = not all(metric.by_pair for metric in metrics)

    def __call__(self, scores: np.ndarray, grid: ScoreGrid, queries: DistinctRows) -> np.ndarray:
        """From (n_queries, n_items) scores, a table of (n_queries, n_metrics + CURVE_POINTS).

        It has a column for each metric, and then the precision-recall curve. Values by class are
        NaN for unlabelled queries, and those by pair for queries whose group has no item.
        """
        n_queries, n_items = scores.shape
        is_long = n_items >= LONG_RANKING
        find_ties = self._by_kernels if is_long else self._by_numpy
        step = n_queries if is_long else max(SHORT_BATCH_SCORES // n_items, 1)
        bits = label_bits(queries.labels)
        is_labelled = np.count_nonzero(bits, axis=1) > 0
        table = np.empty((n_queries, len(self._metrics) + CURVE_POINTS))
        for start in range(0, n_queries, max(step, 1)):
            some = slice(start, start + step)
            ties = find_ties(scores[some], grid, bits[some], queries.groups[some])
            table[some] = metric_values(self._metrics, n_items, is_labelled[some], *ties)
        return table

    def _by_numpy(
        self, scores: np.ndarray, grid: ScoreGrid, bits: np.ndarray, groups: np.ndarray
    ) -> tuple[Ties | None, Ties | None]:
        levels = grid.levels(scores)
        by_class = by_pair = None
        if self._wants_classes:
            by_class = Ties.of_levels(levels, self._relevance.shares_a_label(bits))
        if self._wants_pairs:
            by_pair = Ties.of_levels(levels, self._relevance.is_a_pair(groups))
        return by_class, by_pair

    def _by_kernels(
        self, scores: np.ndarray, grid: ScoreGrid, bits: np.ndarray, groups: np.ndarray
    ) -> tuple[Ties | None, Ties | None]:
        n_queries, n_items = scores.shape
        class_depth, pair_depth = (self._depth(by_pair, n_items) for by_pair in (False, True))
        sorter_for = cache(partial(Sorter, n_items))
        places = np.empty(n_items + 1, np.int32)
        pairs = self._relevance.pairs(groups)
        by_class = [np.empty((0, 4), np.int64)] * n_queries
        by_pair = by_class.copy()
        precision_sums = np.zeros(n_queries)
        for query, row in enumerate(scores):
            scale = grid.scale(*extremes(row))
            sorter = sorter_for(scale.key_type)
            pack(*scale.evenly_spaced(row), bits[query], self._relevance.label_bits, sorter.keys)
            if self._wants_pairs:
                by_pair[query] = ties_of_pairs(sorter.keys, pairs[query], pair_depth)
            if self._wants_classes and bits[query].any():
                by_class[query], precision_sums[query] = telling_ties(
                    sorter.in_order(), class_depth, measures.RECALL_STEPS, places
                )
        n_relevant = np.array([ties[-1:, 2:].sum() for ties in by_class])
        n_pairs = np.array([len(items) for items in pairs])
        return (
            Ties.of_tables(by_class, n_relevant, precision_sums) if self._wants_classes else None,
            Ties.of_tables(by_pair, n_pairs) if self._wants_pairs else None,
        )

    def _depth(self, by_pair: bool, n_items: int) -> int:
        """The ranks within which the metrics look at every tie, and not only at the first."""
        tops = [
            metric.top(n_items)
            for metric in self._metrics
            if metric.by_pair == by_pair and metric.cut and metric.family not in FIRST_HIT_WITHIN
        ]
        return min(max(tops, default=0), n_items)


def metric_values(
    metrics: Sequence[Metric],
    n_items: int,
    is_labelled: np.ndarray,
    by_class: Ties | None,
    by_pair: Ties | None,
) -> np.ndarray:
    """An ``Evaluator``'s table, from the ties of the kinds that the metrics need."""
    table = np.full((len(is_labelled), len(metrics) + CURVE_POINTS), np.nan)
    curves = table[:, len(metrics) :]
    if by_class:
        curves[is_labelled] = measures.interpolated_precision(by_class)[is_labelled]
    for column, metric in enumerate(metrics):
        ties = by_pair if metric.by_pair else by_class
        assert ties is not None
        counts = ties.totals > 0 if metric.by_pair else is_labelled
        table[counts, column] = _values_of(metric, metric.top(n_items), ties, curves)[counts]
    return table


def _values_of(metric: Metric, top: int, ties: Ties, curves: np.ndarray) -> np.ndarray:
    match metric.family:
        case "map" if metric.cut is None:
            return measures.average_precision(ties)
        case "map":
            return measures.average_precision_within(ties, top)
        case "map11":
            return curves[:, :: measures.RECALL_STEPS // 10].mean(axis=1)
        case "precision":
            return measures.hits_within(ties, top) / top
        case "recall":
            return measures.hits_within(ties, top) / np.maximum(ties.totals, 1)
        case "ndcg":
            return measures.normalised_gain(ties, top)
        case "mrr" | "pair_mrr":
            return measures.reciprocal_rank(ties)
        case "median_rank":
            return measures.first_rank(ties)
        case "rsum":
            recalls = [Metric.parse(name) for name in SUMMED]
            return np.sum([_values_of(one, one.top(top), ties, curves) for one in recalls], axis=0)
    assert metric.family in FIRST_HIT_WITHIN
    return measures.chance_of_a_hit(ties, top)


def column_of(metric: str, values: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """From values whose last axis has the metrics ``names``. Those needn't include ``rsum``."""
    if metric == RSUM and metric not in names:
        return values[..., [names.index(name) for name in SUMMED]].sum(axis=-1)
    return values[..., names.index(metric)]


def overall(metric: Metric, values: np.ndarray, grouped: bool = False) -> float:
    """One value from the queries' own. NaN stands for a row that doesn't count."""
    if np.isnan(values).all():
        return math.nan
    if metric.family != "median_rank":
        return float(np.nanmean(values))
    median = float(np.nanmedian(values))
    return float(math.floor(median)) if grouped else median  # as the caption benchmarks do


def overall_values(
    metrics: Iterable[Metric | str], table: np.ndarray, grouped: bool
) -> dict[str, float]:
    """By name, from a table that begins with their columns. One that no query has is left out."""
    return {
        name: overall(Metric.parse(name), values, grouped)
        for name, values in zip(map(str, metrics), table.T, strict=False)
        if not np.isnan(values).all()
    }
