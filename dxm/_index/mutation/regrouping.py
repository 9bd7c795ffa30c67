"""The groups of new rows: which go on with a group of the index, and which only share its name."""

from dataclasses import dataclass

import numpy as np

from dxm._data.repeats import item_keys, keys_of_texts
from dxm._index.mutation.existing_rows import NO_ROW, ExistingRows, same_vectors
from dxm._index.mutation.new_rows import NewRows
from dxm._store.manifests import Segment
from dxm._store.row_table import PICTURE, Concatenation


@dataclass(frozen=True)
class StagedRows:
    """New rows, and how they stand to the held ones."""

    rows: Concatenation[Segment]
    ids: np.ndarray
    prefixes: np.ndarray
    #: For each, the held row whose place it takes, or NO_ROW.
    targets: np.ndarray
    #: Which of the held rows stay as they are.
    staying: np.ndarray
    incoming: NewRows
    #: By the name that the source gives a group, its name in the index.
    known_groups: dict[str, str]


@dataclass(frozen=True)
class Grouping:
    names: np.ndarray
    item_keys: dict[str, np.ndarray]
    #: For each new row, a held row of its group, or NO_ROW.
    links: np.ndarray


def regroup(held: ExistingRows, new: StagedRows) -> Grouping:
    """New rows join the held group that has their image, or that their source puts them in."""
    is_grouped = np.zeros(len(new.ids), bool)
    for segment, span in new.rows.spans():
        is_grouped[span] = segment.groups is not None
    names = np.where(is_grouped, new.rows.groups_or_ids().read(), new.ids)
    keys = {modality: new.rows.item_keys[modality].read() for modality in new.rows.modalities}
    links = np.full(len(names), NO_ROW)
    taken = set(held.groups[new.staying])

    images = new.rows.column_or_empty(PICTURE).read()
    # A correction that states no groups leaves its row in the one that it was in, unless that is
    # only its picture's captions, and so is named after one of them.
    for row in (
        np.flatnonzero(new.targets != NO_ROW).tolist() if new.incoming.groups is None else []
    ):
        if not images[row] or held.groups[new.targets[row]] not in held.row_of:
            links[row] = new.targets[row]
    shared = [modality for modality in keys if modality in held.rows.modalities]
    # Two images may well have the same caption.
    telling = ["image"] if "image" in shared else shared
    for modality in telling:
        held_keys = held.rows.item_keys[modality].read()
        usable = new.staying & ~held.rows.absent_or_filled(modality).read()
        same = _find(keys[modality], held_keys, usable)
        if modality == "image":
            same_file = _find(images, held.column(PICTURE), usable)
            are_raw = new.incoming.dataset is None
            counts = (images != "") & (is_grouped | are_raw) & (same_file != NO_ROW)
            same[counts] = same_file[counts]
        found = (same != NO_ROW) & ~new.rows.absent_or_filled(modality).read()
        links[found] = same[found]
        keys[modality][found] = held_keys[same[found]]

    continued = {names[row]: held.groups[links[row]] for row in np.flatnonzero(links != NO_ROW)}
    given = names.copy()
    for row, name in enumerate(given):
        if name in continued:
            names[row] = continued[name]
        elif is_grouped[row] and name in new.known_groups:
            names[row] = new.known_groups[name]
        elif name in taken:
            names[row] = new.prefixes[row] + name
    # A key is made of the group's name and the content, so it must change with the name.
    renamed = np.flatnonzero(names != given)
    for modality in keys.keys() - telling if len(renamed) else []:
        keys[modality][renamed] = item_keys(keys_of_texts(names[renamed]), keys[modality][renamed])
    _keep_unchanged_items(held, new, names, keys, taken)
    return Grouping(names, keys, links)


def _find(wanted: np.ndarray, values: np.ndarray, usable: np.ndarray) -> np.ndarray:
    row_of = dict(zip(values[usable].tolist(), np.flatnonzero(usable).tolist(), strict=True))
    return np.array([row_of.get(value, NO_ROW) for value in wanted.tolist()])


def _keep_unchanged_items(
    held: ExistingRows,
    new: StagedRows,
    names: np.ndarray,
    keys: dict[str, np.ndarray],
    taken: set[str],
) -> None:
    """A row that got a new caption still has one image with the rest of its group."""
    rows = np.flatnonzero(new.targets != NO_ROW)
    rows = rows[names[rows] == held.groups[new.targets[rows]]]
    rows = rows[np.array([name in taken for name in names[rows]], bool)]
    if not len(rows):
        return
    targets = new.targets[rows]
    for modality in [m for m in keys if m in held.rows.modalities]:
        before = held.rows.encodings[modality].vectors[targets]
        same = same_vectors(before, new.rows.encodings[modality].vectors[rows]) & before.any(axis=1)
        old_keys = held.rows.item_keys[modality][targets[same]]
        renamed = dict(zip(keys[modality][rows[same]].tolist(), old_keys.tolist(), strict=True))
        keys[modality] = np.array([renamed.get(key, key) for key in keys[modality].tolist()])
