"""How well each class's part of a code rebuilds its sample."""

import numpy as np
from scipy import sparse

from dxm._solvers.jit import kernel
from dxm._solvers.lasso.atoms import Atoms, subtract
from dxm._solvers.lasso.screening import Dictionary, triple


@kernel
def _residuals(
    samples: Atoms, atoms: Atoms, codes: Atoms, shares: Atoms, shape: tuple[int, int, int]
) -> np.ndarray:
    n_samples, n_features, n_classes = shape
    code_rows, code_atoms, coefficients = codes
    share_rows, share_classes, fractions = shares
    lengths = np.empty((n_samples, n_classes))
    for row in range(n_samples):
        sample = np.zeros(n_features)
        subtract(samples, row, -1.0, sample)
        lengths[row] = np.sqrt((sample * sample).sum())
        terms = [
            (share_classes[share], code_atoms[entry], coefficients[entry] * fractions[share])
            for entry in range(code_rows[row], code_rows[row + 1])
            for share in range(share_rows[code_atoms[entry]], share_rows[code_atoms[entry] + 1])
        ]
        labels = np.array([term[0] for term in terms])
        for label in range(n_classes):
            if (labels == label).any():
                residual = sample.copy()
                for other, atom, weight in terms:
                    if other == label:
                        subtract(atoms, atom, weight, residual)
                lengths[row, label] = np.sqrt((residual * residual).sum())
    return lengths


def class_residuals(
    samples: np.ndarray | sparse.csr_array,
    dictionary: Dictionary,
    codes: sparse.csr_array,
    shares: sparse.csr_array,
) -> np.ndarray:
    """‖y − Σⱼ xⱼ·shares[j, c]·dⱼ‖ for each sample y and class c."""
    if isinstance(samples, np.ndarray):
        rows = np.array(samples, float, order="C")
    else:
        rows = triple(samples)
    shape = (*samples.shape, shares.shape[1])
    return _residuals(rows, dictionary.atoms, triple(codes), triple(shares), shape)
