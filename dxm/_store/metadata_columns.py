"""A table's columns of metadata: stored ones, and views of several."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from dxm._data import metadata
from dxm._data.metadata import ARROW_TYPES, Kind, kind_of, typed
from dxm._store.arrays import CHUNK_ROWS, LazyRows, write_rows
from dxm._store.files import Files
from dxm._store.selections import InMemory, Selection
from dxm._store.trees import Record, Rows

FILLERS: dict[Kind, Any] = {"integer": 0, "number": 0.0, "boolean": False}


class MetadataColumn(Record):
    name: str
    kind: Kind
    values: Rows
    #: True where a cell is missing. Absent if none is.
    missing: Rows | None = None
    #: False for a column of format 2, whose dates and lists are text as its source wrote them.
    is_typed: bool = False

    def read(self, rows: np.ndarray | slice = slice(None)) -> pa.Array:
        return self.with_types()._cells(rows)

    def take(self, rows: np.ndarray) -> "MetadataColumn":
        whole = self.with_types()
        missing = whole.missing and Selection(whole.missing, rows)
        return whole.model_copy(
            update={"values": Selection(whole.values, rows), "missing": missing}
        )

    def with_types(self) -> "MetadataColumn":
        """A column of format 2 as it would be stored today. It takes all cells to tell its kind."""
        if self.is_typed or self.kind in ("integer", "boolean"):
            return self
        cells = typed(pa.table({self.name: self._cells(slice(None))}))[self.name]
        return MetadataColumn(
            name=self.name,
            kind=kind_of(cells),
            values=InMemory(_filled(cells, kind_of(cells))),
            missing=InMemory(cells.is_null().to_numpy()),
            is_typed=True,
        )

    def _cells(self, rows: np.ndarray | slice) -> pa.Array:
        missing = self.missing and self.missing[rows]
        return pa.array(self.values[rows], ARROW_TYPES[self.kind], mask=missing)


@dataclass(frozen=True, eq=False)
class JoinedColumn:
    """The columns of one name in several tables, end to end. Their kinds may differ."""

    name: str
    #: None for a table that lacks the column.
    parts: Sequence["MetadataColumn | JoinedColumn | None"]
    #: The first row of each part, and then the number of all rows.
    starts: np.ndarray
    #: The rows that were taken from those, or None for all.
    rows: np.ndarray | None = None

    def read(self, rows: np.ndarray | slice = slice(None)) -> pa.Array:
        """Only the parts that hold these rows are read, and have a say in the kind."""
        chosen = self._positions(rows)
        places = np.searchsorted(self.starts, chosen, side="right") - 1
        tables, lengths = [], []
        for place in np.unique(places):
            part, inside = self.parts[place], chosen[places == place] - self.starts[place]
            tables.append(part and pa.table({self.name: part.read(inside)}))
            lengths.append(len(inside))
        joined = metadata.join(tables, lengths)
        if joined is None:
            return pa.nulls(len(chosen), ARROW_TYPES["text"])
        given_order = np.argsort(np.argsort(places, kind="stable"))
        return joined[self.name].combine_chunks().take(given_order)

    def take(self, rows: np.ndarray) -> "JoinedColumn":
        return replace(self, rows=self._positions(rows))

    def _positions(self, rows: np.ndarray | slice) -> np.ndarray:
        return (np.arange(self.starts[-1]) if self.rows is None else self.rows)[rows]


def write_column(
    files: Files, path: str, name: str, cells: pa.ChunkedArray, rows: np.ndarray, dimension: str
) -> MetadataColumn:
    """Store these ``rows`` of a normalised column, as arrays whose names start with ``path``."""
    kind = kind_of(cells)
    blocks = (_filled(block, kind) for block in _blocks(cells, rows))
    values = write_rows(files, f"{path}.values", blocks, row_dimension=dimension)
    missing: LazyRows | None = None
    if cells.null_count:
        gaps = cells.is_null().to_numpy()[rows]
        missing = write_rows(files, f"{path}.missing", iter([gaps]), row_dimension=dimension)
    return MetadataColumn(name=name, kind=kind, values=values, missing=missing, is_typed=True)


def digest_of_cells(table: pa.Table, rows: np.ndarray) -> str:
    content = hashlib.sha256()
    for name in table.column_names:
        content.update(name.encode())
        for block in _blocks(table[name], rows):
            content.update(repr(block.to_pylist()).encode())
    return content.hexdigest()[:32]


def _filled(cells: pa.ChunkedArray, kind: Kind) -> np.ndarray:
    return cells.fill_null(FILLERS.get(kind, "")).to_numpy()


def _blocks(cells: pa.ChunkedArray, rows: np.ndarray) -> Iterator[pa.ChunkedArray]:
    for start in range(0, len(rows), CHUNK_ROWS):
        chosen = rows[start : start + CHUNK_ROWS]
        # Arrow joins all of a column's chunks before it takes from it, so it gets only a stretch.
        first = int(chosen.min())
        yield cells.slice(first, int(chosen.max()) - first + 1).take(chosen - first)
