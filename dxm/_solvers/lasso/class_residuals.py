"""How well each class's part of a code rebuilds its sample."""

import numpy as np
from scipy import sparse

from dxm._solvers.jit import bare_kernel
from dxm._solvers.lasso.atoms import Atoms, add_rows, dot
from dxm._solvers.lasso.batch import dense_blocks
from dxm._solvers.lasso.screening import BaseDictionary, Dictionary, triple
from dxm._solvers.lasso.streaming import StreamedDictionary
from dxm._solvers.simd.operations import padded, parts


@bare_kernel
def _measure(
    samples: np.ndarray, atoms: Atoms, terms: Atoms, residual: np.ndarray, lengths: np.ndarray
) -> None:
    """``terms`` has a row of coefficients for each sample and class."""
    indptr, ids, weights = terms
    n_samples, n_classes = lengths.shape
    for row in range(n_samples):
        sample = samples[row]
        whole = np.sqrt(dot(sample, sample, len(sample)))
        for label in range(n_classes):
            start, stop = indptr[row * n_classes + label], indptr[row * n_classes + label + 1]
            lengths[row, label] = whole
            if start < stop:
                for part in parts(residual, len(sample)):
                    residual[part] = sample[part]
                add_rows(atoms, ids[start:stop], weights[start:stop], -1.0, residual)
                lengths[row, label] = np.sqrt(dot(residual, residual, len(sample)))


def _terms(codes: sparse.csr_array, shares: sparse.csr_array) -> Atoms:
    """Split each code into one for each class."""
    n_classes = shares.shape[1]
    entries = sparse.coo_array(codes)
    split = sparse.coo_array(shares[entries.col])
    rows = entries.row[split.row].astype(np.int64) * n_classes + split.col
    weights = entries.data[split.row] * split.data
    shape = (codes.shape[0] * n_classes, codes.shape[1])
    return triple(sparse.csr_array((weights, (rows, entries.col[split.row])), shape=shape))


def class_residuals(
    samples: np.ndarray | sparse.csr_array,
    dictionary: BaseDictionary,
    codes: sparse.csr_array,
    shares: sparse.csr_array,
) -> np.ndarray:
    """‖y − Σⱼ xⱼ·shares[j, c]·dⱼ‖ for each sample y and class c."""
    lengths = np.empty((samples.shape[0], shares.shape[1]))
    if isinstance(dictionary, StreamedDictionary):
        for run in dictionary.runs_that_fit(np.diff(codes.indptr)):
            used = np.union1d([0], codes[run].indices)
            lengths[run] = class_residuals(
                samples[run], dictionary.take(used), codes[run][:, used], shares[used]
            )
        return lengths
    assert isinstance(dictionary, Dictionary)
    residual = padded((dictionary.n_features,), float)[: dictionary.n_features]
    for block, rows in dense_blocks(samples):
        _measure(rows, dictionary.atoms, _terms(codes[block], shares), residual, lengths[block])
    return lengths
