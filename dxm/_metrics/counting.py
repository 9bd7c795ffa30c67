"""Exact metrics of rankings that are never whole in memory, from two passes over their scores.

A metric needs only the ranks of a query's *relevant* items. There are two kinds: those that share
a label with it, and its pairs. The first pass collects their scores, which become *thresholds*.
The second counts the irrelevant items between each threshold and the next. Counts add up over any
parts of a gallery, so workers can share it out.

Scores are compared as *keys*: twice the number of grid steps by which a score falls short of the
query's best, plus 1 for an item that shares a label. So a lower key is a better item.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from dxm._data.groups import DistinctRows
from dxm._metrics.evaluator import Relevance, label_bits, metric_values
from dxm._metrics.grid import Scale, ScoreGrid
from dxm._metrics.measures import Ties
from dxm._metrics.names import Metric
from dxm._solvers.ranking.keys import count_others, pack, sum_precisions
from dxm._solvers.ranking.sorting import Sorter


class ScoreBlock(NamedTuple):
    """A part of a gallery, scored for a batch of queries."""

    items: DistinctRows
    #: (n_queries, n_items).
    scores: np.ndarray


class ByRelevance(NamedTuple):
    """One query's scores, thresholds or counts, for each kind of relevant item."""

    by_class: np.ndarray
    by_pair: np.ndarray


@dataclass(frozen=True)
class QueryBatch:
    """The queries' labels and groups. Where no metric needs them, they match no item."""

    #: (n_queries, n_words), as ``label_bits`` gives them.
    bits: np.ndarray
    #: (n_queries,).
    groups: np.ndarray

    @classmethod
    def of(cls, queries: DistinctRows, metrics: Sequence[Metric]) -> "QueryBatch":
        bits, groups = label_bits(queries.labels), queries.groups
        if all(metric.by_pair for metric in metrics):
            bits = np.zeros_like(bits)
        if not any(metric.by_pair for metric in metrics):
            groups = np.full_like(groups, -1)
        return cls(bits, groups)


@dataclass(frozen=True)
class RelevantScores:
    """What the first pass finds in some blocks."""

    #: (n_queries,) each: the range of all scores, which decides the step of a query's grid.
    worst: np.ndarray
    best: np.ndarray
    #: By query and then by block, the scores of the relevant items.
    scores: list[list[ByRelevance]]

    @classmethod
    def of(cls, block: ScoreBlock, batch: QueryBatch) -> "RelevantScores":
        relevance = Relevance(block.items)
        marks = relevance.shares_a_label(batch.bits)
        rows = zip(block.scores, marks, relevance.pairs(batch.groups), strict=True)
        scores = [[ByRelevance(row.compress(marked), row[pairs])] for row, marked, pairs in rows]
        return cls(block.scores.min(axis=1), block.scores.max(axis=1), scores)

    @classmethod
    def joined(cls, parts: Iterable["RelevantScores"], n_queries: int) -> "RelevantScores":
        worst, best = np.full(n_queries, np.inf), np.full(n_queries, -np.inf)
        scores: list[list[ByRelevance]] = [[] for _ in range(n_queries)]
        for part in parts:
            worst, best = np.minimum(worst, part.worst), np.maximum(best, part.best)
            for so_far, more in zip(scores, part.scores, strict=True):
                so_far += more
        return cls(worst, best, scores)


