"""Encoding a collection's new rows into pending segments, which searches don't see yet."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dxm._data.directions import EncodingKey
from dxm._errors import warn
from dxm._index.mutation.held import NO_ROW, Held
from dxm._index.mutation.incoming import Incoming
from dxm._plugins.stored_model import StoredModel
from dxm._runtime.rows import block_rows, even_parts, ranges
from dxm._stages.encoding import count_flags, encode_segments, plan_segment, vector_widths
from dxm._stages.job import Job
from dxm._store.arrays import write_rows
from dxm._store.dataset import Split
from dxm._store.manifests import IndexManifest, Segment
from dxm._store.row_table import READ_FROM, SOURCE, SOURCE_ID, concat
from dxm._store.segments import rewriting
from dxm._store.segments.lookup import known_by, write_lookup
from dxm._store.selections import Filled, InMemory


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


def identified(split: Split, new: Incoming, rows: np.ndarray, source: str) -> Split:
    """A split of these incoming ``rows``, with the columns by which the index will know them."""
    columns = dict(split._entry.columns)
    columns[SOURCE] = Filled((len(rows),), source)
    if source.partition("#")[0] != new.source:
        columns[READ_FROM] = Filled((len(rows),), new.source)
    columns[SOURCE_ID] = InMemory(new.ids[rows])
    for name, contents in new.contents.items():
        columns.setdefault(name, InMemory(contents[rows]))
    return Split(split._name, split._classes, split._entry.model_copy(update={"columns": columns}))


def stage(
    work: Job[IndexManifest],
    model: StoredModel,
    split: Split,
    origin: str,
    split_names: np.ndarray | None = None,
) -> list[Segment]:
    """Encode a split, or take up the pending segments in which that was begun."""
    # Segments of one length have blocks of one length, which many workers finish together.
    parts = [split._part(rows) for rows in even_parts(np.arange(len(split)), rewriting.MOST_ROWS)]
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
    rewriting.delete_unlisted(work.store)
    # A number is published with the plan, before any block, so a stop can't change the rows' ids.
    first = manifest.segments_begun + 1
    manifest.segments_begun += len(parts)
    segments = []
    for number, part in enumerate(parts, first):
        stem = rewriting.new_stem(str(number))
        segment = plan_segment(folder, stem, part, widths)
        segment.name = str(number)
        segment.origin = origin
        segment.lookup = write_lookup(folder, stem, known_by(segment))
        segments.append(segment)
    if split_names is not None:
        for segment, span in concat(segments).spans():
            path = f"{folder.path}/{rewriting.new_stem(segment.name)}.splits"
            segment.splits = write_rows(folder.files, path, iter([split_names[span]]))
    others = [segment for segment in manifest.pending if segment.origin != origin]
    manifest.pending = others + segments
    work.publish()
    return segments


def mend(
    work: Job[IndexManifest], model: StoredModel, held: Held, split: Split, origin: str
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
            keys = [
                key
                for key in segment.encodings
                if EncodingKey.parse(key).modality in split.features
            ]
            work.blocks["reused"] += len(keys) * len(ranges(n_rows, block_rows(n_rows)))
