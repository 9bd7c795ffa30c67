"""A correction changes what it states. All else that the replaced row had goes on."""

import numpy as np

from dxm._data.directions import EncodingKey
from dxm._index.mutation.existing_rows import NO_ROW, ExistingRows
from dxm._index.mutation.new_rows import NewRows
from dxm._store.manifests import Segment
from dxm._store.row_table import SOURCE, SOURCE_ID, RowTable, concat
from dxm._store.selections import Selection


def completed(segment: Segment, targets: np.ndarray, held: ExistingRows, new: NewRows) -> Segment:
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
    recorded = np.where(old.columns[SOURCE].read() != "", former, own)
    for name in (SOURCE, SOURCE_ID):
        result.columns[name] = Selection(both.columns[name], recorded)
    if new.labels is None:
        result.labels, result.classes = old.labels, old.classes
    if not new.states_splits:
        result.splits = old.splits
    stated = [] if new.metadata is None else new.metadata.column_names
    pairs = zip(both.take(own).metadata, old.metadata, strict=True)
    result.metadata = [ours if ours.name in stated else theirs for ours, theirs in pairs]
    for modality in both.modalities:
        chosen = np.where(both.absent_or_filled(modality)[own], former, own)
        if (chosen != own).any():
            _set_modality(result, modality, both.take(chosen))
    return result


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
