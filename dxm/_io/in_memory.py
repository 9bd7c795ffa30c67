"""Arrays and tables in memory, as the variables that a file of theirs would have.

Each goes by a made-up path, such as "(memory)/image", so it is planned and checked as a file is.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from dxm._data.labels import LabelArray
from dxm._errors import InputError
from dxm._io.formats.arrow_tables import Part, in_batches, joined
from dxm._io.formats.cells import member_type
from dxm._io.formats.packing import unpacked
from dxm._io.formats.table import Table
from dxm._io.formats.text_cells import is_numeric
from dxm._io.layouts.conventions import role_in
from dxm._io.layouts.table_variables import ColumnReader, read_columns, variables_of
from dxm._io.lazy_arrays import LazyArray, StoredRows, TextColumn
from dxm._io.plan import NOT_FEATURES
from dxm._io.request import Request
from dxm._io.variable import ReadOptions, Variable
from dxm._store.arrays import LazyRows

MEMORY = Path("(memory)")
#: The key of a source that is one table.
TABLE = ""


def _has(value: Any, name: str) -> bool:
    """Its class is asked, since pandas gives a frame an attribute for each column."""
    return hasattr(type(value), name)


def is_address(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def is_dask(value: Any) -> bool:
    return _has(value, "to_delayed")


def held_values(source: Any, mapping: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """By their keys, the addresses of files and the values in memory."""
    if _has(source, "members"):  # a Zarr group
        source = {key: one for key, one in source.members(None) if hasattr(one, "shape")}
    given = dict(mapping)
    if isinstance(source, Mapping):
        given = {**source, **given}
    elif _is_table(source):
        given[TABLE] = source
    elif source is not None and not is_address(source):
        raise InputError(
            f"A source is a path, a table or a dictionary, not {type(source).__name__}. For "
            'arrays, write {"image": X, "text": T, "labels": y}.'
        )
    if odd := [key for key in given if not isinstance(key, str)]:
        raise InputError(f"A key names a modality or a role, such as 'image', and not {odd[0]!r}.")
    files = {key: value for key, value in given.items() if is_address(value)}
    held = {key: value for key, value in given.items() if key not in files and value is not None}
    # xarray wraps another array.
    return files, {k: v.data if _has(v, "dims") else v for k, v in held.items()}


def _is_table(value: Any) -> bool:
    return _has(value, "columns") or isinstance(value, pa.RecordBatchReader | Mapping)


def path_of(key: str) -> Path:
    return MEMORY / (key or "table")


@dataclass(frozen=True)
class HeldTable:
    table: Table
    #: Whether it was given as a single column.
    is_column: bool = False
    read: ColumnReader = read_columns


def with_held(request: Request, held: dict[str, Any]) -> Request:
    """The request, which also reads these. Dask's collections must have been written by now."""
    _require_one_order(held)
    keeps_index = not any(key.rpartition("/")[2] == "ids" for key in [*held, *request.mapping])
    mapping, readers, source = dict(request.mapping), {}, request.source
    for key, value in held.items():
        path = path_of(key)
        found = _plain(value, key, keeps_index)
        readers[path] = partial(_variables, found, str(path))
        if key != TABLE:
            mapping[_target(key, found)] = str(path)
            continue
        source = path
        for target, address in request.mapping.items():
            if address in found.table.schema.names:
                mapping[target] = f"{path}:{address}"
    return replace(request, source=source, mapping=mapping, in_memory=readers)


def _require_one_order(held: dict[str, Any]) -> None:
    """Rows are paired by position, where pandas would align a series by its index."""
    indexed = {key: value for key, value in held.items() if hasattr(value, "iloc")}
    for (key, one), (other_key, other) in combinations(indexed.items(), 2):
        if len(one) != len(other) or one.index.equals(other.index) or one.ndim == other.ndim == 2:
            continue
        in_one_split = key.rpartition("/")[0] == other_key.rpartition("/")[0]
        if in_one_split and one.index.isin(other.index).all():
            raise InputError(
                f"{key or 'The table'} and {other_key or 'the table'} have the same index in "
                "different orders. Put them in one order with .loc, or pass .to_numpy()."
            )


