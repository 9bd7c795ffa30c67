"""The index that rows are added to: begun with a copy of the model, resumed, or finished."""

from dataclasses import replace

from dxm._errors import InputError
from dxm._plugins.stored_encoder import StoredEncoder, encoders_of
from dxm._stages.job import Job, begin_job, copied, copied_encoders
from dxm._store.documents import digest
from dxm._store.manifests import Identity, IndexManifest, ModelManifest
from dxm._store.store import Store
from dxm._store.transaction import Output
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
    if identity is None or manifest.source_hash or manifest.params.get("random_state", 0) is None:
        return manifest.edition
    split = identity.split or "train"
    return digest([identity.data_fingerprint, split, identity.method, identity.params])


def open_for_adding(
    out: Output,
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
