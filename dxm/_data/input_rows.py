"""Rows on their way into a data set. Once stored, they are a ``RowTable``.

Features are never held: each modality has a reader, which gives blocks of the rows asked for.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxm._data import labels as label_sets
from dxm._data import metadata, texts
from dxm._data.labels import Labels
from dxm._data.matrices import Matrix
from dxm._data.row_numbers import is_every_row
from dxm._data.texts import LazyTexts, Texts

#: From rising row numbers to the blocks of those rows.
RowReader: TypeAlias = Callable[[np.ndarray], Iterable[Matrix]]
#: A source's rows by split. The rows under None have no split, or state it one by one.
Parts: TypeAlias = dict[str | None, "InputRows"]
#: A pass over one modality: a function, and what gives it the blocks each time that it asks.
Pass: TypeAlias = tuple[Callable[..., Any], Callable[[], Iterable[Matrix]]]
#: Makes some passes, and gives their results.
PassMaker: TypeAlias = Callable[[list[Pass]], list[Any]]


class RemoteBlocks(NamedTuple):
    """Stands among a reader's blocks for some that only a worker may read."""

    read: Callable[[], Iterable[Matrix]]


def passes_here(passes: list[Pass]) -> list[Any]:
    return [function(read) for function, read in passes]


@dataclass
class InputRows:
    """Paired rows. Every column that is given has one entry for each."""

    features: dict[str, RowReader]
    labels: Labels
    #: Without them, a row goes by its position.
    ids: Texts | None = None
    #: "train", "val", "test" or "gallery", where a column or a list gives them.
    splits: Texts | None = None
    #: The name of each row's group.
    groups: Texts | None = None
    #: Strings about each row, such as "image.preview" and "image.digest".
    columns: dict[str, RowReader] = field(default_factory=dict)
    metadata: pa.Table | None = None
    #: Which rows of ``metadata`` these are, if not all. Its columns are typed by the whole table.
    metadata_rows: np.ndarray | None = None
    #: For each modality that has gaps, True where a row lacks it. Its reader gives them as empty.
    absent: dict[str, np.ndarray] = field(default_factory=dict)
    #: After ``concat``, True where a row's part doesn't have the modality, and can't be read.
    unreadable: dict[str, np.ndarray] = field(default_factory=dict)
    #: By modality, what is yet to be encoded: each row's text, or its image's address.
    items: dict[str, np.ndarray] = field(default_factory=dict)
    #: Where each raw row is listed, as the start of a message.
    places: Texts | None = None
    #: By role, the variable that it was read from.
    sources: dict[str, str] = field(default_factory=dict)
    #: How many of the source's rows were left out on the way, since nothing names them.
    dropped: int = 0

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def modalities(self) -> list[str]:
        """Those that can be read for all of the rows."""
        return [name for name in self.features if name not in self.unreadable]

    def blocks(self, modality: str) -> Iterator[Matrix]:
        yield from self.features[modality](np.arange(len(self)))

    def lacking(self, modality: str) -> np.ndarray:
        return self.absent.get(modality, np.zeros(len(self), bool))

    def rows_with_features(self) -> np.ndarray:
        """The numbers of the rows that have one modality or more."""
        bare = [self.lacking(name) | self.unreadable.get(name, False) for name in self.features]
        return np.flatnonzero(~np.all(bare, axis=0))

    def ids_or_positions(self, prefix: str = "") -> Texts:
        if self.ids is not None:
            return self.ids
        return LazyTexts(partial(texts.of_numbers, prefix=prefix), np.arange(len(self)))

    def unique_ids(self) -> Texts:
        """Splits may each count their ids from the start. Mixed, those get their split's name."""
        ids = self.ids_or_positions()
        if self.splits is None or not texts.has_repeats(ids):
            return ids
        splits = texts.as_texts(self.splits)
        if len(splits.unique()) == 1:
            return ids
        return pc.binary_join_element_wise(splits, texts.as_texts(ids), pa.scalar("/", splits.type))

    def own_metadata(self) -> pa.Table | None:
        if self.metadata is None or self.metadata_rows is None:
            return self.metadata
        return self.metadata.take(self.metadata_rows)

    def with_items_of(self, modalities: Iterable[str]) -> "InputRows":
        items = {name: self.items[name] for name in modalities}
        absent = {name: marks for name, marks in self.absent.items() if name in items}
        return replace(self, items=items, absent=absent)

    def take(self, rows: np.ndarray) -> "InputRows":
        """The rows with these rising numbers. No feature is read."""
        if is_every_row(rows, len(self)):
            return replace(self, ids=self.ids_or_positions())
        unreadable = {name: marks[rows] for name, marks in self.unreadable.items()}
        lost = {name for name, marks in unreadable.items() if marks.all()}
        features = {name: read for name, read in self.features.items() if name not in lost}
        return replace(
            self,
            features={name: partial(_some, read, rows) for name, read in features.items()},
            labels=self.labels[rows],
            ids=texts.take(self.ids_or_positions(), rows),
            splits=None if self.splits is None else texts.take(self.splits, rows),
            groups=None if self.groups is None else texts.take(self.groups, rows),
            columns={name: partial(_some, read, rows) for name, read in self.columns.items()},
            items={name: items[rows] for name, items in self.items.items()},
            places=None if self.places is None else texts.take(self.places, rows),
            metadata_rows=rows if self.metadata_rows is None else self.metadata_rows[rows],
            absent={name: marks[rows] for name, marks in self.absent.items() if name not in lost},
            unreadable={
                m: marks for m, marks in unreadable.items() if marks.any() and m not in lost
            },
        )


