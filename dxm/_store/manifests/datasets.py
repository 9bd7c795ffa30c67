"""A data set's manifest, and the facts about rows that an index shares with it."""

from collections.abc import Callable
from typing import Any

from dxm._data.metadata import Kind
from dxm._store.arrays import LazyRows
from dxm._store.manifests.common import Manifest, Modality, Record, Rows


class MetadataColumn(Record):
    name: str
    kind: Kind
    values: Rows
    #: True where a cell is missing. Absent if none is.
    missing: Rows | None = None
    #: False for a column of format 2, whose dates and lists are text as its source wrote them.
    is_typed: bool = False


class RowFacts(Record):
    """What is known about each of some rows, beside its features."""

    ids: Rows
    labels: Rows
    #: Strings such as "image.preview" and "image.digest".
    columns: dict[str, Rows] = {}
    #: Each row's group, by name. Absent where every row stands alone.
    groups: Rows | None = None
    #: With groups, by modality: a number that is the same for a group's equal rows.
    item_keys: dict[str, Rows] = {}
    metadata: list[MetadataColumn] = []
    #: For each modality that has gaps: True where a row lacks it, and is stored empty.
    absent: dict[str, Rows] = {}

    def absent_counts(self) -> dict[str, int]:
        """How many rows lack each modality that any row lacks."""
        counts = {modality: int(marks.read().sum()) for modality, marks in self.absent.items()}
        return {modality: count for modality, count in counts.items() if count}

    def with_arrays(self, change: Callable[[str, LazyRows], LazyRows]) -> "RowFacts":
        """The same facts, with each array replaced by ``change(its name, the array)``."""
        metadata = [
            MetadataColumn(
                name=column.name,
                kind=column.kind,
                is_typed=column.is_typed,
                values=change(f"metadata-{number}.values", column.values),
                missing=column.missing and change(f"metadata-{number}.missing", column.missing),
            )
            for number, column in enumerate(self.metadata)
        ]
        return RowFacts(
            ids=change("ids", self.ids),
            labels=change("labels", self.labels),
            columns={name: change(name, rows) for name, rows in self.columns.items()},
            groups=self.groups and change("row-groups", self.groups),
            item_keys={m: change(f"{m}.items", rows) for m, rows in self.item_keys.items()},
            metadata=metadata,
            absent={m: change(f"{m}.absent", rows) for m, rows in self.absent.items()},
        )


class SplitEntry(RowFacts):
    features: dict[str, Rows]
    unlabelled: int
    n_groups: int | None = None


class DatasetManifest(Manifest):
    KIND = "dataset"
    NOUN = "a data set"

    classes: list[Any] = []
    multilabel: bool = False
    modalities: dict[str, Modality] = {}
    splits: dict[str, SplitEntry] = {}
    fingerprint: str = ""
    #: The URL of the table or folder that it was made from, by which an index knows its rows.
    source: str | None = None
    #: Whether that gave the rows' ids. Before format 3, nothing says.
    has_own_ids: bool | None = None
    taken: dict[str, str] | None = None
    left_out: list[str] | None = None
    dropped_rows: int | None = None
    #: Set where the writer has seen that each group lies in one split, and that no row repeats
    #: one of another group. Otherwise the features are read to find such rows.
    independent_groups: bool = False
    #: The test rows that repeat the features or the group of a row in train.
    leaked_rows: int = 0
