"""An encoder on its way into a store, and a stored one joined with the class that runs it."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias, cast

import numpy as np

from dxm._data.image_addresses import ImageAddress
from dxm._data.matrices import Matrix
from dxm._encoders import storing
from dxm._encoders.built_in import BuiltInEncoder
from dxm._encoders.features import laid_out_like, opened, preview, transformed
from dxm._encoders.pretrained.encoder import Pretrained
from dxm._encoders.pretrained.recipe import INT8
from dxm._encoders.pretrained.repository import Repository
from dxm._encoders.storing import from_tree, passes_probe
from dxm._errors import InputError, warn
from dxm._estimator import parameters, probe
from dxm._estimator.storing import source_hash
from dxm._estimator.traits import running
from dxm._plugins.encoders import BUILT_IN, ENTRY_POINTS, EncoderLike, as_encoder, encoder_class
from dxm._runtime.in_task import without_parents_threads
from dxm._store.documents import digest
from dxm._store.manifests import EncoderEntry, Manifest
from dxm._store.store import Store
from dxm._store.trees import StoredTree, arrays_in, load_once
from dxm._user_code.classes import (
    address_to_type,
    installed_class,
    is_outside,
    qualified_name,
    short_name,
)
from dxm._user_code.portable import Portable
from dxm.base import Encoder

FIT_ITEMS = {"image": 256, "text": 50_000}  # an open image takes up to 4 MB
PROBE_ITEMS = {"image": 4, "text": 16}


@dataclass(frozen=True)
class EncoderSpec:
    """All that a task needs to make an encoder. No instance travels: it may hold a network."""

    modality: str
    name: str
    code: Portable[type[Encoder]]
    params: dict[str, Any]
    source_hash: str | None
    #: The most training items that its fit is given.
    fit_items: int

    @classmethod
    def of(cls, wanted: EncoderLike, modality: str, seed: int, precision: str) -> Self:
        encoder = as_encoder(wanted, modality, seed)
        if isinstance(encoder, Pretrained):
            encoder.precision = precision
        return cls(
            modality=modality,
            name=_name(wanted, encoder),
            code=Portable(type(encoder)),
            params=parameters.values(encoder),
            source_hash=source_hash(type(encoder)),
            fit_items=sample_size(encoder, modality),
        )

    @property
    def is_pretrained(self) -> bool:
        return self.code.load() is Pretrained

    @property
    def identity(self) -> str:
        """An extraction resumes only while this stays the same."""
        if self.source_hash is None:
            return self.name
        params = parameters.plain(self.params)
        arguments = ", ".join(f"{key}={value!r}" for key, value in params.items())
        return f"{self.name}({arguments}) with the code {self.source_hash}"

    def entry(self, fingerprint: str, tree: StoredTree) -> EncoderEntry:
        entry = EncoderEntry(name=self.name, fingerprint=fingerprint, state=tree)
        if self.source_hash:
            entry.source_hash = self.source_hash
            entry.params = parameters.plain(self.params)
        return entry


def _name(wanted: EncoderLike, encoder: Encoder) -> str:
    if isinstance(encoder, Pretrained):
        return encoder.source + (" in int8" if encoder.precision == INT8 else "")
    if isinstance(wanted, str | os.PathLike) and not is_outside(type(encoder)):
        return os.fspath(wanted)
    return parameters.name_of(type(encoder))


def sample_size(encoder: Encoder, modality: str) -> int:
    if type(encoder).fit is Encoder.fit:
        return 0
    return FIT_ITEMS[modality] if encoder.fit_items is None else encoder.fit_items


def fit_encoder(
    choice: EncoderSpec, sample: list[ImageAddress], probe: list[ImageAddress], out: StoredTree
) -> tuple[str, list[str]]:
    """Fit and store the encoder. Return its fingerprint, and any warnings about it."""
    encoder = parameters.build(choice.code.load(), choice.params)
    items = opened(choice.modality, sample)
    if isinstance(encoder, BuiltInEncoder) and not choice.source_hash:
        encoder.fit(cast(list[Any], items))  # it only iterates, so images can stay lazy
        out.save(encoder._to_tree())
        return encoder._fingerprint(), encoder._warnings()
    with running(encoder, "fit"):
        encoder.fit(list(items))
    tried = list(opened(choice.modality, probe))
    names = [str(item) for item in probe]
    storing.save_own(encoder, choice.params, choice.modality, tried, names, out)
    saved = out.load()
    notes = storing.check_stored(encoder, saved)
    return digest([choice.identity, storing.state_hash(saved)]), notes


#: The classes that a caller names for a store's encoders.
NamedEncoders: TypeAlias = Iterable[EncoderLike] | EncoderLike | None


@dataclass(frozen=True)
class StoredEncoder:
    """An encoder's address and its class, from which a task loads it."""

    tree: StoredTree
    modality: str
    source_hash: str | None
    code: Portable[type[Encoder]] = field(compare=False, repr=False)
    device: str

    def encode(self, raw: Sequence[ImageAddress]) -> tuple[Matrix, np.ndarray]:
        """The features and the previews of texts, or of the images at some addresses."""
        with without_parents_threads():
            encoder, example = load_once(self, self._load)
            items = list(opened(self.modality, raw))
            features = transformed(encoder, items, [str(item) for item in raw])
        if example is not None:
            features = laid_out_like(example, features, encoder)
        return features, np.array([preview(item) for item in items], object)

    def _load(self) -> tuple[Encoder, Matrix | None]:
        """The encoder and, for a user's, features that show its width."""
        saved = self.tree.load_except("files")  # a pretrained model's, which it streams to disk
        example = saved["probe"]["features"] if self.source_hash else None
        return from_tree(self.code.load(), saved, self.device), example


