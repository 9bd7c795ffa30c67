"""From the names in a listing to image files, which may lie in another folder."""

import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath

from dxm._io.layouts.raw.cells import is_url
from dxm._io.layouts.raw.request import Doubt
from dxm._io.layouts.raw.source import Source, files_below, is_image, split_of_folder

DEPTH = 3
#: A listing's parent folder may be anything, such as a home. Only a small one is searched.
MOST_SIBLINGS = 50


class _Shelf:
    """The images below a folder, by their names with and without the suffix."""

    def __init__(self, folder: Path, depth: int) -> None:
        self.folder = folder
        self._depth = depth

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in files_below(self.folder, self._depth):
            if is_image(path.name):
                found[path.name].append(path)
                found[path.stem].append(path)
        return found

    def find(self, name: str) -> list[Path]:
        """Those of that name that agree with most of its folders, counted from the end."""
        parts = PurePosixPath(name).parts
        paths = sorted(self._by_name.get(parts[-1], [])) if parts else []
        for length in range(len(parts) - 1, 0, -1):
            folders = parts[-1 - length : -1]
            if agreeing := [path for path in paths if path.parent.parts[-length:] == folders]:
                return agreeing
        return paths


class ImageSearch:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._shelves: dict[tuple[Path, int], _Shelf] = {}
        self.doubts: list[Doubt] = []
        #: The folders, other than the expected one, in which images were found.
        self.folders: set[Path] = set()

    def has_most(self, names: list[str], file: Path, near_only: bool) -> bool:
        names = [name.replace("\\", "/") for name in names if name and not is_url(name)]
        if 2 * sum(os.path.isfile(self._base(file) / name) for name in names) > len(names):
            return True
        shelves = self._shelves_for(file)[: 1 if near_only else None]
        return any(2 * sum(bool(s.find(name)) for name in names) > len(names) for s in shelves)

    def locate(
        self, names: list[str], file: Path, hints: list[tuple[str | None, str]]
    ) -> list[str]:
        """Each name's path, or where it should have been. A hint is a row's split and label."""
        names = [name.replace("\\", "/") for name in names]
        base = self._base(file)
        expected = [str(base / name) if name and not is_url(name) else name for name in names]
        # Where some are in place the others are missing, and a namesake is another picture.
        if any(map(os.path.isfile, expected)):
            return expected
        for shelf in self._shelves_for(file):
            matches = [[] if is_url(name) else shelf.find(name) for name in names]
            if any(matches):
                rows = zip(matches, hints, expected, strict=True)
                return [self._chosen(paths, file, *hint) or path for paths, hint, path in rows]
        return expected

    def _base(self, file: Path) -> Path:
        return (self._source.request.images or file.parent).absolute()

    def _shelves_for(self, file: Path) -> list[_Shelf]:
        """The nearest first."""
        source = self._source
        folder = Path(os.path.abspath(self._base(file)))
        places = [(folder, DEPTH)]
        if not source.request.images:
            if source.is_folder:
                places.append((source.root.absolute(), DEPTH + 1))
            is_top = source.is_unpacked or folder == folder.parent
            if not is_top and _is_small(folder.parent):
                places.append((folder.parent, 2))
        return [self._shelves.setdefault(place, _Shelf(*place)) for place in places]

    def _chosen(self, paths: list[Path], file: Path, split: str | None, label: str) -> str | None:
        for agrees in (
            lambda folder: file.stem.endswith(f"_{folder}"),
            lambda folder: split and split_of_folder(folder) == split,
            lambda folder: folder == label,
        ):
            if len(paths) > 1:
                paths = [path for path in paths if any(map(agrees, path.parts[-3:-1]))] or paths
        if not paths:
            return None
        if len(paths) > 1 and not self.doubts:
            first, second = (self._source.shown(path) for path in paths[:2])
            message = f"{self._source.shown(file)} could mean {first} or {second}."
            if paths[0].parent == paths[1].parent:
                message += " Write the names with their suffixes."
            else:
                message += " Name the folder of the images with --images."
            self.doubts.append(Doubt(message, images=Path(self._source.shown(paths[0].parent))))
        self.folders.add(paths[0].parent)
        return str(paths[0])


def _is_small(folder: Path) -> bool:
    try:
        return sum(entry.is_dir() for entry in folder.iterdir()) <= MOST_SIBLINGS
    except OSError:
        return False
