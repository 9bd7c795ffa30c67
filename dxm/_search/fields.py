"""Comparing a column with a condition's value. A missing cell meets only ``KEY=null``."""

import operator
import re
import unicodedata
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxm._data.labels import Labels
from dxm._data.metadata import kind_of
from dxm._errors import InputError

OWN_KEYS = ("label", "split", "id")
COMPARE = {
    "=": (operator.eq, "equal"),
    "!=": (operator.ne, "not_equal"),
    "<": (operator.lt, "less"),
    "<=": (operator.le, "less_equal"),
    ">": (operator.gt, "greater"),
    ">=": (operator.ge, "greater_equal"),
}
INTEGER = r"^[+-]?[0-9]{1,30}$"
NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"
DATE = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}([ T][0-9]{2}:[0-9]{2}[0-9:.]*(Z|[+-][0-9:]+)?)?$"
#: A year, a month, a day, and so on down to a fraction of a second.
PERIOD = r"^\d{4}(-\d\d(-\d\d([ T]\d\d(:\d\d(:\d\d(\.\d{1,9})?)?)?)?)?)?$"
FIRST_MOMENT = "0001-01-01 00:00:00.000000000"
BOOLEANS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}
LISTED_VALUES = 30


class NoSuchValueError(InputError):
    """No row has this label or split, so it may be a slip."""


@dataclass(frozen=True)
class Condition:
    text: str
    key: str
    operator: str
    #: None stands for a missing cell.
    value: str | None
    is_quoted: bool = False

    @property
    def is_order(self) -> bool:
        return self.operator not in ("=", "!=")

    @property
    def denies(self) -> bool:
        """Whether it asks for a lack, as ``label!=bus`` and ``label=null`` do."""
        return self.operator == ("=" if self.value is None else "!=")

    def refusal(self, holds: str) -> InputError:
        return InputError(f"{self.text!r} doesn't suit {self.key}, which holds {holds}.")


class Field:
    @property
    def missing(self) -> np.ndarray:
        raise NotImplementedError

    def _compare(self, condition: Condition, value: str) -> np.ndarray:
        raise NotImplementedError

    def _summary(self, most: int) -> dict[str, Any]:
        raise NotImplementedError

    def meeting(self, condition: Condition) -> np.ndarray:
        if condition.value is None:
            return self.missing == (condition.operator == "=")
        return self._compare(condition, condition.value)

    def describe(self, most: int) -> dict[str, Any]:
        return self._summary(most) | {"missing": int(self.missing.sum())}


class _Column(Field):
    def __init__(self, cells: pa.ChunkedArray) -> None:
        self._cells = cells

    @cached_property
    def missing(self) -> np.ndarray:
        return self._cells.is_null().to_numpy()


class NumberField(_Column):
    @cached_property
    def _values(self) -> np.ndarray:
        return self._cells.fill_null(0).to_numpy()

    def _compare(self, condition: Condition, value: str) -> np.ndarray:
        if not re.match(NUMBER, value):
            about = self._summary(0)
            raise condition.refusal(f"{about['kind']}s from {about['min']} to {about['max']}")
        number = int(value) if re.match(INTEGER, value) else float(value)
        compare, _ = COMPARE[condition.operator]
        return compare(self._values, number) & ~self.missing

    def _summary(self, most: int) -> dict[str, Any]:
        return {"kind": kind_of(self._cells)} | pc.min_max(self._cells).as_py()


class BooleanField(_Column):
    def _compare(self, condition: Condition, value: str) -> np.ndarray:
        if condition.is_order or value.lower() not in BOOLEANS:
            raise condition.refusal("true and false, for = and !=")
        return _holds(self._cells, condition.operator, BOOLEANS[value.lower()])

    def _summary(self, most: int) -> dict[str, Any]:
        true = pc.sum(self._cells).as_py()
        false = pc.count(self._cells).as_py() - true
        return {"kind": "boolean", "values": {"true": true, "false": false}}


