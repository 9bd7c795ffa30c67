"""Metadata: named columns that travel with their rows. A cell may be missing."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

Kind = Literal["integer", "number", "boolean", "text"]

ARROW_TYPES: dict[Kind, pa.DataType] = {
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "text": pa.large_string(),
}
#: What every cell of a column of text must look like, for the column to be of another kind.
#: Leading zeros and very long numbers mark codes, such as 00123, which stay text.
PATTERNS: dict[Kind, str] = {
    "integer": r"^-?(0|[1-9]\d{0,17})(\.0+)?$",
    "number": r"^-?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][+-]?\d{1,2})?$",
    "boolean": r"(?i)^(true|false)$",
}
GAPS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None")


def kind_of(column: pa.ChunkedArray | pa.Array) -> Kind:
    return next(kind for kind, arrow_type in ARROW_TYPES.items() if column.type == arrow_type)


def from_cells(cells: pa.ChunkedArray | pa.Array) -> pa.ChunkedArray | pa.Array:
    """A column of a text table, as the kind that all of its cells have. Empty ones are missing."""
    texts = pc.utf8_trim_whitespace(cells.cast(pa.large_string()))
    texts = pc.if_else(pc.equal(texts, ""), None, texts)
    values = pc.if_else(pc.is_in(texts, pa.array(GAPS, texts.type)), None, texts)
    for kind, pattern in PATTERNS.items():
        if pc.all(pc.match_substring_regex(values, pattern)).as_py():
            if kind == "integer":
                values = pc.replace_substring_regex(values, r"\.0+$", "")
            return pc.utf8_lower(values).cast(ARROW_TYPES[kind])
    return texts


def normalised(table: pa.Table) -> pa.Table:
    """Every column as one of the four kinds. Dates become ISO text, and lists JSON."""
    return pa.table([_normalised(column) for column in table.columns], names=table.column_names)


def _normalised(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_boolean(column.type):
        return column
    if pa.types.is_integer(column.type):
        with suppress(pa.ArrowInvalid):  # beyond 2^63 it is a hash, and stays whole as text
            return column.cast(pa.int64())
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        if column.type != pa.float64():  # by way of text, so that 0.1 stays 0.1
            column = column.cast(pa.string())
        numbers = column.cast(pa.float64())
        return pc.if_else(pc.is_finite(numbers), numbers, None)
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return column.cast(pa.large_string())
    return pa.chunked_array([[_as_json(cell) for cell in column.to_pylist()]], pa.large_string())


def _as_json(cell: Any) -> str | None:
    if isinstance(cell, bytes):
        return cell.hex()
    return None if cell is None else json.dumps(cell, ensure_ascii=False, default=str)


def without_empty_columns(table: pa.Table) -> pa.Table:
    filled = [name for name in table.column_names if table[name].null_count < len(table)]
    return table.select(filled)


def common_kind(kinds: set[Kind]) -> Kind:
    if len(kinds) == 1:
        return next(iter(kinds))
    return "number" if kinds == {"integer", "number"} else "text"


def join(tables: Sequence[pa.Table | None], lengths: Sequence[int]) -> pa.Table | None:
    """End to end. A column that only some tables have is missing from the others' rows."""
    parts = [normalised(table) if table is not None else pa.table({}) for table in tables]
    names = dict.fromkeys(name for part in parts for name in part.column_names)
    columns = {}
    for name in names:
        given = [part[name] if name in part.column_names else None for part in parts]
        filled = [
            column for column in given if column is not None and column.null_count < len(column)
        ]
        arrow_type = ARROW_TYPES[common_kind({kind_of(column) for column in filled})]
        chunks = []
        for column, length in zip(given, lengths, strict=True):
            if column is None:
                chunks.append(pa.nulls(length, arrow_type))
            else:
                chunks += column.cast(arrow_type, safe=False).chunks
        columns[name] = pa.chunked_array(chunks, arrow_type)
    return pa.table(columns) if columns else None
