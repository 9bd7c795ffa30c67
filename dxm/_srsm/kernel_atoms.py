"""Kernel SRSM's dictionary: the training rows, mapped into the kernel's space by tasks."""

import numpy as np

from dxm._data.labels import Labels
from dxm._data.matrices import distinct_rows, in_layout, row_digests, stack
from dxm._estimator.training_set import TrainingSet
from dxm._methods.kernel_maps import KernelMap
from dxm._methods.scaling import Scaling
from dxm._runtime.rows import Slice, ranges
from dxm._runtime.tasks import map_tasks, run_task
from dxm._srsm.labelled_atoms import LabelledAtoms
from dxm._store.arrays import CHUNK_ROWS
from dxm._store.store import Folder
from dxm._store.trees import StoredTree


def fit_map(
    modality: str, landmarks: TrainingSet, kernel: str, scaling: Scaling, gamma: float
) -> KernelMap:
    slices = landmarks.slices(modality)
    return run_task(f"kernel-{modality}", _fit_map, kernel, scaling, gamma, *slices)


def dictionary(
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

    merging = (blocks, data.labels, data.used, atoms, places(modality, workspace))
    run_task("build-dictionary", _merge_blocks, *merging)
    folder.delete()
    return atoms


def places(modality: str, workspace: Folder) -> StoredTree:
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
