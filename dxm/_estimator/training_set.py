"""The paired rows that a method is fitted on, and their blocks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, TypeVar

import dask
import numpy as np
from scipy import sparse

from dxm._data.absent_rows import emptied, nan_rows
from dxm._data.groups import as_groups, numbered
from dxm._data.labels import Labels, as_labels
from dxm._data.matrices import SPARSE_BELOW, Matrix, dense, entries, row_digests, stack
from dxm._errors import InputError, users_code
from dxm._runtime.rows import Slice, as_rows, cut, ranges, stored_values
from dxm._runtime.tasks import map_tasks, reduce_tasks
from dxm._store.arrays import CHUNK_ROWS, LazyRows
from dxm._store.at_once import at_once
from dxm._store.dataset_writer import check_modality
from dxm._store.manifests import EncoderEntry
from dxm._store.selections import WithAbsentRows
from dxm._store.store import Folder
from dxm._store.trees import record
from dxm._user_code.portable import PickledByValue

T = TypeVar("T")
BlockFunction = Callable[[dict[str, np.ndarray], np.ndarray | None], T]

PASS_BLOCKS = 32  # tasks in a pass over all rows, if they fit
FEWEST_COMPLETE_ROWS = 2
FEWEST_HELD_OUT_GROUPS = 4
PASS_VALUES = 1 << 23
SLICES_AT_ONCE = 4  # a sample's slices are each read whole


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
    #: A number for each row's group, or None if every row stands alone.
    all_groups: np.ndarray | None = None
    #: By modality, the rows that lack it. They are stored as empty rows.
    absent: Mapping[str, np.ndarray] = field(default_factory=dict)
    #: How many rows were set aside, since the method needs every modality.
    n_incomplete: int = 0
    #: Where a fit may keep blocks that all workers see.
    workspace: Folder | None = None
    #: Each row's id, if it has one. Only a message reads them, so the array may be lazy.
    ids: Any = None
    #: By modality, the columns whose values drown the others.
    stray_columns: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, features: Any, labels: Any, groups: Any = None) -> "TrainingSet":
        if not isinstance(features, Mapping) or not features:
            raise InputError(
                "features must map each modality to its rows, as in {'image': …, 'text': …}."
            )
        for name in features:
            check_modality(name)
        parts = {name: separated(values) for name, values in features.items()}
        rows = {name: as_rows(values, name) for name, (values, _) in parts.items()}
        absent = {name: marks for name, (_, marks) in parts.items() if marks is not None}
        sizes = {name: int(values.shape[0]) for name, values in rows.items()}
        n_rows = next(iter(sizes.values()))
        known = Labels.none(n_rows) if labels is None else as_labels(labels)
        if labels is not None:
            sizes["labels"] = len(known)
        if len(set(sizes.values())) > 1:
            listed = ", ".join(f"{name} has {size}" for name, size in sizes.items())
            raise InputError(f"Training rows come in pairs, but {listed}. Samples are rows.")
        numbers = None if groups is None else as_groups(groups, n_rows)
        if numbers is not None and len(np.unique(numbers)) == n_rows:
            numbers = None
        used = np.ones(n_rows, bool)
        if len(absent) == len(rows):
            used = ~np.logical_and.reduce(list(absent.values()))
        return cls(rows, known, used, numbers, absent)

    def __len__(self) -> int:
        return int(self.used.sum())

    @property
    def labels(self) -> Labels:
        return self.all_labels[self.used]

    @property
    def groups(self) -> np.ndarray:
        if self.all_groups is None:
            return np.arange(len(self))
        return numbered(self.all_groups[self.used])

    @property
    def widths(self) -> dict[str, int]:
        return {name: int(rows.shape[1]) for name, rows in self.features.items()}

    @property
    def row_values(self) -> dict[str, float]:
        """By modality, how many values hold a row: all, or the non-zeros of a sparse layout."""
        return {name: stored_values(rows) / len(self.used) for name, rows in self.features.items()}

    def where(self, mask: np.ndarray) -> "TrainingSet":
        """Only the rows that ``mask``, which covers all rows, marks."""
        return replace(self, used=self.used & mask)

    def having(self, modality: str) -> "TrainingSet":
        """One modality alone, with the rows that have it."""
        alone = replace(self, features={modality: self.features[modality]})
        return alone.complete()

    def complete(self) -> "TrainingSet":
        """The rows that have every modality."""
        lacking = [rows for modality, rows in self.absent.items() if modality in self.features]
        return self.where(~np.any(lacking, axis=0)) if lacking else self

    def complete_for(self, method: str) -> "TrainingSet":
        """The complete rows, for a method that can use no others, with a count of the rest."""
        complete = self.complete()
        if len(complete) == len(self):
            return self
        require_complete_rows(method, len(complete), len(self))
        return replace(complete, n_incomplete=len(self) - len(complete))

    def labelled(self) -> "TrainingSet":
        return self.where(self.all_labels.counts > 0)

    def with_labels(self, labels: Labels | None) -> "TrainingSet":
        """With other labels for all rows, or with none."""
        return replace(self, all_labels=labels or Labels.none(len(self.used)))

    def among(self, wider: "TrainingSet") -> np.ndarray:
        """The positions of these rows in a set that includes them."""
        return np.flatnonzero(self.used[wider.used])

    def only(self, positions: np.ndarray) -> "TrainingSet":
        """Only the rows at these positions among those in use."""
        mask = np.zeros(len(self.used), bool)
        mask[np.flatnonzero(self.used)[positions]] = True
        return self.where(mask)

    def sample(self, n_rows: int, seed: int) -> "TrainingSet":
        """At most ``n_rows`` of the rows, at random."""
        return self.only(np.random.default_rng(seed).permutation(len(self))[:n_rows])

    def held_out(self, n_rows: int, seed: int) -> "TrainingSet":
        """Whole groups at random, as long as they hold fewer than ``n_rows`` rows."""
        groups = self.groups
        sizes = np.bincount(groups)
        order = np.random.default_rng(seed).permutation(len(sizes))
        rows_before = np.cumsum(sizes[order]) - sizes[order]
        n_groups = max(np.count_nonzero(rows_before < n_rows), FEWEST_HELD_OUT_GROUPS)
        chosen = self.only(np.flatnonzero(np.isin(groups, order[:n_groups])))
        return chosen.sample(2 * n_rows, seed)  # which thins out only groups of thousands

    def blocks(self, *modalities: str, step: int | None = None) -> list[tuple[Any, ...]]:
        """A task for each block: its labels, then a slice of each modality (by default all)."""
        modalities = modalities or tuple(self.features)
        step = step or self._block_rows(*modalities)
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

    def slices_at(self, modality: str, rows: np.ndarray) -> list[Slice]:
        """Slices that hold these ascending rows of all, and read no more than they must."""
        step = self._block_rows(modality)
        runs = np.split(rows, np.flatnonzero(np.diff(rows // step)) + 1)
        features = self.features[modality]
        return [
            cut(features, int(run[0]), int(run[-1]) + 1, modality, run - run[0]) for run in runs
        ]

    def _block_rows(self, *modalities: str) -> int:
        fitting = PASS_VALUES // sum(self.widths[name] for name in modalities)
        wanted = max(len(self.used) // PASS_BLOCKS, CHUNK_ROWS)
        most = max(min(wanted, fitting), 1)
        return 1 << (most.bit_length() - 1)  # a power of two, so that blocks meet chunks

    def map_blocks(self, function: BlockFunction[T]) -> Iterator[T]:
        """Yield ``function(features, labels)`` for each block of rows, computed on the workers.

        ``features`` maps each modality to dense rows. ``labels`` is a 0/1 matrix with a column for
        each class, or None if there are no classes. Results come in the order of the rows.
        """
        shared = (PickledByValue(function),)
        return map_tasks("fit", _apply, self.blocks(), shared=shared, small_results=False)

    def profiles(self) -> dict[str, Profile]:
        if len(self.complete()) < len(self):
            return {name: self.having(name).profiles()[name] for name in self.features}
        totals = reduce_tasks("survey", _survey, self.blocks(), small_results=True, quiet=True)
        profiles = {}
        for name, width in self.widths.items():
            filled = totals[name]["filled"]
            if len(set(totals[name]["contents"])) < 2:
                fault = "the same" if filled else "zero"
                raise InputError(f"Every training row of {name} is {fault}.")
            is_sparse = bool(filled < SPARSE_BELOW * width * len(self))
            profiles[name] = Profile(width, is_sparse, not totals[name]["negative"])
        return profiles


@dataclass(frozen=True)
class HeldEncoder:
    """The encoder that made a modality's features, kept so that a saved model takes raw input."""

    entry: EncoderEntry
    state: Any


