"""Changing an index's rows at one stroke: write new segments, publish them, delete the old."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from dxm._errors import warn
from dxm._estimator.training_ids import read_training_ids, write_training_ids
from dxm._index.mutation.held import NO_ROW, HeldRows
from dxm._index.mutation.recognising import labels_differ
from dxm._index.mutation.staging import INCOMING
from dxm._index.withdrawn import Withdrawn
from dxm._io.layouts.raw.plan import is_image
from dxm._stages.job import Job
from dxm._store import staging
from dxm._store.arrays import write_rows
from dxm._store.at_once import together
from dxm._store.documents import digest
from dxm._store.manifests import IndexManifest, Segment
from dxm._store.row_table import PICTURE, concat
from dxm._store.segments import (
    HASHES_IN_A_CHUNK,
    RowSelection,
    delete_unlisted,
    hashes,
    may_be_among,
    new_stem,
    unnumbered,
    with_merged_tail,
    write_selection,
)
from dxm._store.selections import InMemory
from dxm._store.store import Store


@dataclass
class Change:
    held: HeldRows
    #: Held rows that leave, and have no successor.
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
    manifest.withdrawn_classes = _withdrawn_classes(manifest, labels, segments)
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
    _erase_training_ids(work.store, held, gone)
    _withdraw_names(work.store, held, change.dropped)
    labels = held.rows.take(gone).read_labels().in_use().classes if len(gone) else []
    return set(map(str, labels))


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


def _erase_training_ids(store: Store[IndexManifest], held: HeldRows, rows: np.ndarray) -> None:
    """Those that may stand for these held rows. That changes no score."""
    manifest = store.manifest
    assert manifest.model is not None
    model = store.folder.tree(manifest.model.path.partition("/")[2])
    known = read_training_ids(model)
    ids = {*held.ids[rows], *held.source_ids[rows]}
    # The same picture is a.jpg in a table and photos/a.jpg in a folder.
    endings = {ending for name in ids for ending in _endings(name)}
    gone = Withdrawn.of(manifest).training_rows.copy()
    for place, name in enumerate(known):
        gone[place] |= (
            unnumbered(name) in endings or name in endings or not ids.isdisjoint(_endings(name))
        )
    # A row may have been trained on under another id. Then only the ids that stay are safe to show.
    others = rows[~np.isin(held.splits[rows], ["test", "val"])]
    if len(known) and not set(held.source_ids[others]) <= set(known):
        gone |= ~may_be_among(manifest.segments, known)
    erased = np.where(gone, "", known)
    if (erased != known).any():
        write_training_ids(model, erased)


def _withdraw_names(store: Store[IndexManifest], held: HeldRows, rows: np.ndarray) -> None:
    """Note the removed pictures that have no digest, so that no later item shows their files."""
    manifest = store.manifest
    names = [name for name in held.ids[rows[held.column(PICTURE)[rows] == ""]] if is_image(name)]
    if names:
        earlier = manifest.withdrawn_names.read() if manifest.withdrawn_names else hashes([])
        path = f"{store.folder.path}/{new_stem('0')}.withdrawn-names"
        manifest.withdrawn_names = write_rows(
            store.files, path, iter([np.union1d(earlier, hashes(names))]), HASHES_IN_A_CHUNK
        )


def _endings(name: str) -> Iterator[str]:
    """a/b/c, b/c and c."""
    while name:
        yield name
        name = name.partition("/")[2]


def _withdrawn_classes(
    manifest: IndexManifest, leaving: set[str], segments: Sequence[Segment]
) -> list[int]:
    """The positions of the model's classes that had rows in the index, and have none any more.

    ``leaving`` has the labels of the rows that leave now, and ``segments`` the rows that remain.
    """
    gone = (set(manifest.classes) - set(manifest.shown_classes)) | leaving
    for segment in segments:
        if gone.intersection(map(str, segment.classes)):
            gone -= set(map(str, segment.read_labels().in_use().classes))
    return [place for place, name in enumerate(manifest.classes) if name in gone]
