"""The variables that a table's columns become. Each column is a feature, a role or metadata."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxm._data import metadata, texts
from dxm._errors import InputError, warn
from dxm._io.formats import numbers
from dxm._io.formats.arrow_memory import release_unused
from dxm._io.formats.scalar_cells import ScalarCells, holds, not_a_number
from dxm._io.formats.spools import Spool
from dxm._io.formats.table import Table, distinct
from dxm._io.formats.tables import open_table
from dxm._io.formats.text_column import TextColumn, cell_texts
from dxm._io.formats.vector_cells import member_type, members, vector_block
from dxm._io.layouts.headings import is_heading, marks_a_split
from dxm._io.layouts.table_features import Features, family_of, find_features
from dxm._io.layouts.table_roles import find_roles
from dxm._io.variable import ReadOptions, Variable, unusable

SAMPLE_ROWS = 200
SUMMARIES = ("total", "totals", "grand total", "subtotal")


def read_table(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    try:
        table = open_table(path, reading, is_heading, file)
    except InputError as error:
        if path.suffix.lower() != ".json":
            raise
        # Most JSON beside features is settings or notes, which must not stop a folder's import.
        return [unusable(file, "", f"is not a table of records ({str(error).rstrip('.')})")]
    opaque = [field.name for field in table.schema if _holds_bytes(field.type)]
    opaque = [name for name in opaque if not is_heading(name)]
    readable = [name for name in table.schema.names if name not in opaque]
    listed = [unusable(file, name, "holds bytes. For images, use dxm extract") for name in opaque]
    if not readable:
        return listed
    batches = filter(len, table.batches(readable, trimmed=False))
    first = next(batches, None)
    if first is None:
        raise InputError(f"{file} has no rows of data.")
    features = find_features(table, first[:SAMPLE_ROWS], reading.is_whole_source)
    scalars = ScalarCells(table, reading.decimal)
    matrices, others = _read(table, features, chain([first], batches), scalars, reading)
    del first
    others = _compact(others)
    if not (matrices or table.has_header) and others.num_rows == 1 < others.num_columns:
        raise InputError(f"{file} has no rows of data below its header.")
    return _variables(table, features, matrices, others, scalars.decimal) + listed


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return True
    return any(_holds_bytes(kind.field(number).type) for number in range(kind.num_fields))


def _read(
    table: Table,
    features: Features,
    batches: Iterable[pa.RecordBatch],
    scalars: ScalarCells,
    reading: ReadOptions,
) -> tuple[dict[str | None, Spool], pa.Table]:
    """In one pass, the matrices (that of the scalars under None) and the other columns."""
    matrices: dict[str | None, Spool] = {}
    for name, width in features.vectors.items():
        is_single = member_type(table.schema.field(name).type) in (pa.float32(), pa.float16())
        matrices[name] = Spool(reading.spool() / "rows", width, "f4" if is_single else "f8")
    for key, names in features.scalars.items():
        matrices[key] = Spool(reading.spool() / "rows", len(names), "f8")
    taken = {*chain(*features.scalars.values()), *features.vectors}
    kept = []
    for batch in batches:
        kept.append(batch.select([name for name in batch.schema.names if name not in taken]))
        for column, spool in matrices.items():
            start, width = spool.shape
            try:
                if spool.fault:
                    spool.skip(len(batch))
                elif column in features.scalars:
                    spool.append(scalars.block(batch, features.scalars[column], start))
                elif column is not None:
                    spool.append(vector_block(table, column, batch[column], start, width))
            except InputError as fault:
                spool.fault = InputError(str(fault))
                spool.skip(len(batch))
    others = pa.Table.from_batches(kept)
    for key, names in features.scalars.items():
        alike = [n for n in others.column_names if not key or family_of(n) == family_of(names[0])]
        try:
            scalars.check_decimal_mark()
            _refuse_nearly_numbers(table, others.select(alike))
        except InputError as fault:
            matrices[key].fault = matrices[key].fault or fault
    return matrices, others


def _compact(table: pa.Table) -> pa.Table:
    """With each column of scalars in one piece, which later steps can use without a copy."""
    release_unused()
    for number, field in enumerate(table.schema):
        if not pa.types.is_nested(field.type):
            column = table.select([number]).combine_chunks().column(0)
            table = table.set_column(number, field, column)
    return table


def _refuse_nearly_numbers(table: Table, others: pa.Table) -> None:
    """One odd cell makes a column of numbers one of strings, which would pass for metadata."""
    for field in others.schema:
        is_named = is_heading(field.name) or field.name in ("", "y", *table.index)
        if is_named or not numbers.is_string(field.type):
            continue
        cells = pc.utf8_trim_whitespace(others[field.name].fill_null(""))
        is_number = numbers.number_marks(cells)
        is_odd = ~is_number & pc.not_equal(cells, "").to_numpy()
        if is_odd.any() and is_number.mean() >= 0.8:
            row = int(is_odd.argmax())
            raise not_a_number(table, row, field.name, cells[row].as_py())


def _variables(
    table: Table,
    features: Features,
    matrices: dict[str | None, Spool],
    others: pa.Table,
    decimal: str | None,
) -> list[Variable]:
    release_unused()
    has_features = bool(matrices) and not _is_number_then_name(table, matrices, others)
    roles = find_roles(table, others, has_features)
    _warn_of_empty(table, others, list(roles.values()), bool(features.scalars))
    spare = [name for name in others.column_names if name not in roles.values()]
    shared: dict[str, Any] = {
        "tabular": True,
        "metadata": _metadata(table, others.select(spare), decimal),
    }
    if "ids" in roles:
        shared["ids"] = _ids(table, roles["ids"], others[roles["ids"]])

    variables = []
    for name, matrix in matrices.items():
        if name in features.scalars:
            headings = features.scalars[name] if table.has_header else None
            variables.append(Variable(table.file, name or "", matrix, columns=headings, **shared))
        else:
            own = name if name and (table.has_header or len(matrices) > 1) else ""
            variables.append(Variable(table.file, own, matrix, columns=[], **shared))
    role_by_heading = {heading: role for role, heading in roles.items()}
    for heading, cells in zip(others.column_names, others.columns, strict=True):
        role = role_by_heading.get(heading)
        if role == "ids" and len(table.schema) > 1:
            continue
        marks = _label_marks(cells) if role == "labels" else None
        values = _text_column(heading, cells) if marks is None else marks
        columns: list[str] | None = None if marks is None else []
        name = role or heading or "row names"
        variables.append(
            Variable(table.file, name, values, columns=columns, heading=heading, **shared)
        )
    if len(variables) == 1 and variables[0].heading in spare:
        return [replace(variables[0], name="")]  # so it goes by its file's name
    return variables


def _text_column(heading: str, cells: pa.ChunkedArray) -> TextColumn:
    """A table that was saved from one matrix has its marks as 1.0 and 0.0."""
    if marks_a_split(heading) and numbers.is_string(cells.type):
        cells = pc.replace_substring_regex(cells, r"^\s*([01])[.,]0*(e\+00)?\s*$", r"\1")
    return TextColumn(cells)


def _warn_of_empty(table: Table, others: pa.Table, roles: list[str], has_scalars: bool) -> None:
    """An empty column shows no type, and may have been meant as a feature or the labels."""
    for name in others.column_names:
        cells = others[name]
        filled = (len(numbers.filled(part)) for part in texts.slices(cells))
        is_blank = numbers.is_string(cells.type) and not any(filled)
        is_empty = is_blank or cells.null_count == len(cells)
        if is_empty and table.has_header and name and (has_scalars or name in roles):
            warn(f"{table.file} has no values in its column {name}.")


def _is_number_then_name(table: Table, matrices: dict[str | None, Spool], others: pa.Table) -> bool:
    """As in a file of labels whose lines are "17,cat"."""
    if table.has_header or len(table.schema) != 2 or others.column_names != ["column2"]:
        return False
    if None not in matrices or matrices[None].fault:
        return False
    first = matrices[None][:, 0]
    return bool((first == np.rint(first)).all())


def _ids(table: Table, heading: str, cells: pa.ChunkedArray) -> pa.Array:
    ids = texts.trimmed(cell_texts(cells))
    if table.is_text and heading == table.schema.names[0]:
        words = texts.as_texts(SUMMARIES)
        is_summary = [pc.is_in(pc.ascii_lower(part), words) for part in texts.slices(ids)]
        if (row := pc.index(pa.chunked_array(is_summary), True).as_py()) >= 0:
            place = holds(table, row, heading, ids[row].as_py())
            raise InputError(f"{place}, so it is no sample. Remove the row.")
    return ids


def _metadata(table: Table, columns: pa.Table, decimal: str | None) -> pa.Table | None:
    if not columns.num_columns or (len(table.schema) < 3 and not table.has_header):
        return None
    columns = columns.rename_columns(distinct([name or "row" for name in columns.schema.names]))
    return metadata.typed(metadata.from_text(columns, decimal) if table.is_text else columns)


def _label_marks(cells: pa.ChunkedArray) -> np.ndarray | None:
    """Lists of labels are multi-hot if they are all as long, and hold only 0 and 1."""
    if numbers.is_string(cells.type):
        if not numbers.is_printed_vector((cells[0].as_py() or "").strip()):
            return None
    elif not numbers.is_numeric(member_type(cells.type) or pa.null()):
        return None
    blocks = []
    for batch in filter(len, pa.table({"cells": cells}).to_batches(texts.SLICE_ROWS)):
        chunk = batch["cells"]
        values, lengths = members(chunk)
        try:
            marks = values.cast(pa.float32()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            return None
        if lengths.min() != lengths.max() or lengths[0] < 2 or not np.isin(marks, (0, 1)).all():
            return None
        blocks.append(marks.astype(np.uint8).reshape(len(chunk), -1))
    return np.concatenate(blocks) if len({block.shape[1] for block in blocks}) == 1 else None
