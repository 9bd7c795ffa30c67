"""Low-rank maps that rank lists with a large margin: a structural SVM for average precision."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dxm._solvers.jit import kernel

STEP_ROWS = 240  # they are dealt into lists
ROUND_STEPS = 50
FIRST_RATE = 0.02  # for rows of about unit length
MOMENTUM = 0.9
SQUARES_MOMENTUM = 0.99


@dataclass(frozen=True)
class MarginSettings:
    rank: int
    penalty: float
    list_size: int
    rounds: int
    seed: int


def hinge(scores: np.ndarray, relevant: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each list's loss at its most violated ranking, and the slope by each of its scores.

    A list is a row. One that lacks relevant or irrelevant items has no loss.
    """
    return _hinge(scores, relevant, np.argsort(-scores, axis=1, kind="stable"))


@kernel
def _hinge(
    scores: np.ndarray, relevant: np.ndarray, orders: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Yue et al.'s search: in order of score, each irrelevant item finds its place on its own."""
    n_lists, length = scores.shape
    losses = np.zeros(n_lists)
    slopes = np.zeros((n_lists, length))
    good = np.empty(length, np.int64)
    bad = np.empty(length, np.int64)
    for row in range(n_lists):
        n_good = n_bad = 0
        for item in orders[row]:
            if relevant[row, item]:
                good[n_good] = item
                n_good += 1
            else:
                bad[n_bad] = item
                n_bad += 1
        weight = 2 / max(n_good * n_bad, 1)
        for j in range(1, n_bad + 1):
            gain = best = 0.0
            place = n_good
            for k in range(n_good, 0, -1):  # irrelevant item j moves ahead of relevant item k
                lost_precision = k / (n_good * (k + j) * (k + j - 1))
                margin = scores[row, good[k - 1]] - scores[row, bad[j - 1]]
                gain += lost_precision - weight * margin
                if gain > best:
                    best = gain
                    place = k - 1
            losses[row] += best
            slopes[row, bad[j - 1]] = weight * (n_good - place)
            for k in range(place, n_good):
                slopes[row, good[k]] -= weight
    return losses, slopes


def fit_maps(
    rows: dict[str, np.ndarray],
    labels: sparse.csr_array,
    directions: Sequence[tuple[str, str]],
    settings: MarginSettings,
) -> tuple[dict[str, np.ndarray], list[float]]:
    """A map for each modality, and the objective's mean over each round's steps.

    The objective is ½·penalty·Σ‖map‖² plus each direction's mean hinge. It is minimised by Adam on
    random lists, at a rate that falls to zero.
    """
    rng = np.random.default_rng(settings.seed)
    # The steps are taken for rows of about unit length, so that units don't matter to them.
    lengths = {m: np.linalg.norm(x) / np.sqrt(len(x)) or 1.0 for m, x in rows.items()}
    penalties = _penalties(settings.penalty, lengths)
    # Zero is a stationary point, so the start is random.
    maps = {m: FIRST_RATE * rng.normal(size=(x.shape[1], settings.rank)) for m, x in rows.items()}
    optimisers = {m: _Adam(matrix) for m, matrix in maps.items()}
    objective = []
    n_steps = settings.rounds * ROUND_STEPS
    for step in range(n_steps):
        lists = _draw_lists(labels.shape[0], settings.list_size, rng)
        batch = {m: x[lists.ravel()] / lengths[m] for m, x in rows.items()}
        points = {m: (x @ maps[m]).reshape(*lists.shape, -1) for m, x in batch.items()}
        value, slopes = _loss(points, _relevance(labels, lists), directions)
        for m, matrix in maps.items():
            value += penalties[m] * np.vdot(matrix, matrix) / 2
            gradient = batch[m].T @ slopes[m].reshape(lists.size, -1) + penalties[m] * matrix
            optimisers[m].step(gradient, FIRST_RATE * (1 - step / n_steps))
        objective.append(value)
    by_round = np.reshape(objective, (-1, ROUND_STEPS)).mean(axis=1)
    return {m: matrix / lengths[m] for m, matrix in maps.items()}, by_round.tolist()


def _penalties(penalty: float, lengths: dict[str, float]) -> dict[str, float]:
    """The penalty on each map of the rescaled rows that leaves the scores at the minimum alike."""
    if len(lengths) == 2:  # two maps can trade a factor, and equal sizes are the easiest to reach
        return dict.fromkeys(lengths, penalty / np.prod(list(lengths.values())))
    return {m: penalty / length**2 for m, length in lengths.items()}


def _draw_lists(n_rows: int, list_size: int, rng: np.random.Generator) -> np.ndarray:
    """Row numbers, with a row for each list. Every member of a list is also a query for it."""
    length = min(list_size, n_rows)
    n_lists = max(min(STEP_ROWS, n_rows) // length, 1)
    return rng.choice(n_rows, (n_lists, length), replace=False)


def _relevance(labels: sparse.csr_array, lists: np.ndarray) -> np.ndarray:
    """For each query, which members of its list share a label with it."""
    marks = labels[lists.ravel()].toarray().reshape(*lists.shape, -1).astype(np.float32)
    return (marks @ marks.mT > 0).reshape(lists.size, -1)


def _loss(
    points: dict[str, np.ndarray], relevant: np.ndarray, directions: Sequence[tuple[str, str]]
) -> tuple[float, dict[str, np.ndarray]]:
    """The directions' mean hinges, summed, and the slope by each point."""
    total = 0.0
    slopes = {m: np.zeros_like(values) for m, values in points.items()}
    for source, target in directions:
        scores = points[source] @ points[target].mT
        losses, by_score = hinge(scores.reshape(relevant.shape), relevant)
        by_score = by_score.reshape(scores.shape) / len(losses)
        total += losses.mean()
        slopes[source] += by_score @ points[target]
        slopes[target] += by_score.mT @ points[source]
    return total, slopes


class _Adam:
    """Changes a matrix in place."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = matrix
        self.mean = np.zeros_like(matrix)
        self.squares = np.zeros_like(matrix)
        self.steps = 0

    def step(self, gradient: np.ndarray, rate: float) -> None:
        self.steps += 1
        self.mean += (1 - MOMENTUM) * (gradient - self.mean)
        self.squares += (1 - SQUARES_MOMENTUM) * (gradient**2 - self.squares)
        size = np.sqrt(self.squares / (1 - SQUARES_MOMENTUM**self.steps)) + 1e-8
        self.matrix -= rate / (1 - MOMENTUM**self.steps) * self.mean / size
