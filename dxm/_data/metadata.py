"""Metadata: named columns that travel with their rows. A cell may be missing.

A date is held as ISO 8601 text and a list as JSON text. Such a cell means the same whatever stands
beside it, so columns from different sources can be joined and cut without changing a value.
"""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from dxm._data import dates, list_cells

Kind = Literal["integer", "number", "boolean", "text", "date", "list"]
Column: TypeAlias = pa.ChunkedArray | pa.Array

TEXT = pa.large_string()
ARROW_TYPES: dict[Kind, pa.DataType] = {
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "text": TEXT,
    "date": TEXT,
    "list": TEXT,
}
#: What every cell of a column of text must look like, for the column to be of another kind.
#: Leading zeros and very long numbers mark codes, such as 00123, which stay text.
PATTERNS: dict[Kind, str] = {
    "integer": r"^-?(0|[1-9]\d{0,18})(\.0+)?$",
    "number": r"^-?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][+-]?\d{1,2})?$",
    "boolean": r"(?i)^(true|false)$",
}
#: By decimal mark: a number that may have the other mark between its thousands.
GROUPED = {
    ".": r"^-?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?$",
    ",": r"^-?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?$",
}
GAPS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None")
#: Up to here, a float64 holds every whole number.
EXACT = 2**53
SAMPLE = 2000


def kind_of(column: Column) -> Kind:
    """Of a normalised column."""
    if column.type == TEXT and _all_match(column, dates.ISO):
        return "date"
    if column.type == TEXT and _all_match(column, r"^\["):
        return "list" if all(map(is_json, column.drop_null().unique().to_pylist())) else "text"
    return next(kind for kind, arrow_type in ARROW_TYPES.items() if column.type == arrow_type)


def from_text(table: pa.Table, decimal: str | None) -> pa.Table:
    """The columns of a text table, which share a decimal mark. Under "tags", 1,2 is a list."""
    names = table.column_names
    marks = {
        name: _own_mark(table[name]) for name in names if not list_cells.HEADING.fullmatch(name)
    }
    shown = set(marks.values()) - {None}
    decimal = decimal or (shown.pop() if len(shown) == 1 else None)
    marks = {name: decimal or own for name, own in marks.items()}
    return pa.table([from_cells(table[name], marks.get(name)) for name in names], names=names)


def from_cells(cells: Column, decimal: str | None = None) -> Column:
    """A column of a text table, as numbers or truth values if all cells are. Empty is missing."""
    texts = pc.utf8_trim_whitespace(cells.cast(TEXT))
    texts = pc.if_else(pc.equal(texts, ""), None, texts)
    values = _with_decimal_point(_without_gaps(texts), decimal)
    for kind, pattern in PATTERNS.items():
        if _all_match(values, pattern):
            if kind == "integer":
                values = pc.replace_substring_regex(values, r"\.0+$", "")
            with suppress(pa.ArrowInvalid):  # beyond 2^63
                return pc.utf8_lower(values).cast(ARROW_TYPES[kind])
    return texts


def _own_mark(cells: Column) -> str | None:
    """The decimal mark that a column shows. 1,234 shows none, nor does the address 10.200.1.25."""
    texts = _without_gaps(pc.utf8_trim_whitespace(cells.cast(TEXT)), "")
    marks = [mark for mark, pattern in GROUPED.items() if _all_match(texts, pattern)]
    return marks[0] if len(marks) == 1 and _share_matching(texts, re.escape(marks[0])) else None


def _with_decimal_point(texts: Column, mark: str | None) -> Column:
    """1.234,5 as 1234.5."""
    if mark is None or not _all_match(texts, GROUPED[mark]):
        return texts
    plain = pc.replace_substring(texts, "." if mark == "," else ",", "")
    return pc.replace_substring(plain, ",", ".")


def typed(table: pa.Table) -> pa.Table:
    """A source's columns, normalised, with the whole numbers, dates and lists that they hold.

    A cell that can't be read as the rest of its column stays as it was written.
    """
    pairs = zip(table.column_names, normalised(table).columns, strict=True)
    return pa.table([_typed(name, column) for name, column in pairs], names=table.column_names)


