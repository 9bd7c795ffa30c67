"""Encoding incoming rows into pending segments, which searches don't see yet.

Nothing that the index holds already is encoded again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dxm._data.directions import EncodingKey
from dxm._data.repeats import item_keys, keys_of_texts
from dxm._errors import warn
from dxm._index.mutation.held import NO_ROW, HeldRows
from dxm._index.mutation.incoming import IncomingRows
from dxm._index.mutation.matching import Plan
from dxm._index.mutation.recognising import Recognition
from dxm._plugins.stored_encoder import StoredEncoder
from dxm._plugins.stored_model import StoredModel
from dxm._runtime.rows import block_rows, even_parts, ranges
from dxm._stages.checking import Checked
from dxm._stages.collection import by_modalities, extracted
from dxm._stages.encoding import count_flags, encode_segments, plan_segment, vector_widths
from dxm._stages.job import Job
from dxm._store import segments as stored_segments
from dxm._store.arrays import write_rows
from dxm._store.dataset import Split
from dxm._store.documents import digest
from dxm._store.manifests import IndexManifest, Segment
from dxm._store.row_table import (
    FILE,
    PICTURE,
    READ_FROM,
    SOURCE,
    SOURCE_ID,
    STAMP,
    RowTable,
    concat,
)
from dxm._store.segments import delete_unlisted, known_by, new_stem, write_lookup
from dxm._store.selections import Filled, InMemory

#: The folder of the passing data sets, into which raw rows are extracted.
INCOMING = "incoming"


@dataclass(frozen=True)
class Staged:
    """Encoded rows, with the ids and groups of their source."""

    segments: Sequence[Segment]
    #: The positions of its rows among the incoming ones.
    rows: np.ndarray

    @property
    def prefix(self) -> str:
        """For the ids and groups' names that are taken."""
        return f"{self.segments[0].split}{self.segments[0].name}/"


def stage_dataset(
    work: Job[IndexManifest], model: StoredModel, found: Recognition, plan: Plan
) -> Iterator[Staged]:
    new = found.new
    for name, split in new.parts.items():
        _repair(work, model, found.held, split, f"{new.dataset}/{name}")
    for name, rows, places in new.by_split(plan.rows):
        split = _identified(new.parts[name]._part(places), new, rows, plan.source)
        yield Staged(_stage(work, model, split, f"{new.dataset}/{name}"), rows)


def stage_raw(
    work: Job[IndexManifest],
    model: StoredModel,
    encoders: dict[str, StoredEncoder],
    checked: Checked,
    found: Recognition,
    plan: Plan,
) -> Iterator[Staged]:
    """Only the rows that are to enter the index, with content that it lacks, are extracted."""
    new = found.new
    donors = _donors(found, plan)

    def parts(wanted: np.ndarray) -> Iterator[tuple[str, Checked, np.ndarray]]:
        """Each has a name, which is the same when the command is run again."""
        for positions, part in by_modalities(checked) if len(wanted) else []:
            chosen = np.flatnonzero(np.isin(positions, wanted))
            if len(chosen):
                rows, part = positions[chosen], part[chosen]
                about = [part.fingerprint, part.facts_fingerprint, part.pictures.get(FILE)]
                yield digest([new.source, *about]), part, rows

    folder = work.store.folder / INCOMING
    for name, part, rows in parts(plan.rows[donors[plan.rows] == NO_ROW]):
        others = [folder / other for other in folder.files.children(folder.path) if other != name]
        features = extracted(folder / name, part, encoders, others)
        split = _identified(features, new, rows, plan.source)
        yield Staged(_stage(work, model, split, f"{name}/gallery", new.splits[rows]), rows)
    # These come last, so that their numbers are published only with the change.
    for name, part, rows in parts(np.flatnonzero(donors != NO_ROW)):
        name = digest([name, part.pictures.get(STAMP)])
        bare = replace(part, rows=part.rows.with_items_of([]))
        split = _identified(extracted(folder / name, bare, {}), new, rows, plan.source)
        work.manifest.segments_begun += 1
        segment = _with_content(split, found.held.rows.take(donors[rows]), part)
        segment.name = str(work.manifest.segments_begun)
        segment.origin = f"{name}/gallery"
        segment.splits = InMemory(new.splits[rows])
        yield Staged([segment], rows)


def _donors(found: Recognition, plan: Plan) -> np.ndarray:
    """For each incoming row that enters, a held row with the same content, or NO_ROW."""
    new = found.new
    donors = np.full(len(new), NO_ROW)
    if not new.has_pictures or not len(found.held):
        return donors
    enters = np.isin(np.arange(len(new)), plan.rows)
    # A run's gallery is not encoded as queries.
    for row, equal in found.equal_rows(enters, ~found.held.is_scored):
        donors[row] = equal[0] if equal else NO_ROW
    # A picture's captions become one group only if they enter together.
    pictures = new.contents[PICTURE]
    to_encode = set(pictures[enters & (donors == NO_ROW)])
    donors[[picture in to_encode for picture in pictures]] = NO_ROW
    return donors


