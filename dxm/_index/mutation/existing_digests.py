"""The digests of held rows, with those that a run's own rows and older formats lack."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from scipy.spatial import KDTree

from dxm._estimator.encoding import encode_block
from dxm._index.mutation.existing_rows import ROUNDING, ExistingRows, same_vectors
from dxm._index.mutation.new_rows import NewRows
from dxm._plugins.stored_model import StoredModel
from dxm._runtime.rows import Slice, block_rows, cut, ranges
from dxm._runtime.tasks import map_tasks
from dxm._store.arrays import LazyRows
from dxm._store.dataset import Split
from dxm._store.selections import Selection

SKETCH_WIDTH = 6


def existing_digests(
    held: ExistingRows, new: NewRows, model: StoredModel, splits: Mapping[str, Split]
) -> dict[str, np.ndarray]:
    """For each column of ``new.contents``, a digest for each held row, or an empty text.

    A held row without a hash of its features gets that of the incoming row that it was made of, or
    that has the same vector. ``splits`` has the incoming rows' features.
    """
    contents = {key: held.column(key).copy() for key in new.contents}
    for key, found in contents.items():
        modality, _, kind = key.partition(".")
        if kind != "hash" or modality not in held.rows.modalities:
            continue
        hashes = new.contents[key]
        unknown = (found == "") & ~held.rows.absent_or_filled(modality).read()
        rows, holders = _with_same_id(held, new, unknown, hashes != "")
        made_of = held.origins[holders] == f"{new.dataset}/" + new.splits[rows]
        found[holders[made_of]] = hashes[rows[made_of]]
        rows, holders = rows[found[holders] == ""], holders[found[holders] == ""]
        if not len(rows):
            continue
        # Positions shift, so there any row may be any other.
        tried = np.flatnonzero(hashes != "") if new.naming == "position" else np.unique(rows)
        candidates = np.flatnonzero(unknown & (found == ""))
        ours = _sketches_of_features(model, modality, new, splits, tried)
        theirs = _sketches(None, modality, held.rows.encodings[modality].vectors, candidates)
        if new.naming == "position":
            distances, nearest = KDTree(ours).query(theirs, k=2)
            is_near = distances <= ROUNDING * np.linalg.norm(theirs, axis=1, keepdims=True)
            is_clear = is_near[:, 0] & ~is_near[:, 1]
            found[candidates[is_clear]] = hashes[tried[nearest[is_clear, 0]]]
        same = same_vectors(
            theirs[candidates.searchsorted(holders)], ours[tried.searchsorted(rows)]
        )
        found[holders[same]] = hashes[rows[same]]
    return contents


def _with_same_id(
    held: ExistingRows, new: NewRows, among_held: np.ndarray, among_new: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of an incoming and a held row that have one id, as two arrays."""
    holders_of = defaultdict(list)
    for holder in np.flatnonzero(among_held).tolist():
        holders_of[held.source_ids[holder]].append(holder)
    rows = np.flatnonzero(among_new).tolist() if holders_of else []
    pairs = [(row, holder) for row in rows for holder in holders_of.get(new.ids[row], ())]
    rows_of_pairs, holders = np.array(pairs, int).reshape(-1, 2).T
    return rows_of_pairs, holders


def _sketches_of_features(
    model: StoredModel, modality: str, new: NewRows, splits: Mapping[str, Split], rows: np.ndarray
) -> np.ndarray:
    parts = []
    for name, split in splits.items():
        inside = rows[new.splits[rows] == name] - np.argmax(new.splits == name)
        if len(inside):
            parts.append(_sketches(model, modality, split.features[modality], inside))
    return np.concatenate(parts)


def _sketches(
    model: StoredModel | None, modality: str, array: LazyRows, rows: np.ndarray
) -> np.ndarray:
    """(n_rows, SKETCH_WIDTH) random projections of vectors, or of what ``model`` encodes."""
    chosen = Selection(array, rows)
    blocks = ranges(len(rows), block_rows(*chosen.shape))
    tasks = [(model, cut(chosen, *block, modality)) for block in blocks]
    return np.concatenate(list(map_tasks(f"recognise-{modality}", _sketch_block, tasks)))


def _sketch_block(model: StoredModel | None, rows: Slice) -> np.ndarray:
    vectors = encode_block(model.cached(), rows, rows.name, None).vectors if model else rows.read()
    return vectors @ np.random.default_rng(0).normal(size=(vectors.shape[1], SKETCH_WIDTH))
