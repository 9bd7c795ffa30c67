"""Logistic regression for rows with one label (softmax) or several (a sigmoid for each class)."""

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, minimize
from scipy.special import expit, log_softmax, logsumexp, softmax

MAX_STEPS = 400
LIGHT = 1e-4  # a penalty that only keeps a weight finite
STEADYING = 0.02  # so that a few rows without an error don't make a model certain
SMALLEST_MULTIPLE = 1e-3  # a score that says nothing still decides between equals


def probabilities(logits: np.ndarray, multilabel: bool) -> np.ndarray:
    return expit(logits) if multilabel else softmax(logits, axis=1)


def _softplus(logits: np.ndarray) -> np.ndarray:
    """log(1 + exp(x)). NumPy's ``logaddexp`` doesn't vectorise."""
    return np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))


def fit_multiples(
    evidence: list[np.ndarray],
    marks: sparse.csr_array,
    multilabel: bool,
    offsets: np.ndarray | float = 0.0,
) -> tuple[np.ndarray, float]:
    """A factor for each set of class scores, and one shift, that minimise the log loss.

    The logits are ``offsets + shift + Σ factor·scores``. With so few unknowns, a step's cost grows
    with the classes and not with their square.
    """
    spreads = np.array([max(part.std(), 1e-9) for part in evidence])
    rows, columns = marks.nonzero()

    def loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
        factors = vector[1:] / spreads
        logits = (
            offsets + vector[0] + sum(f * part for f, part in zip(factors, evidence, strict=True))
        )
        normalisers = _softplus(logits) if multilabel else logsumexp(logits, axis=1, keepdims=True)
        value = normalisers.sum() - logits[rows, columns].sum()
        errors = np.exp(logits - normalisers)
        errors[rows, columns] -= 1
        slopes = np.array([np.vdot(errors, part) for part in evidence]) / spreads
        gradient = np.append(errors.sum(), slopes) + STEADYING * vector
        return (value + STEADYING * vector @ vector / 2) / len(logits), gradient / len(logits)

    lowest = np.append(-np.inf, np.full(len(evidence), SMALLEST_MULTIPLE))
    start = np.append(0.0, np.full(len(evidence), 0.1))
    options = {"maxiter": MAX_STEPS, "ftol": 1e-13, "gtol": 1e-7}
    result = minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=Bounds(lowest), options=options
    )
    return result.x[1:] / spreads, float(result.x[0])


def fit_logistic(
    features: np.ndarray, marks: np.ndarray, ridge: float, multilabel: bool, groups: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Weights and biases that minimise the summed log loss plus ½·ridge·‖weights‖².

    If the features are ``groups`` sets of scores with a column for each class, the ridge pulls each
    set's weights towards a multiple of the identity, not towards zero. Few rows then suffice.
    """
    n_rows, width = features.shape
    n_classes = marks.shape[1]
    n_weights = width * n_classes
    mean = features.mean(axis=0)
    features = features - mean
    diagonal = (np.arange(groups * n_classes), np.tile(np.arange(n_classes), groups))

    def unpack(vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = vector[:n_weights].reshape(width, n_classes).copy()
        biases = vector[n_weights : n_weights + n_classes]
        multiples = vector[n_weights + n_classes :]
        weights[diagonal] += np.repeat(multiples, n_classes)
        return weights, biases

    ridges = np.append(np.full(n_weights, ridge), np.full(n_classes + groups, LIGHT))

    def loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
        weights, biases = unpack(vector)
        logits = features @ weights + biases
        if multilabel:
            normalisers = _softplus(logits)
            value = (normalisers - marks * logits).sum()
            errors = np.exp(logits - normalisers) - marks
        else:
            logs = log_softmax(logits, axis=1)
            value = -(marks * logs).sum()
            errors = np.exp(logs) - marks
        slopes = features.T @ errors
        shared = slopes[diagonal].reshape(groups, n_classes).sum(axis=1)
        gradient = np.concatenate([slopes.ravel(), errors.sum(axis=0), shared]) + ridges * vector
        penalty = ridges @ vector**2 / 2
        return (value + penalty) / n_rows, gradient / n_rows

    bounds = None
    if groups:  # a set of scores may be ignored, but not reversed
        lowest = np.append(np.full(n_weights + n_classes, -np.inf), np.zeros(groups))
        bounds = Bounds(lowest)
    options = {"maxiter": MAX_STEPS, "ftol": 1e-15, "gtol": 1e-9, "maxcor": 20}
    start = np.zeros(len(ridges))
    result = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    weights, biases = unpack(result.x)
    return weights, biases - mean @ weights
