"""Finding the atoms that correlate most with each residual, in one pass over a dictionary."""

import math
from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property

import numpy as np
from scipy import sparse

from dxm._solvers.lasso import packing, pricing, shortlists
from dxm._solvers.lasso.atoms import Atoms
from dxm._solvers.lasso.batch import row_lengths
from dxm._solvers.lasso.packing import TILE_ATOMS
from dxm._solvers.lasso.pricing import AtomSource
from dxm._solvers.lasso.shortlists import Shortlists
from dxm._solvers.simd import fixed_point
from dxm._solvers.simd.operations import aligned

FIXED_POINT_ATOMS = 1024  # fewer are not worth packing
LEEWAY = 8  # atoms that a shortlist may have beyond those wanted: an exact cut takes longer


class Precision(IntEnum):
    """The arithmetic of a product, from the cheapest."""

    BYTE = 0
    WORD = 1
    SINGLE = 2
    DOUBLE = 3


BITS = {Precision.BYTE: 8, Precision.WORD: 16}


def _read_only(array: np.ndarray) -> np.ndarray:
    """Users' arrays may be read-only. If all are, one compilation serves."""
    view = array.view()
    view.flags.writeable = False
    return view


def triple(matrix: sparse.csr_array | sparse.csc_array) -> Atoms:
    # One set of types, whatever SciPy chose, means one compilation.
    return (
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.uint32),
        matrix.data.astype(np.float64),
    )


class BaseDictionary:
    """Atoms (rows) that can be screened, whether or not they are all in memory."""

    n_atoms: int
    n_features: int
    is_sparse: bool
    #: The lengths of the longest atom, and of the shortest that isn't zero.
    longest: float
    shortest: float
    _byte_error = 0.0  # the most that rounding to bytes was seen to change an atom

    def shards(self) -> Iterator[tuple[int, "Dictionary"]]:
        """Consecutive atoms in memory, each run with the number of its first."""
        raise NotImplementedError

    @property
    def precisions(self) -> list[Precision]:
        """Those that are worth using with this dictionary and processor, from the cheapest."""
        if self.is_sparse or not 1e-20 < self.longest < 1e20:
            return [Precision.DOUBLE]
        is_large = self.n_atoms >= FIXED_POINT_ATOMS
        worthwhile = []
        if is_large and fixed_point.HAS_BYTES and self.n_features <= packing.WIDEST_BYTES:
            worthwhile.append(Precision.BYTE)
        if is_large and fixed_point.HAS_WORDS:
            worthwhile.append(Precision.WORD)
        return [*worthwhile, Precision.SINGLE, Precision.DOUBLE]

    def product_error(self, precision: Precision) -> float:
        """The error of a correlation with a unit residual: for floats a bound, else a usual one."""
        if precision == Precision.BYTE:
            return max(self.longest / 100, self._byte_error)
        if precision == Precision.WORD:
            return self.longest * math.sqrt(self.n_features) / fixed_point.UNIT
        if precision == Precision.SINGLE:
            return self.longest * (self.n_features + 4) * 2.0**-24
        return 0.0

    def shortlist(
        self,
        residuals: np.ndarray,
        thresholds: np.ndarray,
        limits: np.ndarray,
        *,
        positive: bool,
        precision: Precision,
        stride: int = 1,
        leeway: int = LEEWAY,
    ) -> Shortlists:
        """The strongest correlations above each threshold, among all atoms or one in ``stride``.

        The thresholds that come back allow for the products' error.
        """
        lengths = row_lengths(residuals)
        lengths[lengths == 0] = 1.0
        dtype = np.float64 if precision == Precision.DOUBLE else np.float32
        directions = (residuals * (1 / lengths)[:, None]).astype(dtype, copy=False)
        lists = shortlists.new_shortlists(thresholds / lengths, limits)
        errors = np.zeros(len(residuals))
        for first, shard in self.shards():
            of_shard = shard.offer(directions, first, stride, positive, precision, lists)
            errors = np.maximum(errors, of_shard)
            self._byte_error = max(self._byte_error, shard._byte_error)
        shortlists.trim(lists, leeway)
        return lists._replace(thresholds=(lists.thresholds + errors) * lengths)


