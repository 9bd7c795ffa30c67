"""Encoders by name: fitting, storing and applying them."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dxm._data.matrices import Matrix
from dxm._encoders import pretrained, visual_words, words
from dxm._encoders.images import open_image, thumbnail
from dxm._errors import InputError
from dxm._store.manifests import EncoderEntry, Manifest
from dxm._store.store import Store
from dxm._store.trees import StoredTree, load_once

FITTED = {"image": ("sift",), "text": ("bow", "tfidf", "lda")}
PRETRAINED = "pretrained"
NEEDS = {"sift": ("cv2",), PRETRAINED: ("torch", "transformers")}
#: How many training items a fit looks at.
FIT_ITEMS = {"sift": 1000, "bow": 200_000, "tfidf": 200_000, "lda": 50_000, PRETRAINED: 1}
PREVIEW_CHARACTERS = 600


def require(kind: str) -> None:
    if absent := [module for module in NEEDS.get(kind, ()) if find_spec(module) is None]:
        raise InputError(
            f"This encoder needs {' and '.join(absent)}. "
            'In the folder of dxm, run: pip install ".[extract]"'
        )


@dataclass(frozen=True)
class Choice:
    modality: str
    kind: str
    name: str
    size: int | None = None

    @classmethod
    def parse(cls, modality: str, name: str) -> "Choice":
        """``sift``, ``sift:1000``, a Hugging Face name or a folder."""
        kind, colon, size = name.partition(":")
        if kind in FITTED[modality]:
            if colon and not (size.isdecimal() and int(size) > 0):
                raise InputError(f"{name!r} needs a size of 1 or more, as in {kind}:100.")
            choice = cls(modality, kind, name, int(size) if colon else None)
        elif any(kind in kinds for kinds in FITTED.values()):
            raise InputError(
                f"{kind} is no {modality} encoder. Use {', '.join(FITTED[modality])} or a "
                "pretrained model."
            )
        else:
            folder = Path(name).expanduser()
            choice = cls(modality, PRETRAINED, str(folder.absolute()) if folder.is_dir() else name)
        require(choice.kind)
        return choice


def fit_encoder(choice: Choice, items: list[str], seed: int, out: StoredTree) -> str:
    """Store the encoder, and return a fingerprint of what it learned."""
    if choice.kind == PRETRAINED:
        example = Image.new("RGB", (64, 64)) if choice.modality == "image" else "example"
        learned = pretrained.fit(choice.name, choice.modality, example)
    elif choice.kind == "sift":
        learned = visual_words.fit(map(open_image, items), choice.size, seed)
    else:
        learned = words.fit(choice.kind, items, choice.size, seed)
    out.save({"kind": choice.kind, "modality": choice.modality, **learned})
    weights = [x for name, x in learned.get("files", {}).items() if name.endswith("safetensors")]
    fingerprint = hashlib.sha256(choice.kind.encode())
    for array in weights or learned.values():
        fingerprint.update(np.ascontiguousarray(array).tobytes())
    return fingerprint.hexdigest()[:32]


def encoders_of(model: Store[Manifest], modalities: Iterable[str]) -> dict[str, EncoderEntry]:
    """The encoders that a model has for some of these modalities."""
    known = model.manifest.encoders
    if not known.keys() & set(modalities):
        raise InputError(
            f"{model.files} has no encoder for a raw {' or '.join(modalities)}: its data did not "
            "come from `dxm extract`. Give it features instead."
        )
    return {m: known[m] for m in modalities if m in known}


def _load(tree: StoredTree) -> Callable[[list[Any]], Matrix]:
    state = tree.load()
    require(state["kind"])
    if state["kind"] == PRETRAINED:
        return pretrained.load(state, state["modality"])
    return (visual_words if state["kind"] == "sift" else words).load(state)


def encode(tree: StoredTree, modality: str, items: list[str]) -> tuple[Matrix, np.ndarray]:
    """The features and the previews of texts, or of the images at some paths."""
    if modality == "image":
        inputs: list[Any] = [open_image(path) for path in items]
        previews = [thumbnail(image) for image in inputs]
    else:
        inputs = items
        previews = [
            text[:PREVIEW_CHARACTERS] + "…" * (len(text) > PREVIEW_CHARACTERS) for text in items
        ]
    return load_once(("encoder", tree), lambda: _load(tree))(inputs), np.array(previews, object)
