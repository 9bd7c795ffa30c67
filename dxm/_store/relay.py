"""Requests to object storage from a forked child, which a fresh process sends for it.

obstore starts its threads once for a process. A fork leaves them behind, so in the child every
request would wait for ever.
"""

import os
import pickle
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import cloudpickle

from dxm._store import buckets

T = TypeVar("T")

#: Relays that wait for a request, by the process that started them. Each ends with that process.
_idle: dict[int, list["subprocess.Popen[bytes]"]] = defaultdict(list)


def request(url: str, send: Callable[[Any], T], upload_bytes: int = 0) -> T:
    """As ``buckets.request``. Each thread that calls at the same time gets a relay of its own."""
    idle = _idle[os.getpid()]
    try:
        relay = idle.pop()
    except IndexError:
        relay = _start()
    assert relay.stdin is not None
    assert relay.stdout is not None
    cloudpickle.dump((dict(os.environ), url, send, upload_bytes), relay.stdin)
    relay.stdin.flush()
    try:
        result, error = pickle.load(relay.stdout)
    except EOFError:
        raise OSError("the process that sends this forked one's requests has ended") from None
    idle.append(relay)
    if error:
        raise error
    return result


def _start() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # so that it can still release a lease after Ctrl-C
    )


def _answer(environment: dict[str, str], *arguments: Any) -> tuple[Any, Any]:
    """The result and the error, of which one is None."""
    os.environ.clear()
    os.environ.update(environment)
    try:
        return buckets.request(*arguments), None
    except Exception as error:
        return None, error


def _serve() -> None:
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        pickle.dump(_answer(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
