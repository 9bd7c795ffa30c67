"""Finding the atoms that correlate most with each residual, in one pass over a dictionary."""

import math
from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dxm._solvers.jit import inlined, kernel, span
from dxm._solvers.lasso import fixed_point
from dxm._solvers.lasso.atoms import Atoms, correlate

TILE = 1 << 20  # products held at once: they are scanned while still in cache
FIXED_POINT_ATOMS = 1024  # fewer are not worth packing
RUN = 32  # products tested together against the threshold


class Precision(IntEnum):
    """The arithmetic of a product, from the cheapest."""

    FIXED = 0
    SINGLE = 1
    DOUBLE = 2


class Shortlists(NamedTuple):
    """For each residual, some atoms, and a threshold that no other atom's correlation exceeds."""

    ids: np.ndarray
    values: np.ndarray
    counts: np.ndarray
    thresholds: np.ndarray


@inlined
def _keep_largest(lists: Shortlists, row: int, keep: int) -> None:
    """Cut a shortlist to ``keep`` atoms, the earliest of equals, and raise its threshold."""
    ids, values, count = lists.ids[row], lists.values[row], lists.counts[row]
    if count <= keep:
        return
    # Bisection by counting has no branch to mispredict, unlike quickselect.
    low, high = lists.thresholds[row], values[:count].max()
    above = 0
    for _ in range(64):
        middle = 0.5 * (low + high)
        if not low < middle < high:
            break
        n = 0
        for i in span(0, count):
            n += values[i] > middle
        if n > keep:
            low = middle
        else:
            high, above = middle, n
            if n == keep:
                break
    spare = keep - above
    kept = 0
    for i in range(count):
        ids[kept], values[kept] = ids[i], values[i]
        if spare and low < values[i] <= high:
            spare -= 1
            kept += 1
        else:
            kept += values[i] > high
    lists.counts[row], lists.thresholds[row] = kept, high


@inlined
def _scan(
    products: np.ndarray,
    first: int,
    stride: int,
    positive: bool,
    keep: int,
    lists: Shortlists,
    row: int,
) -> None:
    """Offer the atoms ``first``, ``first + stride``, … to one shortlist."""
    ids, values = lists.ids[row], lists.values[row]
    count = lists.counts[row]
    threshold = products.dtype.type(lists.thresholds[row])
    lower = products.dtype.type(-np.inf) if positive else -threshold
    for start in range(0, len(products), RUN):
        stop = min(start + RUN, len(products))
        if stop - start == RUN:
            any_above = False
            for i in span(0, RUN):
                product = products[np.uint64(start) + i]
                any_above |= (product > threshold) | (product < lower)
            if not any_above:
                continue
        for j in span(start, stop):
            value = products[j] if positive else abs(products[j])
            ids[count], values[count] = first + stride * np.int64(j), value
            count += value > threshold  # no branch to mispredict
        if count > len(ids) - RUN:
            lists.counts[row] = count
            _keep_largest(lists, row, keep)
            count = lists.counts[row]
            threshold = products.dtype.type(lists.thresholds[row])
            lower = lower if positive else -threshold
    lists.counts[row] = count


@kernel
def _scan_tile(
    tile: np.ndarray,
    n_atoms: int,
    first: int,
    stride: int,
    positive: bool,
    keep: int,
    lists: Shortlists,
) -> None:
    for row in range(len(lists.counts)):
        _scan(tile[row, :n_atoms], first, stride, positive, keep, lists, row)


@kernel
def _scan_postings(
    postings: Atoms,
    n_atoms: int,
    residuals: np.ndarray,
    positive: bool,
    keep: int,
    lists: Shortlists,
) -> None:
    """Correlate through the inverted index, which visits only atoms that share a feature."""
    indptr, indices, data = postings
    products = np.empty(n_atoms)
    for row in range(len(residuals)):
        products[:] = 0.0
        for feature, weight in enumerate(residuals[row]):
            if weight:
                for entry in span(indptr[feature], indptr[feature + 1]):
                    products[np.uint64(indices[entry])] += weight * data[entry]
        _scan(products, 0, 1, positive, keep, lists, row)


@kernel
def _trim(lists: Shortlists, keep: int) -> None:
    for row in range(len(lists.counts)):
        _keep_largest(lists, row, keep)


@kernel
def _keep_surely_largest(
    atoms: Atoms, samples: np.ndarray, positive: bool, keep: int, lists: Shortlists
) -> None:
    """Correlate the listed atoms exactly, and keep the best of those that beat all the unlisted."""
    for row in range(len(samples)):
        ids = lists.ids[row, : lists.counts[row]]
        values = lists.values[row]
        kept = 0
        correlate(atoms, ids, samples[row], values)
        for i in range(len(ids)):
            value = values[i] if positive else abs(values[i])
            ids[kept], values[kept] = ids[i], value
            kept += values[kept] > lists.thresholds[row]
        lists.counts[row] = kept
        _keep_largest(lists, row, keep)


