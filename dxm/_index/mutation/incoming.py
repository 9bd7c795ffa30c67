"""What tells the rows of a collection apart, whether it is a data set or raw items."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from scipy import sparse

from dxm._data import labels, metadata, texts
from dxm._data.groups import first_rows
from dxm._data.labels import Labels
from dxm._data.repeats import Contents
from dxm._io.layouts.raw.plan import ItemPlan
from dxm._runtime.rows import Slice, cut, ranges
from dxm._runtime.tasks import map_tasks
from dxm._stages.checking import Checked
from dxm._stages.encoding import modalities_in
from dxm._store.arrays import rows_per_chunk
from dxm._store.dataset import Dataset, Split
from dxm._store.manifests import DatasetManifest
from dxm._store.resplitting import positions
from dxm._store.row_table import FILE, PICTURE, STAMP

#: Whether the source gives ids in a column, or they are pictures' names or rows' positions.
Naming = Literal["column", "file", "position"]
POSITION = re.compile(r"((train|val|test|gallery)[-/])*(?P<number>\d+)")


@dataclass(frozen=True)
class IncomingRows:
    """The rows that a command offers to an index. Each array has one entry for each row."""

    #: The URL of the table or folder that they were read from.
    source: str
    naming: Naming
    ids: np.ndarray
    #: By the name of the column that stores it, a digest of one modality's content. It is empty
    #: where a row lacks that modality.
    contents: dict[str, np.ndarray]
    #: Those of ``contents`` that hold so much that equal ones are no coincidence.
    identifying: list[str]
    splits: np.ndarray
    #: The URL of each picture's file, or None if they have none.
    files: np.ndarray | None
    # A correction changes only what its source states. These are None or False where it doesn't.
    labels: Labels | None
    metadata: pa.Table | None
    groups: np.ndarray | None
    states_splits: bool
    #: True for a row that also stands in another of these splits, and is indexed from there.
    repeated: np.ndarray

    # Only a data set has these.
    #: Its fingerprint.
    dataset: str | None = None
    #: The splits that the rows are, end to end.
    parts: Mapping[str, Split] = field(default_factory=dict)
    #: Whether each of its splits has its own ids, which those of another may equal.
    ids_by_split: bool = False
    #: The splits that the command leaves out.
    other_splits: frozenset[str] = frozenset()

    # Only raw items have these.
    #: Of the ``files``, which were looked at just now.
    stamps: np.ndarray | None = None
    #: Whether these are all of the source's rows, so that the index is to follow them.
    is_whole: bool = False
    #: The ids and URLs of the source's rows that the command passes over.
    unread: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def has_pictures(self) -> bool:
        return PICTURE in self.contents

    def by_split(self, rows: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each part that has some of these rows: its name, those rows, and their places in it."""
        for name in self.parts:
            is_inside = self.splits == name
            if len(own := rows[is_inside[rows]]):
                yield name, own, own - is_inside.argmax()


def incoming_raw(checked: Checked, plan: ItemPlan, is_whole: bool) -> IncomingRows:
    rows = checked.rows
    contents = {f"{m}.digest": np.array(digests, object) for m, digests in checked.digests.items()}
    pictures = {name: np.array(cells, object) for name, cells in checked.pictures.items()}
    naming: Naming = "file" if PICTURE in contents else "position"
    has_label_column = "labels" in plan.taken and not plan.labelled_by_folder
    return IncomingRows(
        source=plan.source,
        naming="column" if plan.has_own_ids else naming,
        ids=np.array(checked.ids, object),
        contents=contents,
        identifying=[PICTURE] if PICTURE in contents else list(contents),
        splits=checked.split_names(),
        files=pictures.get(FILE),
        repeated=np.zeros(len(rows), bool),
        labels=rows.labels if rows.labels.classes or has_label_column else None,
        metadata=_stated_metadata(checked, plan),
        groups=None if rows.groups is None else np.array(checked.group_names(), object),
        states_splits=rows.splits is not None,
        stamps=pictures.get(STAMP),
        is_whole=is_whole,
        unread=checked.unread,
    )


def _stated_metadata(checked: Checked, plan: ItemPlan) -> pa.Table | None:
    """A picture's tags fill the gaps in these columns, but state no others."""
    given, filled = checked.rows.metadata, checked.metadata
    columns = dict.fromkeys(plan.stated, pa.nulls(len(checked.rows)))
    for name in [*columns, *([] if given is None else given.column_names)]:
        if filled is not None and name in filled.column_names:
            columns[name] = filled[name]
    return metadata.typed(pa.table(columns)) if columns else None


