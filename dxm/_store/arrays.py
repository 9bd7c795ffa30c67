"""Lazy Zarr arrays, chunked by rows, in which a missing or altered chunk is an error."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from dxm._data.matrices import Matrix, dense, stack
from dxm._errors import rereadable
from dxm._store import codecs
from dxm._store.at_once import MOST_CALLS, at_once, together
from dxm._store.documents import missing
from dxm._store.files import Files

CHUNK_ROWS = 1024
CHUNK_VALUES = 1 << 22
ENTRY_CHUNK = 1 << 16  # of a sparse matrix's non-zeros
#: Zarr holds all of a call's chunks beside their rows, so it gets a *stretch* of so many values.
STRETCH_VALUES = 1 << 21
STRETCH_CHUNKS = 16  # at most, since a string may be a whole preview
#: How many values may be on their way to or from a bucket for one array.
VALUES_UNDER_WAY = 1 << 23
ALTERED = "damaged: its checksum doesn't match"


def rows_per_chunk(width: int) -> int:
    fitting = max(CHUNK_VALUES // max(width, 1), 1)
    power_of_two = 2 ** (fitting.bit_length() - 1)  # rounded down
    return min(CHUNK_ROWS, power_of_two)


def stretch_rows(shape: tuple[int, ...], chunk_rows: int) -> int:
    """The rows of as many whole chunks as are best read or written in one call."""
    fitting = STRETCH_VALUES // max(chunk_rows * math.prod(shape[1:]), 1)
    return chunk_rows * min(max(fitting, 1), STRETCH_CHUNKS)


def _most_at_once(shape: tuple[int, ...], n_rows: int) -> int:
    """How many stretches of ``n_rows`` may be under way."""
    return min(VALUES_UNDER_WAY // max(n_rows * math.prod(shape[1:]), 1), MOST_CALLS)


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
        """Rows in any order. Those in neighbouring chunks are read together."""
        if not len(chosen):
            return self.read(0, 0)
        order = np.argsort(chosen, kind="stable")
        ascending = chosen[order]
        chunk_rows = max(getattr(self, "chunk_rows", 0), CHUNK_ROWS)
        step = stretch_rows(self.shape, chunk_rows)
        is_apart = (np.diff(ascending // chunk_rows) > 1) | (np.diff(ascending // step) > 0)
        runs = np.split(ascending, np.flatnonzero(is_apart) + 1)

        def rows_at(run: np.ndarray) -> Matrix:
            return self.read(run[0], run[-1] + 1)[run - run[0]]

        longest = max(run[-1] - run[0] for run in runs)
        parts = at_once(rows_at, runs, _most_at_once(self.shape, max(longest, chunk_rows)))
        return stack(parts)[np.argsort(order)]


def _are_positions(key: Any, n_rows: int) -> bool:
    """Such a key needs no array of all rows to resolve it."""
    is_vector = isinstance(key, np.ndarray) and key.ndim == 1 and key.dtype.kind == "i"
    return is_vector and bool(((key >= 0) & (key < n_rows)).all())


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
        return codecs.metadata(self.shape, chunk_shape, self.dtype, self.compressed)

    def _chunk_name(self, chunk: int) -> str:
        return f"c.{chunk}" + ".0" * (self.ndim - 1)

    def chunk_key(self, chunk: int) -> str:
        return f"{self.path}/{self._chunk_name(chunk)}"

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
        return self.files.has(self.chunk_key(chunk))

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
        if not values.size:
            return

        def write_stretch(rows: slice) -> None:
            part = values[rows.start - start : rows.stop - start]
            chunks = codecs.encode(self._metadata(), rows.start, part)
            at_once(lambda name: self.files.write(f"{self.path}/{name}", chunks[name]), chunks)

        at_once(write_stretch, *self._stretches(start, stop))

    def fill_from(self, source: LazyRows) -> None:
        """Write all rows, a few stretches at a time."""
        at_once(lambda rows: self.write(rows.start, source[rows]), *self._stretches(0, len(self)))

    @rereadable
    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        stop = len(self) if stop is None else min(stop, len(self))
        shape = (stop - start, *self.shape[1:])
        if not math.prod(shape):
            return np.empty(shape, self.dtype)
        stretches, most = self._stretches(start, stop)
        if len(stretches) == 1:
            return self._read(start, stop)
        out = np.empty(shape, self.dtype)

        def read_stretch(rows: slice) -> None:
            out[rows.start - start : rows.stop - start] = self._read(rows.start, rows.stop)

        at_once(read_stretch, stretches, most)
        return out

    def _stretches(self, start: int, stop: int) -> tuple[list[slice], int]:
        """These rows in parts that share no chunk, and how many of those may be under way."""
        step = stretch_rows(self.shape, self.chunk_rows)
        firsts = range(start - start % self.chunk_rows, stop, step)
        stretches = [slice(max(first, start), min(first + step, stop)) for first in firsts]
        return stretches, _most_at_once(self.shape, step)

    def _read(self, start: int, stop: int) -> np.ndarray:
        numbers = range(start // self.chunk_rows, math.ceil(stop / self.chunk_rows))
        contents = at_once(self._fetch, numbers)
        chunks = dict(zip(map(self._chunk_name, numbers), contents, strict=True))
        rows = codecs.decode(self._metadata(), chunks, start, stop)
        if rows is not None:
            return rows.astype(self.dtype, copy=False)
        for number in numbers:
            first = number * self.chunk_rows
            if codecs.decode(self._metadata(), chunks, first, first + 1) is None:
                break
        raise self.files.damaged(self.chunk_key(number), ALTERED)

    def _fetch(self, chunk: int) -> bytes:
        content = self.files.read(self.chunk_key(chunk))
        if content is None:
            raise missing(self.files, self.chunk_key(chunk))
        return content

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
        if start == 0 and (stop is None or stop >= len(self)):  # no entry need wait for the bounds
            parts = at_once(StoredArray.read, [self.data, self.indices, self.indptr])
            return sparse.csr_array(tuple(parts), shape=self.shape)
        bounds = self.indptr.read(start, None if stop is None else stop + 1)
        first, last = int(bounds[0]), int(bounds[-1])
        data, indices = at_once(lambda part: part.read(first, last), [self.data, self.indices])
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
        # A bucket takes a stretch of chunks in the time of one.
        self._flushed_rows = chunk_rows if files.is_local else stretch_rows(like.shape, chunk_rows)

    def add(self, rows: np.ndarray) -> None:
        self._pending.append(rows.astype(self._array.dtype, casting="same_kind", copy=False))
        waiting = sum(map(len, self._pending))
        if waiting >= self._flushed_rows:
            start, rows = self._take(waiting - waiting % self._array.chunk_rows)
            self._array.write(start, rows)

    def _take(self, n_rows: int) -> tuple[int, np.ndarray]:
        """Lengthen the array by so many of the waiting rows. Returns their start, and them."""
        parts = [part for part in self._pending if len(part)]
        if not parts:
            rows = self._pending[0]
        elif len(parts) == 1:  # spares a copy
            rows = parts[0]
        else:
            rows = np.concatenate(parts)
        start = len(self._array)
        self._array = replace(self._array, shape=(start + n_rows, *rows.shape[1:]))
        self._pending = [rows[n_rows:]]
        return start, rows[:n_rows]

    def finish(self, row_dimension: str | None = None) -> StoredArray:
        waiting = sum(map(len, self._pending))
        if len(self._array) + waiting < self._array.chunk_rows:  # it isn't padded to a large chunk
            self._array = replace(self._array, chunk_rows=max(waiting, 1))
        start, rows = self._take(waiting)
        array = self._array
        together(partial(array.write, start, rows), partial(array.declare, row_dimension))
        return array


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
    bounds, *entries = at_once(Appender.finish, [indptr, indices, data])
    return StoredSparse((len(bounds) - 1, width), bounds, *entries)