def triple(matrix: sparse.csr_array | sparse.csc_array) -> Atoms:
    # One set of types, whatever SciPy chose, means one compilation.
    return (
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.int32),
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
            self.atoms = np.ascontiguousarray(matrix, dtype).view()
            self.atoms.flags.writeable = False  # as users' arrays may be: one compilation
            squares = np.einsum("ij,ij->i", self.atoms, self.atoms, dtype=np.float64)
        else:
            self.atoms = triple(matrix)
            self._postings = triple(matrix.tocsc())
            squares = matrix.astype(np.float64).power(2).sum(axis=1)
        self.norms = np.sqrt(squares)
        self._panels: dict[int, np.ndarray] = {}
        self.longest = float(self.norms.max(initial=0.0))
        self.shortest = float(self.norms.min(initial=self.longest, where=self.norms > 0))

    def __reduce__(self) -> tuple[type, tuple[Atoms]]:
        return Dictionary, (self._matrix,)

    @cached_property
    def _single(self) -> np.ndarray:
        return self.atoms.astype(np.float32, copy=False)

    @property
    def fastest(self) -> Precision:
        """The cheapest products that this dictionary and processor have."""
        if self.is_sparse or not 1e-20 < self.longest < 1e20:
            return Precision.DOUBLE
        packs = fixed_point.IS_FAST and self.n_atoms >= FIXED_POINT_ATOMS
        return Precision.FIXED if packs else Precision.SINGLE

    def product_error(self, precision: Precision) -> float:
        """A bound on the error of a correlation with a unit residual."""
        if precision == Precision.FIXED:
            return self.longest * fixed_point.error_bound(self.n_features)
        if precision == Precision.SINGLE:
            return self.longest * (self.n_features + 4) * 2.0**-24
        return 0.0

    def shortlist(
        self,
        residuals: np.ndarray,
        thresholds: np.ndarray,
        keep: int,
        *,
        positive: bool,
        precision: Precision,
        stride: int = 1,
    ) -> Shortlists:
        """The ``keep`` largest correlations above each threshold, among every ``stride``-th atom.

        The thresholds that come back allow for the products' error.
        """
        lengths = np.sqrt(np.einsum("ij,ij->i", residuals, residuals))
        lengths[lengths == 0] = 1.0
        directions = residuals / lengths[:, None]
        shape = (len(residuals), 2 * keep + RUN)
        lists = Shortlists(
            np.empty(shape, np.int32),
            np.empty(shape),
            np.zeros(len(residuals), np.int64),
            thresholds / lengths,
        )
        if self.is_sparse:
            _scan_postings(self._postings, self.n_atoms, directions, positive, keep, lists)
        else:
            for start, n_atoms, tile in self._tiles(directions, precision, stride):
                _scan_tile(tile, n_atoms, start * stride, stride, positive, keep, lists)
        _trim(lists, keep)
        error = self.product_error(precision)
        return lists._replace(thresholds=(lists.thresholds + error) * lengths)

    def nearest(
        self, samples: np.ndarray, keep: int, *, positive: bool, precision: Precision
    ) -> Shortlists:
        """The ``keep`` most correlated atoms. Coarse products list fewer if they can't tell."""
        exact = precision == Precision.DOUBLE
        places = keep if exact else keep + keep // 4 + RUN
        zeros = np.zeros(len(samples))
        lists = self.shortlist(samples, zeros, places, positive=positive, precision=precision)
        if not exact:
            _keep_surely_largest(self.atoms, samples, positive, keep, lists)
        return lists

    def _tiles(
        self, directions: np.ndarray, precision: Precision, stride: int
    ) -> Iterator[tuple[int, int, np.ndarray]]:
        """The first atom, the number of atoms and their products. A tile may be padded."""
        panel = fixed_point.PANEL
        total = len(self.atoms[::stride])
        panels_that_fit = TILE // len(directions) // panel
        width = panel * min(panels_that_fit, 128, math.ceil(total / panel))
        if precision == Precision.FIXED:
            if stride not in self._panels:
                self._panels[stride] = fixed_point.pack(self.atoms, stride, self.longest)
            panels = self._panels[stride]
            rows = fixed_point.quantise(directions)
            tile = np.empty((len(rows), width), np.float32)
        elif precision == Precision.SINGLE:
            atoms = self._single[::stride]
            rows = directions.astype(np.float32)
            tile = np.empty((len(rows), width), np.float32)
        else:
            atoms = self.atoms[::stride]
            rows = directions
            tile = np.empty((len(rows), width), rows.dtype)
        for start in range(0, total, width):
            n_atoms = min(width, total - start)
            if precision == Precision.FIXED:
                part = panels[start // panel : (start + width) // panel]
                fixed_point.multiply(rows, part, self.longest, tile)
            else:
                np.matmul(rows, atoms[start : start + width].T, out=tile[:, :n_atoms])
            yield start, n_atoms, tile
