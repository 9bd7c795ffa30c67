"""Finding the atoms that correlate most with each residual, in one pass over a dictionary."""

import math
from enum import IntEnum
from functools import cached_property

import numpy as np
from scipy import sparse

from dxm._solvers.lasso import packing, pricing, shortlists
from dxm._solvers.lasso.atoms import Atoms
from dxm._solvers.lasso.batch import row_lengths
from dxm._solvers.lasso.pricing import AtomSource
from dxm._solvers.lasso.shortlists import Shortlists
from dxm._solvers.simd import fixed_point
from dxm._solvers.simd.operations import aligned

TILE = 1 << 20  # float products held at once: they are scanned while still in cache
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


class Dictionary:
    """Atoms (rows), prepared once for any number of batches."""

    def __init__(self, matrix: np.ndarray | sparse.csr_array) -> None:
        self._matrix = matrix
        self.n_atoms, self.n_features = matrix.shape
        self.is_sparse = not isinstance(matrix, np.ndarray)
        self.atoms: Atoms
        if isinstance(matrix, np.ndarray):
            dtype = np.float32 if matrix.dtype == np.float32 else np.float64
            self.atoms = _read_only(np.ascontiguousarray(matrix, dtype))
            self.norms = row_lengths(self.atoms)
        else:
            self.atoms = triple(matrix)
            self._postings = triple(matrix.tocsc())
            self.norms = np.sqrt(matrix.astype(np.float64).power(2).sum(axis=1))
        self._packed: dict[Precision, packing.PackedRows] = {}
        self.longest = float(self.norms.max(initial=0.0))
        self.shortest = float(self.norms.min(initial=self.longest, where=self.norms > 0))

    def __reduce__(self) -> tuple[type, tuple[Atoms]]:
        return Dictionary, (self._matrix,)

    @cached_property
    def _single(self) -> np.ndarray:
        if self.atoms.dtype == np.float32:
            return self.atoms
        copy = aligned(self.atoms.shape, np.float32)
        copy[:] = self.atoms
        return _read_only(copy)

    @cached_property
    def _bytes(self) -> pricing.ByteRows:
        if self.n_features < pricing.FEWEST_FEATURES:
            return pricing.NO_BYTES
        return pricing.ByteRows.of(self._packed[Precision.BYTE])

    def source(self, in_float32: bool, screened: Precision = Precision.DOUBLE) -> AtomSource:
        """Bytes that are fine enough to have ``screened`` a round also serve within it."""
        working = self._single if in_float32 else self.atoms
        has_bytes = in_float32 and screened == Precision.BYTE
        rows = self._bytes if has_bytes else pricing.NO_BYTES
        return AtomSource(self.atoms, working, rows, self.norms, self.shortest, self.longest)

    @property
    def fastest(self) -> Precision:
        """The cheapest products that this dictionary and processor have."""
        if self.is_sparse or not 1e-20 < self.longest < 1e20:
            return Precision.DOUBLE
        if not fixed_point.IS_FAST or self.n_atoms < FIXED_POINT_ATOMS:
            return Precision.SINGLE
        if fixed_point.HAS_BYTES and self.n_features <= packing.WIDEST_BYTES:
            return Precision.BYTE
        return Precision.WORD

    def product_error(self, precision: Precision) -> float:
        """The error of a correlation with a unit residual: for floats a bound, else a usual one."""
        if precision == Precision.BYTE:
            packed = self._packed.get(precision)
            return max(self.longest / 100, float(packed.errors.max()) if packed else 0.0)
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
        errors: float | np.ndarray = self.product_error(precision)
        if self.is_sparse:
            products = np.empty(self.n_atoms)
            shortlists.offer_postings(self._postings, directions, products, positive, lists)
        elif precision in BITS:
            bits = BITS[precision]
            if precision not in self._packed:
                self._packed[precision] = packing.pack_atoms(self._single, bits, self.longest)
            packed = self._packed[precision]
            errors = packing.screen(directions, packed, bits, self.longest, stride, positive, lists)
        else:
            atoms = self._single if precision == Precision.SINGLE else self.atoms
            _offer_floats(directions, atoms, stride, positive, lists)
        shortlists.trim(lists, leeway)
        return lists._replace(thresholds=(lists.thresholds + errors) * lengths)

    def nearest(
        self, samples: np.ndarray, keep: int, *, positive: bool, precision: Precision
    ) -> Shortlists:
        """The ``keep`` most correlated atoms. Coarse products list fewer if they can't tell."""
        exact = precision == Precision.DOUBLE
        limits = np.full(len(samples), keep if exact else keep + keep // 4 + 32)
        zeros = np.zeros(len(samples))
        lists = self.shortlist(
            samples, zeros, limits, positive=positive, precision=precision, leeway=0
        )
        if not exact:
            shortlists.keep_sure(self.atoms, samples, positive, lists)
            limits[:] = keep
            shortlists.trim(lists, 0)
        return lists


def _offer_floats(
    directions: np.ndarray, atoms: np.ndarray, stride: int, positive: bool, lists: Shortlists
) -> None:
    atoms = atoms[::stride]
    width = min(TILE // len(directions), 8192, len(atoms))
    tile = np.empty((len(directions), width), directions.dtype)
    for start in range(0, len(atoms), width):
        part = atoms[start : start + width]
        np.matmul(directions, part.T, out=tile[:, : len(part)])
        shortlists.offer_tile(tile, len(part), start * stride, stride, positive, lists)
