"""The codes that a scan reads. A large segment keeps its own, so a change recodes little."""

from collections.abc import Hashable, Iterator

import numpy as np

from dxm._estimator.terms import Term
from dxm._index.items import Items
from dxm._runtime.rows import ranges
from dxm._solvers.scan.codes import TILE, Codes, encode
from dxm._solvers.scan.shortlists import Shelf

SHELF_VALUES = 1 << 23  # coded at once
#: Segments with fewer items share shelves, which are coded again whenever the index changes.
OWN_SHELF_ITEMS = 4096


def shelves_of(items: Items, terms: list[Term], key: Hashable) -> Iterator[Shelf]:
    """``key`` names what the terms make of items. A segment keeps its codes under it."""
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
        kept: dict[str, tuple[np.ndarray, list[list[Codes]]]] = part.keep(("codes", key), dict)
        positions = rows[places] - start
        earlier_positions, codes = kept.get("codes", (positions[:0], []))
        if not np.array_equal(earlier_positions, positions):
            codes = coded(places)
            kept["codes"] = (positions, codes)
        yield from shelved(codes, places)
    places = np.concatenate(shared)
    yield from shelved(coded(places), places)
