"""The files under one path or URL."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError

from dxm._errors import InputError, JobError
from dxm._forking import is_forked
from dxm._store import buckets, disk
from dxm._store.at_once import at_once, before_waiting
from dxm._store.clouds import cloud_of, reason_for
from dxm._store.read_locks import ReadLock

Location = str | os.PathLike[str]
T = TypeVar("T")
DELETED_TOGETHER = 1000  # S3's most
#: A file in the fence's folder, since a bucket has no empty folders.
FENCE_MARK = "held"
MANIFEST = "zarr.json"
CONDITIONAL_ATTEMPTS = 5


class DamagedError(InputError):
    """A file of a store is missing or altered."""


class TakenOverError(JobError):
    """Another writer has the store's lease now."""


def location_text(location: object) -> str:
    """A path or URL as text. Anything else is refused."""
    text = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not isinstance(text, str) or "\0" in text:
        given = repr(text) if isinstance(text, str | None) else f"this {type(text).__name__}"
        raise InputError(
            f"A path or URL is needed here, not {given}. Give it as a string or a pathlib.Path. "
            "dxm.import_dataset makes a data set of arrays or a table in memory."
        )
    return text


def listed_locations(locations: Any) -> list[str]:
    """None, one or several."""
    if isinstance(locations, Iterable) and not isinstance(locations, str | bytes):
        return list(map(location_text, locations))
    return [] if locations is None else [location_text(locations)]


def local_path(location: object) -> Path:
    return Path(location_text(location)).expanduser()


def leaves_its_folder(relative: str) -> bool:
    """By the rules of any system."""
    return re.search(r"^[/\\]|(^|[/\\])(.:|\.\.[. ]*([/\\]|$))", relative) is not None


