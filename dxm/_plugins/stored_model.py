"""A store's model, joined with the class that runs it."""

from dataclasses import dataclass, field, replace
from typing import Any

from dxm._errors import InputError
from dxm._estimator import probe
from dxm._estimator.fitting import fitted_on, held_encoders
from dxm._estimator.parameters import name_of
from dxm._estimator.state import learned, unpack
from dxm._estimator.storing import from_tree, source_hash
from dxm._plugins.methods import BUILT_IN, METHODS, MethodLike, method_class
from dxm._plugins.registry import goes_by
from dxm._runtime.cluster import affordable
from dxm._store.files import Location
from dxm._store.legacy import upgrade_model
from dxm._store.manifests import ModelManifest
from dxm._store.store import Store, again_if_replaced, open_store
from dxm._store.trees import StoredTree, arrays_in, gathered
from dxm._user_code.portable import PickledByValue
from dxm.base import Method


@dataclass(frozen=True)
class StoredModel:
    """A model's address and its class, from which a task loads it.

    Without a class it can only rank vectors, as the built-in class that the tree names for that.
    """

    tree: StoredTree
    source_hash: str | None
    code: PickledByValue[type[Method]] | None = field(compare=False, repr=False)

    @classmethod
    def fitted_by(cls, method: type[Method], store: Store[Any]) -> "StoredModel":
        return cls(
            store.manifest.model, source_hash(method) or name_of(method), PickledByValue(method)
        )

    def load(self) -> Method:
        if self.code is None:
            return _stand_in(self.tree)
        return from_tree(self.code.load(), self.tree.load())

    def cached(self) -> Method:
        """A worker loads a model once."""
        return self.tree.keep(self, self.load)

    def memory(self) -> tuple[int, int]:
        """The bytes of its arrays, and those that a worker needs to apply it."""
        outline = self.tree.outline()
        stored = sum(array.nbytes for array in arrays_in(outline))
        least = outline["state"].get("_least_memory_", 3 * stored)
        return stored, affordable(3 * stored, least)


def _stand_in(tree: StoredTree) -> Method:
    scored_as = tree.outline()["scored_as"]
    if scored_as["method"] not in BUILT_IN:
        return Method()
    model = BUILT_IN[scored_as["method"]](**scored_as["params"])
    model.__dict__.update(unpack(tree.load()["state"]))
    upgrade_model(model.__dict__)
    return model


def model_for_encoding(store: Store[Any], method: MethodLike | None) -> StoredModel:
    """The model with its own class, which ``method`` must name unless it is installed."""
    manifest: ModelManifest = store.manifest
    tree = manifest.model
    assert tree is not None
    stored = (store.manifest.method, manifest.source_hash, store.files)
    cls = METHODS.stored_class(*stored) if method is None else _matching_class(store, method)
    current_hash = METHODS.checked_hash(cls, *stored, lambda: _passes_probe(cls, tree.load()))
    return StoredModel(tree, current_hash or name_of(cls), PickledByValue(cls))


def _passes_probe(cls: type[Method], saved: dict[str, Any]) -> bool:
    rows, expected = saved["probe"]["rows"], saved["probe"]["outputs"]
    if not expected:
        return False
    return probe.agree(expected, probe.outputs(from_tree(cls, saved), rows), probe.SAME_CALL)


def model_for_ranking(store: Store[Any], method: MethodLike | None) -> StoredModel:
    """Enough of the model to rank stored vectors. Most users' methods need no code for that."""
    manifest: ModelManifest = store.manifest
    assert manifest.model is not None
    if method is None and manifest.source_hash and manifest.model.outline()["scored_as"]:
        return StoredModel(manifest.model, None, None)
    return model_for_encoding(store, method)


def is_class_of(store: Store[Any], cls: type[Method]) -> bool:
    return goes_by(cls, store.manifest.method)


def _matching_class(store: Store[Any], method: MethodLike) -> type[Method]:
    cls = method_class(method)
    if not is_class_of(store, cls):
        raise InputError(
            f"{store.files} holds a model of {store.manifest.method}, not of {name_of(cls)}."
        )
    return cls


@again_if_replaced
def load_model(location: Location, method: MethodLike | None = None) -> Method:
    """Load the model of a model, index or run store, at a path or URL.

    ``method`` is needed only for a class of your own that isn't installed: the class, or
    ``"module:Class"``.

    Examples
    --------
    >>> import dxm
    >>> _ = dxm.fit(digits, "model.zarr", "cca")
    >>> dxm.load_model("model.zarr").modalities_
    ['upper', 'lower']
    """
    store = open_store(location, ModelManifest)
    model = model_for_encoding(store, method).load()
    model.__dict__.update(gathered(learned(model)))  # nothing may go on depending on the store
    model._fitted_on = replace(fitted_on(model), encoders=held_encoders(store.manifest.encoders))
    return model
