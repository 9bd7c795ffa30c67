"""Dask's arrays and frames as a source. Their features never come to this process.

The workers compute each block once, and *spool* it: they write it as it is to a folder of the
output. All later passes over the features are tasks, which read that.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import numpy as np
import pyarrow as pa
from scipy import sparse

from dxm._data.input_rows import Pass, RemoteBlocks
from dxm._data.matrices import Matrix
from dxm._errors import InputError
from dxm._io.formats.arrow_tables import Part, in_batches, joined
from dxm._io.formats.cells import ScalarCells
from dxm._io.formats.table import Table
from dxm._io.in_memory import HeldTable, as_arrow, is_dask, path_of
from dxm._io.layouts.table_features import Features
from dxm._io.layouts.table_variables import read_columns
from dxm._io.lazy_arrays import StoredRows
from dxm._io.variable import ReadOptions
from dxm._runtime.cluster import current
from dxm._runtime.rows import ranges
from dxm._runtime.tasks import map_tasks
from dxm._store.arrays import rows_per_chunk, write_rows
from dxm._store.selections import Filled, Joined
from dxm._store.store import Folder

on_workers = partial(map_tasks, "import")
_whole = partial(dask.delayed, traverse=False)  # Dask would take a dataclass apart


def spooled(held: dict[str, Any], folder: Folder) -> dict[str, Any]:
    """With what was spooled in place of each collection.

    All are one graph, so whatever they share is computed once, even if it is random.
    """
    collections = {key: value for key, value in held.items() if is_dask(value)}
    places = {key: folder / str(number) for number, key in enumerate(collections)}
    writes = {key: _writes(value, key, places[key]) for key, value in collections.items()}
    [written] = dask.compute(writes, scheduler=current()._client())
    found = dict(held)
    for key, value in collections.items():
        parts = [part for part in written[key] if part is not None]
        if not parts:
            raise InputError(f"{path_of(key)} has no rows.")
        if hasattr(value, "index"):
            read = partial(_read_on_workers, parts, places[key])
            found[key] = HeldTable(_table(parts, str(path_of(key))), value.ndim == 1, read)
        elif value.ndim == 1:
            found[key] = np.concatenate(parts)
        else:
            dtype = np.result_type(*(part.dtype for part in parts))
            found[key] = StoredRows(Joined(tuple(parts)), dtype, on_workers)
    return found


def _writes(value: Any, key: str, place: Folder) -> list[Any]:
    if hasattr(value, "index"):
        # Each partition counts an index without a name from 0.
        keeps_index = value.index.name is not None or value.index.dtype.kind not in "iu"
        write = partial(dask.delayed(_spool_partition), key=key, keeps_index=keeps_index)
        parts = value.to_delayed(optimize_graph=False)
        return [write(part, _whole(place / str(number))) for number, part in enumerate(parts)]
    if getattr(value, "ndim", None) == 1:  # labels or ids, which every import holds
        return list(value.to_delayed(optimize_graph=False))
    if getattr(value, "ndim", None) != 2 or value.dtype.kind not in "biuf":
        raise InputError(f"{path_of(key)} must be a matrix of numbers, a vector or a data frame.")
    if value.numblocks[1] > 1 and not np.isnan(value.shape).any():
        value = value.rechunk({0: "auto", 1: -1})
    rows = value.to_delayed(optimize_graph=False)
    write = dask.delayed(_spool_block)
    return [write(list(row), _whole(place / str(number))) for number, row in enumerate(rows)]


def _spool_block(pieces: list[Any], place: Folder) -> Any:
    if hasattr(pieces[0], "tocsr"):
        block = sparse.csr_array(sparse.hstack([piece.tocsr() for piece in pieces]))
    elif any(map(np.ma.is_masked, pieces)):
        block = np.ma.filled(np.ma.hstack(pieces).astype(float), np.nan)
    else:
        block = np.asarray(pieces[0] if len(pieces) == 1 else np.hstack(pieces))
    return write_rows(place.files, place.path, iter([block])) if block.shape[0] else None


@dataclass(frozen=True)
class _Partition:
    """Its batches are files of Arrow's stream format, numbered from 0."""

    place: Folder
    schema: pa.Schema
    n_rows: int
    n_batches: int

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        for number in range(self.n_batches):
            content = self.place.files.read(f"{self.place.path}/{number}")
            if content is None:
                raise self.place.files.damaged(f"{self.place.path}/{number}", "missing")
            yield pa.ipc.open_stream(content).read_next_batch().select(columns)


