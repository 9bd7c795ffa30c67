"""Taking rows out of an index."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from dxm._data.settings import command_line
from dxm._data.texts import spellings
from dxm._errors import InputError, warn
from dxm._index.conditions import Where, listed, rows_meeting
from dxm._index.mutation.committing import Change, commit, with_groups
from dxm._index.mutation.held import HeldRows, same_vectors
from dxm._index.request import as_list
from dxm._jobs.info import info
from dxm._stages.job import Job
from dxm._store.documents import digest
from dxm._store.files import Location
from dxm._store.manifests import IndexManifest, Segment
from dxm._store.row_table import PICTURE, SOURCE, concat
from dxm._store.segments import unnumbered
from dxm._store.store import Store, open_store
from dxm._store.transaction import writing

#: Starts the name of a file that stands for a removal until all of its rows' arrays are gone.
UNDER_WAY = "removing-"


def remove(
    index: Location,
    *,
    ids: Iterable[str] | str | None = None,
    where: Where = None,
    whole_groups: bool = False,
) -> dict[str, Any]:
    """Take rows out of an index, and return its ``info`` with the number that were ``removed``.

    Their vectors, previews, ids, labels and metadata are deleted from the store, and no
    explanation of a hit names them any more.

    Parameters
    ----------
    index
        An index. Of a run, only rows that were appended to it can be removed.
    ids
        The rows to remove. ``a.jpg`` also names that image's further captions, ``a.jpg#2``
        and so on. If an id is unknown, nothing is removed.
    where
        Instead, conditions as for ``search``. The rows that meet all of them are removed.
    whole_groups
        Also remove the other rows of those rows' groups.

    Examples
    --------
    >>> import dxm
    >>> _ = dxm.fit(digits, "model.zarr", "cca")
    >>> _ = dxm.index("model.zarr", digits, "index.zarr")
    >>> dxm.remove("index.zarr", where="split=train")["samples"]
    449
    """
    names = [str(name) for name in as_list(ids)]
    conditions = listed(where)
    if bool(names) == bool(conditions):
        raise InputError("Say which rows to remove, either with --id or with --where.")
    open_store(index, IndexManifest)
    with writing(index) as out:
        store = Store(out.files, open_store(index, IndexManifest).manifest)
        folder = store.folder
        mark = f"{UNDER_WAY}{digest([names, conditions])}"
        marks = [name for name in out.files.children(folder.path) if name.startswith(UNDER_WAY)]
        is_resumed = mark in marks
        if conditions:
            names = _ids_meeting(store, conditions, is_resumed)
        held = HeldRows.with_groups_of(store, [*chain(*map(spellings, names))])
        names = [next(filter(held.row_of.__contains__, spellings(name)), name) for name in names]
        if not is_resumed:
            _require_known(store, held, names)
        rows = _rows_named(held, names, by_id=not conditions, whole_groups=whole_groups)
        held.require_changeable(rows)
        if not conditions:
            _require_pictures_to_go(held, rows)
        _warn_of_shared_items(held, rows)

        out.files.write(f"{folder.path}/{mark}", b"")
        commit(Job(out, store), Change(held, rows, regrouped=_renamed_groups(held, rows)))
        for name in {mark, *marks}:
            (folder / name).delete()
    return info(index) | {"removed": len(rows)}


def _ids_meeting(
    store: Store[IndexManifest], conditions: tuple[str, ...], is_resumed: bool
) -> list[str]:
    segments = store.manifest.searched_segments
    try:
        rows = np.flatnonzero(rows_meeting(segments, conditions))
    except InputError:
        if is_resumed:  # a label or a column that the conditions name went with its last row
            return []
        raise
    if not len(rows) and not is_resumed:
        warn("No row meets the conditions, so none is removed.")
    return list(concat(segments).ids[rows])


def _require_known(store: Store[IndexManifest], held: HeldRows, names: list[str]) -> None:
    unknown = [name for name in names if name not in held.row_of]
    if unknown:
        others = f", nor {len(unknown) - 1} more of these ids" if len(unknown) > 1 else ""
        segments = store.manifest.searched_segments
        example = f" One that it has is {segments[0].ids[0]!r}." if segments else ""
        raise InputError(
            f"{store.files} has no item with the id {unknown[0]!r}{others}, so nothing is "
            f"removed.{example}"
        )


def _rows_named(held: HeldRows, names: list[str], *, by_id: bool, whole_groups: bool) -> np.ndarray:
    """A row that is named ``by_id`` takes its further captions and its copies with it."""
    named = np.array([held.row_of[name] for name in names if name in held.row_of], int)
    if by_id:
        named = np.union1d(named, _copies_of(held, named))
    chosen = np.zeros(len(held), bool)
    chosen[named] = True
    groups = set(held.groups[named])
    firsts = {(held.groups[row], held.ids[row]) for row in named}
    firsts |= {(held.groups[row], held.source_ids[row]) for row in named if _is_old(held, row)}
    for row, group in enumerate(held.groups):
        if group in groups:
            ids = {held.ids[row], held.source_ids[row]} if _is_old(held, row) else {held.ids[row]}
            is_caption = any((group, unnumbered(name)) in firsts for name in ids)
            chosen[row] |= whole_groups or (by_id and is_caption)
    return np.flatnonzero(chosen)


def _is_old(held: HeldRows, row: int) -> bool:
    """Before format 3, each of a picture's captions might or might not get a prefix."""
    return not held.column(SOURCE)[row]


