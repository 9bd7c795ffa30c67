"""Comparing a column with a condition's value. A missing cell meets only ``KEY=null``."""

import operator
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxm._data.dates import has_short_year, year_if_ambiguous
from dxm._data.labels import Labels
from dxm._data.list_cells import HEADING as LIST_HEADING
from dxm._data.metadata import TEXT, as_python, entry_text, kind_of
from dxm._errors import InputError
from dxm._index.periods import Dates, Period

OWN_KEYS = ("label", "split", "id")
COMPARE = {
    "=": (operator.eq, "equal"),
    "!=": (operator.ne, "not_equal"),
    "<": (operator.lt, "less"),
    "<=": (operator.le, "less_equal"),
    ">": (operator.gt, "greater"),
    ">=": (operator.ge, "greater_equal"),
}
NUMBER = r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,4})?$"
#: 007 is not 7.
CODE = re.compile(r"0[0-9]")
SEPARATORS = r"[,;|\n]"
RECORD = r"""^\[*\{\s*["'][^"']*["']\s*:"""
DATE_HEADING = re.compile(r"(?i)date|taken|created|modified|timestamp|_at$")
DATE_FORMS = "Write a date as 2020, 2020-05, 2020-05-17 or 2020-05-17T14:30"
NO_ORDER = "Only numbers, and dates written as 2020-05-17, have an order"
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
    #: Whether a cell that can't be compared with the value meets it. None refuses the condition.
    in_doubt: bool | None = None

    @property
    def is_literal(self) -> bool:
        return self.operator in ("~", "!~")

    @property
    def is_order(self) -> bool:
        return self.operator in ("<", "<=", ">", ">=")

    @property
    def denies(self) -> bool:
        """Whether it asks for a lack, as ``label!=bus`` and ``label=null`` do."""
        return self.operator in (("=",) if self.value is None else ("!=", "!~"))

    def refusal(self, holds: str) -> InputError:
        return InputError(f"{self.text!r} doesn't suit {self.key}, which holds {holds}.")


@dataclass(frozen=True)
class Choices:
    """The values that a column offers. Row ``rows[i]`` has the value ``names[codes[i]]``."""

    names: pa.Array
    rows: np.ndarray
    codes: np.ndarray


class Field:
    @cached_property
    def span(self) -> dict[str, Any] | None:
        """The ``kind``, ``min`` and ``max`` of its numbers or dates, if it is mostly of those."""
        return None

    @cached_property
    def choices(self) -> Choices:
        """Its values, but for those in the span."""
        return Choices(pa.array([], TEXT), np.empty(0, int), np.empty(0, int))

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
    def span(self) -> dict[str, Any] | None:
        return self._summary(0)

    @cached_property
    def _values(self) -> np.ndarray:
        return self._cells.fill_null(0).to_numpy()

    @cached_property
    def _days(self) -> "TextField | None":
        """The column as dates, if all of its numbers are such as 20200517."""
        ends = pc.min_max(self._cells).as_py()
        if not 1800_00_00 < (ends["min"] or 0) <= ends["max"] < 2200_00_00:
            return None
        digits = self._cells.cast(TEXT)
        days = pc.replace_substring_regex(digits, r"^(....)(..)", r"\1-\2-")
        return TextField(days) if kind_of(days) == "date" else None

    def _compare(self, condition: Condition, value: str) -> np.ndarray:
        if self._days and Period.of(value):
            return self._days.meeting(condition)
        about = self._summary(0)
        holds = f"{about['kind']}s from {about['min']} to {about['max']}"
        if not re.match(NUMBER, value):
            raise condition.refusal(holds)
        # Seconds since 1970, or a spreadsheet's days since 1900, all come after any year.
        if DATE_HEADING.search(condition.key) and Period.of(value) and (about["min"] or 0) > 9999:
            raise condition.refusal(f"{holds}, not years. Write the dates as 2020-05-17")
        number = Decimal(value)
        is_whole = about["kind"] == "integer" and abs(number) < 2**64 and number == int(number)
        compare, _ = COMPARE[condition.operator]
        return compare(self._values, int(number) if is_whole else float(number)) & ~self.missing

    def _summary(self, most: int) -> dict[str, Any]:
        return {"kind": kind_of(self._cells)} | pc.min_max(self._cells).as_py()


class BooleanField(_Column):
    @cached_property
    def choices(self) -> Choices:
        return TextField(self._cells.cast(TEXT)).choices

    def _compare(self, condition: Condition, value: str) -> np.ndarray:
        if condition.is_order or value.lower() not in BOOLEANS:
            raise condition.refusal("true and false, for = and !=")
        return _holds(self._cells, condition.operator, BOOLEANS[value.lower()])

    def _summary(self, most: int) -> dict[str, Any]:
        true = pc.sum(self._cells).as_py()
        false = pc.count(self._cells).as_py() - true
        return {"kind": "boolean", "values": {"true": true, "false": false}}


