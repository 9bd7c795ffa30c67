"""JSON Lines, and JSON that is a list of records."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.json

from dxm._errors import InputError
from dxm._io.formats.limits import HARMLESS_CELLS, exceeds_expansion_ratio
from dxm._io.formats.lines import Block, blocks_of, numbered_lines, open_text, whole_text
from dxm._io.formats.table import Table, distinct
from dxm._io.variable import ReadOptions

KEY = re.compile(r'"((?:[^"\\]++|\\.)*+)"?\s*+(:?)')
#: The key of a whole number that a float would round.
LONG_INTEGER = re.compile(
    r'[{,]\s*+("(?:[^"\\]++|\\.)*+")\s*+:\s*+-?\d{16,}+(?:\.0++)?\s*+(?=[,}])'
)
#: Arrow refuses such a number, unless it has a point.
BEYOND_64_BITS = re.compile(r'(":\s*+-?\d{20,}+)(?=\s*[,}])')


def open_json(path: Path, file: str, options: ReadOptions) -> Table:
    listed = _listed_records(path, file, options)
    unit = "line" if listed is None else "record"

    def records() -> Iterator[tuple[int, str]]:
        return numbered_lines(path, options) if listed is None else enumerate(listed, 1)

    # A key may first occur in the last record, so the columns take a pass of their own.
    schemas = []
    long_keys: set[str] = set()
    for block in _with_shared_keys(blocks_of(records()), file):
        found = {json.loads(key) for _, text in block for key in LONG_INTEGER.findall(text)}
        if found:
            block = [(number, BEYOND_64_BITS.sub(r"\1.0", text)) for number, text in block]
        long_keys |= found
        schemas.append(_parsed(block, None, f"{file}, {unit}").schema)
    if not schemas:
        raise InputError(f"{file} is empty.")
    fields = [[(field.name, _undated(field.type)) for field in schema] for schema in schemas]
    saved = pa.unify_schemas(list(map(pa.schema, fields)), promote_options="permissive")
    names = distinct(saved.names)
    rounded = [f.name for f in saved if f.name in long_keys and pa.types.is_floating(f.type)]
    saved = pa.schema([f.with_type(pa.string()) if f.name in rounded else f for f in saved])

    def stream(columns: list[str]) -> Iterator[pa.RecordBatch]:
        for block in blocks_of(records()):
            if rounded:
                block = [(number, _with_digits_as_text(text, rounded)) for number, text in block]
            table = _parsed(block, saved, f"{file}, {unit}")
            yield from table.rename_columns(names).select(columns).to_batches()

    @cache
    def numbers() -> list[int]:
        return [number for number, _ in records()]

    schema = pa.schema(zip(names, saved.types, strict=True))
    return Table(file, schema, stream, line_of=lambda row: f"{unit} {numbers()[row]}")


def _listed_records(path: Path, file: str, options: ReadOptions) -> list[str] | None:
    """Each record of a JSON list as a line. None for JSON Lines, which pandas also calls .json."""
    with open_text(path, options) as text:
        start = text.read(4096)
        if not start.lstrip().startswith("["):
            return None
        records = json.loads(start + whole_text(text, path, file))
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f'{file} is not a list of records, such as [{{"id": 1}}, {{"id": 2}}].')
    return [json.dumps(record) + "\n" for record in records]


def _with_shared_keys(blocks: Iterator[Block], file: str) -> Iterator[Block]:
    """Every key becomes a column, with a cell for each record."""
    keys: set[str] = set()
    n_records = 0
    n_written = 0
    for block in blocks:
        written = [key for _, text in block for key, colon in KEY.findall(text) if colon]
        keys.update(written)
        n_records += len(block)
        n_written += len(written)
        if exceeds_expansion_ratio(len(keys) * n_records, n_written, 8 * HARMLESS_CELLS):
            raise InputError(
                f"{file} has {len(keys):,} different keys in {n_records:,} records, so it is no "
                "table. Give the records the same keys, with lists for what varies."
            )
        yield block


def _parsed(block: Block, schema: pa.Schema | None, place: str) -> pa.Table:
    content = "".join(_without_nan(text) for _, text in block).encode()
    try:
        return pyarrow.json.read_json(
            pa.BufferReader(content),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema),
        )
    except pa.ArrowInvalid as error:
        _refuse_malformed(block, place)
        found = re.fullmatch(r"JSON parse error: (.*?)\.? in row (\d+)", str(error))
        if not found:
            raise
        number = block[min(int(found[2]), len(block) - 1)][0]
        raise InputError(
            f"{place} {number}, can't be read: {found[1]}. Each record must be a JSON object, "
            "and each key must hold one type of value throughout."
        ) from None


def _with_digits_as_text(text: str, keys: list[str]) -> str:
    """Arrow reads a column as floats if one number has a point, or is beyond 2^63."""
    record = json.loads(text, parse_constant=lambda name: None)
    written = json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda name: None)
    return json.dumps(record | {key: written.get(key) for key in keys}) + "\n"


def _without_nan(text: str) -> str:
    """Python writes a missing number as NaN, which JSON lacks."""
    if "NaN" in text or "Infinity" in text:
        with suppress(json.JSONDecodeError):
            return json.dumps(json.loads(text, parse_constant=lambda name: None)) + "\n"
    return text


def _refuse_malformed(block: Block, place: str) -> None:
    """Arrow doesn't always say where the fault is."""
    for number, text in block:
        try:
            json.loads(text)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{place} {number}, is not JSON: {error.msg}. Each line must hold one whole record."
            ) from None


def _undated(kind: pa.DataType) -> pa.DataType:
    """Arrow takes texts that look like dates for times, and would print them differently."""
    if pa.types.is_list(kind):
        return pa.list_(_undated(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _undated(field.type)) for field in kind])
    return pa.string() if pa.types.is_timestamp(kind) else kind