def _target(key: str, value: Any) -> str:
    """As in a file, a vector of a customary name has that role, and any other is metadata."""
    split, slash, name = key.rpartition("/")
    is_vector = not isinstance(value, HeldTable) and len(value.shape) == 1
    if name in NOT_FEATURES or name.partition(".")[0] == "metadata":
        return key
    role = "group" if name == "groups" else role_in(name)
    if role in NOT_FEATURES and (is_vector or len(name) > 1):
        return f"{split}{slash}{role}"
    return f"{split}{slash}metadata.{name}" if is_vector and not role else key


def as_arrow(value: Any, key: str, keeps_index: bool | None) -> pa.Table:
    """A table, or a column as a table of one. ``keeps_index`` is pyarrow's ``preserve_index``."""
    try:
        if hasattr(value, "iloc") and value.ndim == 2:
            return pa.Table.from_pandas(value.rename(columns=str), preserve_index=keeps_index)
        if _is_table(value):
            return pa.table(dict(value) if isinstance(value, Mapping) else value)
        is_arrow = isinstance(value, pa.Array | pa.ChunkedArray)
        cells = value if is_arrow else pa.array(value, from_pandas=True)
        return pa.table({key.rpartition("/")[2].removeprefix("metadata."): cells})
    except (pa.ArrowException, TypeError, ValueError) as error:
        cause = " ".join(map(str, error.args)).rstrip(".")
        raise InputError(
            f"{path_of(key)} can't be read as a table: {cause}. Give each column a name of its "
            "own, and values of one type."
        ) from None


def _plain(value: Any, key: str, keeps_index: bool) -> Any:
    """A ``HeldTable``, or anything that a variable can have as its values."""
    if isinstance(value, LazyRows):
        return StoredRows(value)
    if isinstance(value, LazyArray) or sparse.issparse(value):
        return value
    if _has(value, "attrs") and _has(value, "chunks"):  # Zarr and HDF5
        return unpacked(value, str(path_of(key)))
    if not isinstance(value, HeldTable):
        if (array := _as_array(value, key)) is not None:
            return array
        content = as_arrow(value, key, None if keeps_index else False)
        part = Part(content.schema, content.num_rows, partial(in_batches, content))
        table = joined([part], str(path_of(key)))
        value = HeldTable(table, is_column=not _is_table(value))
    if not value.is_column or is_numeric(member_type(value.table.schema[0].type) or pa.null()):
        return value
    [cells] = value.table.read().columns
    is_complete = is_numeric(cells.type) and not cells.null_count
    is_plain = is_complete and not pa.types.is_decimal(cells.type)
    return cells.to_numpy() if is_plain else TextColumn(cells)


def _as_array(value: Any, key: str) -> np.ndarray | None:
    """None for what Arrow reads better: tables, and columns that may have gaps, lists or dates."""
    if _is_table(value) or hasattr(value, "iloc") or isinstance(value, pa.Array | pa.ChunkedArray):
        return None
    if np.ma.isMaskedArray(value):
        return None if value.ndim == 1 else np.ma.filled(value.astype(float), np.nan)
    try:
        array = value if isinstance(value, LabelArray) else np.asarray(value)
    except ValueError:  # lists of several lengths
        return None
    except (TypeError, RuntimeError) as error:
        raise InputError(f"{path_of(key)} can't be read as an array: {error}") from None
    if isinstance(value, list | tuple) and array.dtype.kind not in "biuf":
        return None
    return None if array.ndim == 1 and array.dtype.kind in "OM" else array


def _variables(value: Any, file: str, reading: ReadOptions) -> list[Variable]:
    if isinstance(value, HeldTable):
        return variables_of(value.table, reading, value.read)
    if isinstance(value, LabelArray) and value.ndim == 2 and value.classes:
        names = list(map(str, value.classes)) if len(value.classes) == value.shape[1] else None
        return [Variable(file, "", np.asarray(value), columns=names)]
    is_a_splits = isinstance(value, StoredRows) and not value.runner
    return [Variable(file, "", value, columns=[] if is_a_splits else None)]