def incoming_dataset(
    data: Dataset, names: Sequence[str], modalities: Sequence[str]
) -> IncomingRows:
    """The rows of these splits, end to end."""
    manifest = data._store.manifest
    splits = [data[name] for name in names]
    lengths = [len(split) for split in splits]
    taken = manifest.taken or {}
    roles = {target.rpartition("/")[2] for target in taken}
    ids = np.concatenate([split.ids for split in splits])
    contents, identifying = _contents(splits, modalities)
    tables = [split._entry.read_metadata() for split in splits]
    has_labels = bool(data.classes) or "labels" in roles
    return IncomingRows(
        source=manifest.source or data._store.files.url,
        naming=_naming(manifest, ids, contents),
        ids=ids,
        contents=contents,
        identifying=identifying,
        splits=np.repeat(np.array(names, object), lengths),
        files=_column(splits, FILE),
        dataset=data._fingerprint,
        parts=dict(zip(names, splits, strict=True)),
        ids_by_split=texts.has_repeats([one for split in data.values() for one in split.ids]),
        other_splits=frozenset(data) - set(names),
        repeated=_repeated(data, names, contents),
        labels=labels.join([split._labels for split in splits]) if has_labels else None,
        metadata=metadata.join(tables, lengths),
        groups=np.concatenate([split.groups for split in splits]) if "group" in roles else None,
        states_splits="split" in roles or any("/" in target for target in taken),
    )


def _repeated(
    data: Dataset, names: Sequence[str], contents: Mapping[str, np.ndarray]
) -> np.ndarray:
    """Of the rows that are one, the one with most modalities is indexed, and else the original."""
    n_modalities = np.sum([digests != "" for digests in contents.values()], axis=0)
    repeated = np.zeros(len(n_modalities), bool)
    if len(names) > 1:
        stored = data._selection or positions(data._store.manifest.splits)
        rows = np.concatenate([stored[name] for name in names])
        originals = data._links.originals[rows]
        preferred = np.lexsort((originals != rows, -n_modalities))
        repeated[:] = True
        repeated[preferred[first_rows(originals[preferred])]] = False
    return repeated


def _naming(manifest: DatasetManifest, ids: np.ndarray, contents: Mapping[str, Any]) -> Naming:
    has_own_ids = manifest.has_own_ids
    if has_own_ids is None and manifest.encoders:
        has_own_ids = "ids" in (manifest.taken or {})
    elif has_own_ids is None:
        n_rows = sum(map(len, manifest.splits.values())) + (manifest.dropped_rows or 0)
        positions = map(POSITION.fullmatch, ids)
        has_own_ids = not all(found and int(found["number"]) < n_rows for found in positions)
    if has_own_ids:
        return "column"
    return "file" if PICTURE in contents else "position"


def _column(splits: Sequence[Split], name: str) -> np.ndarray | None:
    if not all(name in split._entry.columns for split in splits):
        return None
    return np.concatenate([split._entry.columns[name].read() for split in splits])


def _contents(
    splits: Sequence[Split], modalities: Sequence[str]
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The digests of the raw items where a data set has them, and else hashes of the features."""
    contents = {}
    identifying = []
    for modality in modalities:
        if (digests := _column(splits, f"{modality}.digest")) is not None:
            contents[f"{modality}.digest"] = digests
            identifying.append(f"{modality}.digest")
        elif any(modality in modalities_in(split) for split in splits):
            contents[f"{modality}.hash"], identifies = _hashes(splits, modality)
            if identifies:
                identifying.append(f"{modality}.hash")
    return contents, [PICTURE] if PICTURE in contents else identifying


def _hashes(splits: Sequence[Split], modality: str) -> tuple[np.ndarray, bool]:
    tasks = []
    present = []
    for split in splits:
        if modality not in split.features:
            present.append(np.zeros(len(split), bool))
            continue
        rows = split.features[modality]
        present.append(~split.absent[modality])
        for start, stop in ranges(len(split), rows_per_chunk(rows.shape[1])):
            keep = np.flatnonzero(present[-1][start:stop])
            tasks.append((cut(rows, start, stop, modality, keep),))
    seen = Contents()
    for part in map_tasks(f"hash-{modality}", _hash_block, tasks, quiet=True):
        seen.extend(part)
    hashes = np.full(sum(map(len, splits)), "", object)
    hashes[np.concatenate(present)] = [f"{key:016x}" for key in seen.keys.view(np.uint64).tolist()]
    return hashes, seen.identifies


def _hash_block(rows: Slice) -> Contents:
    # One layout, since the same table may import as dense once and as sparse when it has grown.
    block = sparse.csr_array(rows.read())
    block.eliminate_zeros()
    seen = Contents()
    seen.add(block)
    return seen
