"""The grid that scores are rounded to, so that rounding noise can't split a tie."""

from dataclasses import dataclass
from typing import Any

import numpy as np

BATCH_SCORES = 1 << 24
NOISE = 2.0**-40  # scores this close, relative to the largest, differ by rounding alone


@dataclass(frozen=True)
class ScoreGrid:
    """Up to 2^bits steps over a query's range, coarser than noise in numbers of size ``unit``."""

    bits: int
    unit: float
    key_type: type

    def steps(self, scores: np.ndarray) -> np.ndarray:
        """For each row, the power of two that its scores are rounded to."""
        return self.steps_between(scores.min(axis=1), scores.max(axis=1))

    def steps_between(self, low: Any, high: Any) -> Any:
        """The same from the extremes: of one row, or arrays of them."""
        fitting = high / 2**self.bits - low / 2**self.bits
        noise = NOISE * np.maximum(np.maximum(-low, high), self.unit)
        least = np.maximum(np.maximum(fitting, noise), 1e-300)
        return 2.0 ** np.ceil(np.log2(least * (1 + 1e-6)))

    def levels(self, scores: np.ndarray) -> np.ndarray:
        """By how many steps each score lies below its row's best."""
        steps = np.rint(scores / self.steps(scores)[:, None])
        return (steps.max(axis=1, keepdims=True) - steps).astype(self.key_type)

    def rounded(self, scores: np.ndarray) -> np.ndarray:
        steps = self.steps(scores)[:, None]
        return np.rint(scores / steps) * steps + 0.0


#: For dxm's own scores, which are made from numbers of about 1. With the relevance bit, a rounded
#: score fills an int32, which sorts fastest.
COARSE = ScoreGrid(30, 1.0, np.int32)
#: For scores of which nothing is known.
FINE = ScoreGrid(50, 0.0, np.int64)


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