def _copies_of(held: HeldRows, named: np.ndarray) -> np.ndarray:
    """Before format 3, a table that had grown entered again, with a prefix before each id."""
    originals = {held.ids[row]: row for row in named}
    copies = [
        row
        for row in np.flatnonzero(held.ids != held.source_ids).tolist()
        if _is_old(held, row) and held.source_ids[row] in originals
        if _have_same_vectors(held, row, originals[held.source_ids[row]])
    ]
    return np.array(copies, int)


def _have_same_vectors(held: HeldRows, first: int, second: int) -> bool:
    pairs = (
        held.rows.encodings[m].vectors[np.array([first, second])] for m in held.rows.modalities
    )
    return all(same_vectors(pair[:1], pair[1:]).all() for pair in pairs)


def _require_pictures_to_go(held: HeldRows, rows: np.ndarray) -> None:
    """Searches show a picture under its first row's id, so that id may well mean the picture."""
    pictures = held.column(PICTURE)
    leaving = set(rows.tolist())
    rows_of = defaultdict(list)
    for row in np.flatnonzero(pictures != "").tolist():
        rows_of[held.groups[row], pictures[row]].append(row)
    for first, *others in rows_of.values():
        staying = [row for row in others if row not in leaving]
        if first in leaving and staying:
            name = held.ids[first]
            raise InputError(
                f"The picture of {name!r} is also in {len(staying)} other rows, such as "
                f"{held.ids[staying[0]]!r}, and would still be shown. Add --whole-groups to "
                f"withdraw it, or remove only this row with --where {command_line([f'id={name}'])}."
            )


def _warn_of_shared_items(held: HeldRows, rows: np.ndarray) -> None:
    for modality in held.rows.modalities:
        keys = held.rows.item_keys[modality].read()
        present = ~held.rows.absent_or_filled(modality).read()
        sharing = present & np.isin(keys, keys[rows[present[rows]]])
        sharing[rows] = False
        if sharing.any():
            warn(
                f"The {modality} of a removed row is still in the index, in {sharing.sum()} other "
                f"rows of its group, such as {held.ids[sharing][0]!r}. Remove that with "
                "--whole-groups to withdraw all of them."
            )


def _renamed_groups(held: HeldRows, rows: np.ndarray) -> dict[str, Segment]:
    """A group is mostly named after its first row, whose id must not stay behind in that name."""
    new_names = {}
    for row, place in zip(rows, held.rows.places(rows), strict=True):
        name = held.groups[row]
        if name == held.ids[row] or name.endswith((f"/{held.ids[row]}", f"row {held.ids[row]}")):
            new_names[name] = f"group {held.rows.parts[place].name}-{row}"
    renamed = {}
    for segment, span in held.rows.spans():
        names = np.array([new_names.get(name, name) for name in held.groups[span]], object)
        is_changed = names != held.groups[span]
        is_changed[rows[(rows >= span.start) & (rows < span.stop)] - span.start] = False
        if is_changed.any() and not segment.is_scored:
            keys = {m: held.rows.item_keys[m][span] for m in segment.modalities}
            renamed[segment.name] = with_groups(segment, names, keys)
    return renamed
