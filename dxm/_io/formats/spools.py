"""A table's numbers, kept on disk so that one of any length can be joined and split."""

from pathlib import Path
from typing import Any

import numpy as np

from dxm._errors import InputError

BLOCK_BYTES = 1 << 23


class Spool:
    """A matrix that grows by rows, and is indexed like an array.

    It is read with plain reads, because mapped pages count as the process's memory.
    """

    ndim = 2

    def __init__(self, path: Path, width: int, dtype: Any) -> None:
        self._path = path
        self.shape = (0, width)
        self.dtype = np.dtype(dtype)
        #: Raised on reading, since a table may be wanted for its labels only.
        self.fault: InputError | None = None
        path.touch()

    def __len__(self) -> int:
        return self.shape[0]

    def append(self, block: np.ndarray) -> None:
        with self._path.open("ab") as out:
            out.write(np.ascontiguousarray(block, self.dtype).data)
        self.skip(len(block))

    def skip(self, n_rows: int) -> None:
        """Count rows that can't be read, because of the fault."""
        self.shape = (self.shape[0] + n_rows, self.shape[1])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> np.ndarray:
        if self.fault:
            raise self.fault
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        if isinstance(rows, int | np.integer):
            return self._rows(np.array([range(len(self))[rows]]))[0, columns]
        if rows is Ellipsis:
            rows = slice(None)
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        step = BLOCK_BYTES // (self.shape[1] * self.dtype.itemsize) + 1
        blocks = [
            self._rows(rows[start : start + step])[:, columns].copy()
            for start in range(0, max(len(rows), 1), step)
        ]
        return np.concatenate(blocks)

    def _rows(self, rows: np.ndarray) -> np.ndarray:
        """With one read for each run of consecutive rows."""
        block = np.empty((len(rows), self.shape[1]), self.dtype)
        row_bytes = self.shape[1] * self.dtype.itemsize
        starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
        with self._path.open("rb") as content:
            for start, stop in zip(starts, [*starts[1:], len(rows)], strict=False):
                content.seek(int(rows[start]) * row_bytes)
                if content.readinto(block[start:stop].data) != (stop - start) * row_bytes:
                    raise IndexError(f"{self._path} has no row {rows[stop - 1]}")
        return block
