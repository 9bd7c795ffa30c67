"""Changing an index's rows at one stroke: write new segments, publish them, delete the old."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, count

import numpy as np

from dxm._errors import warn
from dxm._index.mutation.correcting import completed
from dxm._index.mutation.existing_rows import NO_ROW, ExistingRows, unnumbered
from dxm._index.mutation.matching import UpsertPlan
from dxm._index.mutation.new_rows import NewRows
from dxm._index.mutation.recognising import labels_differ
from dxm._index.mutation.regrouping import StagedRows, regroup
from dxm._index.mutation.staging import Staged
from dxm._index.mutation.withdrawing import (
    erase_training_ids,
    withdraw_names,
    withdrawn_classes,
)
from dxm._stages.job import Job
from dxm._store import staging
from dxm._store.at_once import together
from dxm._store.documents import digest
from dxm._store.manifests import IndexManifest, Segment
from dxm._store.row_table import PICTURE, Concatenation, concat
from dxm._store.segments import RowSelection, delete_unlisted, with_merged_tail, write_selection
from dxm._store.selections import InMemory

#: The folder of the passing data sets, into which raw rows are extracted.
INCOMING = "incoming"


@dataclass
class Change:
    held: ExistingRows
    #: Existing rows that leave, and have no successor.
    dropped: np.ndarray
    #: By name, held segments whose rows get other groups.
    regrouped: dict[str, Segment] = field(default_factory=dict)
    new: list[Segment] = field(default_factory=list)
    #: For each new row, the held row whose place it takes, or NO_ROW.
    targets: np.ndarray = field(default_factory=lambda: np.empty(0, int))


def with_groups(
    segment: Segment, names: np.ndarray, keys: dict[str, np.ndarray] | None = None
) -> Segment:
    """A copy that is yet to be stored."""
    if keys is None:
        keys = {m: segment.item_keys_or_own(m).read() for m in segment.modalities}
    item_keys = {modality: InMemory(keys[modality]) for modality in segment.modalities}
    return segment.model_copy(update={"groups": InMemory(names), "item_keys": item_keys})


def change_for(
    held: ExistingRows, new: NewRows, match: UpsertPlan, staged: Sequence[Staged]
) -> Change:
    """The change that lets staged rows in, under ids and groups that are their own."""
    if not staged:
        return Change(held, match.dropped)
    entering = np.concatenate([part.rows for part in staged])
    targets = match.targets[entering]
    is_moved = np.isin(entering, match.moved)
    staying = np.ones(len(held), bool)
    staying[match.leaving] = False
    as_staged = concat([segment for part in staged for segment in part.segments])
    segments = [
        completed(segment, targets[span], is_moved[span], held, new)
        for segment, span in as_staged.spans()
    ]
    rows = concat(segments)
    change = Change(held, match.dropped, new=list(segments), targets=targets)

    given = rows.ids.read()
    lengths = [len(part.rows) for part in staged]
    prefixes = np.repeat(np.array([part.prefix for part in staged], object), lengths)
    # A file that keeps its id in its source also keeps any prefix.
    is_renamed = is_moved.copy()
    is_renamed[is_moved] = held.source_ids[targets[is_moved]] != given[is_moved]
    ids = _distinct_ids(held, rows, np.where(is_renamed, NO_ROW, targets), prefixes, staying)
    for place, (segment, span) in enumerate(rows.spans()):
        if not np.array_equal(ids[span], given[span]):
            change.new[place] = segment.model_copy(update={"ids": InMemory(ids[span])})
    if len(held):
        arrivals = StagedRows(rows, ids, prefixes, targets, staying, new, match.groups)
        _settle_groups(change, arrivals)
    return change


def _distinct_ids(
    held: ExistingRows,
    new: Concatenation[Segment],
    targets: np.ndarray,
    prefixes: np.ndarray,
    staying: np.ndarray,
) -> np.ndarray:
    """An id that is taken gets a prefix. A further caption is numbered on from its picture's id."""
    given = new.ids.read()
    ids = given.copy()
    replacing = targets != NO_ROW
    ids[replacing] = held.ids[targets[replacing]]
    pictures = new.column_or_empty(PICTURE).read()
    # By a picture's digest and its name in its source, the id of its first caption.
    first_ids: dict[tuple[str, str], str] = {}
    of_held = np.column_stack([held.column(PICTURE), held.source_ids, held.ids])[staying]
    of_new = np.column_stack([pictures, given, ids])[replacing]
    for picture, own, shown in chain(of_held, of_new):
        if picture:
            first_ids.setdefault((picture, unnumbered(own)), unnumbered(shown))

    taken = {*held.ids[staying], *ids[replacing]}
    clashes = []
    for row in np.flatnonzero(~replacing).tolist():
        name = unnumbered(given[row]) if pictures[row] else given[row]
        if first := first_ids.get((pictures[row], name)):
            numbered = (f"{first}#{number}" for number in count(2))
            wanted = chain([first + given[row].removeprefix(name)], numbered)
            ids[row] = next(one for one in wanted if one not in taken)
        elif ids[row] in taken:
            clashes.append(row)
            while ids[row] in taken:
                ids[row] = prefixes[row] + ids[row]
        if pictures[row]:
            first_ids.setdefault((pictures[row], name), unnumbered(ids[row]))
        taken.add(ids[row])
    for prefix, n_rows in Counter(prefixes[clashes]).items():
        warn(f"{n_rows} ids are in the index already; the new rows' ids start with {prefix!r}.")
    return ids


