"""Encoding a collection for search."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any

import numpy as np

from dxm._encoders.devices import CPU, require_device_on_workers
from dxm._encoders.loading import NamedEncoders, StoredEncoder, encoders_of, named_classes
from dxm._encoders.memory import memory_to_encode
from dxm._errors import InputError
from dxm._io.layouts.raw.reading import read_raw
from dxm._io.layouts.raw.request import Columns, Request, as_options, images_folder, named_columns
from dxm._io.variable import ReadOptions
from dxm._jobs.info import info
from dxm._jobs.stages.checking import Checked, check
from dxm._jobs.stages.collection import by_modalities, extracted, part_of, raw_path, usable_splits
from dxm._jobs.stages.job import Job
from dxm._jobs.stages.upkeep import matching
from dxm._jobs.stages.upkeep.committing import INCOMING, Change, admission, commit
from dxm._jobs.stages.upkeep.held import Held
from dxm._jobs.stages.upkeep.matching import NO_ROW, Match
from dxm._jobs.stages.upkeep.opening import open_for_adding, own_encoders
from dxm._jobs.stages.upkeep.staging import Staged, mend, stage
from dxm._methods.loading import StoredModel, model_for_encoding
from dxm._methods.registry import MethodLike
from dxm._runtime.small_jobs import here_if_small, size_of
from dxm._runtime.tasks import require_memory, using_stores
from dxm._store.dataset import Dataset, Split, open_dataset
from dxm._store.documents import digest
from dxm._store.files import Location
from dxm._store.manifests import IndexManifest, ModelManifest
from dxm._store.output import writing
from dxm._store.plain_files import is_same
from dxm._store.store import open_store
from dxm._store.trees import arrays_in


def index(
    model: Location,
    collection: Location | Dataset,
    output: Location,
    *,
    split: str | None = None,
    append: bool = False,
    replace: bool = False,
    columns: Columns | None = None,
    images: str | os.PathLike[str] | None = None,
    skip_bad: bool = False,
    encoding: str = "utf-8-sig",
    method: MethodLike | None = None,
    encoders: NamedEncoders = None,
    device: str = CPU,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Encode a collection into a self-contained index, and return its ``info``.

    That also counts the rows that this call ``added`` and ``replaced``.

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
    replace
        With ``append``, a row whose id the index holds takes that row's place.
    columns, images, device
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
    if replace and not append:
        raise InputError(
            "--replace corrects rows of an index, and needs --append. To replace the whole "
            "index, pass --overwrite."
        )
    source = open_store(model, ModelManifest)
    fitted = model_for_encoding(source, method)
    options = {
        "output": output,
        "split": split,
        "append": append,
        "replace": replace,
        "skip_bad": skip_bad,
        "encoding": encoding,
        "method": method,
        "device": device,
        "overwrite": overwrite,
    }
    reading = ReadOptions(encoding)
    with ExitStack() as stack:
        stack.enter_context(reading.resources)
        raw = None
        stores = []
        model_bytes = sum(array.nbytes for array in arrays_in(fitted.tree))
        if path := raw_path(collection):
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
            stored = encoders_of(source, list(raw.items), classes, device)
            raw = part_of(raw, split, list(stored), source.manifest.classes)
        elif columns or images:
            raise InputError("--column and --images are for raw items, not for a data set.")
        else:
            data = open_dataset(collection)
            splits = usable_splits(source, data, split)
            stores.append(data._store)
            n_rows, n_values = size_of(data[name] for name in splits)
            stack.enter_context(here_if_small(n_rows, n_values + model_bytes // 8))
        for_encoders = 0 if raw is None else memory_to_encode(stored.values())
        require_memory(3 * model_bytes + for_encoders)
        require_device_on_workers(device)
        adds_to_model = append and is_same(output, model)
        inputs = [*stores, path, images, None if adds_to_model else source]
        out = stack.enter_context(writing(output, overwrite, inputs))
        folders = [source.folder, *(store.folder for store in stores), out.visible_part]
        used = stack.enter_context(using_stores(*folders))
        if raw is None:
            fingerprint = digest([data._fingerprint, *splits])
            work = open_for_adding(out, source, fingerprint, append)
        else:
            checked = check(raw, skip_bad)
            facts = checked.facts_fingerprint(out)
            work = open_for_adding(out, source, checked.fingerprint, append, facts)
        used.append(work.store.folder)
        assert work.manifest.model is not None
        own_copy = dataclasses.replace(fitted, tree=work.manifest.model)
        if raw is None:
            change = _stage_splits(work, own_copy, data, splits, replace)
        else:
            own = own_encoders(work.store, source, stored, classes)
            change = _stage_raw(work, own_copy, own, checked, replace)
        commit(work, change)
    replaced = int(np.count_nonzero(change.targets != NO_ROW))
    counts = {"added": len(change.targets) - replaced, "replaced": replaced}
    return info(output) | counts | {"blocks": work.blocks}


def _stage_splits(
    work: Job[IndexManifest], model: StoredModel, data: Dataset, names: list[str], replace: bool
) -> Change:
    origins = {name: f"{data._fingerprint}/{name}" for name in names}
    ids = [one for name in names for one in data[name].ids]
    others = chain(origins.values(), *(_groups_and_images(data[name]) for name in names))
    held = _held(work, ids, others, replace)
    in_several_splits = set()
    if replace:
        counts = Counter(one for split in data.values() for one in split.ids)
        in_several_splits = {one for one, count in counts.items() if count > 1}

    matches = {}
    for name in names:
        split = data[name]
        copies = matching.rows_from(held, origins[name], split)
        targets = np.full(len(split), NO_ROW)
        if replace:
            targets = matching.targets_by_id(held, split, in_several_splits)
        matches[name] = Match.of(targets, copies)
        held.require_changeable(matches[name].leaving)
        mend(work, model, held, split, copies)
    staged = [
        Staged(stage(work, model, data[name]._part(match.rows), origins[name]), match)
        for name, match in matches.items()
        if len(match.rows)
    ]
    work.manifest.synthetic |= data.synthetic
    return admission(held, staged, are_raw=False, replace=replace)


def _groups_and_images(split: Split) -> Iterator[str]:
    entry = split._entry
    for array in filter(None, [entry.groups, entry.columns.get("image.digest")]):
        yield from array.read()


def _stage_raw(
    work: Job[IndexManifest],
    model: StoredModel,
    encoders: dict[str, StoredEncoder],
    checked: Checked,
    replace: bool,
) -> Change:
    """Only the rows that are to enter the index are extracted."""
    contents = checked.digests.get("image") or checked.digests["text"]
    held = _held(work, checked.rows.ids, chain(contents, checked.group_names() or []), replace)
    parts = by_modalities(checked)
    matches = [matching.match_raw(held, part, replace) for part in parts]
    for match in matches:
        held.require_changeable(match.leaving)
    if replace:
        matching.warn_of_further_captions(held, checked.rows.ids)
    staged = []
    for part, match in zip(parts, matches, strict=True):
        if len(match.rows):
            splits = part.split_names()[match.rows]
            about = [part.fingerprint, part.digest_of_facts(), match.rows.tolist(), list(splits)]
            name = digest(about)
            split = extracted(work.store.folder / INCOMING / name, part, match.rows, encoders)
            staged.append(Staged(stage(work, model, split, f"{name}/gallery", splits), match))
    return admission(held, staged, are_raw=True, replace=replace)


def _held(work: Job[IndexManifest], ids: list[str], others: Iterator[str], replace: bool) -> Held:
    if replace:
        return Held.with_groups_of(work.store, ids, others)
    return Held(work.store, chain(ids, others))
