"""An encoder as a tree, and back. The tree names the class, but holds none of its code.

Where the code has a hash, and so may be edited, the tree keeps a *probe*: a few items with their
features, by which a later version of the class shows that it still does the same.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from dxm._encoders.built_in import BuiltInEncoder
from dxm._encoders.devices import CPU
from dxm._encoders.features import in_batches, transformed
from dxm._estimator import parameters, probe
from dxm._estimator.storing import deserialise, require_same_when_loaded, serialise
from dxm._store.legacy import upgraded_encoder
from dxm._store.trees import StoredTree
from dxm.base import Encoder


def save_with_probe(
    encoder: Encoder,
    params: dict[str, Any],
    modality: str,
    tried: Sequence[Any],
    names: Sequence[str],
    out: StoredTree,
) -> list[str]:
    """Store it with the parameters that it was made from, and a probe of the ``tried`` items.

    Returns any warnings about it.
    """
    tree = {
        "kind": parameters.name_of(type(encoder)),
        "modality": modality,
        **serialise(encoder, params),
        "probe": {
            "items": [item if isinstance(item, str) else np.asarray(item) for item in tried],
            "features": transformed(encoder, tried, names),
        },
    }
    out.save(tree)
    return _check_stored(encoder, out.load())


def from_tree(cls: type[Encoder], saved: dict[str, Any], device: str = CPU) -> Encoder:
    """The tree's own form says how it is read: with a probe, or as ``BuiltInEncoder`` writes it."""
    if "probe" in saved:
        return deserialise(cls, saved)
    assert issubclass(cls, BuiltInEncoder)
    cls._require_packages()
    return cls._from_tree(upgraded_encoder(saved), device)


def passes_probe(
    encoder: Encoder, saved: dict[str, Any], tolerance: float, batch: int | None = None
) -> bool:
    """Whether the encoder gives the probe's items the features that were stored for them."""
    stored = saved["probe"]["items"]
    items = [item if isinstance(item, str) else Image.fromarray(item) for item in stored]
    features = in_batches(encoder, items, batch or len(items))
    return probe.agree([saved["probe"]["features"]], [features], tolerance)


def _check_stored(fitted: Encoder, saved: dict[str, Any]) -> list[str]:
    """Jobs use the stored encoder, so it must do what the fitted one does."""
    name = parameters.name_of(type(fitted))
    if not passes_probe(fitted, saved, probe.TOLERANCE):
        return [f"{name} gives other features each time for the same items."]
    loaded = from_tree(type(fitted), saved)
    require_same_when_loaded(fitted, loaded, lambda one: passes_probe(one, saved, probe.TOLERANCE))
    if not passes_probe(fitted, saved, probe.TOLERANCE, batch=1):
        return [
            f"What {name} gives for an item depends on the other items in its batch, so a query "
            "gets other features than the same item has in the data set."
        ]
    return []
