"""What Dask itself unpickles and calls.

It does so in a worker's event loop, which sends no heartbeat meanwhile. So this module imports
little, and all else is unpickled, imported and run in other threads.
"""

import asyncio
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import cloudpickle
from dask.sizeof import sizeof

from dxm._runtime.trace import Span, timed
from dxm._timing import CODE, loading

TOPIC = "dxm-tasks"


class Payload:
    """A value that Dask neither searches for keys nor takes apart. Only its user unpickles it.

    Dask would leave its arrays inside the message, at any address. NumPy multiplies an unaligned
    array by another route, so a result's last bit would depend on where its task ran.
    """

    def __init__(self, contents: Any, pickled: bytes | None = None) -> None:
        self._contents = contents
        self._pickled = pickled
        self._lock = threading.Lock()

    @classmethod
    def to_send(cls, contents: Any) -> "Payload":
        return cls(None, _pickled(contents))

    @property
    def contents(self) -> Any:
        with self._lock:
            if self._pickled is not None:
                self._contents = cloudpickle.loads(self._pickled)
                self._pickled = None
        return self._contents

    def __reduce__(self) -> tuple[Any, ...]:
        return Payload, (None, self._pickled or _pickled(self._contents))

    def __sizeof__(self) -> int:
        return int(sizeof(self._pickled or self._contents))


def _pickled(value: Any) -> bytes:
    from distributed.protocol import pickle  # a job in one process never imports it

    return bytes(pickle.dumps(value))


def call_task(
    origin: tuple[str, str, int], task: Payload, *given: Payload | None
) -> Payload | None:
    """``task`` holds a function of the worker and of what the others hold."""
    from distributed import get_worker

    token, stage, level = origin
    worker = get_worker()

    def tell(span: Span) -> None:
        """An event travels with the news that the task has ended. A result must be fetched."""
        worker.log_event(TOPIC, {"token": token, "span": list(span)})

    with timed(stage, level, worker.address, tell):
        with loading(CODE):
            function = task.contents
        result = function(worker, *(one and one.contents for one in given))
    return None if result is None else Payload(result)


def identity(value: Payload) -> Payload:
    return value


def ask_workers(client: Any, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Like ``client.run``, but each worker calls the function in a thread."""
    return client.run(_in_a_thread, Payload.to_send(partial(function, *args)), **options)


async def _in_a_thread(function: Payload) -> Any:
    return await asyncio.to_thread(lambda: function.contents())
