"""A table as variables: its features, and the columns of its ids, group, labels and split."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxm._data import metadata, texts
from dxm._data.texts import n_distinct
from dxm._errors import InputError, warn
from dxm._io.formats.cells import (
    ScalarCells,
    holds,
    member_type,
    members,
    not_a_number,
    vector_block,
)
from dxm._io.formats.limits import release_unused
from dxm._io.formats.table import Table, distinct
from dxm._io.formats.tables import open_table
from dxm._io.formats.text_cells import (
    cell_texts,
    filled,
    is_numeric,
    is_printed_vector,
    is_string,
    number_marks,
)
from dxm._io.layouts import headings
from dxm._io.layouts.headings import is_heading, plain, role_of
from dxm._io.layouts.table_features import Features, family_of, find_features
from dxm._io.lazy_arrays import Spool, TextColumn
from dxm._io.variable import ReadOptions, Variable, unusable

SAMPLE_ROWS = 200
SUMMARIES = ("total", "totals", "grand total", "subtotal")
SPLIT_VALUES = r"(?i)^(train|training|test|testing|val|valid|validation|dev|gallery|query)$"
FILE_NAME = r"\.[A-Za-z]\w{1,3}$"
MOST_ROWS_A_GROUP = 20  # on average; with more, a column such as "name" holds kinds of things
#: ``read_columns``, or what has the workers do the same.
ColumnReader = Callable[..., tuple[dict[str | None, Any], pa.Table]]


def read_table(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    try:
        table = open_table(path, reading, is_heading, file)
    except InputError as error:
        if path.suffix.lower() != ".json":
            raise
        # Most JSON beside features is settings or notes, which must not stop a folder's import.
        return [unusable(file, "", f"is not a table of records ({str(error).rstrip('.')})")]
    return variables_of(table, reading, read_columns)


def variables_of(table: Table, reading: ReadOptions, read: ColumnReader) -> list[Variable]:
    file = table.file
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
    features = Features({}, {})
    if not reading.describes_rows:
        features = find_features(table, first[:SAMPLE_ROWS], reading.is_whole_source)
    scalars = ScalarCells(table, reading.decimal)
    matrices, others = read(table, features, chain([first], batches), scalars, reading)
    del first
    others = _compact(others)
    if not (matrices or table.has_header) and others.num_rows == 1 < others.num_columns:
        raise InputError(f"{file} has no rows of data below its header.")
    if reading.describes_rows and table.has_header:
        table = replace(table, has_row_names=_names_rows(others.column(0)))
    return _variables(table, features, matrices, others, scalars.decimal) + listed


def _names_rows(cells: pa.ChunkedArray) -> bool:
    """The first column of a table of metadata may as well hold years or captions."""
    names = cell_texts(cells)
    is_prose = pc.any(pc.match_substring(names, " ")).as_py()
    return not is_prose and not number_marks(names).any() and not texts.has_repeats(names)


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return True
    return any(_holds_bytes(kind.field(number).type) for number in range(kind.num_fields))


def read_columns(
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
        if is_named or not is_string(field.type):
            continue
        cells = pc.utf8_trim_whitespace(others[field.name].fill_null(""))
        is_number = number_marks(cells)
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
    if not others.num_columns:
        shared["skipped_rows"] = tuple(table.skipped_rows)
    if "ids" in roles:
        shared["ids"] = _ids(table, roles["ids"], others[roles["ids"]])

    variables = []
    for name, matrix in matrices.items():
        if name in features.scalars:
            header = features.scalars[name] if table.has_header else None
            variables.append(Variable(table.file, name or "", matrix, columns=header, **shared))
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
    if headings.marks_a_split(heading) and is_string(cells.type):
        cells = pc.replace_substring_regex(cells, r"^\s*([01])[.,]0*(e\+00)?\s*$", r"\1")
    return TextColumn(cells)


def _warn_of_empty(table: Table, others: pa.Table, roles: list[str], has_scalars: bool) -> None:
    """An empty column shows no type, and may have been meant as a feature or the labels."""
    for name in others.column_names:
        cells = others[name]
        is_blank = is_string(cells.type) and not any(map(len, map(filled, texts.slices(cells))))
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
    if is_string(cells.type):
        if not is_printed_vector((cells[0].as_py() or "").strip()):
            return None
    elif not is_numeric(member_type(cells.type) or pa.null()):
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


def find_roles(table: Table, others: pa.Table, has_features: bool) -> dict[str, str]:
    """The heading for each role. ``others`` are the columns that aren't features."""
    headed: dict[str | None, list[str]] = {}
    for name in others.column_names:
        headed.setdefault(role_of(name), []).append(name)
    roles: dict[str, str] = {}
    for role in ("labels", "split", "group"):
        if role in headed:
            roles[role] = min(headed[role], key=lambda name: _preference(name, role))
    free = [name for name in others.column_names if role_of(name) in (None, "ids")]
    roles = _ids_and_group(table, others.select(free), "group" in roles) | roles
    if has_features and not table.has_header:
        unused = [name for name in free if name not in roles.values()]
        roles |= _by_their_values(others.select(unused))
    return roles


