"""A stored array's chunks, each fetched once: mapped from a local disk, or else read."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from numcodecs import CRC32C

from dxm._errors import rereadable
from dxm._store.arrays import ALTERED, StoredArray
from dxm._store.at_once import at_once
from dxm._store.documents import missing

CHECKSUM = CRC32C(location="end")
#: From so many rows a chunk, it is faster to take them together.
ROWS_TAKEN_TOGETHER = 8


class Chunks:
    """A chunk that has been fetched stays readable, even when a writer deletes its file."""

    def __init__(self, array: StoredArray) -> None:
        self.array = array
        self._held: list[np.ndarray | None] = [None] * array.n_chunks

    def __getitem__(self, chunk: int) -> np.ndarray:
        rows = self._held[chunk]
        if rows is None:
            rows = self._held[chunk] = self._fetch(chunk)
        return rows

    def _fetch(self, chunk: int) -> np.ndarray:
        array = self.array
        start = chunk * array.chunk_rows
        if array.compressed or not array.files.is_local:
            return array.read(start, start + array.chunk_rows)
        return _mapped(array, chunk)[: len(array) - start]


@rereadable
def _mapped(array: StoredArray, chunk: int) -> np.ndarray:
    """Arrow's map, unlike Python's, needs no open file."""
    files, key = array.files, array.chunk_key(chunk)
    with files.explaining("read", key):
        try:
            with pa.memory_map(str(Path(files.url, key))) as file:
                content = np.frombuffer(file.read_buffer(), np.uint8)
        except FileNotFoundError:
            raise missing(files, key) from None
    try:
        checked = CHECKSUM.decode(content)
        values = np.frombuffer(checked, array.dtype.newbyteorder("<"))
        return values.reshape(array.chunk_rows, *array.shape[1:])
    except (ValueError, RuntimeError):
        raise files.damaged(key, ALTERED) from None


class JoinedChunks:
    """Several arrays end to end."""

    def __init__(self, parts: Sequence[Chunks]) -> None:
        self.width = parts[0].array.shape[1]
        self._places: list[tuple[Chunks, int]] = []
        starts = []
        total = 0
        for part in parts:
            self._places += [(part, chunk) for chunk in range(part.array.n_chunks)]
            starts.append(total + part.array.chunk_rows * np.arange(part.array.n_chunks))
            total += len(part.array)
        self._starts = np.concatenate(starts)
        self._is_local = parts[0].array.files.is_local

    def _chunk(self, place: int) -> np.ndarray:
        part, chunk = self._places[place]
        return part[chunk]

    def take(self, rows: np.ndarray) -> np.ndarray:
        """One row or more, in any order. The result may be a view that can't be written to."""
        places = np.searchsorted(self._starts, rows, side="right") - 1
        if not self._is_local:
            at_once(self._chunk, np.unique(places).tolist())
        offsets = rows - self._starts[places]
        edges = np.flatnonzero(places[1:] != places[:-1]) + 1
        if len(rows) < ROWS_TAKEN_TOGETHER * (len(edges) + 1):
            pairs = zip(places.tolist(), offsets.tolist(), strict=True)
            return np.array([self._chunk(place)[offset] for place, offset in pairs])
        runs = zip(places[np.r_[0, edges]].tolist(), np.split(offsets, edges), strict=True)
        parts = [_rows_of(self._chunk(place), inside) for place, inside in runs]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _rows_of(chunk: np.ndarray, rows: np.ndarray) -> np.ndarray:
    is_stretch = (rows[1:] - rows[:-1] == 1).all()
    return chunk[rows[0] : rows[-1] + 1] if is_stretch else chunk[rows]
