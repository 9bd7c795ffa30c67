"""Trying a user's model on a few rows, to see whether it still behaves as it did."""

import warnings
from collections.abc import Mapping
from itertools import permutations

import numpy as np

from dxm._errors import DxmWarning
from dxm._estimator.encoding import require_one_width, vectors_for_ranking
from dxm._estimator.gallery import InMemoryGallery
from dxm._estimator.hooks import MethodHooks

Rows = Mapping[str, np.ndarray]

TOLERANCE = 1e-3  # of the largest value; a network in float32 moves far less with its batch
SAME_CALL = 1e-5  # for the same rows in the same block, perhaps on another machine


def outputs(method: MethodHooks, rows: Rows, block_rows: int | None = None) -> list[np.ndarray]:
    """The items' vectors, the queries' vectors and the scores, for every direction."""
    found = []
    with warnings.catch_warnings(action="ignore", category=DxmWarning):
        for source, target in permutations(rows, 2):
            items = _in_blocks(method, rows[target], target, None, block_rows)
            queries = _in_blocks(method, rows[source], source, target, block_rows)
            gallery = InMemoryGallery.of(method, items, source, target)
            scores = [gallery.scores(block) for block in _blocks(queries, block_rows)]
            found += [items, queries, np.concatenate(scores)]
    return found


def _blocks(rows: np.ndarray, step: int | None) -> list[np.ndarray]:
    return np.split(rows, range(step, len(rows), step)) if step else [rows]


def _in_blocks(
    method: MethodHooks, rows: np.ndarray, modality: str, target: str | None, step: int | None
) -> np.ndarray:
    parts = [vectors_for_ranking(method, part, modality, target) for part in _blocks(rows, step)]
    require_one_width(method, modality, *(part.shape[1] for part in parts))
    return np.concatenate(parts)


def agree(first: list[np.ndarray], second: list[np.ndarray], tolerance: float = TOLERANCE) -> bool:
    return len(first) == len(second) and all(
        one.shape == other.shape and np.abs(one - other).max() <= tolerance * np.abs(one).max()
        for one, other in zip(first, second, strict=True)
    )
