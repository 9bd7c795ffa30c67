"""One call of ``index``: read the source, plan, stage what the index lacks, and commit."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from dxm._encoders.devices import require_device_on_workers
from dxm._encoders.images import Finding
from dxm._errors import InputError, collected_warnings, warn
from dxm._index.mutation.committing import Change, commit
from dxm._index.mutation.entering import Entering
from dxm._index.mutation.following import plan_update
from dxm._index.mutation.held import NO_ROW, HeldRows
from dxm._index.mutation.incoming import incoming_dataset, incoming_raw
from dxm._index.mutation.matching import Plan, captions_of
from dxm._index.mutation.recognising import Recognition
from dxm._index.mutation.staging import Staged, stage_dataset, stage_raw
from dxm._io.layouts.raw.plan import ItemPlan
from dxm._io.layouts.raw.reading import read_raw
from dxm._io.layouts.raw.walking import folder_digest
from dxm._io.request import Request
from dxm._plugins.encoders import EncoderLike
from dxm._plugins.methods import MethodLike
from dxm._plugins.stored_encoder import (
    EncoderSpec,
    StoredEncoder,
    encoders_of,
    memory_to_encode,
    memory_to_extract,
    named_classes,
)
from dxm._plugins.stored_model import StoredModel, model_for_encoding
from dxm._runtime.small_jobs import here_if_small, size_of
from dxm._runtime.tasks import require_memory
from dxm._stages.checking import Checked, check
from dxm._stages.collection import part_of, usable_splits
from dxm._stages.job import Job, begin_job, copied, copied_encoders, job_transaction
from dxm._stages.two_towers import begin_index
from dxm._store.dataset import Dataset
from dxm._store.documents import digest
from dxm._store.files import Location, url_of
from dxm._store.manifests import FolderState, Identity, IndexManifest, ModelManifest
from dxm._store.plain_files import is_same
from dxm._store.row_table import (
    FILE,
    PICTURE,
    STAMP,
    TAGS,
)
from dxm._store.store import Store
from dxm._store.transaction import Transaction
from dxm._version import __version__
from dxm.base import Encoder


@dataclass(frozen=True)
class Update:
    """The options of ``index``, with those that others imply."""

    output: Location
    names_model: bool
    overwrite: bool
    append: bool
    replace: bool
    by_id: bool
    #: Whether the source lists all of its rows, and the index is to have one for each.
    is_whole: bool
    sync: bool
    split: str | None
    skip_bad: bool
    method: MethodLike | None
    device: str

    def appends_to(self, store: Store[ModelManifest]) -> bool:
        return self.append and is_same(self.output, store.files.url)

    def plan(self, work: Job[IndexManifest], found: Recognition) -> tuple[Plan, dict[str, int]]:
        return plan_update(
            work.manifest, found, corrects=self.replace, by_id=self.by_id, sync=self.sync
        )


def add_dataset(model: Store[ModelManifest], data: Dataset, update: Update) -> dict[str, Any]:
    fitted = model_for_encoding(model, update.method)
    names = usable_splits(model, data, update.split)
    model_bytes, needed = fitted.memory()
    n_rows, n_values = size_of(data[name] for name in names)
    inputs = [data._store, None if update.appends_to(model) else model]
    with here_if_small(n_rows, n_values + model_bytes // 8):
        require_memory(needed)
        require_device_on_workers(update.device)
        with job_transaction(update.output, update.overwrite, inputs) as out:
            work = _open_for_adding(out, model, digest([data._fingerprint, *names]), update.append)
            assert work.manifest.model is not None
            own_copy = replace(fitted, tree=work.manifest.model)
            new = incoming_dataset(data, names, list(work.manifest.modalities))
            found = Recognition(work.store, own_copy, new)
            plan, counts = update.plan(work, found)
            staged = list(stage_dataset(work, own_copy, found, plan))
            work.manifest.synthetic |= data.synthetic
            _commit(work, found, plan, staged)
    return counts | {"blocks": work.blocks}


class RawSource:
    """One pass over a folder or a table. Of a folder, the index keeps a ``FolderState``."""

    def __init__(self, request: Request, update: Update) -> None:
        assert request.source is not None
        self._request = request
        self._update = update
        self._warnings: list[str] = []
        self._inputs = [request.source, request.images]
        self._url = url_of(request.source)
        #: It is taken first, so that whatever is written from now on shows the next time.
        self._digest = None
        if update.is_whole and request.source.is_dir():
            images = request.images and os.path.abspath(request.images)
            options: list[Any] = [request.columns, images, request.reading.encoding]
            options += [update.skip_bad, update.names_model, __version__]
            self._digest = digest([folder_digest(request.source), options])

    def start_index(self, towers: dict[str, EncoderSpec]) -> dict[str, Any]:
        """Where there is no model yet."""
        update = self._update
        with self._noting():
            rows, layout = read_raw(self._request)
        rows = part_of(rows, layout, update.split, (), always=True)
        require_memory(memory_to_extract(towers.values()))
        require_device_on_workers(update.device)
        with job_transaction(update.output, update.overwrite, self._inputs) as out:
            with self._noting():
                checked = check(rows, layout, update.skip_bad, skip_missing=update.is_whole)
            work = begin_index(out, towers, checked, update.device)
            classes = [spec.code.load() for spec in towers.values()]
            encoders = encoders_of(work.store, list(rows.items), classes, update.device)
            fitted = model_for_encoding(work.store, None)
            return self._enter(work, fitted, encoders, checked, layout)

    def add_with(self, model: Store[ModelManifest], named: list[EncoderLike]) -> dict[str, Any]:
        """``named`` has the user's own encoders."""
        update = self._update
        if update.appends_to(model) and (facts := self._if_unchanged(model.manifest)):
            return facts
        fitted = model_for_encoding(model, update.method)
        with self._noting():
            rows, layout = read_raw(self._request)
        classes = named_classes(model, named)
        stored = encoders_of(model, list(rows.items), classes, update.device)
        # Where nothing was learned, no class is foreign.
        takes_any_label = not update.names_model and model.manifest.method == "cosine"
        rows = part_of(rows, layout, update.split, _classes_in(model.manifest), takes_any_label)
        require_memory(fitted.memory()[1] + memory_to_encode(stored.values()))
        require_device_on_workers(update.device)
        inputs = [*self._inputs, None if update.appends_to(model) else model]
        with job_transaction(update.output, update.overwrite, inputs) as out:
            known = None
            if update.append and out.existing and isinstance(out.existing.manifest, IndexManifest):
                known = partial(_known_files, Store(out.files, out.existing.manifest))
            with self._noting():
                rows = rows.with_items_of(stored)
                checked = check(rows, layout, update.skip_bad, known, skip_missing=update.is_whole)
            facts_fingerprint = checked.facts_fingerprint
            work = _open_for_adding(
                out, model, checked.fingerprint, update.append, facts_fingerprint
            )
            assert work.manifest.model is not None
            own_copy = replace(fitted, tree=work.manifest.model)
            encoders = _own_encoders(work.store, model, stored, classes)
            return self._enter(work, own_copy, encoders, checked, layout)

    def _if_unchanged(self, manifest: ModelManifest) -> dict[str, Any] | None:
        """What the last command said of the folder, if neither it nor the index has changed."""
        state = manifest.folders.get(self._url) if isinstance(manifest, IndexManifest) else None
        if not state or state.digest != self._digest or (state.gone and self._update.sync):
            return None
        for message in state.warnings:
            warn(message)
        counts = {"added": 0, "replaced": 0, "moved": 0, "gone": state.gone, "removed": 0}
        return counts | {"left_out": state.left_out, "blocks": {"computed": 0, "reused": 0}}

    @contextmanager
    def _noting(self) -> Iterator[None]:
        """The block's warnings are given again for as long as the folder stays as it is."""
        try:
            with collected_warnings() as messages:
                yield
        finally:
            self._warnings += messages
            for message in messages:
                warn(message)

    def _enter(
        self,
        work: Job[IndexManifest],
        model: StoredModel,
        encoders: dict[str, StoredEncoder],
        checked: Checked,
        layout: ItemPlan,
    ) -> dict[str, Any]:
        update = self._update
        found = Recognition(work.store, model, incoming_raw(checked, layout, update.is_whole))
        lacks_captions = "text" not in checked.digests and "text" in found.held.rows.modalities
        if update.replace and lacks_captions:
            checked = _for_each_caption(checked, found)
            found = Recognition(work.store, model, incoming_raw(checked, layout, update.is_whole))
        with self._noting():
            plan, counts = update.plan(work, found)
        _commit(work, found, plan, list(stage_raw(work, model, encoders, checked, found, plan)))
        # Only now, so that a command which was stopped while it deleted is not taken for done.
        if self._digest and layout.is_self_contained and not _has_copies(found, plan):
            work.manifest.folders[self._url] = FolderState(
                digest=self._digest,
                warnings=self._warnings,
                left_out=layout.left_out,
                gone=counts["gone"],
            )
            work.publish()
        return counts | {"left_out": layout.left_out, "blocks": work.blocks}


