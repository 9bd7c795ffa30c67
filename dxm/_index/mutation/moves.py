"""Where the files of an index's rows have gone, as far as the incoming rows show."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from dxm._data.image_addresses import is_missing, path_of
from dxm._index.mutation.existing_rows import ExistingRows, unnumbered
from dxm._index.mutation.new_rows import NewRows
from dxm._store.row_table import FILE, PICTURE

#: A held picture's file, name and digest, which all of its captions' rows share.
Picture = tuple[str, str, str]
#: What a picture's new name should share with its old one, where several files have its content.
LIKENESSES: tuple[Callable[[str], str], ...] = (
    lambda name: name,
    lambda name: name.rpartition("/")[2],
    lambda name: "",
)


class Moves:
    def __init__(self, held: ExistingRows, new: NewRows) -> None:
        self._held = held
        self._new = new
        self._is_missing = cache(lambda file: is_missing(path_of(file)))
        #: The held rows' ids, as the incoming source would spell them.
        self.ids = held.source_ids.copy()
        #: True for a held row whose picture has left its file, and is in an incoming one.
        self.is_moved = np.zeros(len(held), bool)
        if new.naming == "file" and new.files is not None and len(held):
            self._respell(new.files)

    @cached_property
    def listed(self) -> dict[str, str]:
        """By URL, the digest of each incoming file."""
        files = self._new.files
        return {} if files is None else dict(zip(files, self._new.contents[PICTURE], strict=True))

    @cached_property
    def _names(self) -> list[str]:
        return [unnumbered(own) for own in self._new.ids]

    def is_inside(self, file: str) -> bool:
        """Whether it lay in the folder that has just been read."""
        return self._new.dataset is None and file.startswith(f"{self._new.source}/")

    def has_left(self, holder: int) -> bool:
        """Whether a held row has a file, and its picture is no longer in that."""
        file = self._held.column(FILE)[holder]
        if file in self.listed:
            return bool(self.listed[file] != self._held.column(PICTURE)[holder])
        if not file or file in self._new.unread:
            return False
        return (self._new.is_whole and self.is_inside(file)) or self._is_missing(file)

    def is_elsewhere(self, holder: int) -> bool:
        """Whether a held row's file is still there, but is none of the incoming ones."""
        file = self._held.column(FILE)[holder]
        return bool(file) and file not in self.listed and not self.has_left(holder)

    def _respell(self, files: np.ndarray) -> None:
        old_names = [unnumbered(own) for own in self.ids]
        name_of_file = dict(zip(files, self._names, strict=True))
        moved = self._moved(old_names, name_of_file)
        self.is_moved[list(moved)] = True
        for holder, name in (self._otherwise_named(old_names, name_of_file) | moved).items():
            self.ids[holder] = name + self.ids[holder].removeprefix(old_names[holder])

    def _moved(self, old_names: list[str], name_of_file: dict[str, str]) -> dict[int, str]:
        """By held row, the name of an incoming file that has its picture, and no row yet."""
        files, digests = self._held.column(FILE), self._held.column(PICTURE)
        settled = set(zip(files, digests, strict=True))
        arrived = {
            file: digest for file, digest in self.listed.items() if (file, digest) not in settled
        }
        wanted, names = set(arrived.values()), set(self._names)
        top = self._new.source.rpartition("/")[2]
        leaving: dict[Picture, list[int]] = defaultdict(list)
        for holder, picture in enumerate(zip(files, old_names, digests, strict=True)):
            file, name, digest = picture
            # Before format 3, only its name tells where a row's file was.
            was_here = not file and name.startswith(f"{path_of(top)}/") and name not in names
            if digest in wanted and (was_here or self.has_left(holder)):
                leaving[picture].append(holder)

        new_names: dict[int, str] = {}
        for likeness in LIKENESSES:
            free = defaultdict(list)
            for file, digest in reversed(arrived.items()):
                free[digest, likeness(name_of_file[file])].append(file)
            for picture in list(leaving):
                _, name, digest = picture
                if candidates := free.get((digest, likeness(name))):
                    file = candidates.pop()
                    del arrived[file]
                    new_names |= dict.fromkeys(leaving.pop(picture), name_of_file[file])
        return new_names

    def _otherwise_named(
        self, old_names: list[str], name_of_file: dict[str, str]
    ) -> dict[int, str]:
        """By held row, the name that this source has for its file, or for that of a copy."""
        files, digests = self._held.column(FILE), self._held.column(PICTURE)
        listed, known = set(self._names), set(old_names)
        by_picture = {
            self.listed[file]: name for file, name in name_of_file.items() if name not in known
        }
        unlisted = [holder for holder, name in enumerate(old_names) if name not in listed]
        new_names = {}
        folders: Counter[tuple[str, str]] = Counter()
        for holder in unlisted:
            if files[holder] in name_of_file:
                new_names[holder] = name_of_file[files[holder]]
            elif digests[holder] in by_picture:
                folders[_folders_that_differ(old_names[holder], by_picture[digests[holder]])] += 1
        # If a folder was renamed or copied, its edited pictures have gone the way of the others.
        for (old_folder, new_folder), _ in folders.most_common(1):
            for holder in unlisted:
                name = new_folder + old_names[holder].removeprefix(old_folder)
                if old_names[holder].startswith(old_folder) and name in listed:
                    new_names.setdefault(holder, name)
        return new_names


def _folders_that_differ(old: str, new: str) -> tuple[str, str]:
    """What is left of two paths without their common end: "a/" and "b/c/" of a/x and b/c/x."""
    old_parts, new_parts = old.split("/"), new.split("/")
    n_common = 0
    while old_parts and new_parts and old_parts[-1] == new_parts[-1]:
        old_parts.pop()
        new_parts.pop()
        n_common += 1
    if not n_common:
        return old, new
    return "".join(f"{part}/" for part in old_parts), "".join(f"{part}/" for part in new_parts)