def _spool_partition(frame: Any, place: Folder, key: str, keeps_index: bool) -> _Partition | None:
    table = as_arrow(frame, key, keeps_index)
    n_batches = 0
    for batch in filter(len, in_batches(table)):
        content = pa.BufferOutputStream()
        with pa.ipc.new_stream(content, batch.schema) as stream:
            stream.write_batch(batch)
        place.files.write(f"{place.path}/{n_batches}", content.getvalue().to_pybytes())
        n_batches += 1
    return _Partition(place, table.schema, len(table), n_batches) if n_batches else None


def _table(partitions: list[_Partition], file: str) -> Table:
    parts = [Part(one.schema, one.n_rows, one.batches) for one in partitions]
    try:
        return joined(parts, file)
    except pa.ArrowException as error:
        raise InputError(f"The partitions of {file} differ: {error}. Use astype.") from None


def _read_on_workers(
    partitions: list[_Partition],
    place: Folder,
    table: Table,
    features: Features,
    batches: Iterator[pa.RecordBatch],
    scalars: ScalarCells,
    reading: ReadOptions,
) -> tuple[dict[str | None, Any], pa.Table]:
    """As ``read_columns``, with a task for each partition."""
    starts = np.cumsum([0, *(one.n_rows for one in partitions)]).tolist()
    tasks = [
        (one, start, place / f"at-{start}") for one, start in zip(partitions, starts, strict=False)
    ]
    shared = (table.file, table.schema, next(batches).schema.names, features, reading.decimal)
    written, others = zip(*on_workers(_read_partition, tasks, shared=shared), strict=True)
    matrices = {}
    for name, (_, dtype, _) in written[0].items():
        parts, _, faults = zip(*(one[name] for one in written), strict=True)
        fault = next(filter(None, faults), None)
        matrices[name] = StoredRows(Joined(parts), dtype, on_workers, fault)
    return matrices, pa.concat_tables(others)


def _read_partition(
    file: str,
    schema: pa.Schema,
    columns: list[str],
    features: Features,
    decimal: str | None,
    partition: _Partition,
    start: int,
    place: Folder,
) -> tuple[dict[str | None, tuple[Any, np.dtype, InputError | None]], pa.Table]:
    """Each matrix as it was stored, with its type and any fault; and the other columns."""
    table = _table([partition], file)
    in_common = pa.schema([schema.field(name) for name in columns])
    batches = (batch.cast(in_common) for batch in table.batches(columns))
    table = replace(table, schema=schema, line_of=lambda row: f"row {start + row} (from 0)")
    reading = ReadOptions(decimal=decimal)
    written = {}
    with reading.resources:
        scalars = ScalarCells(table, decimal)
        spools, others = read_columns(table, features, batches, scalars, reading)
        for number, (name, spool) in enumerate(spools.items()):
            rows: Any = Filled(spool.shape, 0.0)
            if not spool.fault:
                spans = ranges(spool.shape[0], rows_per_chunk(spool.shape[1]))
                blocks = (spool[first:stop] for first, stop in spans)
                rows = write_rows(place.files, f"{place.path}/{number}", blocks)
            written[name] = (rows, spool.dtype, spool.fault)
    return written, others


def passes_on_workers(passes: list[Pass]) -> list[Any]:
    """A pass that has spooled blocks is a task, which takes any others along."""
    is_remote = [any(isinstance(one, RemoteBlocks) for one in read()) for _, read in passes]
    pairs = list(zip(passes, is_remote, strict=True))
    tasks = [(function, list(read())) for (function, read), is_task in pairs if is_task]
    results = iter(list(on_workers(_make_pass, tasks)))
    return [next(results) if is_task else function(read) for (function, read), is_task in pairs]


def _make_pass(function: Callable[..., Any], blocks: list[Any]) -> Any:
    def read() -> Iterable[Matrix]:
        for one in blocks:
            yield from one.read() if isinstance(one, RemoteBlocks) else [one]

    return function(read)