class TextField(_Column):
    """Dates and numbers among the texts are compared as such. Each distinct text is tried once.

    If it ``is_closed``, a value that no row has is taken for a slip.
    """

    def __init__(self, cells: pa.ChunkedArray, is_closed: bool = False) -> None:
        super().__init__(cells)
        self._is_closed = is_closed
        encoded = cells.combine_chunks().dictionary_encode()
        self._texts = _composed(encoded.dictionary)
        self._codes = encoded.indices.fill_null(len(self._texts)).to_numpy()

    @cached_property
    def _moments(self) -> pa.Array:
        """The texts that are dates, all written alike and without their time zones."""
        dates = _only(self._texts, DATE)
        dates = pc.replace_substring_regex(dates, r"^(.{16}[0-9:.]*).*", r"\1")
        dates = pc.replace_substring(dates, "T", " ")
        for length, ending in ((10, " 00:00"), (16, ":00"), (19, ".")):
            dates = pc.replace_substring_regex(dates, f"^(.{{{length}}})$", rf"\1{ending}")
        return pc.utf8_rpad(dates, len(FIRST_MOMENT), "0")

    @cached_property
    def _numbers(self) -> pa.Array:
        return pc.utf8_ltrim(_only(self._texts, NUMBER), "+").cast(pa.float64())

    @property
    def _is_all_dates(self) -> bool:
        return bool(len(self._texts)) and not self._moments.null_count

    def _compare(self, condition: Condition, value: str) -> np.ndarray:
        value = unicodedata.normalize("NFC", value)
        if condition.is_order:
            chosen = self._in_order(condition, value)
        else:
            chosen = self._equal(condition, value) != condition.denies
        return np.append(chosen, False)[self._codes]

    def _equal(self, condition: Condition, value: str) -> np.ndarray:
        equal = _holds(self._texts, "=", value)
        if self._is_closed and not equal.any():
            known = self._listing() or "none"
            raise NoSuchValueError(f"There is no {condition.key} {value!r}. There are: {known}.")
        if condition.is_quoted or condition.key in OWN_KEYS:
            return equal
        if period := _period(value):
            return equal | _holds(self._starts(period), "=", period)
        if not re.match(DATE, value):
            self._require_other_than_dates(condition)
        return equal

    def _in_order(self, condition: Condition, value: str) -> np.ndarray:
        period = _period(value)
        if period and _filled(self._moments) > _filled(self._numbers):
            return _holds(self._starts(period), condition.operator, period)
        self._require_other_than_dates(condition)
        if condition.is_quoted or not re.match(NUMBER, value) or not len(self._texts):
            return _holds(self._texts, condition.operator, value)
        if not _filled(self._numbers):
            raise condition.refusal(f"no numbers, but texts: {self._listing()}")
        return _holds(self._numbers, condition.operator, float(value))

    def _starts(self, period: str) -> pa.Array:
        """Each date's year, month or day: as much of it as the period names."""
        return pc.utf8_slice_codeunits(self._moments, 0, len(period))

    def _require_other_than_dates(self, condition: Condition) -> None:
        if self._is_all_dates:
            about = self._summary(0)
            span = f"dates from {about['min']} to {about['max']}"
            raise condition.refusal(f"{span}. Write 2020, 2020-05, 2020-05-17 or 2020-05-17T14:30")

    def _counts(self) -> np.ndarray:
        return np.bincount(self._codes, minlength=len(self._texts) + 1)[:-1]

    def _listing(self) -> str:
        names = list(_commonest(self._texts, self._counts(), LISTED_VALUES))
        others = len(self._texts) - len(names)
        return ", ".join(names) + (f" and {others} more" if others else "")

    def _summary(self, most: int) -> dict[str, Any]:
        if self._is_all_dates:
            return {"kind": "date"} | pc.min_max(self._texts).as_py()
        values = _commonest(self._texts, self._counts(), most)
        return {"kind": "text", "distinct": len(self._texts), "values": values}


class LabelField(Field):
    """A row meets ``label=bus`` if one of its labels does, and ``label!=bus`` if none is bus."""

    def __init__(self, labels: Labels) -> None:
        self._labels = labels
        self._names = pa.array([str(name) for name in labels.classes], pa.large_string())

    @cached_property
    def missing(self) -> np.ndarray:
        return self._labels.counts == 0

    def _compare(self, condition: Condition, value: str) -> np.ndarray:
        names = TextField(pa.chunked_array([self._names], self._names.type), is_closed=True)
        chosen = names.meeting(condition) != condition.denies
        return (self._labels.matrix @ chosen) != condition.denies

    def _summary(self, most: int) -> dict[str, Any]:
        values = _commonest(self._names, self._labels.sizes, most)
        return {"kind": "text", "distinct": int((self._labels.sizes > 0).sum()), "values": values}


def field_of(cells: pa.ChunkedArray) -> Field:
    fields = {"text": TextField, "boolean": BooleanField}
    return fields.get(kind_of(cells), NumberField)(cells)


def _holds(cells: pa.Array | pa.ChunkedArray, sign: str, value: Any) -> np.ndarray:
    _, function = COMPARE[sign]
    outcome = pc.call_function(function, [cells, pa.scalar(value, cells.type)])
    return np.asarray(outcome.fill_null(False))


def _composed(texts: pa.Array) -> pa.Array:
    """é has two encodings. Arrow's own utf8_normalize only takes letters apart."""
    others = pc.invert(pc.string_is_ascii(texts))
    composed = [unicodedata.normalize("NFC", text) for text in texts.filter(others).to_pylist()]
    return pc.replace_with_mask(texts, others, pa.array(composed, texts.type))


def _only(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(texts, pattern), texts, None)


def _filled(cells: pa.Array) -> int:
    return len(cells) - cells.null_count


def _period(value: str) -> str | None:
    """The value as the start of a moment's text, if it names a period that exists."""
    if not re.match(PERIOD, value):
        return None
    period = value.replace("T", " ")
    try:
        datetime.fromisoformat(period + FIRST_MOMENT[len(period) :])
    except ValueError:
        return None
    return period


def _commonest(texts: pa.Array, counts: np.ndarray, most: int) -> dict[str, int]:
    order = np.argsort(-counts, kind="stable")[:most]
    return {texts[place].as_py(): int(counts[place]) for place in order if counts[place]}
