"""How SRSM is spread over Dask's workers.

SRSM learns nothing: its dictionary is the training rows, and every worker holds all of it. What is
sharded is the rows to be coded. ``_stages/encoding.py`` runs Algorithms 1 and 2 on each block of
them, as it does for any method. The tasks here build the dictionaries.

================  ================================  =====================
Stage             A task for each                   Function
================  ================================  =====================
build-dictionary  modality of SRSM                  _build_dictionary
kernel-MODALITY   modality of kernel SRSM           _fit_map
map-MODALITY      block of its training rows        _map_block
build-dictionary  modality of kernel SRSM           _merge_blocks
================  ================================  =====================

Kernel SRSM then has a task for each modality in ``kernel_coder.calibrate``. SRSM has a stage
``calibrate`` too, in ``by_class.py``, which serves only ``predict_proba``.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from scipy import sparse

from dxm._data.labels import Labels
from dxm._data.matrices import (
    Matrix,
    distinct_rows,
    divide_rows,
    in_layout,
    row_digests,
    stack,
)
from dxm._estimator.training_set import Profile, TrainingSet
from dxm._methods.kernel_maps import KernelMap
from dxm._methods.scaling import Scaling
from dxm._runtime.rows import Slice, ranges
from dxm._runtime.tasks import map_tasks, run_task
from dxm._solvers.lasso.screening import Dictionary
from dxm._srsm.algorithm import normalised
from dxm._store.arrays import CHUNK_ROWS
from dxm._store.store import Folder
from dxm._store.trees import StoredTree, record


@record("labelled_atoms")
@dataclass(frozen=True)
class LabelledAtoms:
    """The dictionary A of Eq. 1, with the classes that each atom stands for.

    Atoms are distinct, and ordered by content so that the order of the rows can't matter.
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


def build_dictionaries(
    data: TrainingSet, profiles: dict[str, Profile], workspace: Folder
) -> dict[str, StoredTree]:
    """Store each modality's ``LabelledAtoms``, unless an earlier attempt did."""
    trees = {m: workspace.tree(f"atoms.{m}") for m in data.features}
    rows = {m: data.having(m) for m in data.features}
    tasks = [
        (tree, profiles[m].sparse, rows[m].labels, rows[m].used, *rows[m].slices(m))
        for m, tree in trees.items()
        if not tree.exists()
    ]
    list(map_tasks("build-dictionary", _build_dictionary, tasks))
    return trees


def _build_dictionary(
    tree: StoredTree, as_sparse: bool, labels: Labels, used: np.ndarray, *slices: Slice
) -> None:
    blocks = (normalised(in_layout(rows.read(), as_sparse)) for rows in slices)
    tree.save(LabelledAtoms.merge(blocks, labels, used))


# Kernel SRSM's dictionary is the training rows, mapped into the kernel's space.


def fit_map(
    modality: str, landmarks: TrainingSet, kernel: str, scaling: Scaling, gamma: float
) -> KernelMap:
    slices = landmarks.slices(modality)
    return run_task(f"kernel-{modality}", _fit_map, kernel, scaling, gamma, *slices)


def build_kernel_dictionary(
    modality: str, data: TrainingSet, kernel_map: KernelMap, is_sparse: bool, workspace: Folder
) -> StoredTree:
    """Map the training rows block by block and merge them, unless an earlier attempt did."""
    atoms = workspace.tree(f"atoms.{modality}")
    if atoms.exists():
        return atoms

    folder = workspace / "scratch" / "mapped"
    slices = data.slices(modality)
    blocks = [folder.tree(f"{modality}.{i}") for i in range(len(slices))]
    tasks = [
        (block, rows) for block, rows in zip(blocks, slices, strict=True) if not block.exists()
    ]
    shared = (kernel_map, is_sparse)
    done = len(blocks) - len(tasks)
    list(map_tasks(f"map-{modality}", _map_block, tasks, shared=shared, done=done))

    merging = (blocks, data.labels, data.used, atoms, atom_of_each_row(modality, workspace))
    run_task("build-dictionary", _merge_blocks, *merging)
    folder.delete()
    return atoms


def atom_of_each_row(modality: str, workspace: Folder) -> StoredTree:
    """Which atom each training row became."""
    return (workspace / "scratch").tree(f"places.{modality}")


def _fit_map(kernel: str, scaling: Scaling, gamma: float, *slices: Slice) -> KernelMap:
    sample = stack([part.read() for part in slices])
    return KernelMap.fit(kernel, scaling, gamma, sample)


def _map_block(kernel_map: KernelMap, as_sparse: bool, out: StoredTree, rows: Slice) -> None:
    """Copies are known by their raw content: mapped rows may differ in their last bit."""
    raw = in_layout(rows.read(), as_sparse)
    parts = [kernel_map(raw[a:b]).astype(np.float32) for a, b in ranges(raw.shape[0], CHUNK_ROWS)]
    out.save({"atoms": stack(parts), "digests": row_digests(raw).view(np.uint8)})


def _merge_blocks(
    blocks: list[StoredTree],
    labels: Labels,
    used: np.ndarray,
    out: StoredTree,
    out_places: StoredTree,
) -> None:
    """Store the dictionary, and which atom each training row became."""
    digest_bytes = [np.asarray(block.outline()["digests"]) for block in blocks]
    digests = np.concatenate(digest_bytes).view("S16")
    _, atom_of_row = distinct_rows(digests)
    out_places.save(atom_of_row)
    mapped = (block.load()["atoms"] for block in blocks)
    out.save(LabelledAtoms.merge(mapped, labels, used, digests))
