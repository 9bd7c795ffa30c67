"""Writing a store: one writer, resumed or replaced, and never half of each.

Replacing a store writes a new edition and then the manifest. So the old content stays whole
until then, and a task left over from an earlier job can't touch the new.
"""

import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

from dxm._errors import InputError, JobError
from dxm._store import lease
from dxm._store.documents import LaterFormatError, write_document
from dxm._store.files import Files, Location
from dxm._store.manifests import Identity, Manifest
from dxm._store.store import Folder, Store, read_store
from dxm._store.trees import encode, fields_in_use

EDITION = re.compile(r"edition-[0-9a-f]{12}")
LITTER = {lease.FOLDER, ".DS_Store", "lost+found"}

M = TypeVar("M", bound=Manifest)


@dataclass
class Output:
    """A location that this process alone may write, and what it held."""

    files: Files
    existing: Store[Manifest] | None
    overwrite: bool
    _lease: lease.Lease = field(repr=False)

    @property
    def visible_part(self) -> Folder:
        """A folder that exists now, by which workers can show that they see this location."""
        return Folder(self.files, lease.FOLDER)

    def new(self, kind: type[M], **fields: Any) -> Store[M]:
        """An empty edition, which nobody sees until it is published."""
        edition = f"edition-{secrets.token_hex(6)}"
        write_document(self.files, edition, {})
        return Store(self.files, kind(edition=edition, complete=False, **fields))

    def publish(self, store: Store[Manifest]) -> None:
        self._lease.confirm()
        content = {"kind": store.manifest.KIND, **fields_in_use(store.manifest)}
        write_document(self.files, "", encode(content, self.files, f"{store.folder.path}/"))
        if self.existing and self.existing.folder != store.folder:
            for name in self.existing.manifest.files:
                self.files.delete(name)
        self.existing = store

    def begin(
        self,
        kind: type[M],
        identity: Identity,
        prepare: Callable[[Store[M]], None] | None = None,
        **fields: Any,
    ) -> Store[M]:
        """Resume the store that has this identity, or start one.

        ``prepare`` adds to a new store. If it fails, the old store is still there.
        """
        if self.existing and not self.overwrite:
            return self.expect(kind, identity)
        store = self.new(kind, identity=identity, **fields)
        if prepare:
            prepare(store)
        self.publish(store)
        self.sweep()
        return store

    def expect(self, kind: type[M], identity: Identity) -> Store[M]:
        """The store that is here, which must have come from the same inputs and parameters."""
        assert self.existing is not None
        manifest = self.existing.manifest
        if type(manifest) is not kind:
            reason = f"is {manifest.NOUN}"
        elif changes := _changes(manifest.identity or Identity(), identity):
            reason = f"was made with other inputs or parameters ({'; '.join(changes)})"
        else:
            return cast(Store[M], self.existing)
        raise InputError(f"{self.files} {reason}. Choose another output, or pass --overwrite.")

    def sweep(self) -> None:
        """Remove the editions that the manifest doesn't name."""
        self._lease.confirm()
        current = self.existing.folder.path if self.existing else None
        for name in self.files.children():
            if EDITION.fullmatch(name) and name != current:
                self.files.delete(name)


def _changes(old: Identity, new: Identity) -> list[str]:
    before = old.model_dump(by_alias=True, exclude={"params", "source_hash"})
    after = new.model_dump(by_alias=True, exclude={"params", "source_hash"})
    changes = _differences(before, after)
    if old.method == new.method:
        if old.source_hash != new.source_hash:
            changes.append(f"the code of {new.method} has changed")
        # A parameter that a later version added has its default in the older store.
        old_params = new._default_params | (old.params or {})
        changes += _differences(old_params, new.params or {})
    return changes


def _differences(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    changes = []
    for key, value in before.items():
        if value == after.get(key) or repr(value) == repr(after.get(key)):  # NaN equals nothing
            continue
        if key.endswith("fingerprint"):
            changes.append(f"{key} differs")
        else:
            changes.append(f"{key} was {value!r}, now {after.get(key)!r}")
    return changes


def _claimable(files: Files, overwrite: bool) -> Store[Manifest] | None:
    """The store that is here, if any. Anything that dxm didn't write is refused."""
    names = set(files.children()) - LITTER
    editions = {name for name in names if EDITION.fullmatch(name)}
    try:
        existing = read_store(files)
    except InputError as error:
        if editions and overwrite and not isinstance(error, LaterFormatError):
            return None
        if editions or isinstance(error, LaterFormatError):
            raise
        existing = None
    if existing is None and names - editions and not (editions and overwrite):
        raise InputError(
            f"{files} holds files that are not a dxm store, and dxm won't touch them. "
            "Choose a new or empty folder."
        )
    return existing


@contextmanager
def writing(
    location: Location, overwrite: bool = False, inputs: Iterable[Store[Manifest]] = ()
) -> Iterator[Output]:
    """Hold ``location`` against other writers. What was never published is removed at the end."""
    files = Files.at(location)
    for store in inputs:
        if os.path.realpath(store.files.url) == os.path.realpath(files.url):
            raise InputError(f"{files} is an input of this command. Choose another output.")
    _claimable(files, overwrite)
    was_there = Path(files.url).exists()
    files.make_folder()
    try:
        with lease.Lease(files) as held:
            output = Output(files, _claimable(files, overwrite), overwrite, held)
            before = set(files.children())
            try:
                yield output
            finally:
                with suppress(JobError):
                    if output.existing:
                        output.sweep()
                    else:
                        held.confirm()
                        for name in filter(EDITION.fullmatch, set(files.children()) - before):
                            files.delete(name)
    finally:
        if files.is_local and not was_there:
            with suppress(OSError):
                Path(files.url).rmdir()  # succeeds only if nothing was published
