"""Writing a store: one writer, resumed or replaced, and never half of each.

Replacing a store completes a new edition, and only then writes the manifest. So the old content
stays whole until then, and a task left over from an earlier job can't touch the new.
"""

import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from dxm._errors import InputError, JobError
from dxm._store import lease, read_locks, staging
from dxm._store.at_once import at_once, together
from dxm._store.documents import digest, read_document, write_document
from dxm._store.files import DamagedError, Files, Location, TakenOverError
from dxm._store.manifests import Identity, Manifest
from dxm._store.output_checks import EDITION, claimable, spare
from dxm._store.store import Folder, Store, read_store
from dxm._store.trees import encode, fields_in_use
from dxm._version import __version__

M = TypeVar("M", bound=Manifest)


@dataclass
class Transaction:
    """A location that this process alone may write, and what it held."""

    files: Files
    existing: Store[Manifest] | None
    overwrite: bool
    #: The edition that ``begin`` gave.
    _begun: Folder | None = None
    #: Whether that is a new draft in which no stage has finished.
    _is_blank: bool = False
    #: An edition whose manifest may still be on its way to a bucket.
    _in_doubt: str | None = None

    @property
    def visible_part(self) -> Folder:
        """A folder that exists now, by which workers can show that they see this location."""
        return Folder(self.files, lease.FOLDER)

    @property
    def editions(self) -> list[Folder]:
        """The one that is published, and the one that this writer works on."""
        published = self.existing.folder if self.existing else None
        return [folder for folder in {published, self._begun} if folder]

    def new(self, kind: type[M], **fields: Any) -> Store[M]:
        """An empty edition, which nobody sees until it is published."""
        edition = f"edition-{secrets.token_hex(6)}"
        write_document(self.files, edition, {})
        return Store(self.files, kind(edition=edition, complete=False, **fields))

    def _replaces(self, store: Store[Manifest]) -> bool:
        return self.existing is not None and self.existing.folder != store.folder

    def write_files(self, store: Store[Manifest], contents: Mapping[str, bytes]) -> None:
        """Pages and tables beside the edition. Those of a replacement appear when it does."""
        hold = partial(staging.hold_file, store.folder)
        write = hold if self._replaces(store) else self.files.write
        at_once(lambda name: write(name, contents[name]), contents)
        store.manifest.files = list(contents)

    def publish(self, store: Store[Manifest]) -> None:
        """Write the manifest. Until a replacement is complete, readers go on seeing the old one."""
        self._is_blank = False
        content = {"kind": store.manifest.KIND, **fields_in_use(store.manifest)}
        document = encode(content, self.files, f"{store.folder.path}/")
        if self.existing and self._replaces(store):
            self.files.confirm()  # a draft is a new object, which no version guards
            if not store.complete:
                staging.write_draft(self.files, document, self._manifest_digest())
                return
            if stale := sorted(set(self.existing.manifest.files) - set(store.manifest.files)):
                staging.hold_removals(store.folder, stale)
        replaces = self._replaces(store)
        self._in_doubt = None if self.files.is_local else store.folder.path
        write_document(self.files, "", document)
        self._in_doubt = None
        self.existing = store
        if replaces:
            staging.commit_files(store.folder)

    def _manifest_digest(self) -> str:
        return digest(read_document(self.files, ""))

    def begin(
        self,
        kind: type[M],
        identity: Identity,
        prepare: Callable[[Store[M]], None] | None = None,
        **fields: Any,
    ) -> Store[M]:
        """Resume the store that has this identity, or start one, to which ``prepare`` adds."""
        store = self.resumable(kind, identity)
        if store is None and self.existing and not self.overwrite:
            store = self.expect(kind, identity)
        if store is None:
            store = self.new(kind, identity=identity, **fields)
            if prepare:
                prepare(store)
            self.publish(store)
            self._is_blank = self._replaces(store)
            self.sweep()
        self._begun = store.folder
        return store

    def resumable(self, kind: type[M], identity: Identity) -> Store[M] | None:
        """What an interrupted ``--overwrite`` with this identity left, if it can be built on."""
        if self.existing is None:
            return None
        candidates = [self.existing] if self.overwrite else []
        draft = staging.read_draft(self.files)
        # Rows that were appended since are given up only on a new --overwrite.
        if draft and (self.overwrite or draft.replaces == self._manifest_digest()):
            candidates.insert(0, draft.store)
        for store in candidates:
            manifest = store.manifest
            if type(manifest) is not kind or manifest.complete or not manifest.provenance:
                continue
            is_same_job = not changes(manifest.identity or Identity(), identity)
            is_same_dxm = manifest.provenance.versions["dxm"] == __version__
            if is_same_job and is_same_dxm and staging.is_sound(store):
                return cast(Store[M], store)
        return None

    def expect(self, kind: type[M], identity: Identity) -> Store[M]:
        """The store that is here, which must have come from the same inputs and parameters."""
        assert self.existing is not None
        manifest = self.existing.manifest
        if type(manifest) is not kind:
            reason = f"is {manifest.NOUN}"
        elif found := changes(manifest.identity or Identity(), identity):
            reason = f"was made with other inputs or parameters ({'; '.join(found)})"
        else:
            return cast(Store[M], self.existing)
        raise InputError(f"{self.files} {reason}. Choose another output, or pass --overwrite.")

    def sweep(self) -> None:
        """Finish a handover, and remove the editions that no manifest names and nobody reads."""
        # An interruption may have come between a write and the note of it, so the storage is asked.
        _, manifest, names = together(
            self.files.confirm, partial(read_document, self.files, ""), self.files.children
        )
        current = (manifest or {}).get("edition")
        if current:
            staging.commit_files(Folder(self.files, current))
        elif self.existing:
            return  # somebody removed the manifest, so nothing says what is in use
        kept = {current, self._in_doubt}
        if staging.FOLDER in names:
            draft = staging.read_draft(self.files)
            if current and draft and draft.store.folder.path != current:
                kept.add(draft.store.folder.path)
            else:
                self.files.delete(staging.FOLDER)
        for name in filter(EDITION.fullmatch, set(names) - kept):
            self._remove(name)

    def _remove(self, edition: str) -> None:
        self.files.confirm()  # or this may be the edition of a writer that has taken over
        if not self.files.is_local or read_locks.retire(Path(self.files.url, edition)):
            self.files.discard(edition)

    def _note_refusal(self, error: InputError) -> None:
        self.files.confirm()
        if self._is_blank:
            self.files.delete(staging.FOLDER)
        elif isinstance(error, DamagedError) and self._begun and self._begun.path in str(error):
            staging.mark_damaged(self._begun)  # so that --overwrite starts afresh

    def _tidy(self, before: set[str]) -> None:
        published = self.existing
        with suppress(InputError):
            published = published or read_store(self.files)
        if published:
            self.sweep()
            return
        self.files.confirm()
        # Editions that have lost their manifest may yet be rescued by hand.
        for name in filter(EDITION.fullmatch, set(self.files.children()) - before):
            if name != self._in_doubt:
                self._remove(name)


