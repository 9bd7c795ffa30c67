"""How SRSM is spread over Dask's workers.

SRSM learns nothing: its dictionary is the training rows. The tasks here build it, a shard each.
``_stages/encoding.py`` then runs Algorithms 1 and 2 on each block of the rows to be coded, as it
does for any method. A worker holds the dictionary if it can, and else streams it from the store.

================  ==============================  ======================
Stage             A task for each                 Function
================  ==============================  ======================
find-copies       block of training rows          _digests
build-dictionary  shard of a dense dictionary     _write_dense_shard
build-dictionary  sparse dictionary               _write_sparse_shards
================  ==============================  ======================

``calibrate``, in ``by_class.py``, serves only ``predict_proba``. Kernel SRSM adds the stages of
``kernel_tasks.py``.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dxm._data.matrices import (
    Matrix,
    distinct_rows,
    divide_rows,
    entries,
    in_layout,
    row_digests,
    stack,
)
from dxm._estimator.training_set import SLICES_AT_ONCE, Profile, TrainingSet, map_by_modality
from dxm._methods.kernel_maps import KernelMap
from dxm._runtime.in_task import Task
from dxm._runtime.rows import Slice, ranges
from dxm._runtime.tasks import run_together
from dxm._solvers.lasso.streaming import shard_rows
from dxm._srsm.algorithm import normalised
from dxm._srsm.dictionary import LabelledAtoms
from dxm._store.arrays import CHUNK_ROWS, StoredArray, write_rows
from dxm._store.at_once import at_once
from dxm._store.store import Folder
from dxm._store.trees import StoredTree

BUILD = "build-dictionary"


@dataclass(frozen=True)
class AtomMap:
    """From one modality's rows to its atoms: to unit length, or into a kernel's space."""

    profile: Profile
    kernel_map: KernelMap | None = None

    @property
    def _landmarks(self) -> np.ndarray | None:
        return self.kernel_map.landmarks if self.kernel_map else None

    @property
    def width(self) -> int:
        return self.profile.features if self._landmarks is None else len(self._landmarks)

    @property
    def is_sparse(self) -> bool:
        return self.profile.sparse and self._landmarks is None

    def read(self, rows: Slice) -> Matrix:
        return in_layout(rows.read(), self.profile.sparse)

    def __call__(self, raw: Matrix) -> Matrix:
        to_atoms = self.kernel_map or normalised
        blocks = ranges(raw.shape[0], CHUNK_ROWS)
        return stack([to_atoms(raw[start:stop]).astype(np.float32) for start, stop in blocks])


class StoredDictionary(NamedTuple):
    #: It holds a ``LabelledAtoms``.
    tree: StoredTree
    #: (n_atoms, n_rows): a 1 where a training row is a copy of an atom.
    copies: sparse.csr_array
    #: The atoms, a shard to a chunk, unless they are sparse.
    dense_atoms: StoredArray | None

    def own_atoms(self, held: TrainingSet, rows: TrainingSet) -> np.ndarray:
        """For each held-out one of its ``rows``, the atoms of that row's group, filled up with -1.

        Coded without those, a training row is like one that the model has never seen.
        """
        atoms, groups = self.copies.tocsc().indices[held.among(rows)], held.groups
        owners, owned = np.unique(np.column_stack([groups, atoms]), axis=0).T
        places = np.arange(len(owners)) - np.searchsorted(owners, owners)
        table = np.full((groups.max() + 1, places.max() + 1), -1)
        table[owners, places] = owned
        return table[groups]


Dictionaries = dict[str, StoredDictionary]  # by modality


def build_dictionaries(
    data: TrainingSet, atom_maps: Mapping[str, AtomMap], workspace: Folder, memory_to_hold: int
) -> Dictionaries:
    """Store each modality's dictionary. The shards of an earlier attempt are kept."""
    rows = {m: data.having(m) for m in atom_maps}
    tasks = {
        m: [(one.profile, one.kernel_map is not None, part) for part in rows[m].slices(m)]
        for m, one in atom_maps.items()
    }
    surveys = map_by_modality("find-copies", _digests, tasks)

    def plan(m: str) -> tuple[StoredDictionary, list[Task]]:
        return _plan(m, rows[m], atom_maps[m], surveys[m], workspace, memory_to_hold)

    dictionaries, needed = zip(*at_once(plan, rows), strict=True)
    # A sparse dictionary's one task is the longest, so it starts first.
    run_together(BUILD, list(chain(*sorted(needed, key=len))), shared=(atom_maps,))
    return dict(zip(rows, dictionaries, strict=True))


