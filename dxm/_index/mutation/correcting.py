"""A correction changes what it states. All else that the replaced row had goes on."""

import json

import numpy as np

from dxm._data.directions import EncodingKey
from dxm._data.photo_tags import NAMES
from dxm._index.mutation.existing_rows import NO_ROW, ExistingRows
from dxm._index.mutation.new_rows import NewRows
from dxm._store.manifests import Segment
from dxm._store.row_table import SOURCE, SOURCE_ID, TAGS, RowTable, concat
from dxm._store.selections import Selection


def completed(
    segment: Segment, targets: np.ndarray, is_moved: np.ndarray, held: ExistingRows, new: NewRows
) -> Segment:
    """A staged segment, with what its rows inherit from the held rows that they replace.

    ``targets`` has that held row for each of the segment's rows, or NO_ROW. The result is a view.
    """
    if (targets == NO_ROW).all():
        return segment
    both = concat([*held.rows.parts, segment])
    # Positions in ``both``: of each row itself, and of its predecessor if it has one.
    own = len(held) + np.arange(len(targets))
    former = np.where(targets == NO_ROW, own, targets)
    old = both.take(former)

    result = segment.model_copy()
    for name in ("columns", "encodings", "item_keys", "absent"):
        setattr(result, name, dict(getattr(segment, name)))
    # The item stays its source's, even if the correction came in another table.
    recorded = np.where(is_moved | (old.columns[SOURCE].read() == ""), own, former)
    for name in (SOURCE, SOURCE_ID):
        result.columns[name] = Selection(both.columns[name], recorded)
    if new.labels is None:
        labelled = both.take(np.where(_leave_their_labels(old, is_moved), own, former))
        result.labels, result.classes = labelled.labels, labelled.classes
    if not new.states_splits:
        result.splits = old.splits
    stated = [] if new.metadata is None else new.metadata.column_names
    retagged = _retagged(old, segment)
    result.metadata = []
    for column in both.metadata:
        is_stated = retagged.get(column.name, False) | (column.name in stated)
        result.metadata.append(column.take(np.where(is_stated, own, former)))
    for modality in both.modalities:
        chosen = np.where(both.absent_or_filled(modality)[own], former, own)
        if (chosen != own).any():
            _set_modality(result, modality, both.take(chosen))
    return result


def _leave_their_labels(old: RowTable, is_moved: np.ndarray) -> np.ndarray:
    """A label that was the name of a file's folder doesn't move with the file."""
    leaves = np.zeros(len(old), bool)
    if is_moved.any():
        labels, ids = old.read_labels(), old.ids.read()
        for row in np.flatnonzero(is_moved).tolist():
            leaves[row] = any(f"/{name}/" in ids[row] for name in labels.names(row))
    return leaves


def _retagged(old: RowTable, new: RowTable) -> dict[str, np.ndarray]:
    """By tag, the rows whose picture now says something else of itself."""
    before, after = (rows.column_or_empty(TAGS).read() for rows in (old, new))
    differ = {name: np.zeros(len(new), bool) for name in NAMES}
    for row in np.flatnonzero((after != "") & (after != before)):
        was, now = json.loads(before[row] or "{}"), json.loads(after[row])
        for name in NAMES:
            differ[name][row] = was.get(name) != now.get(name)
    return differ


def _set_modality(segment: Segment, modality: str, rows: RowTable) -> None:
    """Give ``segment`` all that ``rows`` has of one modality."""
    segment.absent[modality] = rows.absent_or_filled(modality)
    segment.item_keys[modality] = rows.item_keys[modality]
    for name, column in rows.columns.items():
        if name.startswith(f"{modality}."):
            segment.columns[name] = column
    for key, encoding in rows.encodings.items():
        if EncodingKey.parse(key).modality == modality:
            segment.encodings[key] = encoding
