"""The files of a folder, without what file servers, systems and photo managers keep there."""

import hashlib
import os
import re
import stat
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from dxm._data.image_addresses import let_settle, stamp_of
from dxm._errors import InputError
from dxm._runtime.faults import raise_if_of_the_machine

HIDDEN = (".", "__MACOSX")
#: Previews, bins, snapshots and caches, which are full of pictures that nobody put there.
SYSTEM_FOLDERS = (
    r"@eaDir|#recycle|#snapshot|@SynoResource|@sharebin|@tmp",  # Synology
    r"@Recycle|@Recently-Snapshot|@__thumb|@Transcode|~snapshot",  # QNAP and NetApp
    r"\$RECYCLE\.BIN|RECYCLER|System Volume Information|FOUND\.\d{3}",  # Windows
    r"Network Trash Folder|Temporary Items|lost\+found",  # macOS and Linux
    r".*\.lrdata|.*\.lrcat-data|_gsdata_|THMBNL",  # Lightroom, GoodSync and Sony's cameras
)
SYSTEM_FOLDER = re.compile("|".join(SYSTEM_FOLDERS), re.IGNORECASE)
#: These are the system's only inside such a folder. Elsewhere, "trash" may be a class.
SYSTEM_PART = re.compile(
    r"(?i)Google \w+/(Trash|Bin)|.*\.photo(s)?library/(?!(originals|Masters)$).*"
)
SYSTEM_FILES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}


def files_below(
    folder: Path, depth: int | None = None, passed_over: list[Path] | None = None
) -> list[Path]:
    """In an order that is the same on every system. ``passed_over`` gains the system's folders."""
    paths = [entry.path for entry in _entries(folder, depth, passed_over)]
    paths.sort(key=lambda path: (unicodedata.normalize("NFC", path).split(os.sep), path))
    return list(map(Path, paths))


def folder_digest(folder: Path) -> str:
    """Of the files' names and stamps. Any write after this call gives another digest."""
    lines = []
    newest = None
    for entry in _entries(folder):
        try:
            status = entry.stat()
        except OSError:  # such as a link that leads nowhere
            lines.append(entry.path)
            continue
        lines.append(f"{entry.path} {stamp_of(status)}")
        if newest is None or status.st_ctime_ns > newest.st_ctime_ns:
            newest = status
    if newest:
        let_settle(newest)
    return hashlib.sha256(os.fsencode("\0".join(sorted(lines)))).hexdigest()[:32]


def _entries(
    top: Path, depth: int | None = None, passed_over: list[Path] | None = None
) -> Iterator[os.DirEntry[str]]:
    """Links are followed last, and each to a new folder only."""
    seen = set()
    folders = [(str(top), 0)]
    links: list[tuple[str, int]] = []
    while folders or links:
        folder, level = (folders or links).pop()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        entries = _listed(folder, is_needed=depth is None)
        names = {entry.name for entry in entries}
        if "zarr.json" in names or (level and "CACHEDIR.TAG" in names):
            continue
        inner = []
        for entry in entries:
            if entry.name.startswith(HIDDEN):
                continue
            if _is_folder(entry):
                inner.append(entry)
            elif entry.name.lower() not in SYSTEM_FILES:
                yield entry
        for entry in sorted(inner, key=lambda entry: entry.name, reverse=True):
            if not _is_systems(entry, os.path.basename(real)):
                if depth is None or level < depth:
                    (links if entry.is_symlink() else folders).append((entry.path, level + 1))
            elif passed_over is not None:
                passed_over.append(Path(entry.path))


def _listed(folder: str, is_needed: bool) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError as error:
        raise_if_of_the_machine(error, folder)
        if is_needed:  # a search may pass over what it can't enter
            raise InputError(f"Can't read {folder}: {error.strerror}.") from None
        return []


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a loop of links
        return False


def _is_systems(folder: os.DirEntry[str], parent: str) -> bool:
    if SYSTEM_FOLDER.fullmatch(folder.name) or SYSTEM_PART.fullmatch(f"{parent}/{folder.name}"):
        return True
    status = folder.stat(follow_symlinks=False)
    on_windows = getattr(status, "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_HIDDEN
    return bool(on_windows or getattr(status, "st_flags", 0) & stat.UF_HIDDEN)
