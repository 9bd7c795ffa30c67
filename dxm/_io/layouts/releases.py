"""Benchmarks that are released as a folder of files with fixed names.

Wikipedia (Rasiwasia et al.) has its features in one MATLAB file, and its labels in lists.
NUS-WIDE (Chua et al.) has 500 visual words, 1,000 tags and 81 concepts.
"""

import csv
import io
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from scipy import sparse

from dxm._data.input_rows import InputRows, Parts
from dxm._data.labels import Labels
from dxm._data.matrices import Matrix
from dxm._errors import InputError, warn
from dxm._io.addresses import pick
from dxm._io.formats.by_suffix import read_file
from dxm._io.formats.limits import exceeds_expansion_ratio
from dxm._io.formats.lines import numbered_lines
from dxm._io.pairing.rows import pair_up
from dxm._io.variable import ReadOptions, Variable, explained
from dxm._store.arrays import CHUNK_ROWS

WIKIPEDIA_FILE = "trainset_txt_img_cat.list"


def read_wikipedia(find: Callable[[str], Path], reading: ReadOptions) -> Parts:
    classes = [line.strip() for _, line in numbered_lines(find("categories.list"), reading)]
    features = find("raw_features.mat")
    variables = read_file(features, reading)
    splits: Parts = {}
    for split, suffix in (("train", "tr"), ("test", "te")):
        listing = find(f"{split}set_txt_img_cat.list")
        ids, labels = _read_list(listing, classes, reading)
        parts = {
            modality: pick(f"{features}:{letter}_{suffix}", modality, lambda _: variables)
            for modality, letter in (("image", "I"), ("text", "T"))
        }
        rows = pair_up(parts | {"ids": Variable(str(listing), "", np.array(ids))}, "rows")
        splits[split] = replace(
            rows, labels=labels, sources=rows.sources | {"labels": str(listing)}
        )
    return splits


def _read_list(path: Path, classes: list[str], reading: ReadOptions) -> tuple[list[str], Labels]:
    """A pair goes by its text's id, since some images serve twice."""
    ids, sets = [], []
    for number, line in numbered_lines(path, reading):
        fields = line.split()
        if len(fields) != 3 or not fields[2].isdecimal() or not 1 <= int(fields[2]) <= len(classes):
            raise InputError(
                f"{path}, line {number}, should hold a text id, an image id and a class from 1 to "
                f"{len(classes)}, not {line.strip()[:80]!r}."
            )
        ids.append(fields[0])
        sets.append([classes[int(fields[2]) - 1]])
    return ids, Labels.from_sets(sets, classes)


NUSWIDE_FILE = "BoW_Train_int.dat"
Finder = Callable[[str], Path]


def read_nuswide(find: Finder, reading: ReadOptions) -> Parts:
    splits: Parts = {}
    for split in ("Train", "Test"):
        labels, listing = _release_labels(find, split, reading), find(f"{split}Imagelist.txt")
        ids = [line.strip().replace("\\", "/") for _, line in numbered_lines(listing, reading)]
        _expect(listing, len(ids), len(labels))
        files = {"image": find(f"BoW_{split}_int.dat"), "text": find(f"{split}_Tags1k.dat")}
        splits[split.lower()] = InputRows(
            {
                m: partial(_stream, path, m == "text", len(ids), reading)
                for m, path in files.items()
            },
            labels,
            _distinct(ids),
            sources={m: str(path) for m, path in files.items()}
            | {"labels": f"Labels_*_{split}.txt", "ids": str(listing)},
        )
    return splits


def _distinct(ids: list[str]) -> list[str]:
    """A photograph that is listed again gets its line number."""
    first = {name: row for row, name in reversed(list(enumerate(ids)))}
    return [name if first[name] == row else f"{name}#{row + 1}" for row, name in enumerate(ids)]


def _expect(path: Path, found: int, wanted: int) -> None:
    if found != wanted:
        raise InputError(f"{path} has {found} lines, but the labels have {wanted}. Fetch it again.")


