"""Describing a store, finished or not."""

from collections.abc import Sequence
from typing import Any

from dxm._data.metadata import Kind, common_kind
from dxm._errors import InputError
from dxm._stages.job import written
from dxm._store import staging
from dxm._store.at_once import at_once
from dxm._store.files import Location
from dxm._store.manifests import (
    BenchmarkManifest,
    DatasetManifest,
    IndexManifest,
    Manifest,
    ModelManifest,
)
from dxm._store.row_table import RowTable
from dxm._store.store import Store, again_if_replaced, open_store, require_same_edition
from dxm._store.trees import existing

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
    "source_hash",
    "params",
    "protocol",
    "scores",
    "codes",
    "best",
    "score_matrix",
    "command",
    "means",
    "failures",
    "seconds",
    "provenance",
)


@again_if_replaced
def info(store: Location, *, verify: bool = False, replacement: bool = False) -> dict[str, Any]:
    """Describe a data set, model, index, run or tuning. ``verify`` reads and checks every chunk.

    ``replacement`` describes instead the unfinished edition that an ``overwrite`` is writing.

    Examples
    --------
    >>> import dxm
    >>> dxm.info("digits.zarr")["splits"]["test"]["samples"]
    449
    """
    opened = open_store(store, unfinished=True)
    if replacement:
        opened = _replacement_of(opened)
    manifest = opened.manifest
    facts: dict[str, Any] = {
        "kind": manifest.KIND,
        "complete": manifest.complete,
        "format_version": opened.format_version,
    }
    facts |= _shown_fields(manifest)
    if isinstance(manifest, DatasetManifest) and manifest.splits:
        facts["splits"] = {
            name: {
                "samples": len(entry.ids),
                "groups": entry.n_groups or len(entry.ids),
                "unlabelled": entry.unlabelled,
            }
            for name, entry in manifest.splits.items()
        }
        for name, entry in manifest.splits.items():
            if entry.absent:
                facts["splits"][name]["absent"] = entry.absent_counts()
        facts["metadata"] = metadata_kinds(list(manifest.splits.values()))
    if isinstance(manifest, IndexManifest):
        facts["metadata"] = metadata_kinds(manifest.searched_segments if manifest.complete else [])
    if manifest.encoders:
        facts["encoders"] = {modality: entry.name for modality, entry in manifest.encoders.items()}
    if isinstance(manifest, ModelManifest) and manifest.training:
        counts = {"samples", "unlabelled"}
        facts["training"] = manifest.training.model_dump(include=counts, exclude_none=True)
    if type(manifest) is IndexManifest:
        facts["samples"] = sum(len(segment.ids) for segment in manifest.segments)
    if progress := _progress(opened):
        facts["progress"] = progress
        if not replacement:
            require_same_edition(opened)  # or blocks that were swept away would count as not done
    if verify:
        listed = manifest.model_copy(update={"pending": None})
        facts["verified_chunks"] = staging.verify(listed)
    return facts


def _replacement_of(store: Store[Manifest]) -> Store[Manifest]:
    draft = staging.read_draft(store.files)
    if draft is None or draft.store.folder == store.folder:
        raise InputError(f"{store.files} has no unfinished replacement.")
    return draft.store


def _shown_fields(manifest: Manifest) -> dict[str, Any]:
    """An unfinished store names its method in its identity only."""
    known: dict[str, Any] = {}
    for record in filter(None, [manifest.identity, manifest]):
        known |= record.model_dump(include=set(SHOWN), exclude_unset=True, exclude_none=True)
    known.setdefault("synthetic", manifest.synthetic)
    return {key: known[key] for key in SHOWN if key in known}


def metadata_kinds(parts: Sequence[RowTable]) -> dict[str, Kind]:
    kinds: dict[str, set[Kind]] = {}
    for part in parts:
        for column in part.stored_metadata():
            kinds.setdefault(column.name, set()).add(column.kind)
    return {name: common_kind(found) for name, found in kinds.items()}


def _progress(store: Store[Manifest]) -> dict[str, dict[str, int]]:
    manifest = store.manifest
    progress = {}
    if isinstance(manifest, BenchmarkManifest):
        done = len(existing([store.folder.tree(name) for name in manifest.planned]))
        progress["cells"] = {"done": done, "total": len(manifest.planned)}
    needs_no_fit = type(manifest) is IndexManifest or getattr(manifest, "score_matrix", None)
    if isinstance(manifest, ModelManifest) and not needs_no_fit:
        progress["fit"] = {"done": int(manifest.model is not None), "total": 1}
        checkpoint = (store.folder / "scratch").tree("progress")
        if manifest.model is None and checkpoint.exists():
            progress["fit"] = checkpoint.outline()
    stages = manifest.filled_arrays()
    for (stage, arrays), chunks in zip(
        stages.items(), at_once(written, stages.values()), strict=True
    ):
        progress[stage] = {"done": len(chunks), "total": arrays[0].n_chunks}
    return progress
