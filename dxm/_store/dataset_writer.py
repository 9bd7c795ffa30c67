"""Writing a data set from streams of rows."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from dxm._data import texts
from dxm._data.input_rows import InputRows, Pass, PassMaker, passes_here
from dxm._data.labels import Labels, align
from dxm._data.matrices import Matrix
from dxm._data.metadata import normalised
from dxm._data.repeats import Contents, item_keys, keys_of_texts
from dxm._data.splitting import SPLITS
from dxm._data.texts import Texts
from dxm._errors import InputError, warn
from dxm._store.arrays import ENTRY_CHUNK, StoredSparse, write_rows
from dxm._store.dataset import Dataset, open_dataset
from dxm._store.documents import digest
from dxm._store.manifests import DatasetManifest, Identity, Modality, SplitEntry
from dxm._store.metadata_columns import digest_of_cells, write_column
from dxm._store.row_table import row_dimension
from dxm._store.store import Folder, Store
from dxm._store.transaction import Transaction

MODALITY = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
MOST_NAMED = 10


def check_modality(name: Any) -> None:
    if not isinstance(name, str) or not MODALITY.fullmatch(name) or name in ("labels", "ids"):
        raise InputError(
            f"{name!r} can't name a modality. Use a letter, then letters, digits and underscores, "
            "other than 'labels' and 'ids'."
        )


def _require_distinct_folders(modalities: Iterable[str]) -> None:
    seen = {"labels": "labels", "ids": "ids"}
    for name in modalities:
        check_modality(name)
        if (other := seen.setdefault(name.lower(), name)) != name:
            raise InputError(
                f"The modality {name!r} differs from {other!r} only in case, so Windows and macOS "
                "would keep both in one folder. Give it another name."
            )


def write_dataset(
    output: Transaction,
    splits: dict[str, InputRows],
    *,
    split_was_given: bool = False,
    make_passes: PassMaker = passes_here,
    **fields: Any,
) -> Dataset:
    """Write a data set, or keep the one that is there if it has the same content.

    Each modality of a split is read once. Either all splits have groups, or none.
    """
    store = output.new(DatasetManifest, **fields)
    fill(store, splits, split_was_given=split_was_given, make_passes=make_passes)
    identity = Identity(data_fingerprint=store.manifest.fingerprint)
    if output.existing and not output.overwrite:
        existing = output.expect(DatasetManifest, identity)
        if existing.complete:
            return open_dataset(output.files.url)
    store.manifest.identity = identity
    store.manifest.complete = True
    output.publish(store)
    return open_dataset(output.files.url)


def fill(
    store: Store[DatasetManifest],
    splits: dict[str, InputRows],
    *,
    split_was_given: bool = False,
    make_passes: PassMaker = passes_here,
) -> None:
    """Write the splits' arrays, and describe them in the manifest."""
    names = [name for name in SPLITS if name in splits]
    _require_distinct_folders(modality for name in names for modality in splits[name].features)
    aligned = align([splits[name].labels for name in names])
    written = {
        name: _SplitWriter(store.folder, name, splits[name], labels, split_was_given)
        for name, labels in zip(names, aligned, strict=True)
    }
    manifest = store.manifest
    features = iter(make_passes([one for writer in written.values() for one in writer.passes()]))
    manifest.splits = {name: writer.write(features) for name, writer in written.items()}
    manifest.classes = aligned[0].classes
    manifest.multilabel = any(labels.multilabel for labels in aligned)
    manifest.modalities = _modalities(manifest.splits)
    hashes = {name: dict(sorted(writer.hashes.items())) for name, writer in written.items()}
    manifest.fingerprint = digest([manifest.classes, hashes])
    for name, labels in zip(names, aligned, strict=True):
        _warn_of_absent_classes(name, labels)
    if split_was_given:
        _warn_of_repeats(written)
        if {"test", "train"} <= set(written):
            manifest.leaked_rows = int(_repeats(written["test"], written["train"]).sum())


