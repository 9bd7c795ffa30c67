"""An encoder on its way into a store, and a stored one joined with the class that runs it."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias, cast

import joblib
import numpy as np

from dxm._data.image_addresses import ImageAddress
from dxm._data.matrices import Matrix
from dxm._encoders.built_in import RARE_THINGS, BuiltInEncoder
from dxm._encoders.features import laid_out_like, opened, preview, transformed
from dxm._encoders.pretrained.checkpoints import Repository
from dxm._encoders.pretrained.encoder import Pretrained
from dxm._encoders.pretrained.recipe import INT8
from dxm._encoders.storing import from_tree, passes_probe, save_with_probe
from dxm._errors import InputError
from dxm._estimator import parameters, probe
from dxm._estimator.state import unpack
from dxm._estimator.storing import source_hash
from dxm._estimator.tags import running
from dxm._plugins.encoders import ENCODERS, EncoderLike, as_encoder, encoder_class
from dxm._plugins.registry import goes_by
from dxm._runtime.in_task import without_parents_threads
from dxm._store.documents import digest
from dxm._store.manifests import EncoderEntry, Manifest
from dxm._store.store import Store
from dxm._store.trees import StoredTree, arrays_in, gathered
from dxm._user_code.portable import PickledByValue
from dxm.base import Encoder

FIT_ITEMS = {"image": 256, "text": 50_000}  # an open image takes up to 4 MB
PROBE_ITEMS = {"image": 4, "text": 16}


@dataclass(frozen=True)
class EncoderSpec:
    """All that a task needs to make an encoder. No instance travels: it may hold a network."""

    modality: str
    name: str
    code: PickledByValue[type[Encoder]]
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
            code=PickledByValue(type(encoder)),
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
        entry = EncoderEntry(name=self.name, fingerprint=fingerprint, state=tree, true_colours=True)
        if self.source_hash:
            entry.source_hash = self.source_hash
            entry.params = parameters.plain(self.params)
        return entry


def _name(wanted: EncoderLike, encoder: Encoder) -> str:
    if isinstance(encoder, Pretrained):
        return encoder.source + (" in int8" if encoder.precision == INT8 else "")
    if isinstance(wanted, str | os.PathLike) and type(encoder) in ENCODERS.built_in.values():
        return os.fspath(wanted)
    return parameters.name_of(type(encoder))


def sample_size(encoder: Encoder, modality: str) -> int:
    if type(encoder).fit is Encoder.fit:
        return 0
    return FIT_ITEMS[modality] if encoder.fit_items is None else encoder.fit_items


def fit_encoder(
    spec: EncoderSpec, sample: list[ImageAddress], probed: list[ImageAddress], out: StoredTree
) -> tuple[str, list[str]]:
    """Fit and store the encoder. Return its fingerprint, and any warnings about it."""
    encoder = parameters.build(spec.code.load(), spec.params)
    items = opened(spec.modality, sample)
    if isinstance(encoder, BuiltInEncoder) and not spec.source_hash:
        encoder.fit(cast(list[Any], items))  # it only iterates, so images can stay lazy
        out.save(encoder._to_tree())
        return encoder._fingerprint(), encoder._warnings()
    with running(encoder, "fit"):
        encoder.fit(list(items))
    tried = list(opened(spec.modality, probed))
    names = [str(item) for item in probed]
    notes = save_with_probe(encoder, spec.params, spec.modality, tried, names, out)
    return digest([spec.identity, str(joblib.hash(unpack(out.load()["state"])))]), notes


#: The classes that a caller names for a store's encoders.
NamedEncoders: TypeAlias = Iterable[EncoderLike] | EncoderLike | None


@dataclass(frozen=True)
class StoredEncoder:
    """An encoder's address and its class, from which a task loads it."""

    tree: StoredTree
    modality: str
    source_hash: str | None
    code: PickledByValue[type[Encoder]] = field(compare=False, repr=False)
    device: str
    true_colours: bool = field(default=True, compare=False)

    def encode(self, raw: Sequence[ImageAddress]) -> tuple[Matrix, np.ndarray]:
        """The features and the previews of texts, or of the images at some addresses."""
        with without_parents_threads():
            encoder, example = self.tree.keep(self, self._load)
            items = list(opened(self.modality, raw, self.true_colours))
            features = transformed(encoder, items, [str(item) for item in raw])
        if example is not None:
            features = laid_out_like(example, features, encoder)
        return features, np.array([preview(item) for item in items], object)

    def characters_read(self, text: str) -> int:
        """How much of a text counts. Only a pretrained model is known to have a limit."""
        encoder, _ = self.tree.keep(self, self._load)
        is_limited = isinstance(encoder, Pretrained)
        return encoder._network.characters_read(text) if is_limited else len(text)

    def rare_things(self) -> Matrix:
        """The features of ``RARE_THINGS``, which a pretrained text model is stored with."""
        stored = self.tree.outline().get("rare_things")
        if stored is None or self.source_hash:
            return self.encode(RARE_THINGS)[0]
        return gathered(stored)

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
    return {modality: _with_its_class(store, modality, classes, device) for modality in present}


