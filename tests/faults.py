"""Stopping a command at one of its writes to the storage."""

import errno
import threading
from contextlib import contextmanager
from contextvars import ContextVar

import pytest

from dxm._store.files import Files

#: "kill" lets nothing more reach the storage, so no clean-up does. After "full", only deleting
#: works. "interrupt" comes once, just after its write has landed.
FAULTS = ("kill", "full", "interrupt")


class Killed(BaseException):
    pass


@contextmanager
def stopping(at=None, fault=None):
    """Yield the list of the block's writes and deletions. The one numbered ``at`` fails."""
    writes = []
    numbering = threading.Lock()
    is_watched = ContextVar("is_watched", default=False)  # which at_once's threads inherit
    is_watched.set(True)

    def guarded(action):
        real = getattr(Files, action)

        def call(files, *arguments):
            if not is_watched.get() or not arguments:  # the lease's beat
                return real(files, *arguments)
            key, *content = arguments
            with numbering:
                number = len(writes)
                writes.append(f"{action} {key}")
            is_past = at is not None and number >= at
            if is_past and fault == "kill":
                raise Killed
            if is_past and fault == "full" and action != "delete":
                with files.explaining("write", key):
                    raise OSError(errno.ENOSPC, "No space left on device")
            result = real(files, key, *content)
            if number == at and fault == "interrupt":
                raise KeyboardInterrupt
            return result

        return call

    with pytest.MonkeyPatch.context() as patch:
        for action in ("write", "create", "delete"):
            patch.setattr(Files, action, guarded(action))
        yield writes
