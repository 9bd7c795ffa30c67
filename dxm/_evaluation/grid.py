"""The grid that scores are rounded to, so that rounding noise can't split a tie."""

import numpy as np

from dxm._solvers.ranking.measures import grid_steps

MODEL_BITS = 30  # with the relevance bit, a rounded score fills an int32, which sorts fastest
BATCH_SCORES = 1 << 24


def model_steps(scores: np.ndarray) -> np.ndarray:
    """Each row's grid for a model's scores, which are made from numbers of about 1."""
    return grid_steps(scores, MODEL_BITS, 1.0)


def rounded(scores: np.ndarray) -> np.ndarray:
    steps = model_steps(np.ascontiguousarray(scores))[:, None]
    return np.rint(scores / steps) * steps + 0.0


def score_batches(n_queries: int, n_items: int) -> list[slice]:
    """Batches of queries whose scores fit in memory. There is always one."""
    step = max(BATCH_SCORES // max(n_items, 1), 1)
    return [slice(start, start + step) for start in range(0, max(n_queries, 1), step)]


def best_items(scores: np.ndarray, top: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns and scores of each row's ``top`` items; of equals, the first."""
    top = min(top, scores.shape[1])
    columns = np.empty((len(scores), top), np.int64)
    for row, values in enumerate(scores):
        contenders = np.flatnonzero(values >= np.partition(values, -top)[-top])
        columns[row] = contenders[np.argsort(-values[contenders], kind="stable")[:top]]
    return columns, np.take_along_axis(scores, columns, axis=1)
