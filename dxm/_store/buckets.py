"""Requests to object storage: their connections, their patience, and their way out of a fork."""

import os
import pickle
import subprocess
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache
from typing import Any, TypeVar

import cloudpickle
import obstore
from obstore.exceptions import BaseError, GenericError

from dxm._errors import InputError
from dxm._store.clouds import Settings, cloud_of, reason_for

T = TypeVar("T")

# For a request that fails at once. Long enough to outlast a server's restart.
RETRIES: Any = {
    "max_retries": 100,
    "retry_timeout": timedelta(seconds=20),
    "backoff": {
        "init_backoff": timedelta(seconds=0.2),
        "max_backoff": timedelta(seconds=2),
        "base": 2,
    },
}
#: How long the first attempt waits for an answer. Each further one waits twice as long.
SILENCE_SECONDS = 25.0
ATTEMPTS = 3
#: An upload gets no answer until all of it is sent, so it has this much longer for each megabyte.
SECONDS_PER_MEGABYTE = 8.0
# obstore reads these from the environment, as AWS_ALLOW_HTTP and so on, only if it is given none.
CLIENT_OPTIONS = {
    *("allow_http", "allow_invalid_certificates", "http1_only", "http2_only", "user_agent"),
    *("proxy_url", "proxy_ca_certificate", "proxy_excludes"),
    *("connect_timeout", "read_timeout", "timeout", "pool_idle_timeout", "pool_max_idle_per_host"),
}

_recent_seconds: deque[float] = deque(maxlen=64)
#: Relays that wait for a request, by the process that started them. Each ends with that process.
_idle: dict[int, list["subprocess.Popen[bytes]"]] = defaultdict(list)


def round_trip() -> float:
    """The seconds that the quickest of this process's recent requests took, or 0 without any."""
    return min(_recent_seconds.copy(), default=0.0)


def request(url: str, send: Callable[[Any], T], upload_bytes: int = 0) -> T:
    """Call ``send`` with the obstore store at ``url``, and again if it stalls or is cut off."""
    prefix = cloud_of(url).prefix
    settings = tuple((name, value) for name, value in os.environ.items() if name.startswith(prefix))
    patience = SILENCE_SECONDS + SECONDS_PER_MEGABYTE * (upload_bytes >> 20)
    for _ in range(ATTEMPTS - 1):
        store = _connection(url, settings, patience)
        started = time.monotonic()
        try:
            answer = _send_until_answered(send, store)
            _recent_seconds.append(time.monotonic() - started)
            return answer
        except GenericError:
            if time.monotonic() - started < patience:  # no stall, so it has been retried
                raise
        patience *= 2
    return _send_until_answered(send, _connection(url, settings, patience))


def _send_until_answered(send: Callable[[Any], T], store: Any) -> T:
    """obstore gives up at once on a conditional put whose connection broke. dxm's may be resent."""
    deadline = time.monotonic() + RETRIES["retry_timeout"].total_seconds() / 2
    while True:
        try:
            return send(store)
        except GenericError as error:
            if "HTTP error" not in str(error) or time.monotonic() >= deadline:
                raise
        time.sleep(RETRIES["backoff"]["init_backoff"].total_seconds())


@lru_cache(maxsize=64)
def _connection(url: str, settings: Settings, patience: float) -> Any:
    # A download may take as long as it needs, while bytes keep coming.
    client: dict[str, Any] = {
        "read_timeout": timedelta(seconds=patience),
        "timeout": timedelta(days=1),
    }
    for name, value in settings:
        option = name.partition("_")[2].lower()
        if option in CLIENT_OPTIONS:
            client[option] = value
    options: dict[str, Any] = {"retry_config": RETRIES, "client_options": client}
    options |= cloud_of(url).credentials(settings)
    try:
        return obstore.store.from_url(url, **options)
    except (BaseError, ValueError) as error:
        raise InputError(f"Can't connect to {url}: {reason_for(error)}.") from None


def relayed(url: str, send: Callable[[Any], T], upload_bytes: int = 0) -> T:
    """As ``request``, for a forked child. A fresh process, its *relay*, sends it.

    obstore starts its threads once for a process. A fork leaves them behind, so in the child every
    request would wait for ever. Each thread that calls at the same time gets a relay of its own.
    """
    idle = _idle[os.getpid()]
    try:
        relay = idle.pop()
    except IndexError:
        relay = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # so that it can still release a lease after Ctrl-C
        )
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


def _relay() -> None:
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        environment, *arguments = pickle.load(sys.stdin.buffer)
        os.environ.clear()
        os.environ.update(environment)
        result = failure = None
        try:
            result = request(*arguments)
        except Exception as error:
            failure = error
        pickle.dump((result, failure), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _relay()
