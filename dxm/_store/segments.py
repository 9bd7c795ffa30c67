"""An index's segments: telling which may hold a row, and writing new ones from the rows of others.

A stored segment is never changed.
"""

import hashlib
import re
import secrets
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from dxm._data.directions import EncodingKey, for_path
from dxm._data.splitting import SPLITS
from dxm._store.arrays import CHUNK_ROWS, LazyRows, StoredArray, rows_per_chunk, write_rows
from dxm._store.at_once import at_once, together
from dxm._store.manifests import IndexManifest, Segment
from dxm._store.row_table import (
    FILE,
    READ_FROM,
    SOURCE,
    SOURCE_ID,
    SUPPORT_WIDTH,
    Encoding,
    RowTable,
    concat,
    row_dimension,
)
from dxm._store.selections import InMemory
from dxm._store.store import Folder, Store
from dxm._store.trees import arrays_in

#: What ``index`` puts before an id or a group's name that is taken.
PREFIX = rf"({'|'.join(SPLITS)})\d+/"
ONE_PREFIX = re.compile(f"^{PREFIX}")
ANY_PREFIXES = re.compile(f"^({PREFIX})+")
HASHES_IN_A_CHUNK = 1 << 20


def as_in_source(name: str) -> str:
    return ONE_PREFIX.sub("", name)


def unnumbered(name: str) -> str:
    """The rows of an image with several captions are a.jpg, a.jpg#2, …."""
    return re.sub(r"#\d+$", "", name)


def hashes(texts: Iterable[str]) -> np.ndarray:
    """Distinct and sorted. A name has the same hash with a prefix as without."""
    return np.unique(_hash_of_each(texts))


def _hash_of_each(texts: Iterable[str]) -> np.ndarray:
    found = (
        zlib.crc32(ANY_PREFIXES.sub("", text).encode(errors="surrogatepass")) for text in texts
    )
    return np.fromiter(found, np.uint32)


def may_be_among(segments: Iterable[Segment], ids: Iterable[str]) -> np.ndarray:
    """For each id, False only if none of the segments has it."""
    held = [one.lookup.read() if one.lookup else hashes(one.ids.read()) for one in segments]
    return np.isin(_hash_of_each(ids), np.concatenate([hashes([]), *held]))


def write_lookup(folder: Folder, name: str, texts: Iterable[str]) -> LazyRows:
    path = f"{folder.path}/{name}.lookup"
    return write_rows(folder.files, path, iter([hashes(texts)]), HASHES_IN_A_CHUNK)


def known_by(segment: Segment) -> list[str]:
    """Its rows' ids, groups, digests, sources and origins."""
    endings = (".digest", ".hash", SOURCE, SOURCE_ID, READ_FROM, FILE)
    columns = [rows for name, rows in segment.columns.items() if name.endswith(endings)]
    arrays = filter(None, [segment.ids, segment.groups, segment.origins, *columns])
    texts = {text for cells in at_once(lambda array: array.read(), arrays) for text in cells}
    return [*texts, segment.origin or ""]


def may_hold(segment: Segment, wanted: np.ndarray) -> bool:
    """False only if it is known by none of the texts that have these ``hashes``."""
    if segment.lookup is None:
        return True
    held = segment.lookup.read()
    places = np.searchsorted(held, wanted).clip(max=len(held) - 1)
    return bool((held[places] == wanted).any())


#: Which bounds what removing one row rewrites.
MOST_ROWS = 1 << 16
#: A segment of fewer rows is one chunk, and as cheap to write again as the smallest.
FEW_ROWS = CHUNK_ROWS
FEWEST_MERGED = 3
#: Where segments differ in their modalities, merging them renumbers one modality's rows.
FEWEST_MERGED_IF_UNLIKE = 8
ARRAY_OF_A_SEGMENT = re.compile(r"(\d+|part-[0-9a-f]{12})(-[0-9a-f]{12})?\.")


@dataclass(frozen=True)
class RowSelection:
    """The rows that a segment is to have, by their positions among some others end to end."""

    sources: Sequence[Segment]
    rows: np.ndarray

    @classmethod
    def of(cls, segment: Segment) -> "RowSelection":
        return cls([segment], np.arange(len(segment.ids)))

    def __len__(self) -> int:
        return len(self.rows)

    def is_all_of(self, segment: Segment) -> bool:
        every_row = np.arange(len(segment.ids))
        return self.sources[0] is segment and np.array_equal(self.rows, every_row)


