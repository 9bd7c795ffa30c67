"""The files that a SOURCE stands for."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dxm._errors import InputError
from dxm._io.request import Request
from dxm._io.split_names import SPLIT_WORDS, WORD, split_in_name
from dxm._runtime.faults import raise_if_of_the_machine

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif"),
    *(".tif", ".tiff", ".avif", ".heic", ".heif"),
)
HIDDEN = (".", "__MACOSX")
#: Beside a split's word, a folder with one of these is still only that split's.
FILLER_WORDS = {"split", "set", "images", "imgs", "img", "image", "data", "photos", "seg"}


@dataclass(frozen=True)
class SourceFiles:
    request: Request
    #: What the user named.
    path: Path
    #: The folder, the unpacked archive, or the one file's folder.
    root: Path
    #: Every file below the folder, or the one file.
    files: list[Path]
    is_folder: bool
    is_unpacked: bool = False

    def shown(self, path: Path) -> str:
        """An unpacked file goes by its place in the archive."""
        if self.is_unpacked and path.is_relative_to(self.root):
            return str(self.path / path.relative_to(self.root))
        return str(path)

    def split_of(self, file: Path) -> str | None:
        """The split that a file's name or its folders state. A file named alone is the whole."""
        if not self.is_folder:
            return None
        folders = file.relative_to(self.root).parts[:-1]
        return split_of_folders(folders) or split_in_name(file.stem)


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def split_of_folder(name: str) -> str | None:
    """``train2017`` and ``split=test`` are splits, but the class ``test_tube`` is none."""
    words = {word.lower() for word in WORD.findall(name) if not word.isdigit()}
    return split_in_name(name) if words <= SPLIT_WORDS.keys() | FILLER_WORDS else None


def split_of_folders(names: tuple[str, ...]) -> str | None:
    return next(filter(None, map(split_of_folder, names)), None)


def files_below(folder: Path, depth: int | None = None) -> Iterator[Path]:
    """All but hidden files and dxm's stores. Links are followed, each to a new folder only."""
    seen = {os.path.realpath(folder)}

    def refuse(error: OSError) -> None:
        raise_if_of_the_machine(error, error.filename)
        if depth is None:  # a search may pass over what it can't enter
            raise InputError(f"Can't read {error.filename}: {error.strerror}.")

    for place, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(place)
        if "zarr.json" in names:
            folders.clear()
            continue
        yield from (here / name for name in names if not name.startswith(HIDDEN))
        is_deepest = depth is not None and len(here.relative_to(folder).parts) >= depth
        entered = []
        for name in [] if is_deepest else sorted(folders, key=lambda n: (here / n).is_symlink()):
            real = os.path.realpath(here / name)
            if not name.startswith(HIDDEN) and real not in seen:
                seen.add(real)
                entered.append(name)
        folders[:] = entered
