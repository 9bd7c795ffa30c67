"""Which of a table's columns are features, judged by its first rows."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxm._errors import warn
from dxm._io.formats.cells import member_type, members
from dxm._io.formats.table import Table
from dxm._io.formats.text_cells import (
    filled,
    gap_marks,
    is_numeric,
    is_printed_vector,
    is_string,
    number_marks,
)
from dxm._io.layouts.headings import is_bookkeeping, marks_a_split, plain, role_of
from dxm._io.names import VIEW, file_stem, medium_of, words_in
from dxm._store.dataset_writer import MODALITY

#: Files whose numbers, such as a year or a width, describe the samples.
DESCRIBING = re.compile(r"(meta_?data|meta|captions)(_\d+|_train|_test|_val)?")
LABELLING = re.compile(r"((train|test|val)_)?labels?(_train|_test|_val)?")


@dataclass(frozen=True)
class Features:
    #: The columns of single numbers that make each matrix. A table's only one is under None.
    scalars: dict[str | None, list[str]]
    vectors: dict[str, int]  # each a matrix, of this width


def find_features(table: Table, sample: pa.RecordBatch, is_whole_source: bool) -> Features:
    columns = dict(zip(sample.schema.names, sample.columns, strict=True))
    numeric = {name: _holds_numbers(cells, table.is_text) for name, cells in columns.items()}
    vectors = {}
    for name, cells in columns.items():
        if not numeric[name] and (width := _vector_width(name, _first_filled(table, name, cells))):
            vectors[name] = width
    candidates = [name for name in columns if numeric[name] and name not in table.index]
    if table.has_header:
        candidates = [n for n in candidates if n[-1:].isdecimal() or not _holds_codes(columns[n])]
    if not _describes_samples(table):
        blank = [name for name, cells in columns.items() if gap_marks(cells).all()]
        usable = {*candidates, *blank}.difference(vectors)
        names = [name for name in columns if name in usable]
        if families := _modalities_by_heading(table, names, is_whole_source):
            return Features(families, vectors)
    if vectors:
        scalars = [name for name in candidates if not role_of(name)]
        is_matrix = _names_the_other_medium(table.file, list(vectors))
        scalars = _without_bookkeeping(table, scalars) if is_matrix else _numbered(scalars)
        return Features({None: scalars} if scalars else {}, vectors)
    if _describes_samples(table):
        return Features({}, {})
    scalars = _without_bookkeeping(table, _without_roles(table, columns, candidates))
    return Features({None: scalars} if scalars else {}, {})


def _modalities_by_heading(
    table: Table, names: list[str], is_whole_source: bool
) -> dict[str | None, list[str]]:
    """Columns such as image_0, image_1, text_0 and text_1 by modality. Empty if they are one.

    Others, such as hue_0 and edges_0, may be parts of one modality whose partner is another file.
    """
    names = [name for name in names if not role_of(name) and not is_bookkeeping(name)]
    numbered = _grouped(names, family_of)
    worded = _grouped([name for name in names if len(words_in(name)) > 1], medium_of)
    has_medium = any(map(medium_of, numbered))
    may_be_several = (has_medium or is_whole_source) and not medium_of(file_stem(table.file))
    if {"image", "text"} <= set(numbered):
        families = numbered
    elif len(worded) > 1 and 2 * sum(map(len, worded.values())) > len(names):
        families = numbered | worded
    elif may_be_several and len(numbered) > 1 and 2 * sum(map(len, numbered.values())) > len(names):
        families = numbered
    else:
        return {}
    taken = table.schema.names
    return {f"{key}_features" if key in taken else key: families[key] for key in sorted(families)}


def family_of(heading: str) -> str | None:
    """What a numbered heading shares with its neighbours: "image" for img_emb_7."""
    stem = re.fullmatch(r"(.*?)_?\d+|\d+_(.*)", plain(heading[:200]))
    if stem is None:
        return None
    name = stem[1] or stem[2] or ""
    if view := re.match(rf"{VIEW.pattern}(_|$)", name):
        return view[0].rstrip("_")
    name = name.rstrip("0123456789_")  # pixel_3_4 has two numbers
    return medium_of(heading) or (name if MODALITY.fullmatch(name) else None)


def _grouped(names: list[str], key_of: Callable[[str], str | None]) -> dict[str, list[str]]:
    """Two columns, such as x1 and x2, make no group unless they name a medium."""
    groups: dict[str, list[str]] = {}
    for name in names:
        if key := key_of(name):
            groups.setdefault(key, []).append(name)
    return {key: own for key, own in groups.items() if len(own) > (1 if medium_of(key) else 2)}


def _first_filled(table: Table, name: str, cells: pa.Array) -> pa.Array:
    """A column's first cells that are no gaps. The rows that lack a modality may all come first."""
    if not is_string(cells.type) and member_type(cells.type) is None:
        return cells
    later = (batch[name] for batch in table.batches([name]))
    for part in chain([cells], later):
        is_filled = ~gap_marks(part)
        if is_filled.any():
            return part.filter(is_filled)
    return cells


