"""A command's whole plan, with the rows whose files have moved, and those that are gone.

A held row is *gone* if it came from the incoming source, and is nobody's target or twin.
"""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from dxm._data.image_addresses import is_missing, path_of
from dxm._errors import InputError, warn
from dxm._index.mutation.held import NO_ROW, HeldRows
from dxm._index.mutation.matching import FEWEST_ON_A_CARD, Plan, plan_append, plan_replace
from dxm._index.mutation.recognising import Recognition
from dxm._store.manifests import IndexManifest
from dxm._store.row_table import FILE, READ_FROM, STAMP


def plan_update(
    manifest: IndexManifest, found: Recognition, *, corrects: bool, by_id: bool, sync: bool
) -> tuple[Plan, dict[str, int]]:
    """The plan, and how many rows it affects in each way."""
    matched = plan_replace(found, by_id) if corrects else plan_append(found)
    plan = _with_moves(found, matched) if corrects else matched
    # A row that only follows its file, or renews its stamp, has not been replaced.
    corrected = np.setdiff1d(matched.rows, plan.moved[found.twins[plan.moved] != NO_ROW])
    n_overwritten = len(plan.dropped) - len(matched.dropped)
    n_replaced = int(np.count_nonzero(plan.targets[corrected] != NO_ROW)) + n_overwritten
    gone = removed = np.empty(0, int)
    if found.new.dataset is None:
        manifest.later_paths = _later_paths(found, plan, manifest.later_paths)
        gone = _gone_rows(found, plan, manifest.later_paths)
    n_gone = len(gone)
    if sync:
        _refuse_another_disk(found, plan, gone)
    gone = _without_empty_folders(found, gone)
    if sync:
        removed, gone = gone, removed
        plan = replace(plan, dropped=np.union1d(plan.dropped, removed))
    found.held.require_changeable(plan.leaving)
    _warn_of_lost_files(found, plan, gone)
    counts = {"added": len(plan.added), "replaced": n_replaced, "moved": len(plan.moved)}
    return plan, counts | {"gone": n_gone - len(removed), "removed": len(removed)}


def _with_moves(found: Recognition, plan: Plan) -> Plan:
    """A moved file's row takes its new name. A file that was only touched renews its stamp."""
    new, held, moves = found.new, found.held, found.moves
    if new.files is None:
        return plan
    holders = found.counterparts(plan.targets)
    targets = plan.targets.copy()
    old_files, old_stamps = held.column(FILE), held.column(STAMP)
    moved = []
    for row, holder in enumerate(holders.tolist()):
        if holder == NO_ROW or held.is_scored[holder]:
            continue
        is_other_file = old_files[holder] != new.files[row]
        is_moved = is_other_file and (moves.is_moved[holder] or moves.has_left(holder))
        if is_moved or _is_renamed_link(found, holder):
            targets[row] = holder
            moved.append(row)
        elif new.is_whole and new.stamps is not None:
            if new.naming == "file" and moves.is_elsewhere(holder):  # this one is only a copy
                targets[row] = NO_ROW
            elif is_other_file or old_stamps[holder] != new.stamps[row]:
                targets[row] = holder

    # A file that another was moved over is as much replaced as one that was edited.
    places = {(new.files[row], held.sources[holders[row]]) for row in moved}
    overwritten = [
        holder
        for holder in (_unmatched(found, plan) if moved else [])
        if (old_files[holder], held.sources[holder]) in places and moves.has_left(holder)
    ]
    return replace(
        plan,
        rows=np.union1d(plan.added, np.flatnonzero(targets != NO_ROW)),
        targets=targets,
        dropped=np.union1d(plan.dropped, np.array(overwritten, int)),
        moved=np.array(moved, int),
    )


def _is_renamed_link(found: Recognition, holder: int) -> bool:
    """Its row's own source has another name for it, though the file is where it was."""
    held = found.held
    is_respelled = found.held_ids[holder] != held.source_ids[holder]
    return bool(is_respelled and found.new.is_whole and held.sources[holder] == found.new.source)


def _unmatched(found: Recognition, plan: Plan) -> list[int]:
    is_free = ~found.has_twin & ~found.held.is_scored
    is_free[plan.leaving] = False
    return np.flatnonzero(is_free).tolist()


