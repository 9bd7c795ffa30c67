"""A store: a manifest at the root, and one *edition* folder that holds the arrays."""

import functools
import secrets
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar, overload

import dask.config
import numpy as np

from dxm._errors import InputError, JobError
from dxm._store import read_locks
from dxm._store.arrays import StoredArray
from dxm._store.documents import (
    FORMAT_VERSION,
    LaterFormatError,
    ReplacedError,
    digest,
    read_with_version,
    write_document,
)
from dxm._store.files import Files, Location
from dxm._store.legacy import upgrade_manifest
from dxm._store.manifests import KINDS, IndexManifest, Manifest, ModelManifest, RunManifest
from dxm._store.trees import StoredTree, decode, forget

M = TypeVar("M", bound=Manifest, covariant=True)
P = ParamSpec("P")
T = TypeVar("T")
READ_ATTEMPTS = 5


@dataclass(frozen=True)
class Folder:
    """A place in a store, where arrays and trees can be put."""

    files: Files
    path: str

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.files, f"{self.path}/{name}")

    def tree(self, name: str) -> StoredTree:
        return StoredTree(self.files, f"{self.path}/{name}")

    def array(
        self,
        name: str,
        shape: tuple[int, ...],
        dtype: Any,
        chunk_rows: int,
        compressed: bool = True,
        row_dimension: str | None = None,
    ) -> StoredArray:
        layout = (shape, np.dtype(dtype), chunk_rows, compressed)
        return StoredArray(self.files, f"{self.path}/{name}", *layout).declare(row_dimension)

    def delete(self) -> None:
        self.files.delete(self.path)


@dataclass(frozen=True)
class Store(Generic[M]):
    files: Files
    manifest: M
    format_version: int = FORMAT_VERSION

    @property
    def complete(self) -> bool:
        return self.manifest.complete

    @property
    def folder(self) -> Folder:
        return Folder(self.files, self.manifest.edition)


def read_store(files: Files) -> Store[Manifest] | None:
    """The store as its writer sees it."""
    document, version = read_with_version(files, "")
    return store_of(files, document, version) if _is_manifest(document) else None


def _is_manifest(document: Any) -> bool:
    return isinstance(document, dict) and "edition" in document


def store_of(
    files: Files, document: dict[str, Any], version: int = FORMAT_VERSION
) -> Store[Manifest]:
    kind = document.get("kind")
    if kind not in KINDS:
        raise LaterFormatError(f"{files} is a {kind!r}, which this dxm doesn't know. Upgrade dxm.")
    content = decode(document, files, lazy=True)
    upgrade_manifest(content)
    return Store(files, KINDS[kind].checked(content, f"The manifest of {files}"), version)


def _read_locked(files: Files) -> Store[Manifest] | None:
    """On a local disk, the edition then stays for as long as any of its arrays is in use."""
    document, version = read_with_version(files, "")
    if not _is_manifest(document):
        return None
    lock = None
    if files.is_local:
        lock = read_locks.acquire(Path(files.url, str(document["edition"])))
        if lock is not None:
            lock.manifest = document
        elif read_with_version(files, "") != (document, version):
            return _read_locked(files)
    return store_of(replace(files, opened=digest(document), lock=lock), document, version)


def store_around(edition: Folder) -> Store[Manifest]:
    """The store as it was when an edition that is being read was its own."""
    files = edition.files
    store = store_of(files, files.lock.manifest) if files.lock else open_store(files.url)
    if store.folder != edition:
        raise ReplacedError.of(files)
    return store


def require_same_edition(store: Store[Manifest]) -> None:
    """For a reader that has drawn conclusions from files that were absent."""
    document, _ = read_with_version(store.files, "")
    if _is_manifest(document) and document["edition"] != store.manifest.edition:
        raise ReplacedError.of(store.files)


def again_if_replaced(read: Callable[P, T]) -> Callable[P, T]:
    """For a call that opens its stores itself: start again if one is replaced under it."""

    @functools.wraps(read)
    def reading(*args: Any, **options: Any) -> T:
        args = tuple(map(_repeatable, args))
        options = {name: _repeatable(value) for name, value in options.items()}
        for _ in range(READ_ATTEMPTS - 1):
            with suppress(ReplacedError):
                return read(*args, **options)
        return read(*args, **options)

    return reading


def _repeatable(argument: Any) -> Any:
    return list(argument) if isinstance(argument, Iterator) else argument


@overload
def open_store(location: Location, *, unfinished: bool = False) -> Store[Manifest]: ...
@overload
def open_store(location: Location, kind: type[M]) -> Store[M]: ...
def open_store(
    location: Location, kind: type[Manifest] = Manifest, *, unfinished: bool = False
) -> Store[Manifest]:
    """Open a finished store of this kind, or of one that includes it, as a run does a model."""
    files = Files.at(location)
    store = _read_locked(files)
    if store is None:
        if not files.children() and not Path(files.url).exists():
            raise InputError(f"{files} does not exist. Check the path.")
        raise InputError(f"{files} is not a dxm store. `dxm import` makes one from feature files.")
    found = store.manifest.NOUN
    if not isinstance(store.manifest, kind):
        wanted = " or ".join(one.NOUN for one in KINDS.values() if issubclass(one, kind))
        remedy = " `dxm index` makes one from a model and a collection."
        hint = remedy if kind is IndexManifest else ""
        raise InputError(f"{files} is {found}, but {wanted} is needed.{hint}")
    if kind in (ModelManifest, IndexManifest):
        require_model(store)
    if not store.complete and not unfinished:
        raise InputError(f"{files} is unfinished. Run the command that began it again to resume.")
    return store


def require_model(store: Store[Manifest]) -> None:
    if isinstance(store.manifest, RunManifest) and store.manifest.score_matrix:
        raise InputError(
            f"{store.files} was made from a score matrix, so it has no model to search or encode "
            "with. It serves compare, evaluate and info. `dxm run` makes a run with a model."
        )


@contextmanager
def scratch(location: Location | None = None) -> Iterator[Folder]:
    """A folder for a fit's blocks, below ``location`` or Dask's temporary directory."""
    with temporary_directory() as private:
        place = Files.at(private if location is None else location)
        files = replace(place, synced=False)  # nothing resumes from it
        files.make_folder()
        folder = Folder(files, f"dxm-scratch-{secrets.token_hex(6)}")
        write_document(files, folder.path, {})
        try:
            yield folder
        finally:
            forget(folder.path)
            with suppress(JobError):
                folder.delete()


def temporary_directory() -> "tempfile.TemporaryDirectory[str]":
    root = dask.config.get("temporary-directory", None)
    return tempfile.TemporaryDirectory(prefix="dxm-", dir=root, ignore_cleanup_errors=True)
