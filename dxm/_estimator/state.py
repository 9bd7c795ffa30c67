"""Users' attributes in the forms that a tree can hold, and back again as they were."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from dxm._errors import InputError
from dxm._store.arrays import LazyRows
from dxm._store.trees import StoredTree, is_record, record

FILE_NAME = re.compile(r"[a-z0-9_]{1,60}")  # a key becomes part of its array's path
COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
SPARSE_TYPES = {
    f"{layout}_{kind}"
    for layout in ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
    for kind in ("array", "matrix")
}
STORABLE = "NumPy and SciPy arrays, numbers, strings, and lists, tuples and dictionaries of these"


@record("packed")
@dataclass(frozen=True)
class Packed:
    """A value that JSON and Zarr have no form for, as the parts that it is rebuilt from."""

    kind: str
    parts: list[Any]


def learned(estimator: object) -> dict[str, Any]:
    """The attributes that are the model."""
    return {name: value for name, value in vars(estimator).items() if name.endswith("_")}


def pack_attributes(attributes: Mapping[str, Any], owner: str) -> Any:
    packed = {}
    for name, value in attributes.items():
        try:
            packed[name] = _pack(value, f"{owner}.{name}")
        except RecursionError:
            raise InputError(f"{owner}.{name} can't be stored: it contains itself.") from None
    return _as_dictionary(packed)


def _pack(value: Any, where: str) -> Any:
    if isinstance(value, np.generic):
        return Packed("scalar", [_pack_array(np.asarray(value), where)])
    if value is None or type(value) in (bool, int, float, str) or is_record(value):
        return value
    if isinstance(value, StoredTree):  # a part that the fit left in the job's store
        return value
    if type(value) is list:
        return [_pack(item, f"{where}[{i}]") for i, item in enumerate(value)]
    if type(value) in COLLECTIONS.values():
        items = list(value) if isinstance(value, tuple) else sorted(value, key=repr)
        return Packed(type(value).__name__, _pack(items, where))
    if isinstance(value, dict):
        return _as_dictionary(
            {key: _pack(x, f"{where}[{key!r}]") for key, x in value.items()}, where
        )
    if isinstance(value, np.ndarray) and not np.ma.isMaskedArray(value):
        array = _pack_array(np.asarray(value), where)
        return Packed("matrix", [array]) if isinstance(value, np.matrix) else array
    if type(value).__name__ in SPARSE_TYPES and value.ndim == 2 and value.dtype.kind in "biuf":
        return Packed("sparse", [type(value).__name__, sparse.csr_array(value)])
    if isinstance(value, LazyRows):
        return _pack(value.read(), where)
    if isinstance(value, Path):
        return Packed("path", [str(value)])
    raise _unstorable(where, f"is a {type(value).__module__}.{type(value).__qualname__}")


def _as_dictionary(packed: dict[Any, Any], where: str = "") -> Any:
    if all(type(key) is str and FILE_NAME.fullmatch(key) for key in packed):
        return packed
    keys = [_pack(key, f"a key of {where}") for key in packed]
    return Packed("dict", [keys, list(packed.values())])


def _pack_array(array: np.ndarray, where: str) -> Any:
    kind = array.dtype.kind
    if kind in "biuf" and array.dtype.itemsize <= 8:
        return array
    if kind == "c":
        return Packed("complex", [_pack_array(part, where) for part in (array.real, array.imag)])
    if kind in "UO":
        cells = _pack(array.ravel().tolist(), where)
        return Packed("strings" if kind == "U" else "objects", [cells, list(array.shape)])
    raise _unstorable(where, f"is an array of {array.dtype}")


def _unstorable(where: str, fault: str) -> InputError:
    return InputError(
        f"{where} {fault}, which can't be stored, since a store holds no code and no pickle. "
        f"Keep what it has learned as {STORABLE}."
    )


def unpack(value: Any) -> Any:
    if isinstance(value, list):
        return [unpack(item) for item in value]
    if isinstance(value, dict):
        return {key: unpack(item) for key, item in value.items()}
    if not isinstance(value, Packed):
        return value
    match value.kind, unpack(value.parts):
        case kind, items if kind in COLLECTIONS:
            return COLLECTIONS[kind](items)
        case "dict", [keys, items]:
            return dict(zip(keys, items, strict=True))
        case "scalar", [array]:
            return array[()]
        case "matrix", [array]:
            return array.view(np.matrix)
        case "complex", [real, imaginary]:
            return np.asarray(real + 1j * imaginary)
        case "strings", [cells, shape]:
            return np.array(cells, str).reshape(shape)
        case "objects", [cells, shape]:
            return np.fromiter(cells, object, len(cells)).reshape(shape)
        case "sparse", [name, matrix] if name in SPARSE_TYPES:
            return getattr(sparse, name)(matrix)
        case "path", [text]:
            return Path(text)
    raise InputError(f"The model holds a {value.kind!r}, which this dxm doesn't know. Upgrade dxm.")
