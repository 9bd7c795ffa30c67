"""Reading a data set."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from dxm._data.labels import Labels
from dxm._data.metadata import as_native, kind_of
from dxm._data.parameters import COUNT, NONE
from dxm._data.splitting import SplitOptions, split_by_count, split_rows
from dxm._errors import InputError
from dxm._store.arrays import LazyRows
from dxm._store.documents import digest
from dxm._store.files import Location
from dxm._store.manifests import DatasetManifest, SplitEntry
from dxm._store.resplitting import joined, selected
from dxm._store.row_facts import group_numbers, read_metadata
from dxm._store.selections import WithGaps
from dxm._store.store import Store, open_store

if TYPE_CHECKING:
    import pandas as pd


class Split:
    """The rows of one split.

    It has ``features`` (modality to lazy array), ``labels``, ``ids``, ``groups``, ``metadata``
    and ``absent``.
    """

    def __init__(self, name: str, classes: list[str], entry: SplitEntry) -> None:
        self._name = name
        self.features: dict[str, LazyRows] = dict(entry.features)
        for modality, marks in entry.absent.items():
            self.features[modality] = WithGaps(entry.features[modality], marks)
        self._classes = classes
        self._entry = entry

    def __len__(self) -> int:
        return len(self._entry.ids)

    @cached_property
    def _labels(self) -> Labels:
        return Labels(self._classes, self._entry.labels.read())

    @cached_property
    def _groups(self) -> np.ndarray | None:
        return group_numbers(self._entry.groups)

    @cached_property
    def labels(self) -> np.ndarray:
        """Class names where every row has one label, else a 0/1 matrix in the order of classes."""
        return self._labels.public()

    @cached_property
    def ids(self) -> np.ndarray:
        return self._entry.ids.read()

    @cached_property
    def groups(self) -> np.ndarray:
        """The name of each row's group. In data without groups, that is its id."""
        return self.ids if self._entry.groups is None else self._entry.groups.read()

    @cached_property
    def absent(self) -> dict[str, np.ndarray]:
        """By modality, True for each row that lacks it. Such a row's features are zeros."""
        stored = {modality: marks.read() for modality, marks in self._entry.absent.items()}
        return {m: stored.get(m, np.zeros(len(self), bool)) for m in self.features}

    @cached_property
    def metadata(self) -> "pd.DataFrame":
        """The source's other columns, with the ids as the index. Dates are timestamps."""
        import pandas as pd

        table = read_metadata(self._entry.metadata, slice(None))
        index = pd.Index(self.ids, name="id")
        if not table.num_columns:
            return pd.DataFrame(index=index)
        columns = [as_native(column, kind_of(column)) for column in table.columns]
        table = pa.table(columns, names=table.column_names)
        frame = table.to_pandas(integer_object_nulls=True, date_as_object=False)
        for field in table.schema:
            if pa.types.is_list(field.type):  # which Arrow would give as arrays
                frame[field.name] = pd.Series(table[field.name].to_pylist(), dtype=object)
        return frame.set_index(index)

    def _part(self, rows: np.ndarray) -> "Split":
        if np.array_equal(rows, np.arange(len(self))):
            return self
        return Split(self._name, self._classes, selected(self._entry, rows))

    def __repr__(self) -> str:
        return f"<split of {len(self)} samples: {', '.join(self.features)}>"


class Dataset(Mapping[str, Split]):
    """A mapping from ``train``, ``val``, ``test`` and ``gallery`` to the splits that exist."""

    def __init__(
        self, store: Store[DatasetManifest], selection: Mapping[str, np.ndarray] | None = None
    ) -> None:
        """A ``selection`` gives other splits, by their rows among the stored ones end to end."""
        manifest = store.manifest
        self._store = store
        self._selection = selection
        self.classes: list[str] = manifest.classes
        self.modalities: list[str] = list(manifest.modalities)
        self.synthetic: bool = manifest.synthetic
        entries = manifest.splits
        self._fingerprint = manifest.fingerprint
        if selection:
            whole = self._all_rows._entry
            entries = {name: selected(whole, rows) for name, rows in selection.items()}
            chosen = {name: rows.tolist() for name, rows in selection.items()}
            self._fingerprint = digest([manifest.fingerprint, chosen])
        self._splits = {name: Split(name, self.classes, entry) for name, entry in entries.items()}

    def resplit(
        self, test_size: float = 0.25, seed: int = 0, *, train_per_class: int | None = None
    ) -> "Dataset":
        """All of the rows under a new stratified split, which parts no group. Nothing is copied.

        With ``train_per_class``, that many groups of each class are ``train``, and ``test_size``
        plays no part.

        Examples
        --------
        >>> halves = digits.resplit(test_size=0.5, seed=1)
        >>> len(halves["train"]), len(halves["test"])
        (899, 898)
        """
        SplitOptions(test_size, seed)
        (COUNT | NONE).check("train_per_class", train_per_class)
        labels, groups = self._all_rows._labels, self._all_rows._groups
        if train_per_class:
            return Dataset(self._store, split_by_count(labels, train_per_class, seed, groups))
        return Dataset(self._store, split_rows(labels, test_size, seed, groups))

    @cached_property
    def _all_rows(self) -> Split:
        """The stored splits end to end, with the modalities that all of them have."""
        return Split("all", self.classes, joined(self._store.manifest.splits))

    @property
    def _training_split(self) -> str:
        """Benchmarks with only queries and a database learn from the database."""
        has_only_a_database = "train" not in self and "test" in self and "gallery" in self
        return "gallery" if has_only_a_database else "train"

    def __getitem__(self, name: str) -> Split:
        if name not in self._splits:
            raise _NoSuchSplitError(
                f"{self._store.files} has no split {name!r}. It has: {', '.join(self._splits)}."
            )
        return self._splits[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._splits)

    def __len__(self) -> int:
        return len(self._splits)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A task gets addresses, and none of what was read since."""
        return Dataset, (self._store, self._selection)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name} {len(split)}" for name, split in self.items())
        kind = "synthetic data set" if self.synthetic else "data set"
        return f"<{kind} {self._store.files}: {sizes}>"


class _NoSuchSplitError(InputError, KeyError):
    __str__ = InputError.__str__


def open_dataset(location: Location | Dataset) -> Dataset:
    """Open a data set at a path or URL. No features are read until they are used.

    Examples
    --------
    >>> import dxm
    >>> dxm.open_dataset("digits.zarr")["test"].features["upper"].shape
    (449, 32)
    """
    if isinstance(location, Dataset):
        return location
    return Dataset(open_store(location, DatasetManifest))
