"""The best items for encoded queries, by whichever way is fastest. All ways give the same."""

import threading
from functools import cached_property

import numpy as np

from dxm._evaluation.grid import FINE
from dxm._models.gallery import Gallery
from dxm._models.terms import Scorer, Term
from dxm._models.traits import has_own_score
from dxm._runtime.rows import ranges
from dxm._search.filters import Filter
from dxm._search.items import Items
from dxm._store.arrays import CHUNK_ROWS
from dxm.base import Method

#: A gallery of up to so many numbers is held in memory, and ranked in full.
SMALL_GALLERY = 1 << 22
RANKING_COST = 32  # ranking an item takes about as long as multiplying so many numbers

#: Users' code needn't be safe between threads, and tokenisers aren't.
one_at_a_time = threading.RLock()


class Ranker:
    """For one direction. ``within`` replaces the method's score, for queries that are items."""

    def __init__(
        self, model: Method, items: Items, source: str, within: Term | None = None
    ) -> None:
        self._model = model
        self._items = items
        self._direction = (source, items.modality)
        self._within = within
        self._rows = items.distinct_rows
        self._width = self.vectors(np.zeros(1, int)).shape[1]
        #: None for a score of a user's own, of which nothing is known.
        self.terms: dict[str, Term] | None = None
        if within:
            self.terms = {"pair": within}
        elif not has_own_score(type(model)):
            self.terms = model._terms(*self._direction)
        self._grid = FINE if has_own_score(type(model)) else model._score_grid

    def vectors(self, places: np.ndarray) -> np.ndarray:
        return self._items.vectors(self._rows[places])

    def _scorer(self, places: np.ndarray) -> Scorer:
        vectors = self.vectors(places)
        if self._within:
            return self._within(vectors)
        return self._model.make_scorer(vectors, *self._direction)

    @property
    def _is_small(self) -> bool:
        return len(self._rows) * (self._width + RANKING_COST) <= SMALL_GALLERY

    @cached_property
    def _in_memory(self) -> Gallery:
        every_item = np.arange(len(self._rows))
        if self.terms is None:
            return Gallery.of(self._model, self.vectors(every_item), *self._direction)
        return Gallery(self._scorer(every_item), len(every_item), self._grid)

    def _in_blocks(self, queries: np.ndarray) -> np.ndarray:
        """Every score, without a copy of the vectors."""
        scores = np.empty((len(queries), len(self._rows)))
        for start, stop in ranges(len(self._rows), CHUNK_ROWS):
            scores[:, start:stop] = self._scorer(np.arange(start, stop))(queries)
        return scores

    def top(self, queries: np.ndarray, count: int, among: Filter) -> tuple[np.ndarray, np.ndarray]:
        """The positions of each query's best items among all items, and their scores."""
        if not len(among):
            return np.empty((len(queries), 0), int), np.empty((len(queries), 0))
        places = None if among.is_all else among.places
        if self.terms is None:
            with one_at_a_time:
                return self._in_memory.top(queries, count, places)
        if self._is_small:
            return self._in_memory.top(queries, count, places)
        return Gallery(self._in_blocks, len(self._rows), self._grid).top(queries, count, places)
