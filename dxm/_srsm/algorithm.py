"""The inner product, and Eq. 12 to 16 of the SRSM paper, negated so that higher is closer."""

import numpy as np

from dxm._data.matrices import unit_rows
from dxm._estimator.terms import Term

KL_FLOOR = 1e-12  # stands for a zero under the logarithm


# Against centred items, a query may be shifted by any number. In SRSM, all classes that a code
# doesn't use have one score, so the median makes zeros of them.
def _covariance_queries(queries: np.ndarray) -> np.ndarray:
    return queries - np.median(queries, axis=1, keepdims=True)


def _covariance_items(gallery: np.ndarray) -> np.ndarray:
    return (gallery - gallery.mean(axis=1, keepdims=True)) / gallery.shape[1]


# −‖q − g‖² is the product (q, 1, ‖q‖²) · (2g, −‖g‖², −1).
def _euclidean_queries(queries: np.ndarray) -> np.ndarray:
    return np.column_stack([queries, np.ones(len(queries)), (queries**2).sum(axis=1)])


def _euclidean_items(gallery: np.ndarray) -> np.ndarray:
    return np.column_stack([2 * gallery, -(gallery**2).sum(axis=1), -np.ones(len(gallery))])


def _logs(vectors: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(vectors, KL_FLOOR))


# Minus the divergence from query to item is the product (q, q · log q) · (log g, −1).
def _divergence_queries(queries: np.ndarray) -> np.ndarray:
    return np.column_stack([queries, (queries * _logs(queries)).sum(axis=1)])


def _divergence_items(gallery: np.ndarray) -> np.ndarray:
    return np.column_stack([_logs(gallery), -np.ones(len(gallery))])


DISTANCES: dict[str, Term] = {
    "cc": Term(_covariance_queries, _covariance_items, has_sparse_queries=True),
    "nc": Term(unit_rows, unit_rows),
    "l1": Term(is_manhattan=True),
    "l2": Term(_euclidean_queries, _euclidean_items),
    "kl": Term(_divergence_queries, _divergence_items),
    "dot": Term(),
}
