"""What `dxm serve` refuses: strangers, bad requests, and more than it has room for."""

import io
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from archives import Grey, picture
from helpers import refusal
from PIL import Image
from served import api, client_of, complaint, folder  # noqa: F401 (fixtures)

import dxm
from dxm._serve import limits
from dxm._serve.collection import Collection
from dxm._serve.guard import Access
from dxm._serve.originals import Originals

SEARCH = "/api/search"
IMAGE = {"Content-Type": "image/png"}


def blank(size, kind="PNG"):
    content = io.BytesIO()
    Image.new("1", size).save(content, kind)
    return content.getvalue()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({}, "Give a query"),
        ({"text": " "}, "text is empty"),
        ({"text": "a" * (limits.TEXT_CHARACTERS + 1)}, "2000 characters"),
        ({"text": ["a"] * (limits.QUERIES + 1)}, "100 items"),
        ({"text": ["a"] * 11, "top": 1000}, "10000 hits"),
        ({"text": "a", "top": 0}, "top"),
        ({"text": "a", "top": limits.TOP + 1}, "1000"),
        ({"text": "a", "top": "many"}, "top"),
        ({"text": "a", "top": 201, "previews": True}, "200 items"),
        ({"text": "a", "to": "sound"}, "no modality 'sound'"),
        ({"text": "a", "where": "yaer>1990"}, "year"),
        ({"text": "a", "where": "year>soon"}, "soon"),
        ({"text": "a", "were": "year>1990"}, "'were' is not a key"),
        ({"id": "9.png", "from": "image"}, "The collection has no query with the id '9.png'"),
        ({"id": "1.png"}, "Choose from and to"),
        ({"row": 16, "from": "text"}, "no row 16"),
    ],
)
def test_a_bad_request_is_told_its_fault(api, folder, keys, cause):
    for reply in (api.get(SEARCH, params=keys), api.post(SEARCH, json=keys)):
        assert cause in complaint(reply)
        assert str(folder) not in reply.text


@pytest.mark.parametrize(
    "body",
    [
        b"{",
        b"[1]",
        b"\xff\xfe",
        b"[" * 100_000,
        b'{"text": "\\ud800"}',
        b'{"text": "a", "top": true}',
        b'{"from": "image", "queries": [[1, NaN]]}',
        b'{"from": "image", "queries": [[1, 2], [3]]}',
        b'{"from": "image", "queries": [[1, 2, 3]]}',
        b'{"from": "image", "queries": [[]]}',
        b'{"from": "image", "queries": [["1", "2"]]}',
    ],
    ids=lambda body: repr(body[:50]),
)
def test_a_bad_body_is_a_400(api, body):
    complaint(api.post(SEARCH, content=body))


def test_it_only_reads(api):
    for method in ("PUT", "DELETE", "PATCH"):
        complaint(api.request(method, "/api/item?modality=image&id=1.png"), 405)
    complaint(api.get("/docs"), 404)


def test_no_request_can_name_a_file_or_a_url(api, folder):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/1.png"
        for place in (url, str(folder / "album" / "1.png")):
            for key in ("image", "queries"):
                keys = {key: place, "from": "image"}
                complaint(api.get(SEARCH, params=keys))
                assert "opens no file or URL" in complaint(api.post(SEARCH, json=keys))
            complaint(api.post(SEARCH, content=place, headers=IMAGE), 415)
        with pytest.raises(BlockingIOError):
            listener.accept()

    picture(folder / "album" / "unlisted.png", 1)
    complaint(api.get("/api/picture?id=unlisted.png"), 404)
    complaint(api.get("/page/..%2Fapp.py"), 404)


def test_an_id_cannot_lead_out_of_the_folder_of_images(tmp_path):
    picture(tmp_path / "private.png", 1)
    picture(tmp_path / "images" / "shown.png", 1)
    (tmp_path / "images" / "link.png").symlink_to(tmp_path / "private.png")
    originals = Originals(tmp_path / "images")
    assert originals.picture(["shown.png"], None)
    for name in ("../private.png", str(tmp_path / "private.png"), "link.png", "a\0", "a" * 5000):
        assert originals.picture([name], None) is None


