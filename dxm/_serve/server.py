"""A listening socket, and the thread that answers on it."""

import errno
import socket
import sys
import threading
from typing import Any, Self

from dxm._errors import InputError, JobError
from dxm._index.index import Index

#: Far beyond any limit, so that a text that is too long gets an answer that says so.
ADDRESS_BYTES = 2_000_000
CONNECTIONS = 1000
CLOSING_SECONDS = 10


class Server:
    """A server that is running, as ``serve`` gives it. Its page is at ``url``."""

    def __init__(self, app: Any, listener: socket.socket, index: Index) -> None:
        import uvicorn  # of the extra `serve`

        address, port, *_ = listener.getsockname()
        self.url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        self._index = index
        settings = uvicorn.Config(
            app,
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,  # addresses hold what people search for
            server_header=False,
            proxy_headers=False,
            h11_max_incomplete_event_size=ADDRESS_BYTES,
            limit_concurrency=CONNECTIONS,
            timeout_keep_alive=75,  # longer than proxies keep a connection, or they would reuse it
            timeout_graceful_shutdown=CLOSING_SECONDS,
        )
        self._uvicorn = uvicorn.Server(settings)
        self._stopped = threading.Event()
        threading.Thread(target=self._run, args=[listener], name="dxm serve", daemon=True).start()

    def _run(self, listener: socket.socket) -> None:
        try:
            with listener:
                self._uvicorn.run([listener])
        finally:
            self._stopped.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{'closed' if self._stopped.is_set() else 'running'} server at {self.url}>"

    def wait(self) -> None:
        """Serve until Ctrl-C, or until another thread calls ``close``."""
        while not self._stopped.wait(0.5):  # on Windows, Ctrl-C can't end a wait without a limit
            pass
        if not self._uvicorn.should_exit:
            raise JobError(f"The server at {self.url} has failed.")

    def close(self) -> None:
        """Answer the requests that are under way, stop listening, and free the index."""
        self._uvicorn.should_exit = True
        self._stopped.wait()
        self._index.close()


class Address:
    """Where a server is to listen."""

    def __init__(self, host: str, port: int) -> None:
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise InputError(f"--host {host!r} is not an address of this machine.") from None
        family, _, protocol, _, address = min(found)  # IPv4 first
        self._family: int = family
        self._protocol: int = protocol
        self._address: tuple[Any, ...] = address
        self.ip = str(self._address[0])

    def listen(self) -> socket.socket:
        # Only with the protocol named does asyncio send small answers without a delay.
        listener = socket.socket(self._family, socket.SOCK_STREAM, self._protocol)
        try:
            if sys.platform != "win32":  # where it would take a port that is in use
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(self._address)
            listener.listen()
        except OSError as error:
            listener.close()
            option = "--host" if error.errno == errno.EADDRNOTAVAIL else "--port"
            raise InputError(
                f"The server can't listen on {self.ip}, port {self._address[1]}: {error.strerror}. "
                f"Choose another {option}."
            ) from None
        return listener
