"""Local files that outlast a power cut, on each system, and the name of the disk they are on."""

import errno
import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
IS_WINDOWS, IS_MAC = sys.platform == "win32", sys.platform == "darwin"
# Some network and FUSE file systems have no way to sync, above all for a folder.
CANNOT_SYNC = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY}
#: A Mac's fsync lets the drive reorder or lose writes. These keep their order, and wait for all.
F_BARRIERFSYNC, F_FULLFSYNC = 85, 51
#: The machine's faults, as against a path that can't be used.
FAULTS = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE}
#: No listing shows a file that is still being written, or one that Finder or Explorer has added.
UNLISTED = re.compile(r".*#\d+|\._.*|\.DS_Store|Thumbs\.db|desktop\.ini")
#: How long another program, such as a reader or a virus scanner, may keep a file open on Windows.
PATIENCE_SECONDS = 5.0


def may_be_in_use(error: BaseException) -> bool:
    """Windows neither replaces nor deletes a file that any program has open or mapped."""
    return IS_WINDOWS and getattr(error, "errno", None) in (errno.EACCES, errno.ENOTEMPTY)


def _patiently(action: Callable[[], T], waits: bool = True) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    pause = 0.001
    while True:
        try:
            return action()
        except OSError as error:
            if not (waits and may_be_in_use(error)) or time.monotonic() >= deadline:
                raise
        time.sleep(pause)
        pause = min(2 * pause, 0.05)


def sync(path: Path) -> None:
    """Have the disk take a file's content, or a folder's names, before any later write."""
    _sync(path, F_BARRIERFSYNC)


def flush(folder: Path) -> None:
    """Wait until the drive has all that was synced. Only a Mac's may still lack it."""
    if IS_MAC:
        _sync(folder, F_FULLFSYNC)


def _sync(path: Path, request_on_a_mac: int) -> None:
    if IS_WINDOWS and path.is_dir():
        return
    descriptor = _patiently(lambda: os.open(path, os.O_RDWR if IS_WINDOWS else os.O_RDONLY))
    ways: list[Callable[[], object]] = [lambda: os.fsync(descriptor)]
    if IS_MAC:
        import fcntl

        ways.insert(0, lambda: fcntl.fcntl(descriptor, request_on_a_mac))
    try:
        for way in ways:
            try:
                way()
                return
            except OSError as error:
                if error.errno not in CANNOT_SYNC:
                    raise
    finally:
        os.close(descriptor)


def read(path: Path) -> bytes:
    """Windows can't open a file in the moment that it is replaced, and says so of a folder too."""
    if IS_WINDOWS and path.is_dir():
        raise IsADirectoryError(path)
    return _patiently(path.read_bytes)


def make_folders(folder: Path, synced: bool = True) -> None:
    missing = [one for one in (folder, *folder.parents) if not one.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    if synced:
        for made in missing:
            sync(made.parent)


@contextmanager
def replacing(path: Path, partial: Path, synced: bool = True) -> Iterator[None]:
    """What the block writes at ``partial`` then takes the place of ``path``, in one step."""
    try:
        yield
        if synced:
            sync(partial)  # or the name could reach the disk before the content
        _patiently(lambda: os.replace(partial, path))
        if synced:
            sync(path.parent)
    finally:
        with suppress(OSError):
            partial.unlink()


def write(path: Path, content: bytes, synced: bool = True, by_way_of: Path | None = None) -> None:
    """The file is written in the folder ``by_way_of``, or else beside its place, and renamed."""
    if not path.parent.is_dir():
        make_folders(path.parent, synced)
    partial = (by_way_of or path.parent) / f"{path.name}#{secrets.randbits(48)}"
    with replacing(path, partial, synced):
        partial.write_bytes(content)


def delete(path: Path, by_way_of: Path | None = None, waits: bool = True) -> None:
    """A file or a folder. It is first moved into the folder ``by_way_of``, if one is given."""
    moved = path
    if by_way_of:
        moved = by_way_of / f"deleted-{secrets.token_hex(6)}"
        _patiently(lambda: path.rename(moved), waits)
    try:
        _patiently(lambda: _remove(moved), waits)
    except OSError as error:
        if by_way_of and may_be_in_use(error):  # or that folder couldn't be deleted either
            moved.rename(path)
        raise


def _remove(path: Path) -> None:
    if not path.is_dir():
        path.unlink()
        return
    # On exFAT, a Mac deletes a file's ._ companion with it, which rmtree would then miss.
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        shutil.rmtree(path)


def create(path: Path, content: bytes) -> None:
    """Fails if the file exists. It needs no hard link, which exFAT and many mounted drives lack."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _patiently(lambda: path.touch(exist_ok=False))  # a deleted file may linger on Windows
    try:
        path.write_bytes(content)
    except OSError:
        path.unlink()
        raise


def mount_point(path: str | os.PathLike[str]) -> Path:
    real = Path(os.path.realpath(path))
    return next((one for one in (real, *real.parents) if os.path.ismount(one)), real)


def names_in(folder: Path) -> list[str]:
    return sorted(name for name in os.listdir(folder) if not UNLISTED.fullmatch(name))


def files_below(folder: Path) -> list[str]:
    """Their paths from ``folder``, with slashes. A folder that vanishes meanwhile has none."""

    def unless_absent(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise error

    found = []
    for parent, _, names in os.walk(folder, onerror=unless_absent, followlinks=True):
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        found += [prefix + name for name in names if not UNLISTED.fullmatch(name)]
    return found
