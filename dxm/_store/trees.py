"""Nested values with arrays at their leaves, stored as a document and Zarr arrays.

Only the types named here are ever built from a store, so opening one runs no foreign code.
"""

import dataclasses
import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, InstanceOf, ValidationError
from scipy import sparse

from dxm._data.labels import Labels
from dxm._errors import InputError, rereadable
from dxm._forking import ForkSafeLock
from dxm._store.arrays import CHUNK_VALUES, LazyRows, StoredArray, StoredSparse, write_rows
from dxm._store.at_once import at_once
from dxm._store.documents import missing, read_document, write_document
from dxm._store.files import Files
from dxm._store.legacy import upgrade_record
from dxm._timing import loading

T = TypeVar("T")
LONGEST_NAME = 40
WINDOWS_DEVICE = re.compile(r"aux|con|nul|prn|(com|lpt)\d", re.IGNORECASE)
INLINE_VALUES = 64  # an array this small costs less in the document than in files of its own
LEAVES_AT_ONCE = 16
STORED_APART = ("array", "sparse", "tree")  # the tags of nodes that refer to other files

_RECORDS: dict[str, Any] = {"labels": Labels}
_cache: dict[tuple["StoredTree", Hashable], "_Kept"] = {}
_UNLOADED: Any = object()


@dataclass
class _Kept:
    """An entry of the cache. Each has its own lock, so that several can load at once."""

    lock: ForkSafeLock = field(default_factory=ForkSafeLock)
    value: Any = _UNLOADED


def record(tag: str) -> Callable[[type[T]], type[T]]:
    """Let a dataclass be stored. Its tag and its fields' names are part of the format.

    A class that has ``of_outline`` is handed its fields with the arrays unread, and reads those.
    """

    def register(cls: type[T]) -> type[T]:
        _RECORDS[tag] = cls
        return cls

    return register


def is_record(value: Any) -> bool:
    return type(value) in _RECORDS.values()


def forget(folder: str | None = None) -> None:
    """Free what was cached from the trees in a folder of a store, or all of it."""
    for tree, key in _cache.copy():
        if folder is None or f"/{folder}/" in f"{tree.files.url}/{tree.path}/":
            _cache.pop((tree, key), None)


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
        kept = _cache.get((self, key)) or _cache.setdefault((self, key), _Kept())
        with kept.lock, loading(self.path.partition("/")[2], key):
            if kept.value is _UNLOADED:
                kept.value = load()
            return kept.value

    @rereadable
    def _document(self) -> Any:
        document = read_document(self.files, self.path)
        if document is None:
            raise missing(self.files, f"{self.path}/zarr.json")
        return document


#: The types of a record's arrays and trees.
Array = InstanceOf[StoredArray]
Rows = InstanceOf[LazyRows]
Tree = InstanceOf[StoredTree]


class Record(BaseModel):
    """The base of the typed values that a manifest holds."""

    model_config = ConfigDict(defer_build=True, populate_by_name=True, protected_namespaces=())

    @classmethod
    def checked(cls, content: dict[str, Any], origin: str) -> Self:
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise InputError(f"{origin} has a bad {place!r}: {first['msg']}.") from None


def existing(trees: Sequence[StoredTree]) -> set[StoredTree]:
    """Those that exist. Where none has been begun, that takes one listing of their folder."""
    folders = list({(tree.files, tree.path.rpartition("/")[0]) for tree in trees})
    listings = at_once(lambda folder: folder[0].children(folder[1]), folders)
    listed = {
        StoredTree(files, f"{path}/{name}".lstrip("/"))
        for (files, path), names in zip(folders, listings, strict=True)
        for name in names
    }
    begun = [tree for tree in trees if tree in listed]
    return set(compress(begun, at_once(StoredTree.exists, begun)))


def resolve(value: Any) -> Any:
    """The value, or the tree that it refers to."""
    return value.cached() if isinstance(value, StoredTree) else value


def gathered(value: Any) -> Any:
    """The value, with every tree and array that it refers to loaded."""
    if type(value) is dict:
        return {key: gathered(item) for key, item in value.items()}
    if isinstance(value, StoredTree):
        return gathered(value.load())
    if isinstance(value, StoredArray | StoredSparse):
        return value.read()
    if is_record(value):
        names = [one.name for one in dataclasses.fields(value)]
        return dataclasses.replace(value, **{n: gathered(getattr(value, n)) for n in names})
    return value


