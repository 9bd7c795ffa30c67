"""From a model's name to the open model and its recipe, which have been tried."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from dxm._encoders.devices import CPU
from dxm._encoders.pretrained import format_1, sentence_config, sentences, towers, vision
from dxm._encoders.pretrained.batches import inference
from dxm._encoders.pretrained.checkpoints import open_config, open_model, open_preparer
from dxm._encoders.pretrained.recipe import INT8, Recipe
from dxm._encoders.pretrained.repository import Repository
from dxm._errors import InputError

ROUNDING = 1e-5  # relative to the largest feature
#: The least cosine between an example's features in int8 and in float32.
FAITHFUL = 0.98


class OneTowerError(InputError):
    pass


@dataclass(frozen=True)
class Network:
    model: Any
    preparer: Any
    modality: str
    recipe: Recipe
    is_rounded: bool = False

    def on(self, device: str) -> "Network":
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
                return format_1.features(self.model, self.preparer, self.modality, items)
            if self.modality == "image":
                embed = towers.of_images if self.recipe.towers else vision.of_images
                return embed(self.model, self.preparer, self.recipe, items)
            read = towers.of_texts if self.recipe.towers else sentences.of_texts
            return read(self.model, self.preparer, self.recipe, items)


def reopen(folder: str, modality: str, recipe: Recipe, device: str) -> Network:
    """From the files that dxm stored."""
    model, _ = open_model(folder, towers.class_name(recipe.towers, modality))
    return Network(model, open_preparer(folder, modality), modality, recipe).on(device)


def prepare(repository: Repository, modality: str, needs_two_towers: bool) -> Network:
    network = _open(repository, modality, needs_two_towers)
    _try_twice(network)
    return network


def _open(repository: Repository, modality: str, needs_two_towers: bool) -> Network:
    source = repository.source
    modules = sentence_config.modules_of(repository) if modality == "text" else []
    if modules:
        sentence_config.require_kinds(modules[:1], ("Transformer", "CLIPModel"))
    folder = modules[0].folder if modules else ""
    config = open_config(source, folder)
    if towers.has_two_towers(config):
        sentence_config.require_kinds(modules[1:], ("Normalize",))
        model = towers.open_tower(source, config, modality)
        preparer = open_preparer(source, modality)
        return Network(model, preparer, modality, towers.recipe_for(config, preparer, modality))
    if needs_two_towers:
        raise OneTowerError
    preparer = open_preparer(source, modality, folder)
    if modality == "image":
        model, recipe = vision.open_vision_model(source, config)
        return Network(model, preparer, modality, recipe)
    sentence_config.require_sentence_model(modules)
    recipe = sentence_config.recipe_for(repository, modules, config, preparer)
    return Network(sentences.open_text_model(source, config, folder), preparer, modality, recipe)


def _try_twice(network: Network) -> None:
    example = _example(network.modality)
    first = network.features([example])
    second = network.features([example])
    if first.ndim != 2 or not np.isfinite(first).all():
        raise InputError(f"it doesn't give one finite vector for each {network.modality}")
    if np.abs(first - second).max() > ROUNDING * np.abs(first).max():
        raise InputError(f"it gives other features each time for the same {network.modality}")


def in_int8(network: Network) -> Network:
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
