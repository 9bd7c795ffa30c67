"""A logistic regression for each of many classes, by Newton's method with conjugate gradients.

The classes are separate problems on the same features. So they share each matrix product, while
each takes steps of its own length and drops out once it is solved.
"""

import numpy as np
from scipy.special import logit

from dxm._solvers.logistic import LIGHT

MOST_STEPS, MOST_CG_STEPS, MOST_HALVINGS = 100, 50, 40
#: A class is solved once a step promises to lower its summed loss by less than this.
TOLERANCE = 1e-10
#: The share of the squared gradient that a step's linear system may leave.
ROUGHNESS = 0.01
SUFFICIENT_DECREASE = 1e-4
WIDEST_ROTATED = 2048  # the principal axes of more features cost more than they spare
FLATTEST = 1e-20  # a curvature that keeps float32 from its slow, denormal numbers


def fit_sigmoids(
    features: np.ndarray, marks: np.ndarray, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """Weights and biases that minimise the summed log loss plus ½·ridge·‖weights‖².

    ``features`` is (n_rows, width), and ``marks`` (n_rows, n_classes) of 0 and 1.
    """
    n_rows, width = features.shape
    mean = features.mean(axis=0)
    design = np.column_stack([features - mean, np.ones(n_rows)])
    # Along the principal axes, the Hessian is near to its diagonal.
    axes = None
    if width <= WIDEST_ROTATED:
        _, axes = np.linalg.eigh(design[:, :-1].T @ design[:, :-1])
        design[:, :-1] = design[:, :-1] @ axes
    ridges = np.append(np.full(width, ridge), LIGHT)
    units = 1 / np.sqrt(np.einsum("ij,ij->j", design, design) + ridges)
    design *= units

    start = np.zeros((marks.shape[1], width + 1))
    start[:, -1] = logit((marks.sum(axis=0) + 0.5) / (n_rows + 1)) / units[-1]
    solved = _newton(design, np.ascontiguousarray(marks.T), ridges * units**2, start) * units
    weights = solved[:, :-1].T if axes is None else axes @ solved[:, :-1].T
    return weights, solved[:, -1] - mean @ weights


def _newton(
    design: np.ndarray, marks: np.ndarray, ridges: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """``marks`` and ``start`` have a row for each class, and so has the result."""
    single = design.astype(np.float32)
    squares = single**2
    solved, classes = start.copy(), np.arange(len(start))
    weights = start
    logits = weights @ design.T
    losses, chances = _losses(weights, logits, marks, ridges)
    for _ in range(MOST_STEPS):
        gradients = (chances - marks) @ design + ridges * weights
        curvatures = np.maximum(chances * (1 - chances), FLATTEST).astype(np.float32)
        diagonals = curvatures @ squares + ridges + FLATTEST
        is_open = np.vecdot(gradients, gradients / diagonals) > TOLERANCE
        if not is_open.any():
            break
        classes, weights, marks = classes[is_open], weights[is_open], marks[is_open]
        gradients, logits, before = gradients[is_open], logits[is_open], losses[is_open]
        steps = _steps(single, curvatures[is_open], ridges, diagonals[is_open], gradients)

        promised = SUFFICIENT_DECREASE * np.vecdot(gradients, steps)
        moves = steps @ design.T
        weights, logits = weights + steps, logits + moves
        losses, chances = _losses(weights, logits, marks, ridges)
        for halvings in range(1, MOST_HALVINGS):
            share = 0.5**halvings
            far = np.flatnonzero(losses > before * (1 + 1e-14) + 2 * share * promised)
            if not len(far):
                break
            weights[far] -= share * steps[far]
            logits[far] -= share * moves[far]
            losses[far], chances[far] = _losses(weights[far], logits[far], marks[far], ridges)
        solved[classes] = weights
    return solved


def _losses(
    weights: np.ndarray, logits: np.ndarray, marks: np.ndarray, ridges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each class's objective, and each row's chance of having the class."""
    odds = np.exp(-np.abs(logits))  # of the less likely outcome
    is_likely = logits > 0
    losses = np.vecdot(is_likely - marks, logits) + np.log1p(odds).sum(axis=1)
    return losses + weights**2 @ ridges / 2, np.where(is_likely, 1.0, odds) / (1 + odds)


def _steps(
    design: np.ndarray,
    curvatures: np.ndarray,
    ridges: np.ndarray,
    diagonals: np.ndarray,
    gradients: np.ndarray,
) -> np.ndarray:
    """Each class's Newton step, roughly. Float32 will do for that, since gradients are exact."""
    steps = np.zeros_like(gradients)
    residuals = -gradients
    directions = residuals / diagonals
    sizes = np.vecdot(residuals, directions)
    enough = ROUGHNESS * sizes
    for _ in range(MOST_CG_STEPS):
        some = np.flatnonzero(sizes > enough)
        if not len(some):
            break
        along = directions[some]
        products = (along.astype(np.float32) @ design.T * curvatures[some]) @ design
        products = products + (ridges + FLATTEST) * along
        lengths = (sizes[some] / np.vecdot(along, products))[:, None]
        steps[some] += lengths * along
        residuals[some] -= lengths * products
        scaled = residuals[some] / diagonals[some]
        smaller = np.vecdot(residuals[some], scaled)
        directions[some] = scaled + (smaller / sizes[some])[:, None] * along
        sizes[some] = smaller
    return steps
