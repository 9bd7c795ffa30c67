"""What dxm's own encoders share: a name, the packages that they need, and a plain tree."""

import hashlib
from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any, ClassVar, Self

import numpy as np

from dxm._encoders.devices import CPU
from dxm._errors import InputError
from dxm._estimator.state import learned
from dxm._extras import how_to_add
from dxm.base import Encoder

#: Things that few collections show. Their best hits tell a search what a chance match looks like.
RARE_THINGS = [
    *("a saxophone", "a cactus", "a glacier", "a jellyfish", "a typewriter", "a microscope"),
    *("an igloo", "a hedgehog", "a chandelier", "a forklift", "a sundial", "a peacock feather"),
    *("a suit of armour", "origami", "a sewing machine", "an avocado", "a stethoscope"),
    *("a fossil", "archery", "a totem pole", "a lobster", "a roulette wheel", "a mosaic"),
    *("an oil rig", "accordion", "scorpion", "dentist", "calligraphy", "mushrooms"),
    *("sumo wrestlers in a ring", "a solar eclipse", "a blacksmith at an anvil"),
]


class BuiltInEncoder(Encoder):
    """The names of its learned attributes, less the final ``_``, are part of the format."""

    _name: ClassVar[str]
    _needs: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def _require_packages(cls) -> None:
        absent = [module for module in cls._needs if find_spec(module) is None]
        if absent:
            raise InputError(f"This encoder needs {' and '.join(absent)}. {how_to_add('extract')}")

    def _to_tree(self) -> dict[str, Any]:
        state = {name.removesuffix("_"): value for name, value in learned(self).items()}
        return {"kind": self._name, "modality": self.modality, **state}

    @classmethod
    def _from_tree(cls, saved: dict[str, Any], device: str = CPU) -> Self:
        """Only a pretrained encoder has a use for the ``device``."""
        encoder = cls()
        for name, value in saved.items():
            if name not in ("kind", "modality"):
                setattr(encoder, f"{name}_", value)
        return encoder

    def _fingerprint(self) -> str:
        fingerprint = hashlib.sha256(self._name.encode())
        for array in self._weights():
            fingerprint.update(np.ascontiguousarray(array).data)
        return fingerprint.hexdigest()[:32]

    def _warnings(self) -> list[str]:
        """What the user should know about the fit."""
        return []

    def _weights(self) -> Iterable[np.ndarray]:
        """The arrays by which two encoders of this kind are told apart."""
        return learned(self).values()
