"""Ridge regression of labels on features, with exact leave-one-out scores."""

import numpy as np

RIDGES = 10.0 ** np.arange(-2, 2.6, 0.5)  # for rows of about unit length


def fit_class_ridge(
    covariance: np.ndarray,
    with_labels: np.ndarray,
    count: int,
    rows: np.ndarray,
    shares: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The weights, and scores for some training ``rows`` as if each had been left out.

    The moments are those of all ``count`` training rows, and ``rows`` and ``shares`` are centred
    like them. The ridge is the one with the least leave-one-out error on ``rows``.

    A score omits the intercept: the other rows' mean label would betray the one that is left out.
    """
    values, vectors = np.linalg.eigh(count * covariance)
    turned, targets = rows @ vectors, vectors.T @ (count * with_labels)
    squares, values = turned**2, np.maximum(values, 0)

    def left_out(ridge: float) -> np.ndarray:
        leverage = np.minimum(squares @ (1 / (values + ridge)) + 1 / count, 1 - 1e-6)[:, None]
        fitted = turned @ (targets / (values + ridge)[:, None])
        return (fitted - leverage * shares) / (1 - leverage) + shares / (count - 1)

    ridge = min(RIDGES, key=lambda r: ((left_out(r) - shares) ** 2).sum())
    return vectors @ (targets / (values + ridge)[:, None]), left_out(ridge)
