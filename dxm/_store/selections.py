"""Lazy arrays that are made of others' rows, without a copy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dxm._data.matrices import Matrix, stack
from dxm._store.arrays import LazyRows
from dxm._store.at_once import at_once


@dataclass(frozen=True, eq=False)
class Selection(LazyRows):
    """Some rows of an array."""

    source: LazyRows
    rows: np.ndarray
    #: The position of ``rows[0]``, in a selection that was narrowed to a task's block.
    offset: int = 0

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (self.offset + len(self.rows), *self.source.shape[1:])

    def read(self, start: int = 0, stop: int | None = None) -> Matrix:
        stop = len(self) if stop is None else stop
        return self.source[self.rows[start - self.offset : stop - self.offset]]

    def narrowed(self, start: int, stop: int) -> "Selection":
        """Knows only these rows, and so is small in a task."""
        return Selection(self.source, self.rows[start:stop].copy(), start)


@dataclass(frozen=True)
class Joined(LazyRows):
    """Stored arrays end to end."""

    parts: Sequence[LazyRows]

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        n_rows = sum(len(part) for part in self.parts)
        return (n_rows, *self.parts[0].shape[1:])

    def read(self, start: int = 0, stop: int | None = None) -> Matrix:
        stop = len(self) if stop is None else stop
        spans = []
        for part in self.parts:
            spans.append((part, slice(max(start, 0), max(stop, 0))))
            start -= len(part)
            stop -= len(part)
        pieces = at_once(lambda span: span[0][span[1]], spans)
        return pieces[0] if len(pieces) == 1 else stack(pieces)


@dataclass(frozen=True)
class WithAbsentRows(LazyRows):
    """Features that some rows lack. They carry their mask, so that ``fit`` can't miss it."""

    source: LazyRows
    absent: LazyRows

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.source.shape

    def read(self, start: int = 0, stop: int | None = None) -> Matrix:
        return self.source.read(start, stop)


@dataclass(frozen=True)
class Filled(LazyRows):
    """One value throughout."""

    shape: tuple[int, ...]
    value: Any

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        n_rows = len(range(len(self))[start:stop])
        dtype = object if isinstance(self.value, str) else None
        return np.full((n_rows, *self.shape[1:]), self.value, dtype)


@dataclass(frozen=True, eq=False)
class InMemory(LazyRows):
    """Values that are not stored yet."""

    values: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.values.shape

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self.values[start:stop]


def sources_of(rows: object) -> list[object]:
    """The arrays that hold the values of any rows."""
    if isinstance(rows, Selection | WithAbsentRows):
        return sources_of(rows.source)
    if isinstance(rows, Joined):
        return [source for part in rows.parts for source in sources_of(part)]
    return [rows]
