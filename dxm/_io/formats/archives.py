"""Zip and tar archives, unpacked into a temporary folder."""

import shutil
import tarfile
import zipfile
from pathlib import Path
from typing import Any

from dxm._io.formats.room import require_disk
from dxm._io.variable import ReadOptions, explained

ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVES)


def unpacked(archive: Path, reading: ReadOptions) -> Path:
    folder = reading.spool()
    unpack = _unzip if archive.suffix.lower() == ".zip" else _untar
    with explained(archive, "an archive"):
        unpack(archive, folder)
    return folder


def _unzip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        require_disk(sum(member.file_size for member in zipped.infolist()), archive, folder)
        zipped.extractall(folder)


def _untar(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as tarred:
        require_disk(sum(member.size for member in tarred), archive, folder)
        # Before Python 3.11.4, tarfile has no filter that keeps members inside the folder.
        for member in filter(tarfile.TarInfo.isfile, tarred):
            path = folder.joinpath(*(part for part in member.name.split("/") if part != ".."))
            path.parent.mkdir(parents=True, exist_ok=True)
            content: Any = tarred.extractfile(member)
            with path.open("wb") as out:
                shutil.copyfileobj(content, out)
