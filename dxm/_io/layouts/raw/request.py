"""What a user asked to have read, and the command that would ask for something else."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from dxm._errors import InputError
from dxm._io.variable import ReadOptions
from dxm._store.files import local_path

ROLES = ("image", "text", "label", "id", "split", "group")
SYNONYMS = {"caption": "text", "captions": "text", "labels": "label", "ids": "id"}
#: As a column's name, this says that no column has the role.
NO_COLUMN = "none"

Columns: TypeAlias = Mapping[str, str | Sequence[str]]


@dataclass(frozen=True)
class Doubt:
    """Something that the source leaves open, and the likeliest way to settle it."""

    message: str
    columns: dict[str, list[str]] = field(default_factory=dict)
    images: Path | None = None
    source: Path | None = None


@dataclass(frozen=True)
class Request:
    source: Path
    reading: ReadOptions
    #: By role, the columns that the user named.
    columns: dict[str, list[str]]
    images: Path | None
    #: The command's words before and after the source.
    before: list[str]
    after: list[str]
    #: Whether the source's split will be ignored.
    resplit: bool = False
    #: An index takes a folder's images whatever else lies there.
    for_search: bool = False

    def refusal(self, doubts: list[Doubt]) -> InputError:
        """One command settles all of the doubts."""
        columns = dict(self.columns)
        images = self.images
        source = self.source
        for doubt in reversed(doubts):
            columns |= doubt.columns
            images = doubt.images or images
            source = doubt.source or source
        words = ["dxm", *self.before, str(source), *self.after]
        for role, names in columns.items():
            for name in names:
                words += ["--column", f"{role}={name}"]
        if images:
            words += ["--images", str(images)]
        messages = " ".join(dict.fromkeys(doubt.message for doubt in doubts))
        return InputError(f"{messages} For example:\n  {shlex.join(words)}")


def named_columns(columns: Columns | None) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for target, names in (columns or {}).items():
        role = SYNONYMS.get(target, target)
        if role not in ROLES:
            raise InputError(f"--column has no target {target!r}. Use {', '.join(ROLES)}.")
        found.setdefault(role, []).extend([names] if isinstance(names, str) else names)
        if not found[role] or (len(found[role]) > 1 and role != "text"):
            raise InputError(f"Name one column for {role}. Only text may have several.")
    return found


def images_folder(images: str | os.PathLike[str] | None) -> Path | None:
    if images is None:
        return None
    folder = local_path(images)
    if not folder.is_dir():
        raise InputError(f"--images names {folder}, which is not a folder.")
    return folder


def as_options(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[str]:
    """Keyword arguments as a command line has them. It can't spell objects."""
    words = []
    for name, value in given.items():
        flag = "--" + name.replace("_", "-")
        if not isinstance(value, str | int | float | os.PathLike) or value == defaults.get(name):
            continue
        words += [flag] if value is True else [flag, str(value)]
    return words
