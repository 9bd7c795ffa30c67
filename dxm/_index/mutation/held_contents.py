"""The digests of held rows, with those that a run's own rows and older formats lack."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from dxm._estimator.encoding import encode_block
from dxm._index.mutation.held import Held, same_vectors
from dxm._index.mutation.incoming import Incoming
from dxm._plugins.stored_model import StoredModel
from dxm._runtime.rows import Slice, block_rows, cut, ranges
from dxm._runtime.tasks import map_tasks
from dxm._store.dataset import Split
from dxm._store.selections import Selection


def held_contents(
    held: Held, new: Incoming, model: StoredModel, splits: Mapping[str, Split]
) -> dict[str, np.ndarray]:
    """For each column of ``new.contents``, a digest for each held row, or an empty text.

    A held row without a hash of its features gets that of the incoming row with its id, if both
    come from one data set or have the same vector. ``splits`` has the incoming rows' features.
    """
    contents = {key: held.column(key).copy() for key in new.contents}
    for key, found in contents.items():
        modality, _, kind = key.partition(".")
        if kind != "hash" or modality not in held.rows.modalities:
            continue
        unknown = (found == "") & ~held.rows.absent_or_filled(modality).read()
        rows, holders = _with_same_id(held, new, unknown, new.contents[key] != "")
        same = held.origins[holders] == f"{new.dataset}/" + new.splits[rows]
        for name, split in splits.items():
            chosen = np.flatnonzero(~same & (new.splits[rows] == name))
            if len(chosen):
                positions = rows[chosen] - np.argmax(new.splits == name)
                features = Selection(split.features[modality], positions)
                vectors = Selection(held.rows.encodings[modality].vectors, holders[chosen])
                same[chosen] = _give_vectors(model, modality, features, vectors)
        found[holders[same]] = new.contents[key][rows[same]]
    return contents


def _with_same_id(
    held: Held, new: Incoming, among_held: np.ndarray, among_new: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of an incoming and a held row that have one id, as two arrays."""
    holders_of = defaultdict(list)
    for holder in np.flatnonzero(among_held).tolist():
        holders_of[held.source_ids[holder]].append(holder)
    rows = np.flatnonzero(among_new).tolist() if holders_of else []
    pairs = [(row, holder) for row in rows for holder in holders_of.get(new.ids[row], ())]
    rows_of_pairs, holders = np.array(pairs, int).reshape(-1, 2).T
    return rows_of_pairs, holders


def _give_vectors(
    model: StoredModel, modality: str, features: Selection, vectors: Selection
) -> np.ndarray:
    """Whether the model turns each row of ``features`` into that row of ``vectors``."""
    blocks = ranges(len(features), block_rows(*features.shape))
    tasks = [
        (model, cut(features, *block, modality), cut(vectors, *block, modality)) for block in blocks
    ]
    return np.concatenate(list(map_tasks(f"recognise-{modality}", _compare_block, tasks)))


def _compare_block(model: StoredModel, features: Slice, vectors: Slice) -> np.ndarray:
    encoded = encode_block(model.cached(), features, features.name, None).vectors
    return same_vectors(vectors.read(), encoded)
