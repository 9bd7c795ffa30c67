"""Encoding a collection for search."""

import os
import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dxm._data.labels import Labels
from dxm._encoders.loading import NamedEncoders, StoredEncoder, encoders_of, named_classes
from dxm._errors import InputError, warn
from dxm._io.layouts.raw.collection import RawCollection
from dxm._io.layouts.raw.reading import read_raw
from dxm._io.layouts.raw.request import Columns, Request, as_options, images_folder, named_columns
from dxm._io.variable import ReadOptions
from dxm._jobs.info import info
from dxm._jobs.stages.checking import Checked, check
from dxm._jobs.stages.encoding import count_flags, encode_segment, plan_segment, usable_modalities
from dxm._jobs.stages.extraction import encode_parts
from dxm._jobs.stages.job import Job, begin_job, copied, copied_encoders
from dxm._methods.loading import StoredModel, model_for_encoding
from dxm._methods.registry import MethodLike
from dxm._runtime.tasks import require_memory, using_stores
from dxm._store.dataset import Dataset, open_dataset
from dxm._store.documents import digest
from dxm._store.files import Location
from dxm._store.manifests import (
    DatasetManifest,
    Identity,
    IndexManifest,
    ModelManifest,
)
from dxm._store.output import Output, writing
from dxm._store.plain_files import is_same
from dxm._store.store import Store, open_store
from dxm._store.trees import arrays_in
from dxm.base import Encoder

ABOUT_THE_MODEL = (
    "method",
    "source_hash",
    "params",
    "classes",
    "modalities",
    "symmetric",
    "synthetic",
)


