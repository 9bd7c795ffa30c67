"""A gallery's best items from a scan of fixed-point copies, with exact scores for the few left.

The full ranking rounds a query's scores to a grid, which depends on their range over the whole
gallery. The scan bounds that range as well, so it gives the same scores and the same ties.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from dxm._data.matrices import row_lengths
from dxm._estimator.gallery import Gallery, Hits
from dxm._estimator.terms import Scorer, Term
from dxm._index.conditions import Filter
from dxm._index.items import Items
from dxm._metrics.grid import ScoreGrid, round_scores, top_k
from dxm._runtime.rows import ranges
from dxm._solvers.scan.bounds import QueryTerm
from dxm._solvers.scan.codes import TILE, QuantisedRows, encode
from dxm._solvers.scan.shortlists import QuantisedBlock, batch_size, shortlists

#: In a gallery of so many items, a filter that keeps at most one in so many gets its own codes.
NARROWED_ITEMS, NARROW_SHARE = 1 << 18, 8
LOWEST, HIGHEST = slice(0, 2), slice(2, 4)  # of a shortlist's extremes
LARGEST_BOUND = 1e30  # which float32 still holds
BLOCK_VALUES = 1 << 23  # coded at once
#: Segments with fewer items share blocks, which are coded again whenever the index changes.
OWN_BLOCK_ITEMS = 4096

#: One query's best items and their scores, each of shape (count,).
QueryHits = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Exact:
    """What gives the true scores: a scorer for the items at some positions, and its grid."""

    scorer: Callable[[np.ndarray], Scorer]
    grid: ScoreGrid


@dataclass(frozen=True)
class QuantisedGallery(Gallery):
    """The items that pass a filter. It is made for one search, and its scanner is kept for all."""

    scanner: "Scanner"
    among: Filter
    exact: Exact
    #: The same items, for the queries that the scan can't decide.
    unquantised: Gallery

    def top(self, queries: np.ndarray, count: int) -> Hits:
        places, scores = np.empty((len(queries), count), int), np.empty((len(queries), count))
        undecided = []
        for number, hits in enumerate(self.scanner.top(queries, count, self.among, self.exact)):
            if hits is None:
                undecided.append(number)
            else:
                places[number], scores[number] = hits
        if undecided:
            places[undecided], scores[undecided] = self.unquantised.top(queries[undecided], count)
        return places, scores


class Scanner:
    """Holds the quantised blocks of a gallery, and what each filter makes of them."""

    def __init__(self, blocks: list[QuantisedBlock], terms: list[Term], threads: int) -> None:
        self._terms = terms
        self._threads = threads
        self._n_items = sum(len(block.items) for block in blocks)
        self._blocks = blocks
        by_term = zip(*(block.codes for block in self._blocks), strict=True)
        self._longest = [max(codes.longest for codes in term) for term in by_term]
        self._marks: WeakKeyDictionary[Filter, list[np.ndarray]] = WeakKeyDictionary()
        self._narrowed: WeakKeyDictionary[Filter, list[QuantisedBlock]] = WeakKeyDictionary()

    def top(
        self, queries: np.ndarray, count: int, among: Filter, exact: Exact
    ) -> list[QueryHits | None]:
        """Each query's best items and their scores, or None where it needs the full ranking."""
        found: list[QueryHits | None] = [None] * len(queries)
        margins = self._margins(self._query_terms(queries), exact.grid)
        if margins is None:
            return found
        is_narrow = self._n_items >= max(NARROWED_ITEMS, NARROW_SHARE * len(among))
        step = batch_size(self._n_items, count, self._threads)
        for way in (self._scan_filtered, self._scan_all) if is_narrow else (self._scan_all,):
            left = [number for number, hits in enumerate(found) if hits is None]
            for start, stop in ranges(len(left), step):
                batch = left[start:stop]
                answers = way(queries[batch], margins[batch], count, among, exact)
                for number, hits in zip(batch, answers, strict=True):
                    found[number] = hits
        return found

    def _scan_filtered(
        self, queries: np.ndarray, margins: np.ndarray, count: int, among: Filter, exact: Exact
    ) -> Iterator[QueryHits | None]:
        """Only the items that pass are scanned, so the grid stays unknown.

        Scores that are more than a margin apart have the same order on any grid that it may be.
        They are rounded to the coarsest of those. Closer ones are left to a scan of all items.
        """
        if among not in self._narrowed:
            narrowed = (block.narrowed(among.mask) for block in self._blocks)
            self._narrowed[among] = [block for block in narrowed if len(block.items)]
        blocks = self._narrowed[among]
        marks = [block.marks(None) for block in blocks]
        found = shortlists(self._query_terms(queries), blocks, marks, count, margins, self._threads)
        for query, margin, shortlist in zip(queries, margins, found, strict=True):
            items = among.places if shortlist.items is None else shortlist.items
            [scores] = exact.scorer(items)(query[None])
            ascending = np.sort(scores)
            gaps = np.diff(ascending[ascending >= ascending[-count] - margin])
            is_clear = ((gaps == 0) | (gaps > margin)).all()
            step = min(margin / 2, exact.grid.largest_step)
            yield _best(items, scores, step, count) if is_clear else None

    def _scan_all(
        self, queries: np.ndarray, margins: np.ndarray, count: int, among: Filter, exact: Exact
    ) -> Iterator[QueryHits | None]:
        if among not in self._marks:
            mask = None if among.is_all else among.mask
            self._marks[among] = [block.marks(mask) for block in self._blocks]
        query_terms, marks = self._query_terms(queries), self._marks[among]
        found = shortlists(query_terms, self._blocks, marks, count, margins, self._threads)
        scores = {}
        extremes = np.array([shortlist.extremes for shortlist in found])
        for number, shortlist in enumerate(found):
            if shortlist.items is not None:
                [scores[number]] = exact.scorer(shortlist.items)(queries[number : number + 1])
                if among.is_all:
                    extremes[number, HIGHEST] = scores[number].max()
        steps = self._steps(queries, extremes, list(scores), exact)
        for number, (shortlist, step) in enumerate(zip(found, steps, strict=True)):
            if shortlist.items is None or np.isnan(step):
                yield None
            else:
                yield _best(shortlist.items, scores[number], step, count)

    def _query_terms(self, queries: np.ndarray, sign: float = 1.0) -> list[QueryTerm]:
        return [
            QueryTerm(
                np.array(term.queries(queries), np.float64, order="C"),
                sign * term.factor,
                term.power,
                term.is_manhattan,
            )
            for term in self._terms
        ]

    def _margins(self, query_terms: list[QueryTerm], grid: ScoreGrid) -> np.ndarray | None:
        """More than a step of each query's grid. None for queries that the codes don't suit."""
        sizes = np.zeros(len(query_terms[0].rows))
        for term, longest, codes in zip(
            query_terms, self._longest, self._blocks[0].codes, strict=True
        ):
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
        return 2 * grid.spanning_steps(np.column_stack([-sizes, sizes]))

    def _steps(
        self, queries: np.ndarray, extremes: np.ndarray, needed: list[int], exact: Exact
    ) -> np.ndarray:
        """Each grid's step, or NaN. It is a power of two, so the bounds mostly settle it."""
        steps = np.full(len(queries), np.nan)
        unsure = np.array(needed, int)
        for sign, ends in ((0.0, None), (-1.0, LOWEST), (1.0, HIGHEST)):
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
        marks = [block.marks(None) for block in self._blocks]
        query_terms = self._query_terms(queries, sign)
        found = shortlists(
            query_terms, self._blocks, marks, 1, np.zeros(len(queries)), self._threads
        )
        extremes = np.full(len(queries), np.nan)
        for number, shortlist in enumerate(found):
            if shortlist.items is not None:
                scores = exact.scorer(shortlist.items)(queries[number : number + 1])
                extremes[number] = sign * (sign * scores).max()
        return extremes


