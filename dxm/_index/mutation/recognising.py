"""Which incoming rows an index holds already, and which of its sources they have come from.

A *holder* of an incoming row is a held row with the same name. A *name* is an id, without the
number of a further caption. A row's *twin* is the held row with the same item and content.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache, cached_property

import numpy as np

from dxm._data import metadata
from dxm._data.image_addresses import is_missing, path_of
from dxm._data.labels import Labels, align
from dxm._index.mutation.held import NO_ROW, HeldRows, held_digests
from dxm._index.mutation.incoming import IncomingRows
from dxm._plugins.stored_model import StoredModel
from dxm._store.manifests import IndexManifest
from dxm._store.row_table import FILE, PICTURE
from dxm._store.segments import unnumbered
from dxm._store.store import Store

#: A held picture's file, name and digest, which all of its captions' rows share.
Picture = tuple[str, str, str]
#: What a picture's new name should share with its old one, where several files have its content.
LIKENESSES: tuple[Callable[[str], str], ...] = (
    lambda name: name,
    lambda name: name.rpartition("/")[2],
    lambda name: "",
)


class Moves:
    """Where the held rows' files have gone, as far as the incoming rows show."""

    def __init__(self, held: HeldRows, new: IncomingRows) -> None:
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


class Recognition:
    """The incoming rows beside the held ones that concern them."""

    def __init__(self, store: Store[IndexManifest], model: StoredModel, new: IncomingRows) -> None:
        self.new = new
        self.held = held = HeldRows.concerning(store, new)
        #: The held rows' digests, for each column of ``new.contents``.
        self.contents = held_digests(held, new, model)
        self.moves = Moves(held, new)
        #: The held rows' ids, as the incoming source would spell them.
        self.held_ids = self.moves.ids
        #: The sources that rows from the incoming path were last recorded under.
        self.sources_here = held.sources_at(new.source)
        self._known_ids = {*new.ids, *self.held_ids}
        #: The incoming rows of each name, and the held ones.
        self.rows: dict[str, list[int]] = defaultdict(list)
        self.holders: dict[str, list[int]] = defaultdict(list)
        for row in np.flatnonzero(~new.repeated).tolist():
            self.rows[self._name(new.ids[row])].append(row)
        for holder, (own, shown) in enumerate(zip(self.held_ids, held.ids, strict=True)):
            # Another picture may have the name that a moved one had.
            ids = [own] if self.moves.is_moved[holder] else [own, shown]
            for name in {self._name(one) for one in ids} & self.rows.keys():
                if not self._is_another_file(self.rows[name][0], holder):
                    self.holders[name].append(holder)

        #: For each incoming row, its twin or NO_ROW.
        self.twins = np.full(len(new), NO_ROW)
        self.has_twin = np.zeros(len(held), bool)
        self._find_twins_by_name()
        if new.naming == "position" and new.identifying:
            self._find_twins_by_content()
        if new.ids_by_split:
            self._forget_other_splits()

        # By source: how many of the incoming names it holds, and how many of those with any of the
        # same content, with the same item, and with all of the same content.
        self.n_named: Counter[str] = Counter()
        self.n_sharing: Counter[str] = Counter()
        self.n_alike: Counter[str] = Counter()
        self.n_equal: Counter[str] = Counter()
        self._count_by_source()
        if not new.has_pictures:
            self._forget_coincidences()

    def _name(self, own_id: str) -> str:
        if not self.new.has_pictures:
            return own_id
        first = unnumbered(own_id)
        return first if first in self._known_ids else own_id

    def _is_another_file(self, row: int, holder: int) -> bool:
        """An index that follows its sources has a row for each of two pictures that both exist."""
        if not self.new.is_whole or self.new.naming != "file":
            return False
        return not self.is_alike(row, holder) and self.moves.is_elsewhere(holder)

    def has_id(self, row: int, holder: int) -> bool:
        return self.new.ids[row] in (self.held_ids[holder], self.held.ids[holder])

    def _compared(self, row: int, holder: int) -> Iterator[bool]:
        """For each modality that the incoming row has, whether the held row has the same."""
        contents = self.new.contents.items()
        return (own[row] == self.contents[key][holder] for key, own in contents if own[row])

    def is_equal(self, row: int, holder: int) -> bool:
        return all(self._compared(row, holder))

    def is_alike(self, row: int, holder: int) -> bool:
        """Whether they share content that shows them to be one item, such as the picture."""
        for key in self.new.identifying:
            ours = self.new.contents[key][row]
            if ours and ours == self.contents[key][holder]:
                return True
        return self.is_equal(row, holder)

    def is_from_here(self, source: str) -> bool:
        """One path may have held several sources in turn, which differ after a #."""
        return source.partition("#")[0] == self.new.source or source in self.sources_here

    def _pair(self, row: int, holder: int) -> None:
        self.twins[row] = holder
        self.has_twin[holder] = True

    def _find_twins_by_name(self) -> None:
        sources = self.held.sources
        for name, holders in self.holders.items():
            equal = [
                (not self.is_from_here(sources[holder]), not self.has_id(row, holder), row, holder)
                for row in self.rows[name]
                for holder in holders
                if self.is_equal(row, holder)
            ]
            for _, _, row, holder in sorted(equal):
                if self.twins[row] == NO_ROW and not self.has_twin[holder]:
                    self._pair(row, holder)

    def _find_twins_by_content(self) -> None:
        """Positions shift when a table gains or loses a row."""
        for row, holders in self.equal_rows(self.twins == NO_ROW, ~self.has_twin):
            for holder in holders:
                if not self.has_twin[holder] and not self._are_listed_apart(row, holder):
                    self._pair(row, holder)
                    break

    def equal_rows(self, wanted: np.ndarray, usable: np.ndarray) -> Iterator[tuple[int, list[int]]]:
        """Each ``wanted`` incoming row, with the ``usable`` held rows that equal it by content."""
        tables: dict[tuple[str, ...], dict[tuple[str, ...], list[int]]] = {}
        for row in np.flatnonzero(wanted & ~self.new.repeated).tolist():
            keys = tuple(key for key, own in self.new.contents.items() if own[row])
            if keys not in tables:
                tables[keys] = defaultdict(list)
                for holder in np.flatnonzero(usable).tolist():
                    tables[keys][tuple(self.contents[key][holder] for key in keys)].append(holder)
            yield row, tables[keys].get(tuple(self.new.contents[key][row] for key in keys), [])

    def _are_listed_apart(self, row: int, holder: int) -> bool:
        """Equal rows of one data set are two items, unless a gallery has a copy of the other."""
        is_same_dataset = self.held.origins[holder].partition("/")[0] == self.new.dataset
        in_gallery = [self.new.splits[row] == "gallery", self.held.splits[holder] == "gallery"]
        return is_same_dataset and sum(in_gallery) != 1

    def _forget_other_splits(self) -> None:
        for name, holders in list(self.holders.items()):
            splits = set(self.new.splits[self.rows[name]])
            holders[:] = [h for h in holders if self.has_twin[h] or self.held.splits[h] in splits]
            if not holders:
                del self.holders[name]

    def _count_by_source(self) -> None:
        sources = self.held.sources
        for name, rows in self.rows.items():
            pairs = [(row, holder) for row in rows for holder in self.holders.get(name, ())]
            pairs += [(row, self.twins[row]) for row in rows if self.twins[row] != NO_ROW]
            self.n_named.update({sources[holder] for _, holder in pairs})
            self.n_sharing.update(
                {sources[pair[1]] for pair in pairs if any(self._compared(*pair))}
            )
            self.n_alike.update({sources[pair[1]] for pair in pairs if self.is_alike(*pair)})
            self.n_equal.update({sources[pair[1]] for pair in pairs if self.is_equal(*pair)})

    def _forget_coincidences(self) -> None:
        """Two sources may each have an item with the same few tags or short text."""
        rows = np.flatnonzero(self.twins != NO_ROW)
        sources = self.held.sources[self.twins[rows]]
        if self.new.naming == "position":
            is_related = {source: self.is_copy_of(source) for source in set(sources)}
        else:
            is_related = {s: self.is_from_here(s) or self.is_mostly(s) for s in set(sources)}
        rows = rows[np.array([not is_related[source] for source in sources], bool)]
        if self.new.identifying or self.new.naming == "column":
            rows = rows[self.differ_in_facts(rows, self.twins[rows])]
        for source in self.held.sources[self.twins[rows]]:
            for counts in (self.n_sharing, self.n_alike, self.n_equal):
                counts[source] -= 1
        self.has_twin[self.twins[rows]] = False
        self.twins[rows] = NO_ROW

    def is_version_of(self, source: str) -> bool:
        """Whether most of the names that both have stand for the same items."""
        return 2 * self.n_alike[source] > self.n_named[source]

    def is_copy_of(self, source: str) -> bool:
        """Whether most of the names that both have stand for the same content."""
        return 2 * self.n_equal[source] > self.n_named[source]

    def is_mostly(self, source: str) -> bool:
        """Whether most of the incoming names are that source's items."""
        return self.is_version_of(source) and 2 * self.n_alike[source] > len(self.rows)

    @cached_property
    def home(self) -> str | None:
        """The held source that has the incoming rows' path, and holds some of their names."""
        in_order = dict.fromkeys(reversed(self.held.sources))
        here = [one for one in in_order if self.n_named[one] and self.is_from_here(one)]
        return max(here, key=self.n_alike.__getitem__, default=None)

    @cached_property
    def beside_home(self) -> set[str]:
        """The sources that hold a name which ``home`` holds too."""
        by_name = (set(self.held.sources[holders]) for holders in self.holders.values())
        return {source for sources in by_name if self.home in sources for source in sources}

    def counterparts(self, targets: np.ndarray) -> np.ndarray:
        """For each incoming row, its target or else its twin."""
        return np.where(targets == NO_ROW, self.twins, targets)

    def differ_in_facts(self, rows: np.ndarray, holders: np.ndarray) -> np.ndarray:
        """Whether each row states other labels or metadata than the held row beside it has."""
        n_rows = len(rows)
        differ = np.zeros(n_rows, bool)
        if not n_rows:
            return differ
        if self.new.labels is not None:
            differ |= labels_differ(
                self.held.rows.take(holders).read_labels(), self.new.labels[rows]
            )
        if self.new.metadata is not None and self.new.metadata.num_columns:
            # Joined, both sides' cells are of one kind.
            tables = [self.held.rows.read_metadata(holders), self.new.metadata.take(rows)]
            both = metadata.join(tables, [n_rows, n_rows])
            assert both is not None
            for name in self.new.metadata.column_names:
                cells = [None if cell == "" else cell for cell in both[name].to_pylist()]
                differ |= [old != new for old, new in zip(cells, cells[n_rows:], strict=False)]
        return differ


def labels_differ(first: Labels, second: Labels) -> np.ndarray:
    """Row by row."""
    ours, theirs = align([first, second])
    return np.diff((ours.matrix != theirs.matrix).indptr) > 0
