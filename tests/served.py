"""What the tests of `dxm serve` share: a small index of pictures and captions, and a client."""

import httpx2
import pytest
from archives import Grey, album

import dxm


def client_of(server, **options):
    return httpx2.Client(base_url=server.url, trust_env=False, timeout=60, **options)


def complaint(reply, status=400):
    """The message of a reply that must have this status, and nothing but an error."""
    assert (reply.status_code, list(reply.json())) == (status, ["error"]), reply.text
    return reply.json()["error"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It holds `album`, `model` and `index`. Tests that change the index work on a copy."""
    folder = tmp_path_factory.mktemp("served")
    album(folder / "album")
    dxm.index(folder / "model", folder / "album" / "pairs.csv", folder / "index", encoders=[Grey])
    return folder


@pytest.fixture(scope="module")
def api(folder):
    server = dxm.serve(folder / "index", port=0, encoders=[Grey], images=folder / "album")
    with server, client_of(server) as client:
        yield client
