"""What a reader makes of a source: paired rows, with all that is known about them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxm._data import labels as label_sets
from dxm._data import metadata, texts
from dxm._data.labels import Labels
from dxm._data.matrices import Matrix
from dxm._data.texts import LazyTexts, Texts
from dxm._io.label_values import check_class_count

#: From rising row numbers to the blocks of those rows' features. It may be called several times.
RowReader = Callable[[np.ndarray], Iterable[Matrix]]


@dataclass
class Rows:
    """Paired rows. Every field that is given has one entry for each."""

    features: dict[str, RowReader]
    labels: Labels
    ids: Texts | None = None
    #: "train", "val", "test" or "gallery", where a column or a list gives them.
    splits: Texts | None = None
    #: The name of each row's group. Without them, repeated rows are looked for.
    groups: Texts | None = None
    metadata: pa.Table | None = None
    #: What was taken for what.
    sources: dict[str, str] = field(default_factory=dict)
    #: For each modality that has gaps, the rows that lack it. Its reader gives them as empty.
    absent: dict[str, np.ndarray] = field(default_factory=dict)
    #: How many of the source's rows were left out on the way, since nothing names them.
    dropped: int = 0

    def __len__(self) -> int:
        return len(self.labels)

    def lacking(self, modality: str) -> np.ndarray:
        return self.absent.get(modality, np.zeros(len(self), bool))


class Collection:
    """A source's parts end to end. A part is one split, or under None all of the rows."""

    def __init__(self, parts: Mapping[str | None, Rows]) -> None:
        self._parts = list(parts.values())
        lengths = [len(part) for part in self._parts]
        self._starts = np.cumsum([0, *lengths])
        self.labels = label_sets.join([part.labels for part in self._parts])
        check_class_count(len(self.labels.classes), "The source")
        self.metadata = metadata.join([part.metadata for part in self._parts], lengths)
        self._ids = [_id_reader(name, part) for name, part in parts.items()]
        self.splits = _stated_splits(parts)
        self.groups = _stated_groups(parts)

    def __len__(self) -> int:
        return len(self.labels)

    def _pieces(self, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """The number of each part that has some of these rising rows, and their places in it."""
        pieces = np.split(rows, np.searchsorted(rows, self._starts[1:-1]))
        for number, piece in enumerate(pieces):
            if len(piece):
                yield number, piece - self._starts[number] if number else piece

    def _in_parts(self, rows: np.ndarray) -> Iterator[tuple[Rows, np.ndarray]]:
        return ((self._parts[number], piece) for number, piece in self._pieces(rows))

    def modalities(self, rows: np.ndarray) -> tuple[list[str], list[str]]:
        """Those that all of these rows have, and those that only some have."""
        parts = [part for part, _ in self._in_parts(rows)]
        names = dict.fromkeys(name for part in parts for name in part.features)
        shared = [name for name in names if all(name in part.features for part in parts)]
        return shared, [name for name in names if name not in shared]

    def absent(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """For each modality that has gaps, which of these rows lack it."""
        pieces = list(self._in_parts(rows))
        names = dict.fromkeys(name for part, _ in pieces for name in part.absent)
        return {
            name: np.concatenate([part.lacking(name)[piece] for part, piece in pieces])
            for name in names
        }

    def rows_with_features(self) -> np.ndarray:
        """Those that have one modality or more."""
        bare = [np.all(list(map(part.lacking, part.features)), axis=0) for part in self._parts]
        return np.flatnonzero(~np.concatenate(bare))

    def blocks(self, modality: str, rows: np.ndarray) -> Iterator[Matrix]:
        for part, piece in self._in_parts(rows):
            yield from part.features[modality](piece)

    def ids_of(self, rows: np.ndarray) -> pa.Array:
        return pa.concat_arrays([self._ids[number](piece) for number, piece in self._pieces(rows)])

    def unique_ids(self, rows: np.ndarray) -> Texts:
        """Splits may each count their ids from the start. Mixed, those get their split's name."""
        ids = LazyTexts(self.ids_of, rows)
        if self.splits is None or not texts.has_repeats(ids):
            return ids
        splits = self.splits.take(rows)
        if len(splits.unique()) == 1:
            return ids
        return pc.binary_join_element_wise(splits, texts.as_texts(ids), pa.scalar("/", splits.type))


def _id_reader(split: str | None, part: Rows) -> Callable[[np.ndarray], pa.Array]:
    """From rows to the source's ids, or else to their positions in it."""
    if part.ids is not None:
        return partial(pc.take, texts.as_texts(part.ids))
    return partial(texts.of_numbers, prefix=f"{split}-" if split else "")


def _stated_splits(parts: Mapping[str | None, Rows]) -> pa.Array | None:
    columns = []
    for name, part in parts.items():
        if name is None and part.splits is None:
            return None
        columns.append(pa.repeat(name, len(part)) if name else part.splits)
    return pa.concat_arrays([texts.as_texts(column) for column in columns])


def _stated_groups(parts: Mapping[str | None, Rows]) -> pa.Array | None:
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
