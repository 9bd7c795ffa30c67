"""Encoding a collection for search."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dxm._errors import InputError, warn
from dxm._io.layouts.raw_collections import RawCollection, read_folder, read_pairs
from dxm._io.variable import ReadOptions
from dxm._jobs import segments
from dxm._jobs.bookkeeping import Job, copied, copied_encoders
from dxm._jobs.extract import Checked, check, encode_parts, encoders_of
from dxm._jobs.info import info
from dxm._runtime.tasks import require_memory, using_stores
from dxm._store.dataset import Dataset, open_dataset
from dxm._store.documents import digest
from dxm._store.files import Location
from dxm._store.output import Output, writing
from dxm._store.store import Folder, Store, open_store
from dxm._store.trees import arrays_in

ABOUT_THE_MODEL = ("method", "params", "classes", "modalities", "symmetric")


def index(
    model: Location,
    collection: Location | Dataset,
    output: Location,
    *,
    split: str | None = None,
    append: bool = False,
    skip_bad: bool = False,
    encoding: str = "utf-8-sig",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Encode a collection into a self-contained index, and return its ``info``.

    Parameters
    ----------
    model
        A model, index or run.
    collection
        A data set. It may be unlabelled, and have only some of the model's modalities. For a
        model with encoders, also a folder of images or a table as for ``extract``; of these, rows
        that the index holds already are passed over.
    split
        The one split to take. By default all.
    append
        Add to the index at ``output``, which stays searchable meanwhile.
    overwrite
        Replace a store that is at ``output``.
    """
    if append and overwrite:
        raise InputError("--append adds to an index and --overwrite replaces it. Choose one.")
    source = open_store(model, "model", "index", "run")
    raw = _raw_collection(collection, encoding)
    if raw is None:
        data = open_dataset(collection)
        splits, stores = _usable_splits(source, data, split), [data._store]
    else:
        encoders, stores = encoders_of(source, list(raw.items)), []
        raw = _part_of(raw, split, encoders)
    require_memory(3 * sum(array.nbytes for array in arrays_in(source.manifest["model"])))
    with (
        writing(output, overwrite, stores if append else [*stores, source]) as out,
        using_stores(source.folder, *(store.folder for store in stores), out.visible_part) as used,
    ):
        if raw is None:
            work = _open_index(
                out, source, digest([data._store.manifest["fingerprint"], *splits]), append
            )
            used.append(work.store.folder)
            for name in splits:
                _add(work, data, name)
        else:
            checked = check(raw, skip_bad)
            work = _open_index(out, source, checked.fingerprint, append)
            used.append(work.store.folder)
            _add_raw(work, checked)
        work.record(complete=True)
    return info(output) | {"blocks": work.blocks}


def _raw_collection(collection: Location | Dataset, encoding: str) -> RawCollection | None:
    if isinstance(collection, Dataset):
        return None
    path = Path(collection).expanduser()
    if path.suffix.lower() in (".csv", ".tsv", ".txt") and path.is_file():
        return read_pairs(path, ReadOptions(encoding))
    return read_folder(path) if path.is_dir() and not (path / "zarr.json").exists() else None


def _part_of(raw: RawCollection, split: str | None, encoders: dict[str, Any]) -> RawCollection:
    if split:
        if split not in (raw.splits or ()):
            raise InputError(f"The collection has no split {split!r}.")
        raw = raw[np.flatnonzero(np.array(raw.splits) == split)]
    return replace(raw, items={m: raw.items[m] for m in encoders})


def _usable_splits(model: Store, data: Dataset, split: str | None) -> list[str]:
    names, files = [split] if split else list(data), data._store.files
    for name in names:
        segments.usable_modalities(model.manifest, data[name], str(files))
    ours = model.manifest.get("encoders", {})
    for modality, theirs in data._store.manifest.get("encoders", {}).items():
        if ours.get(modality, theirs)["fingerprint"] != theirs["fingerprint"]:
            raise InputError(
                f"The {modality} features of {files} come from another encoder than the model's. "
                "Give `dxm index` the table or the folder of images itself."
            )
    return names


def _fingerprint(store: Store) -> str:
    """Two stores fitted alike hold the same model; a saved one is known by its edition."""
    manifest = store.manifest
    if store.kind == "index":
        return manifest["identity"]["model fingerprint"]
    identity = manifest.get("identity")
    if identity is None or manifest["params"]["random_state"] is None:
        return manifest["edition"]
    fitted_on = [identity["data fingerprint"], identity.get("split", "train")]
    return digest([*fitted_on, identity["method"], identity["params"]])