def _some(read: RowReader, chosen: np.ndarray, rows: np.ndarray) -> Iterable[Matrix]:
    return read(chosen if is_every_row(rows, len(chosen)) else chosen[rows])


def reader_of(blocks: Iterable[Matrix]) -> RowReader:
    """For blocks that hold all rows in order. An iterator of them can be read only once."""

    def read(rows: np.ndarray) -> Iterator[Matrix]:
        start = 0
        for block in blocks:
            stop = start + block.shape[0]
            first, last = np.searchsorted(rows, [start, stop])
            if last > first:
                yield block if last - first == stop - start else block[rows[first:last] - start]
            start = stop

    return read


def concat(parts: Parts) -> InputRows:
    """The parts end to end, with ids for all rows, and splits if the source states them."""
    pieces = list(parts.values())
    lengths = [len(part) for part in pieces]
    starts = np.cumsum([0, *lengths])
    # A data set lists its modalities in the order of the training split's.
    train_first = [parts[split] for split in sorted(parts, key=lambda split: split != "train")]
    modalities = dict.fromkeys(name for part in train_first for name in part.features)
    with_gaps = dict.fromkeys(name for part in pieces for name in part.absent)
    lacks = {name: [name not in part.features for part in pieces] for name in modalities}
    id_readers = [_id_reader(split, part) for split, part in parts.items()]

    def read(modality: str, rows: np.ndarray) -> Iterator[Matrix]:
        for number, places in _by_part(rows, starts):
            yield from pieces[number].features[modality](places)

    def ids_of(rows: np.ndarray) -> pa.Array:
        return pa.concat_arrays([id_readers[n](places) for n, places in _by_part(rows, starts)])

    return InputRows(
        features={name: partial(read, name) for name in modalities},
        labels=label_sets.join([part.labels for part in pieces]),
        ids=LazyTexts(ids_of, np.arange(starts[-1])),
        splits=_stated_splits(parts),
        groups=_stated_groups(parts),
        metadata=metadata.join([part.own_metadata() for part in pieces], lengths),
        absent={m: np.concatenate([part.lacking(m) for part in pieces]) for m in with_gaps},
        unreadable={m: np.repeat(marks, lengths) for m, marks in lacks.items() if any(marks)},
    )


def _by_part(rows: np.ndarray, starts: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The number of each part that has some of these rising rows, and their places in it."""
    for number, piece in enumerate(np.split(rows, np.searchsorted(rows, starts[1:-1]))):
        if len(piece):
            yield number, piece - starts[number] if number else piece


def _id_reader(split: str | None, part: InputRows) -> Callable[[np.ndarray], pa.Array]:
    """From rows to the source's ids, or else to their positions in it."""
    if part.ids is not None:
        return partial(pc.take, texts.as_texts(part.ids))
    return partial(texts.of_numbers, prefix=f"{split}-" if split else "")


def _stated_splits(parts: Parts) -> pa.Array | None:
    columns = []
    for name, part in parts.items():
        if name is None and part.splits is None:
            return None
        columns.append(pa.repeat(name, len(part)) if name else part.splits)
    return pa.concat_arrays([texts.as_texts(column) for column in columns])


def _stated_groups(parts: Parts) -> pa.Array | None:
    stated = [texts.as_texts(part.groups) for part in parts.values() if part.groups is not None]
    if not stated:
        return None
    columns = {}
    for name, part in parts.items():
        alone = texts.positions(len(part), f"{name}-")
        if part.groups is None and part.ids is not None:
            # An image_id is the id where each image has one row, and the group elsewhere.
            ids = texts.as_texts(part.ids)
            if not _counts_from_the_start(ids):
                alone = pc.if_else(pc.is_in(ids, pa.concat_arrays(stated)), ids, alone)
        columns[name] = alone if part.groups is None else texts.as_texts(part.groups)
    if len(columns) > 1 and all(_counts_from_the_start(names) for names in columns.values()):
        columns = {name: texts.prefixed(f"{name}-", names) for name, names in columns.items()}
    return pa.concat_arrays(list(columns.values()))


def _counts_from_the_start(names: pa.Array) -> bool:
    """Group 0 of one file is then not group 0 of the next."""
    distinct = names.unique()
    numbers = texts.positions(len(distinct) + 1)
    return any(pc.all(pc.is_in(distinct, run)).as_py() for run in (numbers[:-1], numbers[1:]))
