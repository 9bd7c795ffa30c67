"""When an answer is *weak*: its best hit scores no higher than a bar that the index sets.

Scores mean something else under each method and encoder, so the bar comes from other queries on
the same index. It is measured on a sample of the items, whatever the filter. So it doesn't rise
with the size of the index, and a filter that shuts out what fits makes the answer weak.

An item's *fit* is its score, or the method's absolute term if its queries' scores don't compare.
Bars are on the scale of fits.
"""

from functools import cached_property

import numpy as np

from dxm._estimator.terms import Scorer
from dxm._index.items import Items
from dxm._index.ranker import Ranker
from dxm._runtime.rows import ranges

SAMPLED_ITEMS = 1024
SAMPLED_ROWS = 32
BATCH_QUERIES = 1024
FEWEST_ITEMS = 10  # with fewer, the index's rows say too little of what a good hit is

#: How much of a typed query's median score is taken off its best. Nonsense suits everything a bit.
DISCOUNT = 0.5
#: The share of the rare things whose answers are weak.
RARE_SHARE = 0.75
#: The share of the index's own rows that have the poorest hits, and how much of their lead over the
#: median a hit must have.
POOREST, LEAD = 0.1, 0.9


class Yardstick:
    """The bars of one direction. ``asking`` are the index's own rows of the queries' modality."""

    def __init__(self, ranker: Ranker, items: Items, asking: Items) -> None:
        self._items = items
        self._asking = asking
        self._target = None if asking.modality == items.modality else items.modality
        self._places = _spread(len(items.distinct_rows), SAMPLED_ITEMS)
        self._ranker = ranker
        self._typed_bar: float | None = None

    @cached_property
    def _score_sample(self) -> Scorer:
        """From queries to scores of shape (n_queries, n_sampled_items)."""
        return self._ranker.scorer_of_some(self._places)

    @cached_property
    def _fit_sample(self) -> Scorer:
        """The same for the fits."""
        if absolute := self._ranker.absolute:
            return absolute(self._ranker.vectors(self._places))
        return self._score_sample

    def fits(self, queries: np.ndarray, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Of hits, whose ``rows`` and ``scores`` are (n_queries, count). They fall as scores do.

        So a hit that scores as the sample's n-th best does gets the sample's n-th best fit. The
        sample says little of those above its second, whose own fit counts if that is higher.
        """
        absolute = self._ranker.absolute
        if absolute is None or not rows.size:
            return scores
        fits = np.empty(scores.shape)
        for start, stop in ranges(len(queries), BATCH_QUERIES):
            sample_scores = np.sort(self._score_sample(queries[start:stop]), axis=1)
            sample_fits = np.sort(self._fit_sample(queries[start:stop]), axis=1)
            for number, known, fitting in zip(
                range(start, stop), sample_scores, sample_fits, strict=True
            ):
                fits[number] = np.interp(scores[number], known, fitting)
                above = np.flatnonzero(scores[number] > known[-2:][0])
                if len(above):
                    hits = self._items.vectors(rows[number, above])
                    [own] = absolute(hits)(queries[number : number + 1])
                    fits[number, above] = np.maximum(fits[number, above], own)
        return np.minimum.accumulate(fits, axis=1)

    def medians(self, queries: np.ndarray) -> np.ndarray:
        """For each query, the fit of an ordinary item."""
        return _medians(self._fit_sample(queries))

    def bars_for_typed(self, queries: np.ndarray, rare_things: np.ndarray) -> np.ndarray:
        """A typed query must find more than most queries for ``rare_things`` do."""
        if self._typed_bar is None:
            scores = self._fit_sample(rare_things)
            fits = scores.max(axis=1) - DISCOUNT * _medians(scores)
            self._typed_bar = float(np.quantile(fits, RARE_SHARE, method="lower"))
        return self._typed_bar + DISCOUNT * self.medians(queries)

    @cached_property
    def bar_for_rows(self) -> float:
        """Any other query must find about as much as the poorest of the index's own rows do."""
        rows = self._asking.distinct_rows
        if not len(rows):
            return -np.inf
        n_partners = -(-len(self._asking) // len(rows))  # they don't count: a new query has none
        if len(self._places) < FEWEST_ITEMS * n_partners:
            return -np.inf
        queries = self._asking.vectors(rows[_spread(len(rows), SAMPLED_ROWS)], self._target)
        scores = self._fit_sample(queries)
        best = np.sort(scores, axis=1)[:, -1 - n_partners]
        bars = LEAD * best + (1 - LEAD) * _medians(scores)
        return float(np.quantile(bars, POOREST, method="lower"))


def _spread(n_all: int, most: int) -> np.ndarray:
    """Evenly spaced positions, since an index is often sorted by class or by date."""
    return np.arange(min(n_all, most)) * n_all // min(n_all, most)


def _medians(scores: np.ndarray) -> np.ndarray:
    """No two scores are added, since a user's may be as low as floats go."""
    return np.quantile(scores, 0.5, axis=1, method="lower")
