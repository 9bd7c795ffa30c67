"""Lazy Zarr arrays, chunked by rows, in which a missing or altered chunk is an error."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import zarr
from scipy import sparse
from zarr.api.asynchronous import create_array
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import StorePath

from dxm._data.matrices import Matrix, dense, stack
from dxm._errors import InputError, JobError, rereadable
from dxm._store.files import Files
from dxm._store.zarr_store import ChunkStore, wait_for

CHUNK_ROWS = 1024
CHUNK_VALUES = 1 << 22
ENTRY_CHUNK = 1 << 16  # of a sparse matrix's non-zeros
READ_TOGETHER = 1 << 21  # values
ALTERED = "damaged: its checksum doesn't match"


def rows_per_chunk(width: int) -> int:
    fitting = max(CHUNK_VALUES // max(width, 1), 1)
    power_of_two = 2 ** (fitting.bit_length() - 1)  # rounded down
    return min(CHUNK_ROWS, power_of_two)


class LazyRows:
    """Rows that are read when indexed. ``numpy.asarray`` gives them all, dense."""

    shape: tuple[int, ...]

    def read(self, start: int = 0, stop: int | None = None) -> Matrix:
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(dense(self.read()), dtype)

    def __getitem__(self, key: Any) -> Matrix:
        if isinstance(key, tuple):
            rows = self[key[0]]
            if np.isscalar(key[0]):
                return rows[key[1:]]
            return rows[:, *key[1:]]
        if isinstance(key, slice) and key.step is None:
            start, stop, _ = key.indices(len(self))
            return self.read(start, max(start, stop))
        chosen = np.asarray(key) if _are_positions(key, len(self)) else np.arange(len(self))[key]
        if not chosen.ndim:
            row = int(chosen)
            return dense(self.read(row, row + 1))[0]
        return self._gather(chosen)

    def _gather(self, chosen: np.ndarray) -> Matrix:
        """Rows in any order. Those that share a chunk are read together."""
        if not len(chosen):
            return self.read(0, 0)
        order = np.argsort(chosen, kind="stable")
        ascending = chosen[order]
        chunk_starts = np.flatnonzero(np.diff(ascending // CHUNK_ROWS)) + 1
        parts = []
        for run in np.split(ascending, chunk_starts):
            stretch = self.read(run[0], run[-1] + 1)
            parts.append(stretch[run - run[0]])
        return stack(parts)[np.argsort(order)]


def _are_positions(key: Any, n_rows: int) -> bool:
    """Such a key needs no array of all rows to resolve it."""
    is_vector = isinstance(key, np.ndarray) and key.ndim == 1 and key.dtype.kind == "i"
    return is_vector and bool(((key >= 0) & (key < n_rows)).all())


@lru_cache(maxsize=1024)
def _metadata(
    shape: tuple[int, ...], chunk_shape: tuple[int, ...], dtype: np.dtype[Any], compressed: bool
) -> Any:
    """Zarr's metadata for an array. These codecs and keys are part of dxm's format."""
    creating = create_array(
        {},
        shape=shape,
        chunks=chunk_shape,
        dtype=str if dtype == np.object_ else dtype,
        compressors=[ZstdCodec(level=1), Crc32cCodec()] if compressed else [Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
        zarr_format=3,
    )
    return wait_for(creating, is_local=True).metadata


@dataclass(frozen=True)
class StoredArray(LazyRows):
    """A dense array. Its layout comes from a checksummed document, not from its own metadata."""

    files: Files
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]  # object stands for strings
    chunk_rows: int
    #: Uncompressed chunks can be mapped into memory.
    compressed: bool = True

    @property
    def n_chunks(self) -> int:
        return math.ceil(len(self) / self.chunk_rows) if all(self.shape) else 0

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def _metadata(self) -> Any:
        chunk_shape = (self.chunk_rows, *(max(size, 1) for size in self.shape[1:]))
        return _metadata(self.shape, chunk_shape, self.dtype, self.compressed)

    def _zarr(self) -> Any:
        place = StorePath(ChunkStore(self.files), self.path)
        # A chunk that exists is done, so chunks of zeros are written too.
        return zarr.AsyncArray(self._metadata(), place, {"write_empty_chunks": True})

    def chunk_key(self, chunk: int) -> str:
        return f"{self.path}/c.{chunk}" + ".0" * (self.ndim - 1)

    def declare(self, row_dimension: str | None = None) -> "StoredArray":
        """Write the metadata by which any Zarr reader opens the array.

        xarray aligns the arrays whose rows have one ``row_dimension``. By default it is their own.
        """
        name = self.path.rpartition("/")[2]
        others = (f"{name}.axis-{axis}" for axis in range(1, self.ndim))
        dimensions = [row_dimension or f"{name}.row", *others]
        layout = self._metadata().to_dict() | {"dimension_names": dimensions}
        self.files.write(f"{self.path}/zarr.json", json.dumps(layout).encode())
        return self

    def has_chunk(self, chunk: int) -> bool:
        return self.files.read(self.chunk_key(chunk)) is not None

    def written(self) -> set[int]:
        """The chunks that exist. A chunk appears whole or not at all, so these are done."""
        keys = {f"{self.path}/{key}" for key in self.files.keys(self.path)}
        return {chunk for chunk in range(self.n_chunks) if self.chunk_key(chunk) in keys}

    def write(self, start: int, values: np.ndarray) -> None:
        """Write whole chunks, so that no two writers share one."""
        stop = start + len(values)
        ends_well = stop == len(self) or (stop < len(self) and not stop % self.chunk_rows)
        if start % self.chunk_rows or not ends_well:
            raise ValueError(f"rows {start}:{stop} are not whole chunks of {self.path}")
        if values.size:
            # Zarr would write strings in the order in which they lie in memory.
            values = np.ascontiguousarray(values)
            wait_for(self._zarr().setitem(slice(start, stop), values), self.files.is_local)

    @rereadable
    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        stop = len(self) if stop is None else min(stop, len(self))
        shape = (stop - start, *self.shape[1:])
        if not math.prod(shape):
            return np.empty(shape, self.dtype)
        # Zarr holds all of a call's chunks beside its result, so a long stretch is read in steps.
        step = self.chunk_rows * max(READ_TOGETHER // (self.chunk_rows * math.prod(shape[1:])), 1)
        firsts = range(start - start % step, stop, step)
        if len(firsts) == 1:
            return self._read(start, stop)
        out = np.empty(shape, self.dtype)
        for first in firsts:
            low, high = max(first, start), min(first + step, stop)
            out[low - start : high - start] = self._read(low, high)
        return out

    def _read(self, start: int, stop: int) -> np.ndarray:
        try:
            rows = wait_for(self._zarr().getitem(slice(start, stop)), self.files.is_local)
        except (InputError, JobError):
            raise
        except (ValueError, RuntimeError):
            raise self._damage(start, stop) from None
        return rows.astype(self.dtype, copy=False)

    def _damage(self, start: int, stop: int) -> InputError:
        """The error for the first chunk among these rows that can't be decoded."""
        chunks = range(start // self.chunk_rows, math.ceil(stop / self.chunk_rows))
        for chunk in chunks:
            try:
                wait_for(self._zarr().getitem(chunk * self.chunk_rows), self.files.is_local)
            except (ValueError, RuntimeError):
                break
        return self.files.damaged(self.chunk_key(chunk), ALTERED)

    def __repr__(self) -> str:
        return f"<lazy array {self.shape} of {self.dtype} in {self.files}>"


@dataclass(frozen=True)
class StoredSparse(LazyRows):
    """A CSR matrix as three arrays."""

    shape: tuple[int, ...]
    indptr: StoredArray
    indices: StoredArray
    data: StoredArray

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    def read(self, start: int = 0, stop: int | None = None) -> sparse.csr_array:
        if start == stop:
            return sparse.csr_array((0, self.shape[1]), dtype=self.dtype)
        bounds = self.indptr.read(start, None if stop is None else stop + 1)
        first, last = int(bounds[0]), int(bounds[-1])
        data = self.data.read(first, last)
        indices = self.indices.read(first, last)
        shape = (len(bounds) - 1, self.shape[1])
        return sparse.csr_array((data, indices, bounds - first), shape=shape)

    def __repr__(self) -> str:
        return f"<lazy sparse array {self.shape} of {self.dtype} in {self.data.files}>"


class Appender:
    """Takes rows in blocks of any size, and writes them in whole chunks."""

    def __init__(self, files: Files, path: str, like: np.ndarray, chunk_rows: int) -> None:
        dtype = np.dtype(object) if like.dtype.kind in "OUT" else like.dtype
        self._array = StoredArray(files, path, (0, *like.shape[1:]), dtype, chunk_rows)
        self._pending = [np.empty(self._array.shape, dtype)]

    def add(self, rows: np.ndarray) -> None:
        self._pending.append(rows.astype(self._array.dtype, casting="same_kind", copy=False))
        waiting = sum(map(len, self._pending))
        if waiting >= self._array.chunk_rows:
            self._flush(waiting - waiting % self._array.chunk_rows)

    def _flush(self, n_rows: int) -> None:
        parts = [part for part in self._pending if len(part)]
        if not parts:
            rows = self._pending[0]
        elif len(parts) == 1:  # spares a copy
            rows = parts[0]
        else:
            rows = np.concatenate(parts)
        start = len(self._array)
        self._array = replace(self._array, shape=(start + n_rows, *rows.shape[1:]))
        self._array.write(start, rows[:n_rows])
        self._pending = [rows[n_rows:]]

    def finish(self, row_dimension: str | None = None) -> StoredArray:
        waiting = sum(map(len, self._pending))
        if not len(self._array):  # a small array isn't padded to a large chunk
            self._array = replace(self._array, chunk_rows=max(waiting, 1))
        self._flush(waiting)
        return self._array.declare(row_dimension)


def write_rows(
    files: Files,
    path: str,
    blocks: Iterator[Matrix],
    chunk_rows: int | None = None,
    row_dimension: str | None = None,
) -> StoredArray | StoredSparse:
    """Stream one or more blocks into an array with the layout and type of the first."""
    block = next(blocks)
    if not sparse.issparse(block):
        chunk_rows = chunk_rows or rows_per_chunk(math.prod(block.shape[1:]))
        appender = Appender(files, path, block, chunk_rows)
        appender.add(block)
        for block in blocks:
            appender.add(dense(block))
        return appender.finish(row_dimension)
    width = block.shape[1]
    total = 0
    indptr = Appender(files, f"{path}.indptr", np.empty(0, np.int64), ENTRY_CHUNK)
    indices = Appender(files, f"{path}.indices", np.empty(0, np.int32), ENTRY_CHUNK)
    data = Appender(files, f"{path}.data", block.data, ENTRY_CHUNK)
    indptr.add(np.zeros(1, np.int64))
    while block is not None:
        rows = sparse.csr_array(block)
        indptr.add(total + rows.indptr[1:].astype(np.int64))
        indices.add(rows.indices)
        data.add(rows.data)
        total += rows.nnz
        block = next(blocks, None)
    bounds = indptr.finish()
    return StoredSparse((len(bounds) - 1, width), bounds, indices.finish(), data.finish())
