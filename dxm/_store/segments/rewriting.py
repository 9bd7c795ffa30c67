"""New segments from the rows of others. A stored segment is never changed."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dxm._store.arrays import CHUNK_ROWS, LazyRows, StoredArray, rows_per_chunk, write_rows
from dxm._store.manifests import Encoding, IndexManifest, Segment
from dxm._store.row_facts import write_metadata
from dxm._store.segments.lookup import known_by, write_lookup
from dxm._store.segments.rows import SegmentRows
from dxm._store.store import Folder, Store
from dxm._store.trees import arrays_in

#: Which bounds what removing one row rewrites.
MOST_ROWS = 1 << 16
#: A segment of fewer rows is one chunk, and as cheap to write again as the smallest.
FEW_ROWS = CHUNK_ROWS
COPIED_TOGETHER = 4 * CHUNK_ROWS
FEWEST_MERGED = 3
#: Where segments differ in their modalities, merging them renumbers one modality's rows.
FEWEST_MERGED_IF_UNLIKE = 8
ARRAY_OF_A_SEGMENT = re.compile(r"(\d+|part-[0-9a-f]{12})(-[0-9a-f]{12})?\.")


@dataclass(frozen=True)
class Excerpt:
    """The rows that a segment is to have, by their positions among some others end to end."""

    sources: Sequence[Segment]
    rows: np.ndarray

    @classmethod
    def of(cls, segment: Segment) -> "Excerpt":
        return cls([segment], np.arange(len(segment.ids)))

    def __len__(self) -> int:
        return len(self.rows)

    def is_all_of(self, segment: Segment) -> bool:
        every_row = np.arange(len(segment.ids))
        return self.sources[0] is segment and np.array_equal(self.rows, every_row)


def with_merged_tail(excerpts: list[Excerpt]) -> list[Excerpt]:
    """Join the last excerpts, from the first that is small or no larger than all that follow it.

    As in a binary counter, segments stay few, and a row is copied only when its segment doubles.
    """
    first = len(excerpts)
    following = 0
    for place in reversed(range(len(excerpts))):
        size = len(excerpts[place])
        if excerpts[place].sources[0].is_scored or size + following > MOST_ROWS:
            break
        if size < FEW_ROWS or size <= following:
            first = place
        following += size
    tail = excerpts[first:]
    kinds = {frozenset(excerpt.sources[0].modalities) for excerpt in tail}
    if len(tail) < (FEWEST_MERGED if len(kinds) == 1 else FEWEST_MERGED_IF_UNLIKE):
        return excerpts
    sources: list[Segment] = []
    rows = []
    for excerpt in tail:
        rows.append(len(SegmentRows(sources)) + excerpt.rows)
        sources = [*sources, *excerpt.sources]
    return [*excerpts[:first], Excerpt(sources, np.concatenate(rows))]


def write_excerpt(folder: Folder, excerpt: Excerpt) -> list[Segment]:
    """Store it under new names. Nothing of a row that it leaves out is copied."""
    everything = SegmentRows(excerpt.sources)
    pieces = (
        excerpt.rows[start : start + MOST_ROWS] for start in range(0, len(excerpt), MOST_ROWS)
    )
    return [_write_segment(folder, *everything.narrowed(rows)) for rows in pieces]


def _name_of(source: SegmentRows, rows: np.ndarray) -> str:
    """The same when a command is run again. No later one has it, since its sources are gone."""
    names = " ".join(segment.name for segment in source.segments)
    return f"part-{hashlib.sha256(names.encode() + rows.tobytes()).hexdigest()[:12]}"


def new_stem(name: str) -> str:
    """What the names of a new segment's arrays start with. No other writer ever uses it."""
    return f"{name}-{secrets.token_hex(6)}"


def _write_segment(folder: Folder, source: SegmentRows, rows: np.ndarray) -> Segment:
    name = _name_of(source, rows)
    stem = new_stem(name)
    starts = range(0, len(rows), COPIED_TOGETHER)

    def copy(key: str, array: LazyRows | np.ndarray) -> StoredArray:
        blocks = (array[rows[start : start + COPIED_TOGETHER]] for start in starts)
        stored = write_rows(folder.files, f"{folder.path}/{stem}.{key}", blocks)
        assert isinstance(stored, StoredArray)
        return stored

    def copy_vectors(key: str, array: LazyRows) -> StoredArray:
        """Uncompressed, so that a search can map them."""
        shape = (len(rows), array.shape[1])
        chunk_rows = min(rows_per_chunk(shape[1]), len(rows))
        stored = folder.array(f"{stem}.{key}", shape, np.float64, chunk_rows, compressed=False)
        for start in starts:
            stored.write(start, array[rows[start : start + COPIED_TOGETHER]])
        return stored

    labels = source.labels(rows)
    table = source.metadata(rows)
    metadata, _ = write_metadata(folder, stem, table, np.arange(len(rows)))
    columns = dict.fromkeys(key for segment in source.segments for key in segment.columns)
    segment = Segment(
        name=name,
        ids=copy("ids", source.ids()),
        classes=labels.classes,
        labels=write_rows(folder.files, f"{folder.path}/{stem}.labels", iter([labels.matrix])),
        metadata=metadata,
        columns={key: copy(key, source.column(key)) for key in columns},
        origins=copy("origins", source.origins()),
        encodings={},
    )
    splits = source.splits().read()
    if len(set(splits[rows])) == 1:
        segment.split = splits[rows[0]]
    else:
        segment.splits = copy("splits", splits)

    absent = {modality: source.absent(modality).read() for modality in source.modalities}
    present = [modality for modality, marks in absent.items() if not marks[rows].all()]
    segment.absent = {m: copy(f"{m}.absent", absent[m]) for m in present if absent[m][rows].any()}
    for key in source.encodings:
        if key.partition("->")[0] in present:
            path = key.replace("->", "-to-")
            segment.encodings[key] = Encoding(
                vectors=copy_vectors(f"{path}.vectors", source.vectors(key)),
                flags=copy(f"{path}.flags", source.flags(key)),
            )
            if supports := source.supports(key):
                segment.encodings[key].supports = copy(f"{path}.supports", supports)
    if any(one.groups for one in source.segments):
        segment.groups = copy("row-groups", source.groups())
        segment.item_keys = {m: copy(f"{m}.items", source.item_keys(m)) for m in present}
    segment.lookup = write_lookup(folder, stem, known_by(segment))
    return segment


def delete_unlisted(store: Store[IndexManifest]) -> None:
    """Delete the arrays of every segment that the manifest doesn't name."""
    folder, manifest = store.folder, store.manifest
    listed = {array.path for array in arrays_in([*manifest.segments, *manifest.pending])}
    names = filter(ARRAY_OF_A_SEGMENT.match, folder.files.children(folder.path))
    folder.files.delete(*sorted({(folder / name).path for name in names} - listed))
