"""Telling a fault of the machine from one in the file that is being read."""

import errno
import os
import tempfile
from pathlib import Path

import dask.config

from dxm._errors import JobError
from dxm._store.disk import mount_point

#: Reading writes only to the temporary folder, so these are about that.
OF_WRITING = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
OF_THE_DISK = (errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT)
MOVE_IT = "Free some space there, or set TMPDIR to a folder on another disk."


def raise_if_of_the_machine(error: BaseException, file: object) -> None:
    code = error.errno if isinstance(error, OSError) else None
    if isinstance(error, MemoryError) or code == errno.ENOMEM:
        raise JobError(
            f"This machine ran out of memory while reading {file}. Free some, or use a larger one."
        ) from error
    if code in OF_WRITING:
        folder = dask.config.get("temporary-directory", None) or tempfile.gettempdir()
        raise JobError(
            f"Can't write the temporary files for {file} in {on_its_disk(folder)}: "
            f"{os.strerror(code)}. {MOVE_IT}"
        ) from error
    if code in OF_THE_DISK:
        path = getattr(error, "filename", None) or file
        raise JobError(
            f"Reading {file} failed on the disk at {mount_point(str(path))}: {os.strerror(code)}. "
            "Check that disk and the temporary folder's, and try again."
        ) from error
    if code in (errno.EMFILE, errno.ENFILE):
        raise JobError(
            f"Can't read {file}: {os.strerror(code)}. Raise the limit, as with ulimit -n 4096."
        ) from error


def on_its_disk(folder: str | Path) -> str:
    return f"{folder}, on the disk at {mount_point(folder)}"
