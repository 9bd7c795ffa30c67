"""Numbered files that are one array, or one table, end to end."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import accumulate, combinations
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from dxm._data import metadata
from dxm._data.matrices import stack
from dxm._errors import InputError
from dxm._io.formats.libsvm import same_width
from dxm._io.formats.text_cells import cell_texts
from dxm._io.lazy_arrays import LazyArray, TextColumn
from dxm._io.names import (
    LABEL_WORDS,
    SHARD_WORDS,
    VIEW,
    file_stem,
    medium_of,
    read_name,
    split_in_name,
    words_in,
)
from dxm._io.variable import Variable

NUMBERED = re.compile(r"(?P<head>.*?)(?P<number>\d+)(?:[-_]of[-_](?P<total>\d+)(?:-[0-9a-f]+)?)?")
SPARK_PART = re.compile(r"(?P<head>part-)(?P<number>\d+)(?P<total>)-[0-9a-f]{8}-.*")
#: These number other versions of the same rows.
VERSION_WORDS = {"fold", "split", "run", "trial", "seed", "version", "epoch", "layer", "view"}


class Shards(LazyArray):
    def __init__(self, parts: list[Variable]) -> None:
        self._parts = parts
        self._starts = np.cumsum([0, *(part.shape[0] for part in parts)])
        self.shape = (int(self._starts[-1]), *parts[0].shape[1:])
        self.dtype = np.result_type(*(part.values.dtype for part in parts))
        self.chunks = (max(part.chunk_rows for part in parts), *self.shape[1:])

    def rows(self, numbers: np.ndarray) -> np.ndarray:
        block = np.empty((len(numbers), *self.shape[1:]), self.dtype)
        shards = np.searchsorted(self._starts, numbers, "right") - 1
        for shard in np.unique(shards):
            places = np.flatnonzero(shards == shard)
            block[places] = self._parts[shard].take(numbers[places] - self._starts[shard])
        return block


@dataclass
class _Family:
    """The files whose names differ only in a number."""

    pattern: str
    total: int | None
    files: list[tuple[str, list[Variable]]]  # each one's number, as it is written

    @property
    def numbers(self) -> list[int]:
        return [int(number) for number, _ in self.files]

    @property
    def lengths(self) -> list[int]:
        return [max(v.shape[0] if v.shape else 0 for v in file) for _, file in self.files]


def join_shards(variables: list[Variable]) -> list[Variable]:
    """The variables, with each family of shards as one, whose file has a * for the number."""
    files = defaultdict(list)
    for variable in variables:
        files[variable.file].append(variable)
    families: dict[str, _Family] = {}
    unnumbered = []
    for file, members in files.items():
        path, stem = PurePath(file), file_stem(file)
        found = SPARK_PART.fullmatch(stem) or NUMBERED.fullmatch(stem)
        if not found:
            unnumbered += members
            continue
        pattern = str(path.with_name(f"{found['head']}*{path.name.removeprefix(stem)}"))
        total = int(found["total"]) if found["total"] else None
        family = families.setdefault(pattern, _Family(pattern, total, []))
        family.files.append((found["number"], members))

    is_alone = len(families) == 1 and not unnumbered
    sharded = [f for f in families.values() if _is_sharded(f, unnumbered, is_alone)]
    for family in sharded:
        family.files.sort(key=lambda file: int(file[0]))
        _require_all_shards(family)
        replaced = [members[0].file for _, members in family.files]
        files.update({file: [] for file in replaced})
        files[replaced[0]] = _joined(family)
    _require_same_shards(sharded)
    return [variable for members in files.values() for variable in members]


def _is_sharded(family: _Family, unnumbered: list[Variable], is_alone: bool) -> bool:
    """feat_1.npy and feat_2.npy may as well be two modalities."""
    head = PurePath(family.pattern).name.partition("*")[0]
    words = set(words_in(head))
    first = family.files[0][1]
    if family.total or (words & SHARD_WORDS and min(family.numbers) <= 1):
        return True
    if words & VERSION_WORDS or (len(family.files) == 1 and family.numbers[0] > 1):
        return False
    folder = first[0].folders[-1] if first[0].folders else None
    if folder and not split_in_name(folder):
        return not (VIEW.fullmatch(f"{head}0") and not medium_of(folder))
    if len(family.files) == 1:
        return False
    if any(variable.is_matrix and medium_of(variable.name) for variable in first):
        return True
    if VIEW.fullmatch(f"{head}0"):
        return False
    if len(set(family.lengths)) > 1:
        widths = {members[0].shape[1:] for _, members in family.files}
        return len(widths) == 1 or 0 in family.numbers
    if len({members[0].shape for _, members in family.files}) > 1:
        return False
    if any(family.lengths[0] in v.shape[:1] or family.lengths[0] == v.size for v in unnumbered):
        return False
    if is_alone and sorted(family.numbers) == [1, 2]:
        return False
    is_padded = any(number.startswith("0") and len(number) > 1 for number, _ in family.files)
    is_named = bool(medium_of(head) or split_in_name(head) or words & LABEL_WORDS or not words)
    return min(family.numbers) <= 1 and (is_padded or is_named)


def _require_all_shards(family: _Family) -> None:
    numbers = family.numbers
    if len(set(numbers)) < len(numbers):
        raise InputError(f"Two of {family.pattern} have the same number. Remove one.")
    first = min(numbers[0], 1)
    if family.total and numbers[-1] < family.total:
        first = 0
    expected = range(first, first + max(family.total or 0, len(numbers)))
    present = set(numbers)
    missing = next((number for number in expected if number not in present), None)
    if missing is not None:
        raise InputError(
            f"{family.pattern} lacks the shard numbered {missing}. Fetch it, or if there is none, "
            "number the others without a gap."
        )


def _require_same_shards(families: list[_Family]) -> None:
    """Refuse modalities whose shards differ.

    A lost shard could otherwise pass for several captions an image, or shift every pair.
    """
    for one, other in combinations(families, 2):
        splits = {read_name(family.files[0][1][0]).split for family in (one, other)}
        if len(splits) > 1 or one.numbers == other.numbers:
            continue
        lengths = [dict(zip(f.numbers, f.lengths, strict=True)) for f in (one, other)]
        shared = set(one.numbers) & set(other.numbers)
        is_shifted = len(one.numbers) == len(other.numbers)
        is_cut_alike = all(lengths[0][number] == lengths[1][number] for number in shared)
        if is_cut_alike and (is_shifted or sum(one.lengths) != sum(other.lengths)):
            lone = min(set(one.numbers) ^ set(other.numbers))
            raise InputError(
                f"Only one of {one.pattern} and {other.pattern} has a shard numbered {lone}. "
                "Fetch the other's, or join the shards of each."
            )


def _joined(family: _Family) -> list[Variable]:
    by_name = defaultdict(list)
    for _, members in family.files:
        for variable in members:
            by_name[variable.name].append(variable)
    for name, parts in by_name.items():
        if len(parts) < len(family.files):
            raise InputError(
                f"{parts[0].file} has {name or 'a matrix'}, but not all of {family.pattern} do."
            )
    first = family.files[0][1]
    tables = [members[0].metadata for _, members in family.files]
    shared: dict[str, Any] = {
        "file": family.pattern,
        "is_sharded": True,
        "metadata": metadata.join(tables, family.lengths),
    }
    if all(members[0].ids is not None for _, members in family.files):
        ids: list[Any] = [members[0].ids for _, members in family.files]
        # pandas numbers each file's rows from 0.
        restart = len(ids) > 1 and all(own[:1].to_pylist() == ["0"] for own in ids)
        shared["ids"] = None if restart else pa.concat_arrays(ids)
    return [replace(_end_to_end(by_name[variable.name]), **shared) for variable in first]


def _end_to_end(parts: list[Variable]) -> Variable:
    if lost := next((part for part in parts if part.unusable or not part.shape), None):
        return lost
    parts = _upright(same_width(parts))
    first = parts[0]
    for part in parts:
        part.check_usable()
        if part.shape[1:] != first.shape[1:] or part.columns != first.columns:
            raise InputError(
                f"{first} has shape {first.shape} and {part} has {part.shape}, but shards must "
                "have the same columns."
            )
    if any(sparse.issparse(part.values) for part in parts):
        values = stack([part.take(np.arange(part.shape[0])) for part in parts])
    elif all(isinstance(part.values, TextColumn) for part in parts):
        values = TextColumn(pa.chunked_array([cell_texts(part.values.cells) for part in parts]))
    else:
        values = Shards(parts)
    columns = first.columns if first.tabular else []  # shards are cut between rows
    starts = accumulate((part.shape[0] + len(part.skipped_rows) for part in parts), initial=0)
    skipped = tuple(
        start + row for part, start in zip(parts, starts, strict=False) for row in part.skipped_rows
    )
    return replace(first, values=values, flipped=False, columns=columns, skipped_rows=skipped)


def _upright(parts: list[Variable]) -> list[Variable]:
    """MATLAB saves labels as a row, and a file for each sample holds one vector."""
    name = read_name(parts[0])
    is_features = parts[0].is_numeric and not name.words & {*LABEL_WORDS, "id", "ids"}
    if not is_features and all(len(part.shape) == 2 and part.shape[0] == 1 for part in parts):
        return [part.transposed() for part in parts]
    is_sample = is_features and not parts[0].name and parts[0].values.dtype.kind == "f"
    if is_sample and len({part.shape for part in parts}) == len(parts[0].shape) == 1:
        return [replace(part, values=part.whole()[None]) for part in parts]
    return parts
