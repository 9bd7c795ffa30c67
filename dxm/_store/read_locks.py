"""A reader's hold on a local edition, which then outlasts its replacement.

It is a shared lock on the edition's document. It writes nothing, and ends with its process. On
Windows it is enough to keep the document open, since nobody can then delete it.
"""

import os
import shutil
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from dxm._store import disk

LOCKED = "zarr.json"
#: Marks an edition that is left only for its readers. The last of them removes it.
RETIRED = "retired"


class ReadLock:
    """Holds the edition for as long as anything refers to it."""

    def __init__(self, edition: Path, descriptor: int) -> None:
        #: The manifest that named it, which a replacement writes over.
        self.manifest: dict[str, Any] = {}
        weakref.finalize(self, _release, edition, descriptor)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(None), ()  # the process that sends a task keeps the hold for it

    def __deepcopy__(self, memo: object) -> "ReadLock":
        return self


# One descriptor for each edition, however often it is opened.
_held: "weakref.WeakValueDictionary[tuple[Path, int], ReadLock]" = weakref.WeakValueDictionary()


def acquire(edition: Path) -> ReadLock | None:
    """None if the edition is going or gone, or if this disk has no locks."""
    try:
        descriptor = os.open(edition / LOCKED, os.O_RDONLY)
    except OSError:
        return None
    key = (edition, os.fstat(descriptor).st_ino)
    held = _held.get(key)
    if held is None:
        with suppress(OSError):
            if not disk.IS_WINDOWS:
                _lock(descriptor, shared=True)
            if (edition / LOCKED).exists():
                held = _held[key] = ReadLock(edition, descriptor)
                return held
    os.close(descriptor)
    return held


def retire(edition: Path) -> bool:
    """Whether the edition may be removed now. If so, no reader can lock it any more."""
    with suppress(OSError):
        (edition / RETIRED).touch()
    try:
        with ExitStack() as held:
            if not disk.IS_WINDOWS:
                locked = held.enter_context(open(edition / LOCKED, "r+b"))
                _lock(locked.fileno(), shared=False)
            (edition / LOCKED).unlink()
    except OSError as error:  # what can't be locked at all has no reader's lock
        return not (isinstance(error, BlockingIOError) or disk.may_be_in_use(error))
    return True


def _release(edition: Path, descriptor: int) -> None:
    os.close(descriptor)
    if os.path.exists(edition / RETIRED) and retire(edition):
        shutil.rmtree(edition, ignore_errors=True)


def _lock(descriptor: int, shared: bool) -> None:
    import fcntl

    fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
