"""Encoding a collection for search."""

from typing import Any

import numpy as np

from dxm._cluster.tasks import job, require_memory, run_task
from dxm._errors import InputError, warn
from dxm._jobs import segments
from dxm._jobs.bookkeeping import Job
from dxm._jobs.info import info
from dxm._store.dataset import Dataset, Split, open_dataset
from dxm._store.documents import digest
from dxm._store.files import Location
from dxm._store.store import Output, Store, open_store, writing
from dxm._store.trees import Stored, arrays_in

ABOUT_THE_MODEL = ("method", "params", "classes", "modalities", "symmetric")


def index(
    model: Location,
    collection: Location | Dataset,
    output: Location,
    *,
    split: str | None = None,
    append: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Encode a collection into a self-contained index, and return its ``info``.

    Parameters
    ----------
    model
        A model, index or run.
    collection
        A data set. It may be unlabelled, and have only some of the model's modalities.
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
    data = open_dataset(collection)
    splits = {split: data[split]} if split else dict(data)
    for part in splits.values():
        segments.usable_modalities(source.manifest, part, str(data._store.files))
    origins = {name: f"{data._store.manifest['fingerprint']}/{name}" for name in splits}
    require_memory(3 * sum(array.nbytes for array in arrays_in(source.manifest["model"])))
    inputs = [data._store] if append else [data._store, source]
    with (
        writing(output, overwrite, inputs) as out,
        job(source.folder, data._store.folder, out.visible_part) as used,
    ):
        work = _open_index(out, source, digest(list(origins.values())), append)
        used.append(work.store.folder)
        for name, part in splits.items():
            _add(work, part, origins[name], name)
        work.record(complete=True, synthetic=work.manifest["synthetic"] or data.synthetic)
    return info(output) | {"blocks": work.blocks}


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
    work = Job.begin(out, "index", identity, segments=[], synthetic=synthetic)
    if "model" not in work.manifest:
        copy = work.store.folder.tree("model")
        run_task("copy-model", _copy, source.manifest["model"], copy)
        work.record(model=copy, **{key: source.manifest[key] for key in ABOUT_THE_MODEL})
    return work


def _copy(source: Stored, target: Stored) -> None:
    import dxm._methods.registry  # noqa: F401  (registers the records that models hold)

    target.save(source.load())


def _add(work: Job, split: Split, origin: str, prefix: str) -> None:
    """Encode a split as a pending segment, then list it."""
    manifest = work.manifest
    for segment in manifest["segments"]:
        if segment.get("origin") == origin:
            segments.encode(work, segment, split)
            return
    pending = manifest.get("pending")
    if not pending or pending["origin"] != origin:
        # A name is never used twice, so an abandoned segment's blocks can't pass for this one's.
        number = manifest.get("segments_begun", 0) + 1
        work.record(segments_begun=number)
        ids = _distinct_ids(work, split.ids, f"{prefix}{number}")
        pending = segments.plan(work, str(number), split, ids, queries=True) | {"origin": origin}
        work.record(pending=pending)
    segments.encode(work, pending, split)
    for note in segments.reservations([pending])[1]:
        warn(note)
    work.record(segments=[*manifest["segments"], pending], pending=None)


def _distinct_ids(work: Job, ids: np.ndarray, prefix: str) -> np.ndarray:
    taken = {name for segment in work.manifest["segments"] for name in segment["ids"].read()}
    clashes = sum(name in taken for name in ids)
    if clashes:
        warn(f"{clashes} ids are in the index already; the new rows' ids start with '{prefix}/'.")
    return np.array([f"{prefix}/{name}" if name in taken else name for name in ids], object)
