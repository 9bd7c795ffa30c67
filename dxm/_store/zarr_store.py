"""The store through which zarr-python reads and writes an array's chunks."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterable
from typing import Any, TypeVar

from zarr.abc.store import ByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.core.sync import sync

from dxm._store.documents import missing
from dxm._store.files import Files

T = TypeVar("T")


def wait_for(request: Coroutine[Any, Any, T], is_local: bool) -> T:
    """The result of one of Zarr's coroutines.

    Zarr hands each chunk to other threads, so that a bucket's chunks are fetched at the same time.
    On a local disk that would cost more than the work, so it is done in this thread.
    """
    if not is_local or _is_in_event_loop():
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


class ChunkStore(Store):
    """Whole chunks by way of ``Files``, so writes are synced and fenced.

    Zarr's own stores take a missing chunk for one of zeros. Here it is an error.
    """

    supports_writes = True
    supports_deletes = False
    supports_listing = False

    def __init__(self, files: Files) -> None:
        super().__init__(read_only=False)
        self._files = files

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ChunkStore) and other._files == self._files

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer:
        assert byte_range is None, "only sharded arrays are read in parts"
        return prototype.buffer.from_bytes(await asyncio.to_thread(self._read, key))

    def _read(self, key: str) -> bytes:
        content = self._files.read(key)
        if content is None:
            raise missing(self._files, key)
        return content

    async def set(self, key: str, value: Buffer) -> None:
        await asyncio.to_thread(self._files.write, key, value.to_bytes())

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self._files.read, key) is not None

    # Zarr requires these of every store, and calls none of them to read or write whole chunks.

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        raise NotImplementedError

    async def delete(self, key: str) -> None:
        raise NotImplementedError

    def list(self) -> AsyncIterator[str]:
        raise NotImplementedError

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        raise NotImplementedError

    def list_dir(self, prefix: str) -> AsyncIterator[str]:
        raise NotImplementedError