def _open_index(out: Output, source: Store, collection: str, append: bool) -> Job:
    existing = out.existing
    if append and existing and existing.complete and existing.kind in ("index", "run"):
        if _fingerprint(existing) != _fingerprint(source):
            raise InputError(
                f"{out.files} was encoded by another model than {source.files}, so their scores "
                "can't be mixed. Name the index itself as the model."
            )
        return Job(out, existing)
    identity = {"model fingerprint": _fingerprint(source), "collection fingerprint": collection}
    kept = existing.manifest if existing and existing.complete and not out.overwrite else {}
    if kept.get("identity", {}).get("collection fingerprint", collection) != collection:
        raise InputError(
            f"{out.files} indexes another collection. Pass --append to add to it, or "
            "--overwrite to replace it."
        )
    synthetic = source.manifest.get("synthetic", False)

    def copy_model(folder: Folder) -> dict[str, Any]:
        copies = {
            "model": copied(source.manifest["model"], folder),
            "encoders": copied_encoders(source, folder),
        }
        return copies | {key: source.manifest[key] for key in ABOUT_THE_MODEL}

    return Job.begin(out, "index", identity, copy_model, segments=[], synthetic=synthetic)


def _add_raw(work: Job, checked: Checked) -> None:
    """Extract the rows that the index doesn't hold yet into a passing data set, and add that."""
    new = checked[np.flatnonzero(~_already_indexed(work, checked))]
    if len(new.rows):
        place = work.store.folder / f"incoming/{new.fingerprint}"
        with writing(f"{place.files.url}/{place.path}") as out:
            extraction = Job.begin(out, "dataset", {}, synthetic=False, stages={})
            _add(
                work,
                encode_parts(extraction, {"gallery": new}, work.manifest["encoders"]),
                "gallery",
            )
        (work.store.folder / "incoming").delete()


def _already_indexed(work: Job, checked: Checked) -> np.ndarray:
    """A row is known by its content. Different items may share a text, so a given id counts too."""
    columns = [f"{modality}.digest" for modality in checked.digests]
    by_id = "image" not in checked.digests and checked.rows.has_own_ids
    held: set[tuple[str, ...]] = set()
    for segment in segments.search_sides(work.store)[1]:
        if set(columns) <= set(segment["columns"]):
            ids = [re.sub(r"^gallery\d+/", "", name) for name in segment["ids"].read()]
            keys = [segment["columns"][column].read() for column in columns]
            held.update(zip(*keys, *[ids] * by_id, strict=True))
    rows = zip(*checked.digests.values(), *[checked.rows.ids] * by_id, strict=True)
    return np.array([row in held for row in rows])


def _add(work: Job, data: Dataset, name: str) -> None:
    """Encode a split as a pending segment, then list it."""
    manifest, split = work.manifest, data[name]
    origin = f"{data._store.manifest['fingerprint']}/{name}"
    manifest["synthetic"] |= data.synthetic
    own = manifest["identity"].get("data fingerprint")  # a run's first segments come from that
    for segment in segments.search_sides(work.store)[1]:
        if segment.get("origin", f"{own}/{segment['name']}") == origin:
            segments.encode(work, segment, split)
            return
    pending = manifest.get("pending")
    if not pending or pending["origin"] != origin:
        # A name is never used twice, so an abandoned segment's blocks can't pass for this one's.
        number = manifest.get("segments_begun", 0) + 1
        work.record(segments_begun=number)
        ids = _distinct_ids(work, split.ids, f"{name}{number}")
        pending = segments.plan(work, str(number), split, ids, queries=True) | {"origin": origin}
        work.record(pending=pending)
    segments.encode(work, pending, split)
    for note in segments.reservations([pending])[1]:
        warn(note)
    work.record(segments=[*manifest["segments"], pending], pending=None)


def _distinct_ids(work: Job, ids: np.ndarray, prefix: str) -> np.ndarray:
    searched = segments.search_sides(work.store)[1]
    taken = {name for segment in searched for name in segment["ids"].read()}
    clashes = sum(name in taken for name in ids)
    if clashes:
        warn(f"{clashes} ids are in the index already; the new rows' ids start with '{prefix}/'.")
    return np.array([f"{prefix}/{name}" if name in taken else name for name in ids], object)
