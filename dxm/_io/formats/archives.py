"""Zip and tar archives, unpacked into a temporary folder."""

import shutil
import tarfile
import zipfile
from pathlib import Path
from typing import IO, Any

from dxm._errors import InputError
from dxm._io.formats.numpy_files import declared_array
from dxm._io.formats.room import HARMLESS_BYTES, beyond_limits, require_disk
from dxm._io.variable import ReadOptions, explained

ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVES)


def unpacked(archive: Path, reading: ReadOptions) -> Path:
    unpack = _unzip if archive.suffix.lower() == ".zip" else _untar
    with explained(archive, "an archive"):
        folder = reading.spool()
        unpack(archive, folder)
    return folder


def _unzip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        members = zipped.infolist()
        require_disk(sum(member.file_size for member in members), archive, archive, folder)
        for member in members:
            if _is_large_array(member.filename, member.file_size):
                with zipped.open(member) as content:
                    _require_within_limits(content, archive / member.filename)
        zipped.extractall(folder)


def _untar(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as tarred:
        size = 0
        for member in tarred:  # one at a time, since getting to the next one unpacks this one
            size += member.size
            require_disk(size, archive, archive, folder)
            if member.isfile() and _is_large_array(member.name, member.size):
                content: Any = tarred.extractfile(member)
                _require_within_limits(content, archive / member.name)
        # Before Python 3.11.4, tarfile has no filter that keeps members inside the folder.
        for member in filter(tarfile.TarInfo.isfile, tarred):
            path = folder.joinpath(*(part for part in member.name.split("/") if part != ".."))
            path.parent.mkdir(parents=True, exist_ok=True)
            content = tarred.extractfile(member)
            with path.open("wb") as out:
                shutil.copyfileobj(content, out)


def _is_large_array(name: str, size: int) -> bool:
    return name.lower().endswith(".npy") and size > HARMLESS_BYTES


def _require_within_limits(content: IO[bytes], file: Path) -> None:
    shape, _ = declared_array(content)
    if problem := beyond_limits(shape):
        raise InputError(f"{file} {problem}.")
