"""Settings as users type them: ``KEY=VALUE``."""

import json
from collections.abc import Iterable
from typing import Any

from dxm._errors import InputError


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


def as_typed(value: Any) -> str:
    """The text that ``value_of`` reads as this value."""
    return value if isinstance(value, str) and value_of(value) == value else json.dumps(value)
