"""Logistic regression for rows with one label (softmax) or several (a sigmoid for each class)."""

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, minimize
from scipy.special import expit, log_softmax, logit, logsumexp, softmax

MAX_STEPS = 400
WIDEST_TURNED = 512  # more features aren't worth an eigenproblem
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
    mean = features.mean(axis=0)
    features = features - mean
    diagonal = (np.arange(groups * n_classes), np.tile(np.arange(n_classes), groups))

    # In these coordinates the loss curves about equally in all directions, which spares most steps.
    variances, axes = _principal_axes(features)
    priors = (marks.sum(axis=0) + 0.5) / (n_rows + 1)
    curvatures = priors * (1 - priors)
    weight_units = 1 / np.sqrt(np.outer(np.maximum(variances, 0), curvatures) + ridge)
    bias_units = 1 / np.sqrt(n_rows * curvatures + LIGHT)

    def unpack(vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        steps = vector.reshape(width + 1, n_classes)
        return axes @ (weight_units * steps[:-1]), bias_units * steps[-1]

    def loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
        weights, biases = unpack(vector)
        value, errors = _log_loss(features @ weights + biases, marks, multilabel)
        # The best multiples follow from the weights. A set may be ignored, but not reversed.
        traces = weights[diagonal].reshape(groups, n_classes).sum(axis=1)
        multiples = np.maximum(ridge * traces / (ridge * n_classes + LIGHT), 0.0)
        weights[diagonal] -= np.repeat(multiples, n_classes)
        value += ridge * np.vdot(weights, weights) / 2
        value += LIGHT * (biases @ biases + multiples @ multiples) / 2
        by_weight = weight_units * (axes.T @ (features.T @ errors + ridge * weights))
        by_bias = bias_units * (errors.sum(axis=0) + LIGHT * biases)
        return value, np.vstack([by_weight, by_bias]).ravel()

    start = np.zeros((width + 1, n_classes))
    biases = logit(priors) if multilabel else np.log(priors) - np.log(priors).mean()
    start[-1] = biases / bias_units
    options = {"maxiter": MAX_STEPS, "ftol": 1e-15, "gtol": 1e-6}
    result = minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    weights, biases = unpack(result.x)
    return weights, biases - mean @ weights


def _principal_axes(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray | sparse.dia_array]:
    """The sums of squares along some orthonormal axes, and those as columns."""
    if centred.shape[1] <= WIDEST_TURNED:
        return np.linalg.eigh(centred.T @ centred)
    return np.einsum("ij,ij->j", centred, centred), sparse.eye_array(centred.shape[1])


def _log_loss(logits: np.ndarray, marks: np.ndarray, multilabel: bool) -> tuple[float, np.ndarray]:
    """Its sum over the rows, and its slope in each logit."""
    if not multilabel:
        logs = log_softmax(logits, axis=1)
        return -np.vdot(marks, logs), np.exp(logs) - marks
    odds = np.exp(-np.abs(logits))  # of the less likely outcome
    value = np.maximum(logits, 0).sum() + np.log1p(odds).sum() - np.vdot(marks, logits)
    return value, np.where(logits > 0, 1.0, odds) / (1 + odds) - marks
