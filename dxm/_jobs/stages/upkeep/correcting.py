"""A correction changes what it states. All else that the replaced row had goes on."""

import numpy as np
import pyarrow as pa

from dxm._jobs.stages.upkeep.held import NO_ROW, Held
from dxm._jobs.stages.upkeep.incoming import Incoming
from dxm._store.manifests import Encoding, Segment
from dxm._store.row_facts import write_metadata
from dxm._store.segments.rewriting import new_stem
from dxm._store.segments.rows import SOURCE, SOURCE_ID, SegmentRows
from dxm._store.selections import InMemory, Selection
from dxm._store.store import Folder


def completed(
    segment: Segment, targets: np.ndarray, held: Held, new: Incoming, folder: Folder
) -> Segment:
    """A staged segment, with what its rows inherit from the held rows that they replace.

    ``targets`` has that held row for each of the segment's rows, or NO_ROW. The result is yet to
    be stored.
    """
    if (targets == NO_ROW).all():
        return segment
    both = SegmentRows([*held.rows.segments, segment])
    # Positions in ``both``: of each row itself, and of its predecessor if it has one.
    own = len(held) + np.arange(len(targets))
    former = np.where(targets == NO_ROW, own, targets)

    result = segment.model_copy()
    result.columns = dict(segment.columns)
    result.encodings = dict(segment.encodings)
    result.item_keys = dict(segment.item_keys)
    result.absent = dict(segment.absent)
    # The item stays its source's, even if the correction came in another table.
    recorded = np.where(both.column(SOURCE)[former] != "", former, own)
    for name in (SOURCE, SOURCE_ID):
        result.columns[name] = Selection(both.column(name), recorded)
    if new.labels is None:
        labels = both.labels(former)
        result.classes = labels.classes
        result.labels = InMemory(labels.matrix)
    if not new.states_splits:
        result.splits = Selection(both.splits(), former)
    table = _metadata(both, own, former, [] if new.metadata is None else new.metadata.column_names)
    result.metadata, _ = write_metadata(folder, new_stem(segment.name), table, np.arange(len(own)))
    for modality in both.modalities:
        chosen = np.where(both.absent(modality)[own], former, own)
        if (chosen != own).any():
            _take_modality(result, modality, both, chosen)
    return result


def _metadata(
    both: SegmentRows, own: np.ndarray, former: np.ndarray, stated: list[str]
) -> pa.Table:
    ours, theirs = both.metadata(own), both.metadata(former)
    columns = {name: theirs[name] for name in theirs.column_names if name not in stated}
    columns |= {name: ours[name] for name in ours.column_names}
    in_order = dict.fromkeys([*theirs.column_names, *ours.column_names])
    return pa.table({name: columns[name] for name in in_order if name in columns})


def _take_modality(segment: Segment, modality: str, both: SegmentRows, rows: np.ndarray) -> None:
    """Give ``segment`` everything of one modality from these ``rows`` of ``both``."""
    segment.absent[modality] = Selection(both.absent(modality), rows)
    segment.item_keys[modality] = Selection(both.item_keys(modality), rows)
    for name in {name for one in both.segments for name in one.columns}:
        if name.startswith(f"{modality}."):
            segment.columns[name] = Selection(both.column(name), rows)
    for key in both.encodings:
        if key.partition("->")[0] == modality:
            supports = both.supports(key)
            segment.encodings[key] = Encoding.model_construct(
                vectors=Selection(both.vectors(key), rows),
                flags=Selection(both.flags(key), rows),
                supports=supports and Selection(supports, rows),
            )
