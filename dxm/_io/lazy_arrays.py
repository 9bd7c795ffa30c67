"""Arrays that stay on disk, or in another form, until some of their rows are asked for."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dxm._data.matrices import Matrix, dense, stack
from dxm._errors import InputError
from dxm._io.formats.text_cells import cell_texts
from dxm._store.arrays import LazyRows, rows_per_chunk
from dxm._store.selections import WithAbsentRows

#: Has the workers call a function with each tuple of arguments, and gives the results in order.
Runner = Callable[[Callable[..., Any], list[tuple[Any, ...]]], Iterable[Any]]


class LazyArray:
    """It is indexed like an array, and reads any rows as fast as a range of them.

    A subclass defines ``rows``, or ``__getitem__`` if its library takes every key.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    #: Set where only the workers may read it from end to end.
    runner: Runner | None = None
    #: Raised on reading, since a table may be wanted for its labels only.
    fault: InputError | None = None

    def rows(self, numbers: np.ndarray) -> Matrix:
        raise NotImplementedError

    def __getitem__(self, key: Any) -> np.ndarray:
        """Rows that are asked for by their numbers stay sparse, if they are."""
        if self.fault:
            raise self.fault
        if isinstance(key, np.ndarray):
            return self.rows(key)
        span, columns = key if isinstance(key, tuple) else (key, None)
        numbers = np.arange(*(slice(None) if span is ... else span).indices(self.shape[0]))
        if columns is None:
            return dense(self.rows(numbers))
        blocks = np.array_split(numbers, len(numbers) // rows_per_chunk(self.shape[1]) + 1)
        return stack([self.rows(block)[:, columns].copy() for block in blocks if len(block)])


class TextColumn(LazyArray):
    """A table's column as a vector of Python strings, which are made only when it is read."""

    dtype = np.dtype(object)

    def __init__(self, cells: pa.ChunkedArray) -> None:
        self.cells = cells
        self.shape = (len(cells),)

    def rows(self, numbers: np.ndarray) -> np.ndarray:
        encoded = cell_texts(self.cells).dictionary_encode()
        distinct = encoded.dictionary.to_numpy(zero_copy_only=False)
        return distinct[encoded.indices.to_numpy()[numbers]]


class Spool(LazyArray):
    """A table's numbers, in a file that grows by rows, so that a table may have any length.

    It is read with plain reads, because mapped pages count as the process's memory.
    """

    def __init__(self, path: Path, width: int, dtype: Any) -> None:
        self._path = path
        self.shape = (0, width)
        self.dtype = np.dtype(dtype)
        path.touch()

    def append(self, block: np.ndarray) -> None:
        with self._path.open("ab") as out:
            out.write(np.ascontiguousarray(block, self.dtype).data)
        self.skip(len(block))

    def skip(self, n_rows: int) -> None:
        """Count rows that can't be read, because of the fault."""
        self.shape = (self.shape[0] + n_rows, self.shape[1])

    def rows(self, numbers: np.ndarray) -> np.ndarray:
        """With one read for each run of consecutive rows."""
        block = np.empty((len(numbers), self.shape[1]), self.dtype)
        row_bytes = self.shape[1] * self.dtype.itemsize
        starts = np.flatnonzero(np.diff(numbers, prepend=-2) != 1)
        with self._path.open("rb") as content:
            for start, stop in zip(starts, [*starts[1:], len(numbers)], strict=False):
                content.seek(int(numbers[start]) * row_bytes)
                if content.readinto(block[start:stop].data) != (stop - start) * row_bytes:
                    raise IndexError(f"{self._path} has no row {numbers[stop - 1]}")
        return block


class StoredRows(LazyArray):
    """A lazy array of dxm's own. A row that lacks the modality reads as NaN."""

    def __init__(
        self, rows: LazyRows, dtype: Any = None, runner: Runner | None = None, fault: Any = None
    ) -> None:
        self._rows = rows
        self.shape = rows.shape
        self.dtype = np.dtype(dtype or rows.read(0, 1).dtype)
        self.runner = runner
        self.fault = fault

    def rows(self, numbers: np.ndarray) -> Matrix:
        block = self._rows[numbers]
        if isinstance(self._rows, WithAbsentRows) and (absent := self._rows.absent[numbers]).any():
            return np.where(absent[:, None], np.nan, dense(block))
        return block
