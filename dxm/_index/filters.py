"""The items that some conditions leave."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dxm._index.conditions import Fields
from dxm._index.fields import NoSuchValueError
from dxm._index.items import Items


@dataclass(frozen=True, eq=False)
class Filter:
    """An item passes if one of its rows meets every condition. The first such row stands for it."""

    #: The positions of the items that pass among all items, ascending, and a row for each.
    places: np.ndarray
    rows: np.ndarray
    n_items: int
    #: What the user should be warned of.
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, items: Items, fields: Fields, where: tuple[str, ...]) -> "Filter":
        n_items = len(items.distinct_rows)
        if not where:
            return cls(np.arange(n_items), items.distinct_rows, n_items)
        notes = []
        passing = ~items.absent
        for condition in map(fields.parse, where):
            try:
                meeting = fields.meeting(condition, items.parts)
            except NoSuchValueError as error:
                notes.append(str(error))
                meeting = np.full(len(items), condition.denies)
            if condition.key == "label" and items.has_groups:
                meeting = _for_whole_items(meeting, items.item_of_row, condition.denies)
            passing &= meeting
        rows = np.flatnonzero(passing)
        if not len(rows) and not notes:
            notes.append(f"No {items.modality} item has {' and '.join(where)}.")
        if n_items == len(items):
            return cls(rows, rows, n_items, tuple(notes))
        places, first = np.unique(items.places(rows), return_index=True)
        return cls(places, rows[first], n_items, tuple(notes))

    def __len__(self) -> int:
        return len(self.places)

    @property
    def is_all(self) -> bool:
        return len(self) == self.n_items

    @cached_property
    def mask(self) -> np.ndarray:
        marks = np.zeros(self.n_items, bool)
        marks[self.places] = True
        return marks

    def rows_at(self, places: np.ndarray) -> np.ndarray:
        return self.rows[places if self.is_all else self.places.searchsorted(places)]


def _for_whole_items(meeting: np.ndarray, item_of_row: np.ndarray, denies: bool) -> np.ndarray:
    """An item has every label that one of its rows has."""
    having = np.bincount(item_of_row, weights=meeting != denies) > 0
    return having[item_of_row] != denies