class TextField(_Column):
    """Texts, of which some or all may be dates or numbers. Each distinct text is tried once.

    A date or a number is compared only with its like. If a cell is not, and might meet the
    condition, that is refused. If the field ``is_closed``, a value that no row has is a slip.
    """

    def __init__(self, cells: pa.ChunkedArray, is_closed: bool = False) -> None:
        super().__init__(cells)
        self._is_closed = is_closed
        encoded = cells.combine_chunks().dictionary_encode()
        composed = _composed(encoded.dictionary)
        if not composed.equals(encoded.dictionary):  # two texts may have become one
            encoded = composed.take(encoded.indices).dictionary_encode()
        self._texts = encoded.dictionary
        self._codes = encoded.indices.fill_null(len(self._texts)).to_numpy()

    @cached_property
    def _is_in_span(self) -> np.ndarray:
        """For each distinct text. Numbers with leading zeros are codes, and span nothing."""
        is_typed = self._is_number if self._dates.are_years else self._dates.is_dated
        counts = self._counts()
        has_codes = _matching(self._texts.filter(self._is_number), f"^{CODE.pattern}").any()
        is_mostly_typed = 2 * counts[is_typed].sum() > counts.sum()
        return is_typed & (is_mostly_typed and not has_codes and not self._is_record.any())

    @cached_property
    def span(self) -> dict[str, Any] | None:
        if not self._is_in_span.any():
            return None
        if not self._dates.are_years:
            return {"kind": "date"} | self._dates.ends
        numbers = self._texts.filter(self._is_in_span).cast(pa.float64())
        return {"kind": "number"} | pc.min_max(numbers.filter(pc.is_finite(numbers))).as_py()

    @cached_property
    def choices(self) -> Choices:
        is_offered = np.append(~self._is_in_span & ~self._is_record, False)
        rows = np.flatnonzero(is_offered[self._codes])
        return Choices(self._texts, rows, self._codes[rows])

    @cached_property
    def _dates(self) -> Dates:
        return Dates(self._texts)

    @cached_property
    def _is_number(self) -> np.ndarray:
        return _matching(self._texts, NUMBER)

    @cached_property
    def _is_all_dates(self) -> bool:
        return kind_of(self._texts) == "date"

    @cached_property
    def _is_record(self) -> np.ndarray:
        return _matching(self._texts, RECORD)

    @cached_property
    def is_mostly_words(self) -> bool:
        is_typed = self._is_number | self._dates.is_dated | self._is_record
        return bool(2 * is_typed.sum() <= len(self._texts))

    def _compare(self, condition: Condition, value: str) -> np.ndarray:
        chosen = self._texts_meeting(condition, unicodedata.normalize("NFC", value))
        return np.append(chosen, False)[self._codes]

    def _texts_meeting(self, condition: Condition, value: str) -> np.ndarray:
        """For each distinct text."""
        is_literal = condition.is_quoted and not (self._is_all_dates or self._is_record.all())
        if not condition.is_order and (is_literal or condition.key in OWN_KEYS):
            return self._equal(condition, value) != condition.denies
        if not len(self._texts):
            return np.zeros(0, bool)
        if self._is_record.any():
            raise condition.refusal("records, for null only. Give each of their fields a column")
        period = Period.of(value)
        is_number = re.match(NUMBER, value) is not None
        if period and not (is_number and self._dates.are_years):
            return self._by_date(condition, period)
        if self._is_all_dates:
            about = self._summary(0)
            raise condition.refusal(f"dates from {about['min']} to {about['max']}. {DATE_FORMS}")
        if is_number:
            return self._by_number(condition, value)
        if condition.is_order:
            raise condition.refusal(f"texts: {self._listing()}. {NO_ORDER}")
        return self._by_words(condition, value) != condition.denies

    def _equal(self, condition: Condition, value: str) -> np.ndarray:
        equal = _holds(self._texts, "=", value)
        if self._is_closed and not equal.any():
            known = self._listing() or "none"
            raise NoSuchValueError(f"There is no {condition.key} {value!r}. There are: {known}.")
        return equal

    def _by_words(self, condition: Condition, value: str) -> np.ndarray:
        equal = self._equal(condition, value)
        words = pc.utf8_lower(self._texts).to_pylist() if len(self._texts) < 20 else [""]
        if value.lower() in BOOLEANS and set(words) <= set(BOOLEANS):
            return np.array([BOOLEANS[word] == BOOLEANS[value.lower()] for word in words])
        is_date = year_if_ambiguous(value) or has_short_year(value)
        if is_date or not (equal.any() or self.is_mostly_words):
            remedy = "Name a number" if self._is_number.any() else DATE_FORMS
            raise condition.refusal(f"{self._listing()}. {remedy}{_quoting(condition)}")
        marks = r"[,;|\s]" if LIST_HEADING.fullmatch(condition.key) else SEPARATORS
        _refuse_unmarked_lists(self._texts, marks, condition, value)
        self.refuse_other_spellings(condition, value)
        return equal

    @cached_property
    def _spellings(self) -> pa.Array:
        return _spelling(self._texts)

    def refuse_other_spellings(self, condition: Condition, value: str) -> None:
        """Beach, beside beach, may be the same word, or a name."""
        equal = _holds(self._texts, "=", value)
        alike = _holds(self._spellings, "=", _spelling(pa.array([value]))[0].as_py()) & ~equal
        if alike.any() and (condition.denies or equal.any()):
            raise condition.refusal(
                f"{self._texts[int(alike.argmax())].as_py()!r}. That may be the same word or "
                f"another. Spell them alike in the source{_quoting(condition)}"
            )

    def _by_number(self, condition: Condition, value: str) -> np.ndarray:
        if condition.is_order and not self._is_number.any():
            raise condition.refusal(f"no numbers, but texts: {self._listing()}")
        chosen = self._unread_meeting(condition, self._is_number, lambda text: "is no number")
        texts = self._texts.filter(self._is_number).to_pylist()
        compare, _ = COMPARE[condition.operator]
        outcomes = [
            compare(text, value)
            if not condition.is_order and (CODE.match(text) or CODE.match(value))
            else compare(Decimal(text), Decimal(value))
            for text in texts
        ]
        chosen[self._is_number] = outcomes
        return chosen

    def _by_date(self, condition: Condition, period: Period) -> np.ndarray:
        starts = self._dates.cut_to(period)
        unread = self._unread_meeting(condition, np.asarray(starts.is_valid()), period.doubt_about)
        return _holds(starts, condition.operator, period.start) | unread

    def _unread_meeting(
        self, condition: Condition, is_read: np.ndarray, doubt_about: Callable[[str], str]
    ) -> np.ndarray:
        """A text without digits equals no date or number, but nothing else is known of it."""
        in_doubt = ~is_read
        if condition.operator == "=":
            in_doubt &= _matching(self._texts, r"\d")
        if in_doubt.any() and condition.in_doubt is None:
            text = self._texts[int(in_doubt.argmax())].as_py()
            n_others = self._counts()[in_doubt].sum() - 1
            others = f", and {n_others} more cells that can't be compared" if n_others else ""
            raise condition.refusal(
                f"{text[:80]!r}{others}. That {doubt_about(text)}. Correct or empty such cells "
                f"in the source{_quoting(condition)}"
            )
        return in_doubt & bool(condition.in_doubt)

    def _counts(self) -> np.ndarray:
        return np.bincount(self._codes, minlength=len(self._texts) + 1)[:-1]

    def _listing(self) -> str:
        names = list(_commonest(self._texts, self._counts(), LISTED_VALUES))
        others = len(self._texts) - len(names)
        return ", ".join(names) + (f" and {others} more" if others else "")

    def _summary(self, most: int) -> dict[str, Any]:
        if self._is_all_dates:
            return {"kind": "date"} | pc.min_max(self._texts).as_py()
        if len(self._texts) and self._is_record.all():
            return {"kind": "text", "min": None, "max": None}
        values = _commonest(self._texts, self._counts(), most)
        return {"kind": "text", "distinct": len(self._texts), "values": values}


