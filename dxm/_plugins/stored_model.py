"""A store's model, joined with the class that runs it."""

from dataclasses import dataclass, field, replace
from typing import Any

from dxm._errors import InputError, warn
from dxm._estimator import probe
from dxm._estimator.fitting import fitted_on, held_encoders
from dxm._estimator.parameters import name_of
from dxm._estimator.state import unpack
from dxm._estimator.storing import from_tree, source_hash
from dxm._plugins.methods import BUILT_IN, ENTRY_POINTS, MethodLike, method_class
from dxm._store.files import Location
from dxm._store.manifests import ModelManifest
from dxm._store.store import Store, again_if_replaced, open_store
from dxm._store.trees import StoredTree, load_once
from dxm._user_code.classes import (
    address_to_type,
    installed_class,
    is_outside,
    qualified_name,
    short_name,
)
from dxm._user_code.portable import Portable
from dxm.base import Method


@dataclass(frozen=True)
class StoredModel:
    """A model's address and its class, from which a task loads it.

    Without a class it can only rank vectors, as the built-in class that the tree names for that.
    """

    tree: StoredTree
    source_hash: str | None
    code: Portable[type[Method]] | None = field(compare=False, repr=False)

    @classmethod
    def fitted_by(cls, method: type[Method], store: Store[Any]) -> "StoredModel":
        return cls(store.manifest.model, source_hash(method) or name_of(method), Portable(method))

    def load(self) -> Method:
        if self.code is None:
            return _stand_in(self.tree)
        return from_tree(self.code.load(), self.tree.load())

    def cached(self) -> Method:
        """A worker loads a model once."""
        return load_once(self, self.load)


def _stand_in(tree: StoredTree) -> Method:
    scored_as = tree.outline()["scored_as"]
    if scored_as["method"] not in BUILT_IN:
        return Method()
    model = BUILT_IN[scored_as["method"]](**scored_as["params"])
    model.__dict__.update(unpack(tree.load()["state"]))
    return model


def model_for_encoding(store: Store[Any], method: MethodLike | None) -> StoredModel:
    """The model with its own class, which ``method`` must name unless it is installed."""
    manifest: ModelManifest = store.manifest
    cls = _class_of(store) if method is None else _matching_class(store, method)
    model = StoredModel.fitted_by(cls, store)
    if is_outside(cls) and model.source_hash != manifest.source_hash:
        _require_same_behaviour(store, model)
    return model


def model_for_ranking(store: Store[Any], method: MethodLike | None) -> StoredModel:
    """Enough of the model to rank stored vectors. Most users' methods need no code for that."""
    manifest: ModelManifest = store.manifest
    assert manifest.model is not None
    if method is None and manifest.source_hash and manifest.model.outline()["scored_as"]:
        return StoredModel(manifest.model, None, None)
    return model_for_encoding(store, method)


def is_class_of(store: Store[Any], cls: type[Method]) -> bool:
    stored: str = store.manifest.method
    if not is_outside(cls):
        return name_of(cls) == stored
    return short_name(qualified_name(cls)) == short_name(stored)


def _matching_class(store: Store[Any], method: MethodLike) -> type[Method]:
    cls = method_class(method)
    if not is_class_of(store, cls):
        raise InputError(
            f"{store.files} holds a model of {store.manifest.method}, not of {name_of(cls)}."
        )
    return cls


def _class_of(store: Store[Any]) -> type[Method]:
    name: str = store.manifest.method
    if name in BUILT_IN:
        return BUILT_IN[name]
    if not store.manifest.source_hash:
        raise InputError(f"{store.files} holds the method {name}. Upgrade dxm to use it.")
    if cls := installed_class(name, ENTRY_POINTS, Method):
        return cls
    own_name = short_name(name)
    address = address_to_type(name)
    raise InputError(
        f"This needs the code of {name}, which {store.files} doesn't hold, and dxm imports nothing "
        f"on a store's word. Name it with --method {address}, or in Python with method={own_name}."
    )


def _require_same_behaviour(store: Store[Any], model: StoredModel) -> None:
    """An edit to a comment does no harm. Other edits would mix two methods' vectors."""
    tried = model.tree.load()["probe"]
    edited = f"The code of {store.manifest.method} has changed since {store.files} was fitted"
    if not tried["outputs"] or not probe.agree(
        tried["outputs"], probe.outputs(model.load(), tried["rows"]), probe.SAME_CALL
    ):
        raise InputError(f"{edited}, and its results with it. Fit it again, or restore the code.")
    warn(f"{edited}. It still gives the same results for a few of the training rows.")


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
    model._fitted_on = replace(fitted_on(model), encoders=held_encoders(store.manifest.encoders))
    return model
