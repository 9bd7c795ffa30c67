"""Every file of a source, opened or passed over, and the variables that they hold."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

import pyarrow as pa

from dxm._errors import InputError
from dxm._io.addresses import pick, split_address
from dxm._io.formats.by_suffix import COMMON_SUFFIXES, is_readable, read_file, suffix_of
from dxm._io.formats.limits import release_unused
from dxm._io.formats.tables import PARQUET
from dxm._io.layouts.shards import join_shards
from dxm._io.names import (
    INDEX_WORDS,
    LABEL_WORDS,
    LOOSE_LABEL_WORDS,
    MEDIA,
    PART_WORDS,
    file_stem,
    medium_of,
    read_name,
    split_in_name,
    words_in,
)
from dxm._io.request import Request
from dxm._io.variable import Variable

DEEPEST = 4  # links can form loops
PHOTOGRAPHS = (".jpg", ".jpeg", ".png", ".webp", ".heic")
TELLING_WORDS = {*MEDIA, *PART_WORDS, *LABEL_WORDS, *LOOSE_LABEL_WORDS, *INDEX_WORDS}
TELLING_WORDS |= {"metadata", "split", "splits"}
#: A file of such a name is no one modality's.
NAMES_NO_MODALITY = r"(data(set)?|features|pairs|table|part|train|test|val(id)?|[\d_-])+"
#: What PyTorch, Hugging Face and Spark write beside the data.
NOT_DATA = ("readme", "licen", "config", "dataset_info", "dataset_dict", "state.json", "_")


class Inventory:
    """Opens a source's files, and records their variables and what was passed over.

    A file goes by the name that the user knows. For one in an archive, that is a path below the
    archive's.
    """

    def __init__(self, request: Request, describing: Iterable[str] = ()) -> None:
        """``describing`` has the addresses of the tables that are metadata throughout."""
        #: The source's variables, and those of files that only --map names.
        self.offered: list[Variable] = []
        self.named: list[Variable] = []
        #: Files that were not read, with the reason if there is one.
        self.skipped: dict[str, str | None] = {}
        self.ignored: list[str] = []
        self.paths: dict[str, Path] = {}
        self._reading = request.reading
        self._in_memory = request.in_memory
        self._describing = {Path(address).expanduser().resolve() for address in describing}
        self._last_ids: pa.Array | None = None
        self._ignore = dict.fromkeys(request.ignore, False)  # whether each has matched
        self._source = Path()
        self._is_reading_source = False
        self._opened: dict[Path, list[Variable]] = {}

    def add_source(self, source: Path, location: Path) -> None:
        """``location`` is where the source's content lies."""
        self._source = source
        self._is_reading_source = True
        if location.is_dir() and not _is_one_file(location):
            self.offered = self._open_folder(location, source)
        else:
            self.offered = self._open_file(location, source)
        self._is_reading_source = False

    def pick(self, address: str, role: str) -> Variable:
        return pick(address, role, self._open_named, self._exists)

    def pick_table(self, address: str) -> Variable | None:
        """One that stands for a whole table's rows and metadata, if the address is a table's."""
        path, name = split_address(address, self._exists)
        tables = [] if name else [v for v in self._open_named(path) if v.metadata is not None]
        return replace(tables[0], name="", heading=None, columns=[]) if tables else None

    def require_ignored_found(self) -> None:
        for address, has_matched in self._ignore.items():
            if not has_matched:
                raise InputError(f"--ignore {address} matches no file or variable that is read.")

    def _exists(self, path: Path) -> bool:
        return path in self._in_memory or path.exists() or path.resolve() in self._opened

    def _open_named(self, path: Path) -> list[Variable]:
        if path.resolve() in self._opened:
            return self._opened[path.resolve()]
        if path.is_dir() and not _is_one_file(path):
            variables = self._open_folder(path, path, (path.name,))
        elif "*" in path.name and not path.exists():
            variables = self._open_pattern(path)
        else:
            variables = self._open_file(self.paths.get(str(path), path), path)
        self._opened[path.resolve()] = variables
        self.skipped.pop(str(path), None)
        self.named += variables
        return variables

    def _open_pattern(self, pattern: Path) -> list[Variable]:
        paths = _by_name(p for p in pattern.parent.glob("*") if fnmatch(p.name, pattern.name))
        if not paths:
            raise InputError(f"No file matches {pattern}. Check the path.")
        variables = [v for path in paths for v in self._open_file(path, path, ("shards",))]
        return self._joined(variables)

    def _open_file(self, path: Path, shown: Path, folders: tuple[str, ...] = ()) -> list[Variable]:
        self.paths[str(shown)] = path
        is_plain = re.fullmatch(NAMES_NO_MODALITY, file_stem(str(shown)), re.IGNORECASE)
        is_whole = shown == self._source or bool(is_plain)
        self._reading.is_whole_source = self._is_reading_source and is_whole
        self._reading.describes_rows = shown.resolve() in self._describing
        if shown in self._in_memory:
            variables = self._in_memory[shown](self._reading)
        else:
            variables = read_file(path, self._reading, str(shown))
        variables = self._without_ignored([replace(v, folders=folders) for v in variables])
        variables = [self._sharing_ids(variable) for variable in variables]
        if any(variable.tabular for variable in variables):
            release_unused()
        self._opened[shown.resolve()] = variables
        return variables

    def _sharing_ids(self, variable: Variable) -> Variable:
        """The tables of a source mostly list the same ids, which are then held once."""
        if variable.ids is None:
            return variable
        if self._last_ids is None or not variable.ids.equals(self._last_ids):
            self._last_ids = variable.ids
        return replace(variable, ids=self._last_ids)

    def _joined(self, variables: list[Variable]) -> list[Variable]:
        joined = []
        for variable in join_shards(variables):
            if variable.is_sharded:
                kept = self._without_ignored([variable])
                self._opened.setdefault(Path(variable.file).resolve(), []).extend(kept)
                joined += kept
            else:
                joined.append(variable)
        return joined

    def _open_folder(self, root: Path, shown: Path, outer: tuple[str, ...] = ()) -> list[Variable]:
        top = _unwrapped(root)
        entries = _entries(top)
        common = [path for path in entries if suffix_of(path) in COMMON_SUFFIXES]
        variables: list[Variable] = []
        for path in common:
            variables += self._open_entry(path, shown / path.relative_to(root), outer)

        # Beside features, other files and folders are mostly copies, models and notes.
        subjects = {_subject(read_name(v).stem) for v in variables if not v.heading or v.is_matrix}
        subjects |= {"labels" for v in variables if v.name == "labels"}
        matrices = [read_name(v).stem for v in variables if v.is_matrix]
        has_features = any(_subject(stem) != "labels" for stem in matrices)
        stems = {file_stem(path.name) for path in common}
        for path in _by_name(set(entries) - set(common)):
            name, stem = shown / path.relative_to(root), file_stem(path.name)
            is_telling = bool(TELLING_WORDS & set(words_in(stem)))
            is_copy = stem in stems or (
                _subject(stem) in subjects - {None} and not split_in_name(stem)
            )
            if has_features and (is_copy or not is_telling):
                self._skip(path, name)
                continue
            try:
                variables += list(self._open_entry(path, name, outer))
            except InputError as error:
                if not has_features:
                    raise
                self._skip(path, name, str(error))
        return self._joined(variables)

    def _open_entry(self, path: Path, shown: Path, folders: tuple[str, ...]) -> Iterator[Variable]:
        if self._is_ignored(str(shown)):
            self.ignored.append(str(shown))
        elif path.name.lower().startswith(NOT_DATA) and not _is_common_data(path):
            self._skip(path, shown)
        elif _is_one_file(path):
            variables = self._open_file(path, shown, folders)
            if suffix_of(path) == ".json" and len(variables) == 1 and variables[0].unusable:
                self._skip(path, shown, f"{shown} {variables[0].unusable}.")
            else:
                yield from variables
        elif path.is_dir() and len(folders) < DEEPEST and not _holds_photographs(path):
            for entry in _entries(path):
                yield from self._open_entry(entry, shown / entry.name, (*folders, path.name))
        else:
            self._skip(path, shown)

    def _skip(self, path: Path, shown: Path, reason: str | None = None) -> None:
        self.paths[str(shown)] = path
        if self._is_ignored(str(shown)):
            self.ignored.append(str(shown))
        else:
            self.skipped[str(shown)] = reason

    def _is_ignored(self, file: str, *names: str | None) -> bool:
        """A file may be named from the source's folder too, and a variable by itself."""
        found = False
        for address in self._ignore:
            head, _, tail = address.rpartition(":")
            is_whole = self._is_same(address, file)
            if is_whole or address in names or (tail in names and self._is_same(head, file)):
                self._ignore[address] = found = True
        return found

    def _is_same(self, given: str, file: str) -> bool:
        path = Path(given).expanduser()
        return Path(file).resolve() in (path.resolve(), (self._source / path).resolve())

    def _without_ignored(self, variables: list[Variable]) -> list[Variable]:
        if not self._ignore:
            return variables
        kept = []
        for variable in variables:
            if self._is_ignored(variable.file, variable.name, variable.heading):
                self.ignored.append(str(variable))
                continue
            if variable.metadata is not None:
                columns = variable.metadata.column_names
                unwanted = [name for name in columns if self._is_ignored(variable.file, name)]
                self.ignored += [f"{variable.file}:{name}" for name in unwanted]
                if unwanted:
                    variable = replace(variable, metadata=variable.metadata.drop_columns(unwanted))
            kept.append(variable)
        return kept


