"""An estimator's parameters, which are all that dxm needs to make it again."""

import difflib
import inspect
import json
from collections.abc import Iterable, Mapping
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from dxm._errors import InputError, users_code
from dxm._estimator.state import pack_attributes
from dxm._user_code.classes import is_outside, qualified_name

T = TypeVar("T")

REQUIRED = inspect.Parameter.empty


def name_of(cls: type) -> str:
    """A built-in's short name, or a user's class with its module."""
    return qualified_name(cls) if is_outside(cls) else vars(cls).get("_name", cls.__name__)


@lru_cache(maxsize=256)  # every transform asks, and a signature is slow to get
def _declared(cls: type) -> tuple[dict[str, Any], bool]:
    """The defaults in one class's own constructor, and whether it takes further keywords."""
    _, *parameters = inspect.signature(vars(cls)["__init__"]).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return {p.name: p.default for p in named}, any(p.kind is p.VAR_KEYWORD for p in parameters)


def _constructors(cls: type) -> list[type]:
    return [base for base in cls.__mro__[:-1] if "__init__" in vars(base)]


def defaults(cls: type) -> dict[str, Any]:
    """Every parameter with its default, and those of parents that ``**keywords`` can reach."""
    found: dict[str, Any] = {}
    for base in _constructors(cls):
        declared, passes_on = _declared(base)
        found = declared | found
        if not passes_on:
            break
    return dict(sorted(found.items()))


def preset(cls: Any, name: str) -> dict[str, Any]:
    """A copy of the parameters that one of a method's presets sets."""
    if name not in cls.presets:
        known = ", ".join(cls.presets) or "none"
        raise InputError(f"{name_of(cls)} has no preset {name!r}. It has: {known}.")
    return deepcopy(dict(cls.presets[name]))


def values(estimator: object) -> dict[str, Any]:
    names = defaults(type(estimator))
    for name in names:
        if not hasattr(estimator, name):
            raise InputError(
                f"{name_of(type(estimator))} must keep each parameter under its own name. "
                f"Add self.{name} = {name} to __init__."
            )
    return {name: getattr(estimator, name) for name in names}


def build(cls: type[T], params: Mapping[str, Any]) -> T:
    """Call the constructor, so that whatever it derives from a parameter follows."""
    name = name_of(cls)
    known = defaults(cls)
    for key in params:
        if key not in known:
            raise unknown(f"{name} has no parameter", key, known)
    for key, default in known.items():
        if default is REQUIRED and key not in params:
            raise InputError(f"{name} has no default for {key}. Set it, as in --set {key}=VALUE.")
    own = _declared(_constructors(cls)[0])[0] if known else {}
    given = {key: value for key, value in params.items() if key in own}
    with users_code(f"{name}.__init__"):
        estimator = cls(**deepcopy(given))
        # A constructor may itself fix one of its parent's parameters, which can't be given twice.
        changed = {
            key: value
            for key, value in params.items()
            if key not in own and not same(value, getattr(estimator, key, REQUIRED))
        }
        return cls(**deepcopy(given | changed)) if changed else estimator


def unfitted_copy(example: T) -> T:
    """Refuses an example that its parameters don't describe, since the copy would differ."""
    name = name_of(type(example))
    fresh = build(type(example), values(example))
    for key, value in vars(example).items():
        is_setting = not key.startswith("_") and not key.endswith("_") and _is_plain(value)
        if is_setting and not same(value, getattr(fresh, key, value)):
            raise InputError(
                f"{name}.{key} is {value!r}, but a copy that is made from its parameters has "
                f"{getattr(fresh, key)!r}. Make {key} a parameter that __init__ keeps unchanged."
            )
    return fresh


def as_json(estimator: object) -> dict[str, Any]:
    """The parameters as manifests and reports give them."""
    params = values(estimator)
    pack_attributes(params, name_of(type(estimator)))  # refuses what can't be stored
    return plain(params)


def plain(value: Any) -> Any:
    """The value as it would come back from JSON."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=repr)
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if hasattr(value, "toarray"):
        return plain(value.toarray())
    return str(value) if isinstance(value, Path | complex) else value


def _is_plain(value: Any) -> bool:
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        return False
    return True


def same(first: Any, second: Any) -> bool:
    return repr(plain(first)) == repr(plain(second))


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    names = list(known)
    close = difflib.get_close_matches(str(name).lower(), names, 1)
    hint = f"Did you mean {close[0]}? " if close else ""
    return InputError(f"{what} {name!r}. {hint}There are: {', '.join(names) or 'none'}.")
