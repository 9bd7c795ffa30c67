"""Ridge regression of labels on features, with exact leave-one-group-out scores."""

import numpy as np

from dxm._data.groups import members_by_size

RIDGES = 10.0 ** np.arange(-2, 2.6, 0.5)  # for rows of about unit length
STEADYING = 1e-12  # a group that alone spans a direction has a leverage of 1


def fit_class_ridge(
    covariance: np.ndarray,
    with_labels: np.ndarray,
    count: int,
    rows: np.ndarray,
    shares: np.ndarray,
    groups: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The weights, and scores for some training ``rows`` as if each group had been left out.

    The moments are those of all ``count`` training rows, and ``rows`` and ``shares`` are centred
    like them. The ridge is the one with the least such error on ``rows``.

    A score omits the intercept: the other rows' mean label would betray those that are left out.
    """
    values, vectors = np.linalg.eigh(count * covariance)
    values = np.maximum(values, 0)
    turned = rows @ vectors
    by_size = members_by_size(groups)
    targets = vectors.T @ (count * with_labels)

    def turned_weights(ridge: float) -> np.ndarray:
        return targets / (values + ridge)[:, None]

    def left_out(ridge: float) -> np.ndarray:
        residuals = shares - turned @ turned_weights(ridge)
        scores = np.empty_like(shares)
        for members in by_size:
            size = members.shape[1]
            own = turned[members]
            hat = (own / (values + ridge)) @ own.swapaxes(1, 2) + 1 / count
            misses = np.linalg.solve((1 + STEADYING) * np.eye(size) - hat, residuals[members])
            intercepts = -shares[members].sum(axis=1, keepdims=True) / max(count - size, 1)
            scores[members] = shares[members] - misses - intercepts
        return scores

    errors = [((left_out(ridge) - shares) ** 2).sum() for ridge in RIDGES]
    best = RIDGES[np.argmin(errors)]
    return vectors @ turned_weights(best), left_out(best)