@dataclass(frozen=True)
class Files:
    """Holds only its address, so it is small in a task and never carries credentials.

    The parts of a ``url`` are joined by slashes, even those of a path on Windows.

    A writer's files have a ``fence``: the URL of a folder that the next writer deletes. A write or
    a deletion that began before that can't harm the next writer's work, however late it arrives.

    - On a disk, a file is written in that folder and renamed to its place, and is deleted by
      renaming it into the folder. Without the folder, both fail.
    - In a bucket, a writer replaces only the version of an object that it saw while the folder was
      there, and deletes only the keys that it listed while the folder was there.
    """

    url: str
    #: Whether a local write waits for the disk. What no later command trusts doesn't need to.
    synced: bool = field(default=True, compare=False, repr=False)
    #: For a reader, the digest of the manifest that it opened, and its hold on that edition.
    opened: str | None = field(default=None, compare=False, repr=False)
    lock: ReadLock | None = field(default=None, compare=False, repr=False)
    fence: str | None = field(default=None, compare=False, repr=False)
    #: For a writer in a bucket, the version that it last gave to the manifest.
    _replaced: dict[str, dict[str, str]] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    @classmethod
    def at(cls, location: Location) -> "Files":
        text = re.sub(r"^file://(/(?=[A-Za-z]:/))?", "", location_text(location))
        if "://" in text:
            return cls(text.rstrip("/"))
        return cls(Path(text).expanduser().absolute().as_posix())

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    def __str__(self) -> str:
        if not self.is_local:
            return self.url
        with suppress(ValueError, OSError):
            return str(Path(self.url).relative_to(Path.cwd()))
        return str(Path(self.url))

    def _path(self, key: str = "") -> Path:
        if not os.path.isdir(self.url):
            raise FileNotFoundError(f"there is no folder {self.url}")
        return Path(self.url, key)

    def _request(self, send: Callable[[Any], T], upload_bytes: int = 0) -> T:
        if is_forked():  # where each further thread would start a process
            return buckets.relayed(self.url, send, upload_bytes)
        before_waiting()
        return buckets.request(self.url, send, upload_bytes)

    @contextmanager
    def explaining(self, action: str, key: str) -> Iterator[None]:
        """Turn a failure of the storage into one message. A key may come from a manifest."""
        if self.is_local and leaves_its_folder(key):
            raise DamagedError(f"{self} names {key!r}, which lies outside it. Fetch it again.")
        try:
            yield
        except (BaseError, OSError) as error:
            raise self._failure(f"{action} {self}/{key}", error) from None

    def _failure(self, action: str, error: Exception) -> JobError:
        cause = getattr(error, "strerror", None) or reason_for(error)
        if disk.may_be_in_use(error):
            check = "that no other program has it open, and that you may change it"
        elif self.is_local:
            check = f"space and permissions on the disk at {disk.mount_point(self.url)}"
        else:
            check = f"the bucket and the {cloud_of(self.url).variables} settings"
        return JobError(f"Can't {action}: {cause}. Check {check}, then run the same command again.")

    def read(self, key: str) -> bytes | None:
        absent = (FileNotFoundError, IsADirectoryError, NotADirectoryError)
        with self.explaining("read", key), suppress(*absent):
            if self.is_local:
                return disk.read(Path(self.url, key))
            return self._request(lambda store: bytes(obstore.get(store, key).bytes()))
        return None

    def has(self, key: str) -> bool:
        with self.explaining("read", key):
            if self.is_local:
                return Path(self.url, key).is_file()
            return self._version(key) is not None

    def _version(self, key: str) -> dict[str, str] | None:
        """Of the object as it is now. None if it is absent."""
        with suppress(FileNotFoundError):
            return _condition(self._request(lambda store: obstore.head(store, key)))
        return None

    def confirm(self) -> None:
        """Fail if this is a writer that stood still for so long that another took over."""
        if self.fence is None or Files(self.fence).read(FENCE_MARK) is not None:
            return
        if self.is_local:
            with self.explaining("write", ""):
                self._path()  # a store that can't be seen at all was not taken over
        raise TakenOverError(
            f"Another command took over {self} while this one stood still. Run this one again."
        )

    def write(self, key: str, content: bytes) -> None:
        """Readers see the old content or the new, never a part, even after a power cut."""
        with self.explaining("write", key):
            if self.is_local:
                self._write_file(key, content)
            elif self.fence:
                self._put_fenced(key, content)
            else:
                self._put(key, content, "overwrite")

    def _write_file(self, key: str, content: bytes) -> None:
        path = self._path(key)
        try:
            disk.write(path, content, self.synced, self._fence_folder())
            if key == MANIFEST and self.synced:
                disk.flush(path.parent)
        except FileNotFoundError:
            self.confirm()
            raise

    def _fence_folder(self) -> Path | None:
        return Path(self.fence) if self.fence else None

    def _put_fenced(self, key: str, content: bytes) -> None:
        """Most keys are new, and cost one request. So does a manifest that this writer replaced.

        A successor gives the manifest a new version, so the last one's needs no second look.
        """
        if key != MANIFEST:
            with suppress(AlreadyExistsError):
                self._put(key, content, "create")
                return
        seen = self._replaced.pop(key, None)
        for _ in range(CONDITIONAL_ATTEMPTS):
            if not seen:
                seen = self._version(key)
                self.confirm()
            with suppress(AlreadyExistsError, PreconditionError, FileNotFoundError):
                version = self._put(key, content, "create" if seen is None else seen)
                if key == MANIFEST and seen:
                    self._replaced[key] = version
                return
            seen = None
        raise OSError("the server refuses conditional writes")

    def void_pending_writes(self, key: str) -> None:
        """Give a JSON object in a bucket a new version, so that writes on their way to it fail."""
        if self.is_local:
            return
        with self.explaining("write", key), suppress(FileNotFoundError):
            for _ in range(CONDITIONAL_ATTEMPTS):
                if (seen := self._version(key)) is None:
                    return
                content = self.read(key) or b""
                self.confirm()
                with suppress(AlreadyExistsError, PreconditionError):
                    # S3 derives the version from the content, so that has to change.
                    self._put(key, content + b" ", seen)
                    return
            raise OSError("the server refuses conditional writes")

    def _put(self, key: str, content: bytes, mode: Any) -> dict[str, str]:
        """Returns the version that it made."""
        result = self._request(
            lambda store: obstore.put(store, key, content, mode=mode, use_multipart=False),
            len(content),
        )
        return _condition(result)

    def create(self, key: str, content: bytes) -> bool:
        """Write unless the key exists. Of several callers, whose contents must differ, one wins."""
        for _ in range(CONDITIONAL_ATTEMPTS):
            with self.explaining("write", key), suppress(AlreadyExistsError, FileExistsError):
                if self.is_local:
                    disk.create(self._path(key), content)
                else:
                    self._put(key, content, "create")
                return True
            # S3 also refuses a put that races a deletion, and then the key is free.
            if (found := self.read(key)) is not None:
                return found == content  # a request that was sent again meets its own file
        return False

    def keys(self, folder: str) -> list[str]:
        """Every file below ``folder``, relative to it."""
        with self.explaining("list", folder), suppress(FileNotFoundError):
            if self.is_local:
                return disk.files_below(self._path(folder))
            found = self._request(lambda store: obstore.list(store, folder or None).collect())
            return [entry["path"].removeprefix(folder).lstrip("/") for entry in found]
        return []

    def children(self, folder: str = "") -> list[str]:
        """The names of the files and folders directly in ``folder``."""
        with self.explaining("list", folder), suppress(FileNotFoundError, NotADirectoryError):
            if self.is_local:
                return disk.names_in(self._path(folder))
            found = self._request(lambda store: obstore.list_with_delimiter(store, folder or None))
            files = [entry["path"] for entry in found["objects"]]
            paths = [*found["common_prefixes"], *files]
            return [path.rpartition("/")[2] for path in paths]
        return []

    def delete(self, *keys: str) -> None:
        """Remove files or folders, if they are there."""
        with self.explaining("delete", keys[0] if keys else ""), suppress(FileNotFoundError):
            if self.is_local:
                self._delete_files(keys)
            elif keys:
                self._delete_objects(keys)

    def discard(self, *keys: str) -> bool:
        """Delete what no manifest names any more. Returns whether all of it went.

        On Windows, what a reader still has open or mapped is left for a later writer.
        """
        if not (self.is_local and disk.IS_WINDOWS):
            self.delete(*keys)
            return True
        is_gone = True
        for key in keys:
            with self.explaining("delete", key):
                try:
                    self._delete_files([key], waits=False)
                except OSError as error:
                    if not disk.may_be_in_use(error):
                        raise
                    is_gone = False
        return is_gone

    def _delete_files(self, keys: Iterable[str], waits: bool = True) -> None:
        for key in keys:
            try:
                disk.delete(Path(self.url, key), self._fence_folder(), waits)
            except FileNotFoundError:
                self.confirm()

    def _delete_objects(self, keys: Sequence[str]) -> None:
        """On GCS and Azure a missing key is an error, which ends its batch."""
        left = self._objects_at(keys)
        while left:
            try:
                self._delete_batch(left[:DELETED_TOGETHER])
                left = left[DELETED_TOGETHER:]
            except FileNotFoundError:
                if len(keys) > 1:
                    for key in keys:
                        self.delete(key)
                    return
                before, left = left, self._objects_at(keys)
                if left == before:
                    raise

    def _objects_at(self, keys: Sequence[str]) -> list[str]:
        """Those below each key, or else the key itself. They are this writer's to delete."""
        found = []
        for key, names in zip(keys, at_once(self.keys, keys), strict=True):
            found += [f"{key}/{name}" for name in names] or [key]
        self.confirm()
        return found

    def _delete_batch(self, keys: list[str]) -> None:
        self._request(lambda store: obstore.delete(store, keys))

    def make_folder(self) -> None:
        if not self.is_local:
            return
        try:
            disk.make_folders(Path(self.url), self.synced)
        except OSError as error:
            if error.errno in disk.FAULTS:
                raise self._failure(f"make the folder {self}", error) from None
            raise InputError(
                f"Can't make the folder {self}: {error.strerror}. Choose another output."
            ) from None

    def damaged(self, key: str, fault: str) -> InputError:
        return DamagedError(
            f"{self}/{key} is {fault}. Restore the file, or write the store again with --overwrite."
        )


def url_of(path: Location) -> str:
    """A local file's URL, which is the same by whichever way the file is reached."""
    return Path(path).expanduser().resolve().as_uri()


def _condition(meta: Mapping[str, Any]) -> dict[str, str]:
    """The condition under which a put replaces the object that ``meta`` describes, and no other."""
    return {key: meta[key] for key in ("e_tag", "version") if meta[key] is not None}
