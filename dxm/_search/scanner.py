"""A gallery's best items from a scan of fixed-point copies, with exact scores for the few left.

The full ranking rounds a query's scores to a grid, which depends on their range over the whole
gallery. The scan bounds that range as well, so it gives the same scores and the same ties.
"""

import weakref
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from dxm._data.matrices import row_lengths
from dxm._evaluation.grid import ScoreGrid
from dxm._models.terms import Scorer, Term
from dxm._runtime.rows import ranges
from dxm._search.filters import Filter
from dxm._search.items import Items
from dxm._solvers.scan.bounds import Asking
from dxm._solvers.scan.codes import TILE, Codes, encode
from dxm._solvers.scan.shortlists import Shelf, batch_size, shortlists

SHELF_VALUES = 1 << 23  # coded at once
#: Segments with fewer items share shelves, which are coded again whenever the index changes.
OWN_SHELF_ITEMS = 4096
LARGEST_BOUND = 1e30  # which float32 still holds

Hits = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Exact:
    """What gives the true scores: a scorer for the items at some positions, and its grid."""

    scorer: Callable[[np.ndarray], Scorer]
    grid: ScoreGrid


class Scanner:
    """``key`` names what the terms make of items. A segment keeps its codes under it."""

    def __init__(self, items: Items, terms: list[Term], key: Hashable, threads: int) -> None:
        self._terms = terms
        self._threads = threads
        self._n_items = len(items.distinct_rows)
        self._shelves = list(_shelves(items, terms, key))
        by_term = zip(*(shelf.codes for shelf in self._shelves), strict=True)
        self._longest = [max(codes.longest for codes in term) for term in by_term]
        self._marks: weakref.WeakKeyDictionary[Filter, list[np.ndarray]]
        self._marks = weakref.WeakKeyDictionary()

    def top(
        self, queries: np.ndarray, count: int, among: Filter, exact: Exact
    ) -> Iterator[Hits | None]:
        """Each query's best items and their scores, or None where it needs the full ranking."""
        if among not in self._marks:
            mask = None if among.is_all else among.mask
            self._marks[among] = [shelf.marks(mask) for shelf in self._shelves]
        for start, stop in ranges(len(queries), batch_size(self._n_items, count, self._threads)):
            yield from self._top(queries[start:stop], count, among, exact)

    def _top(
        self, queries: np.ndarray, count: int, among: Filter, exact: Exact
    ) -> Iterator[Hits | None]:
        asking = self._asking(queries)
        margins = self._margins(asking, exact.grid)
        if margins is None:
            yield from [None] * len(queries)
            return
        marks = self._marks[among]
        found = shortlists(asking, self._shelves, marks, count, margins, self._threads)
        scores = {}
        extremes = np.array([shortlist.extremes for shortlist in found])
        for number, shortlist in enumerate(found):
            if shortlist.items is not None:
                [scores[number]] = exact.scorer(shortlist.items)(queries[number : number + 1])
                if among.is_all:
                    extremes[number, 2:] = scores[number].max()
        steps = self._steps(queries, extremes, list(scores), exact)
        for number, (shortlist, step) in enumerate(zip(found, steps, strict=True)):
            if shortlist.items is None or np.isnan(step):
                yield None
                continue
            rounded = np.rint(scores[number] / step) * step + 0.0
            best = np.argsort(-rounded, kind="stable")[:count]
            yield shortlist.items[best], rounded[best]

    def _asking(self, queries: np.ndarray, sign: float = 1.0) -> list[Asking]:
        return [
            Asking(
                np.array(term.queries(queries), np.float64, order="C"),
                sign * term.factor,
                term.power,
                term.is_manhattan,
            )
            for term in self._terms
        ]

    def _margins(self, asking: list[Asking], grid: ScoreGrid) -> np.ndarray | None:
        """More than a step of each query's grid. None for queries that the codes don't suit."""
        sizes = np.zeros(len(asking[0].rows))
        for term, longest, codes in zip(asking, self._longest, self._shelves[0].codes, strict=True):
            width = len(codes.centre)
            lengths = row_lengths(term.rows)
            if term.rows.shape[1] != width or not max(lengths.max(), longest) < LARGEST_BOUND:
                return None
            largest = (
                np.sqrt(width) * (lengths + longest) if term.is_manhattan else lengths * longest
            )
            room = (LARGEST_BOUND / max(abs(term.factor), 1)) ** (1 / term.power)
            if 4 * np.sqrt(width) * largest.max() > room:
                return None
            sizes += abs(term.factor) * largest**term.power
        return 2 * grid.steps(np.column_stack([-sizes, sizes]))

    def _steps(
        self, queries: np.ndarray, extremes: np.ndarray, needed: list[int], exact: Exact
    ) -> np.ndarray:
        """Each grid's step, or NaN. It is a power of two, so the bounds mostly settle it."""
        steps = np.full(len(queries), np.nan)
        unsure = np.array(needed, int)
        for sign, ends in ((0.0, slice(0)), (-1.0, slice(0, 2)), (1.0, slice(2, 4))):
            if sign:
                extremes[unsure, ends] = self._extremes(queries[unsure], sign, exact)[:, None]
                unsure = unsure[~np.isnan(extremes[unsure]).any(axis=1)]
            low_from, low_to, high_from, high_to = extremes[unsure].T
            widest = exact.grid.steps(np.column_stack([low_from, high_to]))
            narrowest = exact.grid.steps(np.column_stack([low_to, high_from]))
            is_sure = (sign > 0) | ((widest == narrowest) & (low_to <= high_from))
            steps[unsure[is_sure]] = widest[is_sure]
            unsure = unsure[~is_sure]
            if not len(unsure):
                break
        return steps

    def _extremes(self, queries: np.ndarray, sign: float, exact: Exact) -> np.ndarray:
        """Each query's highest score or, with a negative sign, its lowest; or NaN."""
        marks = [shelf.marks(None) for shelf in self._shelves]
        asking = self._asking(queries, sign)
        found = shortlists(asking, self._shelves, marks, 1, np.zeros(len(queries)), self._threads)
        extremes = np.full(len(queries), np.nan)
        for number, shortlist in enumerate(found):
            if shortlist.items is not None:
                scores = exact.scorer(shortlist.items)(queries[number : number + 1])
                extremes[number] = sign * (sign * scores).max()
        return extremes


def _shelves(items: Items, terms: list[Term], key: Hashable) -> Iterator[Shelf]:
    rows = items.distinct_rows
    step = max(SHELF_VALUES // items.vectors(rows[:1]).shape[1] // TILE, 1) * TILE

    def coded(places: np.ndarray) -> list[list[Codes]]:
        blocks = (items.vectors(rows[places[a:b]]) for a, b in ranges(len(places), step))
        return [
            [encode(term.items(block), term.is_manhattan) for term in terms] for block in blocks
        ]

    def shelved(codes: list[list[Codes]], places: np.ndarray) -> Iterator[Shelf]:
        return map(Shelf, codes, (places[a:b] for a, b in ranges(len(places), step)))

    shared = [np.empty(0, np.int64)]
    for part, start, stop in items.spans():
        places = np.arange(*rows.searchsorted([start, stop]))
        if len(places) < OWN_SHELF_ITEMS:
            shared.append(places)
            continue
        # Which of its rows are items depends on the segments before it, through groups.
        kept = part.keep(("codes", key), dict)
        positions = rows[places] - start
        if "codes" not in kept or not np.array_equal(kept["codes"][0], positions):
            kept["codes"] = (positions, coded(places))
        yield from shelved(kept["codes"][1], places)
    places = np.concatenate(shared)
    yield from shelved(coded(places), places)
