"""Keeping memory in bounds: mainly checks on what a file declares, before any of it is loaded."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path

import psutil
import pyarrow as pa

from dxm._errors import InputError, JobError
from dxm._runtime.faults import MOVE_IT, on_its_disk

MOST_ROWS = 100_000_000
MOST_FEATURES = 10_000_000
MOST_DENSE_VALUES = 100_000_000_000
MOST_CLASSES = 100_000
#: Up to here, whatever a file declares costs little, and so is believed.
HARMLESS_BYTES = 1 << 27
HARMLESS_CELLS = 1 << 22
HARMLESS_ROWS = 1_000_000
#: Data seldom packs to less than a hundredth, or leaves out more than 99 rows of 100.
USUAL_RATIO = 100
#: Links and containers can form loops, and loops that branch would be followed for hours.
MOST_LEVELS = MOST_VISITS = 8


def beyond_limits(shape: Sequence[int], is_sparse: bool = False) -> str | None:
    """Why an array of this shape is not read, if it isn't."""
    shape = tuple(map(int, shape))
    n_dense = 0 if is_sparse else math.prod(shape)
    if max(shape, default=0) <= MOST_ROWS and n_dense <= MOST_DENSE_VALUES:
        return None
    return (
        f"has shape {shape}. dxm reads up to {MOST_ROWS:,} rows, {MOST_FEATURES:,} features and "
        f"{MOST_DENSE_VALUES:,} dense values"
    )


def exceeds_expansion_ratio(declared: int, held: int, harmless: int = HARMLESS_BYTES) -> bool:
    """Whether something is large, and far larger than what its file holds."""
    return declared > max(harmless, USUAL_RATIO * held)


def hollow(shape: Sequence[int], n_held: int) -> str:
    return (
        f"has shape {tuple(map(int, shape))}, but holds only {n_held:,} values. Check its shape, "
        "and that it was saved whole"
    )


def require_disk(size: int, packed: Path, file: object, folder: Path) -> None:
    """An ordinary file that doesn't fit is the disk's fault."""
    free = shutil.disk_usage(folder).free
    if size <= free:
        return
    problem = f"{file} unpacks to {size:,} bytes, but {on_its_disk(folder)}, has {free:,} free."
    if exceeds_expansion_ratio(size, packed.stat().st_size):
        raise InputError(f"{problem} Check that it is the file you meant.")
    raise JobError(f"{problem} {MOVE_IT}")


def require_memory(size: float, file: object, remedy: str) -> None:
    if size > psutil.virtual_memory().total:
        raise InputError(f"{file} is too large to load whole. {remedy}.")


def release_unused() -> None:
    """Call it between two steps, so that their needs don't add up."""
    pa.default_memory_pool().release_unused()