def with_merged_tail(selections: list[RowSelection]) -> list[RowSelection]:
    """Join the last selections, from the first that is small or no larger than all that follow it.

    As in a binary counter, segments stay few, and a row is copied only when its segment doubles.
    """
    first = len(selections)
    following = 0
    for place in reversed(range(len(selections))):
        size = len(selections[place])
        if selections[place].sources[0].is_scored or size + following > MOST_ROWS:
            break
        if size < FEW_ROWS or size <= following:
            first = place
        following += size
    tail = selections[first:]
    kinds = {frozenset(selection.sources[0].modalities) for selection in tail}
    if len(tail) < (FEWEST_MERGED if len(kinds) == 1 else FEWEST_MERGED_IF_UNLIKE):
        return selections
    sources: list[Segment] = []
    rows = []
    for selection in tail:
        rows.append(sum(map(len, sources)) + selection.rows)
        sources = [*sources, *selection.sources]
    return [*selections[:first], RowSelection(sources, np.concatenate(rows))]


def write_selection(folder: Folder, selection: RowSelection) -> list[Segment]:
    """Store it under new names. Nothing of a row that it leaves out is copied."""
    everything = concat(selection.sources)
    segments = []
    for start in range(0, len(selection), MOST_ROWS):
        rows = selection.rows[start : start + MOST_ROWS]
        # Only the sources that hold these rows have a say in the new segment's columns.
        places = everything.places(rows)
        used, new_places = np.unique(places, return_inverse=True)
        source = concat([selection.sources[place] for place in used])
        rows = rows - everything.starts[places] + source.starts[new_places]
        segments.append(_write_segment(folder, _name_of(source.parts, rows), source.take(rows)))
    return segments


def _name_of(sources: Sequence[Segment], rows: np.ndarray) -> str:
    """The same when a command is run again. No later one has it, since its sources are gone."""
    names = " ".join(segment.name for segment in sources)
    return f"part-{hashlib.sha256(names.encode() + rows.tobytes()).hexdigest()[:12]}"


def new_stem(name: str) -> str:
    """What the names of a new segment's arrays start with. No other writer ever uses it."""
    return f"{name}-{secrets.token_hex(6)}"


def _write_segment(folder: Folder, name: str, rows: RowTable) -> Segment:
    """``rows`` is a view, which is trimmed to the classes and modalities that it still has."""
    assert rows.splits is not None
    labels, splits, marks = together(
        rows.read_labels,
        rows.splits.read,
        lambda: at_once(lambda m: rows.absent_or_filled(m).read(), rows.modalities),
    )
    labels = labels.in_use()
    rows.labels, rows.classes = InMemory(labels.matrix), labels.classes
    absent = dict(zip(rows.modalities, marks, strict=True))
    present = [modality for modality, marks in absent.items() if not marks.all()]
    rows.absent = {m: InMemory(absent[m]) for m in present if absent[m].any()}
    rows.item_keys = {m: rows.item_keys[m] for m in present} if rows.groups else {}
    split, *other_splits = set(splits)
    rows.splits = InMemory(splits) if other_splits else None
    stem = new_stem(name)

    def copy_columns() -> Segment:
        stored = rows.write(folder.files, f"{folder.path}/{stem}")
        segment = Segment(**dict(stored), name=name, split=None if other_splits else split)
        segment.lookup = write_lookup(folder, stem, known_by(segment))
        return segment

    def copy_encoding(key: str) -> Encoding:
        source = rows.encodings[key]
        chunk_rows = min(rows_per_chunk(source.vectors.shape[1]), len(rows))
        copy = declare_encoding(
            folder, stem, key, source.vectors.shape, chunk_rows, bool(source.supports)
        )
        pairs = zip(copy.arrays, source.arrays, strict=True)
        at_once(lambda pair: StoredArray.fill_from(*pair), pairs)
        return copy

    keys = [key for key in rows.encodings if EncodingKey.parse(key).modality in present]
    segment, copies = together(copy_columns, lambda: at_once(copy_encoding, keys))
    segment.encodings.update(zip(keys, copies, strict=True))
    return segment


def declare_encoding(
    folder: Folder, stem: str, key: str, shape: tuple[int, ...], chunk_rows: int, has_supports: bool
) -> Encoding:
    """The empty arrays for vectors of this ``shape``, in the segment whose names have this stem."""
    layouts = {"vectors": (shape, np.float64), "flags": (shape[:1], np.uint8)}
    if has_supports:
        layouts["supports"] = ((shape[0], SUPPORT_WIDTH), np.float64)

    def declare(name: str) -> StoredArray:
        path = f"{stem}.{for_path(key)}.{name}"
        compressed = name != "vectors"  # so that a search can map those
        return folder.array(path, *layouts[name], chunk_rows, compressed, row_dimension(stem))

    return Encoding(**dict(zip(layouts, at_once(declare, layouts), strict=True)))


def delete_unlisted(store: Store[IndexManifest]) -> bool:
    """Delete the arrays of each segment that the manifest doesn't name. False if some must wait."""
    folder, manifest = store.folder, store.manifest
    listed = {
        array.path
        for array in arrays_in([*manifest.segments, *manifest.pending, manifest.withdrawn_names])
    }
    names = filter(ARRAY_OF_A_SEGMENT.match, folder.files.children(folder.path))
    return folder.files.discard(*sorted({(folder / name).path for name in names} - listed))