@dataclass(frozen=True)
class _Place:
    """Where a split's arrays go. It holds no rows, so it is small in a task."""

    folder: Folder
    split: str
    n_rows: int

    @property
    def path(self) -> str:
        return f"{self.folder.path}/{self.split}"

    def array(self, key: str, blocks: Iterable[Matrix]) -> Any:
        path, dimension = f"{self.path}.{key}", row_dimension(self.path)
        array = write_rows(self.folder.files, path, iter(blocks), row_dimension=dimension)
        if len(array) != self.n_rows:
            raise InputError(
                f"{self.split}/{key} has {len(array)} rows, but {self.n_rows} are expected."
            )
        return array

    def matrix(
        self, key: str, is_watched: bool, read: Callable[[], Iterable[Matrix]]
    ) -> tuple[Any, str, Contents | None]:
        """The array, a hash of its values whatever their type and layout, and its rows' keys."""
        streams = [hashlib.sha256() for _ in range(3)]
        contents = Contents() if is_watched else None
        width = None

        def passing() -> Iterator[Matrix]:
            nonlocal width
            for block in contents.watch(read()) if contents else read():
                if width not in (None, block.shape[1]):
                    raise InputError(
                        f"{key} has {width} features in some rows of {self.split}, and "
                        f"{block.shape[1]} in others."
                    )
                width = block.shape[1]
                rows = sparse.csr_array(block)
                parts = (np.diff(rows.indptr), rows.indices, rows.data)
                for stream, part, dtype in zip(streams, parts, ("<i4", "<i4", "<f8"), strict=True):
                    stream.update(part.astype(dtype).tobytes())
                yield block

        array = self.array(key, passing())
        return array, digest([width, *(stream.hexdigest() for stream in streams)]), contents


class _SplitWriter:
    def __init__(
        self, folder: Folder, name: str, source: InputRows, labels: Labels, is_compared: bool
    ) -> None:
        self._place = _Place(folder, name, len(labels))
        self._source = source
        self._ids = source.ids_or_positions()
        self._labels = labels
        self.groups = None if source.groups is None else texts.as_texts(source.groups)
        # Rows' keys serve only to compare splits, and to tell a group's items apart.
        self._is_watched = is_compared or self.groups is not None
        self.contents: dict[str, Contents] = {}
        self.absent = {modality: rows for modality, rows in source.absent.items() if rows.any()}
        self.hashes: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._labels)

    def passes(self) -> list[Pass]:
        """Those that write the features, one for each modality."""
        self._check_ids()
        return [
            (partial(self._place.matrix, m, self._is_watched), partial(self._source.blocks, m))
            for m in self._source.features
        ]

    def write(self, written: Iterator[tuple[Any, str, Contents | None]]) -> SplitEntry:
        """All else. It takes the results of its passes from ``written``."""
        source, place = self._source, self._place
        self.hashes["ids"] = _digest_of_texts(self._ids)
        features = {}
        for modality in source.features:
            features[modality], self.hashes[modality], contents = next(written)
            if contents:
                self.contents[modality] = contents
        labels, self.hashes["labels"], _ = place.matrix("labels", False, self._label_blocks)
        entry = SplitEntry(
            features=features,
            labels=labels,
            ids=self._place.array("ids", _blocks_of(self._ids)),
            unlabelled=int((self._labels.counts == 0).sum()),
        )
        for key, read in source.columns.items():
            entry.columns[key] = self._place.array(key, read(np.arange(len(self))))
        for modality, marks in self.absent.items():
            entry.absent[modality] = self._place.array(f"{modality}.absent", [marks])
            self.hashes[f"rows without {modality}"] = digest(np.flatnonzero(marks).tolist())
        if self.groups is not None:
            self._add_groups(entry, self.groups)
        if source.metadata is not None and source.metadata.num_columns:
            rows = np.arange(len(self)) if source.metadata_rows is None else source.metadata_rows
            table = normalised(source.metadata)
            for number, name in enumerate(table.column_names):
                where = (place.folder.files, f"{place.path}.metadata-{number}")
                column = write_column(*where, name, table[name], rows, row_dimension(place.path))
                entry.metadata.append(column)
            self.hashes["row metadata"] = digest_of_cells(table, rows)
        return entry

    def _check_ids(self) -> None:
        if not len(self):
            raise InputError(f"The {self._place.split} split has no rows.")
        if texts.has_repeats(self._ids):
            repeated, times = texts.commonest(texts.as_texts(self._ids))
            raise InputError(
                f"The id {repeated!r} occurs {times} times in {self._place.split}. Ids must be "
                "unique."
            )

    def _label_blocks(self) -> Iterator[Matrix]:
        for start in range(0, len(self), ENTRY_CHUNK):
            yield self._labels.matrix[start : start + ENTRY_CHUNK]

    def _add_groups(self, entry: SplitEntry, groups: pa.Array) -> None:
        entry.groups = self._place.array("row-groups", _blocks_of(groups))
        entry.n_groups = len(groups.unique())
        if entry.n_groups < len(self):
            numbers = texts.codes(groups).tobytes()
            self.hashes["row groups"] = hashlib.sha256(numbers).hexdigest()[:32]
        names = np.concatenate([keys_of_texts(block) for block in _blocks_of(groups)])
        for modality, contents in self.contents.items():
            keys = item_keys(names, contents.keys)
            entry.item_keys[modality] = self._place.array(f"{modality}.items", [keys])