class ListField(_Column):
    """A list meets a condition if one of its entries does, and ``!=`` if none is equal."""

    def __init__(self, cells: pa.ChunkedArray) -> None:
        super().__init__(cells)
        encoded = cells.combine_chunks().dictionary_encode()
        lists = [as_python(text, "list") for text in encoded.dictionary.to_pylist()]
        trimmed = (((entry_text(entry) or "").strip() for entry in one) for one in lists)
        entries = [list(dict.fromkeys(filter(None, one))) for one in trimmed]
        self._lists = pa.array(entries, pa.large_list(TEXT)).take(encoded.indices)
        self._entries = TextField(pa.chunked_array([self._lists.flatten()]))
        self._owners = pc.list_parent_indices(self._lists).to_numpy()

    @cached_property
    def missing(self) -> np.ndarray:
        return np.bincount(self._owners, minlength=len(self._cells)) == 0

    @cached_property
    def span(self) -> dict[str, Any] | None:
        return self._entries.span

    @cached_property
    def choices(self) -> Choices:
        entries = self._entries.choices
        return replace(entries, rows=self._owners[entries.rows])

    def _compare(self, condition: Condition, value: str) -> np.ndarray:
        if not (condition.is_order or condition.is_quoted) and self._entries.is_mostly_words:
            # A list of one may have been a text of a source that had no lists.
            singles = self._lists.filter(pc.equal(pc.list_value_length(self._lists), 1))
            _refuse_unmarked_lists(singles.flatten().unique(), SEPARATORS, condition, value)
            self._entries.refuse_other_spellings(condition, unicodedata.normalize("NFC", value))
            condition = replace(condition, is_quoted=True)
        chosen = self._entries.meeting(condition) != condition.denies
        if not chosen.any() and re.search(r"[;|,\[]", value):
            raise condition.refusal("lists. Name one entry in each condition")
        having = np.bincount(self._owners[chosen], minlength=len(self._cells)) > 0
        return (having != condition.denies) & self._cells.is_valid().to_numpy()

    def _summary(self, most: int) -> dict[str, Any]:
        about = self._entries.describe(most)
        return about | {"kind": "list"} if "values" in about else about


