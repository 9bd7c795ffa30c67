"""SRSM's dictionary as a model keeps it: in memory where it fits, and otherwise in the store."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dxm._data.matrices import Matrix
from dxm._runtime.cluster import fits_here
from dxm._runtime.rows import stored_values
from dxm._solvers.lasso import streaming
from dxm._solvers.lasso.batch import BATCH_ROWS, BATCH_VALUES
from dxm._solvers.lasso.packing import TILE_ATOMS
from dxm._solvers.lasso.screening import BaseDictionary, Dictionary
from dxm._solvers.lasso.working_set import LARGE_ROOT
from dxm._store.arrays import LazyRows, StoredSparse
from dxm._store.at_once import at_once
from dxm._store.trees import record

ATOM_BYTES = 32  # an atom's shares and its training row


class DictionarySize(NamedTuple):
    n_atoms: int
    #: The values of an atom, or on average its non-zeros.
    row_values: float
    is_sparse: bool

    @classmethod
    def of(cls, atoms: LazyRows) -> "DictionarySize":
        return cls(len(atoms), stored_values(atoms) / len(atoms), isinstance(atoms, StoredSparse))

    @property
    def held(self) -> int:
        """Its atoms' bytes in memory."""
        of_value = streaming.SPARSE_BYTES if self.is_sparse else streaming.DENSE_BYTES
        return int(self.n_atoms * self.row_values * of_value)

    @property
    def streamed(self) -> int:
        """The bytes that a pass takes, if the atoms stay in the store."""
        return streaming.streaming_memory(self.row_values, self.is_sparse)


def dictionary_memory(sizes: Iterable[DictionarySize]) -> tuple[int, int]:
    """Bytes for a model's dictionaries if all are held, and if the large ones are streamed."""
    sizes = list(sizes)
    facts = ATOM_BYTES * sum(size.n_atoms for size in sizes)
    small = sum(size.held for size in sizes if size.held <= size.streamed)
    one_pass = max((size.streamed for size in sizes if size.held > size.streamed), default=0)
    return facts + sum(size.held for size in sizes), facts + small + one_pass


def solver_memory(n_rows: int, width: int) -> int:
    """Bytes for coding a batch, which is made dense, and for its products with the atoms."""
    n_rows = min(n_rows, BATCH_ROWS, max(BATCH_VALUES // width, 1))
    return 8 * (5 * n_rows * width + 3 * BATCH_ROWS * TILE_ATOMS) + 4 * n_rows * LARGE_ROOT**2


@record("labelled_atoms")
@dataclass(frozen=True)
class LabelledAtoms:
    """The dictionary A of Eq. 1, with the classes that each atom stands for.

    Atoms are distinct. Copies of an atom share its coefficient equally: ``shares[j, c]`` is the
    fraction of atom j's copies that are in class c.
    """

    #: (n_atoms, n_features), and lazy in a process that is too small to hold them.
    atoms: Matrix
    shares: sparse.csr_array
    #: The training row of each atom's first copy, which a model of format version 1 lacks.
    rows: np.ndarray | None = None
    #: The bytes that the model takes with all of its dictionaries in memory.
    memory_to_hold: int = 0

    @classmethod
    def of_outline(cls, fields: dict[str, Any]) -> "LabelledAtoms":
        """Read the stored fields, but for atoms that are better streamed."""
        unread = [name for name, value in fields.items() if isinstance(value, LazyRows)]
        if "atoms" in unread and not fits_here(fields.get("memory_to_hold", 0)):
            size = DictionarySize.of(fields["atoms"])
            if size.streamed < size.held:
                unread.remove("atoms")
        values = at_once(lambda name: fields[name].read(), unread)
        return cls(**fields | dict(zip(unread, values, strict=True)))

    @cached_property
    def dictionary(self) -> BaseDictionary:
        if isinstance(self.atoms, LazyRows):
            return streaming.StreamedDictionary(
                self.atoms, DictionarySize.of(self.atoms).row_values
            )
        return Dictionary(self.atoms)
