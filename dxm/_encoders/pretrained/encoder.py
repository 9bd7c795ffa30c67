"""The encoder for any pretrained model. Its files are kept, so none is fetched twice."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import fields
from typing import Any, Self

import numpy as np

from dxm._encoders.built_in import BuiltInEncoder
from dxm._encoders.devices import CPU
from dxm._encoders.pretrained.checkpoints import as_files, unpack_files
from dxm._encoders.pretrained.preparing import OneTowerError, in_int8, prepare, reopen
from dxm._encoders.pretrained.recipe import FLOAT32, INT8, PRECISIONS, Recipe
from dxm._encoders.pretrained.repository import Repository
from dxm._errors import InputError
from dxm._store.store import temporary_directory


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
            self._network = prepare(repository, self.modality, self.needs_two_towers)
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
        self.files_ = as_files(self._network.model, self._network.preparer)
        return self

    def transform(self, items: list[Any]) -> np.ndarray:
        return self._network.features(items)

    @classmethod
    def _from_tree(cls, saved: dict[str, Any], device: str = CPU) -> Self:
        """It keeps the open model alone, since the files would double its memory."""
        recipe = _stored_recipe(saved["recipe"])
        with temporary_directory() as folder:
            unpack_files(saved["files"], folder)
            encoder = cls(source=folder, modality=saved["modality"])
            encoder._network = reopen(folder, saved["modality"], recipe, device)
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