def _blocks_of(column: Texts) -> Iterator[np.ndarray]:
    return (part.to_numpy(zero_copy_only=False) for part in texts.slices(column))


def _digest_of_texts(column: Texts) -> str:
    """What ``digest`` gives for the list, without building it."""
    content = hashlib.sha256()
    separator = "["
    for block in _blocks_of(column):
        content.update((separator + json.dumps(block.tolist())[1:-1]).encode())
        separator = ", "
    content.update(b"]")
    return content.hexdigest()[:32]


def _modalities(splits: dict[str, SplitEntry]) -> dict[str, Modality]:
    modalities: dict[str, Modality] = {}
    for name, entry in splits.items():
        for modality, array in entry.features.items():
            layout = Modality(features=array.shape[1], sparse=isinstance(array, StoredSparse))
            width = modalities.setdefault(modality, layout).features
            if width != layout.features:
                raise InputError(
                    f"{modality} has {layout.features} features in {name}, but {width} "
                    f"in {next(iter(splits))}."
                )
    return modalities


def _warn_of_absent_classes(split: str, labels: Labels) -> None:
    absent = [str(labels.classes[place]) for place in np.flatnonzero(labels.sizes == 0)]
    if absent and labels.matrix.nnz:
        listed = ", ".join(absent[:MOST_NAMED]) + (", …" if len(absent) > MOST_NAMED else "")
        total = len(labels.classes)
        warn(f"{split} has no sample of {len(absent)} of the {total} classes: {listed}.")


def _warn_of_repeats(splits: dict[str, _SplitWriter]) -> None:
    """Training rows are often part of the gallery, but queries should be new."""
    pairs = [("test", "train"), ("test", "val"), ("test", "gallery"), ("val", "train")]
    for held_out, seen in pairs:
        if held_out in splits and seen in splits:
            count = np.count_nonzero(_repeats(splits[held_out], splits[seen]))
            if count:
                warn(
                    f"{count} of the {len(splits[held_out])} {held_out} rows repeat the features "
                    f"or the group of a row in {seen}, which flatters their scores. --resplit "
                    "makes a split that keeps each group on one side."
                )


def _repeats(held_out: _SplitWriter, seen: _SplitWriter) -> np.ndarray:
    """A row repeats if it equals another in a modality that identifies it, or in all of them."""
    repeats = np.zeros(len(held_out), bool)
    shared = [modality for modality in held_out.contents if modality in seen.contents]
    for modality in shared:
        keys = held_out.contents[modality].keys
        if held_out.contents[modality].identifies:
            repeats |= (keys != 0) & np.isin(keys, seen.contents[modality].keys)
    if len(shared) > 1:
        ours, theirs = (sum(s.contents[m].keys for m in shared) for s in (held_out, seen))
        equal = (ours != 0) & np.isin(ours, theirs)
        for modality in held_out.absent.keys() & shared:
            equal &= ~held_out.absent[modality]
        repeats |= equal
    if held_out.groups is not None and seen.groups is not None:
        repeats |= pc.is_in(held_out.groups, seen.groups).to_numpy(zero_copy_only=False)
    return repeats
