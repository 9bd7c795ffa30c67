"""Writing a data set from streams of rows."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from dxm._data.labels import Labels, align
from dxm._data.matrices import Matrix
from dxm._errors import InputError, warn
from dxm._store.arrays import StoredSparse, write_rows
from dxm._store.dataset import SPLITS, Dataset
from dxm._store.documents import digest
from dxm._store.manifests import DatasetManifest, Identity, Modality, SplitEntry
from dxm._store.output import Output
from dxm._store.store import Folder, Store

MODALITY = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


@dataclass
class SplitSource:
    """One split on its way in. Each modality's blocks are read once, in order."""

    features: dict[str, Iterable[Matrix]]
    labels: Labels
    ids: Sequence[str]
    #: Strings about each row, such as "image.preview" and "image.digest".
    columns: dict[str, Iterable[np.ndarray]] = field(default_factory=dict)


def check_modality(name: Any) -> None:
    if not isinstance(name, str) or not MODALITY.fullmatch(name) or name in ("labels", "ids"):
        raise InputError(
            f"{name!r} can't name a modality. Use a letter, then letters, digits and underscores, "
            "other than 'labels' and 'ids'."
        )


def write_dataset(
    output: Output, splits: dict[str, SplitSource], *, synthetic: bool = False, **notes: Any
) -> Dataset:
    """Write a data set, or keep the one that is there if it has the same content."""
    store = output.new(DatasetManifest, synthetic=synthetic, **notes)
    fill(store, splits)
    identity = Identity(data_fingerprint=store.manifest.fingerprint)
    if output.existing and not output.overwrite:
        existing = output.expect(DatasetManifest, identity)
        if existing.complete:
            return Dataset(existing)
    store.manifest.identity = identity
    store.manifest.complete = True
    output.publish(store)
    return Dataset(store)


def fill(store: Store[DatasetManifest], splits: dict[str, SplitSource]) -> None:
    """Write the splits' arrays, and describe them in the manifest."""
    names = [name for name in SPLITS if name in splits]
    labels = dict(zip(names, align([splits[name].labels for name in names]), strict=True))
    classes = labels[names[0]].classes
    entries, hashes = {}, {}
    for name in names:
        entries[name], hashes[name] = _write_split(store.folder, name, splits[name], labels[name])
    modalities: dict[str, Modality] = {}
    for name, entry in entries.items():
        for modality, array in entry.features.items():
            layout = Modality(features=array.shape[1], sparse=isinstance(array, StoredSparse))
            width = modalities.setdefault(modality, layout).features
            if width != array.shape[1]:
                raise InputError(
                    f"{modality} has {array.shape[1]} features in {name}, but {width} "
                    f"in {names[0]}."
                )
    for name in names:
        absent = [str(c) for c, size in zip(classes, labels[name].sizes, strict=True) if not size]
        if absent and labels[name].matrix.nnz:
            listed = ", ".join(absent[:10]) + (", …" if len(absent) > 10 else "")
            warn(f"{name} has no sample of {len(absent)} of the {len(classes)} classes: {listed}.")
    manifest = store.manifest
    manifest.classes = classes
    manifest.multilabel = any(part.multilabel for part in labels.values())
    manifest.modalities = modalities
    manifest.splits = entries
    manifest.fingerprint = digest([classes, hashes])


def _write_split(
    folder: Folder, name: str, source: SplitSource, labels: Labels
) -> tuple[SplitEntry, dict[str, str]]:
    if not len(source.ids):
        raise InputError(f"The {name} split has no rows.")
    repeated, times = Counter(source.ids).most_common(1)[0]
    if times > 1:
        raise InputError(f"The id {repeated!r} occurs {times} times in {name}. Ids must be unique.")
    hashes = {"ids": digest(list(source.ids))}

    def write(key: str, blocks: Iterable[Matrix]) -> Any:
        array = write_rows(folder.files, f"{folder.path}/{name}.{key}", iter(blocks))
        if len(array) != len(source.ids):
            raise InputError(
                f"{name}/{key} has {len(array)} rows, but {len(source.ids)} are expected."
            )
        return array

    features = {}
    for modality, blocks in source.features.items():
        check_modality(modality)
        features[modality] = write(modality, _hashing(blocks, hashes, modality))
    entry = SplitEntry(
        features=features,
        labels=write("labels", _hashing([labels.matrix], hashes, "labels")),
        ids=write("ids", [np.array(source.ids, object)]),
        unlabelled=int((labels.counts == 0).sum()),
        columns={key: write(key, blocks) for key, blocks in source.columns.items()},
    )
    return entry, dict(sorted(hashes.items()))


def _hashing(blocks: Iterable[Matrix], hashes: dict[str, str], key: str) -> Iterator[Matrix]:
    """Pass blocks on, and hash their values whatever their type, layout and size."""
    streams = [hashlib.sha256() for _ in range(3)]
    for block in blocks:
        rows = sparse.csr_array(block)
        parts = (np.diff(rows.indptr), rows.indices, rows.data)
        for stream, part, dtype in zip(streams, parts, ("<i4", "<i4", "<f8"), strict=True):
            stream.update(part.astype(dtype).tobytes())
        hashes[key] = digest([block.shape[1], *(stream.hexdigest() for stream in streams)])
        yield block
