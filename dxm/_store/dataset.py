"""Reading a data set."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from dxm._data.groups import numbered
from dxm._data.labels import Labels
from dxm._data.metadata import as_native, kind_of
from dxm._data.parameters import COUNT, NONE
from dxm._data.split_protocol import SplitProtocol
from dxm._data.splitting import SplitOptions, split_by_count, split_by_queries, split_rows
from dxm._errors import InputError
from dxm._store.arrays import LazyRows
from dxm._store.documents import digest
from dxm._store.files import Location
from dxm._store.manifests import DatasetManifest
from dxm._store.resplitting import Links, joined, positions
from dxm._store.row_table import RowTable
from dxm._store.selections import WithAbsentRows
from dxm._store.store import Store, open_store

if TYPE_CHECKING:
    import pandas as pd


class Split:
    """The rows of one split.

    It has ``features`` (modality to lazy array), ``labels``, ``ids``, ``groups``, ``metadata``
    and ``absent``.
    """

    def __init__(self, name: str, classes: list[str], entry: RowTable) -> None:
        self._name = name
        self.features: dict[str, LazyRows] = dict(entry.features)
        for modality, marks in entry.absent.items():
            self.features[modality] = WithAbsentRows(entry.features[modality], marks)
        self._classes = classes
        self._entry = entry

    def __len__(self) -> int:
        return len(self._entry.ids)

    @cached_property
    def _labels(self) -> Labels:
        return Labels(self._classes, self._entry.labels.read())

    @cached_property
    def _groups(self) -> np.ndarray | None:
        return self._entry.group_numbers()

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

        table = self._entry.read_metadata()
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
        return Split(self._name, self._classes, self._entry.take(rows))

    def __repr__(self) -> str:
        return f"<split of {len(self)} samples: {', '.join(self.features)}>"


class Dataset(Mapping[str, Split]):
    """A mapping from ``train``, ``val``, ``test`` and ``gallery`` to the splits that exist."""

    def __init__(
        self,
        store: Store[DatasetManifest],
        selection: Mapping[str, np.ndarray] | None = None,
        links: Links | None = None,
    ) -> None:
        """A ``selection`` gives other splits, by their rows among the stored ones end to end.

        It comes with those rows' ``links``, so that no task need find them again.
        """
        manifest = store.manifest
        self._store = store
        self._selection = selection
        self._given_links = links
        self.classes: list[str] = manifest.classes
        self.modalities: list[str] = list(manifest.modalities)
        self.synthetic: bool = manifest.synthetic
        self._training: dict[str, tuple[Split, np.ndarray | None]] = {}

    @cached_property
    def _fingerprint(self) -> str:
        stored = self._store.manifest.fingerprint
        if not self._selection:
            return stored
        return digest([stored, {name: rows.tolist() for name, rows in self._selection.items()}])

    @cached_property
    def _splits(self) -> dict[str, Split]:
        stored = self._store.manifest.splits
        entries: Mapping[str, RowTable] = stored
        if self._selection:
            whole = joined(stored, np.unique(np.concatenate(list(self._selection.values()))))
            entries = {name: whole.take(rows) for name, rows in self._selection.items()}
        return {name: Split(name, self.classes, entry) for name, entry in entries.items()}

    def resplit(
        self,
        test_size: float = 0.25,
        seed: int = 0,
        *,
        train_per_class: int | None = None,
        queries: int | None = None,
        train: int | None = None,
    ) -> "Dataset":
        """All of the rows under a new stratified split, which parts no group. Nothing is copied.

        A row that stands in two splits counts once, and equal rows stay on one side. With
        ``train_per_class``, that many groups of each class are ``train``, and ``test_size`` plays
        no part. Nor does it with ``queries``: so many random rows are ``test``, all others are the
        ``gallery``, and ``train`` of those, by default all, are trained on.

        Examples
        --------
        >>> halves = digits.resplit(test_size=0.5, seed=1)
        >>> len(halves["train"]), len(halves["test"])
        (899, 898)
        """
        SplitOptions(test_size, seed)
        counts = {"train_per_class": train_per_class, "queries": queries, "train": train}
        for name, count in counts.items():
            (COUNT | NONE).check(name, count)
        if (train and not queries) or (queries and train_per_class):
            raise InputError("train goes with queries, and train_per_class with neither.")
        if queries:
            return self._with_splits(split_by_queries(self._all_units, queries, train, seed))
        labels, units = self._all_rows._labels, self._links.distinct_units
        if train_per_class:
            return self._with_splits(split_by_count(labels, train_per_class, seed, units))
        return self._with_splits(split_rows(labels, test_size, seed, units))

    def _with_splits(self, splits: Mapping[str, np.ndarray]) -> "Dataset":
        """From each split's places in ``_all_rows``."""
        selection = {name: self._links.distinct[rows] for name, rows in splits.items()}
        return Dataset(self._store, selection, self._links)

    def _units_of(self, *names: str) -> np.ndarray | None:
        """Of these splits' rows end to end. No other split is read."""
        if not self._selection:
            entries = {name: self[name]._entry for name in names}
            return Links.of(entries, self._store.manifest.independent_groups).units
        units = self._links.units
        return None if units is None else np.concatenate([units[self._selection[n]] for n in names])

    @cached_property
    def _links(self) -> Links:
        manifest = self._store.manifest
        return self._given_links or Links.of(manifest.splits, manifest.independent_groups)

    @cached_property
    def _all_rows(self) -> Split:
        """Each stored row once, with the modalities that all splits have."""
        distinct = self._links.distinct
        whole = joined(self._store.manifest.splits, distinct)
        return Split("all", self.classes, whole)._part(distinct)

    @property
    def _all_units(self) -> np.ndarray:
        """For each of ``_all_rows`` a number from 0, which those share that must not be parted."""
        units = self._links.distinct_units
        return np.arange(len(self._all_rows)) if units is None else numbered(units)

    def _protocol(self) -> SplitProtocol | None:
        """How these splits select from ``_all_rows``."""
        links = self._links
        places = np.searchsorted(links.distinct, links.originals)
        stored = self._selection or positions(self._store.manifest.splits)
        splits = {name: places[rows] for name, rows in stored.items()}
        return SplitProtocol.of(splits, self._all_rows._labels, links.distinct_units)

    def _to_learn_from(self, name: str) -> tuple[Split, np.ndarray | None]:
        """The rows of a split, or of ``"all"``, and the units that a fit must keep together."""
        if name not in self._training:
            self._training[name] = self._with_units(name)
        return self._training[name]

    def _with_units(self, name: str) -> tuple[Split, np.ndarray | None]:
        if name == "all":
            return self._all_rows, self._links.distinct_units
        if name != "train" or self._training_split == "train":
            return self[name], self._units_of(name)
        # A database may hold the queries too, and those are not learned from.
        gallery = self["gallery"]
        units = self._units_of("gallery", "test")
        if units is None:
            return gallery, None
        rows = np.flatnonzero(~np.isin(units[: len(gallery)], units[len(gallery) :]))
        if not len(rows):
            raise InputError(
                f"{self._store.files} has no split 'train', and each row of its gallery is also a "
                "query, so nothing is left to learn from. Make it again with --resplit."
            )
        return gallery._part(rows), units[rows]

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
        return Dataset, (self._store, self._selection, self._given_links)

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