def _without_bookkeeping(table: Table, scalars: list[str]) -> list[str]:
    """As a feature, a column such as is_train or fold would give the split or the pair away."""
    doubtful = list(filter(is_bookkeeping, scalars))
    if len(doubtful) == len(scalars):
        return scalars
    is_vocabulary = len(scalars) >= 100 and len(_numbered(scalars)) < len(scalars) / 2
    features = list(scalars)
    for name in doubtful:
        if is_vocabulary and name == "fold":
            warn(f"{table.file}: {name} is taken as a feature, like the words around it.")
            continue
        features.remove(name)
        if not marks_a_split(name):
            warn(f"{table.file}: {name} is not taken as a feature. If it is one, rename it.")
    return features


def _names_the_other_medium(file: str, vectors: list[str]) -> bool:
    """In image.parquet, the scalars beside a column of vectors called text are the image."""
    stem = file_stem(file).lower()
    other = {"image": "text", "text": "image"}.get(stem)
    return other is not None and all(medium_of(name) == other for name in vectors)


def _describes_samples(table: Table) -> bool:
    stem = plain(file_stem(table.file))
    has_labels = any(plain(name) in ("label", "labels") for name in table.schema.names)
    if LABELLING.fullmatch(stem):
        return has_labels
    return table.has_header and DESCRIBING.fullmatch(stem) is not None


def _holds_numbers(cells: pa.Array, is_text: bool) -> bool:
    if not is_string(cells.type):
        return is_numeric(cells.type)
    if is_text:
        try:
            cells.cast(pa.float64())
            return True
        except pa.ArrowInvalid:
            pass
    given = filled(cells)
    if not len(given):
        return False
    share = number_marks(given).mean()
    if is_text:
        return bool(share >= 0.5)
    # Where columns have types, whole numbers that were saved as strings are codes.
    return bool(share >= 0.5 and pc.any(pc.match_substring_regex(given, r"^-?\d*\.\d+$")).as_py())


def _holds_codes(cells: pa.Array) -> bool:
    """Whole numbers that a float would round are ids or hashes, and no measurements."""
    if pa.types.is_floating(cells.type):
        return False
    return bool(pc.any(pc.match_substring_regex(cells.cast(pa.string()), r"^-?\d{16,}$")).as_py())


def _vector_width(name: str, cells: pa.Array) -> int:
    """0 for a column that holds no vectors of features."""
    if is_string(cells.type):
        first = filled(cells)[:9].to_pylist()
        if sum(map(is_printed_vector, first)) <= len(first) / 2:
            return 0
    elif not is_numeric(member_type(cells.type) or pa.null()):
        return 0
    values, lengths = members(cells[:100])
    width = int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
    has_fractions = pc.any(pc.match_substring_regex(values.cast(pa.string()), r"\.\d*[1-9]"))
    if has_fractions.as_py():
        return width
    # Whole numbers may be a row's classes or tokens, of which rows have more or fewer.
    is_even = (lengths == width).mean() >= 0.8
    return width if is_even and not role_of(name) else 0


def _numbered(names: list[str]) -> list[str]:
    """Beside vectors, only columns such as f0, f1, f2 are features."""
    stems = {name: name.rstrip("0123456789") for name in names if name[-1:].isdecimal()}
    counts = Counter(stems.values())
    return [name for name, stem in stems.items() if counts[stem] > 2]


def _without_roles(table: Table, columns: dict[str, pa.Array], numeric: list[str]) -> list[str]:
    """Amid the words of a vocabulary, or beside x, a role's heading is a feature's."""
    places = {name: place for place, name in enumerate(columns)}
    plains = {name: plain(name) for name in columns}
    if table.is_text and table.schema.names[0] == "":  # row names
        numeric = [name for name in numeric if name]
    certain = [places[name] for name in numeric if not role_of(name)]
    is_wide = len(columns) >= 100
    is_vocabulary = is_wide and len(_numbered(numeric)) < len(numeric) / 2

    def is_feature(name: str) -> bool:
        role = role_of(name)
        word = plains[name]
        if role is None or (word == "y" and "x" in plains.values()):
            return True
        if word.endswith("_id") or word in ("unnamed_0", "index_level_0"):
            return False
        if word in ("label", "labels", "id", "split") and not is_wide:
            return False
        if role == "group" and is_vocabulary:
            return True
        if role == "split" or (certain and certain[0] < places[name] < certain[-1]):
            return True
        return role != "labels" and _are_marks(columns[name])

    features = set(filter(is_feature, numeric))
    if table.is_text and features:
        # A feature that is missing throughout is still a feature, and must be refused.
        taken = [places[name] for name in features]
        span = list(columns)[min(taken) : max(taken)]
        others = (name for name in span if name not in features and not role_of(name))
        features.update([name for name in others if not len(filled(columns[name]))])
    return [name for name in columns if name in features]


def _are_marks(cells: pa.Array) -> bool:
    return len(cells) > 2 and set(cells.cast(pa.string()).unique().to_pylist()) <= {"0", "1"}