def _settle_groups(change: Change, new: StagedRows) -> None:
    held = change.held
    grouping = regroup(held, new)
    for place, (stored, span) in enumerate(new.rows.spans()):
        names = grouping.names[span]
        keys = {m: grouping.item_keys[m][span] for m in stored.modalities}
        has_other_names = (names != change.new[place].groups_or_ids().read()).any()
        has_other_keys = any((keys[m] != stored.item_keys_or_own(m).read()).any() for m in keys)
        if has_other_names or has_other_keys:
            change.new[place] = with_groups(change.new[place], names, keys)

    # A row that stood alone needs a key, by which the new rows can share its item.
    linked = held.rows.places(grouping.links[grouping.links != NO_ROW])
    for place, (segment, span) in enumerate(held.rows.spans()):
        if segment.groups is None and not segment.is_scored and place in linked:
            change.regrouped[segment.name] = with_groups(segment, held.groups[span])


def commit(work: Job[IndexManifest], change: Change) -> None:
    """Searches see all of the change, or none of it."""
    manifest = work.manifest
    selections = [selection for selection in _selections(manifest, change) if len(selection)]
    if manifest.complete and change.new:
        selections = with_merged_tail(selections)
    stored = {segment.name: segment for segment in [*manifest.segments, *manifest.pending]}

    def segments_for(selection: RowSelection) -> list[Segment]:
        original = stored.get(selection.sources[0].name)
        if original is not None and selection.is_all_of(original):
            return [original]
        return write_selection(work.store.folder, selection)

    identity = manifest.identity
    loses_rows = len(change.dropped) or (change.targets != NO_ROW).any()
    segments, labels = together(
        lambda: [segment for selection in selections for segment in segments_for(selection)],
        lambda: _withdraw(work, change) if loses_rows else set(),
    )
    manifest.has_unrecorded_removals &= not loses_rows
    manifest.withdrawn_classes = withdrawn_classes(manifest, labels, segments)
    if loses_rows and identity and identity.collection_fingerprint:
        # Or the command that began the index would pass for a rerun, and bring those rows back.
        identity.collection_fingerprint = digest("rows were taken out")
        identity.facts_fingerprint = None
    if loses_rows or change.new:
        manifest.folders = {}
    manifest.segments = segments
    manifest.pending = []
    work.finish()
    is_erased, _, has_draft = together(
        lambda: delete_unlisted(work.store),
        (work.store.folder / INCOMING).delete,
        lambda: loses_rows and staging.FOLDER in work.store.files.children(),
    )
    if loses_rows and not is_erased:
        warn(
            "No search finds the old rows any more, but another program has their vectors open, "
            "so Windows keeps those files. The next command that changes the index deletes them."
        )
    # What an interrupted --overwrite left may have the rows that went.
    if has_draft:
        work.store.files.delete(staging.FOLDER)
        work.output.sweep()


def _withdraw(work: Job[IndexManifest], change: Change) -> set[str]:
    """Erase from the model the ids of the rows that go or are relabelled. Returns their labels."""
    held = change.held
    gone = change.dropped
    if len(replacing := np.flatnonzero(change.targets != NO_ROW)):
        replaced = change.targets[replacing]
        new_labels = concat(change.new).take(replacing).read_labels()
        relabelled = replaced[labels_differ(held.rows.take(replaced).read_labels(), new_labels)]
        gone = np.concatenate([gone, relabelled])
    erase_training_ids(work.store, held, gone)
    withdraw_names(work.store, held, change.dropped)
    return (
        set(map(str, held.rows.take(gone).read_labels().in_use().classes)) if len(gone) else set()
    )


def _selections(manifest: IndexManifest, change: Change) -> list[RowSelection]:
    """A row that replaces another takes its position too."""
    successors = np.full(len(change.held), NO_ROW)
    replacing = np.flatnonzero(change.targets != NO_ROW)
    successors[change.targets[replacing]] = replacing
    is_dropped = np.zeros(len(change.held), bool)
    is_dropped[change.dropped] = True

    selections = {segment.name: RowSelection.of(segment) for segment in manifest.segments}
    for segment, span in change.held.rows.spans():
        own_rows = selections[segment.name].rows
        rows = np.where(successors[span] == NO_ROW, own_rows, len(own_rows) + successors[span])
        sources = [change.regrouped.get(segment.name, segment), *change.new]
        selections[segment.name] = RowSelection(sources, rows[~is_dropped[span]])
    for segment, span in concat(change.new).spans():
        selections[segment.name] = RowSelection(
            [segment], np.flatnonzero(change.targets[span] == NO_ROW)
        )
    return list(selections.values())
