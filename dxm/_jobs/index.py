"""Encoding a collection for search."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any

import numpy as np

from dxm._encoders.devices import CPU, require_device_on_workers
from dxm._errors import InputError
from dxm._index.mutation.committing import INCOMING, change_for, commit
from dxm._index.mutation.existing_rows import NO_ROW, ExistingRows, existing_digests
from dxm._index.mutation.matching import UpsertPlan, captions_of, plan_append, plan_replace
from dxm._index.mutation.new_rows import NewRows, new_rows_of_dataset, new_rows_of_raw
from dxm._index.mutation.recognising import Recognition
from dxm._index.mutation.staging import (
    Staged,
    identified,
    open_for_adding,
    own_encoders,
    repair,
    stage,
)
from dxm._io.layouts.raw.reading import read_raw
from dxm._io.request import Columns, Request, changed_options, images_folder, named_columns
from dxm._io.variable import ReadOptions
from dxm._jobs.info import info
from dxm._plugins.methods import MethodLike
from dxm._plugins.stored_encoder import (
    NamedEncoders,
    StoredEncoder,
    encoders_of,
    memory_to_encode,
    named_classes,
)
from dxm._plugins.stored_model import StoredModel, model_for_encoding
from dxm._runtime.small_jobs import here_if_small, size_of
from dxm._runtime.tasks import require_memory
from dxm._stages.checking import Checked, check
from dxm._stages.collection import by_modalities, extracted, part_of, raw_path, usable_splits
from dxm._stages.job import Job, job_transaction
from dxm._store.dataset import Dataset, Split, open_dataset
from dxm._store.documents import digest
from dxm._store.files import Location
from dxm._store.manifests import IndexManifest, ModelManifest
from dxm._store.plain_files import is_same
from dxm._store.store import open_store


def index(
    model: Location,
    collection: Location | Dataset,
    output: Location,
    *,
    split: str | None = None,
    append: bool = False,
    replace: bool = False,
    by_id: bool = False,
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
        model with encoders, also any source that ``extract`` takes. Rows that the index holds
        already are passed over.
    split
        The one split to take. By default all.
    append
        Add to the index at ``output``, which stays searchable meanwhile.
    replace
        With ``append``, a row that has changed in its source corrects the index's. What the
        source doesn't state stays as it was.
    by_id
        With ``replace``, a changed row corrects the row that has its id, from whichever source.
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
    if by_id and not replace:
        raise InputError("--by-id says which rows --replace corrects, and needs it.")
    source = open_store(model, ModelManifest)
    fitted = model_for_encoding(source, method)
    options = {
        "output": output,
        "split": split,
        "append": append,
        "replace": replace,
        "by_id": by_id,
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
        model_bytes, for_model = fitted.memory()
        if path := raw_path(collection):
            request = Request(
                command=("index", str(source.files)),
                source=path,
                reading=reading,
                columns=named_columns(columns),
                images=images_folder(images),
                other_options=changed_options(index, options),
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
        require_memory(for_model + for_encoders)
        require_device_on_workers(device)
        adds_to_model = append and is_same(output, model)
        inputs = [*stores, path, images, None if adds_to_model else source]
        out = stack.enter_context(job_transaction(output, overwrite, inputs))
        if raw is None:
            fingerprint = digest([data._fingerprint, *splits])
            work = open_for_adding(out, source, fingerprint, append)
        else:
            checked = check(raw, skip_bad)
            facts = checked.facts_fingerprint
            work = open_for_adding(out, source, checked.fingerprint, append, facts)
        assert work.manifest.model is not None
        own_copy = dataclasses.replace(fitted, tree=work.manifest.model)
        if raw is None:
            parts = {name: data[name] for name in splits}
            new = new_rows_of_dataset(data, splits, list(work.manifest.modalities))
            found = _recognised(work, own_copy, new, parts)
            match = _matched(found, replace, by_id)
            for name, part in parts.items():
                repair(work, own_copy, found.held, part, f"{new.dataset}/{name}")
            staged = list(_stage_splits(work, own_copy, parts, new, match))
            work.manifest.synthetic |= data.synthetic
        else:
            own = own_encoders(work.store, source, stored, classes)
            found = _recognised(work, own_copy, new_rows_of_raw(checked), {})
            if replace and "text" not in checked.digests and "text" in found.held.rows.modalities:
                checked = _for_each_caption(checked, found)
                found = _recognised(work, own_copy, new_rows_of_raw(checked), {})
            new, match = found.new, _matched(found, replace, by_id)
            staged = list(_stage_raw(work, own_copy, own, checked, new, match))
        change = change_for(found.held, new, match, staged)
        commit(work, change)
    replaced = int(np.count_nonzero(change.targets != NO_ROW))
    counts = {"added": len(change.targets) - replaced, "replaced": replaced}
    return info(output) | counts | {"blocks": work.blocks}


def _recognised(
    work: Job[IndexManifest], model: StoredModel, new: NewRows, splits: dict[str, Split]
) -> Recognition:
    """The incoming rows beside the held ones that concern them."""
    others: list[Iterable[str]] = [[f"{new.dataset}/{name}" for name in splits]]
    others += [split.groups for split in splits.values()]
    others += [new.contents[key] for key in new.identifying]
    others += [column for column in (new.groups, new.files) if column is not None]
    if new.naming == "position":  # which only the source's other rows give a meaning
        others.append([new.source])
    held = ExistingRows.with_groups_of(work.store, new.ids.tolist(), chain(*others))
    return Recognition(held, new, existing_digests(held, new, model, splits))


def _matched(found: Recognition, replace: bool, by_id: bool) -> UpsertPlan:
    match = plan_replace(found, by_id) if replace else plan_append(found)
    found.held.require_changeable(match.leaving)
    return match


def _for_each_caption(checked: Checked, found: Recognition) -> Checked:
    """What a source without texts says of a picture holds for all of its captions."""
    captions = captions_of(found)
    repeated = checked[np.repeat(np.arange(len(captions)), list(map(len, captions)))]
    return dataclasses.replace(
        repeated, rows=dataclasses.replace(repeated.rows, ids=[*chain(*captions)])
    )


def _stage_splits(
    work: Job[IndexManifest],
    model: StoredModel,
    splits: dict[str, Split],
    new: NewRows,
    match: UpsertPlan,
) -> Iterator[Staged]:
    for name, split in splits.items():
        rows = match.rows[new.splits[match.rows] == name]
        if len(rows):
            part = split._part(rows - np.argmax(new.splits == name))
            part = identified(part, new, rows, match.source)
            yield Staged(stage(work, model, part, f"{new.dataset}/{name}"), rows)


def _stage_raw(
    work: Job[IndexManifest],
    model: StoredModel,
    encoders: dict[str, StoredEncoder],
    checked: Checked,
    new: NewRows,
    match: UpsertPlan,
) -> Iterator[Staged]:
    """Only the rows that are to enter the index are extracted."""
    for positions, part in by_modalities(checked):
        chosen = np.flatnonzero(np.isin(positions, match.rows))
        if len(chosen):
            rows = positions[chosen]
            splits = new.splits[rows]
            about = [part.fingerprint, part.facts_fingerprint, chosen.tolist(), list(splits)]
            name = digest([new.source, *about])
            split = extracted(work.store.folder / INCOMING / name, part[chosen], encoders)
            split = identified(split, new, rows, match.source)
            yield Staged(stage(work, model, split, f"{name}/gallery", splits), rows)
