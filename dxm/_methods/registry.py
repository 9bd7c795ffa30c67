"""The methods by name. A new method is one file, and one line here."""

import difflib
import inspect
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from sklearn.base import clone

from dxm._errors import InputError
from dxm._methods.base import Method
from dxm._methods.baselines.blm import BLM
from dxm._methods.baselines.cca import CCA
from dxm._methods.baselines.cca3v import CCA3V
from dxm._methods.baselines.gmlda import GMLDA
from dxm._methods.baselines.gmmfa import GMMFA
from dxm._methods.baselines.jfssl import JFSSL
from dxm._methods.baselines.lcfs import LCFS
from dxm._methods.baselines.mdcr import MDCR
from dxm._methods.baselines.pls import PLS
from dxm._methods.baselines.scm import SCM
from dxm._methods.baselines.sm import SM
from dxm._methods.coupled.scdl import SCDL
from dxm._methods.coupled.slim2 import SliM2
from dxm._methods.srsm.kernel_srsm import KernelSRSM
from dxm._methods.srsm.srsm import SRSM
from dxm._store.files import Location
from dxm._store.store import open_store
from dxm._store.trees import StoredTree, load_once

METHODS: dict[str, type[Method]] = {
    method._name: method
    for method in (
        SRSM,
        KernelSRSM,
        SliM2,
        SCDL,
        CCA,
        PLS,
        BLM,
        GMLDA,
        GMMFA,
        SM,
        SCM,
        CCA3V,
        LCFS,
        JFSSL,
        MDCR,
    )
}


def _unknown(what: str, name: str, known: list[str]) -> InputError:
    close = difflib.get_close_matches(str(name).lower(), known, 1)
    hint = f"Did you mean {close[0]}? " if close else ""
    return InputError(f"{what} {name!r}. {hint}There are: {', '.join(known)}.")


def as_method(method: str | Method, params: Mapping[str, Any] | None = None) -> Method:
    """A fresh, checked estimator from a name or an example.

    A key such as ``penalty.image`` sets one modality's value.
    """
    if isinstance(method, Method):
        estimator = clone(method)
    elif isinstance(method, str) and method in METHODS:
        estimator = METHODS[method]()
    else:
        raise _unknown("There is no method", method, list(METHODS))
    known = list(estimator.get_params())
    for key, value in sorted((params or {}).items(), key=lambda item: "." in item[0]):
        name, _, modality = key.partition(".")
        if name not in known:
            raise _unknown(f"{estimator._name} has no parameter", name, known)
        if modality:
            before = getattr(estimator, name)
            others = before if isinstance(before, Mapping) else {"*": before}
            if others.get("*") == getattr(type(estimator)(), name):
                others = {m: v for m, v in others.items() if m != "*"}
            value = {**others, modality: value}
        setattr(estimator, name, value)
    estimator._check_params()
    return estimator


def methods(name: str | None = None) -> dict[str, dict[str, Any]]:
    """Each method's summary, documentation and default parameters; or one method's."""
    described = {}
    for key in [name] if name else METHODS:
        estimator = as_method(key)
        documentation = inspect.getdoc(estimator) or ""
        described[key] = {
            "class": type(estimator).__name__,
            "summary": documentation.partition("\n")[0],
            "documentation": documentation,
            "supervised": estimator._supervised,
            "params": estimator.get_params(),
            "grid": deepcopy(estimator._grid),
            "presets": deepcopy(estimator._presets),
        }
    return described


def restore(tree: StoredTree) -> Method:
    saved = tree.load()
    if saved["method"] not in METHODS:
        raise InputError(f"{tree.files} holds the method {saved['method']}. Upgrade dxm to use it.")
    model = METHODS[saved["method"]](**saved["params"])
    model.__dict__.update(saved["state"])
    return model


def cached_model(tree: StoredTree) -> Method:
    """A worker loads a model once."""
    return load_once(("model", tree), lambda: restore(tree))


def load_model(location: Location) -> Method:
    """Load the model of a model, index or run store, at a path or URL."""
    store = open_store(location, "model", "index", "run")
    model = restore(store.manifest["model"])
    model._adopt_encoders(store, *model.modalities_)
    return model
