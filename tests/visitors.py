"""What the tests of the search page share: a synthetic gallery, a visitor, and a faulty line."""

import csv
import io
import json
import re
import shutil
import socket
import socketserver
import threading
import zlib
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import numpy as np
import pytest
from archives import listing
from PIL import Image
from playwright.sync_api import expect

import dxm

MARKUP = '<img src=x onerror="document.title=1">'
MARKED_ID = f'{MARKUP} & #="1"?'
THINGS = ("bus", "owl", "cat", MARKUP)
N_ITEMS, WIDTH = 80, 48
#: The items whose captions are special.
CAPTIONS = {
    3: f"</p>{MARKUP}",
    8: "A bus outside Harrods, in the Süd",
    13: "=1+1 owl\nwith a second line; and a “quote”",
    17: "An owl that waits for the bus",
}
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}

expect.set_options(timeout=30_000)


def meaning(word):
    return np.random.default_rng(zlib.crc32(word.encode())).normal(size=WIDTH)


class Pixels(dxm.Encoder):
    modality = "image"

    def transform(self, items):
        return [np.asarray(image.resize((4, 4)), float).ravel() / 32 - 4 for image in items]


class Meanings(dxm.Encoder):
    """In the space of ``Pixels``. It makes little of words that name no thing."""

    modality = "text"

    def transform(self, items):
        rows = []
        for text in items:
            words = re.findall(r"\w+", text.lower()) or [""]
            rows.append(sum(meaning(word) * (1 if word in THINGS else 0.2) for word in words))
        return rows


ENCODERS = [Pixels, Meanings]


def rows_of_gallery():
    rows = []
    for number in range(N_ITEMS):
        thing = THINGS[number % 4]
        rows.append(
            {
                "id": MARKED_ID if number == 3 else f"IMG_{number:04}.png",
                "image": f"{number}.png",
                "text": CAPTIONS.get(number, f"A {thing} n{number}"),
                "label": thing,
                "split": "train" if number < 60 else "test",
                "year": "c. 1950" if number == 5 else 1940 + number,
                "by": "Åse Berg" if number == 21 else f"Maker {number % 50}",
                "latitude": round(59.9011 + 0.0582 * number / (N_ITEMS - 1), 4),
                "keywords": json.dumps(["night", "old town"][: number % 3]),
                "=<b>note</b>": MARKUP if number == 3 else "plain",
            }
        )
    return rows


@pytest.fixture(scope="session")
def gallery(tmp_path_factory):
    """It holds the pictures, ``data``, and ``album``, an index by ``cosine``."""
    folder = tmp_path_factory.getbasetemp() / "gallery"
    if folder.exists():  # each module that imports a fixture has its own
        return folder
    folder.mkdir()
    rng, rows = np.random.default_rng(0), rows_of_gallery()
    for row in rows:
        pixels = 32 * (4 + rng.normal(meaning(row["label"]), 0.7)).reshape(4, 4, 3)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / row["image"])
    table = listing(folder / "pairs.csv", [row.values() for row in rows], rows[0])
    with dxm.Cluster(workers=0):
        dxm.extract(table, folder / "data", image_encoder=Pixels, text_encoder=Meanings)
        indexed(folder, folder, "cosine")
    return folder


def indexed(gallery, folder, method):
    dxm.fit(gallery / "data", folder / "model", method)
    dxm.index(folder / "model", gallery / "data", folder / "album")
    return folder / "album"


def serving(index, **options):
    return dxm.serve(index, port=0, encoders=ENCODERS, **options)


@pytest.fixture(scope="module")
def server(gallery):
    with serving(gallery / "album") as running:
        yield running


@pytest.fixture
def copy(gallery, tmp_path):
    """Of the index, for a test that changes it."""
    return shutil.copytree(gallery / "album", tmp_path / "album")


def ranking(index, top=60, **query):
    [answer] = dxm.search(index, top=top, encoders=ENCODERS, **query).results
    return [hit["id"] for hit in answer["hits"]]


def records(table):
    return list(csv.DictReader(io.StringIO(table.decode("utf-8-sig"), newline="")))


@contextmanager
def visiting(browser, server, device=DESKTOP, address="/"):
    """No script may fail, nothing may break the page's policy, and no other server be asked."""
    faults, addresses = [], []
    with browser.new_context(base_url=server.url, **device) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: addresses.append(request.url))
        if address:
            page.goto(address)
        yield page
    assert faults == []
    assert all(url.startswith((server.url, "blob:", "data:")) for url in addresses)
    assert not any("sesame" in url for url in addresses)


CARDS = "[...document.querySelectorAll('.card')].map((card) => card.dataset.id)"


def shows(page, ids):
    expect(page.locator(".card")).to_have_count(len(ids))
    for position in (0, -1):
        expect(page.locator(".card").nth(position)).to_have_attribute("data-id", ids[position])
    expect(page.locator("#results")).to_have_attribute("aria-busy", "false")
    assert page.evaluate(CARDS) == ids
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def type_in(page, words):
    page.get_by_role("searchbox").fill(words)
    page.keyboard.press("Enter")


def saved_table(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    return download.value.path()


class Line(socketserver.ThreadingTCPServer):
    """Between a browser and a server. Requests whose first line has ``route`` meet the ``fault``.

    It is "hang" (no answer), "stall" (half of one), "cut" (half, and the end of the connection),
    or the bytes of another answer.
    """

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self._behind = ("127.0.0.1", urlsplit(server.url).port)
        self.fail("", None)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def fail(self, route, fault):
        self._route, self._fault = route.encode(), fault
        self.has_failed = threading.Event()

    def finish_request(self, browser, address):
        with suppress(OSError):
            request = browser.recv(1 << 16)  # the page's requests are short, but for uploads
            if not request:
                return
            fault = self._fault if self._route in request.partition(b"\r\n")[0] else None
            answer = fault if isinstance(fault, bytes) else self._answer_to(request)
            if fault != "hang":
                browser.sendall(answer[:-20] if fault in ("stall", "cut") else answer)
            if fault:
                self.has_failed.set()
            if fault in ("hang", "stall"):
                browser.recv(1)  # until the browser gives up

    def _answer_to(self, request):
        with socket.create_connection(self._behind) as server, server.makefile("rb") as answer:
            server.sendall(request.replace(b"keep-alive", b"close"))
            return answer.read()
