"""Encoding a split, block by block, into a segment of an index or a run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dxm._data.absent_rows import spread
from dxm._data.directions import EncodingKey
from dxm._errors import InputError
from dxm._estimator import flags
from dxm._estimator.encoding import encode_block, require_one_width, supports_of
from dxm._estimator.hooks import Embedding
from dxm._plugins.stored_model import StoredModel
from dxm._runtime.rows import Slice, block_rows, cut, ranges
from dxm._runtime.tasks import Stage, warm_up
from dxm._stages.job import Job, missing_blocks
from dxm._store.arrays import StoredArray
from dxm._store.at_once import at_once, together
from dxm._store.dataset import Split
from dxm._store.manifests import IndexManifest, ModelManifest, Segment
from dxm._store.row_table import Encoding
from dxm._store.segments import declare_encoding
from dxm._store.selections import Selection
from dxm._store.store import Folder

TRIAL_ROWS = 2  # a user's transform may squeeze a single row into a vector


class Width(NamedTuple):
    columns: int
    has_supports: bool


def modalities_in(split: Split) -> list[str]:
    """Those that one row or more has."""
    return [modality for modality, lacking in split.absent.items() if not lacking.all()]


def usable_modalities(model: ModelManifest, split: Split, name: str) -> list[str]:
    """The split's modalities that the model knows."""
    known = model.modalities
    shared = [modality for modality in modalities_in(split) if modality in known]
    if not shared:
        raise InputError(
            f"{name} has the modalities {', '.join(modalities_in(split))}, but the model "
            f"knows {', '.join(known)}. Import it under those names."
        )
    for modality in shared:
        width = split.features[modality].shape[1]
        if width != known[modality].features:
            raise InputError(
                f"{modality} has {width} features in {name}, but the model was fitted on "
                f"{known[modality].features}."
            )
    return shared


def load_code() -> None:
    """A task that only makes its worker import this module, and so every built-in method."""


def vector_widths(
    manifest: IndexManifest, model: StoredModel, split: Split, step: int | None, *, queries: bool
) -> dict[str, Width]:
    """The encodings that a split gets, and how many columns each has."""
    modalities = usable_modalities(manifest, split, split._name)
    keys = list(modalities)
    if queries and not manifest.symmetric:
        keys += [str(EncodingKey(m, n)) for m in modalities for n in manifest.modalities if n != m]
    samples = [_trial_rows(split, key) for key in keys]
    n_blocks = len(ranges(len(split), step or block_rows(len(split))))
    widths = warm_up("load-model", _widths, model, keys, *samples, most=n_blocks)
    return dict(zip(keys, widths, strict=True))


def plan_segment(
    folder: Folder, name: str, split: Split, widths: dict[str, Width], step: int | None = None
) -> Segment:
    """Copy what describes the rows, and declare the arrays that will hold their encodings."""

    def declare(key: str) -> Encoding:
        chunk_rows = step or block_rows(*split.features[EncodingKey.parse(key).modality].shape)
        shape = (len(split), widths[key].columns)
        return declare_encoding(folder, name, key, shape, chunk_rows, widths[key].has_supports)

    columns, encodings = together(
        lambda: split._entry.write(folder.files, f"{folder.path}/{name}"),
        lambda: at_once(declare, widths),
    )
    segment = Segment(**dict(columns), name=name, split=split._name)
    segment.classes = split._classes
    segment.encodings.update(zip(widths, encodings, strict=True))
    return segment


def _trial_rows(split: Split, key: str) -> Slice:
    source = EncodingKey.parse(key).modality
    chosen = np.flatnonzero(~split.absent[source])[:TRIAL_ROWS]
    return cut(Selection(split.features[source], chosen), 0, len(chosen), key)


def encode_segments(
    work: Job[IndexManifest], model: StoredModel, parts: Sequence[tuple[Segment, Split]]
) -> None:
    """Compute the blocks that are missing."""
    work.run(encoding_stages(model, parts))


def encoding_stages(model: StoredModel, parts: Sequence[tuple[Segment, Split]]) -> list[Stage]:
    """A stage for each encoding, which one split's segments share."""
    first, _ = parts[0]

    def stage_for(key: str) -> Stage:
        name = _stage_name(first, *EncodingKey.parse(key))
        each = at_once(lambda part: _blocks_to_encode(name, model, part[0], part[1], key), parts)
        tasks = [task for stage in each for task in stage.tasks]
        return each[0]._replace(tasks=tasks, done=sum(stage.done for stage in each))

    return at_once(stage_for, first.encodings)


def _blocks_to_encode(
    name: str, model: StoredModel, segment: Segment, split: Split, key: str
) -> Stage:
    source, target = EncodingKey.parse(key)
    arrays = segment.encodings[key].arrays

    def task_for(start: int, stop: int) -> tuple[Any, ...]:
        absent = split.absent[source][start:stop]
        keep = np.flatnonzero(~absent) if absent.any() else None
        return model, cut(split.features[source], start, stop, source, keep), target, *arrays

    return missing_blocks(name, arrays, _encode_block, task_for)


def _stage_name(segment: Segment, source: str, target: str | None) -> str:
    words = ["encode"]
    if segment.is_scored and segment.name != "test":
        words.append(segment.name)
    words.append(source)
    if target:
        words += ["for", target]
    return "-".join(words)


def _widths(model: StoredModel, keys: Sequence[str], *samples: Slice) -> list[Width]:
    method = model.cached()
    trials = [
        encode_block(method, rows, *EncodingKey.parse(key))
        for key, rows in zip(keys, samples, strict=True)
    ]
    return [Width(trial.vectors.shape[1], trial.supports is not None) for trial in trials]


def _encode_block(
    model: StoredModel,
    rows: Slice,
    target: str | None,
    vectors: StoredArray,
    marks: StoredArray,
    strongest: StoredArray | None = None,
) -> None:
    """A row that lacks the modality never reaches the method, and gets zeros."""
    n_rows = rows.stop - rows.start
    places = np.arange(n_rows) if rows.keep is None else rows.keep
    embedding = Embedding(np.empty((0, vectors.shape[1])), np.empty(0, np.uint8))
    if len(places):
        method = model.cached()
        embedding = encode_block(method, rows, rows.name, target)
        require_one_width(method, rows.name, vectors.shape[1], embedding.vectors.shape[1])
    outputs = {vectors: embedding.vectors, marks: np.asarray(embedding.flags)}
    if strongest:
        outputs[strongest] = supports_of(embedding)
    at_once(lambda array: array.write(rows.start, spread(outputs[array], places, n_rows)), outputs)


def count_flags(segments: Sequence[Segment]) -> tuple[dict[str, int], list[str]]:
    """How many codes carry each flag, and the same in words."""

    def flags_of(segment: Segment, key: str) -> np.ndarray:
        found = segment.encodings[key].flags.read()
        absent = segment.absent.get(EncodingKey.parse(key).modality)
        return found[~absent.read()] if absent else found

    encoded = [(segment, key) for segment in segments for key in segment.encodings]
    parts: dict[str, list[np.ndarray]] = {}
    for (_, key), found in zip(encoded, at_once(lambda one: flags_of(*one), encoded), strict=True):
        parts.setdefault(key, []).append(found)
    marks = {key: np.concatenate(arrays) for key, arrays in parts.items()}
    words = [line for key, found in marks.items() for line in flags.describe(found, f"{key} codes")]
    return flags.count(np.concatenate(list(marks.values()))), words
