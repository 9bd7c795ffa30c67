"""A dictionary that stays where it is stored, and is read anew for each pass over it.

A round reads it twice, a shard at a time: to screen it, and to gather the pools' atoms. Both steps
do the very arithmetic that they do in memory, so the codes are the same to the last bit.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from dxm._solvers.lasso.batch import Batch
from dxm._solvers.lasso.packing import TILE_ATOMS
from dxm._solvers.lasso.screening import BaseDictionary, Dictionary
from dxm._solvers.lasso.shortlists import Shortlists

SHARD_VALUES = 1 << 22
POOL_BYTES = 192 << 20  # for the atoms that are gathered at once
DENSE_BYTES = 6  # for a value of a prepared dictionary: float32, and its copy in integers
SPARSE_BYTES = 32  # for a non-zero: as stored, by atom and by feature

#: Works on some rows of a batch and their shortlists, whose atoms are all in the dictionary.
Step = Callable[[Dictionary, np.ndarray, Shortlists], None]


def shard_rows(row_values: float) -> int:
    """How many rows of so many values make a shard. It is a power of two."""
    fitting = max(int(SHARD_VALUES / max(row_values, 1)), 1)
    return 1 << (fitting.bit_length() - 1)


def streaming_memory(row_values: float, is_sparse: bool) -> int:
    """Bytes for the gathered atoms, and for a shard as it is read and prepared."""
    of_shard = max(shard_rows(row_values), TILE_ATOMS) * row_values
    return POOL_BYTES + int(2 * of_shard * (SPARSE_BYTES if is_sparse else DENSE_BYTES))


class StreamedDictionary(BaseDictionary):
    """``stored[start:stop]`` reads some atoms, which have ``row_values`` values on average."""

    def __init__(self, stored: Any, row_values: float) -> None:
        self._stored = stored
        self.n_atoms, self.n_features = stored.shape
        self.is_sparse = sparse.issparse(stored[:0])
        self._step = max(shard_rows(row_values), TILE_ATOMS)
        self._atom_bytes = max(row_values, 1) * (SPARSE_BYTES if self.is_sparse else DENSE_BYTES)
        shards = (Dictionary(self._read(first)) for first in self._firsts)
        lengths = np.array([(shard.shortest, shard.longest) for shard in shards])
        self.longest = float(lengths.max())
        self.shortest = float(lengths.min(initial=self.longest, where=lengths > 0))

    @property
    def _firsts(self) -> range:
        return range(0, self.n_atoms, self._step)

    def _read(self, first: int) -> Any:
        return self._stored[first : first + self._step]

    def shards(self) -> Iterator[tuple[int, Dictionary]]:
        for first in self._firsts:
            yield first, Dictionary(self._read(first), part_of=self)

    def take(self, ids: np.ndarray) -> Dictionary:
        """The atoms with these ascending numbers, of which there is one or more."""
        by_shard = np.split(ids, np.searchsorted(ids, self._firsts[1:]))
        wanted = zip(self._firsts, by_shard, strict=True)
        parts = (self._read(first)[own - first] for first, own in wanted if len(own))
        if self.is_sparse:
            return Dictionary(sparse.vstack(list(parts), format="csr"), part_of=self)
        atoms = np.empty((len(ids), self.n_features), self._stored.dtype)
        filled = 0
        for part in parts:
            atoms[filled : filled + len(part)] = part
            filled += len(part)
        return Dictionary(atoms, part_of=self)

    def runs_that_fit(self, n_atoms: np.ndarray) -> list[slice]:
        """Runs of rows whose atoms can be gathered together. Row i needs ``n_atoms[i]``."""
        before = (np.cumsum(n_atoms) - n_atoms) * self._atom_bytes
        _, starts, counts = np.unique(before // POOL_BYTES, return_index=True, return_counts=True)
        return [slice(start, start + count) for start, count in zip(starts, counts, strict=True)]


def over_pools(
    dictionary: BaseDictionary, batch: Batch, rows: np.ndarray, lists: Shortlists, step: Step
) -> None:
    """Take a step for these rows, with the atoms of their supports and shortlists in memory."""
    if isinstance(dictionary, Dictionary):
        step(dictionary, rows, lists)
        return
    assert isinstance(dictionary, StreamedDictionary)
    for run in dictionary.runs_that_fit(batch.sizes[rows] + lists.counts):
        _over_gathered(dictionary, batch, rows[run], lists.of_rows(run), step)


def _over_gathered(
    dictionary: StreamedDictionary, batch: Batch, rows: np.ndarray, lists: Shortlists, step: Step
) -> None:
    """During the step, an atom goes by its place among the gathered ones."""
    supports, excluded = batch.ids[rows], batch.excluded[rows]
    in_support = np.arange(supports.shape[1]) < batch.sizes[rows, None]
    is_listed = np.arange(lists.ids.shape[1]) < lists.counts[:, None]
    ids = np.unique(np.concatenate([[0], supports[in_support], lists.ids[is_listed]]))

    batch.ids[rows] = np.searchsorted(ids, supports)
    batch.excluded[rows] = np.where(np.isin(excluded, ids), np.searchsorted(ids, excluded), -1)
    renumbered = lists._replace(ids=np.searchsorted(ids, lists.ids).astype(np.uint32))
    step(dictionary.take(ids), rows, renumbered)
    batch.ids[rows] = ids.take(batch.ids[rows], mode="clip")  # beyond a support, any will do
    batch.excluded[rows] = excluded
