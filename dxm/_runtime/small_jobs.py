"""Keeping a job in this process when it would be over before workers have started."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from dxm._runtime.cluster import Cluster, current
from dxm._runtime.rows import stored_values
from dxm._store.dataset import Split
from dxm._store.manifests import Segment

MOST_ROWS = 4096
MOST_VALUES = 1 << 21


def here_if_small(n_rows: int, n_values: int) -> AbstractContextManager[Any]:
    """The context for a job of this size. Workers that were asked for, or are running, are used."""
    cluster = current()
    is_small = n_rows <= MOST_ROWS and n_values <= MOST_VALUES
    if is_small and not cluster._is_asked_for and cluster._connection is None:
        return Cluster(workers=0, progress=cluster._progress)
    return nullcontext()


def size_of_ranking(queries: Segment, items: Segment) -> tuple[int, int]:
    """The rows of the longer side, and the values that hold the vectors of both."""
    stored = [one.vectors for side in (queries, items) for one in side.encodings.values()]
    return max(len(queries.ids), len(items.ids)), sum(map(stored_values, stored))


def size_of(splits: Iterable[Split]) -> tuple[int, int]:
    """Their rows, and the values that hold their features."""
    n_rows = n_values = 0
    for split in splits:
        n_rows += len(split)
        n_values += sum(map(stored_values, split.features.values()))
    return n_rows, n_values
