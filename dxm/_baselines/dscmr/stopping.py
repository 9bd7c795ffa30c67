"""How long to train, judged on held-out training rows."""

from itertools import permutations
from typing import TYPE_CHECKING

import numpy as np

from dxm.metrics import mean_average_precision

from .inputs import unit

if TYPE_CHECKING:
    from .network import Network

HELD_SHARE = 0.2
MOST_HELD_ROWS = 1000


def hold_out(groups: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on and the rows to judge by, which share no group."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(groups.max() + 1)
    rows_so_far = np.cumsum(np.bincount(groups)[order])
    wanted = min(HELD_SHARE * len(groups), MOST_HELD_ROWS)
    n_groups = min(np.searchsorted(rows_so_far, wanted) + 1, len(order) - 1)
    is_held = np.isin(groups, order[:n_groups])
    held = rng.permutation(np.flatnonzero(is_held))[:MOST_HELD_ROWS]
    return np.flatnonzero(~is_held), held


def can_judge(labels: np.ndarray) -> bool:
    """MAP is 1 for any ranking of rows that all share labels with each other."""
    marks = labels.astype(np.float32)
    return bool((marks @ marks.T == 0).any())


def held_out_map(network: "Network", held: np.ndarray, labels: np.ndarray) -> float:
    """The mean over all directions."""
    points = [unit(rows) for rows in network.embed(held).values()]
    figures = [
        mean_average_precision(queries @ items.T, labels[held], labels[held])
        for queries, items in permutations(points, 2)
    ]
    return float(np.mean(figures))