def _best(items: np.ndarray, scores: np.ndarray, step: float, count: int) -> QueryHits:
    rounded = round_scores(scores, step)
    best = top_k(rounded, count)
    return items[best], rounded[best]


def quantised_blocks(items: Items, terms: list[Term], key: Hashable) -> Iterator[QuantisedBlock]:
    """The blocks that a scan reads, with fixed-point codes for each term of the score.

    A large segment caches its own codes under ``key``, so a change of the index recodes little.
    """
    rows = items.distinct_rows
    step = max(BLOCK_VALUES // items.vectors(rows[:1]).shape[1] // TILE, 1) * TILE

    def coded(places: np.ndarray) -> list[list[QuantisedRows]]:
        parts = (items.vectors(rows[places[a:b]]) for a, b in ranges(len(places), step))
        return [[encode(term.items(part), term.is_manhattan) for term in terms] for part in parts]

    def as_blocks(codes: list[list[QuantisedRows]], places: np.ndarray) -> Iterator[QuantisedBlock]:
        return map(QuantisedBlock, codes, (places[a:b] for a, b in ranges(len(places), step)))

    shared = [np.empty(0, np.int64)]
    for part, start, stop in items.spans():
        places = np.arange(*rows.searchsorted([start, stop]))
        if len(places) < OWN_BLOCK_ITEMS:
            shared.append(places)
            continue
        # Which of its rows are items depends on the segments before it, through groups.
        positions = rows[places] - start
        kept: dict[str, Any] = part.keep(("codes", key), dict)
        earlier_positions, codes = kept.get("codes", (positions[:0], []))
        if not np.array_equal(earlier_positions, positions):
            codes = coded(places)
            kept["codes"] = (positions, codes)
        yield from as_blocks(codes, places)
    places = np.concatenate(shared)
    yield from as_blocks(coded(places), places)
