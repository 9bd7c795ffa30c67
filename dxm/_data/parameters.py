"""Rules for parameter values, each with the words that explain a refusal."""

import math
from collections.abc import Callable, Mapping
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