def _with_content(split: Split, donors: RowTable, part: Checked) -> Segment:
    """A view of rows that have no features, with their donors' encodings and previews."""
    columns = {name: getattr(split._entry, name) for name in RowTable.model_fields}
    segment = Segment(**columns, name="", split=split._name)
    segment.classes = split._classes
    for key, encoding in donors.encodings.items():
        if EncodingKey.parse(key).modality in part.digests:
            segment.encodings[key] = encoding
    groups = None if segment.groups is None else keys_of_texts(segment.groups.read())
    for modality, digests in part.digests.items():
        segment.columns[f"{modality}.preview"] = donors.column_or_empty(f"{modality}.preview")
        if groups is not None:
            contents = keys_of_texts(np.array(digests, object))
            segment.item_keys[modality] = InMemory(item_keys(groups, contents))
    return segment


def _identified(split: Split, new: IncomingRows, rows: np.ndarray, source: str) -> Split:
    """A split of these incoming ``rows``, with the columns by which the index will know them."""
    columns = dict(split._entry.columns)
    columns[SOURCE] = Filled((len(rows),), source)
    if source.partition("#")[0] != new.source:
        columns[READ_FROM] = Filled((len(rows),), new.source)
    columns[SOURCE_ID] = InMemory(new.ids[rows])
    for name, contents in new.contents.items():
        columns.setdefault(name, InMemory(contents[rows]))
    return Split(split._name, split._classes, split._entry.model_copy(update={"columns": columns}))


def _stage(
    work: Job[IndexManifest],
    model: StoredModel,
    split: Split,
    origin: str,
    split_names: np.ndarray | None = None,
) -> list[Segment]:
    """Encode a split, or take up the pending segments in which that was begun."""
    # Segments of one length have blocks of one length, which many workers finish together.
    chosen = even_parts(np.arange(len(split)), stored_segments.MOST_ROWS)
    parts = list(map(split._part, chosen))
    segments = [segment for segment in work.manifest.pending if segment.origin == origin]
    if not _are_planned_for(segments, parts):
        segments = _plan(work, model, split, parts, origin, split_names)
    encode_segments(work, model, list(zip(segments, parts, strict=True)))
    _, notes = count_flags(segments)
    for note in notes:
        warn(note)
    return segments


def _are_planned_for(segments: list[Segment], parts: list[Split]) -> bool:
    return len(segments) == len(parts) and all(
        SOURCE in segment.columns
        and segment.columns[SOURCE][0] == part._entry.columns[SOURCE][0]
        and np.array_equal(segment.ids.read(), part.ids)
        for segment, part in zip(segments, parts, strict=True)
    )


def _plan(
    work: Job[IndexManifest],
    model: StoredModel,
    split: Split,
    parts: list[Split],
    origin: str,
    split_names: np.ndarray | None,
) -> list[Segment]:
    manifest, folder = work.manifest, work.store.folder
    widths = vector_widths(manifest, model, split, None, queries=True)
    delete_unlisted(work.store)
    # A number is published with the plan, before any block, so a stop can't change the rows' ids.
    first = manifest.segments_begun + 1
    manifest.segments_begun += len(parts)
    segments = []
    for number, part in enumerate(parts, first):
        stem = new_stem(str(number))
        segment = plan_segment(folder, stem, part, widths)
        segment.name = str(number)
        segment.origin = origin
        segment.lookup = write_lookup(folder, stem, known_by(segment))
        segments.append(segment)
    if split_names is not None:
        for segment, span in concat(segments).spans():
            path = f"{folder.path}/{new_stem(segment.name)}.splits"
            segment.splits = write_rows(folder.files, path, iter([split_names[span]]))
    others = [segment for segment in manifest.pending if segment.origin != origin]
    manifest.pending = others + segments
    work.publish()
    return segments


def _repair(
    work: Job[IndexManifest], model: StoredModel, held: HeldRows, split: Split, origin: str
) -> None:
    """For the rows of a split that the index holds, count the blocks, and restore any lost one."""
    row_in_split = np.full(len(held), NO_ROW)
    if len(made_of_it := np.flatnonzero(held.origins == origin)):
        position = {name: row for row, name in enumerate(split.ids)}
        ids = held.source_ids[made_of_it]
        row_in_split[made_of_it] = [position.get(name, NO_ROW) for name in ids]
    for segment, span in held.rows.spans():
        rows = row_in_split[span]
        n_rows = int(np.count_nonzero(rows != NO_ROW))
        if n_rows == len(rows) and segment.origins is None:
            encode_segments(work, model, [(segment, split._part(rows))])
        elif n_rows:
            sides = [EncodingKey.parse(key).modality for key in segment.encodings]
            keys = [modality for modality in sides if modality in split.features]
            work.blocks["reused"] += len(keys) * len(ranges(n_rows, block_rows(n_rows)))
