"""The stages that kernel SRSM adds to those of ``tasks.py``.

=============  ==============================  =====================
Stage          A task for each                 Function
=============  ==============================  =====================
fit-kernel     modality                        fit_map
atom-moments   shard of a dense dictionary     _atom_sums
code-held-out  block of held-out rows          _code_held_out
calibrate      modality                        calibrate
=============  ==============================  =====================

What one stage leaves for the next stays in the job's scratch folder, and never reaches the client.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from dxm._data.labels import Labels
from dxm._data.matrices import in_layout, stack
from dxm._estimator.training_set import Profile, TrainingSet, read_by_modality
from dxm._methods.kernel_maps import KernelMap
from dxm._methods.moments import label_shares
from dxm._methods.scaling import Scaling
from dxm._runtime.rows import Slice, ranges
from dxm._runtime.tasks import map_tasks, reduce_tasks
from dxm._srsm import kernel_coder
from dxm._srsm.by_class import held_out_blocks
from dxm._srsm.kernel_coder import CodedRows, KernelCoder
from dxm._srsm.tasks import Dictionaries, StoredDictionary
from dxm._store.arrays import StoredArray
from dxm._store.at_once import at_once
from dxm._store.store import Folder
from dxm._store.trees import StoredTree


def fit_map(kernel: str, scaling: Scaling, gamma: float, *slices: Slice) -> KernelMap:
    [sample] = read_by_modality(*slices).values()
    return KernelMap.fit(kernel, scaling, gamma, sample)


def code_held_out(
    coders: Mapping[str, KernelCoder],
    dictionaries: Dictionaries,
    data: TrainingSet,
    held: TrainingSet,
    profiles: Mapping[str, Profile],
    scratch: Folder,
) -> dict[str, list[StoredTree]]:
    """Code the ``held`` rows of ``data``. Returns each modality's blocks of ``CodedRows``."""
    tasks = []
    coded: dict[str, list[StoredTree]] = {m: [] for m in coders}
    for m, blocks in coded.items():
        own_atoms = dictionaries[m].own_atoms(held.having(m), data.having(m))
        for block, slices in held_out_blocks(held.having(m), m, len(data.having(m))):
            blocks.append(scratch.tree(f"held-out.{m}.{block.start}"))
            tasks.append((blocks[-1], profiles[m].sparse, own_atoms[block], *slices))
    list(map_tasks("code-held-out", _code_held_out, tasks, shared=(coders,)))
    return coded


def atom_moments(
    dictionary: StoredDictionary, labels: Labels, out: StoredTree
) -> StoredTree | None:
    """Sums over the mapped training rows, which are the atoms, each as often as it has copies."""
    _, copies, atoms = dictionary
    if atoms is None:
        return None
    counts = copies.sum(axis=1)
    shares = copies @ label_shares(labels)
    shards = ranges(len(atoms), atoms.chunk_rows)
    tasks = [(atoms, start, counts[start:stop], shares[start:stop]) for start, stop in shards]
    reduce_tasks("atom-moments", _atom_sums, tasks, finish=partial(StoredTree.save, out))
    return out


def _atom_sums(
    atoms: StoredArray, start: int, counts: np.ndarray, shares: sparse.csr_array
) -> dict[str, np.ndarray]:
    rows = atoms.read(start, start + len(counts)).astype(float)
    sums = {"values": counts @ rows, "with_labels": (shares.T @ rows).T}
    rows *= np.sqrt(counts)[:, None]
    return sums | {"products": rows.T @ rows}


def _code_held_out(
    coders: Mapping[str, KernelCoder],
    out: StoredTree,
    as_sparse: bool,
    own_atoms: np.ndarray,
    *slices: Slice,
) -> None:
    [(modality, raw)] = read_by_modality(*slices).items()
    out.save(coders[modality].code_without(in_layout(raw, as_sparse), own_atoms)._asdict())


def calibrate(
    coder: KernelCoder,
    coded: list[StoredTree],
    plain_moments: StoredTree,
    atom_sums: StoredTree | None,
    labels: Labels,
    *sample: Any,
) -> tuple[KernelCoder, np.ndarray]:
    blocks = at_once(StoredTree.load, coded)
    rows = CodedRows(*(stack([block[name] for block in blocks]) for name in CodedRows._fields))
    del blocks
    of_atoms = atom_sums.load() if atom_sums else None
    return kernel_coder.calibrate(coder, rows, plain_moments.load(), of_atoms, labels, *sample)