def _release_labels(find: Finder, split: str, reading: ReadOptions) -> Labels:
    concepts = [line.strip() for _, line in numbered_lines(find("Concepts81.txt"), reading)]
    columns: list[np.ndarray] = []
    for concept in concepts:
        path = find(f"Labels_{concept}_{split}.txt")
        cells = [(number, line.strip()) for number, line in numbered_lines(path, reading)]
        for number, cell in [(n, cell) for n, cell in cells if cell not in ("0", "1")][:5]:
            _warn_of_corruption(f"{path}, line {number}", cell)
        columns.append(np.array([cell == "1" for _, cell in cells]))
        _expect(path, len(cells), len(columns[0]))
    return Labels(concepts, sparse.csr_array(np.column_stack(columns)))


def _warn_of_corruption(place: str, cell: str) -> None:
    warn(f"{place}, holds {cell[:40]} instead of 0 or 1. It is read as 0.")


def _stream(
    path: Path, as_sparse: bool, n_lines: int, reading: ReadOptions, rows: np.ndarray
) -> Iterator[Matrix]:
    """Some lines, in rising order, of a table that is too large to hold."""
    lines, start, width = numbered_lines(path, reading), 0, None
    while batch := list(islice(lines, CHUNK_ROWS)):
        width = width or len(batch[0][1].split())
        wanted = rows[np.searchsorted(rows, start) : np.searchsorted(rows, start + len(batch))]
        if len(wanted):
            block = _parse([batch[row - start] for row in wanted], width, path)
            yield sparse.csr_array(block) if as_sparse else block
        start += len(batch)
    _expect(path, start, n_lines)


def _parse(lines: list[tuple[int, str]], width: int, path: Path) -> np.ndarray:
    try:
        block = np.loadtxt([line for _, line in lines], np.float32, comments=None, ndmin=2)
        if block.shape[1] == width and np.isfinite(block).all():
            return block
    except ValueError:
        pass
    if len(lines) > 1:  # find the line at fault
        for line in lines:
            _parse([line], width, path)
    raise InputError(f"{path}, line {lines[0][0]}, is not {width} finite numbers. Fetch it again.")


def read_labels_only(find: Finder, reading: ReadOptions) -> dict[str, Labels]:
    """The concepts, from the release or from labels_train.zip and labels_test.zip."""
    try:
        tables = {split: find(f"labels_{split}.zip") for split in ("train", "test")}
    except InputError:
        return {split.lower(): _release_labels(find, split, reading) for split in ("Train", "Test")}
    return {split: _zipped_labels(path) for split, path in tables.items()}


def _zipped_labels(path: Path) -> Labels:
    with explained(path, "a zipped table of labels"), zipfile.ZipFile(path) as archive:
        table = archive.infolist()[0]
        if exceeds_expansion_ratio(table.file_size, table.compress_size):
            raise ValueError(f"it unpacks to {table.file_size:,} bytes")
        text = io.TextIOWrapper(archive.open(table), encoding="utf-8-sig")
        concepts = next(csv.reader([text.readline()]))[1:]
        cells = np.loadtxt(
            text, np.int32, delimiter=",", usecols=range(1, len(concepts) + 1), ndmin=2
        )
    for row, column in np.argwhere((cells != 0) & (cells != 1))[:5]:
        _warn_of_corruption(f"{path}, line {row + 2}, {concepts[column]}", str(cells[row, column]))
    marks = cells == 1
    if {"water", "waterfall"} <= set(concepts):
        # Water is one of the commonest concepts; a widespread copy swaps these two headers.
        pair = [concepts.index("water"), concepts.index("waterfall")]
        marks[:, pair] = marks[:, pair][:, np.argsort(-marks[:, pair].sum(axis=0), kind="stable")]
    return Labels(concepts, sparse.csr_array(marks))


#: The file that each is known by, and its reader.
RELEASES = {WIKIPEDIA_FILE: read_wikipedia, NUSWIDE_FILE: read_nuswide}


def read_release(folder: Path, source: Path, reading: ReadOptions) -> Parts | None:
    for marker, read in RELEASES.items():
        if any(folder.rglob(marker)):
            return read(finder(folder, source), reading)
    return None


def finder(folder: Path, source: Path) -> Callable[[str], Path]:
    """Copies of a release nest their folders differently, so files are found by name."""
    deepest_first = sorted(folder.rglob("*"), key=lambda path: -len(path.parts))
    paths = {path.name: path for path in deepest_first}

    def find(name: str) -> Path:
        if name not in paths:
            raise InputError(
                f"{source} has no {name}, which is part of the release. Unpack it all."
            )
        return paths[name]

    return find
