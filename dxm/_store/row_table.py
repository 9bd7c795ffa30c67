"""The one table of rows. A data set's split is one, and so is a segment of an index or a run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
from pydantic import InstanceOf
from scipy import sparse

from dxm._data import labels as label_sets
from dxm._data import texts
from dxm._data.directions import EncodingKey
from dxm._data.groups import DistinctRows
from dxm._data.labels import Labels
from dxm._store.arrays import CHUNK_ROWS, LazyRows, StoredArray, write_rows
from dxm._store.at_once import at_once, together
from dxm._store.files import Files
from dxm._store.metadata_columns import JoinedColumn, MetadataColumn, write_column
from dxm._store.selections import Filled, Joined, Selection
from dxm._store.trees import Array, Record, Rows, StoredTree

# Among the ``columns``, these say which item a row is. A modality's content has a digest of the
# raw item under "MODALITY.digest", or a hash of the features under "MODALITY.hash".
SOURCE = "row-source"
SOURCE_ID = "source-id"
#: Where the row was read, if that is a later path of its source.
READ_FROM = "read-from"
PICTURE = "image.digest"
#: A picture's URL, that file's stamp, and its tags as JSON. They spare reading it again.
FILE, STAMP, TAGS = "image.file", "image.stamp", "image.tags"
#: The numbers of a code's eight strongest atoms, and then their coefficients.
SUPPORT_WIDTH = 16
#: Of ids, digests and the like, which would otherwise take many requests for few bytes.
SHORT_CELLS_IN_A_CHUNK = 1 << 14
COPIED_CHUNKS = 4


class Encoding(Record):
    """What a model made of one modality. In a view of a table, the arrays are views too."""

    vectors: Array
    flags: Array
    #: Where vectors come from sparse codes: each row's strongest atoms, then their coefficients.
    supports: Array | None = None

    @property
    def arrays(self) -> list[StoredArray]:
        return [self.vectors, self.flags, *([self.supports] if self.supports else [])]


class RowTable(Record):
    """Lazy columns that each have one entry for each row. The fields' names are in the format.

    ``take`` and ``concat`` give views, which read nothing until a column is read. ``write`` stores
    one. The methods that end in ``_or_…`` stand in for a column that a table lacks.
    """

    ids: Rows
    #: (n_rows, n_classes), sparse.
    labels: Rows
    #: The names of those columns. A data set's manifest has them for all of its splits.
    classes: list[Any] = []
    #: Strings such as "image.preview" and "image.digest".
    columns: dict[str, Rows] = {}
    #: Each row's group, by name. Absent where every row stands alone.
    groups: Rows | None = None
    #: With groups, by modality: a number that is the same for a group's equal rows.
    item_keys: dict[str, Rows] = {}
    metadata: list[MetadataColumn | InstanceOf[JoinedColumn]] = []
    #: For each modality that has gaps: True where a row lacks it, and is stored empty.
    absent: dict[str, Rows] = {}
    #: By modality, (n_rows, n_features).
    features: dict[str, Rows] = {}
    #: Under "image" for the rows as gallery items and, if they differ, "image->text" as queries.
    encodings: dict[str, Encoding] = {}
    #: Each row's split, where a segment's rows came from several.
    splits: Rows | None = None
    #: Likewise each row's data set and split.
    origins: Rows | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def __hash__(self) -> int:
        """So that a worker can cache what it has read of a table."""
        return hash(self.ids)

    @property
    def modalities(self) -> list[str]:
        keys = map(EncodingKey.parse, self.encodings)
        return list(self.features) or [key.modality for key in keys if not key.target]

    def read_labels(self) -> Labels:
        return Labels(self.classes, self.labels.read())

    def read_metadata(self, rows: np.ndarray | slice = slice(None)) -> pa.Table:
        return pa.table({column.name: column.read(rows) for column in self.metadata})

    def stored_metadata(self) -> list[MetadataColumn]:
        """Of a table that is no view, with the kinds that its columns have today."""
        return [one.with_types() for one in self.metadata if isinstance(one, MetadataColumn)]

    def group_numbers(self) -> np.ndarray | None:
        """Each row's group, counted from 0. None if every row stands alone."""
        if self.groups is None:
            return None
        numbers = texts.codes(self.groups.read())
        return numbers if numbers.max() + 1 < len(numbers) else None

    def absent_counts(self) -> dict[str, int]:
        """How many rows lack each modality that any row lacks."""
        counts = {modality: int(marks.read().sum()) for modality, marks in self.absent.items()}
        return {modality: count for modality, count in counts.items() if count}

    def column_or_empty(self, name: str) -> LazyRows:
        return self.columns.get(name) or Filled((len(self),), "")

    def groups_or_ids(self) -> LazyRows:
        return self.groups or self.ids

    def absent_or_filled(self, modality: str) -> LazyRows:
        """Of a modality that the table doesn't have, every row is absent."""
        return self.absent.get(modality) or Filled((len(self),), modality not in self.modalities)

    def item_keys_or_own(self, modality: str) -> LazyRows | None:
        return self.item_keys.get(modality)

    def splits_or_own(self) -> LazyRows | None:
        return self.splits

    def origins_or_own(self) -> LazyRows | None:
        return self.origins

    def side(self, modality: str) -> "RowTable":
        """Only what ``distinct`` needs for one modality, which is small in a task."""
        return RowTable(
            ids=self.ids,
            labels=self.labels,
            groups=self.groups,
            item_keys={m: keys for m, keys in self.item_keys.items() if m == modality},
            absent={m: marks for m, marks in self.absent.items() if m == modality},
        )

    def distinct(self, modality: str) -> DistinctRows:
        """The modality's queries or gallery items. Their classes are the columns' numbers."""
        keys = self.item_keys[modality].read() if modality in self.item_keys else None
        labels, absent = self._labels_and_gaps(modality, 0, len(self))
        return DistinctRows.of(labels, self.group_numbers(), keys, absent)

    def distinct_within(
        self, modality: str, start: int, stop: int, cache: StoredTree
    ) -> DistinctRows:
        """Those whose first row lies in a range.

        With groups, all rows are read, and kept for as long as the tree ``cache`` is.
        """
        if self.groups is not None or modality in self.item_keys:
            whole = cache.keep((self, modality), lambda: self.distinct(modality))
            return whole.within(start, stop)
        labels, absent = self._labels_and_gaps(modality, start, stop)
        found = DistinctRows.of(labels, absent=absent)
        return DistinctRows(found.rows + start, found.labels, found.groups + start)

    def _labels_and_gaps(
        self, modality: str, start: int, stop: int
    ) -> tuple[Labels, np.ndarray | None]:
        matrix = self.labels.read(start, stop)
        absent = self.absent[modality].read(start, stop) if modality in self.absent else None
        return Labels(list(range(matrix.shape[1])), matrix), absent

    def take(self, rows: np.ndarray) -> "RowTable":
        """A view of these rows, in this order."""

        def some(array: LazyRows | None) -> Any:
            return array and Selection(array, rows)

        def each(arrays: dict[str, LazyRows]) -> dict[str, LazyRows]:
            return {name: Selection(array, rows) for name, array in arrays.items()}

        encodings = {
            key: Encoding.model_construct(**{name: some(array) for name, array in encoding})
            for key, encoding in self.encodings.items()
        }
        return RowTable(
            ids=some(self.ids),
            labels=some(self.labels),
            classes=self.classes,
            columns=each(self.columns),
            groups=some(self.groups),
            item_keys=each(self.item_keys),
            metadata=[column.take(rows) for column in self.metadata],
            absent=each(self.absent),
            features=each(self.features),
            encodings=encodings,
            splits=some(self.splits_or_own()),
            origins=some(self.origins_or_own()),
        )

    def write(self, files: Files, path: str) -> "RowTable":
        """Store all but the features and encodings, as arrays whose names start with ``path``."""
        dimension = row_dimension(path)

        def copy(name: str, array: LazyRows | None) -> Any:
            if array is None:
                return None
            may_be_long = name.endswith((".preview", ".values"))
            chunk_rows = CHUNK_ROWS if may_be_long else SHORT_CELLS_IN_A_CHUNK
            step = COPIED_CHUNKS * chunk_rows
            blocks = (array[start : start + step] for start in range(0, len(self), step))
            return write_rows(files, f"{path}.{name}", blocks, chunk_rows, dimension)

        def copy_each(arrays: dict[str, LazyRows], ending: str = "") -> dict[str, LazyRows]:
            copies = at_once(lambda name: copy(name + ending, arrays[name]), arrays)
            return dict(zip(arrays, copies, strict=True))

        def copy_column(number: int) -> MetadataColumn | None:
            name, column = f"metadata-{number}", self.metadata[number]
            if isinstance(column, MetadataColumn):
                values = copy(f"{name}.values", column.values)
                missing = copy(f"{name}.missing", column.missing)
                return column.model_copy(update={"values": values, "missing": missing})
            cells = pa.chunked_array([column.read()])
            if cells.null_count == len(self):
                return None
            rows = np.arange(len(self))
            return write_column(files, f"{path}.{name}", column.name, cells, rows, dimension)

        def copy_metadata() -> list[MetadataColumn]:
            return list(filter(None, at_once(copy_column, range(len(self.metadata)))))

        copying: dict[str, Callable[[], Any]] = {
            "ids": partial(copy, "ids", self.ids),
            "labels": partial(copy, "labels", self.labels),
            "columns": partial(copy_each, self.columns),
            "groups": partial(copy, "row-groups", self.groups),
            "item_keys": partial(copy_each, self.item_keys, ".items"),
            "metadata": copy_metadata,
            "absent": partial(copy_each, self.absent, ".absent"),
            "splits": partial(copy, "splits", self.splits),
            "origins": partial(copy, "origins", self.origins),
        }
        copies = together(*copying.values())
        return RowTable(classes=self.classes, **dict(zip(copying, copies, strict=True)))


