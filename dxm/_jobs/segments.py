"""Segments: the encoded parts of an index or a run.

A segment lists its rows' ids, labels and previews, and has an *encoding* for each modality as
gallery items (under ``"image"``) and, if they differ, as queries (under ``"image->text"``).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dxm._data.labels import Labels
from dxm._errors import InputError
from dxm._jobs.bookkeeping import Job
from dxm._methods.registry import cached_model
from dxm._models import flags
from dxm._runtime.rows import Slice, block_rows, cut, ranges
from dxm._runtime.tasks import warm_up
from dxm._store.arrays import CHUNK_ROWS, StoredArray, write_rows
from dxm._store.dataset import Split
from dxm._store.store import Store
from dxm._store.trees import StoredTree

Segment = dict[str, Any]


def direction(source: str, target: str) -> str:
    return f"{source}->{target}"


def ends(key: str) -> tuple[str, str | None]:
    source, _, target = key.partition("->")
    return source, target or None


def usable_modalities(manifest: dict[str, Any], split: Split, name: str) -> list[str]:
    """The split's modalities that the model knows."""
    known = manifest["modalities"]
    shared = [modality for modality in split.features if modality in known]
    if not shared:
        raise InputError(
            f"{name} has the modalities {', '.join(split.features)}, but the model knows "
            f"{', '.join(known)}. Import it under those names."
        )
    for modality in shared:
        width = split.features[modality].shape[1]
        if width != known[modality]["features"]:
            raise InputError(
                f"{modality} has {width} features in {name}, but the model was fitted on "
                f"{known[modality]['features']}."
            )
    return shared


def plan(
    work: Job, name: str, split: Split, ids: np.ndarray, *, queries: bool, step: int | None = None
) -> Segment:
    """Copy what describes the rows, and declare the arrays that will hold their encodings."""
    folder, manifest = work.store.folder, work.manifest
    keys = modalities = usable_modalities(manifest, split, name)
    if queries and not manifest["symmetric"]:
        keys = keys + [
            direction(m, n) for m in modalities for n in manifest["modalities"] if n != m
        ]
    samples = [cut(split.features[ends(key)[0]], 0, 1, key) for key in keys]
    blocks = len(ranges(len(split), step or block_rows(len(split))))
    widths = warm_up("load-model", _widths, manifest["model"], keys, *samples, most=blocks)
    encodings = {}
    for key, width in zip(keys, widths, strict=True):
        rows = step or block_rows(*split.features[ends(key)[0]].shape)
        path = f"{name}.{key.replace('->', '-to-')}"
        encodings[key] = {
            "vectors": folder.array(f"{path}.vectors", (len(split), width), np.float64, rows),
            "flags": folder.array(f"{path}.flags", (len(split),), np.uint8, rows),
        }

    def copy(key: str, source: Any) -> Any:
        blocks = (source[a:b] for a, b in ranges(len(split), CHUNK_ROWS))
        return write_rows(folder.files, f"{folder.path}/{name}.{key}", blocks)

    return {
        "name": name,
        "ids": copy("ids", ids),
        "classes": split._labels.classes,
        "labels": copy("labels", split._labels.matrix),
        "columns": {key: copy(key, rows) for key, rows in split._entry["columns"].items()},
        "encodings": encodings,
    }


def stage_name(segment: Segment, key: str) -> str:
    source, target = ends(key)
    part = "" if segment["name"] == "test" or segment["name"].isdigit() else f"-{segment['name']}"
    return f"encode{part}-{source}" + (f"-for-{target}" if target else "")


def encode(work: Job, segment: Segment, split: Split) -> None:
    """Compute the blocks that are missing."""
    for key in segment["encodings"]:
        _encode_one(work, segment, split, key)


def _encode_one(work: Job, segment: Segment, split: Split, key: str) -> None:
    arrays, source = list(segment["encodings"][key].values()), ends(key)[0]

    def task_for(start: int, stop: int) -> tuple[Any, ...]:
        return (
            work.manifest["model"],
            cut(split.features[source], start, stop, source),
            key,
            *arrays,
        )

    work.fill(stage_name(segment, key), arrays, _encode_block, task_for)


def _widths(model: StoredTree, keys: Sequence[str], *samples: Slice) -> list[int]:
    embed = cached_model(model)._embed_slice
    return [
        embed(rows, *ends(key)).vectors.shape[1] for key, rows in zip(keys, samples, strict=True)
    ]


def _encode_block(
    model: StoredTree, rows: Slice, key: str, vectors: StoredArray, marks: StoredArray
) -> None:
    embedding = cached_model(model)._embed_slice(rows, *ends(key))
    vectors.write(rows.start, embedding.vectors)
    marks.write(rows.start, np.asarray(embedding.flags))


def labels_of(segment: Segment) -> Labels:
    return Labels(segment["classes"], segment["labels"].read())


def query_vectors(segment: Segment, source: str, target: str) -> StoredArray:
    encodings = segment["encodings"]
    return encodings.get(direction(source, target), encodings[source])["vectors"]


def reservations(segments: Sequence[Segment]) -> tuple[dict[str, int], list[str]]:
    """How many codes carry each flag, and the same in words."""
    marks: dict[str, list[np.ndarray]] = {}
    for segment in segments:
        for key, encoding in segment["encodings"].items():
            marks.setdefault(key, []).append(encoding["flags"].read())
    joined = {key: np.concatenate(parts) for key, parts in marks.items()}
    words = [line for key, part in joined.items() for line in flags.describe(part, f"{key} codes")]
    return flags.count(np.concatenate(list(joined.values()))), words


def search_sides(store: Store) -> tuple[list[Segment], list[Segment]]:
    """The segments that supply queries, and those that are searched."""
    parts = store.manifest["segments"]
    if store.kind == "index":
        return parts, parts
    added = [part for part in parts if "origin" in part]
    gallery = [part for part in parts if part["name"] == store.manifest["protocol"]["gallery"]]
    return parts[:1] + added, gallery + added