def _typed(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.type == pa.float64():
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.int64()) if _is_exact(column) else column
    if column.type != TEXT or _all_match(column, dates.ISO):
        return column
    cells = _without_gaps(pc.utf8_trim_whitespace(column))
    cells = pc.if_else(pc.match_substring_regex(cells, f"^$|{dates.BLANK}"), None, cells)
    if _share_matching(cells, dates.LIKELY) >= 0.5:
        written = _rewritten(cells, _as_dates)
        if written is not None:
            return written
    # A sample spares a column of a million captions the slow look at each.
    sample = cells[:: len(cells) // SAMPLE + 1].drop_null().unique().to_pylist()
    is_likely = list_cells.HEADING.fullmatch(name) or list_cells.column_as_lists(name, sample)
    if is_likely and _share_matching(cells, list_cells.LIKELY):
        written = _rewritten(cells, lambda texts: _as_lists(name, texts))
        if written is not None:
            return written
    return column


def _rewritten(
    cells: pa.ChunkedArray, rewrite: Callable[[list[str]], list[Any] | None]
) -> pa.ChunkedArray | None:
    """``rewrite`` gets each distinct text once, and gives None to leave the column alone."""
    encoded = cells.combine_chunks().dictionary_encode()
    texts = rewrite(encoded.dictionary.to_pylist())
    return texts and pa.chunked_array([pa.array(texts, TEXT).take(encoded.indices)])


def _as_dates(texts: list[str]) -> list[str] | None:
    found = dates.column_as_iso(texts)
    pairs = list(zip(found, texts, strict=True))
    n_dates = sum(bool(iso or dates.year_if_ambiguous(text)) for iso, text in pairs)
    return [iso or text for iso, text in pairs] if 2 * n_dates >= len(texts) else None


def _as_lists(name: str, texts: list[str]) -> list[str | None] | None:
    lists = list_cells.column_as_lists(name, texts)
    return None if lists is None else list(map(as_json, lists))


def normalised(table: pa.Table) -> pa.Table:
    """Every column as one of ``ARROW_TYPES``. Dates become ISO text, and lists and records JSON."""
    return pa.table([_normalised(column) for column in table.columns], names=table.column_names)


def _normalised(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_boolean(column.type):
        return column
    if pa.types.is_integer(column.type):
        with suppress(pa.ArrowInvalid):  # beyond 2^63 it is a hash, and stays whole as text
            return column.cast(pa.int64())
    if pa.types.is_decimal(column.type) and not _is_exact(column.cast(pa.float64())):
        return from_cells(column)
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        if column.type != pa.float64():  # by way of text, so that 0.1 stays 0.1
            column = column.cast(pa.string())
        numbers = column.cast(pa.float64())
        return pc.if_else(pc.is_finite(numbers), numbers, None)
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return column.cast(TEXT)
    return pa.chunked_array([[as_json(cell) for cell in column.to_pylist()]], TEXT)


def as_json(cell: Any) -> str | None:
    if isinstance(cell, bytes):
        return cell.hex()
    return None if cell is None else json.dumps(cell, ensure_ascii=False, default=str)


def as_python(cell: Any, kind: Kind) -> Any:
    """A cell as a hit shows it, which JSON can hold."""
    if kind != "list" or cell is None:
        return cell
    return json.loads(cell, parse_constant=lambda name: None)


def as_native(column: pa.ChunkedArray, kind: Kind) -> pa.ChunkedArray:
    """With Arrow's own types for dates and lists, for other programs."""
    if kind == "date":
        return dates.as_timestamps(column)
    if kind != "list":
        return column
    lists = [as_python(cell, kind) for cell in column.to_pylist()]
    types = {type(entry) for entries in lists for entry in entries or ()} - {type(None)}
    if types in ({int}, {float}, {int, float}, {bool}):
        with suppress(pa.ArrowInvalid, OverflowError):
            return pa.chunked_array([lists])
    lists = [entries and list(map(entry_text, entries)) for entries in lists]
    return pa.chunked_array([lists], pa.list_(pa.string()))


def entry_text(entry: Any) -> str | None:
    return entry if isinstance(entry, str) else as_json(entry)


def without_empty_columns(table: pa.Table) -> pa.Table:
    filled = [name for name in table.column_names if table[name].null_count < len(table)]
    return table.select(filled)


def common_kind(kinds: set[Kind]) -> Kind:
    if len(kinds) == 1:
        return next(iter(kinds))
    if "list" in kinds:
        return "list"
    return "number" if kinds == {"integer", "number"} else "text"


def join(tables: Sequence[pa.Table | None], lengths: Sequence[int]) -> pa.Table | None:
    """End to end. A column that only some tables have is missing from the others' rows."""
    parts = [normalised(table) if table is not None else pa.table({}) for table in tables]
    names = dict.fromkeys(name for part in parts for name in part.column_names)
    columns = {}
    for name in names:
        given = [
            part[name] if name in part.column_names else pa.chunked_array([pa.nulls(length)])
            for part, length in zip(parts, lengths, strict=True)
        ]
        columns[name] = _joined(given)
    return pa.table(columns) if columns else None


def _joined(parts: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Beside lists, a single value becomes a list of one."""
    kinds = [kind_of(part) if part.null_count < len(part) else None for part in parts]
    kind = common_kind(set(filter(None, kinds)))
    whole = [part for part, own in zip(parts, kinds, strict=True) if own == "integer"]
    if kind == "number" and not all(map(_is_exact, whole)):
        kind = "text"
    chunks = []
    for part, own in zip(parts, kinds, strict=True):
        if own is None:
            chunks.append(pa.nulls(len(part), ARROW_TYPES[kind]))
        elif kind == "list" != own:
            lists = [None if cell is None else as_json([cell]) for cell in part.to_pylist()]
            chunks.append(pa.array(lists, TEXT))
        else:
            chunks += part.cast(ARROW_TYPES[kind]).chunks
    return pa.chunked_array(chunks, ARROW_TYPES[kind])


def _without_gaps(texts: Column, *others: str) -> Column:
    return pc.if_else(pc.is_in(texts, pa.array([*GAPS, *others], TEXT)), None, texts)


def _is_exact(numbers: Column) -> bool:
    return all(abs(end or 0) < EXACT for end in pc.min_max(numbers).as_py().values())


def is_json(text: str | bytes) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _share_matching(texts: Column, pattern: str) -> float:
    """Of the cells that aren't missing."""
    return pc.mean(pc.match_substring_regex(texts, pattern)).as_py() or 0.0


def _all_match(texts: Column, pattern: str) -> bool:
    """False if all are missing. The first cells settle it for most columns."""
    if pc.all(pc.match_substring_regex(texts[:100], pattern)).as_py() is False:
        return False
    return _share_matching(texts, pattern) == 1