def test_uploads_have_limits(api, monkeypatch):
    def upload(content):
        return api.post(SEARCH, content=content, headers=IMAGE)

    assert "megapixels" in complaint(upload(blank((5001, 5000))), 413)
    for content in (b"", b"<svg/>", blank((8, 8), "PCX")):
        complaint(upload(content), 415)
    complaint(upload(blank((800, 800))[:-60]), 400)

    monkeypatch.setattr(limits, "BODY_BYTES", 100_000)
    assert "0.1 MB" in complaint(upload(bytes(100_001)), 413)
    of_unknown_length = (bytes(60_000) for _ in range(2))
    complaint(upload(of_unknown_length), 413)


def test_an_upload_that_stalls_loses_its_place(api, monkeypatch):
    monkeypatch.setattr(limits, "BODY_SECONDS", 0.05)
    with socket.create_connection((api.base_url.host, api.base_url.port), 60) as connection:
        head = "POST /api/search HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"
        connection.sendall(head.encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


def test_a_full_server_says_so_at_once_and_stays_healthy(api, monkeypatch):
    def held_up(self):
        inside.release()
        go_on.wait(60)
        return describe(self)

    inside, go_on, describe = threading.Semaphore(0), threading.Event(), Collection.describe
    monkeypatch.setattr(Collection, "describe", held_up)
    monkeypatch.setattr(limits, "REQUESTS", 2)
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(api.get, "/api/collection") for _ in range(2)]
        assert all(inside.acquire(timeout=60) for _ in waiting)
        refused, health = api.get(SEARCH, params={"text": "dark"}), api.get("/healthz")
        go_on.set()
    assert "busy" in complaint(refused, 503)
    assert refused.headers["Retry-After"] == "1"
    assert [reply.status_code for reply in (health, *(w.result() for w in waiting))] == [200] * 3
    assert api.get(SEARCH, params={"text": "dark"}).status_code == 200


def test_only_its_own_host_names_are_answered(api):
    for host in ("localhost:8000", "127.0.0.1", "[::1]:80", "LOCALHOST"):
        assert api.get("/", headers={"Host": host}).status_code == 200
    for host in ("photos.example", "localhost.example", "127.0.0.1.example", "192.0.2.1", ""):
        for route in ("/", "/api/collection"):
            assert "--allow-host" in complaint(api.get(route, headers={"Host": host}))


def test_every_answer_has_the_content_security_policy(api):
    for route in ("/", "/page/main.js", "/api/collection", "/nothing"):
        policy = api.get(route).headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy


def test_another_address_needs_a_token_or_the_flag(folder, monkeypatch):
    monkeypatch.setenv("DXM_TOKEN", "")
    assert "DXM_TOKEN" in refusal("serve", folder / "index", "--host", "0.0.0.0")

    everywhere = ("0.0.0.0", "0.0.0.0")
    assert Access.of(*everywhere, "secret", False, []).knows("photos.example")
    public = Access.of(*everywhere, None, True, ["Photos.example:443"])
    hosts = ("photos.example", "192.0.2.1:8000", "other.example")
    assert list(map(public.knows, hosts)) == [True, True, False]
    with pytest.raises(dxm.InputError, match="Choose one"):
        Access.of(*everywhere, "secret", True, [])


def test_all_that_shows_data_needs_the_token(folder):
    server = dxm.serve(folder / "index", port=0, token="secret\n", encoders=[Grey])
    with server, client_of(server) as client:
        paths = client.get("/openapi.json").json()["paths"]
        routes = [(method, path) for path in paths for method in paths[path]]
        public = {path for _, path in routes if client.get(path).status_code != 401}
        assert public == {"/healthz", "/metrics"}
        for method, path in routes:
            assert ("security" in paths[path][method]) == (path not in public)
        complaint(client.post(SEARCH, json={"text": "dark"}), 401)
        for wrong in ("Bearer secre", "Bearer secrets", "Basic secret", "secret", b"Bearer \xe9"):
            complaint(client.get("/api/collection", headers={"Authorization": wrong}), 401)
        complaint(client.get("/api/collection?token=secret"), 401)
        assert client.get("/api/collection", headers={"Authorization": "Bearer secret"}).is_success
