"""Which query or item each row or column of a score matrix stands for."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dxm._data.groups import DistinctRows, first_rows, numbered
from dxm._errors import InputError
from dxm._store.dataset import Split

ABSENT = -1


@dataclass(frozen=True)
class Axis:
    """The queries or the gallery. A matrix may list the split's rows, or its distinct items."""

    split: Split
    modality: str

    @cached_property
    def distinct(self) -> DistinctRows:
        return self.split._entry.distinct(self.modality)

    @cached_property
    def _item_of_row(self) -> np.ndarray:
        present = ~self.split.absent[self.modality]
        keys = self.split._entry.item_keys.get(self.modality)
        items = np.full(len(self.split), ABSENT)
        items[present] = numbered(np.flatnonzero(present) if keys is None else keys.read()[present])
        return items

    @property
    def lengths(self) -> list[int]:
        return sorted({len(self.distinct), len(self.split)})

    def __str__(self) -> str:
        rows = f"{len(self.split):,} rows of {self.split._name}"
        if len(self.lengths) == 1:
            return f"the {self.modality} of the {rows}"
        return f"the {len(self.distinct):,} distinct {self.modality} items in the {rows}"

    def listing(self, length: int, names: Sequence[str] | None, where: str) -> "AxisListing":
        """By their names, if those are the split's ids or groups, and else by position."""
        rows = np.arange(length) if length == len(self.split) else self.distinct.rows
        named = self._rows_named(names, where) if names else None
        if named is not None and _only_count(names) and not np.array_equal(named, rows):
            raise InputError(
                f"The names of {where} count upwards, and are also the ids of {self.split._name} "
                "in another order. Save the matrix without names, in the split's order."
            )
        items = self._item_of_row[rows if named is None else named]
        unlisted = np.setdiff1d(np.arange(len(self.distinct)), items)
        if len(unlisted):
            name = self.split.ids[self.distinct.rows[unlisted[0]]]
            raise InputError(f"None of {where} is named for the {self.modality} of {name!r}.")
        if named is None:
            return AxisListing(items, is_misnamed=bool(names and not _are_serial(names)))
        return AxisListing(items, is_named=True, is_reordered=not np.array_equal(named, rows))

    def _rows_named(self, names: Sequence[str], where: str) -> np.ndarray | None:
        row_of = {name: row for row, name in enumerate(self.split.ids.tolist())}
        if len(set(self.distinct.groups)) == len(self.distinct):  # a group's name is its item's
            rows = self.distinct.rows
            row_of = dict(zip(self.split.groups[rows].tolist(), rows, strict=True)) | row_of
        strangers = [name for name in names if name not in row_of]
        if not strangers:
            return np.array([row_of[name] for name in names])
        by_key = {_key(name): row for name, row in row_of.items()}
        keys = [_key(name) for name in names]
        if len(by_key) == len(row_of) and by_key.keys() >= set(keys):
            return np.array([by_key[key] for key in keys])
        if len(strangers) < len(names) and not _only_count(names):
            raise InputError(
                f"Some of {where} are named by ids of {self.split._name}, but {strangers[0]!r} is "
                "none. The matrix may be for another split."
            )
        return None


def _key(name: str) -> str:
    """What is left of an id in a path, or after a program has tidied the column names."""
    stem = re.sub(r"^.*[/\\]|\.[a-z]{3,4}$", "", unicodedata.normalize("NFC", name).casefold())
    return re.sub(r"[\W_]", "", stem)


def _are_serial(names: Sequence[str]) -> bool:
    """As V1, V2 and so on, which claim no order but their own."""
    prefix = names[0].rstrip("0123456789")
    return _only_count([name.removeprefix(prefix) for name in names])


def _only_count(names: Sequence[str] | None) -> bool:
    """As the names do that pandas and R give."""
    listed = list(names or [])
    return any(listed == [str(n) for n in range(first, first + len(listed))] for first in (0, 1))


@dataclass(frozen=True)
class AxisListing:
    #: The item at each position of the matrix, or ABSENT for a row that lacks the modality.
    items: np.ndarray
    #: Whether the matrix has names, of which the data set knows none.
    is_misnamed: bool = False
    #: Whether it goes by its names, and whether those are in another order than the split's.
    is_named: bool = False
    is_reordered: bool = False

    @cached_property
    def positions(self) -> np.ndarray:
        """Where each item is first listed."""
        return first_rows(self.items)[int(ABSENT in self.items) :]

    @cached_property
    def repeats(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions that list an item again, and where each was first listed."""
        again = np.setdiff1d(np.flatnonzero(self.items != ABSENT), self.positions)
        return again, self.positions[self.items[again]]
