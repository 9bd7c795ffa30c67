"""Encoding rows within the task that fitted a method, for the rankings of a cell or a fold."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from dxm._data.directions import Direction, EncodingKey
from dxm._data.groups import DistinctRows
from dxm._estimator import flags
from dxm._estimator.encoding import encode_block, largest_block, require_one_width
from dxm._estimator.gallery import fits_in_memory
from dxm._estimator.tags import is_symmetric
from dxm._evaluation.model_handles import ModelHandle
from dxm._evaluation.ranking import Ranking
from dxm._evaluation.streamed_gallery import SpreadVectors
from dxm._metrics.names import Metric
from dxm._runtime.rows import cut, ranges
from dxm._store.arrays import StoredArray
from dxm._store.row_table import RowTable
from dxm._store.selections import Selection
from dxm._store.store import scratch
from dxm.base import Method


class LocalRankings(ModelHandle, ExitStack):
    """A context that ranks one table's items for another's queries. The two may be one table.

    Rows are encoded when a direction first needs them. Their vectors stay in memory if they fit,
    and else go to a temporary folder, from which the ranking streams them.
    """

    def __init__(self, method: Method, queries: RowTable, gallery: RowTable) -> None:
        super().__init__()
        self._method = method
        self._tables = {"queries": queries, "gallery": gallery}
        self._gallery_side = "queries" if gallery is queries else "gallery"
        self._notes: dict[str, list[str]] = {side: [] for side in self._tables}
        self._cache: dict[Hashable, Any] = {}
        # Its keys refer to this object, so they would otherwise wait for the garbage collector.
        self.callback(self._cache.clear)

    @property
    def method(self) -> Method:
        return self._method

    def cached(self, key: Hashable, load: Callable[[], Any]) -> Any:
        if key not in self._cache:
            self._cache[key] = load()
        return self._cache[key]

    @property
    def notes(self) -> list[str]:
        """On the flags of the rows that were encoded so far."""
        return list(dict.fromkeys(self._notes["queries"] + self._notes["gallery"]))

    def among(self, modalities: Iterable[str], metrics: Sequence[Metric]) -> Iterator[Ranking]:
        """Each direction between two of these modalities that has queries and items."""
        wanted = set(modalities)
        targets = self._present(self._gallery_side, wanted)
        for source in self._present("queries", wanted):
            for target in targets:
                if source != target:
                    yield self._ranking(Direction(source, target), metrics)

    def _present(self, side: str, wanted: set[str]) -> list[str]:
        modalities = self._tables[side].modalities
        return [m for m in modalities if m in wanted and len(self._distinct(side, m))]

    def _distinct(self, side: str, modality: str) -> DistinctRows:
        table = self._tables[side]
        return self.distinct(table, modality, 0, len(table))

    def _ranking(self, direction: Direction, metrics: Sequence[Metric]) -> Ranking:
        items = self._item_vectors(self._gallery_side, direction.target)
        if is_symmetric(type(self.method)):
            queries = self._item_vectors("queries", direction.source)
        else:
            queries = self._encode("queries", EncodingKey(*direction))
        tables = self._tables["queries"], self._tables["gallery"]
        return Ranking(self, direction, tuple(metrics), queries, items, *tables)

    def _item_vectors(self, side: str, modality: str) -> SpreadVectors:
        return self.cached((side, modality), lambda: self._encode(side, EncodingKey(modality)))

    def _encode(self, side: str, key: EncodingKey) -> SpreadVectors:
        """Rows that lack the modality, or repeat an earlier row's item, never reach the method."""
        method, table = self.method, self._tables[side]
        rows = self._distinct(side, key.modality).rows
        features = Selection(table.features[key.modality], rows)
        step = largest_block(features.shape[1])
        vectors: np.ndarray | StoredArray | None = None
        marks = []
        for start, stop in ranges(len(rows), step):
            block = encode_block(method, cut(features, start, stop, key.modality), *key)
            width = block.vectors.shape[1]
            if vectors is None:
                vectors = self._allocate((len(rows), width), step)
            require_one_width(method, key.modality, vectors.shape[1], width)
            if isinstance(vectors, StoredArray):
                vectors.write(start, np.asarray(block.vectors, np.float64))
            else:
                vectors[start:stop] = block.vectors
            marks.append(block.flags)
        assert vectors is not None
        self._notes[side] += flags.describe(np.concatenate(marks), f"{key} codes")
        return SpreadVectors(vectors, rows, len(table), step)

    def _allocate(self, shape: tuple[int, int], step: int) -> np.ndarray | StoredArray:
        if fits_in_memory(*shape):
            return np.empty(shape)
        return self.enter_context(scratch()).array(
            "vectors", shape, np.float64, step, compressed=False
        )
