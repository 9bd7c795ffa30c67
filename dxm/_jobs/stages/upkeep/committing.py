"""Changing an index's rows at one stroke: write new segments, publish them, delete the old."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dxm._errors import warn
from dxm._jobs.stages.job import Job
from dxm._jobs.stages.upkeep.held import Held
from dxm._jobs.stages.upkeep.matching import NO_ROW
from dxm._jobs.stages.upkeep.regrouping import Arrivals, regroup
from dxm._jobs.stages.upkeep.staging import Staged
from dxm._store import drafts
from dxm._store.documents import digest
from dxm._store.manifests import IndexManifest, Segment
from dxm._store.segments.rewriting import Excerpt, delete_unlisted, with_merged_tail, write_excerpt
from dxm._store.segments.rows import SegmentRows
from dxm._store.selections import InMemory

#: The folder of the passing data sets, into which raw rows are extracted.
INCOMING = "incoming"


@dataclass
class Change:
    held: Held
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
        keys = {m: SegmentRows([segment]).item_keys(m).read() for m in segment.modalities}
    item_keys = {modality: InMemory(keys[modality]) for modality in segment.modalities}
    return segment.model_copy(update={"groups": InMemory(names), "item_keys": item_keys})


def admission(held: Held, staged: Sequence[Staged], *, are_raw: bool, replace: bool) -> Change:
    """The change that lets staged rows in, under ids and groups that are their own."""
    if not staged:
        return Change(held, np.empty(0, int))
    rows = SegmentRows([segment for part in staged for segment in part.segments])
    targets = np.concatenate([part.match.targets for part in staged])
    copies = np.setdiff1d(np.concatenate([part.match.copies for part in staged]), targets)
    staying = np.ones(len(held), bool)
    staying[copies] = False
    staying[targets[targets != NO_ROW]] = False
    change = Change(held, copies, new=list(rows.segments), targets=targets)

    given = rows.ids().read()
    lengths = [len(part.match.rows) for part in staged]
    prefixes = np.repeat(np.array([part.prefix for part in staged], object), lengths)
    ids = _distinct_ids(held, given, targets, prefixes)
    for place, (segment, span) in enumerate(rows.spans()):
        if not np.array_equal(ids[span], given[span]):
            change.new[place] = segment.model_copy(update={"ids": InMemory(ids[span])})
    if len(held):
        _settle_groups(change, Arrivals(rows, ids, prefixes, targets, staying, are_raw, replace))
    _warn_of_lost_modalities(held, rows, targets)
    return change


def _distinct_ids(
    held: Held, given: np.ndarray, targets: np.ndarray, prefixes: np.ndarray
) -> np.ndarray:
    ids = given.copy()
    ids[targets != NO_ROW] = held.ids[targets[targets != NO_ROW]]
    taken = set(held.ids)
    clashes = []
    for row in np.flatnonzero(targets == NO_ROW).tolist():
        if ids[row] in taken:
            clashes.append(row)
        while ids[row] in taken:
            ids[row] = prefixes[row] + ids[row]
        taken.add(ids[row])
    for prefix in dict.fromkeys(prefixes[clashes]):
        count = np.count_nonzero(prefixes[clashes] == prefix)
        remedy = " If they are corrections, add --replace." if len(held) else ""
        clash = f"{count} ids are in the index already; the new rows' ids start with {prefix!r}."
        warn(clash + remedy)
    return ids


def _settle_groups(change: Change, new: Arrivals) -> None:
    held = change.held
    grouping = regroup(held, new)
    for place, (stored, span) in enumerate(new.rows.spans()):
        names = grouping.names[span]
        keys = {m: grouping.item_keys[m][span] for m in stored.modalities}
        as_stored = SegmentRows([stored])
        has_other_names = (names != SegmentRows([change.new[place]]).groups().read()).any()
        has_other_keys = any((keys[m] != as_stored.item_keys(m).read()).any() for m in keys)
        if has_other_names or has_other_keys:
            change.new[place] = with_groups(change.new[place], names, keys)

    # A row that stood alone needs a key, by which the new rows can share its item.
    linked = held.rows.places(grouping.links[grouping.links != NO_ROW])
    for place, (segment, span) in enumerate(held.rows.spans()):
        if segment.groups is None and not segment.is_scored and place in linked:
            change.regrouped[segment.name] = with_groups(segment, held.groups[span])


def _warn_of_lost_modalities(held: Held, new: SegmentRows, targets: np.ndarray) -> None:
    rows = np.flatnonzero(targets != NO_ROW)
    for modality in held.rows.modalities if len(rows) else []:
        lost = new.absent(modality)[rows] & ~held.rows.absent(modality)[targets[rows]]
        if lost.any():
            example = held.ids[targets[rows[lost][0]]]
            warn(f"{lost.sum()} replaced rows, such as {example!r}, no longer have {modality}.")


def commit(work: Job[IndexManifest], change: Change) -> None:
    """Searches see all of the change, or none of it."""
    manifest = work.manifest
    excerpts = [excerpt for excerpt in _excerpts(manifest, change) if len(excerpt)]
    if manifest.complete and change.new:
        excerpts = with_merged_tail(excerpts)
    stored = {segment.name: segment for segment in [*manifest.segments, *manifest.pending]}
    segments = []
    for excerpt in excerpts:
        original = stored[excerpt.sources[0].name]
        is_kept = excerpt.is_all_of(original)
        segments += [original] if is_kept else write_excerpt(work.store.folder, excerpt)

    identity = manifest.identity
    loses_rows = len(change.dropped) or (change.targets != NO_ROW).any()
    if loses_rows and identity and identity.collection_fingerprint:
        # Or the command that began the index would pass for a rerun, and bring those rows back.
        identity.collection_fingerprint = digest("no longer one collection")
        identity.facts_fingerprint = None
    manifest.segments = segments
    manifest.pending = []
    work.finish()
    delete_unlisted(work.store)
    (work.store.folder / INCOMING).delete()
    # What an interrupted --overwrite left may have the rows that went.
    if loses_rows and drafts.FOLDER in work.store.files.children():
        work.store.files.delete(drafts.FOLDER)
        work.output.sweep()


def _excerpts(manifest: IndexManifest, change: Change) -> list[Excerpt]:
    """A row that replaces another takes its position too."""
    successors = np.full(len(change.held), NO_ROW)
    replacing = np.flatnonzero(change.targets != NO_ROW)
    successors[change.targets[replacing]] = replacing
    is_dropped = np.zeros(len(change.held), bool)
    is_dropped[change.dropped] = True

    excerpts = {segment.name: Excerpt.of(segment) for segment in manifest.segments}
    for segment, span in change.held.rows.spans():
        own_rows = excerpts[segment.name].rows
        rows = np.where(successors[span] == NO_ROW, own_rows, len(own_rows) + successors[span])
        sources = [change.regrouped.get(segment.name, segment), *change.new]
        excerpts[segment.name] = Excerpt(sources, rows[~is_dropped[span]])
    for segment, span in SegmentRows(change.new).spans():
        excerpts[segment.name] = Excerpt([segment], np.flatnonzero(change.targets[span] == NO_ROW))
    return list(excerpts.values())
