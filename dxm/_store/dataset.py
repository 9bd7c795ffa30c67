"""Reading a data set."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from dxm._data.labels import Labels
from dxm._errors import InputError
from dxm._store.arrays import LazyRows
from dxm._store.files import Location
from dxm._store.manifests import DatasetManifest, SplitEntry
from dxm._store.store import Store, open_store

SPLITS = ("train", "test", "gallery")


class Split:
    """The rows of one split: ``features`` (modality to lazy array), ``labels`` and ``ids``."""

    def __init__(self, classes: list[str], entry: SplitEntry) -> None:
        self.features: dict[str, LazyRows] = dict(entry.features)
        self._classes, self._entry = classes, entry

    def __len__(self) -> int:
        return len(self._entry.ids)

    @cached_property
    def _labels(self) -> Labels:
        return Labels(self._classes, self._entry.labels.read())

    @cached_property
    def labels(self) -> np.ndarray:
        """Class names where every row has one label, else a 0/1 matrix in the order of classes."""
        return self._labels.public()

    @cached_property
    def ids(self) -> np.ndarray:
        return self._entry.ids.read()

    def __repr__(self) -> str:
        return f"<split of {len(self)} samples: {', '.join(self.features)}>"


class Dataset(Mapping[str, Split]):
    """A mapping from ``train``, ``test`` and ``gallery`` to the splits that exist."""

    def __init__(self, store: Store[DatasetManifest]) -> None:
        self._store = store
        self.classes: list[str] = store.manifest.classes
        self.modalities: list[str] = list(store.manifest.modalities)
        self.synthetic: bool = store.manifest.synthetic
        entries = store.manifest.splits
        self._splits = {name: Split(self.classes, entry) for name, entry in entries.items()}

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

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name} {len(split)}" for name, split in self.items())
        return f"<{'synthetic ' * self.synthetic}data set {self._store.files}: {sizes}>"


class _NoSuchSplitError(InputError, KeyError):
    __str__ = InputError.__str__


def open_dataset(location: Location | Dataset) -> Dataset:
    """Open a data set at a path or URL. No features are read until they are used."""
    return (
        location
        if isinstance(location, Dataset)
        else Dataset(open_store(location, DatasetManifest))
    )
