"""The feature space in which items are ranked, and how good one is on held-out rows."""

from collections.abc import Callable
from itertools import permutations

import numpy as np

from dxm._data.groups import Distinct
from dxm._data.parameters import Rule
from dxm._metrics.evaluator import Evaluator
from dxm._metrics.grid import COARSE
from dxm._metrics.names import Metric

TARGET = "target"
AUTO = "auto"
SPACE = Rule(f"{TARGET!r}, {AUTO!r} or a modality's name", lambda x: isinstance(x, str))

BY_CLASS = [Metric("map")]
# The first alone is noisy where pairs rank low, and the second is always 1 where they rank high.
BY_PAIR = [Metric("pair_mrr"), Metric("percentage", 0.2)]


def shortened(rows: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    """Rows with no more columns than there are atoms.

    Inner products are kept wherever one of the two rows is a mixture of the atoms.
    """
    if rows.shape[1] <= len(atoms):
        return rows
    # A QR basis would be arbitrary where atoms depend on each other, and an index must last.
    left, _, right = np.linalg.svd(atoms, full_matrices=False)
    return rows @ (left @ right).T


def quality(
    vectors: Callable[[str, str], np.ndarray],
    modalities: list[str],
    space: str,
    rows: Distinct,
    metrics: list[Metric],
) -> float:
    """The mean of ``metrics`` over all directions. ``vectors`` takes a modality and a space."""
    evaluator = Evaluator(metrics, rows)
    figures = []
    for source, target in permutations(modalities, 2):
        ranked_in = target if space == TARGET else space
        scores = vectors(source, ranked_in) @ vectors(target, ranked_in).T
        table = evaluator(scores, COARSE, rows)
        figures.append(np.nanmean(table[:, : len(metrics)]))
    return float(np.mean(figures))
