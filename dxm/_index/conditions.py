"""Conditions such as ``year>=1990``, and the rows and items that meet them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxm._data import metadata
from dxm._data.labels import Labels, join
from dxm._errors import InputError, warn
from dxm._estimator.parameters import unknown
from dxm._index.cached_segment import CAPTIONS, CUT_CAPTION, CachedSegment
from dxm._index.fields import (
    OWN_KEYS,
    Condition,
    Field,
    LabelField,
    NoSuchValueError,
    TextField,
    field_of,
)
from dxm._index.items import Items
from dxm._index.literal import holding_once, phrases_in
from dxm._store.manifests import Segment

Where: TypeAlias = Iterable[str] | str | None

PREFIX = "metadata."  # for a column that has the name of one of dxm's own keys
COMPARISON = re.compile(r"\s*(?P<operator>!=|<=|>=|==|=|<|>|!?~)\s*(?P<value>.*?)\s*", re.DOTALL)
QUOTED = re.compile(r"""(["'])(?P<text>.*)\1""", re.DOTALL)
FORM = "KEY=VALUE, or the same with !=, <, <=, >, >=, ~ or !~"
#: Keys that only ~ takes, with those of dxm's own that they search. ``any`` adds the metadata.
LITERAL_KEYS = {"text": ("text",), "any": ("text", "id", "label")}


def rows_meeting(segments: Sequence[Segment], where: Where) -> np.ndarray:
    """For the rows of the segments, end to end: whether each meets all of the conditions."""
    fields = Fields([CachedSegment(segment) for segment in segments])
    mask = np.ones(len(fields), bool)
    for text in listed(where):
        condition = fields.parse(text)
        mask &= fields.meeting(condition)
        for note in fields.reservations(condition):
            warn(note)
    return mask


def listed(where: Where) -> tuple[str, ...]:
    if where is None:
        return ()
    several = isinstance(where, Iterable) and not isinstance(where, str | bytes | dict)
    texts: tuple[Any, ...] = tuple(where) if several else (where,)
    for text in texts:
        if not isinstance(text, str):
            raise InputError(f"A condition is a text of the form {FORM}, not {text!r}.")
        if re.search("[\ud800-\udfff]", text):  # as Python keeps a command's undecodable bytes
            raise InputError(f"{text!r} has bytes that are no text. Type it in UTF-8.")
    return texts


class Fields:
    """What conditions can ask of some segments' rows. ``classes`` may add labels that none has.

    If it ``is_lasting``, it will be asked often enough to be worth an index of the words.
    """

    def __init__(
        self, parts: Sequence[CachedSegment], classes: Sequence[Any] = (), is_lasting: bool = False
    ) -> None:
        self._parts = parts
        self._is_lasting = is_lasting
        self._classes = list(classes)
        names = dict.fromkeys(name for part in parts for name in part.keys)
        self._columns = {PREFIX + name if name in OWN_KEYS else name: name for name in names}
        self._fields: dict[str, Field] = {}
        self.keys = [*self._columns, *OWN_KEYS]

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def parse(self, text: str) -> Condition:
        key, comparison = self._split(text)
        operator = comparison["operator"].replace("==", "=")
        value = comparison["value"]
        if "~" in operator:
            if not phrases_in(value):
                raise InputError(f"{text!r} has no word to look for.")
            return Condition(text, key, operator, re.sub("^'([^']*)'$", r'"\1"', value))
        if not value or value[0] in "=<>":
            raise InputError(
                f"{text!r} is not of the form {FORM}. For rows without a value, write {key}=null."
            )
        if quoted := QUOTED.fullmatch(value):
            return Condition(text, key, operator, quoted["text"], is_quoted=True)
        if value == "null" and operator not in ("=", "!="):
            raise InputError(f"{text!r} can't hold: null goes with = and != only.")
        return Condition(text, key, operator, None if value == "null" else value)

    def _split(self, text: str) -> tuple[str, re.Match[str]]:
        """Keys are tried before the signs are looked for, since a column's name may hold one."""
        spellings = {PREFIX + name: key for key, name in self._columns.items()}
        spellings |= {key: key for key in self.keys}
        for spelling in sorted(spellings, key=len, reverse=True):
            before, found, rest = text.partition(spelling)
            if found and not before.strip() and (comparison := COMPARISON.fullmatch(rest)):
                return self._key(spelling, spellings[spelling], comparison), comparison
        sign = re.search("!=|!?~|[=<>]", text)
        if sign is None:
            known = ", ".join(self.keys)
            raise InputError(f"{text!r} is not of the form {FORM}. The keys are: {known}.")
        given = text[: sign.start()].strip()
        comparison = COMPARISON.fullmatch(text[sign.start() :])
        keys = [*self.keys, *LITERAL_KEYS] if "~" in sign[0] else self.keys
        for key in keys:
            if comparison and key.casefold() == given.casefold():
                return self._key(given.casefold(), key, comparison), comparison
        if given in LITERAL_KEYS:
            raise InputError(f"{given} goes with ~ only, as in {given}~WORDS.")
        raise unknown("There is no key", given, dict.fromkeys(keys))

    def _key(self, spelling: str, key: str, comparison: re.Match[str]) -> str:
        """Before ~, a column named text or any needs the prefix, unless it is the only text."""
        if "~" not in comparison["operator"]:
            return key
        has_captions = any(CAPTIONS in part.segment.columns for part in self._parts)
        if spelling == "any" or (spelling == "text" and has_captions):
            return spelling
        if key in self._columns:
            return PREFIX + self._columns[key]
        if key == "text" and self._parts:
            keys = ", ".join(["any", *self.keys])
            raise InputError(f"The index holds no captions. Words can be looked for in: {keys}.")
        return key

    def meeting(
        self, condition: Condition, among: Sequence[CachedSegment] | None = None
    ) -> np.ndarray:
        """For the rows of all segments, or of those ``among`` them."""
        if not self._parts:
            return np.zeros(0, bool)
        if condition.is_literal:
            masks = [self._holding(part, condition) for part in self._parts]
            return self._of_some(np.concatenate(masks) != condition.denies, among)
        return self._of_some(self[condition.key].meeting(condition), among)

    def _holding(self, part: CachedSegment, condition: Condition) -> np.ndarray:
        key = condition.key
        own_keys = LITERAL_KEYS.get(key, (key,))
        columns = tuple(part.keys) if key == "any" else ()
        if key.startswith(PREFIX):
            name = key.removeprefix(PREFIX)
            alike = tuple(other for other in part.keys if other.casefold() == name.casefold())
            own_keys, columns = (), (name,) if name in alike else alike
        phrases = phrases_in(condition.value or "")
        if self._is_lasting:
            return part.words(own_keys, columns).holding(phrases)
        return holding_once(part.joined(own_keys, columns), phrases)

    def reservations(self, condition: Condition) -> list[str]:
        """About a condition that has been tried."""
        n_cut = sum(part.n_cut_captions for part in self._parts)
        if not (n_cut and condition.is_literal and condition.key in LITERAL_KEYS):
            return []
        return [
            f"Of {n_cut} captions the index has only the first {CUT_CAPTION} characters, so later "
            "words aren't found. Extract and index their source again to search them whole."
        ]

    def rows_of(self, items: Items) -> np.ndarray:
        """Where the items' rows are among the rows of all segments."""
        return self._of_some(np.arange(len(self)), items.parts)

    def _of_some(self, cells: np.ndarray, among: Sequence[CachedSegment] | None) -> np.ndarray:
        if among is None or len(among) == len(self._parts):
            return cells
        wanted = [part in among for part in self._parts]
        return cells[np.repeat(wanted, [len(part) for part in self._parts])]

    def __getitem__(self, key: str) -> Field:
        if key not in self._fields:
            self._fields[key] = self._read(key)
        return self._fields[key]

    def _read(self, key: str) -> Field:
        parts = self._parts
        if key == "label":
            more = Labels.none(0).under(self._classes)
            return LabelField(join([*(part.labels for part in parts), more]))
        if key == "split":
            return TextField(pa.chunked_array([part.splits for part in parts]), is_closed=True)
        if key == "id":
            return TextField(pa.chunked_array([part.ids for part in parts]))
        name = self._columns[key]
        alike = [other for other in self._columns.values() if other.casefold() == name.casefold()]
        columns = self._joined(alike)
        merged = pc.coalesce(*columns)
        # Sources may head one column Taken and taken. A row with both shows that they are two.
        if pc.count(merged).as_py() < sum(pc.count(column).as_py() for column in columns):
            return field_of(self._joined([name])[0])
        return field_of(merged)

    def _joined(self, names: list[str]) -> list[pa.ChunkedArray]:
        """These columns of all rows, as one kind."""
        tables = [
            pa.table({"cells": part.column(name)}) if name in part.keys else None
            for name in names
            for part in self._parts
        ]
        joined = metadata.join(tables, [len(part) for part in self._parts] * len(names))
        assert joined is not None
        return [joined["cells"].slice(n * len(self), len(self)) for n in range(len(names))]


@dataclass(frozen=True, eq=False)
class Filter:
    """An item passes if one of its rows meets every condition. The first such row stands for it."""

    #: The positions of the items that pass among all items, ascending, and a row for each.
    places: np.ndarray
    rows: np.ndarray
    n_items: int
    #: What the user should be warned of.
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, items: Items, fields: Fields, where: tuple[str, ...], in_doubt: bool | None = None
    ) -> "Filter":
        """``in_doubt`` is as a condition has it."""
        n_items = len(items.distinct_rows)
        if not where:
            return cls(np.arange(n_items), items.distinct_rows, n_items)
        notes: list[str] = []
        passing = ~items.absent
        for text in where:
            condition = replace(fields.parse(text), in_doubt=in_doubt)
            passing &= item_rows_meeting(items, fields, condition, notes)
        rows = np.flatnonzero(passing)
        if not len(rows) and not notes:
            notes.append(f"No {items.modality} item has {' and '.join(where)}.")
        if n_items == len(items):
            return cls(rows, rows, n_items, tuple(notes))
        places, first = np.unique(items.places(rows), return_index=True)
        return cls(places, rows[first], n_items, tuple(notes))

    def __len__(self) -> int:
        return len(self.places)

    @property
    def is_all(self) -> bool:
        return len(self) == self.n_items

    @cached_property
    def mask(self) -> np.ndarray:
        marks = np.zeros(self.n_items, bool)
        marks[self.places] = True
        return marks

    def rows_at(self, places: np.ndarray) -> np.ndarray:
        return self.rows[places if self.is_all else self.places.searchsorted(places)]

    def where(self, kept: np.ndarray | slice) -> "Filter":
        """Some of the items that pass."""
        return Filter(self.places[kept], self.rows[kept], self.n_items)


def item_rows_meeting(
    items: Items, fields: Fields, condition: Condition, notes: list[str]
) -> np.ndarray:
    """For each of the items' rows. What the user should be warned of is added to ``notes``."""
    try:
        meeting = fields.meeting(condition, items.parts)
    except NoSuchValueError as error:
        notes.append(str(error))
        meeting = np.full(len(items), condition.denies)
    notes += fields.reservations(condition)
    if items.has_groups and (condition.key == "label" or condition.operator == "!~"):
        return _for_whole_items(meeting, items.item_of_row, condition.denies)
    return meeting


def _for_whole_items(meeting: np.ndarray, item_of_row: np.ndarray, denies: bool) -> np.ndarray:
    """An item has every label, and holds every word, that one of its rows has."""
    having = np.bincount(item_of_row, weights=meeting != denies) > 0
    return having[item_of_row] != denies