@dataclass(frozen=True)
class FittedOn:
    """What a fitted method remembers of its training set."""

    widths: dict[str, int]
    classes: list[str]
    samples: int
    #: A few rows of each modality, to try a user's method on.
    first_rows: dict[str, np.ndarray] = field(default_factory=dict)
    encoders: dict[str, HeldEncoder] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def separated(rows: Any) -> tuple[Any, np.ndarray | None]:
    """A modality's rows with the absent ones empty, and which those are, if any.

    Only floats in memory can be NaN throughout. Anything else is checked where it is read.
    """
    if isinstance(rows, WithAbsentRows):
        absent = rows.absent.read()
        return rows.source, absent if absent.any() else None
    if isinstance(rows, LazyRows) or dask.is_dask_collection(rows) or hasattr(rows, "chunks"):
        return rows, None
    try:
        matrix = rows if sparse.issparse(rows) else np.asarray(rows)
    except (TypeError, ValueError, RuntimeError):
        return rows, None
    is_matrix = matrix.ndim == 2 and matrix.shape[1] > 0
    if is_matrix and matrix.dtype.kind == "f" and (absent := nan_rows(matrix)).any():
        return emptied(matrix, absent), absent
    return rows, None


def require_complete_rows(method: str, n_complete: int, n_rows: int) -> None:
    if n_complete < FEWEST_COMPLETE_ROWS:
        raise InputError(
            f"{method} learns only from rows that have every modality, and {n_complete} of the "
            f"{n_rows} training rows do. ksrsm, srsm and sm learn from the others too."
        )


