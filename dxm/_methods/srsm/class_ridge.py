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
    values = np.maximum(values, 0)
    turned = rows @ vectors
    squares = turned**2
    targets = vectors.T @ (count * with_labels)

    def turned_weights(ridge: float) -> np.ndarray:
        return targets / (values + ridge)[:, None]

    def left_out(ridge: float) -> np.ndarray:
        leverage = squares @ (1 / (values + ridge)) + 1 / count
        leverage = np.minimum(leverage, 1 - 1e-6)[:, None]
        fitted = turned @ turned_weights(ridge)
        return (fitted - leverage * shares) / (1 - leverage) + shares / (count - 1)

    errors = [((left_out(ridge) - shares) ** 2).sum() for ridge in RIDGES]
    best = RIDGES[np.argmin(errors)]
    return vectors @ turned_weights(best), left_out(best)
