"""Nested values with arrays at their leaves, stored as a document and Zarr arrays.

Only the types named here are ever built from a store, so opening one runs no foreign code.
"""

import dataclasses
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel
from scipy import sparse

from dxm._data.labels import Labels
from dxm._errors import InputError, rereadable
from dxm._forking import ForkSafeLock
from dxm._store.arrays import CHUNK_VALUES, StoredArray, StoredSparse, write_rows
from dxm._store.documents import missing, read_document, write_document
from dxm._store.files import Files
from dxm._store.legacy import upgrade_record
from dxm._timing import loading

T = TypeVar("T")
INLINE_VALUES = 64  # an array this small costs less in the document than in files of its own

_RECORDS: dict[str, type] = {"labels": Labels}
_cache: dict[tuple["StoredTree", Hashable], Any] = {}
_cache_lock = ForkSafeLock()


def record(tag: str) -> Callable[[type[T]], type[T]]:
    """Let a dataclass be stored. Its tag and its fields' names are part of the format."""

    def register(cls: type[T]) -> type[T]:
        _RECORDS[tag] = cls
        return cls

    return register


def is_record(value: Any) -> bool:
    return type(value) in _RECORDS.values()


def forget(folder: str | None = None) -> None:
    """Free what was cached from the trees in a folder of a store, or all of it."""
    with _cache_lock:
        for tree, key in list(_cache):
            if folder is None or f"/{folder}/" in f"{tree.files.url}/{tree.path}/":
                del _cache[tree, key]


@dataclass(frozen=True)
class StoredTree:
    """A tree in a store. Tasks are given this, and load the tree themselves."""

    files: Files
    path: str

    def exists(self) -> bool:
        return read_document(self.files, self.path) is not None

    def save(self, tree: Any) -> "StoredTree":
        """The document is written last, so a tree that exists is whole."""
        write_document(self.files, self.path, encode(tree, self.files, f"{self.path}/"))
        return self

    def outline(self) -> Any:
        """The tree with its arrays left lazy and its records as dictionaries."""
        return decode(self._document(), self.files, lazy=True)

    def load(self) -> Any:
        return decode(self._document(), self.files, lazy=False)

    def load_except(self, unread: str) -> dict[str, Any]:
        """A dictionary, in which the arrays under one key are left lazy."""
        entries = self._document().items()
        return {key: decode(item, self.files, lazy=key == unread) for key, item in entries}

    def cached(self) -> Any:
        return self.keep(None, self.load)

    def keep(self, key: Hashable, load: Callable[[], T]) -> T:
        """Load something once in this process, and keep it until the tree's folder is forgotten.

        A tree's path names its store's edition, so nothing can go stale.
        """
        with _cache_lock, loading(self.path.partition("/")[2], key):
            if (self, key) not in _cache:
                _cache[self, key] = load()
            return _cache[self, key]

    @rereadable
    def _document(self) -> Any:
        document = read_document(self.files, self.path)
        if document is None:
            raise missing(self.files, f"{self.path}/zarr.json")
        return document


def resolve(value: Any) -> Any:
    """The value, or the tree that it refers to."""
    return value.cached() if isinstance(value, StoredTree) else value


def gathered(value: Any) -> Any:
    """The value, with every tree that it refers to loaded."""
    if type(value) is dict:
        return {key: gathered(item) for key, item in value.items()}
    if isinstance(value, StoredTree):
        return value.load()
    if is_record(value):
        names = [field.name for field in dataclasses.fields(value)]
        return dataclasses.replace(value, **{n: gathered(getattr(value, n)) for n in names})
    return value


def encode(value: Any, files: Files, path: str) -> Any:
    """JSON for ``value``; its arrays are written under names that start with ``path``."""

    def child(name: Any, item: Any) -> Any:
        return encode(item, files, f"{path}{name}" if path.endswith("/") else f"{path}.{name}")

    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.size <= INLINE_VALUES:
        dtype = "object" if value.dtype.kind in "OUT" else value.dtype.name
        return {"@": "inline", "dtype": dtype, "shape": value.shape, "values": value.tolist()}
    if isinstance(value, np.ndarray) or sparse.issparse(value):
        rows = max(CHUNK_VALUES // 4 // max(math.prod(value.shape[1:]), 1), 1)
        place = f"{path}values" if path.endswith("/") else path
        value = write_rows(files, place, iter([value]), rows)
    if isinstance(value, StoredArray):
        layout = {"shape": value.shape, "dtype": value.dtype.name, "chunk_rows": value.chunk_rows}
        if not value.compressed:
            layout["compressed"] = False
        return {"@": "array", "path": value.path, **layout}
    if isinstance(value, StoredTree):
        return {"@": "tree", "path": value.path}
    if dataclasses.is_dataclass(value):
        tags = {cls: tag for tag, cls in _RECORDS.items()} | {StoredSparse: "sparse"}
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"@": tags[type(value)], **{k: child(k, item) for k, item in fields.items()}}
    if isinstance(value, BaseModel):
        value = fields_in_use(value)
    if isinstance(value, Mapping):
        return {key: child(key, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [child(i, item) for i, item in enumerate(value)]
    return value


def fields_in_use(manifest: BaseModel) -> dict[str, Any]:
    """The fields that were set or filled in, under their stored names."""
    found = {}
    for name, field in type(manifest).model_fields.items():
        value = getattr(manifest, name)
        if value is not None and (name in manifest.model_fields_set or value != field.default):
            found[field.alias or name] = value
    return found


def decode(value: Any, files: Files, *, lazy: bool) -> Any:
    if isinstance(value, list):
        return [decode(item, files, lazy=lazy) for item in value]
    if not isinstance(value, dict):
        return value
    value = upgrade_record(value)
    tag = value.get("@")
    if tag == "inline":
        dtype = str if value["dtype"] == "object" else value["dtype"]
        return np.array(value["values"], dtype).reshape(value["shape"])
    if tag == "array":
        layout = (tuple(value["shape"]), np.dtype(value["dtype"]), value["chunk_rows"])
        array = StoredArray(files, value["path"], *layout, value.get("compressed", True))
        return array if lazy else array.read()
    if tag == "tree":
        tree = StoredTree(files, value["path"])
        if lazy:
            return tree
        # A part that is in memory already is shared, not read a second time.
        return _cache[tree, None] if (tree, None) in _cache else tree.load()
    if tag == "sparse":
        parts = [decode(value[name], files, lazy=True) for name in ("indptr", "indices", "data")]
        matrix = StoredSparse(tuple(value["shape"]), *parts)
        return matrix if lazy else matrix.read()
    fields = {key: decode(item, files, lazy=lazy) for key, item in value.items() if key != "@"}
    if tag is None or lazy:
        return fields
    if tag not in _RECORDS:
        raise InputError(f"{files} holds a {tag!r}, which this dxm doesn't know. Upgrade dxm.")
    return _RECORDS[tag](**fields)


def arrays_in(outline: Any) -> Iterator[StoredArray]:
    """Every array that an outline refers to, directly or through other trees."""
    if isinstance(outline, StoredArray):
        yield outline
    elif isinstance(outline, StoredSparse):
        yield from (outline.indptr, outline.indices, outline.data)
    elif isinstance(outline, StoredTree):
        yield from arrays_in(outline.outline())
    elif isinstance(outline, BaseModel):
        yield from arrays_in(fields_in_use(outline))
    elif isinstance(outline, dict):
        yield from arrays_in(list(outline.values()))
    elif isinstance(outline, list):
        for item in outline:
            yield from arrays_in(item)
