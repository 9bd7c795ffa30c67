"""Ridge regression of labels on features, with exact leave-one-group-out scores."""

import math

import numpy as np

from dxm._data.groups import members_by_size

RIDGES = 10.0 ** np.arange(-2, 2.6, 0.5)  # for rows of about unit length
TRIED_CLASSES = 128  # enough to choose the ridge by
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
    by_size = [(members, turned[members]) for members in members_by_size(groups)]
    targets = vectors.T @ (count * with_labels)

    def left_out(ridge: float, classes: slice) -> np.ndarray:
        wanted = shares[:, classes]
        residuals = wanted - turned @ (targets[:, classes] / (values + ridge)[:, None])
        scores = np.empty_like(wanted)
        for members, own in by_size:
            size = members.shape[1]
            misses = _misses(own, 1 / (values + ridge), count, residuals[members])
            intercepts = -wanted[members].sum(axis=1, keepdims=True) / max(count - size, 1)
            scores[members] = wanted[members] - misses - intercepts
        return scores

    some = slice(None, None, math.ceil(shares.shape[1] / TRIED_CLASSES))
    errors = [((left_out(ridge, some) - shares[:, some]) ** 2).sum() for ridge in RIDGES]
    best = RIDGES[np.argmin(errors)]
    return vectors @ (targets / (values + best)[:, None]), left_out(best, slice(None))


def _misses(rows: np.ndarray, inverse: np.ndarray, count: int, residuals: np.ndarray) -> np.ndarray:
    """The residuals of some groups of one size, had each been left out of the fit."""
    size = rows.shape[1]
    if size == 1:  # the usual case, which needs no system solved
        leverages = np.einsum("gif,gif,f->gi", rows, rows, inverse) + 1 / count
        return residuals / (1 + STEADYING - leverages[..., None])
    hat = (rows * inverse) @ rows.swapaxes(1, 2) + 1 / count
    return np.linalg.solve((1 + STEADYING) * np.eye(size) - hat, residuals)
