"""A user's encoder as a tree, and any encoder back from its tree, which holds none of its code.

The tree keeps a *probe*: a few items with their features, by which a later version of the class
shows that it still does the same.
"""

from collections.abc import Sequence
from typing import Any

import joblib
import numpy as np
from PIL import Image

from dxm._encoders.built_in import BuiltInEncoder
from dxm._encoders.devices import CPU
from dxm._encoders.features import in_batches, transformed
from dxm._errors import InputError
from dxm._estimator import parameters, probe
from dxm._estimator.state import learned, pack_attributes, unpack
from dxm._estimator.storing import lost_attributes
from dxm._store.trees import StoredTree
from dxm._user_code.classes import is_outside
from dxm.base import Encoder


def save_own(
    encoder: Encoder,
    params: dict[str, Any],
    modality: str,
    tried: Sequence[Any],
    names: Sequence[str],
    out: StoredTree,
) -> None:
    """Store it with the parameters that it was made from, and a probe of the ``tried`` items."""
    name = parameters.name_of(type(encoder))
    tree = {
        "kind": name,
        "modality": modality,
        "params": pack_attributes(params, name),
        "state": pack_attributes(learned(encoder), name),
    }
    tree["probe"] = {
        "items": [item if isinstance(item, str) else np.asarray(item) for item in tried],
        "features": transformed(encoder, tried, names),
    }
    out.save(tree)


def from_tree(cls: type[Encoder], saved: dict[str, Any], device: str = CPU) -> Encoder:
    if issubclass(cls, BuiltInEncoder) and not is_outside(cls):
        cls._require_packages()
        return cls._from_tree(saved, device)
    encoder = parameters.build(cls, unpack(saved["params"]))
    encoder.__dict__.update(unpack(saved["state"]))
    return encoder


def state_hash(saved: dict[str, Any]) -> str:
    return str(joblib.hash(unpack(saved["state"])))


def passes_probe(
    encoder: Encoder, saved: dict[str, Any], tolerance: float, batch: int | None = None
) -> bool:
    """Whether the encoder gives the probe's items the features that were stored for them."""
    stored = saved["probe"]["items"]
    items = [item if isinstance(item, str) else Image.fromarray(item) for item in stored]
    features = in_batches(encoder, items, batch or len(items))
    return probe.agree([saved["probe"]["features"]], [features], tolerance)


def check_stored(fitted: Encoder, saved: dict[str, Any]) -> list[str]:
    """Jobs use the stored encoder, so it must do what the fitted one does. Return any warnings."""
    name = parameters.name_of(type(fitted))
    if not passes_probe(fitted, saved, probe.TOLERANCE):
        return [f"{name} gives other features each time for the same items."]
    _require_same_when_loaded(fitted, from_tree(type(fitted), saved), saved)
    if not passes_probe(fitted, saved, probe.TOLERANCE, batch=1):
        return [
            f"What {name} gives for an item depends on the other items in its batch, so a query "
            "gets other features than the same item has in the data set."
        ]
    return []


def _require_same_when_loaded(fitted: Any, loaded: Any, saved: dict[str, Any]) -> None:
    lost = lost_attributes(fitted, loaded)
    cause = f"it lacks what was in {', '.join(lost)}" if lost else "it may keep something elsewhere"
    refusal = InputError(
        f"{parameters.name_of(type(fitted))} behaves differently once it is stored and loaded: "
        f"{cause}. Only attributes whose names end in _ are stored."
    )
    try:
        is_same = passes_probe(loaded, saved, probe.TOLERANCE)
    except Exception as error:
        if not lost:
            raise
        raise refusal from error
    if not is_same:
        raise refusal
