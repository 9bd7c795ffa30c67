"""The ties of rankings that are never whole in memory, from two passes over their scores.

The first pass finds each query's range of scores, and the scores of its relevant items. The
second counts the other items between these. Any parts of a gallery add up to the same counts.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from dxm._data.groups import Distinct
from dxm._metrics.evaluator import metric_values
from dxm._metrics.grid import Scale, ScoreGrid
from dxm._metrics.names import Metric
from dxm._metrics.relevance import Relevance, label_bits
from dxm._metrics.ties import Ties
from dxm._solvers.ranking.keys import count_others, pack, sum_precisions
from dxm._solvers.ranking.sorting import Sorter


class ScoreBlock(NamedTuple):
    """Some items, and a row of their scores for each query."""

    items: Distinct
    scores: np.ndarray


class ByRelevance(NamedTuple):
    """Something about one query's relevant items, and the same about its pairs."""

    by_class: np.ndarray
    by_pair: np.ndarray


@dataclass(frozen=True)
class QueryBatch:
    """What makes items relevant to some queries, if a metric needs it."""

    bits: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, queries: Distinct, metrics: Sequence[Metric]) -> "QueryBatch":
        bits, groups = label_bits(queries.labels), queries.groups
        if all(metric.by_pair for metric in metrics):
            bits = np.zeros_like(bits)
        if not any(metric.by_pair for metric in metrics):
            groups = np.full_like(groups, -1)
        return cls(bits, groups)


@dataclass(frozen=True)
class RelevantScores:
    """The first pass. It has an entry for each query."""

    worst: np.ndarray
    best: np.ndarray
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
    """What the second pass counts between: the sorted keys of each query's relevant items."""

    scales: list[Scale]
    keys: list[ByRelevance]

    @classmethod
    def of(cls, survey: RelevantScores, grid: ScoreGrid) -> "Thresholds":
        """The survey's scores are used up, so that both needn't be held."""
        scales = list(map(grid.scale, survey.worst, survey.best))
        keys = []
        for parts, scale in zip(survey.scores, scales, strict=True):
            by_class, by_pair = (np.concatenate(scores) for scores in zip(*parts, strict=True))
            parts.clear()
            keys.append(ByRelevance(_sorted_keys(by_class, scale), _sorted_keys(by_pair, scale)))
        return cls(scales, keys)

    def count(self, blocks: Iterable[ScoreBlock], batch: QueryBatch) -> list[ByRelevance]:
        """For each bar, the other items that are better but after the last bar, and that tie."""
        counts = [
            ByRelevance(*(np.zeros(2 * len(k), np.int32) for k in both)) for both in self.keys
        ]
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
                found.by_pair[:] += _between(keys, thresholds.by_pair) - _between(
                    of_pairs, thresholds.by_pair
                )
        return counts

    def metric_values(
        self, counts: list[ByRelevance], batch: QueryBatch, metrics: Sequence[Metric], n_items: int
    ) -> Iterator[np.ndarray]:
        """A table of one row for each query, from the counts over the whole gallery."""
        for thresholds, others, bits in zip(self.keys, counts, batch.bits, strict=True):
            by_class, by_pair = map(_ties, thresholds, others)
            yield metric_values(metrics, n_items, bits.any(keepdims=True), by_class, by_pair)


def add_counts(parts: Iterator[list[ByRelevance]]) -> list[ByRelevance]:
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
    """As ``count_others``, but of all keys. Equal thresholds find nothing more than the first."""
    edges = np.maximum.accumulate(np.column_stack([thresholds, thresholds + 2]).ravel())
    return np.diff(keys.searchsorted(edges), prepend=0)


def _ties(thresholds: np.ndarray, others: np.ndarray) -> Ties:
    before = np.flatnonzero(np.diff(thresholds, prepend=-2))
    relevant = np.diff(before, append=len(thresholds))
    better, tied = others[2 * before], others[2 * before + 1]
    size = tied + relevant
    table = np.column_stack([np.cumsum(better + size) - size, size, before, relevant])
    return Ties.of_tables([table], np.array([len(thresholds)]), np.array([sum_precisions(table)]))
