"""What has been read of a segment. A segment never changes, so nothing is read twice.

Thumbnails and texts outweigh the vectors, and are read only when a page shows them.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxm._data import texts
from dxm._data.labels import Labels
from dxm._data.metadata import TEXT
from dxm._index import literal
from dxm._store.arrays import StoredArray
from dxm._store.documents import ReplacedError
from dxm._store.manifests import Segment
from dxm._store.mapping import Chunks
from dxm._store.metadata_columns import MetadataColumn

T = TypeVar("T")
CAPTIONS = "text.preview"
#: Format 2 kept only so many characters of a caption, and then an ellipsis.
CUT_CAPTION = 600
KEPT_CHUNKS = 64  # of previews


class CachedSegment:
    def __init__(self, segment: Segment) -> None:
        self.segment = segment
        self.keys = [column.name for column in segment.metadata]
        #: How many captions lack their ends. It is known once their words have been searched.
        self.n_cut_captions = 0
        self._kept: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self.segment.ids)

    def keep(self, key: Hashable, make: Callable[[], T]) -> T:
        """Anything that is made from the segment, for as long as an index lists that."""
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    @cached_property
    def ids(self) -> pa.Array:
        return texts.as_texts(self.segment.ids.read())

    @cached_property
    def id_hashes(self) -> np.ndarray:
        return np.fromiter(map(hash, self.ids.to_numpy(zero_copy_only=False)), np.int64, len(self))

    @cached_property
    def labels(self) -> Labels:
        return self.segment.read_labels()

    @cached_property
    def splits(self) -> pa.Array:
        return texts.as_texts(self.segment.splits_or_own().read())

    @cached_property
    def metadata(self) -> list[MetadataColumn]:
        return self.segment.stored_metadata()

    def column(self, key: str) -> pa.Array:
        """Of the metadata."""
        return self.keep(("metadata", key), self.metadata[self.keys.index(key)].read)

    def words(self, own_keys: tuple[str, ...], columns: tuple[str, ...]) -> literal.WordIndex:
        key = ("words", own_keys, columns)
        return self.keep(key, lambda: literal.WordIndex(self.joined(own_keys, columns)))

    def joined(self, own_keys: tuple[str, ...], columns: tuple[str, ...]) -> pa.Array:
        """For each row, one text of its cells under some own keys and metadata ``columns``."""
        cells = list(map(self._as_texts, own_keys))
        for column in self.metadata:
            if column.name in columns:
                cells.append(literal.cells_as_texts(self.column(column.name), column.kind))
        return literal.side_by_side(cells or [pa.nulls(len(self), TEXT)])

    def _as_texts(self, key: str) -> pa.Array:
        if key == "label":
            return literal.labels_as_texts(self.labels)
        if key != "text":
            return self.ids if key == "id" else self.splits
        captions = texts.as_texts(self.segment.column_or_empty(CAPTIONS).read())
        ending = captions.filter(pc.ends_with(captions, "…"))
        self.n_cut_captions = pc.utf8_length(ending).to_pylist().count(CUT_CAPTION + 1)
        return captions

    def absent(self, modality: str) -> np.ndarray | None:
        stored = self.segment.absent.get(modality)
        return None if stored is None else self.keep(("absent", modality), stored.read)

    def item_keys(self, modality: str) -> np.ndarray | None:
        stored = self.segment.item_keys.get(modality)
        return None if stored is None else self.keep(("items", modality), stored.read)

    def chunks(self, array: StoredArray) -> Chunks:
        return self.keep(array.path, lambda: Chunks(array))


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
