"""Splits that are given as lists of rows, as lists of ids, or as masks."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxm._data import texts
from dxm._data.input_rows import InputRows, Parts
from dxm._errors import InputError, warn
from dxm._io.label_values import texts_of
from dxm._io.layouts.conventions import is_mask
from dxm._io.names import INDEX_WORDS, read_name, words_in
from dxm._io.pairing.alignment import Alignment
from dxm._io.pairing.joining import places_in
from dxm._io.plan import ROW_LISTS, Target, target_text
from dxm._io.request import Ambiguity, Answer
from dxm._io.variable import Variable


def split_by_lists(rows: InputRows, lists: dict[Target, Variable], alignment: Alignment) -> Parts:
    marks = {target: _by_mask_or_id(target, v, alignment) for target, v in lists.items()}
    numbered = {target: lists[target] for target, found in marks.items() if found is None}
    marks |= _by_numbers(numbered, alignment)
    members: dict[str, Any] = {}
    for (split, _), found in marks.items():
        name = "train" if split == "restval" else str(split)
        members[name] = members.get(name, False) | found

    unlisted = ~np.any(list(members.values()), axis=0)
    if "train" not in members and "gallery" not in members:
        members["train"] = unlisted
    elif "test" not in members:
        members["test"] = unlisted
    elif unlisted.any():
        warn(f"{unlisted.sum()} of the {len(rows)} rows are in no split's list. They are left out.")
    sources = rows.sources | {target_text(target): str(v) for target, v in lists.items()}
    members = {name: found for name, found in members.items() if found.any()}
    if (np.sum(list(members.values()), axis=0) == 1).all():
        places = np.argmax(list(members.values()), axis=0)
        splits = texts.as_texts(list(members)).take(places)
        return {None: replace(rows, splits=splits, sources=sources)}

    # Hashing papers draw the training rows from the gallery, so a row may be in two splits.
    parts: Parts = {
        name: replace(rows.take(np.flatnonzero(found)), sources=dict(rows.sources), dropped=0)
        for name, found in members.items()
    }
    in_no_split = ~np.any(list(members.values()), axis=0)
    next(iter(parts.values())).dropped = rows.dropped + int(in_no_split.sum())
    for (split, role), variable in lists.items():
        if split in parts:
            parts[split].sources[role] = str(variable)
    return parts


def _marked(places: np.ndarray, length: int, alignment: Alignment) -> np.ndarray:
    """(n_pairs,) marks, from places among the pairs or among their parents, such as the images."""
    marks = np.zeros(length, bool)
    marks[places] = True
    return marks if length == alignment.many.length else marks[alignment.parents]


def _by_mask_or_id(target: Target, variable: Variable, alignment: Alignment) -> np.ndarray | None:
    variable.check_usable()
    cells = texts_of(variable)
    if ROW_LISTS[target[1]] is not None:
        return None
    if is_mask(variable) and (variable.size > 2 or variable.size in alignment.lengths):
        order = alignment.order_of(variable)
        if order is None:
            raise InputError(f"{variable} marks {variable.size} rows, not {alignment.many.length}.")
        words = pc.utf8_lower(cells)
        return np.asarray(pc.is_in(words, texts.as_texts(["1", "true"])))[order]
    is_whole = _holds_whole_numbers(variable)
    if is_whole and set(words_in(variable.heading or read_name(variable).stem)) & INDEX_WORDS:
        return None
    joins = [join for join in (alignment.few, alignment.many) if join and join.ids is not None]
    for join in joins:
        places = places_in(cells, join.ids)
        if places is not None:
            return _marked(places, join.length, alignment)
    if not is_whole:
        raise Ambiguity(
            f"{variable} seems to list the ids of {target[0]}, but some are no row's.",
            Answer("To leave it out", ignore=(str(variable),)),
        )
    return None


def _by_numbers(lists: dict[Target, Variable], alignment: Alignment) -> dict[Target, np.ndarray]:
    numbers = {target: _row_numbers(variable) for target, variable in lists.items()}
    every = np.concatenate([np.empty(0, np.int64), *numbers.values()])
    if not len(every):
        return {target: np.zeros(alignment.many.length, bool) for target in numbers}
    length = min((n for n in alignment.lengths if every.max() <= n), default=alignment.many.length)
    marks = {}
    for target, listed in numbers.items():
        first = ROW_LISTS[target[1]]
        if first is None:
            first = _first_number(every, length, lists)
        if len(listed) and (listed.min() < first or listed.max() >= length + first):
            raise Ambiguity(
                f"{lists[target]} runs from {listed.min()} to {listed.max()}, but the rows are "
                f"numbered {first} to {length + first - 1}.",
                Answer("To leave the lists out", ignore=tuple(map(str, lists.values()))),
            )
        marks[target] = _marked(listed - first, length, alignment)
    return marks


def _holds_whole_numbers(variable: Variable) -> bool:
    is_whole = pc.match_substring_regex(texts_of(variable), r"^-?\d{1,18}$")
    return bool(pc.all(is_whole, min_count=0).as_py())


def _row_numbers(variable: Variable) -> np.ndarray:
    if not _holds_whole_numbers(variable):
        raise InputError(f"{variable} lists a split's rows, so it must hold whole numbers.")
    return texts_of(variable).cast(pa.int64()).to_numpy()


def _first_number(numbers: np.ndarray, length: int, lists: dict[Target, Variable]) -> int:
    if numbers.min() <= 0:
        return 0
    if numbers.max() >= length:
        return 1
    answers = [
        Answer(
            f"If the first row is {first}",
            {f"{split}/rows-from-{first}": str(v) for (split, _), v in lists.items()},
        )
        for first in (0, 1)
    ]
    raise Ambiguity(
        f"{' and '.join(map(str, lists.values()))} could count rows from 0 or from 1, since "
        f"neither 0 nor {length} is listed.",
        *answers,
    )
