"""What every request passes first: its host name, its token, its size, and the room to wait.

What Prometheus is told needs no token, so none of it comes from a request or the data.
"""

import asyncio
import hmac
import ipaddress
import logging
import re
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dxm._errors import InputError
from dxm._serve import limits
from dxm._serve.replies import Refusal, error_reply

HOST_HEADER = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d*)?", re.ASCII)
TOKEN = re.compile(r"[!-~]+")


@dataclass(frozen=True)
class Access:
    is_loopback: bool
    names: frozenset[str]
    token: str | None = field(repr=False)

    @classmethod
    def of(
        cls, host: str, address: str, token: str | None, no_token: bool, allowed: Iterable[str]
    ) -> "Access":
        """For a server that was told to listen on ``host``, which is at ``address``."""
        token = (token or "").strip() or None  # a Secret made from a file ends with a newline
        if token and not TOKEN.fullmatch(token):
            raise InputError("The token may hold only ASCII letters, digits and punctuation.")
        if token and no_token:
            raise InputError("A token is set, and so is --no-token. Choose one of them.")
        is_loopback = ipaddress.ip_address(address).is_loopback
        if not (is_loopback or token or no_token):
            raise InputError(
                f"Other machines can reach {host}. Set DXM_TOKEN to a secret that visitors must "
                "give, or pass --no-token to show the collection to all of them."
            )
        names = {"localhost", host.lower(), *map(_allowed_name, allowed)}
        if not is_loopback:
            names.add(socket.gethostname().lower())
        return cls(is_loopback, frozenset(names), token)

    def knows(self, host_header: str) -> bool:
        """A foreign site can point its own name at this server, and then read its answers."""
        if self.token and not self.is_loopback:
            return True  # it has names that it can't know of, and such a site lacks the token
        name = _name_in(host_header)
        if name in self.names:
            return True
        try:
            address = ipaddress.ip_address(name or "")
        except ValueError:
            return False
        return address.is_loopback or not self.is_loopback

    def admits(self, authorization: str) -> bool:
        if self.token is None:
            return True
        scheme, _, given = authorization.partition(" ")
        is_right = hmac.compare_digest(given.strip().encode(), self.token.encode())
        return is_right and scheme.lower() == "bearer"


def _name_in(host_header: str) -> str | None:
    parts = HOST_HEADER.fullmatch(host_header.lower())
    return (parts["address"] or parts["name"]) if parts else None


def _allowed_name(text: str) -> str:
    name = _name_in(text)
    if name is None:
        raise InputError(f"--allow-host takes a name such as photos.example.org, not {text!r}.")
    return name


SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Metrics:
    def __init__(self, routes: Iterable[str]) -> None:
        self._routes = frozenset(routes)
        self.registry = registry = CollectorRegistry()
        self._requests = Counter(
            "dxm_requests", "Requests that were answered.", ["route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "dxm_request_seconds",
            "The time from a request to its answer.",
            ["route"],
            buckets=SECONDS,
            registry=registry,
        )
        self.under_way = Gauge(
            "dxm_requests_under_way", "Requests that are at work or waiting.", registry=registry
        )
        ProcessCollector(registry=registry)

    def record(self, path: str, status: int | None, seconds: float) -> None:
        route = path if path in self._routes else "other"
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)


#: Only the routes below this show data.
API = "/api/"
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
HEADERS = [
    (b"content-security-policy", POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),  # or a removed item would stay in caches
]
DISCARDING_SECONDS = 2

log = logging.getLogger("dxm.serve")


class Guard:
    """It runs in the event loop alone, so its counts need no lock."""

    def __init__(self, app: ASGIApp, access: Access, metrics: Metrics) -> None:
        self._app = app
        self._access = access
        self._metrics = metrics
        self._requests = 0
        self._uploads = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        status = None

        async def send_guarded(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *HEADERS]
            await send(message)

        try:
            await self._let_in(scope, receive, send_guarded)
        except Refusal as refusal:
            await _refuse(refusal, scope, receive, send_guarded)
        except ClientDisconnect:
            return
        except Exception:
            log.exception("A request failed.")
            if status is None:
                reply = error_reply(500, "The server failed. Its log has the cause.")
                await reply(scope, receive, send_guarded)
        self._metrics.record(scope["path"], status, time.perf_counter() - started)

    async def _let_in(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        if not self._access.knows(headers.get("host", "")):
            remedy = "Use the address that it printed, or start it with --allow-host."
            raise Refusal(400, f"The server doesn't answer to this host name. {remedy}")
        if not scope["path"].startswith(API):
            await self._app(scope, receive, send)
            return
        if not self._access.admits(headers.get("authorization", "")):
            message = "The token is missing or wrong. Send it as 'Authorization: Bearer TOKEN'."
            raise Refusal(401, message, {"WWW-Authenticate": "Bearer"})
        length = int(headers.get("content-length", 0))
        _check_size(length)
        is_upload = length > limits.SMALL_BODY_BYTES or "transfer-encoding" in headers
        with self._place(is_upload):
            if scope["method"] == "POST":
                receive = _giving(await _body(scope, receive))
            await self._app(scope, receive, send)

    @contextmanager
    def _place(self, is_upload: bool) -> Iterator[None]:
        if self._requests >= limits.REQUESTS or self._uploads + is_upload > limits.UPLOADS:
            raise Refusal(503, "The server is busy. Try again in a moment.", {"Retry-After": "1"})
        self._requests += 1
        self._uploads += is_upload
        try:
            with self._metrics.under_way.track_inprogress():
                yield
        finally:
            self._requests -= 1
            self._uploads -= is_upload


def _check_size(n_bytes: int) -> None:
    if n_bytes > limits.BODY_BYTES:
        raise Refusal(413, f"An upload may have up to {limits.BODY_BYTES / 1e6:g} MB.")


async def _body(scope: Scope, receive: Receive) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(limits.BODY_SECONDS):
            async for piece in Request(scope, receive).stream():
                body += piece
                _check_size(len(body))
    except TimeoutError:
        raise Refusal(408, f"The upload took more than {limits.BODY_SECONDS} seconds.") from None
    return bytes(body)


def _giving(body: bytes) -> Receive:
    messages: list[Message] = [{"type": "http.request", "body": body}]

    async def receive() -> Message:
        return messages.pop() if messages else {"type": "http.disconnect"}

    return receive


async def _refuse(refusal: Refusal, scope: Scope, receive: Receive, send: Send) -> None:
    """The answer goes at once. Hanging up on a client that is still sending would lose it."""
    reply = error_reply(refusal.status_code, refusal.detail, refusal.headers)
    start = {"status": reply.status_code, "headers": reply.raw_headers}
    await send({"type": "http.response.start", **start})
    await send({"type": "http.response.body", "body": reply.body, "more_body": True})
    with suppress(TimeoutError):
        async with asyncio.timeout(DISCARDING_SECONDS):
            while (await receive()).get("more_body"):
                pass
    await send({"type": "http.response.body"})
