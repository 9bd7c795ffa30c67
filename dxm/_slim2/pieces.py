"""The A step of a large class, shared among workers by rows.

A class's codes are A = B·M, where the K × K matrix M follows from BᵀB alone. So one task for each
piece of the rows stores its part of B and of the products that hold B. A task for the class then
finds M and turns those products into A's, without reading a row.
"""

from typing import Any

import numpy as np

from dxm._runtime.tasks import add_up
from dxm._slim2.shards import ACCEPTED_VIOLATION, ClassShard, Update, without_zero_tail
from dxm._solvers.group_lasso import group_mixing
from dxm._store.arrays import StoredArray
from dxm._store.trees import StoredTree, load_once


def sum_piece(
    update: Update, shard: ClassShard, piece: int, others: dict[str, StoredTree], out: StoredTree
) -> None:
    """Store a piece's B, and its products. ``others`` and ``out`` hold their classes' M."""
    rows = _rows(shard, update.modality, piece)
    fixed = {name: _targets(tree, piece).load() @ tree.load() for name, tree in others.items()}
    if fixed:
        rows = without_zero_tail(rows)
    targets = update.targets(rows, fixed)
    targets_tree, sums_tree = _targets(out, piece), _sums(out, piece)
    targets_tree.save(_uncompressed(targets, targets_tree))
    sums = {
        "energy": np.vdot(rows, rows),
        "gram": targets.T @ targets,
        "with_rows": _uncompressed(targets[: len(rows)].T @ rows, sums_tree),
        "with_codes": {name: targets.T @ codes for name, codes in fixed.items()},
    }
    sums_tree.save(sums)


def join_pieces(
    update: Update, shard: ClassShard, start: np.ndarray | None, out: StoredTree
) -> tuple[dict[str, Any], np.ndarray]:
    """Store the class's M, and return what ``update_codes`` would."""
    total = add_up(_sums(out, piece).load() for piece in range(shard.n_pieces))
    [weight] = shard.weights
    penalty = update.penalty * weight
    class_start = None if start is None else start[0]
    mixing, lengths, violation = group_mixing(update.hessian, total["gram"], penalty, class_start)
    out.save(mixing)
    with_codes = total["with_codes"] | {update.modality: total["gram"] @ mixing}
    sums = {
        "energy": total["energy"],
        "cost": penalty * float(lengths.sum()),
        "uncertified": int(violation > ACCEPTED_VIOLATION),
        "with_rows": mixing.T @ total["with_rows"],
        "with_codes": {name: mixing.T @ product for name, product in with_codes.items()},
    }
    return sums, lengths[None]


def _rows(shard: ClassShard, modality: str, piece: int) -> np.ndarray:
    tree = shard.trees[modality]

    def load() -> np.ndarray:
        rows = tree.outline()
        start, stop = (len(rows) * edge // shard.n_pieces for edge in (piece, piece + 1))
        return rows[start:stop]

    return load_once((tree, piece), load) if shard.cached else load()


def _uncompressed(matrix: np.ndarray, tree: StoredTree) -> StoredArray:
    """Compressing such numbers would take as long as computing them, and save little."""
    layout = matrix.shape, matrix.dtype, max(len(matrix), 1)
    stored = StoredArray(tree.files, f"{tree.path}/matrix", *layout, compressed=False)
    stored.write(0, matrix)
    return stored


def _targets(codes: StoredTree, piece: int) -> StoredTree:
    return StoredTree(codes.files, f"{codes.path}.targets-{piece}")


def _sums(codes: StoredTree, piece: int) -> StoredTree:
    return StoredTree(codes.files, f"{codes.path}.sums-{piece}")