def _commit(work: Job[IndexManifest], found: Recognition, plan: Plan, staged: list[Staged]) -> None:
    change = Entering(found, plan, staged).change() if staged else Change(found.held, plan.dropped)
    commit(work, change)


def _fingerprint(manifest: ModelManifest) -> str:
    """Two stores that a built-in method fitted alike hold the same model.

    Any other model is known by its edition.
    """
    identity = manifest.identity
    if identity and identity.model_fingerprint:
        return identity.model_fingerprint
    if identity and identity.encoders:  # an index that was begun without a model
        return digest({modality: one.fingerprint for modality, one in manifest.encoders.items()})
    if identity is None or manifest.source_hash or manifest.params.get("random_state", 0) is None:
        return manifest.edition
    split = identity.split or "train"
    return digest([identity.data_fingerprint, split, identity.method, identity.params])


def _open_for_adding(
    out: Transaction,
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

    keys = ("method", "source_hash", "params", "classes", "modalities", "symmetric", "synthetic")
    about = {key: getattr(source.manifest, key) for key in keys}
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
            found |= encoders_of(store, [modality], classes, encoder.device)
    return found


def _classes_in(manifest: ModelManifest) -> set[str]:
    """A model that learned nothing also has those of the rows that came later."""
    is_open = isinstance(manifest, IndexManifest) and manifest.method == "cosine"
    segments = getattr(manifest, "segments", []) if is_open else []
    return {*manifest.classes, *(name for segment in segments for name in segment.classes)}


def _known_files(store: Store[IndexManifest], files: list[str]) -> dict[str, Finding]:
    """By URL, what the latest look at each of these files showed, and at some others."""
    held = HeldRows(store, files)
    rows = zip(*map(held.column, (FILE, PICTURE, STAMP, TAGS)), strict=True)
    return {file: Finding(picture, stamp, tags) for file, picture, stamp, tags in rows if stamp}


def _for_each_caption(checked: Checked, found: Recognition) -> Checked:
    """What a source without texts says of a picture holds for all of its captions."""
    captions = captions_of(found)
    repeated = checked[np.repeat(np.arange(len(captions)), list(map(len, captions)))]
    return replace(repeated, rows=replace(repeated.rows, ids=[*chain(*captions)]))


def _has_copies(found: Recognition, plan: Plan) -> bool:
    """Whether a file has another's row, which is to move here once that other file goes."""
    twins = found.twins[(found.twins != NO_ROW) & (plan.targets == NO_ROW)]
    return any(map(found.moves.is_elsewhere, twins.tolist()))
