"""Batches of inputs that have one shape. Nothing is padded, so no item affects another."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

BATCH = 16


@contextmanager
def inference() -> Iterator[None]:
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in a worker, so that their number can't change a feature
    try:
        with torch.inference_mode():
            yield
    finally:
        torch.set_num_threads(threads)


def in_slices(items: list[Any]) -> Iterator[list[Any]]:
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))


def by_shape(
    inputs: Sequence[Mapping[str, Any]], embed: Callable[..., Any], device: Any
) -> np.ndarray:
    """Apply ``embed`` to items that were each prepared alone, and keep their order."""
    import torch

    alike = defaultdict(list)
    for position, tensors in enumerate(inputs):
        shapes = tuple(tensor.shape for tensor in tensors.values())
        alike[shapes].append(position)
    rows: dict[int, np.ndarray] = {}
    for positions in alike.values():
        for batch in in_slices(positions):
            joined = {name: torch.cat([inputs[i][name] for i in batch]) for name in inputs[0]}
            moved = {name: tensor.to(device) for name, tensor in joined.items()}
            rows.update(zip(batch, embed(**moved).cpu().numpy(), strict=True))
    return np.stack([rows[position] for position in range(len(inputs))])
