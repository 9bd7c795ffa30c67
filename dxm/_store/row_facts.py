"""Reading and writing rows' groups and metadata."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dxm._data import texts
from dxm._data.groups import Distinct
from dxm._data.labels import Labels
from dxm._data.metadata import ARROW_TYPES, Kind, kind_of, typed
from dxm._store.arrays import CHUNK_ROWS, LazyRows, write_rows
from dxm._store.manifests import MetadataColumn, RowFacts
from dxm._store.selections import InMemory
from dxm._store.store import Folder
from dxm._store.trees import StoredTree, load_once

FILLERS: dict[Kind, Any] = {"integer": 0, "number": 0.0, "boolean": False}


def group_numbers(names: LazyRows | None) -> np.ndarray | None:
    """None if every row stands alone."""
    if names is None:
        return None
    numbers = texts.codes(names.read())
    return numbers if numbers.max() + 1 < len(numbers) else None


@dataclass(frozen=True)
class SideFacts:
    """The addresses of what it takes to evaluate one modality's rows as queries or as items."""

    labels: LazyRows
    groups: LazyRows | None
    item_keys: LazyRows | None
    absent: LazyRows | None

    @classmethod
    def of(cls, facts: RowFacts, modality: str) -> "SideFacts":
        keys = facts.item_keys.get(modality)
        return cls(facts.labels, facts.groups, keys, facts.absent.get(modality))

    def distinct(self) -> Distinct:
        """Its labels' classes are the columns' numbers."""
        matrix = self.labels.read()
        labels = Labels(list(range(matrix.shape[1])), matrix)
        keys = None if self.item_keys is None else self.item_keys.read()
        absent = None if self.absent is None else self.absent.read()
        return Distinct.of(labels, group_numbers(self.groups), keys, absent)

    def within(self, start: int, stop: int, owner: StoredTree) -> Distinct:
        """Those whose first row lies in a range.

        With groups, all rows' facts are read, and kept for as long as ``owner`` is.
        """
        if self.groups is not None or self.item_keys is not None:
            return load_once((self, owner), self.distinct).within(start, stop)
        matrix = self.labels.read(start, stop)
        labels = Labels(list(range(matrix.shape[1])), matrix)
        absent = None if self.absent is None else self.absent.read(start, stop)
        found = Distinct.of(labels, absent=absent)
        return Distinct(found.rows + start, found.labels, found.groups + start)


def read_metadata(columns: Sequence[MetadataColumn], rows: np.ndarray | slice) -> pa.Table:
    return pa.table({column.name: _cells(with_types(column), rows) for column in columns})


def with_types(column: MetadataColumn) -> MetadataColumn:
    """A column of format 2 as it would be stored today. It takes all cells to tell its kind."""
    if column.is_typed or column.kind in ("integer", "boolean"):
        return column
    cells = typed(pa.table({column.name: _cells(column, slice(None))}))[column.name]
    return MetadataColumn(
        name=column.name,
        kind=kind_of(cells),
        values=InMemory(_filled(cells, kind_of(cells))),
        missing=InMemory(cells.is_null().to_numpy()),
        is_typed=True,
    )


def _cells(column: MetadataColumn, rows: np.ndarray | slice) -> pa.Array:
    missing = column.missing and column.missing[rows]
    return pa.array(column.values[rows], ARROW_TYPES[column.kind], mask=missing)


def _filled(cells: pa.ChunkedArray, kind: Kind) -> np.ndarray:
    return cells.fill_null(FILLERS.get(kind, "")).to_numpy()


def write_metadata(
    folder: Folder, prefix: str, table: pa.Table, rows: np.ndarray
) -> tuple[list[MetadataColumn], str]:
    """Store these rows of a normalised table. Returns the columns, and a digest of their cells."""
    content = hashlib.sha256()

    def blocks(column: pa.ChunkedArray, kind: Kind) -> Iterator[np.ndarray]:
        for start in range(0, len(rows), CHUNK_ROWS):
            cells = _take(column, rows[start : start + CHUNK_ROWS])
            content.update(repr(cells.to_pylist()).encode())
            yield _filled(cells, kind)

    columns = []
    for number, name in enumerate(table.column_names):
        column = table[name]
        kind = kind_of(column)
        path = f"{folder.path}/{prefix}.metadata-{number}"
        content.update(name.encode())
        values = write_rows(folder.files, f"{path}.values", blocks(column, kind))
        missing: LazyRows | None = None
        if column.null_count:
            gaps = column.is_null().to_numpy()[rows]
            missing = write_rows(folder.files, f"{path}.missing", iter([gaps]))
        columns.append(
            MetadataColumn(name=name, kind=kind, values=values, missing=missing, is_typed=True)
        )
    return columns, content.hexdigest()[:32]


def _take(column: pa.ChunkedArray, rows: np.ndarray) -> pa.ChunkedArray:
    """Arrow joins all of a column's chunks before it takes from it, so it gets only a stretch."""
    first = int(rows.min())
    return column.slice(first, int(rows.max()) - first + 1).take(rows - first)
