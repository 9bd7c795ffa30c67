"""Opening the index, and encoding new rows into pending segments, which searches don't see yet."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dxm._data.directions import EncodingKey
from dxm._errors import InputError, warn
from dxm._index.mutation.existing_rows import NO_ROW, ExistingRows
from dxm._index.mutation.new_rows import NewRows
from dxm._plugins.stored_encoder import StoredEncoder, encoders_of
from dxm._plugins.stored_model import StoredModel
from dxm._runtime.rows import block_rows, even_parts, ranges
from dxm._stages.encoding import count_flags, encode_segments, plan_segment, vector_widths
from dxm._stages.job import Job, begin_job, copied, copied_encoders
from dxm._store import segments as stored_segments
from dxm._store.arrays import write_rows
from dxm._store.dataset import Split
from dxm._store.documents import digest
from dxm._store.manifests import Identity, IndexManifest, ModelManifest, Segment
from dxm._store.row_table import READ_FROM, SOURCE, SOURCE_ID, concat
from dxm._store.segments import delete_unlisted, known_by, new_stem, write_lookup
from dxm._store.selections import Filled, InMemory
from dxm._store.store import Store
from dxm._store.transaction import Transaction
from dxm.base import Encoder

ABOUT_THE_MODEL = (
    "method",
    "source_hash",
    "params",
    "classes",
    "modalities",
    "symmetric",
    "synthetic",
)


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


def open_for_adding(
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

    about = {key: getattr(source.manifest, key) for key in ABOUT_THE_MODEL}
    return begin_job(out, IndexManifest, identity, copy_model, **about)


def own_encoders(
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


@dataclass(frozen=True)
class Staged:
    """Encoded rows, with the ids and groups of their source."""

    segments: Sequence[Segment]
    #: The positions of its rows among the incoming ones.
    rows: np.ndarray

    @property
    def prefix(self) -> str:
        """For the ids and groups' names that are taken."""
        return f"{self.segments[0].split}{self.segments[0].name}/"


def identified(split: Split, new: NewRows, rows: np.ndarray, source: str) -> Split:
    """A split of these incoming ``rows``, with the columns by which the index will know them."""
    columns = dict(split._entry.columns)
    columns[SOURCE] = Filled((len(rows),), source)
    if source.partition("#")[0] != new.source:
        columns[READ_FROM] = Filled((len(rows),), new.source)
    columns[SOURCE_ID] = InMemory(new.ids[rows])
    for name, contents in new.contents.items():
        columns.setdefault(name, InMemory(contents[rows]))
    return Split(split._name, split._classes, split._entry.model_copy(update={"columns": columns}))


def stage(
    work: Job[IndexManifest],
    model: StoredModel,
    split: Split,
    origin: str,
    split_names: np.ndarray | None = None,
) -> list[Segment]:
    """Encode a split, or take up the pending segments in which that was begun."""
    # Segments of one length have blocks of one length, which many workers finish together.
    parts = [
        split._part(rows) for rows in even_parts(np.arange(len(split)), stored_segments.MOST_ROWS)
    ]
    segments = [segment for segment in work.manifest.pending if segment.origin == origin]
    if not _are_planned_for(segments, parts):
        segments = _plan(work, model, split, parts, origin, split_names)
    encode_segments(work, model, list(zip(segments, parts, strict=True)))
    _, notes = count_flags(segments)
    for note in notes:
        warn(note)
    return segments


def _are_planned_for(segments: list[Segment], parts: list[Split]) -> bool:
    return len(segments) == len(parts) and all(
        SOURCE in segment.columns
        and segment.columns[SOURCE][0] == part._entry.columns[SOURCE][0]
        and np.array_equal(segment.ids.read(), part.ids)
        for segment, part in zip(segments, parts, strict=True)
    )


def _plan(
    work: Job[IndexManifest],
    model: StoredModel,
    split: Split,
    parts: list[Split],
    origin: str,
    split_names: np.ndarray | None,
) -> list[Segment]:
    manifest, folder = work.manifest, work.store.folder
    widths = vector_widths(manifest, model, split, None, queries=True)
    delete_unlisted(work.store)
    # A number is published with the plan, before any block, so a stop can't change the rows' ids.
    first = manifest.segments_begun + 1
    manifest.segments_begun += len(parts)
    segments = []
    for number, part in enumerate(parts, first):
        stem = new_stem(str(number))
        segment = plan_segment(folder, stem, part, widths)
        segment.name = str(number)
        segment.origin = origin
        segment.lookup = write_lookup(folder, stem, known_by(segment))
        segments.append(segment)
    if split_names is not None:
        for segment, span in concat(segments).spans():
            path = f"{folder.path}/{new_stem(segment.name)}.splits"
            segment.splits = write_rows(folder.files, path, iter([split_names[span]]))
    others = [segment for segment in manifest.pending if segment.origin != origin]
    manifest.pending = others + segments
    work.publish()
    return segments


def repair(
    work: Job[IndexManifest], model: StoredModel, held: ExistingRows, split: Split, origin: str
) -> None:
    """For the rows of a split that the index holds, count the blocks, and restore any lost one."""
    row_in_split = np.full(len(held), NO_ROW)
    if len(made_of_it := np.flatnonzero(held.origins == origin)):
        position = {name: row for row, name in enumerate(split.ids)}
        ids = held.source_ids[made_of_it]
        row_in_split[made_of_it] = [position.get(name, NO_ROW) for name in ids]
    for segment, span in held.rows.spans():
        rows = row_in_split[span]
        n_rows = int(np.count_nonzero(rows != NO_ROW))
        if n_rows == len(rows) and segment.origins is None:
            encode_segments(work, model, [(segment, split._part(rows))])
        elif n_rows:
            keys = [
                key
                for key in segment.encodings
                if EncodingKey.parse(key).modality in split.features
            ]
            work.blocks["reused"] += len(keys) * len(ranges(n_rows, block_rows(n_rows)))
