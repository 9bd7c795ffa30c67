"""Zip and tar archives, unpacked into a temporary folder."""

import posixpath
import re
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from dxm._errors import InputError, warn
from dxm._io.formats.array_files import declared_array
from dxm._io.formats.limits import HARMLESS_BYTES, MOST_LEVELS, beyond_limits, require_disk
from dxm._io.variable import ReadOptions, explained
from dxm._store import disk

ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")

#: Each file's name and size, and what opens it.
Members = Iterator[tuple[str, int, Callable[[], Any]]]


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVES)


def unpacked(archive: Path, reading: ReadOptions) -> Path:
    members_of = _zip_members if archive.suffix.lower() == ".zip" else _tar_members
    with explained(archive, "an archive"), ExitStack() as resources:
        folder = reading.spool()
        files = {}
        total = 0
        for name, size, open_member in members_of(archive, resources):
            total += size
            require_disk(total, archive, archive, folder)
            if name.lower().endswith(".npy") and size > HARMLESS_BYTES:
                with open_member() as content:
                    if problem := beyond_limits(declared_array(content)[0]):
                        raise InputError(f"{archive / name} {problem}.")
            files[_parts(name)] = open_member
        # Before Python 3.11.4, tarfile has no filter that keeps members inside the folder.
        for parts, open_member in files.items():
            _write(open_member(), parts, archive, folder)
    return folder


def _zip_members(archive: Path, resources: ExitStack) -> Members:
    zipped = resources.enter_context(zipfile.ZipFile(archive))
    for member in zipped.infolist():
        if not member.is_dir():
            yield member.filename, member.file_size, partial(zipped.open, member)


def _tar_members(archive: Path, resources: ExitStack) -> Members:
    tarred = resources.enter_context(tarfile.open(archive))  # noqa: SIM115
    for name, member in tar_files(tarred, archive):
        yield name, member.size, partial(tarred.extractfile, member)


def tar_files(tarred: tarfile.TarFile, file: object) -> Iterator[tuple[str, tarfile.TarInfo]]:
    """Each file's name, and the member with its content. A link stands for what it leads to.

    They come one at a time, since getting to the next one unpacks this one.
    """
    contents = {}
    links = {}
    for member in tarred:
        name = posixpath.normpath(member.name)
        if member.isfile():
            contents[name] = member
            yield name, member
        elif member.islnk() or member.issym():
            start = posixpath.dirname(name) if member.issym() else ""
            links[name] = posixpath.normpath(posixpath.join(start, member.linkname))
    lost = []
    for name, target in links.items():
        for _ in range(MOST_LEVELS):
            target = links.get(target, target)
        if target in contents:
            yield name, contents[target]
        else:
            lost.append(name)
    if lost:
        warn(f"Left out {len(lost)} links that lead to no file in {file}, such as {lost[0]}.")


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