@dataclass(frozen=True)
class Thresholds:
    """For each query, its grid and the ascending keys of its relevant items. These are even."""

    scales: list[Scale]
    keys: list[ByRelevance]

    @classmethod
    def of(cls, found: RelevantScores, grid: ScoreGrid) -> "Thresholds":
        """This empties ``found``, so that scores and keys are never both held whole."""
        scales = list(map(grid.scale, found.worst, found.best))
        keys = []
        for parts, scale in zip(found.scores, scales, strict=True):
            by_class, by_pair = (np.concatenate(scores) for scores in zip(*parts, strict=True))
            parts.clear()
            keys.append(ByRelevance(_sorted_keys(by_class, scale), _sorted_keys(by_pair, scale)))
        return cls(scales, keys)

    def count(self, blocks: Iterable[ScoreBlock], batch: QueryBatch) -> list[ByRelevance]:
        """The second pass. For each query and kind, an array of (2 * n_thresholds,) counts.

        Entry 2i counts the irrelevant items that rank strictly between thresholds i - 1 and i.
        Entry 2i + 1 counts those that tie with threshold i. Of equal thresholds, the first has all.
        """
        counts = [ByRelevance(*map(_no_counts, thresholds)) for thresholds in self.keys]
        for items, scores in blocks:
            relevance = Relevance(items)
            sorter_for = cache(partial(Sorter, len(items)))
            for query, pairs in enumerate(relevance.pairs(batch.groups)):
                scale = self.scales[query]
                sorter = sorter_for(scale.key_type)
                spaced = scale.evenly_spaced(scores[query])
                pack(*spaced, batch.bits[query], relevance.label_bits, sorter.keys)
                of_pairs = np.sort(sorter.keys[pairs])
                keys = sorter.in_order()
                thresholds, found = self.keys[query], counts[query]
                count_others(keys, thresholds.by_class, found.by_class)
                # A key doesn't tell a pair, so all items are counted, and the pairs taken off.
                found.by_pair[:] += _between(keys, thresholds.by_pair)
                found.by_pair[:] -= _between(of_pairs, thresholds.by_pair)
        return counts

    def metric_values(
        self, counts: list[ByRelevance], batch: QueryBatch, metrics: Sequence[Metric], n_items: int
    ) -> Iterator[np.ndarray]:
        """For each query, its row of an ``Evaluator``'s table, from the whole gallery's counts."""
        for thresholds, others, bits in zip(self.keys, counts, batch.bits, strict=True):
            by_class, by_pair = map(_ties, thresholds, others)
            yield metric_values(metrics, n_items, bits.any(keepdims=True), by_class, by_pair)


def _no_counts(thresholds: np.ndarray) -> np.ndarray:
    return np.zeros(2 * len(thresholds), np.int32)


def add_counts(parts: Iterator[list[ByRelevance]]) -> list[ByRelevance]:
    """The sum of what ``Thresholds.count`` gave for each part of a gallery."""
    # What a worker has sent may be read-only.
    totals = [
        ByRelevance(*(np.require(one, requirements="W") for one in two)) for two in next(parts)
    ]
    for part in parts:
        for total, more in zip(totals, part, strict=True):
            total.by_class[:] += more.by_class
            total.by_pair[:] += more.by_pair
    return totals


def _sorted_keys(scores: np.ndarray, scale: Scale) -> np.ndarray:
    values, best, step = scale.evenly_spaced(scores)
    sorter = Sorter(len(scores), scale.key_type)
    sorter.keys[:] = 2 * (np.rint(best / step) - np.rint(values / step))
    return sorter.in_order().copy()


def _between(keys: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Counts in the layout of ``Thresholds.count``, of all these ascending keys."""
    edges = np.maximum.accumulate(np.column_stack([thresholds, thresholds + 2]).ravel())
    return np.diff(keys.searchsorted(edges), prepend=0)


def _ties(thresholds: np.ndarray, others: np.ndarray) -> Ties:
    """One query's ties: each distinct threshold is one. ``others`` has the irrelevant counts."""
    before = np.flatnonzero(np.diff(thresholds, prepend=-2))
    relevant = np.diff(before, append=len(thresholds))
    better, tied = others[2 * before], others[2 * before + 1]
    size = tied + relevant
    table = np.column_stack([np.cumsum(better + size) - size, size, before, relevant])
    return Ties.of_tables([table], np.array([len(thresholds)]), np.array([sum_precisions(table)]))
