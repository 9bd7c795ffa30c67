"""Serving an index to browsers and to programs."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from importlib.util import find_spec

from dxm._encoders.devices import CPU
from dxm._errors import InputError
from dxm._extras import how_to_add
from dxm._index.index import Index
from dxm._index.request import as_list
from dxm._plugins.methods import MethodLike
from dxm._plugins.stored_encoder import NamedEncoders
from dxm._serve.originals import Originals
from dxm._serve.server import Address, Server
from dxm._store.files import Location, local_path

PACKAGES = ("fastapi", "uvicorn", "python_multipart")
PORTS = range(1 << 16)


def serve(
    index: Location,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    no_token: bool = False,
    allowed_hosts: Iterable[str] | str = (),
    images: str | os.PathLike[str] | None = None,
    originals: bool = False,
    method: MethodLike | None = None,
    encoders: NamedEncoders = None,
    device: str = CPU,
    threads: int | None = None,
) -> Server:
    """Start a search page and an HTTP API for an index, and return once they answer.

    The server runs in the background until it is closed or Python ends. A script that should do
    nothing else calls ``serve(...).wait()``. It needs the extra ``serve``.

    Parameters
    ----------
    index
        An index or a run. Every request sees what it holds at that moment.
    host, port
        Where to listen. Port 0 takes a free one.
    token
        A secret that every request for data must give. By default, ``DXM_TOKEN``.
    no_token
        Allow a ``host`` that other machines can reach, although there is no token.
    allowed_hosts
        Further names that the server answers to, such as that of a proxy in front of it.
    images
        The folder that the items' ids are paths in, for larger pictures than the thumbnails.
    originals
        Show larger pictures from wherever each was indexed, while its file is unchanged.
    method, encoders, device, threads
        As for ``open_index``.

    Examples
    --------
    >>> import json, urllib.request
    >>> import dxm
    >>> _ = dxm.run(digits, "runs/cca", "cca")
    >>> with dxm.serve("runs/cca", port=0) as server:
    ...     reply = urllib.request.urlopen(f"{server.url}/api/search?from=upper&row=0&top=3")
    ...     [answer] = json.load(reply)["results"]
    >>> len(answer["hits"])
    3
    """
    if not all(map(find_spec, PACKAGES)):
        raise InputError(f"Serving needs its extra. {how_to_add('serve')}")
    from dxm._serve.app import application
    from dxm._serve.collection import Collection
    from dxm._serve.guard import Access

    if type(port) is not int or port not in PORTS:
        raise InputError(f"port must be a whole number from 0 to {PORTS[-1]}, not {port!r}.")
    address = Address(host, port)
    token = os.environ.get("DXM_TOKEN") if token is None else token
    access = Access.of(host, address.ip, token, no_token, as_list(allowed_hosts))
    folder = None if images is None else local_path(images)
    larger = Originals(folder, originals) if folder or originals else None
    address.listen().close()  # a port that is taken is told before the models are loaded
    with ExitStack() as on_failure:
        opened = Index(index, method=method, encoders=encoders, device=device, threads=threads)
        on_failure.callback(opened.close)
        collection = Collection(opened, larger)
        collection.warm_up()
        server = Server(application(collection, access), address.listen(), opened)
        on_failure.pop_all()
    return server
