"""SRSM in the order of its paper: Algorithm 1, Algorithm 2, and the distances of Eq. 12 to 16.

Xu, Zhai, Wang, Zhang and Li: sparse representation based semantic matching.

The paper's samples are columns, and here they are rows, so its ``Ax`` is ``codes @ atoms``.

======  ===============================  =======================
Paper   Here                             Shape
======  ===============================  =======================
A       ``dictionary`` (Eq. 1, 2)        (n_atoms, n_features)
y       ``samples``                      (n_samples, n_features)
x̂       ``solution.codes``, sparse       (n_samples, n_atoms)
δᵢ      column i of ``shares``, sparse   (n_atoms, n_classes)
r       ``residuals``                    (n_samples, n_classes)
Ir, Tr  what ``semantic_vectors`` gives  (n_samples, n_classes)
======  ===============================  =======================
"""

import numpy as np
from scipy import sparse
from scipy.special import softmax

from dxm._data.matrices import Matrix, row_lengths, unit_rows
from dxm._estimator.flags import ZERO_CODE, flags_of
from dxm._estimator.terms import Term
from dxm._solvers import lasso
from dxm._solvers.lasso import small
from dxm._solvers.lasso.screening import BaseDictionary

SMALLEST_RESIDUAL = 1e-9  # below it, a class rebuilds the sample exactly
SAME_RESIDUAL = 1e-10
KL_FLOOR = 1e-12  # stands for a zero under the logarithm


# Algorithm 1: sparse representation based classification


def normalised(rows: Matrix) -> Matrix:
    """Step 2: unit rows in float32. The paper scales only A, and dxm scales each sample y too.

    Samples are rounded as atoms are, so a copy equals its atom.
    """
    return unit_rows(rows).astype(np.float32)


def sparse_codes(
    samples: Matrix,
    dictionary: BaseDictionary,
    penalty: float,
    epsilon: float | None,
    excluded: np.ndarray | None = None,
) -> lasso.Solution:
    """Step 3: the least ‖x‖₁ with ‖Ax − y‖ ≤ epsilon (Eq. 8, or Eq. 6 if that is 0).

    Without ``epsilon`` it is the same problem's penalised form, ½‖Ax − y‖² + penalty·‖x‖₁. That
    is dxm's default, and is not in the paper. Sample i may not use the atoms ``excluded[i]``.
    """
    problem = lasso.penalised(penalty) if epsilon is None else lasso.constrained(epsilon)
    return small.solve(samples, dictionary, problem, excluded)


def classify(
    rows: Matrix,
    dictionary: BaseDictionary,
    shares: sparse.csr_array,
    penalty: float,
    epsilon: float | None,
    excluded: np.ndarray | None = None,
) -> tuple[np.ndarray, sparse.csr_array, np.ndarray]:
    """Algorithm 1: each row's residual for each class, its code, and its flags.

    The atoms are training rows, already ``normalised``. ``shares[j, i]`` is 1 if atom j is in
    class i and 0 if not, or a fraction where identical rows of several classes became one atom.
    """
    samples = normalised(rows)
    solution = sparse_codes(samples, dictionary, penalty, epsilon, excluded)
    # Step 4, Eq. 9: rᵢ = ‖y − A·δᵢ(x̂)‖, where δᵢ keeps the coefficients of class i.
    residuals = small.class_residuals(samples, dictionary, solution.codes, shares)
    flags = flags_of(solution)
    is_zero_code = np.diff(solution.codes.indptr) == 0
    flags[is_zero_code & (row_lengths(rows) > 0)] |= ZERO_CODE
    return residuals, solution.codes, flags


# Algorithm 2: semantic matching


def semantic_vectors(residuals: np.ndarray, winner: str) -> np.ndarray:
    """Steps 2 and 3, which treat images and texts alike: softmax(1/r), and its maximum set to 1.

    After Algorithm 1, this completes the maps into the semantic space (Eq. 10 and 11).
    ``winner="raise"`` is the algorithm as printed. ``"only"`` also zeroes the other entries, as
    the text above it says, and ``"softmax"`` leaves out the last step.
    """
    residuals = np.maximum(residuals, SMALLEST_RESIDUAL)
    least = residuals.min(axis=1, keepdims=True)
    # Classes that tie all win, so that their order can't matter.
    winners = residuals <= least + SAME_RESIDUAL
    if winner == "only":
        return winners.astype(float)
    scores = softmax(1 / np.where(winners, least, residuals), axis=1)
    return np.where(winners, 1.0, scores) if winner == "raise" else scores


# The distances between a query q and a gallery item g, signed so that higher is closer.
# All but Eq. 12 are written as the inner product of a map of q and a map of g, so that one
# matrix product scores a whole gallery.


def _euclidean_queries(queries: np.ndarray) -> np.ndarray:
    """Eq. 13: −‖q − g‖² is the product (q, 1, ‖q‖²) · (2g, −‖g‖², −1)."""
    return np.column_stack([queries, np.ones(len(queries)), (queries**2).sum(axis=1)])


def _euclidean_items(gallery: np.ndarray) -> np.ndarray:
    return np.column_stack([2 * gallery, -(gallery**2).sum(axis=1), -np.ones(len(gallery))])


def _divergence_queries(queries: np.ndarray) -> np.ndarray:
    """Eq. 14: −Σ q·log(q / g) is the product (q, q · log q) · (log g, −1)."""
    return np.column_stack([queries, (queries * _logs(queries)).sum(axis=1)])


def _divergence_items(gallery: np.ndarray) -> np.ndarray:
    return np.column_stack([_logs(gallery), -np.ones(len(gallery))])


def _logs(vectors: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(vectors, KL_FLOOR))


def _covariance_queries(queries: np.ndarray) -> np.ndarray:
    """Eq. 16: (q − mean q) · (g − mean g) / n_classes.

    Against centred items, a query may be shifted by any number. All classes that a code doesn't
    use have one score, so the median makes zeros of them, which the product skips.
    """
    return queries - np.median(queries, axis=1, keepdims=True)


def _covariance_items(gallery: np.ndarray) -> np.ndarray:
    return (gallery - gallery.mean(axis=1, keepdims=True)) / gallery.shape[1]


DISTANCES: dict[str, Term] = {
    "cc": Term(_covariance_queries, _covariance_items, has_sparse_queries=True),  # Eq. 16
    "nc": Term(unit_rows, unit_rows),  # Eq. 15, the cosine
    "l1": Term(is_manhattan=True),  # Eq. 12
    "l2": Term(_euclidean_queries, _euclidean_items),  # Eq. 13
    "kl": Term(_divergence_queries, _divergence_items),  # Eq. 14
    "dot": Term(),  # the plain inner product, which is not in the paper
}
