"""The files that a raw SOURCE stands for, and what a layout makes of them.

A layout turns the files into *listings*: tables that have a row for each image.
"""

import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dxm._data.image_addresses import ImageAddress
from dxm._io.names import SPLIT_WORDS, WORD, split_in_name
from dxm._io.plan import ReadPlan
from dxm._io.request import Ambiguity, Request

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif"),
    *(".tif", ".tiff", ".avif", ".heic", ".heif"),
)
#: Beside a split's word, a folder with one of these is still only that split's.
FILLER_WORDS = {"split", "set", "images", "imgs", "img", "image", "data", "photos", "seg"}


@dataclass(frozen=True)
class SourceFiles:
    request: Request
    #: What the user named.
    path: Path
    #: The folder, the unpacked archive, or the one file's folder.
    root: Path
    #: Every file below the folder, or the one file.
    files: list[Path]
    is_folder: bool
    is_unpacked: bool = False
    #: The folders of previews, bins and the like, which weren't entered.
    passed_over: list[Path] = field(default_factory=list)

    def shown(self, path: Path) -> str:
        """An unpacked file goes by its place in the archive."""
        if self.is_unpacked and path.is_relative_to(self.root):
            path = self.path / path.relative_to(self.root)
        return escaped(str(path))

    def split_of(self, file: Path) -> str | None:
        """The split that a file's name or its folders state. A file named alone is the whole."""
        if not self.is_folder:
            return None
        folders = file.relative_to(self.root).parts[:-1]
        return next(filter(None, map(split_of_folder, folders)), None) or split_in_name(file.stem)


def escaped(name: str) -> str:
    """A file's name as text. A byte that is no UTF-8 is written as in a URL, such as %EC."""
    return re.sub("[\udc80-\udcff]", lambda found: f"%{ord(found[0]) - 0xDC00:X}", name)


def composed(name: str) -> str:
    """A Mac writes é as two characters, and a keyboard as one."""
    return unicodedata.normalize("NFC", name)


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def split_of_folder(name: str) -> str | None:
    """``train2017`` and ``split=test`` are splits, but the class ``test_tube`` is none."""
    words = {word.lower() for word in WORD.findall(name) if not word.isdigit()}
    return split_in_name(name) if words <= SPLIT_WORDS.keys() | FILLER_WORDS else None


@dataclass
class Listing:
    """A table, or what a layout has made into one. A row is an image with any number of texts."""

    #: How messages name it.
    origin: str
    table: pa.Table
    #: Where each row is written, as the start of a message.
    places: list[str]
    #: The file beside which its images and split lists are looked for.
    file: Path | None = None
    #: By role, the columns that the layout knows. An empty list says that there is none.
    roles: dict[str, list[str]] = field(default_factory=dict)
    #: The columns that are metadata whatever their headings, unless the user gives them a role.
    facts: list[str] = field(default_factory=list)
    #: For a column of images' names, where those images are, if the layout knows.
    addresses: dict[str, list[ImageAddress]] = field(default_factory=dict)
    #: Each row's split, where the names of files or folders give one.
    splits: list[str | None] | None = None
    #: Whether the cells are text whose kinds are yet to be found.
    is_text: bool = False
    has_header: bool = True
    #: What starts the ids that are made of images' names.
    id_prefix: str = ""
    #: As they were written, the columns of a text table that lost outer spaces.
    padded: dict[str, pa.ChunkedArray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.places)

    def take(self, rows: Sequence[int]) -> "Listing":
        return replace(
            self,
            table=self.table.take(np.array(rows, int)),
            places=[self.places[row] for row in rows],
            addresses={name: [one[row] for row in rows] for name, one in self.addresses.items()},
            splits=self.splits and [self.splits[row] for row in rows],
        )


@dataclass
class ItemPlan(ReadPlan):
    """The listings of a raw collection. A layout's ``taken`` overrules the columns' names."""

    listings: list[Listing]
    #: The files that were read. Any other is left out, unless a listing names it as an image.
    used: set[Path]
    #: They are gathered, so that one refusal can name them all.
    ambiguities: list[Ambiguity] = field(default_factory=list)
    #: Warnings, which are given only if the source is accepted.
    notes: list[str] = field(default_factory=list)
    #: Columns that look like a role, in tables that weren't taken: the table, role and column.
    strays: list[tuple[str, str, str]] = field(default_factory=list)
    failed_downloads: int = 0
    labelled_by_folder: bool = False
    #: Whether the one folder that there is would be a label, if there were others.
    has_one_folder: bool = False
    #: Columns of metadata that the layout speaks for, even where no row has a value.
    stated: list[str] = field(default_factory=list)
    #: The URL of the table, folder or archive.
    source: str = ""
    #: Whether its files were unpacked from an archive, and won't stay where they are.
    is_unpacked: bool = False
    #: Whether it is a folder, and nothing that its rows are made of lies outside.
    is_self_contained: bool = False


def table_of(records: list[dict[str, Any]]) -> pa.Table:
    """Records as columns. One of mixed kinds becomes text."""
    names = dict.fromkeys(name for record in records for name in record)
    return pa.table({name: _column([record.get(name) for record in records]) for name in names})


def _column(cells: list[Any]) -> pa.Array:
    try:
        return pa.array(cells)
    except (pa.ArrowException, OverflowError):
        return pa.array([c if isinstance(c, str | None) else json.dumps(c) for c in cells])