def read_by_modality(*slices: Slice) -> dict[str, Matrix]:
    names = dict.fromkeys(rows.name for rows in slices)
    parts = list(zip(slices, at_once(Slice.read, slices, SLICES_AT_ONCE), strict=True))
    return {name: stack([rows for one, rows in parts if one.name == name]) for name in names}


def map_by_modality(
    stage: str,
    function: Callable[..., T],
    tasks: Mapping[str, Sequence[tuple[Any, ...]]],
    shared: tuple[Any, ...] = (),
) -> dict[str, list[T]]:
    """Each modality's results. All modalities' tasks are under way together."""
    all_tasks = [task for own in tasks.values() for task in own]
    results = iter(list(map_tasks(stage, function, all_tasks, shared=shared, quiet=True)))
    return {modality: list(islice(results, len(own))) for modality, own in tasks.items()}


def _apply(function: PickledByValue[BlockFunction[T]], labels: Labels, *slices: Slice) -> T:
    features = {part.name: np.array(dense(part.read())) for part in slices}
    marks = labels.matrix.toarray().astype(np.uint8) if labels.classes else None
    with users_code("a function for each block"):
        return function.load()(features, marks)


def _survey(labels: Labels, *slices: Slice) -> dict[str, dict[str, Any]]:
    return {
        name: {
            "filled": np.count_nonzero(entries(rows)),
            "negative": np.count_nonzero(entries(rows) < 0),
            "contents": _two_contents(rows),
        }
        for name, rows in read_by_modality(*slices).items()
    }


def _two_contents(rows: Matrix) -> list[bytes]:
    """Digests of two rows that differ, if any do. Mostly the first few rows have them."""
    digests = np.unique(row_digests(rows[:8]))
    if len(digests) < 2:
        digests = np.unique(row_digests(rows))
    return list(digests[:2].tolist())