def index(
    model: Location,
    collection: Location | Dataset,
    output: Location,
    *,
    split: str | None = None,
    append: bool = False,
    columns: Columns | None = None,
    images: str | os.PathLike[str] | None = None,
    skip_bad: bool = False,
    encoding: str = "utf-8-sig",
    method: MethodLike | None = None,
    encoders: NamedEncoders = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Encode a collection into a self-contained index, and return its ``info``.

    Parameters
    ----------
    model
        A model, index or run.
    collection
        A data set. It may be unlabelled, and have only some of the model's modalities. For a
        model with encoders, also any source that ``extract`` takes; of these, rows
        that the index holds already are passed over.
    split
        The one split to take. By default all.
    append
        Add to the index at ``output``, which stays searchable meanwhile.
    columns, images
        As for ``extract``.
    method
        The class of a method of your own that isn't installed, or ``"module:Class"``.
    encoders
        Likewise the classes of your own encoders, which only a folder or a table needs.
    overwrite
        Replace a store that is at ``output``.

    Examples
    --------
    >>> import dxm
    >>> _ = dxm.fit(digits, "model.zarr", "cca")
    >>> dxm.index("model.zarr", digits, "index.zarr", split="test")["samples"]
    449
    """
    if append and overwrite:
        raise InputError("--append adds to an index and --overwrite replaces it. Choose one.")
    source = open_store(model, ModelManifest)
    fitted = model_for_encoding(source, method)
    options = {
        "output": output,
        "split": split,
        "append": append,
        "skip_bad": skip_bad,
        "encoding": encoding,
        "method": method,
        "overwrite": overwrite,
    }
    reading = ReadOptions(encoding)
    with ExitStack() as stack:
        stack.enter_context(reading.resources)
        raw = None
        stores = []
        if path := _raw_path(collection):
            request = Request(
                source=path,
                reading=reading,
                columns=named_columns(columns),
                images=images_folder(images),
                before=["index", str(source.files)],
                after=as_options(options, index.__kwdefaults__ or {}),
                for_search=True,
            )
            raw = read_raw(request)
            classes = named_classes(source, encoders)
            stored = encoders_of(source, list(raw.items), classes)
            raw = _part_of(raw, split, list(stored), source.manifest.classes)
        elif columns or images:
            raise InputError("--column and --images are for raw items, not for a data set.")
        else:
            data = open_dataset(collection)
            splits = _usable_splits(source, data, split)
            stores.append(data._store)
        require_memory(3 * sum(array.nbytes for array in arrays_in(fitted.tree)))
        adds_to_model = append and is_same(output, model)
        inputs = [*stores, path, images, None if adds_to_model else source]
        out = stack.enter_context(writing(output, overwrite, inputs))
        folders = [source.folder, *(store.folder for store in stores), out.visible_part]
        used = stack.enter_context(using_stores(*folders))
        if raw is None:
            fingerprint = digest([data._fingerprint, *splits])
            work = _open_index(out, source, fingerprint, append)
        else:
            checked = check(raw, skip_bad)
            facts = checked.facts_fingerprint(out)
            work = _open_index(out, source, checked.fingerprint, append, facts)
        used.append(work.store.folder)
        assert work.manifest.model is not None
        own_copy = replace(fitted, tree=work.manifest.model)
        if raw is None:
            for name in splits:
                _add(work, own_copy, data, name)
        else:
            own_encoders = _own_encoders(work.store, source, stored, classes)
            for part in _by_modalities(checked):
                _add_raw(work, own_copy, own_encoders, part)
        work.finish()
    return info(output) | {"blocks": work.blocks}


def _raw_path(collection: Location | Dataset) -> Path | None:
    if isinstance(collection, Dataset):
        return None
    path = Path(collection).expanduser()
    return path if path.exists() and not (path / "zarr.json").exists() else None


def _part_of(
    raw: RawCollection, split: str | None, modalities: list[str], classes: list[str]
) -> RawCollection:
    if split:
        if split not in (raw.splits or ()):
            raise InputError(f"The collection has no split {split!r}.")
        raw = raw[np.flatnonzero(np.array(raw.splits) == split)]
    # An archive's folders are mostly years and places.
    if raw.labelled_by_folder and not set(raw.labels.classes) & set(classes):
        raw = replace(raw, labels=Labels.none(len(raw)))
    return raw.with_only(modalities)


def _by_modalities(checked: Checked) -> list[Checked]:
    """An image without a caption can still be found, but has no text to be found by."""
    captioned = checked.rows.captioned
    if captioned.all() or "text" not in checked.digests:
        return [checked]
    parts = [checked[np.flatnonzero(captioned)]]
    if "image" in checked.digests:
        parts.append(checked[np.flatnonzero(~captioned)].with_only("image"))
    return [part for part in parts if len(part.rows)]


def _usable_splits(model: Store[ModelManifest], data: Dataset, split: str | None) -> list[str]:
    names = [split] if split else list(data)
    files = data._store.files
    for name in names:
        usable_modalities(model.manifest, data[name], str(files))
    for modality, theirs in data._store.manifest.encoders.items():
        ours = model.manifest.encoders.get(modality)
        if ours and ours.fingerprint != theirs.fingerprint:
            raise InputError(
                f"The {modality} features of {files} come from another encoder than the model's. "
                "Give `dxm index` the table or the folder of images itself."
            )
    return names


def _fingerprint(manifest: ModelManifest) -> str:
    """Two stores that a built-in method fitted alike hold the same model.

    Any other model is known by its edition.
    """
    identity = manifest.identity
    if identity and identity.model_fingerprint:
        return identity.model_fingerprint
    if identity is None or manifest.source_hash or manifest.params.get("random_state", 0) is None:
        return manifest.edition
    split = identity.split or "train"
    return digest([identity.data_fingerprint, split, identity.method, identity.params])


def _open_index(
    out: Output,
    source: Store[ModelManifest],
    collection: str,
    append: bool,
    facts: str | None = None,
) -> Job[IndexManifest]:
    model = _fingerprint(source.manifest)
    finished = out.existing.manifest if out.existing and out.existing.complete else None
    if append and isinstance(finished, IndexManifest):
        if _fingerprint(finished) != model:
            raise InputError(
                f"{out.files} was encoded by another model than {source.files}, so their scores "
                "can't be mixed. Name the index itself as the model."
            )
        return Job(out, Store(out.files, finished))
    identity = Identity(
        model_fingerprint=model, collection_fingerprint=collection, facts_fingerprint=facts
    )
    indexed = finished.identity.collection_fingerprint if finished and finished.identity else None
    is_other = indexed not in (None, collection)
    if is_other and not out.overwrite and not out.resumable(IndexManifest, identity):
        raise InputError(
            f"{out.files} indexes another collection. Pass --append to add to it, or "
            "--overwrite to replace it."
        )

    def copy_model(store: Store[IndexManifest]) -> None:
        assert source.manifest.model is not None
        store.manifest.model = copied(source.manifest.model, store.folder)
        store.manifest.encoders = copied_encoders(source, store.folder)

    about = {key: getattr(source.manifest, key) for key in ABOUT_THE_MODEL}
    return begin_job(out, IndexManifest, identity, copy_model, **about)


def _own_encoders(
    store: Store[IndexManifest],
    source: Store[ModelManifest],
    stored: dict[str, StoredEncoder],
    classes: list[type[Encoder]],
) -> dict[str, StoredEncoder]:
    """The index's copies of the model's encoders. An older index may hold other versions."""
    found = {}
    for modality, encoder in stored.items():
        entry = store.manifest.encoders.get(modality)
        if entry and entry.fingerprint == source.manifest.encoders[modality].fingerprint:
            found[modality] = replace(encoder, tree=entry.state)
        else:
            found |= encoders_of(store, [modality], classes)
    return found


def _add_raw(
    work: Job[IndexManifest],
    model: StoredModel,
    encoders: dict[str, StoredEncoder],
    checked: Checked,
) -> None:
    """Extract the rows that the index doesn't hold yet into a passing data set, and add that."""
    new = np.flatnonzero(~_already_indexed(work.manifest, checked))
    if not len(new):
        return
    place = work.store.folder / f"incoming/{checked[new].fingerprint}"
    with writing(f"{place.files.url}/{place.path}") as out:
        extraction = begin_job(out, DatasetManifest, Identity())
        data = encode_parts(extraction, checked, {"gallery": new}, encoders)
        _add(work, model, data, "gallery")
    (work.store.folder / "incoming").delete()


def _already_indexed(manifest: IndexManifest, checked: Checked) -> np.ndarray:
    """A row is known by its content. Different items may share a text, so a given id counts too."""
    columns = [f"{modality}.digest" for modality in checked.digests]
    by_id = "image" not in checked.digests and checked.rows.has_own_ids
    held: set[tuple[str, ...]] = set()
    for segment in manifest.searched_segments:
        if set(columns) <= set(segment.columns):
            keys = [segment.columns[column].read() for column in columns]
            if by_id:
                keys.append([re.sub(r"^gallery\d+/", "", name) for name in segment.ids.read()])
            held.update(zip(*keys, strict=True))
    keys = list(checked.digests.values())
    if by_id:
        keys.append(checked.rows.ids)
    return np.array([row in held for row in zip(*keys, strict=True)])


def _add(work: Job[IndexManifest], model: StoredModel, data: Dataset, name: str) -> None:
    """Encode a split as a pending segment, then list it."""
    manifest, split = work.manifest, data[name]
    assert manifest.identity is not None
    origin = f"{data._fingerprint}/{name}"
    manifest.synthetic |= data.synthetic
    for segment in manifest.searched_segments:
        # A run's own segments come from the data set that it was fitted on.
        if origin == (segment.origin or f"{manifest.identity.data_fingerprint}/{segment.name}"):
            encode_segment(work, model, segment, split)
            return
    if not manifest.pending or manifest.pending.origin != origin:
        # A name is never used twice, so an abandoned segment's blocks can't pass for this one's.
        manifest.segments_begun += 1
        work.publish()
        number = manifest.segments_begun
        ids = _distinct_ids(manifest, split.ids, f"{name}{number}")
        manifest.pending = plan_segment(work, model, str(number), split, ids, queries=True)
        manifest.pending.origin = origin
        work.publish()
    encode_segment(work, model, manifest.pending, split)
    _, notes = count_flags([manifest.pending])
    for note in notes:
        warn(note)
    manifest.segments.append(manifest.pending)
    manifest.pending = None
    work.publish()


def _distinct_ids(manifest: IndexManifest, ids: np.ndarray, prefix: str) -> np.ndarray:
    taken = {name for segment in manifest.searched_segments for name in segment.ids.read()}
    clashes = sum(name in taken for name in ids)
    if clashes:
        warn(f"{clashes} ids are in the index already; the new rows' ids start with '{prefix}/'.")
    return np.array([f"{prefix}/{name}" if name in taken else name for name in ids], object)