def _subject(stem: str) -> str | None:
    """Labels, image or text, if a name speaks of one of them."""
    is_labels = set(words_in(stem)) & (LABEL_WORDS | LOOSE_LABEL_WORDS)
    return "labels" if is_labels else medium_of(stem)


def _by_name(paths: Iterable[Path]) -> list[Path]:
    """In the same order on every system. Windows compares paths in lower case."""
    return sorted(paths, key=lambda path: path.name)


def _entries(folder: Path) -> list[Path]:
    return _by_name(p for p in folder.iterdir() if not p.name.startswith((".", "__MACOSX")))


def _unwrapped(folder: Path) -> Path:
    """The first folder at or below this one that holds more than a single subfolder."""
    entries = _entries(folder)
    if len(entries) == 1 and entries[0].is_dir() and not _is_one_file(entries[0]):
        return _unwrapped(entries[0])
    return folder


def _is_common_data(path: Path) -> bool:
    return suffix_of(path) in COMMON_SUFFIXES and not path.name.lower().startswith(NOT_DATA[:2])


def _is_one_file(path: Path) -> bool:
    """Zarr and partitioned Parquet are folders, but are read as one."""
    if is_readable(path) or not path.is_dir():
        return is_readable(path)
    entries = [entry for entry in _entries(path) if not entry.name.startswith("_")]
    if not entries or not all(entry.is_dir() and "=" in entry.name for entry in entries):
        is_marked = (path / "_SUCCESS").exists()
        return is_marked and all(p.name.startswith("part") and _is_parquet(p) for p in entries)
    files = (p for p in path.rglob("*") if p.is_file() and not p.name.startswith(("_", ".")))
    return all(map(_is_parquet, files))


def _is_parquet(path: Path) -> bool:
    return suffix_of(path) in PARQUET


def _holds_photographs(folder: Path) -> bool:
    """Whether a folder holds only images and their captions, which are then no tables."""
    suffixes = {suffix_of(path) for path in folder.iterdir()}
    return bool(suffixes & set(PHOTOGRAPHS)) and suffixes <= {*PHOTOGRAPHS, ".txt", ".json", ""}
