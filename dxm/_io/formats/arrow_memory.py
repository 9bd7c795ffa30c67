"""Arrow's memory pool, which keeps what was freed, where NumPy can't use it."""

import pyarrow as pa


def release_unused() -> None:
    """Call it between two steps, so that their needs don't add up."""
    pa.default_memory_pool().release_unused()
