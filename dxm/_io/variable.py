"""One array in a user's file, read a block at a time."""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from dxm._data.absent_rows import emptied, nan_rows
from dxm._data.matrices import Matrix, as_features, dense
from dxm._errors import InputError, JobError
from dxm._io.formats import limits
from dxm._io.lazy_arrays import LazyArray, Runner
from dxm._runtime.faults import raise_if_of_the_machine
from dxm._store.arrays import rows_per_chunk
from dxm._store.store import temporary_directory


@dataclass
class ReadOptions:
    """How to read text, and the open files and spools that variables need until the end."""

    encoding: str = "utf-8-sig"
    decimal: str | None = None
    #: Whether the file that is being read may be expected to hold all of the modalities.
    is_whole_source: bool = False
    #: Whether it is a table of metadata, whose numbers are no features.
    describes_rows: bool = False
    resources: ExitStack = field(default_factory=ExitStack)
    _folder: str | None = None

    def spool(self) -> Path:
        """A new temporary folder."""
        self._folder = self._folder or self.resources.enter_context(temporary_directory())
        return Path(mkdtemp(dir=self._folder))


def require_path(path: Path) -> None:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")


@contextmanager
def explained(file: object, form: str) -> Iterator[None]:
    """Parsers fail on damaged files in every way there is; each becomes one message."""
    try:
        yield
    except (InputError, JobError):
        raise
    except Exception as error:
        raise_if_of_the_machine(error, file)
        cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        raise InputError(
            f"{file} can't be read as {form}: {cause}. It may be damaged; save or fetch it again."
        ) from None


TASK_VALUES = 1 << 25
#: Of a file's large chunks, so many values are read at once. Dask's usual chunk has as many.
CHUNK_VALUES = 1 << 25