def listed_encoders(named: NamedEncoders) -> list[EncoderLike]:
    return [named] if isinstance(named, str | os.PathLike | Encoder | type) else list(named or ())


def named_classes(store: Store[Manifest], named: NamedEncoders) -> list[type[Encoder]]:
    """The classes that a caller named, each of which must be one that the store uses."""
    if not store.manifest.encoders:
        return []
    entries = store.manifest.encoders.values()
    classes = []
    for one in listed_encoders(named):
        cls = encoder_class(one)
        if not any(_is_class_of(entry, cls) for entry in entries):
            given = parameters.name_of(cls) if source_hash(cls) else repr(one)
            held = " and ".join(entry.name for entry in entries)
            raise InputError(
                f"{given} is no class of yours that {store.files} uses. Its features come from "
                f"{held}."
            )
        classes.append(cls)
    return classes


def _is_class_of(entry: EncoderEntry, cls: type[Encoder]) -> bool:
    return entry.source_hash is not None and goes_by(cls, entry.name)


def _with_its_class(
    store: Store[Manifest], modality: str, classes: list[type[Encoder]], device: str
) -> StoredEncoder:
    entry = store.manifest.encoders[modality]
    # A built-in encoder's entry has the name that the user gave, such as "bow:100".
    name = entry.name if entry.source_hash else entry.state.outline()["kind"]
    stored = (name, entry.source_hash, store.files)
    cls = _named_class(store, entry, classes) or ENCODERS.stored_class(*stored)
    current_hash = ENCODERS.checked_hash(cls, *stored, lambda: _passes_probe(cls, entry.state))
    code = PickledByValue(cls)
    return StoredEncoder(entry.state, modality, current_hash, code, device, entry.true_colours)


def _named_class(
    store: Store[Manifest], entry: EncoderEntry, classes: list[type[Encoder]]
) -> type[Encoder] | None:
    """The caller's class of just that name, or else one that has moved and is no other entry's."""
    by_name = {parameters.name_of(cls): cls for cls in classes}
    others = {other.name for other in store.manifest.encoders.values()}
    free = [cls for name, cls in by_name.items() if name not in others]
    moved = (cls for cls in free if _is_class_of(entry, cls))
    return by_name.get(entry.name) or next(moved, None)


def _passes_probe(cls: type[Encoder], tree: StoredTree) -> bool:
    saved = tree.load()
    return passes_probe(from_tree(cls, saved), saved, probe.SAME_CALL)


RUNNING_BYTES = 400 << 20  # PyTorch, transformers, and a batch of images with its activations
#: A model is copied as it is stored, or as it is rounded to int8.
COPIES = 1.5


def memory_to_extract(specs: Iterable[EncoderSpec]) -> int:
    """From the checkpoints' sizes, before any is downloaded."""
    sources = [spec.params["source"] for spec in specs if spec.is_pretrained]
    return _for_models([Repository(source).weight_bytes() for source in sources])


def memory_to_encode(encoders: Iterable[StoredEncoder]) -> int:
    trees = [encoder.tree for encoder in encoders if encoder.code.load() is Pretrained]
    return _for_models([sum(array.nbytes for array in arrays_in(tree)) for tree in trees])


def _for_models(sizes: list[int]) -> int:
    """A worker keeps every model that it has loaded."""
    return int(RUNNING_BYTES + sum(sizes) + COPIES * max(sizes)) if sizes else 0
