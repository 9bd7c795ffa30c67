"""Lists that are written in one cell of text."""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

#: Under such a heading even a comma separates entries. Elsewhere it may be part of a name.
HEADING = re.compile(
    r"(?i)(.*[^a-z]|xp|hierarchical)?"
    r"(key_?words?|(hash)?tags?|tags_?list|subjects|topics|themes|categories|genres|labels|ids)"
)
#: Every cell that shows a list has this.
LIKELY = r"[;|,\n]|^[\[({]"
MOST_WORDS = 4  # in an entry; more make a clause of a sentence


def printed_list(cell: str) -> list[Any] | None:
    """A list as JSON, Python or NumPy prints one. None for any other text."""
    if not cell.startswith(("[", "('", '("', "{'")):
        return None
    with suppress(ValueError, RecursionError):
        return list(json.loads(cell, parse_constant=lambda name: None))
    # NumPy prints no commas, and Python would join its strings into one.
    cell = re.sub(r"""(?<![,\[]\s)(?<![,\[])(['"])\s+(['"])(?=\w)""", r"\1, \2", cell)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        with warnings.catch_warnings(action="ignore"):  # of escapes that Python doesn't know
            parsed = ast.literal_eval(cell)
        if isinstance(parsed, list | tuple | set):
            return sorted(parsed) if isinstance(parsed, set) else list(parsed)
    return None


def column_as_lists(heading: str, texts: Sequence[str]) -> list[list[Any]] | None:
    """The entries of a column's distinct cells, or None if it is no column of lists."""
    printed = [printed_list(text) for text in texts]
    others = [text for text, found in zip(texts, printed, strict=True) if found is None]
    separator = _separator(heading, others)
    # A few cells such as [1950] are a catalogue's guesses.
    n_worded = sum(any(isinstance(entry, str) for entry in found or ()) for found in printed)
    if not separator and 4 * n_worded < len(texts) <= 2 * len(others):
        return None
    return [
        _entries(text, separator) if found is None else found
        for text, found in zip(texts, printed, strict=True)
    ]


def _separator(heading: str, texts: Sequence[str]) -> str | None:
    """Without a telling heading, entries must be short, and recur from cell to cell."""
    used = [mark for mark in ";|\n," if any(mark in text for text in texts)]
    if HEADING.fullmatch(heading):
        return next(iter(used), None)
    if not used or used[0] not in ";|":
        return None
    cells = [_entries(text, used[0]) for text in texts]
    counts = Counter(entry for entries in cells for entry in set(entries))
    several = [entries for entries in cells if len(entries) > 1]
    recurring = sum(any(counts[entry] > 1 for entry in entries) for entries in several)
    are_short = all(len(entry.split()) <= MOST_WORDS for entry in counts)
    return used[0] if are_short and 4 * recurring >= len(cells) else None


def _entries(text: str, separator: str | None) -> list[str]:
    if separator is None:
        return [text]
    if text[:1] + text[-1:] in ("[]", "{}"):  # as Java and PostgreSQL print a list
        text = text[1:-1]
    return [entry for part in text.split(separator) if (entry := part.strip())]
