"""Local files that outlast a power cut, and the name of the disk that they are on."""

import errno
import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Some network and FUSE file systems have no way to sync, above all for a folder.
CANNOT_SYNC = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP}
#: The machine's faults, as against a path that can't be used.
FAULTS = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE}
#: The name of a file that is still being written. No listing shows it.
PARTIAL = re.compile(r".*#\d+")


def sync(path: Path) -> None:
    """Wait until the disk has a file's content, or a folder's names."""
    on_windows = sys.platform == "win32"
    if on_windows and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if on_windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in CANNOT_SYNC:
            raise
    finally:
        os.close(descriptor)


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
        os.replace(partial, path)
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


def delete(path: Path, by_way_of: Path | None = None) -> None:
    """A file or a folder. It is first moved into the folder ``by_way_of``, if one is given."""
    if by_way_of:
        path = path.rename(by_way_of / f"deleted-{secrets.token_hex(6)}")
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def create(path: Path, content: bytes) -> None:
    """Fails if the file exists. It needs no hard link, which exFAT and many mounted drives lack."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(exist_ok=False)
    try:
        path.write_bytes(content)
    except OSError:
        path.unlink()
        raise


def mount_point(path: str | os.PathLike[str]) -> Path:
    real = Path(os.path.realpath(path))
    return next((one for one in (real, *real.parents) if os.path.ismount(one)), real)


def names_in(folder: Path) -> list[str]:
    return sorted(name for name in os.listdir(folder) if not PARTIAL.fullmatch(name))


def files_below(folder: Path) -> list[str]:
    """Their paths from ``folder``, with slashes. A folder that vanishes meanwhile has none."""

    def unless_absent(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise error

    found = []
    for parent, _, names in os.walk(folder, onerror=unless_absent, followlinks=True):
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        found += [prefix + name for name in names if not PARTIAL.fullmatch(name)]
    return found