class Dictionary(BaseDictionary):
    """Atoms in memory, prepared once for any number of batches.

    If they are some of a larger dictionary's, they are rounded and judged as part of that.
    """

    def __init__(
        self, matrix: np.ndarray | sparse.csr_array, part_of: BaseDictionary | None = None
    ) -> None:
        self._matrix = matrix
        self.n_atoms, self.n_features = matrix.shape
        self.is_sparse = not isinstance(matrix, np.ndarray)
        self.atoms: Atoms
        if isinstance(matrix, np.ndarray):
            dtype = np.float32 if matrix.dtype == np.float32 else np.float64
            self.atoms = _read_only(np.ascontiguousarray(matrix, dtype))
        else:
            self.atoms = triple(matrix)
        self._packed: dict[Precision, packing.PackedRows] = {}
        self._n_of_whole = (part_of or self).n_atoms
        if part_of:
            self.longest, self.shortest = part_of.longest, part_of.shortest
        else:
            self.longest = float(self.norms.max(initial=0.0))
            self.shortest = float(self.norms.min(initial=self.longest, where=self.norms > 0))

    def __reduce__(self) -> tuple[type, tuple[Atoms]]:
        return Dictionary, (self._matrix,)

    def shards(self) -> Iterator[tuple[int, "Dictionary"]]:
        yield 0, self

    @cached_property
    def norms(self) -> np.ndarray:
        """The atoms' lengths. A certificate counts these, so zeros stand for any absent atoms."""
        norms = np.zeros(self._n_of_whole)
        if isinstance(self._matrix, np.ndarray):
            norms[: self.n_atoms] = row_lengths(self.atoms)
        else:
            norms[: self.n_atoms] = np.sqrt(self._matrix.astype(np.float64).power(2).sum(axis=1))
        return norms

    @cached_property
    def _postings(self) -> Atoms:
        return triple(sparse.csc_array(self._matrix))

    @cached_property
    def _single(self) -> np.ndarray:
        if self.atoms.dtype == np.float32:
            return self.atoms
        copy = aligned(self.atoms.shape, np.float32)
        copy[:] = self.atoms
        return _read_only(copy)

    def _integers(self, precision: Precision) -> packing.PackedRows:
        if precision not in self._packed:
            packed = packing.pack_atoms(self._single, BITS[precision], self.longest)
            if precision == Precision.BYTE:
                self._byte_error = float(packed.errors.max())
            self._packed[precision] = packed
        return self._packed[precision]

    @cached_property
    def _bytes(self) -> pricing.ByteRows:
        if self.n_features < pricing.FEWEST_FEATURES:
            return pricing.NO_BYTES
        return pricing.ByteRows.of(self._integers(Precision.BYTE))

    def source(self, in_float32: bool, screened: Precision = Precision.DOUBLE) -> AtomSource:
        """Bytes that are fine enough to have ``screened`` a round also serve within it."""
        working = self._single if in_float32 else self.atoms
        has_bytes = in_float32 and screened == Precision.BYTE
        rows = self._bytes if has_bytes else pricing.NO_BYTES
        return AtomSource(self.atoms, working, rows, self.norms, self.shortest, self.longest)

    def offer(
        self,
        directions: np.ndarray,
        first: int,
        stride: int,
        positive: bool,
        precision: Precision,
        lists: Shortlists,
    ) -> float | np.ndarray:
        """Offer the atoms, numbered from ``first``, to the lists. Returns the products' error."""
        if self.is_sparse:
            products = np.empty(self.n_atoms)
            shortlists.offer_postings(self._postings, first, directions, products, positive, lists)
        elif precision in BITS:
            packed, bits = self._integers(precision), BITS[precision]
            return packing.screen(
                directions, packed, first, bits, self.longest, stride, positive, lists
            )
        else:
            atoms = self._single if precision == Precision.SINGLE else self.atoms
            _offer_floats(directions, atoms, first, stride, positive, lists)
        return self.product_error(precision)


def _offer_floats(
    directions: np.ndarray,
    atoms: np.ndarray,
    first: int,
    stride: int,
    positive: bool,
    lists: Shortlists,
) -> None:
    tile = np.empty((len(directions), min(TILE_ATOMS // stride, len(atoms))), directions.dtype)
    for start in range(0, len(atoms), TILE_ATOMS):
        part = atoms[start : start + TILE_ATOMS : stride]
        np.matmul(directions, part.T, out=tile[:, : len(part)])
        shortlists.offer_tile(tile, len(part), first + start, stride, positive, lists)
