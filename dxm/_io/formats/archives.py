"""Zip and tar archives, unpacked into a temporary folder."""

import re
import shutil
import tarfile
import zipfile
from pathlib import Path
from typing import IO, Any

from dxm._errors import InputError
from dxm._io.formats.array_files import declared_array
from dxm._io.formats.limits import HARMLESS_BYTES, beyond_limits, require_disk
from dxm._io.variable import ReadOptions, explained
from dxm._store import disk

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
        files = {_parts(member.filename): member for member in members if not member.is_dir()}
        for parts, member in files.items():
            _write(zipped.open(member), parts, archive, folder)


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
        files = {_parts(member.name): member for member in tarred if member.isfile()}
        for parts, member in files.items():
            _write(tarred.extractfile(member), parts, archive, folder)


def _parts(name: str) -> tuple[str, ...]:
    """Of a member's path, with either system's separator. A later namesake is a newer version."""
    if name.endswith("\\"):  # a folder, as PowerShell lists one
        return ()
    return tuple(part for part in re.split(r"[/\\]", name) if part not in ("", "."))


def _write(content: Any, parts: tuple[str, ...], archive: Path, folder: Path) -> None:
    """Below the folder on every system. Windows takes ".. " for "..", and C: for a disk."""
    names = [re.sub(r"^(.):", r"\1_", part) for part in parts if part.strip(". ")]
    if disk.IS_WINDOWS:  # where a colon would hide the content in another file's stream
        names = [re.sub(r'[<>:"|?*]', "_", name) for name in names]
    if not names:
        return
    path = folder.joinpath(*names)
    if path.exists():
        raise InputError(
            f"{archive} has {'/'.join(parts)!r}, which would replace another of its files here. "
            "Rename one, and pack it again."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    with content, path.open("wb") as out:
        shutil.copyfileobj(content, out)


def _is_large_array(name: str, size: int) -> bool:
    return name.lower().endswith(".npy") and size > HARMLESS_BYTES


def _require_within_limits(content: IO[bytes], file: Path) -> None:
    shape, _ = declared_array(content)
    if problem := beyond_limits(shape):
        raise InputError(f"{file} {problem}.")
