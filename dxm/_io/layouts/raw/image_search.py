"""From the names in a listing to image files, which may lie in another folder."""

import os
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from pathlib import Path, PurePosixPath

from dxm._data.texts import spellings
from dxm._errors import InputError
from dxm._io.layouts.raw.cells import is_url
from dxm._io.layouts.raw.plan import SourceFiles, composed, is_image, split_of_folder
from dxm._io.layouts.raw.walking import files_below
from dxm._io.request import Ambiguity, Answer

DEPTH = 3
#: A listing's parent folder may be anything, such as a home. Only a small one is searched.
MOST_SIBLINGS = 50


class _ImageFolder:
    """The images below a folder, by their names with and without the suffix."""

    def __init__(self, folder: Path, depth: int) -> None:
        self.folder = folder
        self._depth = depth

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in files_below(self.folder, self._depth):
            if is_image(path.name):
                found[composed(path.name)].append(path)
                found[composed(path.stem)].append(path)
        return found

    def find(self, name: str) -> list[Path]:
        return self._by_name.get(composed(PurePosixPath(name).name), [])


class ImageSearch:
    def __init__(self, source: SourceFiles) -> None:
        self._source = source
        self._searched: dict[tuple[Path, int], _ImageFolder] = {}
        self.ambiguities: list[Ambiguity] = []
        #: The folders, other than the expected one, in which images were found.
        self.folders: set[Path] = set()

    def has_most(self, names: list[str], file: Path, near_only: bool) -> bool:
        names = [name.replace("\\", "/") for name in names if name and not is_url(name)]
        if 2 * sum(os.path.isfile(self._base(file) / name) for name in names) > len(names):
            return True
        searched = self._folders_for(file)[: 1 if near_only else None]
        return any(2 * sum(bool(s.find(name)) for name in names) > len(names) for s in searched)

    def locate(
        self, names: list[str], file: Path, hints: list[tuple[str | None, str]]
    ) -> list[str]:
        """Each name's path, or where it should have been. A hint is a row's split and label."""
        names = [name.replace("\\", "/") for name in names]
        base = self._base(file)
        expected = [_as_stored(base, name) if name and not is_url(name) else name for name in names]
        # Where some are in place the others are missing, and a namesake is another picture.
        if any(map(os.path.isfile, expected)):
            return expected
        for candidate in self._folders_for(file):
            matches = [[] if is_url(name) else candidate.find(name) for name in names]
            if any(matches):
                rows = zip(_narrowed(matches, names, file, hints), expected, strict=True)
                return [self._only(paths, file) or path for paths, path in rows]
        return expected

    def _base(self, file: Path) -> Path:
        return (self._source.request.images or file.parent).absolute()

    def _folders_for(self, file: Path) -> list[_ImageFolder]:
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
        return [self._searched.setdefault(place, _ImageFolder(*place)) for place in places]

    def _only(self, paths: list[Path], file: Path) -> str | None:
        if not paths:
            return None
        if len(paths) > 1 and not self.ambiguities:
            first, second = (self._source.shown(path) for path in paths[:2])
            message = f"{self._source.shown(file)} could mean {first} or {second}."
            if paths[0].parent == paths[1].parent:
                raise InputError(f"{message} Write the names with their suffixes.")
            message += " Name the folder of the images with --images."
            if self._source.is_unpacked:
                raise InputError(f"{message} Unpack the archive first.")
            self.ambiguities.append(Ambiguity(message, Answer(images=paths[0].parent)))
        self.folders.add(paths[0].parent)
        return str(paths[0])


def _as_stored(base: Path, name: str) -> str:
    """A table and a disk may spell an accent in different ways."""
    paths = [] if name.isascii() else [base / one for one in spellings(name)]
    return str(next(filter(os.path.isfile, paths), base / name))


def _narrowed(
    matches: list[list[Path]], names: list[str], file: Path, hints: list[tuple[str | None, str]]
) -> list[list[Path]]:
    """What tells namesakes apart holds for every row, or one would stand in for a lost file."""
    folders = [PurePosixPath(name).parts[:-1] for name in names]
    for length in range(1, max(map(len, folders)) + 1):
        ends = [own[-length:] for own in folders]
        agreeing = [
            [path for path in paths if not end or path.parent.parts[-len(end) :] == end]
            for paths, end in zip(matches, ends, strict=True)
        ]
        if not any(agreeing):
            break
        matches = agreeing
    signs: list[Callable[[str, str | None, str], bool]] = [
        lambda folder, split, label: file.stem.endswith(f"_{folder}"),
        lambda folder, split, label: split is not None and split_of_folder(folder) == split,
        lambda folder, split, label: folder == label,
    ]
    for sign in signs:
        doubtful = [row for row, paths in enumerate(matches) if len(paths) > 1]
        if not doubtful:
            break
        agreeing = [
            [path for path in paths if any(sign(folder, *hint) for folder in path.parts[-3:-1])]
            for paths, hint in zip(matches, hints, strict=True)
        ]
        if any(agreeing[row] for row in doubtful):
            matches = agreeing
    return matches


def _is_small(folder: Path) -> bool:
    try:
        return sum(entry.is_dir() for entry in folder.iterdir()) <= MOST_SIBLINGS
    except OSError:
        return False
