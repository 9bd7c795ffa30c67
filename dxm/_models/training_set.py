"""The paired rows that a method is fitted on, and their blocks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dxm._data.labels import Labels, as_labels
from dxm._data.matrices import SPARSE_BELOW, Matrix, entries, row_digests, stack
from dxm._errors import InputError
from dxm._runtime.rows import Slice, as_rows, cut, ranges
from dxm._runtime.tasks import add_up, map_tasks
from dxm._store.arrays import CHUNK_ROWS
from dxm._store.dataset_writer import check_modality
from dxm._store.trees import record

PASS_BLOCKS = 32  # tasks in a pass over all rows, if they fit
PASS_VALUES = 1 << 23


@record("profile")
@dataclass(frozen=True)
class Profile:
    """What a modality's training values are like, however they were stored."""

    features: int
    sparse: bool
    non_negative: bool


@dataclass(frozen=True)
class TrainingSet:
    """All rows of some features, of which those marked ``used`` are trained on."""

    features: dict[str, Any]
    all_labels: Labels
    used: np.ndarray

    @classmethod
    def of(cls, features: Any, labels: Any) -> "TrainingSet":
        if not isinstance(features, Mapping) or not features:
            raise InputError(
                "features must map each modality to its rows, as in {'image': …, 'text': …}."
            )
        for name in features:
            check_modality(name)
        rows = {name: as_rows(values, name) for name, values in features.items()}
        sizes = {name: int(values.shape[0]) for name, values in rows.items()}
        n_rows = next(iter(sizes.values()))
        known = Labels.none(n_rows) if labels is None else as_labels(labels)
        if labels is not None:
            sizes["labels"] = len(known)
        if len(set(sizes.values())) > 1:
            listed = ", ".join(f"{name} has {size}" for name, size in sizes.items())
            raise InputError(f"Training rows come in pairs, but {listed}. Samples are rows.")
        return cls(rows, known, np.ones(n_rows, bool))

    def __len__(self) -> int:
        return int(self.used.sum())

    @property
    def labels(self) -> Labels:
        return self.all_labels[self.used]

    @property
    def widths(self) -> dict[str, int]:
        return {name: int(rows.shape[1]) for name, rows in self.features.items()}

    def where(self, mask: np.ndarray) -> "TrainingSet":
        """Only the rows that ``mask``, which covers all rows, marks."""
        return replace(self, used=self.used & mask)

    def only(self, positions: np.ndarray) -> "TrainingSet":
        """Only the rows at these positions among those in use."""
        mask = np.zeros(len(self.used), bool)
        mask[np.flatnonzero(self.used)[positions]] = True
        return self.where(mask)

    def sample(self, n_rows: int, seed: int) -> "TrainingSet":
        """At most ``n_rows`` of the rows, at random."""
        return self.only(np.random.default_rng(seed).permutation(len(self))[:n_rows])

    def blocks(self, *modalities: str, step: int | None = None) -> list[tuple[Any, ...]]:
        """A task for each block: its labels, then a slice of each modality (by default all)."""
        modalities = modalities or tuple(self.features)
        if step is None:
            fitting = PASS_VALUES // sum(self.widths[name] for name in modalities)
            wanted = max(len(self.used) // PASS_BLOCKS, CHUNK_ROWS)
            step = 1 << max(min(wanted, fitting), 1).bit_length() - 1
        tasks = []
        for start, stop in ranges(len(self.used), step):
            keep = np.flatnonzero(self.used[start:stop])
            if len(keep):
                slices = (cut(self.features[m], start, stop, m, keep) for m in modalities)
                tasks.append((self.all_labels[start + keep], *slices))
        return tasks

    def slices(self, *modalities: str) -> list[Slice]:
        """The blocks' slices in one list, for a single task that reads them all."""
        return [rows for _, *slices in self.blocks(*modalities) for rows in slices]

    def profiles(self) -> dict[str, Profile]:
        totals = add_up(map_tasks("survey", _survey, self.blocks(), quiet=True))
        profiles = {}
        for name, width in self.widths.items():
            filled, negative, contents = (
                totals[name][k] for k in ("filled", "negative", "contents")
            )
            if len(set(contents)) < 2:
                raise InputError(
                    f"Every training row of {name} is {'the same' if filled else 'zero'}."
                )
            is_sparse = bool(filled < SPARSE_BELOW * width * len(self))
            profiles[name] = Profile(width, is_sparse, not negative)
        return profiles


def read_by_modality(*slices: Slice) -> dict[str, Matrix]:
    names = dict.fromkeys(rows.name for rows in slices)
    return {name: stack([rows.read() for rows in slices if rows.name == name]) for name in names}


def _survey(labels: Labels, *slices: Slice) -> dict[str, dict[str, Any]]:
    return {
        name: {
            "filled": np.count_nonzero(entries(rows)),
            "negative": np.count_nonzero(entries(rows) < 0),
            "contents": np.unique(row_digests(rows))[:2].tolist(),  # two show that rows differ
        }
        for name, rows in read_by_modality(*slices).items()
    }
