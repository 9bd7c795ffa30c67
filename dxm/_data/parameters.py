"""Parameters: the rules for their values, and settings as users type them, ``KEY=VALUE``."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from dxm._errors import InputError


@dataclass(frozen=True)
class Rule:
    words: str
    accepts: Callable[[Any], bool]
    by_modality: bool = False

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(f"{self.words} or {other.words}", lambda x: self.accepts(x) or other.accepts(x))

    def check(self, name: str, value: Any) -> None:
        if self.by_modality and isinstance(value, Mapping):
            for modality, one in value.items():
                replace(self, by_modality=False).check(f"{name}.{modality}", one)
        elif not self.accepts(value):
            raise InputError(f"{name} must be {self.words}, not {value!r}.")


def per_modality(rule: Rule) -> Rule:
    """Also accept ``{modality: value}``."""
    return replace(rule, by_modality=True)


def one_of(*choices: Any) -> Rule:
    words = ", ".join(map(repr, choices))
    return Rule(
        f"one of {words}" if len(choices) > 1 else words,
        lambda x: (x is None or isinstance(x, str)) and x in choices,
    )


def _number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


POSITIVE = Rule("a number above 0", lambda x: _number(x) and x > 0)
NON_NEGATIVE = Rule("a number of 0 or more", lambda x: _number(x) and x >= 0)
FRACTION = Rule("a number from 0 to 1", lambda x: _number(x) and 0 <= x <= 1)
PROPER_FRACTION = Rule("a number between 0 and 1", lambda x: _number(x) and 0 < x < 1)
COUNT = Rule("a whole number of 1 or more", lambda x: _whole(x) and x >= 1)
COUNT_OR_ZERO = Rule("a whole number of 0 or more", lambda x: _whole(x) and x >= 0)
BOOLEAN = Rule("true or false", lambda x: isinstance(x, bool | np.bool_))
NONE = one_of(None)
SEED = COUNT_OR_ZERO | NONE


def plain(value: Any) -> Any:
    """The value in Python's own types, as JSON takes it."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return value.item() if isinstance(value, np.generic) else value


def pairs(entries: Iterable[str], form: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for entry in entries:
        key, equals, value = entry.partition("=")
        if not (key and equals and value):
            raise InputError(f"{entry!r} is not of the form {form}.")
        if found.setdefault(key.strip(), value) != value:
            raise InputError(f"{key} is given twice, with different values.")
    return found


def value_of(text: str) -> Any:
    """A number, true, false, none or JSON; anything else is a string."""
    words = {"true": True, "false": False, "none": None}
    if text.strip().lower() in words:
        return words[text.strip().lower()]
    for parse in (int, float, json.loads):
        try:
            return parse(text)
        except ValueError:
            continue
    return text.strip()


def values_of(text: str) -> list[Any]:
    """The values between commas. A comma inside JSON parts none."""
    pieces: list[str] = []
    for part in text.split(","):
        if pieces and _is_open_json(pieces[-1]):
            pieces[-1] += f",{part}"
        else:
            pieces.append(part)
    if not all(piece.strip() for piece in pieces):
        raise InputError(f"{text!r} lacks a value beside a comma.")
    return list(map(value_of, pieces))


def _is_open_json(text: str) -> bool:
    return text.lstrip().startswith(("[", "{", '"')) and value_of(text) == text.strip()


def as_typed(value: Any) -> str:
    """The text that ``value_of`` and ``values_of`` read as this one value."""
    is_plain = isinstance(value, str) and value_of(value) == value and "," not in value
    return value if is_plain else json.dumps(value)
