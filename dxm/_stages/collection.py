"""A collection that a stored model is applied to: a data set, or raw items for its encoders."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dxm._data import metadata, texts
from dxm._data.input_rows import InputRows
from dxm._data.labels import Labels
from dxm._errors import InputError
from dxm._io.layouts.raw.plan import ItemPlan
from dxm._io.layouts.raw.sidecars import FOLDER
from dxm._plugins.stored_encoder import StoredEncoder
from dxm._stages.checking import Checked
from dxm._stages.encoding import usable_modalities
from dxm._stages.extraction import encode_parts
from dxm._stages.job import begin_job
from dxm._store.dataset import Dataset, Split
from dxm._store.files import Location, local_path
from dxm._store.manifests import DatasetManifest, Identity, ModelManifest
from dxm._store.store import Folder, Store
from dxm._store.transaction import inner_transaction


def raw_path(collection: Location | Dataset) -> Path | None:
    """The path of a raw collection, or None for a data set."""
    if isinstance(collection, Dataset):
        return None
    path = local_path(collection)
    return path if path.exists() and not (path / "zarr.json").exists() else None


def part_of(
    rows: InputRows,
    plan: ItemPlan,
    split: str | None,
    classes: Container[str],
    always: bool = False,
) -> InputRows:
    """The rows of a split. Folders are labels if one is among the ``classes``, or ``always``."""
    if split:
        splits = np.array(texts.as_list(rows.splits))
        if split not in splits.tolist():
            raise InputError(f"The collection has no split {split!r}.")
        rows = rows.take(np.flatnonzero(splits == split))
    labels = rows.labels
    if plan.has_one_folder and not labels.classes:
        table = rows.own_metadata()
        assert table is not None
        names = table[FOLDER].to_pylist()
        labels = Labels.from_sets([{str(name)} if name else set() for name in names])
    elif not plan.labelled_by_folder or always:
        return rows
    # An archive's folders are mostly years and places.
    is_known = any(name in classes for name in labels.classes)
    return replace(rows, labels=labels if is_known else Labels.none(len(rows)))


def by_modalities(checked: Checked) -> list[tuple[np.ndarray, Checked]]:
    """The rows in parts that each have the same modalities, with their positions in the whole.

    An image without a caption can still be found, but has no text to be found by.
    """
    captioned = ~checked.rows.lacking("text")
    if captioned.all():
        return [(np.arange(len(captioned)), checked)]
    with_text, without = np.flatnonzero(captioned), np.flatnonzero(~captioned)
    parts = [(with_text, checked[with_text])]
    if "image" in checked.digests:
        parts.append((without, checked[without].with_only(["image"])))
    return [(rows, part) for rows, part in parts if len(rows)]


def usable_splits(model: Store[ModelManifest], data: Dataset, split: str | None) -> list[str]:
    names = [split] if split else list(data)
    files = data._store.files
    for name in names:
        usable_modalities(model.manifest, data[name], str(files))
    for modality, theirs in data._store.manifest.encoders.items():
        ours = model.manifest.encoders.get(modality)
        if ours and ours.fingerprint != theirs.fingerprint:
            raise InputError(
                f"The {modality} features of {files} come from another encoder than the model's. "
                "Give the command the table or the folder of images itself."
            )
    return names


def extracted(
    place: Folder,
    checked: Checked,
    encoders: Mapping[str, StoredEncoder],
    others: Sequence[Folder] = (),
) -> Split:
    """Raw rows as a passing data set. What an earlier attempt left there is taken up.

    So is what attempts at ``others`` encoded, before the source changed.
    """
    raw = checked.rows
    # An empty column has no kind, and would turn a column of numbers in the index into text.
    table = raw.own_metadata()
    table = None if table is None else metadata.without_empty_columns(table)
    raw = replace(raw, labels=raw.labels.in_use(), metadata=table, metadata_rows=None)
    checked = replace(checked, rows=raw)
    extraction = begin_job(inner_transaction(place), DatasetManifest, Identity())
    attempts = [store for other in others if (store := inner_transaction(other).existing)]
    splits = {"gallery": np.arange(len(raw))}
    return encode_parts(extraction, checked, splits, encoders, attempts=attempts)["gallery"]