def encode(value: Any, files: Files, path: str) -> Any:
    """JSON for ``value``; its arrays are written under names that start with ``path``."""
    unwritten: list[_Leaf] = []
    document = _encode(value, path, unwritten)
    # Windows and macOS take W_ and w_ for one folder.
    namesakes: Counter[str] = Counter()
    for place, leaf in enumerate(unwritten):
        if earlier := namesakes[leaf.path.lower()]:
            unwritten[place] = leaf._replace(path=f"{leaf.path}+{earlier}")
        namesakes[leaf.path.lower()] += 1

    def write(leaf: _Leaf) -> None:
        rows = max(CHUNK_VALUES // 4 // max(math.prod(leaf.values.shape[1:]), 1), 1)
        stored = write_rows(files, leaf.path, iter([leaf.values]), rows)
        leaf.node.update(_encode(stored, leaf.path, []))

    at_once(write, unwritten, LEAVES_AT_ONCE)
    return document


class _Leaf(NamedTuple):
    """An array that is yet to be written, and its place in the document, which is yet empty."""

    values: Any
    path: str
    node: dict[str, Any]


def _file_name(key: Any) -> str:
    """One that every system can hold. A user's key may be anything, such as a class's name."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", str(key))[:LONGEST_NAME]
    return f"{name}_" if not name or WINDOWS_DEVICE.fullmatch(name) else name


def _encode(value: Any, path: str, unwritten: list[_Leaf]) -> Any:
    def child(key: Any, item: Any) -> Any:
        name = _file_name(key)
        return _encode(item, f"{path}{name}" if path.endswith("/") else f"{path}.{name}", unwritten)

    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.size <= INLINE_VALUES:
        dtype = "object" if value.dtype.kind in "OUT" else value.dtype.name
        return {"@": "inline", "dtype": dtype, "shape": value.shape, "values": value.tolist()}
    if isinstance(value, np.ndarray) or sparse.issparse(value):
        unwritten.append(_Leaf(value, f"{path}values" if path.endswith("/") else path, {}))
        return unwritten[-1].node
    if isinstance(value, StoredArray):
        layout = {"shape": value.shape, "dtype": value.dtype.name, "chunk_rows": value.chunk_rows}
        if not value.compressed:
            layout["compressed"] = False
        return {"@": "array", "path": value.path, **layout}
    if isinstance(value, StoredTree):
        return {"@": "tree", "path": value.path}
    if dataclasses.is_dataclass(value):
        tags = {cls: tag for tag, cls in _RECORDS.items()} | {StoredSparse: "sparse"}
        fields = {one.name: getattr(value, one.name) for one in dataclasses.fields(value)}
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
    for name, about in type(manifest).model_fields.items():
        value = getattr(manifest, name)
        if value is not None and (name in manifest.model_fields_set or value != about.default):
            found[about.alias or name] = value
    return found


def decode(document: Any, files: Files, *, lazy: bool) -> Any:
    """The value that a document stands for. Unless ``lazy``, all of its arrays are read at once."""
    if lazy:
        return _decode(document, files, None)
    nodes = list(_stored_apart(document))
    values = at_once(lambda node: _load(node, files), nodes, LEAVES_AT_ONCE)
    return _decode(document, files, dict(zip(map(id, nodes), values, strict=True)))


def _stored_apart(node: Any) -> Iterator[dict[str, Any]]:
    tag = node.get("@") if isinstance(node, dict) else None
    if _loads_apart(tag):
        yield node
    elif isinstance(node, dict | list) and tag != "inline":
        for child in node.values() if isinstance(node, dict) else node:
            yield from _stored_apart(child)


def _loads_apart(tag: Any) -> bool:
    return tag in STORED_APART or hasattr(_RECORDS.get(tag), "of_outline")


def _load(node: dict[str, Any], files: Files) -> Any:
    part = _decode(node, files, None)
    if isinstance(part, dict):
        return _RECORDS[node["@"]].of_outline(part)
    if not isinstance(part, StoredTree):
        return part.read()
    # A part that is in memory already is shared, not read a second time.
    value = _cache.get((part, None), _Kept()).value
    return part.load() if value is _UNLOADED else value


def _decode(value: Any, files: Files, loaded: Mapping[int, Any] | None) -> Any:
    """``loaded`` has the value of each node that is stored apart, by its ``id``, or is None."""
    if isinstance(value, list):
        return [_decode(item, files, loaded) for item in value]
    if not isinstance(value, dict):
        return value
    value = upgrade_record(value)
    tag = value.get("@")
    if loaded is not None and _loads_apart(tag):
        return loaded[id(value)]
    if tag == "inline":
        dtype = str if value["dtype"] == "object" else value["dtype"]
        return np.array(value["values"], dtype).reshape(value["shape"])
    if tag == "array":
        layout = (tuple(value["shape"]), np.dtype(value["dtype"]), value["chunk_rows"])
        return StoredArray(files, value["path"], *layout, value.get("compressed", True))
    if tag == "tree":
        return StoredTree(files, value["path"])
    if tag == "sparse":
        parts = [_decode(value[name], files, None) for name in ("indptr", "indices", "data")]
        return StoredSparse(tuple(value["shape"]), *parts)
    fields = {key: _decode(item, files, loaded) for key, item in value.items() if key != "@"}
    if tag is None or loaded is None:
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
