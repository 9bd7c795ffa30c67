"""Features from anywhere, cut into slices that a task reads for itself."""

import math
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np
from scipy import sparse

from dxm._data.matrices import Matrix, as_features, check_shape
from dxm._store.arrays import LazyRows, StoredArray, StoredSparse, rows_per_chunk
from dxm._store.selections import Joined, Selection, WithAbsentRows, sources_of
from dxm._store.store import Folder

BLOCKS_WANTED = 16
SMALLEST_BLOCK = 64
FEW_ROWS = 4096
FULL_SPEED_ROWS = 320  # in shorter blocks, the passes over a dictionary begin to weigh
MOST_BLOCKS = 256  # unless that would make them longer than a chunk


@dataclass(frozen=True)
class Slice:
    """Some rows. Of a stored array it holds only the address."""

    source: Any
    start: int
    stop: int
    name: str
    keep: np.ndarray | None = None  # positions within the slice

    def holding(self, source: Any) -> "Slice":
        return replace(self, source=source)

    def read(self) -> Matrix:
        if isinstance(self.source, LazyRows):
            rows = self.source.read(self.start, self.stop)
        elif dask.is_dask_collection(self.source):
            rows = self.source.compute(scheduler="synchronous")
        else:
            rows = self.source
        rows = as_features(rows, self.name, range(self.start, self.stop))
        return rows if self.keep is None else rows[self.keep]


def as_rows(features: Any, name: str) -> Any:
    """Check features in memory now; lazy ones are checked as they are read."""
    if isinstance(features, LazyRows) or dask.is_dask_collection(features):
        check_shape(features.shape, name)
        if np.isnan(features.shape).any():
            return features.compute_chunk_sizes()
        return features
    return as_features(features, name)


def cut(rows: Any, start: int, stop: int, name: str, keep: np.ndarray | None = None) -> Slice:
    if isinstance(rows, WithAbsentRows):
        rows = rows.source
    if isinstance(rows, Selection):
        return Slice(rows.narrowed(start, stop), start, stop, name, keep)
    if isinstance(rows, LazyRows):
        return Slice(rows, start, stop, name, keep)
    part = rows[start:stop]
    if keep is not None and not dask.is_dask_collection(part):
        return Slice(part[keep], start, stop, name)
    return Slice(part, start, stop, name, keep)


def stored_values(rows: Any) -> int:
    """How many values hold these rows: all, or the non-zeros of a sparse layout."""
    if isinstance(rows, Selection):
        return stored_values(rows.source) * len(rows) // len(rows.source)
    if isinstance(rows, Joined):
        return sum(map(stored_values, rows.parts))
    if isinstance(rows, StoredSparse):
        return len(rows.data)
    if sparse.issparse(rows):
        return int(rows.nnz)
    return int(rows.shape[0] * rows.shape[1])


def folders_of(*features: Any) -> list[Folder]:
    """The editions of the stores that hold these features."""
    folders = []
    for rows in features:
        for part in sources_of(rows):
            array = part.data if isinstance(part, StoredSparse) else part
            if isinstance(array, StoredArray):
                edition, _, _ = array.path.partition("/")
                folders.append(Folder(array.files, edition))
    return list(dict.fromkeys(folders))


def block_rows(n_rows: int, width: int = 1) -> int:
    """Rows in a task. It follows from the data alone, so workers can't change a result.

    Many rows make a power of two of equal blocks, which 2, 4, … 256 workers finish together.
    """
    if n_rows < FEW_ROWS:
        wanted = 2 ** (n_rows // BLOCKS_WANTED).bit_length()  # the next power of two
    else:
        fitting = min(n_rows // FULL_SPEED_ROWS, MOST_BLOCKS)
        n_blocks = 2 ** (fitting.bit_length() - 1)  # rounded down
        wanted = math.ceil(n_rows / n_blocks)
    return max(min(wanted, rows_per_chunk(width)), SMALLEST_BLOCK)


def ranges(n_rows: int, step: int) -> list[tuple[int, int]]:
    return [(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]


def even_parts(values: np.ndarray, most: int) -> list[np.ndarray]:
    """As few parts as hold ``most`` values at most, with lengths that differ by one at most."""
    return np.array_split(values, math.ceil(len(values) / most)) if len(values) else []
