"""Thumbnails and texts that are read only when a page shows them. They outweigh the vectors."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from dxm._store.arrays import StoredArray
from dxm._store.documents import ReplacedError
from dxm._store.manifests import Segment

KEPT_CHUNKS = 64


@dataclass(frozen=True)
class Preview:
    array: StoredArray
    position: int

    @classmethod
    def of(cls, segment: Segment, modality: str, position: int) -> "Preview | None":
        array = segment.columns.get(f"{modality}.preview")
        return cls(array, position) if isinstance(array, StoredArray) else None

    def read(self) -> str | None:
        chunk, offset = divmod(self.position, self.array.chunk_rows)
        return _chunk(self.array, chunk)[offset] or None

    def __call__(self) -> str | None:
        """None if a writer has deleted its segment since the search."""
        try:
            return self.read()
        except ReplacedError:
            return None


@lru_cache(maxsize=KEPT_CHUNKS)
def _chunk(array: StoredArray, chunk: int) -> np.ndarray:
    return array.read(chunk * array.chunk_rows, (chunk + 1) * array.chunk_rows)


def forget_previews() -> None:
    _chunk.cache_clear()
