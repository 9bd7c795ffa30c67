"""The inner product, and Eq. 12 to 16 of the SRSM paper, negated so that higher is closer."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist

from dxm._data.matrices import unit_rows
from dxm._models.gallery import Scorer

KL_FLOOR = 1e-12  # stands for a zero under the logarithm


def _centred(vectors: np.ndarray) -> np.ndarray:
    return vectors - vectors.mean(axis=1, keepdims=True)


def inner_product(gallery: np.ndarray) -> Scorer:
    items = np.ascontiguousarray(gallery)
    return lambda queries: queries @ items.T


def covariance(gallery: np.ndarray) -> Scorer:
    items = _centred(gallery) / gallery.shape[1]
    return lambda queries: _centred(queries) @ items.T


def cosine(gallery: np.ndarray) -> Scorer:
    items = unit_rows(gallery)
    return lambda queries: unit_rows(queries) @ items.T


def manhattan(gallery: np.ndarray) -> Scorer:
    return lambda queries: -cdist(queries, gallery, "cityblock")


def squared_euclidean(gallery: np.ndarray) -> Scorer:
    """−‖q − g‖² as one matrix product: (q, 1, ‖q‖²) · (2g, −‖g‖², −1)."""
    items = np.column_stack([2 * gallery, -(gallery**2).sum(axis=1), -np.ones(len(gallery))])

    def score(queries: np.ndarray) -> np.ndarray:
        extended = np.column_stack([queries, np.ones(len(queries)), (queries**2).sum(axis=1)])
        return extended @ items.T

    return score


def kullback_leibler(gallery: np.ndarray) -> Scorer:
    """From query to item."""
    logs = np.log(np.maximum(gallery, KL_FLOOR))

    def score(queries: np.ndarray) -> np.ndarray:
        own_logs = np.log(np.maximum(queries, KL_FLOOR))
        return queries @ logs.T - (queries * own_logs).sum(axis=1, keepdims=True)

    return score


DISTANCES: dict[str, Callable[[np.ndarray], Scorer]] = {
    "cc": covariance,
    "nc": cosine,
    "l1": manhattan,
    "l2": squared_euclidean,
    "kl": kullback_leibler,
    "dot": inner_product,
}
