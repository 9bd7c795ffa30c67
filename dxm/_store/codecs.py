"""From rows to the bytes of their chunks and back, by zarr-python.

Zarr works on chunks in memory, and ``Files`` moves them. So writes are synced and fenced, and a
missing chunk is an error, where Zarr's own stores would take it for one of zeros.
"""

import asyncio
from collections.abc import Coroutine, Mapping
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
import zarr
from zarr.api.asynchronous import create_array
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.core.buffer.cpu import Buffer
from zarr.core.sync import sync
from zarr.storage import MemoryStore, StorePath

T = TypeVar("T")


@lru_cache(maxsize=1024)
def metadata(
    shape: tuple[int, ...], chunk_shape: tuple[int, ...], dtype: np.dtype[Any], compressed: bool
) -> Any:
    """Zarr's metadata for an array. These codecs and keys are part of dxm's format."""
    creating = create_array(
        {},
        shape=shape,
        chunks=chunk_shape,
        dtype=str if dtype == np.object_ else dtype,
        compressors=[ZstdCodec(level=1), Crc32cCodec()] if compressed else [Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
        zarr_format=3,
    )
    return _wait_for(creating).metadata


def encode(layout: Any, start: int, rows: np.ndarray) -> dict[str, bytes]:
    """By their names, the chunks that these rows fill. ``layout`` is the array's ``metadata``."""
    chunks: dict[str, Any] = {}
    # Zarr would write strings in the order in which they lie in memory.
    rows = np.ascontiguousarray(rows)
    _wait_for(_array(layout, chunks).setitem(slice(start, start + len(rows)), rows))
    return {name: chunks.pop(name).to_bytes() for name in list(chunks)}


def decode(layout: Any, chunks: Mapping[str, bytes], start: int, stop: int) -> np.ndarray | None:
    """Some rows, from all of the chunks that hold them. None if one of those was altered."""
    buffers = {name: Buffer.from_bytes(content) for name, content in chunks.items()}
    try:
        return _wait_for(_array(layout, buffers).getitem(slice(start, stop)))
    except (ValueError, RuntimeError):
        return None


def _array(layout: Any, chunks: dict[str, Any]) -> Any:
    # A chunk that exists is done, so chunks of zeros are written too.
    return zarr.AsyncArray(layout, StorePath(MemoryStore(chunks)), {"write_empty_chunks": True})


def _wait_for(request: Coroutine[Any, Any, T]) -> T:
    """Zarr would hand each chunk to other threads, which costs more than the work."""
    if _is_in_event_loop():
        return sync(request)
    with asyncio.Runner(loop_factory=_LoopWithoutThreads) as runner:
        # Not runner.run, whose handler for Ctrl-C formats every result as text.
        return runner.get_loop().run_until_complete(request)


def _is_in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


class _LoopWithoutThreads(asyncio.SelectorEventLoop):
    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        result = self.create_future()
        result.set_result(func(*args))
        return result