@contextmanager
def writing(
    location: Location,
    overwrite: bool = False,
    inputs: Iterable[Store[Manifest] | Location | None] = (),
) -> Iterator[Transaction]:
    """Hold ``location`` against other writers. What was never published is removed at the end."""
    files = Files.at(location)
    spare(files, [one.files.url if isinstance(one, Store) else one for one in inputs])
    claimable(files, overwrite)
    was_there = Path(files.url).exists()
    files.make_folder()
    try:
        with lease.Lease(files) as held:
            output = Transaction(held.files, claimable(held.files, overwrite), overwrite)
            if output.existing:
                output.sweep()
            before = set(files.children())
            try:
                yield output
            except (InputError, JobError) as error:
                if isinstance(error, InputError):
                    with suppress(JobError):
                        output._note_refusal(error)
                _blame_takeover(held.files)
                raise
            finally:
                with suppress(JobError, InputError):  # the next writer tidies what is left
                    output._tidy(before)
    finally:
        if files.is_local and not was_there:
            with suppress(OSError):
                Path(files.url).rmdir()  # succeeds only if nothing was published


def inner_transaction(place: Folder) -> Transaction:
    """For a passing store inside a folder that this process alone writes already."""
    files = replace(place.files, url=f"{place.files.url}/{place.path}")
    files.make_folder()
    return Transaction(files, read_store(files), overwrite=False)


def _blame_takeover(files: Files) -> None:
    """To a writer that stood still, a takeover looks like damage, or like faulty workers."""
    try:
        files.confirm()
    except TakenOverError as error:
        raise error from None
    except JobError:
        return


def changes(old: Identity, new: Identity) -> list[str]:
    before = old.model_dump(by_alias=True, exclude={"params", "source_hash"})
    after = new.model_dump(by_alias=True, exclude={"params", "source_hash"})
    found = _differences(before, after)
    if old.method == new.method:
        if old.source_hash != new.source_hash:
            found.append(f"the code of {new.method} has changed")
        old_params, new_params = old.params or {}, new.params or {}
        found += _differences(old_params, new_params)
        found += [f"{key} is a new parameter" for key in new_params if key not in old_params]
    return found


def _differences(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    found = []
    for key, value in before.items():
        if value == after.get(key) or repr(value) == repr(after.get(key)):  # NaN equals nothing
            continue
        if key.endswith("fingerprint"):
            found.append(f"{key} differs")
        else:
            found.append(f"{key} was {value!r}, now {after.get(key)!r}")
    return found