def encoders_of(
    store: Store[Manifest], modalities: Sequence[str], classes: list[type[Encoder]], device: str
) -> dict[str, StoredEncoder]:
    """The encoders that a store has for some of these modalities.

    A user's class must be among the ``classes``, unless it is installed.
    """
    present = [modality for modality in modalities if modality in store.manifest.encoders]
    if not present:
        raise InputError(
            f"{store.files} has no encoder for a raw {' or '.join(modalities)}: its data did not "
            "come from `dxm extract`. Give it features instead."
        )
    return {modality: _joined(store, modality, classes, device) for modality in present}


def named_classes(store: Store[Manifest], named: NamedEncoders) -> list[type[Encoder]]:
    """The classes that a caller named, each of which must be one that the store uses."""
    if named is None or not store.manifest.encoders:
        return []
    if isinstance(named, str | os.PathLike | Encoder | type):
        named = [named]
    entries = store.manifest.encoders.values()
    classes = []
    for one in named:
        cls = encoder_class(one)
        if not any(_is_class_of(entry, cls) for entry in entries):
            given = qualified_name(cls) if is_outside(cls) else repr(one)
            held = " and ".join(entry.name for entry in entries)
            raise InputError(
                f"{given} is no class of yours that {store.files} uses. Its features come from "
                f"{held}."
            )
        classes.append(cls)
    return classes


def _is_class_of(entry: EncoderEntry, cls: type[Encoder]) -> bool:
    """A class may have moved, as from a notebook to a module."""
    if not entry.source_hash or not is_outside(cls):
        return False
    return short_name(qualified_name(cls)) == short_name(entry.name)


def _joined(
    store: Store[Manifest], modality: str, classes: list[type[Encoder]], device: str
) -> StoredEncoder:
    entry = store.manifest.encoders[modality]
    cls = _own_class(store, entry, classes) if entry.source_hash else _built_in_class(store, entry)
    current_hash = source_hash(cls)
    if current_hash != entry.source_hash:
        _require_same_features(store, entry, cls)
    return StoredEncoder(entry.state, modality, current_hash, Portable(cls), device)


def _built_in_class(store: Store[Manifest], entry: EncoderEntry) -> type[Encoder]:
    kind = entry.state.outline()["kind"]
    if kind not in BUILT_IN:
        raise InputError(f"{store.files} holds the encoder {kind}. Upgrade dxm to use it.")
    return BUILT_IN[kind]


def _own_class(
    store: Store[Manifest], entry: EncoderEntry, classes: list[type[Encoder]]
) -> type[Encoder]:
    name = entry.name
    for cls in classes:
        if qualified_name(cls) == name:
            return cls
    others = {other.name for other in store.manifest.encoders.values()}
    for cls in classes:
        if _is_class_of(entry, cls) and qualified_name(cls) not in others:
            return cls
    if offered := installed_class(name, ENTRY_POINTS, Encoder):
        return offered
    own_name = short_name(name)
    address = address_to_type(name)
    raise InputError(
        f"Raw items need the code of {name}, which {store.files} doesn't hold, and dxm imports "
        f"nothing on a store's word. Name it with --encoder {address}, or in Python with "
        f"encoders=[{own_name}]."
    )


def _require_same_features(store: Store[Manifest], entry: EncoderEntry, cls: type[Encoder]) -> None:
    """An edit to a comment does no harm. Other edits would mix two encoders' features."""
    saved = entry.state.load()
    edited = f"The code of {entry.name} has changed since it made the features for {store.files}"
    if not passes_probe(from_tree(cls, saved), saved, probe.SAME_CALL):
        raise InputError(
            f"{edited}, and now gives other features. Extract and fit again, or restore the code."
        )
    warn(f"{edited}. It still gives the same features for a few of the items.")


RUNNING_BYTES = 400 << 20  # PyTorch, transformers, and a batch of images with its activations
#: A model is copied as it is stored, or as it is rounded to int8.
COPIES = 1.5


def memory_to_extract(choices: Iterable[EncoderSpec]) -> int:
    """From the checkpoints' sizes, before any is downloaded."""
    sources = [choice.params["source"] for choice in choices if choice.is_pretrained]
    return _for_models([Repository(source).weight_bytes() for source in sources])


def memory_to_encode(encoders: Iterable[StoredEncoder]) -> int:
    trees = [encoder.tree for encoder in encoders if encoder.code.load() is Pretrained]
    return _for_models([sum(array.nbytes for array in arrays_in(tree)) for tree in trees])


def _for_models(sizes: list[int]) -> int:
    """A worker keeps every model that it has loaded."""
    return int(RUNNING_BYTES + sum(sizes) + COPIES * max(sizes)) if sizes else 0