def _digests(profile: Profile, is_kernel: bool, rows: Slice) -> tuple[np.ndarray, int]:
    """Digests that copies share, and the rows' number of non-zeros.

    Rows in a kernel's space may differ in their last bit, so those go by their raw content.
    """
    raw = in_layout(rows.read(), profile.sparse)
    return row_digests(raw if is_kernel else normalised(raw)), int(np.count_nonzero(entries(raw)))


def _plan(
    modality: str,
    data: TrainingSet,
    atom_map: AtomMap,
    surveys: list[tuple[np.ndarray, int]],
    workspace: Folder,
    memory_to_hold: int,
) -> tuple[StoredDictionary, list[Task]]:
    """One modality's dictionary, and the tasks that it still needs."""
    profile = atom_map.profile
    digests, counts = zip(*surveys, strict=True)
    raw_values = sum(counts) / len(data) if profile.sparse else profile.features
    step = shard_rows(raw_values if atom_map.is_sparse else max(raw_values, atom_map.width))
    first_copies, copies = _atoms_of_rows(np.concatenate(digests), step)
    shares = divide_rows(copies @ data.labels.matrix.astype(float), copies.sum(axis=1))
    shares.sort_indices()
    rows = np.flatnonzero(data.used)[first_copies]
    without_atoms = LabelledAtoms(None, shares, rows, memory_to_hold)
    shards = [rows[start:stop] for start, stop in ranges(len(rows), step)]
    tree = workspace.tree(f"atoms.{modality}")
    slices = [data.slices_at(modality, np.sort(shard)) for shard in shards]

    if atom_map.is_sparse:
        task = Task(BUILD, _write_sparse_shards, (tree, without_atoms, shards, *chain(*slices)))
        return StoredDictionary(tree, copies, None), [] if tree.exists() else [task]

    layout = ((len(rows), atom_map.width), np.dtype(np.float32), len(shards[0]))
    # A worker that streams the atoms would decompress them for every pass.
    atoms = StoredArray(tree.files, f"{tree.path}/atoms", *layout, compressed=False)
    missing = sorted(set(range(len(shards))) - atoms.written())
    tasks = [Task(BUILD, _write_dense_shard, (atoms, i, shards[i], *slices[i])) for i in missing]
    if not tree.exists():  # no model names it before the shards are written
        tree.save(replace(without_atoms, atoms=atoms.declare()))
    return StoredDictionary(tree, copies, atoms), tasks


def _atoms_of_rows(digests: np.ndarray, step: int) -> tuple[np.ndarray, sparse.csr_array]:
    """Each atom's first copy among the rows, and all its copies as a 0/1 matrix.

    A shard has the next ``step`` distinct rows, so that its task reads one stretch of the data.
    Within it they are ordered by content, so that the rows' order can't choose among equal codes.
    """
    first, content_of_row = distinct_rows(digests)
    place_by_row = np.argsort(np.argsort(first))
    contents = np.argsort(place_by_row // step, kind="stable")
    atom_of_row = np.argsort(contents)[content_of_row]
    n_rows = len(digests)
    copies = sparse.csr_array((np.ones(n_rows), (atom_of_row, np.arange(n_rows))))
    return first[contents], copies


def _shard(atom_map: AtomMap, rows: np.ndarray, slices: list[Slice]) -> Matrix:
    """The atoms of the training ``rows``, which the slices hold in ascending order."""
    raw = stack(at_once(atom_map.read, slices, SLICES_AT_ONCE))
    return atom_map(raw[np.argsort(np.argsort(rows))])


def _write_dense_shard(
    atom_maps: Mapping[str, AtomMap],
    out: StoredArray,
    number: int,
    rows: np.ndarray,
    *slices: Slice,
) -> None:
    out.write(number * out.chunk_rows, _shard(atom_maps[slices[0].name], rows, list(slices)))


def _write_sparse_shards(
    atom_maps: Mapping[str, AtomMap],
    out: StoredTree,
    without_atoms: LabelledAtoms,
    shards: list[np.ndarray],
    *slices: Slice,
) -> None:
    """One after another, since each shard's non-zeros begin where the last one's end."""

    def atoms() -> Iterator[Matrix]:
        for rows in shards:
            own = [part for part in slices if rows.min() <= part.start <= rows.max()]
            yield _shard(atom_maps[slices[0].name], rows, own)

    out.save(replace(without_atoms, atoms=write_rows(out.files, f"{out.path}/atoms", atoms())))
