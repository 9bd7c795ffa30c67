"""The encoder that a job was asked for, and the task that fits and stores it."""

import os
from dataclasses import dataclass
from typing import Any, Self, cast

from dxm._data.image_addresses import ImageAddress
from dxm._encoders import storing
from dxm._encoders.built_in import BuiltIn
from dxm._encoders.items import opened
from dxm._encoders.pretrained.encoder import Pretrained
from dxm._encoders.pretrained.recipe import INT8
from dxm._encoders.registry import EncoderLike, as_encoder
from dxm._estimator import parameters
from dxm._estimator.storing import source_hash
from dxm._estimator.traits import running
from dxm._store.documents import digest
from dxm._store.manifests import EncoderEntry
from dxm._store.trees import StoredTree
from dxm._user_code.classes import is_outside
from dxm._user_code.portable import Portable
from dxm.base import Encoder

FIT_ITEMS = {"image": 256, "text": 50_000}  # an open image takes up to 4 MB
PROBE_ITEMS = {"image": 4, "text": 16}


@dataclass(frozen=True)
class Choice:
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
    choice: Choice, sample: list[ImageAddress], probe: list[ImageAddress], out: StoredTree
) -> tuple[str, list[str]]:
    """Fit and store the encoder. Return its fingerprint, and any warnings about it."""
    encoder = parameters.build(choice.code.load(), choice.params)
    items = opened(choice.modality, sample)
    if isinstance(encoder, BuiltIn) and not choice.source_hash:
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
