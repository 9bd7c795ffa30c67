"""Describing a store, finished or not."""

from typing import Any

from dxm._store.arrays import StoredArray
from dxm._store.documents import FORMAT_VERSION
from dxm._store.files import Location
from dxm._store.store import Store, open_store
from dxm._store.trees import arrays_in

SHOWN = (
    "synthetic",
    "classes",
    "multilabel",
    "modalities",
    "fingerprint",
    "taken",
    "left_out",
    "dropped_rows",
    "dataset",
    "method",
    "params",
    "protocol",
    "scores",
    "codes",
    "best",
    "seconds",
    "provenance",
)


def info(store: Location, *, verify: bool = False) -> dict[str, Any]:
    """Describe a data set, model, index, run or tuning. ``verify`` reads and checks every chunk."""
    opened = open_store(store, unfinished=True)
    manifest = opened.manifest
    known = manifest.get("identity", {}) | manifest
    facts = {"kind": opened.kind, "complete": opened.complete, "format_version": FORMAT_VERSION}
    facts |= {key: known[key] for key in SHOWN if key in known}
    if "splits" in manifest:
        facts["splits"] = {
            name: {"samples": len(entry["ids"]), "unlabelled": entry["unlabelled"]}
            for name, entry in manifest["splits"].items()
        }
    if manifest.get("encoders"):
        facts["encoders"] = {m: entry["name"] for m, entry in manifest["encoders"].items()}
    if "training" in manifest:
        training = manifest["training"]
        facts["training"] = {k: training[k] for k in ("samples", "unlabelled") if k in training}
    if opened.kind == "index":
        facts["samples"] = sum(len(segment["ids"]) for segment in manifest["segments"])
    if progress := _progress(opened):
        facts["progress"] = progress
    if verify:
        facts["verified_chunks"] = sum(
            _verify(array, opened.complete) for array in arrays_in({**manifest, "pending": None})
        )
    return facts


def stages(manifest: dict[str, Any]) -> dict[str, list[StoredArray]]:
    """The arrays that each of a store's stages fills, block by block."""
    found: dict[str, list[StoredArray]] = dict(manifest.get("stages", {}))
    for segment in filter(None, [*manifest.get("segments", []), manifest.get("pending")]):
        for key, encoding in segment["encodings"].items():
            found[f"encode {segment['name']} {key}"] = list(encoding.values())
    for direction, table in manifest.get("per_query", {}).items():
        found[f"rank {direction}"] = [table]
    return found


def _progress(store: Store) -> dict[str, dict[str, int]]:
    manifest, progress = store.manifest, {}
    if store.kind in ("model", "run"):
        progress["fit"] = {"done": int("model" in manifest), "total": 1}
        checkpoint = (store.folder / "scratch").tree("progress")
        if "model" not in manifest and checkpoint.exists():
            progress["fit"] = checkpoint.outline()
    for stage, arrays in stages(manifest).items():
        done = set.intersection(*(array.written() for array in arrays))
        progress[stage] = {"done": len(done), "total": arrays[0].n_chunks}
    return progress


def _verify(array: StoredArray, complete: bool) -> int:
    chunks = range(array.n_chunks) if complete else sorted(array.written())
    for chunk in chunks:
        array.read(chunk * array.chunk_rows, (chunk + 1) * array.chunk_rows)
    return len(chunks)