def row_dimension(path: str) -> str:
    """The name that the rows of a table's arrays have in xarray, such as "train.row"."""
    return f"{path.rpartition('/')[2]}.row"


Part = TypeVar("Part", bound=RowTable)


class Concatenation(RowTable, Generic[Part]):
    """Tables end to end, as ``concat`` gives them."""

    parts: list[Any]
    #: The first row of each part, and then the number of all rows.
    starts: InstanceOf[np.ndarray]

    def spans(self) -> Iterator[tuple[Part, slice]]:
        for place, part in enumerate(self.parts):
            yield part, slice(*self.starts[place : place + 2].tolist())

    def places(self, rows: np.ndarray) -> np.ndarray:
        """The position of each row's part."""
        return np.searchsorted(self.starts, rows, side="right") - 1


def concat(parts: Sequence[Part]) -> Concatenation[Part]:
    """A view of tables end to end.

    It has the features that all of them have. Any other column that only some have reads as empty
    in the others, and a row without a group is one by itself.
    """
    starts = np.cumsum([0, *map(len, parts)])
    modalities = _union([part.modalities for part in parts])
    features = [m for m in modalities if all(m in part.features for part in parts)]
    if any(part.features for part in parts):
        modalities = features
    with_gaps = [
        m for m in modalities if any(m in p.absent or m not in p.modalities for p in parts)
    ]
    keys = {m: _if_all([part.item_keys_or_own(m) for part in parts]) for m in modalities}
    classes, labels = _joined_labels(parts)
    has_groups = any(part.groups is not None for part in parts)
    return Concatenation(
        parts=list(parts),
        starts=starts,
        ids=_joined([part.ids for part in parts]),
        labels=labels,
        classes=classes,
        columns={
            name: _joined([part.column_or_empty(name) for part in parts])
            for name in _union([list(part.columns) for part in parts])
        },
        groups=_joined([part.groups_or_ids() for part in parts]) if has_groups else None,
        item_keys={modality: joined for modality, joined in keys.items() if joined},
        metadata=list(_joined_metadata(parts, starts)),
        absent={m: _joined([part.absent_or_filled(m) for part in parts]) for m in with_gaps},
        features={m: _joined([part.features[m] for part in parts]) for m in features},
        encodings={
            key: _joined_encoding(parts, key)
            for key in _union([list(part.encodings) for part in parts])
        },
        splits=_if_all([part.splits_or_own() for part in parts]),
        origins=_if_all([part.origins_or_own() for part in parts]),
    )


