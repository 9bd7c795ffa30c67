"""The encoder for any pretrained model. Its files are kept, so none is fetched twice."""

import hashlib
import json
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Self

import numpy as np
from PIL import Image

from dxm._encoders.built_in import RARE_THINGS, BuiltInEncoder
from dxm._encoders.devices import CPU
from dxm._encoders.pretrained import format_1, sentence_config, sentences, towers, vision
from dxm._encoders.pretrained.batches import by_shape, in_slices, inference
from dxm._encoders.pretrained.checkpoints import (
    Repository,
    as_files,
    open_config,
    open_model,
    open_preprocessor,
    unpack_files,
)
from dxm._encoders.pretrained.recipe import FLOAT32, INT8, PRECISIONS, Recipe
from dxm._errors import InputError
from dxm._store.store import temporary_directory

ROUNDING = 1e-5  # relative to the largest feature
#: The least cosine between an example's features in int8 and in float32.
FAITHFUL = 0.98


class OneTowerError(InputError):
    pass


@dataclass(frozen=True)
class LoadedModel:
    model: Any
    preprocessor: Any
    modality: str
    recipe: Recipe
    is_rounded: bool = False

    def on(self, device: str) -> "LoadedModel":
        """Where int8 can't run, the model stays in float32, which int8 approximates."""
        self.model.to(device)
        if self.recipe.precision != INT8:
            return self
        from dxm._encoders.pretrained import int8

        if not int8.runs_on(self.model.device):
            return self
        int8.convert(self.model)
        return replace(self, is_rounded=True)

    def features(self, items: list[Any]) -> np.ndarray:
        if self.is_rounded:
            # A batch changes the last bits of floats, and rounding would magnify that.
            return np.vstack([self._together([item]) for item in items])
        return self._together(items)

    def _together(self, items: list[Any]) -> np.ndarray:
        with inference():
            if self.recipe.format_1:
                return format_1.features(self.model, self.preprocessor, self.modality, items)
            if self.modality == "image":
                return np.vstack([self._of_images(batch) for batch in in_slices(items)])
            read = towers.of_texts if self.recipe.towers else sentences.of_texts
            return read(self.model, self.preprocessor, self.recipe, items)

    def _of_images(self, images: list[Any]) -> np.ndarray:
        inputs = [self.preprocessor(images=[image], return_tensors="pt") for image in images]
        embed = partial(towers.unit_embeddings, self.model, "image")
        if not self.recipe.towers:
            inputs = [{"pixel_values": one["pixel_values"]} for one in inputs]
            embed = partial(vision.features, self.model, self.recipe)
        return by_shape(inputs, embed, self.model.device)

    def characters_read(self, text: str) -> int:
        """How much of a text fits into the model's tokens."""
        recipe, tokenizer = self.recipe, self.preprocessor
        most = min(recipe.length, tokenizer.model_max_length) if recipe.format_1 else recipe.length

        def is_too_long(n_characters: int) -> bool:
            tokens = recipe.tokens(tokenizer, text[:n_characters], max_length=most + 1)
            return tokens["input_ids"].numel() > most

        if not is_too_long(len(text)):
            return len(text)
        return max(bisect_left(range(len(text)), True, key=is_too_long) - 1, 0)


def _open(repository: Repository, modality: str, needs_two_towers: bool) -> LoadedModel:
    source = repository.source
    modules = sentence_config.modules_of(repository) if modality == "text" else []
    if modules:
        sentence_config.require_kinds(modules[:1], ("Transformer", "CLIPModel"))
    folder = modules[0].folder if modules else ""
    config = open_config(source, folder)
    if towers.has_two_towers(config):
        sentence_config.require_kinds(modules[1:], ("Normalize",))
        model = towers.open_tower(source, config, modality)
        preprocessor = open_preprocessor(source, modality)
        recipe = towers.recipe_for(config, preprocessor, modality)
    elif needs_two_towers:
        raise OneTowerError
    elif modality == "image":
        preprocessor = open_preprocessor(source, modality)
        model, recipe = vision.open_vision_model(source, config)
    else:
        preprocessor = open_preprocessor(source, modality, folder)
        sentence_config.require_sentence_model(modules)
        recipe = sentence_config.recipe_for(repository, modules, config, preprocessor)
        model = sentences.open_text_model(source, config, folder)
    return LoadedModel(model, preprocessor, modality, recipe)


def _try_twice(network: LoadedModel) -> None:
    example = _example(network.modality)
    first = network.features([example])
    second = network.features([example])
    if first.ndim != 2 or not np.isfinite(first).all():
        raise InputError(f"it doesn't give one finite vector for each {network.modality}")
    if np.abs(first - second).max() > ROUNDING * np.abs(first).max():
        raise InputError(f"it gives other features each time for the same {network.modality}")


