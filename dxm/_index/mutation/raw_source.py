"""Indexing a folder or a table: read it, check its images, and stage what the index lacks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from dxm._data.input_rows import InputRows
from dxm._encoders.devices import require_device_on_workers
from dxm._errors import collected_warnings, warn
from dxm._index.mutation.existing_rows import NO_ROW
from dxm._index.mutation.matching import UpsertPlan
from dxm._index.mutation.new_rows import new_rows_of_raw
from dxm._index.mutation.raw_rows import for_each_caption, known_files, stage_raw
from dxm._index.mutation.recognising import Recognition
from dxm._index.mutation.staging import open_for_adding, own_encoders
from dxm._index.mutation.update import Update, carry_out, planned, recognised
from dxm._io.layouts.raw.plan import ItemPlan
from dxm._io.layouts.raw.reading import read_raw
from dxm._io.layouts.raw.walking import folder_digest
from dxm._io.request import Request
from dxm._plugins.encoders import EncoderLike
from dxm._plugins.stored_encoder import (
    EncoderSpec,
    StoredEncoder,
    encoders_of,
    memory_to_encode,
    memory_to_extract,
    named_classes,
)
from dxm._plugins.stored_model import StoredModel, model_for_encoding
from dxm._runtime.tasks import require_memory
from dxm._stages.checking import Checked, check
from dxm._stages.collection import part_of
from dxm._stages.job import Job, job_transaction
from dxm._stages.two_towers import begin_index
from dxm._store.documents import digest
from dxm._store.files import url_of
from dxm._store.manifests import FolderState, IndexManifest, ModelManifest
from dxm._store.plain_files import is_same
from dxm._store.store import Store
from dxm._version import __version__


def start_index(towers: dict[str, EncoderSpec], request: Request, update: Update) -> dict[str, Any]:
    """Of a source for which there is no model yet."""
    source = _Source(request, update)
    rows, plan = source.read()
    rows = part_of(rows, plan, update.split, (), always=True)
    require_memory(memory_to_extract(towers.values()))
    require_device_on_workers(update.device)
    with job_transaction(update.output, update.overwrite, source.inputs) as out:
        with source.noting():
            checked = check(rows, plan, update.skip_bad, skip_missing=update.is_whole)
        work = begin_index(out, towers, checked, update.device)
        classes = [spec.code.load() for spec in towers.values()]
        encoders = encoders_of(work.store, list(rows.items), classes, update.device)
        return source.enter(work, model_for_encoding(work.store, None), encoders, checked, plan)


def add_source(
    model: Store[ModelManifest], named: list[EncoderLike], request: Request, update: Update
) -> dict[str, Any]:
    """``named`` has the user's own encoders."""
    source = _Source(request, update)
    adds_to_model = update.append and is_same(update.output, model.files.url)
    if adds_to_model and (facts := source.if_unchanged(model.manifest)):
        return facts
    fitted = model_for_encoding(model, update.method)
    rows, plan = source.read()
    classes = named_classes(model, named)
    stored = encoders_of(model, list(rows.items), classes, update.device)
    # Where nothing was learned, no class is foreign.
    takes_any_label = not update.names_model and model.manifest.method == "cosine"
    rows = part_of(rows, plan, update.split, _classes_in(model.manifest), takes_any_label)
    require_memory(fitted.memory()[1] + memory_to_encode(stored.values()))
    require_device_on_workers(update.device)
    inputs = [*source.inputs, None if adds_to_model else model]
    with job_transaction(update.output, update.overwrite, inputs) as out:
        known = None
        if update.append and out.existing and isinstance(out.existing.manifest, IndexManifest):
            known = partial(known_files, Store(out.files, out.existing.manifest))
        with source.noting():
            rows = rows.with_items_of(stored)
            checked = check(rows, plan, update.skip_bad, known, skip_missing=update.is_whole)
        work = open_for_adding(
            out, model, checked.fingerprint, update.append, checked.facts_fingerprint
        )
        assert work.manifest.model is not None
        own_copy = replace(fitted, tree=work.manifest.model)
        encoders = own_encoders(work.store, model, stored, classes)
        return source.enter(work, own_copy, encoders, checked, plan)


def _classes_in(manifest: ModelManifest) -> set[str]:
    """A model that learned nothing also has those of the rows that came later."""
    is_open = isinstance(manifest, IndexManifest) and manifest.method == "cosine"
    segments = getattr(manifest, "segments", []) if is_open else []
    return {*manifest.classes, *(name for segment in segments for name in segment.classes)}


class _Source:
    """One command's pass over a source. Of a folder, the index keeps a ``FolderState``."""

    def __init__(self, request: Request, update: Update) -> None:
        assert request.source is not None
        self._request = request
        self._update = update
        self._warnings: list[str] = []
        self.inputs = [request.source, request.images]
        self._url = url_of(request.source)
        #: It is taken first, so that whatever is written from now on shows the next time.
        self._digest = None
        if update.is_whole and request.source.is_dir():
            images = request.images and os.path.abspath(request.images)
            options: list[Any] = [
                request.columns,
                images,
                request.reading.encoding,
                update.skip_bad,
            ]
            options += [update.names_model, __version__]
            self._digest = digest([folder_digest(request.source), options])

    def if_unchanged(self, manifest: ModelManifest) -> dict[str, Any] | None:
        """What the last command said of the folder, if neither it nor the index has changed."""
        state = manifest.folders.get(self._url) if isinstance(manifest, IndexManifest) else None
        if not state or state.digest != self._digest or (state.gone and self._update.sync):
            return None
        for message in state.warnings:
            warn(message)
        counts = {"added": 0, "replaced": 0, "moved": 0, "gone": state.gone, "removed": 0}
        return counts | {"left_out": state.left_out, "blocks": {"computed": 0, "reused": 0}}

    @contextmanager
    def noting(self) -> Iterator[None]:
        """The block's warnings are given again for as long as the folder stays as it is."""
        try:
            with collected_warnings() as messages:
                yield
        finally:
            self._warnings += messages
            for message in messages:
                warn(message)

    def read(self) -> tuple[InputRows, ItemPlan]:
        with self.noting():
            return read_raw(self._request)

    def enter(
        self,
        work: Job[IndexManifest],
        model: StoredModel,
        encoders: dict[str, StoredEncoder],
        checked: Checked,
        plan: ItemPlan,
    ) -> dict[str, Any]:
        update = self._update
        found = recognised(work, model, new_rows_of_raw(checked, plan, update.is_whole), {})
        lacks_captions = "text" not in checked.digests and "text" in found.held.rows.modalities
        if update.replace and lacks_captions:
            checked = for_each_caption(checked, found)
            found = recognised(work, model, new_rows_of_raw(checked, plan, update.is_whole), {})
        with self.noting():
            match, counts = planned(work.manifest, found, update)
        staged = list(stage_raw(work, model, encoders, checked, found, match))
        carry_out(work, found, match, staged)
        # Only now, so that a command which was stopped while it deleted is not taken for done.
        if self._digest and plan.is_self_contained and not _has_copies(found, match):
            work.manifest.folders[self._url] = FolderState(
                digest=self._digest,
                warnings=self._warnings,
                left_out=plan.left_out,
                gone=counts["gone"],
            )
            work.publish()
        return counts | {"left_out": plan.left_out, "blocks": work.blocks}


def _has_copies(found: Recognition, match: UpsertPlan) -> bool:
    """Whether a file has another's row, which is to move here once that other file goes."""
    twins = found.twins[(found.twins != NO_ROW) & (match.targets == NO_ROW)]
    return any(map(found.moves.is_elsewhere, twins.tolist()))
