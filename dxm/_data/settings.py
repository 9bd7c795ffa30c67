"""Commands and ``KEY=VALUE``, as users type them. The help imports this, so it needs no NumPy."""

import json
import re
import shlex
import sys
from collections.abc import Iterable
from typing import Any

from dxm._errors import InputError

DEFAULT_METHOD = "ksrsm"


def command_line(words: Iterable[str]) -> str:
    """The words, quoted for this system's shell."""
    if sys.platform == "win32":
        return " ".join(map(_quoted_for_windows, words))
    return shlex.join(words)


def _quoted_for_windows(word: str) -> str:
    """Only double quotes serve in both cmd.exe and PowerShell. Backslashes escape only those."""
    if re.fullmatch(r"[\w+=:./\\-]+", word):
        return word
    escaped = re.sub(r'(\\*)"', r'\1\1\\"', word)
    return '"' + re.sub(r"(\\+)$", r"\1\1", escaped) + '"'


def words_of(text: str) -> list[str]:
    """As a shell cuts them. On Windows, a backslash is a part of a path."""
    words = shlex.shlex(text, posix=True)
    words.whitespace_split = True
    words.commenters = ""
    if sys.platform == "win32":
        words.escape = ""
    return list(words)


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