@dataclass(frozen=True, eq=False)
class Variable:
    """``values`` is any array that can be sliced: in memory, mapped, HDF5 or Zarr."""

    file: str
    name: str  # empty for a file's only, unnamed array
    values: Any
    flipped: bool = False  # its rows are the columns of ``values``
    cell: str | None = None  # the cell array that it is part of
    columns: list[str] | None = None  # a table's header
    ids: pa.Array | None = None  # a table's id column
    heading: str | None = None  # a column's own name, where ``name`` is its role
    tabular: bool = False
    unusable: str | None = None  # why it can't be read
    metadata: pa.Table | None = None  # a table's other columns, on each of its variables
    folders: tuple[str, ...] = ()  # between the source and its file
    is_sharded: bool = False
    first_index: int | None = None  # of a LIBSVM file, whose last columns may be unseen
    skipped_rows: tuple[int, ...] = ()  # where a table of nothing but features had empty rows

    def __str__(self) -> str:
        return f"{self.file}:{self.name}" if self.name else self.file

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape[::-1] if self.flipped else self.values.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def n_held(self) -> int:
        """How many values its file holds."""
        if sparse.issparse(self.values):
            return int(self.values.nnz)
        return self.size if self.values.dtype.itemsize else 0

    @property
    def n_rows(self) -> int:
        """A vector may lie either way."""
        return self.size if self.is_vector and not self.is_oriented else self.shape[0]

    @property
    def is_matrix(self) -> bool:
        return self.is_numeric and len(self.shape) == 2 and not self.is_vector

    @property
    def is_numeric(self) -> bool:
        return self.unusable is None and self.values.dtype.kind in "biuf"

    @property
    def is_vector(self) -> bool:
        return len(self.shape) < 2 or (len(self.shape) == 2 and 1 in self.shape)

    @property
    def is_oriented(self) -> bool:
        """Whether the file itself shows that samples are rows."""
        return self.columns is not None or self.ids is not None

    @property
    def chunk_rows(self) -> int:
        """How many rows are best read together, since HDF5 and Zarr decode only whole chunks."""
        chunks = getattr(self.values, "chunks", None) or (1,)
        fitting = CHUNK_VALUES // max(math.prod(self.shape[1:]), 1)
        return max(min(chunks[-1 if self.flipped else 0], fitting), 1)

    @property
    def runner(self) -> Runner | None:
        return self.values.runner if isinstance(self.values, LazyArray) else None

    def bare(self) -> "Variable":
        """Without its ids and metadata, which a task has no use for."""
        return replace(self, ids=None, metadata=None)

    def transposed(self) -> "Variable":
        return replace(self, flipped=not self.flipped)

    def by_rows(self) -> "Variable":
        """A sparse matrix as CSR, whose rows are taken without a copy of the whole."""
        if not sparse.issparse(self.values):
            return self
        values = sparse.csr_array(self.values.T if self.flipped else self.values)
        return replace(self, values=values, flipped=False)

    def picked(self, places: np.ndarray, first_column: int = 0, gap: float = 0) -> "Variable":
        """Row i is this one's row ``places[i]`` from a column on, or ``gap`` where that is -1."""
        values = _Picked(self.bare(), places, first_column, gap)
        return replace(self, values=values, flipped=False)

    def spread(self, is_held: np.ndarray, gap: float = 0) -> "Variable":
        """Its rows, in order, where ``is_held`` is true, and ``gap`` in the other rows."""
        return self.picked(np.where(is_held, np.cumsum(is_held) - 1, -1), gap=gap)

    def check_usable(self) -> None:
        if self.unusable:
            raise InputError(f"{self} {self.unusable}.")
        if problem := limits.beyond_limits(self.shape, sparse.issparse(self.values)):
            raise InputError(f"{self} {problem}.")
        # No matrix has so many features, so these are rows. Few of them may have a label.
        if limits.exceeds_expansion_ratio(
            max(self.shape, default=0), 10 * self.n_held, limits.MOST_FEATURES
        ):
            raise self.hollow()

    def hollow(self) -> InputError:
        return InputError(f"{self} {limits.hollow(self.shape, self.n_held)}.")

    def whole(self) -> np.ndarray:
        self.check_usable()
        n_bytes = self.size * self.values.dtype.itemsize
        limits.require_memory(n_bytes, self, "Leave it out with --ignore")
        if limits.exceeds_expansion_ratio(self.size, self.n_held):
            raise self.hollow()
        with explained(self, "an array"):
            is_sparse = sparse.issparse(self.values)
            values = dense(self.values) if is_sparse else np.asarray(self.values[...])
        return values.T if self.flipped else values

    def take(self, rows: np.ndarray) -> Matrix:
        """A few rows as they are stored."""
        self.check_usable()
        longest = max(4 * rows_per_chunk(math.prod(self.shape[1:])), self.chunk_rows)
        stored = self.by_rows()
        with explained(self, "an array"):
            return _take(stored.values, rows, stored.flipped and len(self.shape) > 1, longest)

    def head(self, n_rows: int = 100) -> np.ndarray:
        self.check_usable()
        n_rows = min(n_rows, self.shape[0], rows_per_chunk(math.prod(self.shape[1:])))
        return dense(self.take(np.arange(n_rows)))

    def nan_rows(self, rows: np.ndarray | None = None) -> np.ndarray:
        """Which of these rows, by default all, are NaN throughout."""
        rows = np.arange(self.shape[0]) if rows is None else rows
        if self.values.dtype.kind != "f" or not len(rows):
            return np.zeros(len(rows), bool)
        return self._marks(nan_rows, rows)

    def empty_rows(self) -> np.ndarray:
        """Which rows are zero or NaN throughout."""
        if len(self.shape) == 1:
            return np.nan_to_num(self.whole()) == 0
        return self._marks(_empty_rows, np.arange(self.shape[0]))

    def _marks(self, test: Callable[[Matrix], np.ndarray], rows: np.ndarray) -> np.ndarray:
        if not self.runner:
            return self._marks_here(test, rows)
        parts = np.array_split(rows, min(len(rows) * self.shape[1] // TASK_VALUES + 1, len(rows)))
        tasks: list[tuple[Any, ...]] = [(test, part) for part in parts]
        return np.concatenate(list(self.runner(self.bare()._marks_here, tasks)))

    def _marks_here(self, test: Callable[[Matrix], np.ndarray], rows: np.ndarray) -> np.ndarray:
        return np.concatenate([test(block) for _, block in self._unchecked(rows)])

    def blocks(self, rows: np.ndarray, absent: np.ndarray | None = None) -> Iterator[Matrix]:
        """These rows, in this order, as checked features. Those of them marked are empty."""
        for span, block in self._unchecked(rows):
            values = block if absent is None else emptied(block, absent[span])
            yield as_features(values, str(self), rows[span])

    def _unchecked(self, rows: np.ndarray) -> Iterator[tuple[slice, Matrix]]:
        self.check_usable()
        if self.shape[1] > limits.MOST_FEATURES:
            raise InputError(
                f"{self} has {self.shape[1]:,} features; dxm reads up to {limits.MOST_FEATURES:,}."
            )
        variable = self.by_rows()
        exact = np.float32 if np.can_cast(self.values.dtype, np.float32) else np.float64
        step = rows_per_chunk(1 if sparse.issparse(self.values) else self.shape[1])
        together = step * math.ceil(self.chunk_rows / step)
        for first in range(0, len(rows), together):
            taken = variable.take(rows[first : first + together])
            for start in range(0, taken.shape[0], step):
                block = taken[start : start + step] if together > step else taken
                yield slice(first + start, first + start + step), block.astype(exact, copy=False)


class _Picked(LazyArray):
    def __init__(self, whole: Variable, places: np.ndarray, first_column: int, gap: float) -> None:
        self._whole = whole
        self._places = places
        self._first_column = first_column
        self._gap = gap
        self.shape = (len(places), *(width - first_column for width in whole.shape[1:]))
        self.dtype = whole.values.dtype
        self.runner = whole.runner

    def rows(self, numbers: np.ndarray) -> np.ndarray:
        places = self._places[numbers]
        block = np.full((len(places), *self.shape[1:]), self._gap, self.dtype)
        if (is_held := places >= 0).any():
            block[is_held] = dense(self._whole.take(places[is_held]))[..., self._first_column :]
        return block


def _empty_rows(block: Matrix) -> np.ndarray:
    return (abs(block) > 0).sum(axis=1) == 0


def _take(values: Any, rows: np.ndarray, flipped: bool, longest: int) -> Matrix:
    if isinstance(values, np.ndarray) or sparse.issparse(values):
        return (values.T if flipped else values)[rows]
    if isinstance(values, LazyArray):
        return values[:, rows].T if flipped else values[rows]
    # HDF5 and Zarr are fast on ranges only.
    order = np.argsort(rows)
    runs = np.split(rows[order], np.flatnonzero(np.diff(rows[order] // longest)) + 1)
    spans = [(slice(int(run[0]), int(run[-1]) + 1), run - run[0]) for run in runs]
    parts = [(values[:, span].T if flipped else values[span])[inside] for span, inside in spans]
    return np.concatenate(parts)[np.argsort(order)]


def require_rows_held(variables: Collection[Variable]) -> None:
    """Refuse variables that declare far more rows than any of their files holds values for.

    Every row takes memory later, even an empty one. The variables' rows must be samples.
    """
    longest = max(variables, key=lambda variable: variable.shape[0])
    n_held = max(variable.n_held for variable in variables)
    if limits.exceeds_expansion_ratio(longest.shape[0], n_held, limits.HARMLESS_ROWS):
        raise longest.hollow()


def unusable(file: str, name: str, reason: str) -> Variable:
    return Variable(file, name, np.empty(0), unusable=reason)