def in_int8(network: LoadedModel) -> LoadedModel:
    """The network with the precision int8, if that leaves an example's features alike."""
    from dxm._encoders.pretrained import int8

    if not int8.linear_layers(network.model):
        return network
    example = _example(network.modality)
    [exact] = network.features([example])
    rounded = replace(network, recipe=replace(network.recipe, precision=INT8)).on(CPU)
    [near] = rounded.features([example])
    cosine = exact @ near / (np.linalg.norm(exact) * np.linalg.norm(near))
    if not cosine >= FAITHFUL:
        raise InputError(
            f"--precision int8 changes the {network.modality} encoder's features too much: an "
            f"example's keep a cosine of only {cosine:.2f}. Leave the option out."
        )
    return rounded


def _example(modality: str) -> str | Image.Image:
    """In a blank image, a random choice of patches might not show."""
    if modality == "text":
        return "An example of a short text."
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8))


class Pretrained(BuiltInEncoder):
    """The model that ``source`` names: a Hugging Face name or a folder."""

    fit_items = 0
    modality: str
    _name = "pretrained"
    _needs = ("torch", "transformers")

    def __init__(
        self,
        *,
        source: str,
        modality: str,
        needs_two_towers: bool = False,
        precision: str = FLOAT32,
    ) -> None:
        self.source = source
        self.modality = modality
        self.needs_two_towers = needs_two_towers
        self.precision = precision

    def fit(self, items: list[Any]) -> Self:
        """Fetch the model, try it and keep its files. It learns nothing from ``items``."""
        repository = Repository(self.source)
        try:
            self._network = _open(repository, self.modality, self.needs_two_towers)
            _try_twice(self._network)
        except OneTowerError:
            raise not_two_towers(self.source) from None
        except Exception as error:  # transformers has no one class for a model that won't do
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise InputError(
                f"Can't use {self.source!r} as {self.modality} encoder: {cause}. Name a Hugging "
                "Face model, a folder with safetensors weights, one of sift, bow, tfidf and lda, "
                "or a class of your own as MODULE:CLASS."
            ) from None
        if self.precision == INT8:
            self._network = in_int8(self._network)
        self._unreachable = [] if self._network.recipe.towers else repository.unreachable
        self.recipe_ = self._network.recipe.to_tree()
        self.files_ = as_files(self._network.model, self._network.preprocessor)
        if self.modality == "text":  # or every search would have to encode them
            self.rare_things_ = self.transform(RARE_THINGS)
        return self

    def transform(self, items: list[Any]) -> np.ndarray:
        return self._network.features(items)

    @classmethod
    def _from_tree(cls, saved: dict[str, Any], device: str = CPU) -> Self:
        """It keeps the open model alone, since the files would double its memory."""
        modality, recipe = saved["modality"], _stored_recipe(saved["recipe"])
        with temporary_directory() as folder:
            unpack_files(saved["files"], folder)
            model, _ = open_model(folder, towers.class_name(recipe.towers, modality))
            preprocessor = open_preprocessor(folder, modality)
            encoder = cls(source=folder, modality=modality)
            encoder._network = LoadedModel(model, preprocessor, modality, recipe).on(device)
        return encoder

    def _weights(self) -> Iterable[np.ndarray]:
        yield from (data for name, data in self.files_.items() if name.endswith("safetensors"))
        if self.recipe_:  # the usual one gives the features of an encoder stored without any
            described = json.dumps(self.recipe_, sort_keys=True, default=_array_digest)
            yield np.frombuffer(described.encode(), np.uint8)

    def _warnings(self) -> list[str]:
        notes = []
        if self._unreachable:
            notes.append(
                f"Hugging Face is out of reach, and {self._unreachable[0]} of {self.source} isn't "
                "cached. If the model has that file, these features differ from its own: extract "
                "again with a connection and --overwrite."
            )
        if self.precision == INT8 and not self._network.is_rounded:
            notes.append(
                f"{self.source} runs in float32 here. int8 needs a model with linear layers, and "
                "an x86 processor with AVX2."
            )
        return notes


def not_two_towers(name: str) -> InputError:
    return InputError(
        f"--encoder takes a model with a tower for images and one for texts, such as siglip, and "
        f"{name} is none. Name it with --image-encoder or --text-encoder."
    )


def _stored_recipe(tree: dict[str, Any]) -> Recipe:
    unknown = set(tree) - {field.name for field in fields(Recipe)}
    if tree.get("precision", FLOAT32) not in PRECISIONS:
        unknown.add(tree["precision"])
    if unknown:
        raise InputError(f"This encoder was stored with {min(unknown)}. Upgrade dxm to use it.")
    return Recipe(**tree)


def _array_digest(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()