def _preference(heading: str, role: str) -> tuple[bool, bool]:
    return plain(heading) != role, plain(heading) != "label"


def _ids_and_group(table: Table, columns: pa.Table, has_group: bool) -> dict[str, str]:
    scalars = [field.name for field in columns.schema if not pa.types.is_nested(field.type)]
    distinct = {}
    candidates = [name for name in scalars if role_of(name) or name in table.index]
    first = table.schema.names[0]
    if first in scalars and first not in candidates and _holds_row_names(table, columns[first]):
        candidates.insert(0, first)
    images = [name for name in scalars if _names_images(table, name, columns[name])]
    for name in {*candidates, *images}:
        distinct[name] = n_distinct(cell_texts(columns[name]))

    n_rows = columns.num_rows
    candidates.sort(
        key=lambda n: (plain(n) in headings.POSITIONS, plain(n) != "id", n not in table.index)
    )
    # Ids that must not repeat are taken even if they do, and are refused with the repeated one.
    strict = [
        name for name in candidates if plain(name) in headings.ROW_IDS or not table.has_header
    ]
    strict = [name for name in strict if name not in images]
    ids = next((name for name in candidates if distinct[name] == n_rows or name in strict), None)
    has_own_ids = ids is not None and plain(ids) not in headings.POSITIONS
    groups = images if has_own_ids else images + candidates
    groups = [name for name in groups if name != ids and plain(name) not in headings.POSITIONS]
    groups = [name for name in groups if distinct[name] < n_rows and _is_full(columns[name])]
    groups = [n for n in groups if n in images or distinct[n] * MOST_ROWS_A_GROUP >= n_rows]

    roles = {}
    if ids is None and not groups:
        # With gaps a column is no group, and without it rows would be paired by position.
        gapped = (name for name in candidates if not _is_full(columns[name]))
        ids = next((name for name in gapped if plain(name).endswith("_id")), None)
    if ids is not None:
        roles["ids"] = ids
    if groups and not has_group:
        roles["group"] = groups[0]
        if not has_own_ids and distinct[groups[0]] > 0.9 * n_rows:
            warn(
                f"{table.file} repeats only {n_rows - distinct[groups[0]]} of its values of "
                f"{groups[0]}. That makes the column the group, and rows are not joined by it. If "
                "it holds ids, give each row its own."
            )
    return roles


def _is_full(cells: pa.ChunkedArray) -> bool:
    return not pc.any(pc.equal(cell_texts(cells), "")).as_py()


def _names_images(table: Table, name: str, cells: pa.ChunkedArray) -> bool:
    if table.has_header:
        return headings.OF_AN_IMAGE.fullmatch(plain(name)) is not None
    return bool(pc.all(pc.match_substring_regex(cells, FILE_NAME)).as_py())


def _holds_row_names(table: Table, cells: pa.ChunkedArray) -> bool:
    """Whether a first column that no heading explains holds ids."""
    if not table.is_text or table.has_row_names is False or len(table.schema) < 2:
        return False
    head = cells[:60]
    return bool(len(head.unique()) > 0.9 * len(head))


def _by_their_values(columns: pa.Table) -> dict[str, str]:
    """Without a header, the last text column with few distinct values is the labels."""
    roles = {}
    for name, column in zip(columns.column_names, columns.columns, strict=True):
        cells = filled(column) if is_string(column.type) else []
        if not len(cells):
            continue
        if pc.all(pc.match_substring_regex(cells, SPLIT_VALUES)).as_py():
            roles["split"] = name
        elif len(pc.unique(cells)) <= len(cells) / 2:
            roles["labels"] = name
    return roles
