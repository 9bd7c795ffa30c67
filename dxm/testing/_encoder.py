"""The contract of an encoder."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from dxm._encoders import storing
from dxm._encoders.built_in import BuiltInEncoder
from dxm._encoders.features import MODALITIES, copies, in_batches, transformed
from dxm._encoders.images import open_image
from dxm._errors import InputError
from dxm._estimator import parameters
from dxm._estimator.storing import source_hash
from dxm._plugins.encoders import EncoderLike, as_encoder, encoder_class
from dxm._plugins.stored_encoder import PROBE_ITEMS, sample_size
from dxm._store.files import Files
from dxm._store.store import temporary_directory
from dxm._store.trees import StoredTree
from dxm.base import Encoder
from dxm.testing._shared import TRIED_ROWS, as_assertions, check_outputs, fitted_copy, require

SYNTHETIC_ITEMS = 40
WORDS = "red green blue small old bus boat train cat dog owl street river field sleeps runs"


def check_encoder(
    encoder: EncoderLike, items: Iterable[Any] | None = None, *, modality: str | None = None
) -> None:
    """Raise an ``AssertionError`` that says what is wrong, unless dxm can trust this encoder.

    It must leave its inputs unchanged, return one finite row of the same width for each item,
    give the same features when it is fitted or called again, treat an item alike in batches of
    any size, and behave the same after it is stored and loaded.

    Parameters
    ----------
    encoder
        An instance, a class or a name. It is copied, and stays as it is.
    items
        Texts, or PIL images, or the paths of images. By default 40 synthetic ones.
    modality
        ``"image"`` or ``"text"``. It is needed only if neither the encoder nor the items say
        which; strings then count as texts.

    Examples
    --------
    >>> import dxm
    >>> class Lengths(dxm.Encoder):
    ...     def transform(self, items):
    ...         return [[len(text), len(text.split())] for text in items]
    >>> dxm.testing.check_encoder(Lengths(), ["a red bus", "two boats", "an owl asleep"])
    """
    given = None if items is None else list(items)
    if given == [] or isinstance(items, str):
        raise InputError("items must be a list of texts or of images, with at least one.")
    modality = _modality(encoder, given, modality)
    everything = _items(given, modality)
    tried = everything[:TRIED_ROWS]
    with as_assertions():
        example = as_encoder(encoder, modality)
        sample = everything[: sample_size(example, modality)]
        fitted = _fitted(example, sample)
        _check_transform_keeps_its_input(fitted, tried)
        transformed(fitted, tried, tried if modality == "text" else ())  # so that a fault names one
        check_outputs(
            fitted,
            lambda one, size: [in_batches(one, tried, size or len(tried))],
            lambda: _fitted(example, sample),
            lambda: _stored_and_loaded(_fitted(example, sample), modality, tried),
            ("items", "batch"),
        )


def _modality(encoder: EncoderLike, items: list[Any] | None, given: str | None) -> str:
    owner = encoder if isinstance(encoder, Encoder) else encoder_class(encoder)
    modality = given or owner.modality
    if modality is None and items:
        modality = "text" if isinstance(items[0], str) else "image"
    if modality not in MODALITIES:
        raise InputError(
            'Say what this encoder takes: set modality = "image" or "text" on its class, or pass '
            "modality= or some items to check_encoder."
        )
    return modality


def _items(given: list[Any] | None, modality: str) -> list[Any]:
    if given is None:
        rng = np.random.default_rng(0)
        make = _synthetic_image if modality == "image" else _synthetic_text
        return [make(rng) for _ in range(SYNTHETIC_ITEMS)]
    return [_as_image(item) for item in given] if modality == "image" else given


def _as_image(item: Any) -> Image.Image:
    return item.convert("RGB") if isinstance(item, Image.Image) else open_image(os.fspath(item))


def _synthetic_text(rng: np.random.Generator) -> str:
    return " ".join(rng.choice(WORDS.split(), rng.integers(3, 12)))


def _synthetic_image(rng: np.random.Generator) -> Image.Image:
    """Discs on white. Its size varies, as that of photographs does."""
    width, height = rng.integers(64, 128, 2).tolist()
    image = Image.new("RGB", (width, height), "white")
    for x, y, size in rng.integers([0, 0, 5], [width, height, 20], (20, 3)).tolist():
        colour = tuple(rng.integers(0, 256, 3).tolist())
        ImageDraw.Draw(image).ellipse((x, y, x + size, y + size), colour)
    return image


def _fitted(example: Encoder, items: list[Any]) -> Encoder:
    given = copies(items)
    encoder = fitted_copy(example, given)
    require(given == items, encoder, "writes to its input: fit changed the items. Work on copies.")
    return encoder


def _check_transform_keeps_its_input(encoder: Encoder, items: list[Any]) -> None:
    given = copies(items)
    encoder.transform(given)
    require(
        given == items,
        encoder,
        "writes to its input: transform changed the items. Work on copies, as with "
        "`image.resize(size)` in place of `image.thumbnail(size)`.",
    )


def _stored_and_loaded(encoder: Encoder, modality: str, items: list[Any]) -> Encoder:
    with temporary_directory() as folder:
        tree = StoredTree(Files.at(folder), "encoder")
        if isinstance(encoder, BuiltInEncoder) and source_hash(type(encoder)) is None:
            tree.save(encoder._to_tree())
        else:
            tried = items[: PROBE_ITEMS[modality]]
            storing.save_with_probe(encoder, parameters.values(encoder), modality, tried, (), tree)
        return storing.from_tree(type(encoder), tree.load())