class LabelField(Field):
    """A row meets ``label=bus`` if one of its labels does, and ``label!=bus`` if none is bus."""

    def __init__(self, labels: Labels) -> None:
        self._labels = labels
        self._names = pa.array([str(name) for name in labels.classes], pa.large_string())

    @cached_property
    def missing(self) -> np.ndarray:
        return self._labels.counts == 0

    @cached_property
    def choices(self) -> Choices:
        return Choices(self._names, *self._labels.matrix.nonzero())

    def _compare(self, condition: Condition, value: str) -> np.ndarray:
        names = TextField(pa.chunked_array([self._names], self._names.type), is_closed=True)
        chosen = names.meeting(condition) != condition.denies
        return (self._labels.matrix @ chosen) != condition.denies

    def _summary(self, most: int) -> dict[str, Any]:
        values = _commonest(self._names, self._labels.sizes, most)
        return {"kind": "text", "distinct": int((self._labels.sizes > 0).sum()), "values": values}


def field_of(cells: pa.ChunkedArray) -> Field:
    fields = {"text": TextField, "date": TextField, "list": ListField, "boolean": BooleanField}
    return fields.get(kind_of(cells), NumberField)(cells)


def _quoting(condition: Condition) -> str:
    """The end of a sentence that gives a remedy."""
    if condition.is_order:
        return ""
    return f", or compare whole texts with {condition.key}{condition.operator}'{condition.value}'"


def _refuse_unmarked_lists(texts: pa.Array, marks: str, condition: Condition, value: str) -> None:
    """Whether "beach, family" meets ``=beach`` depends on whether it is a list."""
    literal = re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", value)
    before = rf"""(^|{marks}|[\[{{]|\(['"])\s*['"]?"""
    after = rf"""['"]?\s*($|{marks}|[\]}}]|['"]\))"""
    within = _matching(texts, before + literal + after) & _holds(texts, "!=", value)
    if within.any():
        raise condition.refusal(
            f"{texts[int(within.argmax())].as_py()[:80]!r}. That may be one text or a list. Write "
            f'a list as ["a", "b"] in the source{_quoting(condition)}'
        )


def _spelling(texts: pa.Array) -> pa.Array:
    """Whatever their case, their letters' width, their spaces and a final point."""
    plain = pc.utf8_lower(pc.utf8_normalize(texts, "NFKD"))
    return pc.replace_substring_regex(plain, r"\s|\.\s*$", "")


def _matching(texts: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(texts, pattern))


def _holds(cells: pa.Array | pa.ChunkedArray, sign: str, value: Any) -> np.ndarray:
    _, function = COMPARE[sign]
    outcome = pc.call_function(function, [cells, pa.scalar(value, cells.type)])
    return np.asarray(outcome.fill_null(False))


def _composed(texts: pa.Array) -> pa.Array:
    """é has two encodings. Arrow's own utf8_normalize only takes letters apart."""
    others = pc.invert(pc.string_is_ascii(texts))
    composed = [unicodedata.normalize("NFC", text) for text in texts.filter(others).to_pylist()]
    return pc.replace_with_mask(texts, others, pa.array(composed, texts.type))


def _commonest(texts: pa.Array, counts: np.ndarray, most: int) -> dict[str, int]:
    order = np.argsort(-counts, kind="stable")[:most]
    return {texts[place].as_py(): int(counts[place]) for place in order if counts[place]}
