"""Raw rows on their way into an index. Nothing that it holds already is read or encoded again."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from dxm._data.directions import EncodingKey
from dxm._data.repeats import item_keys, keys_of_texts
from dxm._encoders.images import Finding
from dxm._index.mutation.committing import INCOMING
from dxm._index.mutation.existing_rows import NO_ROW, ExistingRows
from dxm._index.mutation.matching import UpsertPlan, captions_of
from dxm._index.mutation.recognising import Recognition
from dxm._index.mutation.staging import Staged, identified, stage
from dxm._plugins.stored_encoder import StoredEncoder
from dxm._plugins.stored_model import StoredModel
from dxm._stages.checking import Checked
from dxm._stages.collection import by_modalities, extracted
from dxm._stages.job import Job
from dxm._store.dataset import Split
from dxm._store.documents import digest
from dxm._store.manifests import IndexManifest, Segment
from dxm._store.row_table import FILE, PICTURE, STAMP, TAGS, RowTable
from dxm._store.selections import InMemory
from dxm._store.store import Store


def known_files(store: Store[IndexManifest], files: list[str]) -> dict[str, Finding]:
    """By URL, what the latest look at each of these files showed, and at some others."""
    held = ExistingRows(store, files)
    rows = zip(*map(held.column, (FILE, PICTURE, STAMP, TAGS)), strict=True)
    return {file: Finding(picture, stamp, tags) for file, picture, stamp, tags in rows if stamp}


def for_each_caption(checked: Checked, found: Recognition) -> Checked:
    """What a source without texts says of a picture holds for all of its captions."""
    captions = captions_of(found)
    repeated = checked[np.repeat(np.arange(len(captions)), list(map(len, captions)))]
    return replace(repeated, rows=replace(repeated.rows, ids=[*chain(*captions)]))


def stage_raw(
    work: Job[IndexManifest],
    model: StoredModel,
    encoders: dict[str, StoredEncoder],
    checked: Checked,
    found: Recognition,
    match: UpsertPlan,
) -> Iterator[Staged]:
    """Only the rows that are to enter the index, with content that it lacks, are extracted."""
    new = found.new
    donors = _donors(found, match)

    def parts(wanted: np.ndarray) -> Iterator[tuple[str, Checked, np.ndarray]]:
        """Each has a name, which is the same when the command is run again."""
        for positions, part in by_modalities(checked) if len(wanted) else []:
            chosen = np.flatnonzero(np.isin(positions, wanted))
            if len(chosen):
                rows, part = positions[chosen], part[chosen]
                about = [part.fingerprint, part.facts_fingerprint, part.pictures.get(FILE)]
                yield digest([new.source, *about]), part, rows

    folder = work.store.folder / INCOMING
    for name, part, rows in parts(match.rows[donors[match.rows] == NO_ROW]):
        others = [folder / other for other in folder.files.children(folder.path) if other != name]
        split = identified(
            extracted(folder / name, part, encoders, others), new, rows, match.source
        )
        yield Staged(stage(work, model, split, f"{name}/gallery", new.splits[rows]), rows)
    # These come last, so that their numbers are published only with the change.
    for name, part, rows in parts(np.flatnonzero(donors != NO_ROW)):
        name = digest([name, part.pictures.get(STAMP)])
        bare = replace(part, rows=part.rows.with_items_of([]))
        split = identified(extracted(folder / name, bare, {}), new, rows, match.source)
        work.manifest.segments_begun += 1
        segment = _with_content(split, found.held.rows.take(donors[rows]), part)
        segment.name = str(work.manifest.segments_begun)
        segment.origin = f"{name}/gallery"
        segment.splits = InMemory(new.splits[rows])
        yield Staged([segment], rows)


def _donors(found: Recognition, match: UpsertPlan) -> np.ndarray:
    """For each incoming row that enters, a held row with the same content, or NO_ROW."""
    new = found.new
    donors = np.full(len(new), NO_ROW)
    if not new.has_pictures or not len(found.held):
        return donors
    enters = np.isin(np.arange(len(new)), match.rows)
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