def _paths(held: HeldRows) -> list[str]:
    """The URL that each row was last read from."""
    pairs = zip(held.column(READ_FROM), held.sources, strict=True)
    return [path or source.partition("#")[0] for path, source in pairs]


def _later_paths(found: Recognition, plan: Plan, known: dict[str, str]) -> dict[str, str]:
    """``IndexManifest.later_paths`` after this command.

    A source has moved here if its path has gone, and half of its rows or more are at this new one.
    """
    here = found.new.source
    paths = [] if found.sources_here else _paths(found.held)
    n_rows = Counter(paths)
    n_unmatched = Counter(paths[holder] for holder in _unmatched(found, plan) if paths)
    mostly_here = [path for path in n_rows if 2 * n_unmatched[path] <= n_rows[path]]
    former = [
        path for path in mostly_here if path.startswith("file:") and is_missing(path_of(path))
    ]
    kept = {old: here if new in former else new for old, new in known.items() if old != here}
    return kept | dict.fromkeys(former, here)


def _gone_rows(found: Recognition, plan: Plan, later: dict[str, str]) -> np.ndarray:
    """Of a source that may list only some of its rows, those whose files are gone."""
    new, held, moves = found.new, found.held, found.moves
    files, paths = held.column(FILE), _paths(held)

    def is_gone(holder: int) -> bool:
        file, source = files[holder], held.sources[holder]
        if file in new.unread or found.held_ids[holder] in new.unread:
            return False
        is_read_here = paths[holder] == new.source
        if is_read_here and source != plan.source and "#" in source + plan.source:
            return False  # of an earlier card in the same reader
        if is_read_here:
            is_unmounted = file and not moves.is_inside(file) and _is_empty(file.rpartition("/")[0])
            return not is_unmounted and (new.is_whole or moves.has_left(holder))
        if later.get(paths[holder]) == new.source:
            return moves.has_left(holder) if file else new.is_whole
        return moves.is_inside(file) and moves.has_left(holder)

    return np.array(list(filter(is_gone, _unmatched(found, plan))), int)


def _is_empty(folder: str) -> bool:
    """As when a link or a table leads to a disk that isn't mounted."""
    with suppress(OSError), os.scandir(path_of(folder)) as entries:
        return next(entries, None) is None
    return True


def _without_empty_folders(found: Recognition, gone: np.ndarray) -> np.ndarray:
    """A subfolder that has lost several files and all else may be where a disk is not mounted."""

    @cache
    def nearest_folder(url: str) -> str:
        is_gone = found.moves.is_inside(url) and is_missing(path_of(url))
        return nearest_folder(url.rpartition("/")[0]) if is_gone else url

    files = found.held.column(FILE)[gone]
    for folder, n_files in Counter(map(nearest_folder, set(files))).items():
        if n_files >= FEWEST_ON_A_CARD and found.moves.is_inside(folder) and _is_empty(folder):
            warn(
                f"{path_of(folder)} is empty, as if a disk were not mounted there, so the items of "
                f"its {n_files} files stay. To remove them, delete that folder and pass --sync."
            )
            is_elsewhere = np.array([nearest_folder(file) != folder for file in files])
            gone, files = gone[is_elsewhere], files[is_elsewhere]
    return gone


def _refuse_another_disk(found: Recognition, plan: Plan, gone: np.ndarray) -> None:
    if len(gone) >= FEWEST_ON_A_CARD and (found.counterparts(plan.targets) == NO_ROW).all():
        raise InputError(
            f"None of the {len(gone)} items that were indexed from here is left, as if this were "
            "another disk, so nothing is changed. Drop --sync to add these items, or pass "
            "--overwrite to index them alone."
        )


def _warn_of_lost_files(found: Recognition, plan: Plan, gone: np.ndarray) -> None:
    ids = found.held.ids
    is_stale = found.moves.is_moved & (found.held_ids != found.held.source_ids)
    is_stale[plan.leaving] = False
    if n_rows := int(is_stale.sum()) + len(gone):
        notes = []
        if is_stale.any():
            notes.append(f"--replace gives {is_stale.sum()} that have moved their new names")
        if len(gone):
            notes.append(f"--sync removes {len(gone)} that are gone")
        example = ids[gone[0]] if len(gone) else ids[is_stale][0]
        warn(
            f"{n_rows} rows of the index, such as {example!r}, are no longer where they were in "
            f"this source. {', and '.join(notes)}."
        )
