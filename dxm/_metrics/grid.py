"""The grid that scores are rounded to, so that rounding noise can't split a tie.

A query's scores are rounded to multiples of one step, which grows with their range up to a limit.
Beyond that limit the query is *wide*: its large scores keep their leading bits instead. So an
outlier, such as a filler of -1e30, can't flatten the others.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

BATCH_SCORES = 1 << 24
NOISE = 2.0**-40  # scores this close, relative to their size, differ by rounding alone
NOISE_BITS = 12  # the last of a float64's 52, which lie below NOISE
LARGEST = float(np.finfo(np.float64).max)
SMALLEST_STEP = 2.0**-1000
HIGHEST_ORDINAL = 2.0**51
SORTED_WHOLE = 256  # so few scores don't repay a partition before the sort


class Scale(NamedTuple):
    """The grid as it applies to one query: its best score, and the step of its rounding."""

    best: float
    step: float
    is_wide: bool
    key_type: type

    def evenly_spaced(self, scores: np.ndarray) -> tuple[np.ndarray, float, float]:
        """Values that rank and tie as these scores do, a bound on the best, and their step."""
        if self.is_wide:
            return _ordinals(round_scores(scores, self.step)), HIGHEST_ORDINAL, 1.0
        return scores, self.best, self.step


@dataclass(frozen=True)
class ScoreGrid:
    """The rule for a query's step.

    Its range of scores is cut into at most 2^``bits`` steps. A step is never finer than the
    rounding noise in numbers of size ``unit``, nor coarser than ``largest_step``. ``key_type`` is
    the integer type that holds a score's level for sorting.
    """

    bits: int
    unit: float
    key_type: type
    largest_step: float

    def steps(self, scores: np.ndarray) -> np.ndarray:
        """For each row, the power of two that its scores are rounded to."""
        return np.minimum(self.spanning_steps(scores), self.largest_step)

    def spanning_steps(self, scores: np.ndarray) -> np.ndarray:
        """The same without the limit. No score of a row moves by more than its step."""
        return self._step_between(scores.min(axis=1), scores.max(axis=1))

    def _step_between(self, low: Any, high: Any) -> Any:
        fitting = high / 2**self.bits - low / 2**self.bits
        noise = NOISE * np.maximum(np.maximum(-low, high), self.unit)
        least = np.maximum(np.maximum(fitting, noise), SMALLEST_STEP)
        return 2.0 ** np.ceil(np.log2(least * (1 + 1e-6)))

    def scale(self, worst: float, best: float) -> Scale:
        step = self._step_between(worst, best)
        if step > self.largest_step:
            return Scale(best, self.largest_step, True, np.int64)
        return Scale(best, step, False, self.key_type)

    def levels(self, scores: np.ndarray) -> np.ndarray:
        """A whole number for each score: 0 for its row's best, and higher for worse ones."""
        steps = self.spanning_steps(scores)
        key_type: type
        if steps.max() > self.largest_step:
            places, key_type = _ordinals(self.rounded(scores)), np.int64
        else:
            places, key_type = np.rint(scores / steps[:, None]), self.key_type
        return (places.max(axis=1, keepdims=True) - places).astype(key_type)

    def rounded(self, scores: np.ndarray) -> np.ndarray:
        return round_scores(scores, self.steps(scores)[:, None])


#: For dxm's own scores, which are made from numbers of about 1. With the relevance bit, a rounded
#: score fills an int32, which sorts fastest.
COARSE = ScoreGrid(30, 1.0, np.int32, 2.0**-22)
#: For inner products of a user's vectors, whose scale is unknown.
FINE = ScoreGrid(50, 0.0, np.int64, 2.0**-36)
#: For scores that dxm didn't compute. Each keeps its leading bits, however small it is.
GIVEN = ScoreGrid(50, 0.0, np.int64, SMALLEST_STEP)


def round_scores(scores: np.ndarray, step: Any) -> np.ndarray:
    """To multiples of ``step``, and then to 40 bits of each score's own size."""
    if np.all(step <= SMALLEST_STEP):  # which would move no score that matters
        rounded = np.add(scores, 0.0, dtype=np.float64)
    else:
        with np.errstate(over="ignore"):
            rounded = np.rint(scores / step)
            if np.abs(rounded).max(initial=0) <= 1 / NOISE:
                return rounded * step + 0.0
            rounded = np.where(np.isinf(rounded), scores, rounded * step + 0.0)
    bits = rounded.view(np.int64)
    bits += 1 << (NOISE_BITS - 1)
    bits &= -(1 << NOISE_BITS)
    return np.clip(rounded, -LARGEST, LARGEST, out=rounded)


def _ordinals(rounded: np.ndarray) -> np.ndarray:
    """Whole numbers in the order of rounded scores. A float's bits rise with its size."""
    sizes = np.abs(rounded).view(np.int64)
    sizes >>= NOISE_BITS
    return np.copysign(sizes, rounded)


def with_finite_fillers(scores: Any) -> Any:
    """Minus infinity, as for an item that was never retrieved, becomes the lowest number.

    What is no dense table of floats is returned as it is, for the caller's checks.
    """
    try:
        values = np.asanyarray(scores)  # which keeps a mask
    except (TypeError, ValueError, RuntimeError):
        return scores
    if values.dtype.kind != "f" or not (values == -np.inf).any():
        return scores
    return np.maximum(values, -LARGEST, dtype=np.float64)


def score_batches(n_queries: int, n_items: int) -> list[slice]:
    """Batches of queries whose scores fit in memory. There is always one."""
    step = max(BATCH_SCORES // max(n_items, 1), 1)
    return [slice(start, start + step) for start in range(0, max(n_queries, 1), step)]


def top_k(scores: np.ndarray, count: int) -> np.ndarray:
    """The positions of a vector's ``count`` highest scores, best first. Of equals, the first."""
    if len(scores) <= max(count, SORTED_WHOLE):
        return np.argsort(-scores, kind="stable")[:count]
    contenders = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return contenders[np.argsort(-scores[contenders], kind="stable")[:count]]


def best_items(scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """``top_k`` of each row of (n_queries, n_items): the columns, and their scores."""
    columns = np.empty((len(scores), min(count, scores.shape[1])), np.int64)
    for row, values in enumerate(scores):
        columns[row] = top_k(values, count)
    return columns, np.take_along_axis(scores, columns, axis=1)
