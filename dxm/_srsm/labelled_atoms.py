"""Training rows as a dictionary, with the classes that each atom stands for."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from scipy import sparse

from dxm._data.labels import Labels
from dxm._data.matrices import Matrix, distinct_rows, divide_rows, row_digests, stack, unit_rows
from dxm._solvers.lasso.screening import Dictionary
from dxm._store.trees import record


def as_atoms(rows: Matrix) -> Matrix:
    """Unit rows in float32. Queries are rounded alike, so a training row equals its atom."""
    return unit_rows(rows).astype(np.float32)


@record("labelled_atoms")
@dataclass(frozen=True)
class LabelledAtoms:
    """Distinct atoms, ordered by content so that the order of the training rows can't matter.

    Copies of an atom share its coefficient equally: ``shares[j, c]`` is the fraction of atom j's
    copies that are in class c.
    """

    atoms: Matrix
    shares: sparse.csr_array
    #: The training row of each atom's first copy, which a model of format version 1 lacks.
    rows: np.ndarray | None = None

    @classmethod
    def merge(
        cls,
        blocks: Iterable[Matrix],
        labels: Labels,
        used: np.ndarray,
        digests: np.ndarray | None = None,
    ) -> "LabelledAtoms":
        """Rows are copies if they are equal, or if their given ``digests`` are.

        ``used`` marks these rows among all training rows.
        """
        if digests is None:
            blocks = list(blocks)
            digests = np.concatenate([row_digests(block) for block in blocks])
        first, atom_of_row = distinct_rows(digests)
        n_rows = len(labels)
        copies = sparse.csr_array((np.ones(n_rows), (atom_of_row, np.arange(n_rows))))
        shares = divide_rows(copies @ labels.matrix.astype(float), np.bincount(atom_of_row))
        shares.sort_indices()
        return cls(_gathered(iter(blocks), first), shares, np.flatnonzero(used)[first])

    @cached_property
    def dictionary(self) -> Dictionary:
        return Dictionary(self.atoms)


def _gathered(blocks: Iterator[Matrix], chosen: np.ndarray) -> Matrix:
    """``stack(blocks)[chosen]``. Dense rows go straight to their places, to spare two copies."""
    head = next(blocks)
    if sparse.issparse(head):
        return stack([head, *blocks])[chosen]
    gathered = np.empty((len(chosen), head.shape[1]), head.dtype)
    start = 0
    for block in chain([head], blocks):
        places = np.flatnonzero((chosen >= start) & (chosen < start + len(block)))
        gathered[places] = block[chosen[places] - start]
        start += len(block)
    return gathered