def _union(names: Sequence[Sequence[str]]) -> list[str]:
    return list(dict.fromkeys(name for some in names for name in some))


def _joined(arrays: Sequence[LazyRows]) -> LazyRows:
    return Joined(tuple(arrays)) if arrays else Filled((0,), "")


def _if_all(arrays: Sequence[LazyRows | None]) -> LazyRows | None:
    given = [array for array in arrays if array is not None]
    return _joined(given) if len(given) == len(arrays) else None


def _joined_metadata(parts: Sequence[RowTable], starts: np.ndarray) -> Iterator[JoinedColumn]:
    by_name = [{column.name: column for column in part.metadata} for part in parts]
    for name in _union([list(columns) for columns in by_name]):
        yield JoinedColumn(name, [columns.get(name) for columns in by_name], starts)


def _joined_encoding(parts: Sequence[RowTable], key: str) -> Encoding:
    arrays: dict[str, Any] = {}
    for name in Encoding.model_fields:
        stored = [getattr(part.encodings.get(key), name, None) for part in parts]
        if example := next(filter(None, stored), None):
            zero = np.uint8(0) if name == "flags" else 0.0
            zeros = [Filled((len(part), *example.shape[1:]), zero) for part in parts]
            arrays[name] = _joined([one or other for one, other in zip(stored, zeros, strict=True)])
    return Encoding.model_construct(**arrays)


def _joined_labels(parts: Sequence[RowTable]) -> tuple[list[Any], LazyRows]:
    if all(part.classes == parts[0].classes for part in parts):
        return parts[0].classes if parts else [], _joined([part.labels for part in parts])
    classes = label_sets.align([Labels.none(0).under(part.classes) for part in parts])[0].classes
    return classes, _joined([_Relabelled(part.labels, part.classes, classes) for part in parts])


@dataclass(frozen=True, eq=False)
class _Relabelled(LazyRows):
    """A matrix of labels, with its columns moved from one list of classes to another."""

    labels: LazyRows
    old: list[Any]
    new: list[Any]

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (len(self.labels), len(self.new))

    def read(self, start: int = 0, stop: int | None = None) -> sparse.csr_array:
        return Labels(self.old, self.labels.read(start, stop)).under(self.new).matrix
