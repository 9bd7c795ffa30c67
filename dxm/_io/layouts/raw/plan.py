"""What a layout makes of a source: listings of items, and an account of every file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dxm._data.image_addresses import ImageAddress
from dxm._io.plan import ReadPlan
from dxm._io.request import Ambiguity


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


def table_of(records: list[dict[str, Any]]) -> pa.Table:
    """Records as columns. One of mixed kinds becomes text."""
    names = dict.fromkeys(name for record in records for name in record)
    return pa.table({name: _column([record.get(name) for record in records]) for name in names})


def _column(cells: list[Any]) -> pa.Array:
    try:
        return pa.array(cells)
    except (pa.ArrowException, OverflowError):
        return pa.array([c if isinstance(c, str | None) else json.dumps(c) for c in cells])
