"""From a table of pictures to the search page, in Chromium at a desktop's and a phone's width."""

import csv
import io
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from archives import feature_table, listing, random_rows
from helpers import command
from PIL import Image
from playwright.sync_api import expect
from servers import chromium

import dxm

MARKUP = '<img src=x onerror="document.title=1">'
LABELS = ("bus", "owl", MARKUP)
MARKED_ID = f'{MARKUP} & #="1"?'
TRAINING_ROWS, ROWS = 30, 96
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
HANDING_OVER = """([kind, bytes]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], "mine.png", { type: "image/png" }));
  const options = { dataTransfer: data, clipboardData: data, bubbles: true, cancelable: true };
  document.body.dispatchEvent(new (kind === "drop" ? DragEvent : ClipboardEvent)(kind, options));
}"""

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Noise, random words and a SigLIP with random weights. The first test row is all markup."""
    pytest.importorskip("transformers")
    import tiny_models

    folder = tmp_path_factory.mktemp("page")
    rng = np.random.default_rng(0)
    rows = []
    for number in range(ROWS):
        name = f"{number}.png"
        Image.fromarray(rng.integers(256, size=(6, 8, 3), dtype=np.uint8)).save(folder / name)
        words = " ".join(rng.choice(tiny_models.WORDS.split()[4:], 6))
        split = "train" if number < TRAINING_ROWS else "test"
        rows.append([name, name, words, LABELS[(number + 2) % 3], split, 1900 + number, "plain"])
    marked = rows[TRAINING_ROWS]
    marked[0], marked[2], marked[6] = MARKED_ID, f"</p>{MARKUP}", MARKUP
    header = ("id", "image", "text", "label", "split", "year", "<b>note</b>")
    table = listing(folder / "pairs.csv", rows, header)
    parts = (*tiny_models.two_towers("Siglip"), tiny_models.tokenizer(model_max_length=64))
    model = tiny_models.save(folder / "siglip", *parts)
    command("extract", table, "-o", folder / "data", "--encoder", model, "--workers", 0)
    command("run", folder / "data", "-o", folder / "album", "--workers", 0)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with dxm.serve(folder / "album", port=0) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@contextmanager
def visiting(browser, server, device=DESKTOP):
    """No script may fail, nothing may break the page's policy, and no other server be asked."""
    faults, addresses = [], []
    with browser.new_context(base_url=server.url, **device) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: addresses.append(request.url))
        page.goto("/")
        yield page
    assert faults == []
    assert all(url.startswith((server.url, "blob:", "data:")) for url in addresses)
    assert not any("sesame" in url for url in addresses)


def ranking(run, top=60, **query):
    [answer] = dxm.search(run, top=top, **query).results
    return [hit["id"] for hit in answer["hits"]]


def shows(page, ids):
    cards = "[...document.querySelectorAll('.card')].map((card) => card.dataset.id)"
    for position in (0, -1):
        expect(page.locator(".card").nth(position)).to_have_attribute("data-id", ids[position])
    expect(page.locator("#results")).to_have_attribute("aria-busy", "false")
    expect(page.locator(".card")).to_have_count(len(ids))
    assert page.evaluate(cards) == ids
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def type_in(page, words):
    page.get_by_role("searchbox").fill(words)
    page.keyboard.press("Enter")


@pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_a_visitor_browses_searches_filters_and_goes_back(browser, server, folder, device):
    run = folder / "album"
    with visiting(browser, server, device) as page:
        expect(page.locator("#status")).to_have_text("60 of 66 images")
        type_in(page, "a red bus")
        shows(page, ranking(run, text="a red bus"))
        page.get_by_role("button", name="Show more").click()
        everything = ranking(run, 66, text="a red bus")
        shows(page, everything)

        if device is PHONE:
            page.get_by_role("button", name="Filters").click()
        page.locator("#filters").get_by_role("button", name="owl").click()
        page.get_by_label("year from").fill("1960")
        page.keyboard.press("Tab")
        if device is PHONE:
            page.get_by_role("button", name="Done").click()
        where = ["label=owl", "year>=1960"]
        owls = ranking(run, text="a red bus", where=where)
        shows(page, owls)
        assert parse_qs(urlsplit(page.url).query) == {"text": ["a red bus"], "where": where}
        with page.expect_download() as download:
            page.get_by_role("button", name="CSV").click()
        table = csv.DictReader(io.StringIO(download.value.path().read_text()))
        assert [row["id"] for row in table] == owls

        page.locator(".card .open").nth(1).click()
        page.reload()
        details = page.locator("#details")
        for part in (owls[1], "Rank 2, with a score of", "Training items behind", "year"):
            expect(details).to_contain_text(part)
        details.get_by_role("link", name="Matching texts").click()
        shows(page, ranking(run, ids=owls[1], source="image", target="text", where=where))
        for _ in range(4):
            page.go_back()
        shows(page, everything)


def test_an_image_can_be_chosen_dropped_or_pasted(browser, server, folder):
    def like(name):
        return ranking(folder / "album", image=folder / name, target="image")

    with visiting(browser, server) as page:
        expect(page.locator(".card")).to_have_count(60)
        page.locator("#file").set_input_files(folder / "1.png")
        shows(page, like("1.png"))
        for kind, name in (("drop", "2.png"), ("paste", "3.png")):
            page.evaluate(HANDING_OVER, [kind, list((folder / name).read_bytes())])
            shows(page, like(name))
        page.go_back()
        page.reload()
        shows(page, like("2.png"))
        page.evaluate(HANDING_OVER, ["drop", list(b"no image")])
        expect(page.get_by_role("alert")).to_contain_text("not an image")


def test_markup_stays_text_and_the_keyboard_is_enough(browser, server, folder):
    with visiting(browser, server) as page:
        first = page.locator(".card").first
        expect(first.locator(".words")).to_have_text(f"</p>{MARKUP}")
        expect(first.locator(".label")).to_have_text(MARKUP)
        expect(page.locator("#filters")).to_contain_text("<b>note</b>")
        for key in ("Tab", "Enter", "ArrowRight", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_role("dialog", name="31.png")).to_be_visible()
        page.keyboard.press("ArrowLeft")
        expect(page.locator("#details-title")).to_have_text(MARKED_ID)
        expect(page.locator("#details dd").last).to_have_text(MARKUP)
        assert page.locator("img[src=x], b").count() == 0
        page.keyboard.press("Escape")
        expect(first.locator(".open")).to_be_focused()

        page.keyboard.press("/")
        page.keyboard.insert_text(MARKUP)
        page.keyboard.press("Enter")
        page.locator("#filters").get_by_role("button", name=MARKUP).first.press("Enter")
        shows(page, ranking(folder / "album", text=MARKUP, where=f'label="{MARKUP}"'))
        assert page.title() == f"{MARKUP} · album"
        assert page.locator("img[src=x], b").count() == 0


def test_waiting_no_results_and_errors_are_told(browser, server):
    with visiting(browser, server) as page:
        page.goto("/?text=owl&where=year>2000")
        expect(page.locator("#message")).to_contain_text("Nothing matches")
        held = []
        page.route("**/api/search?*", lambda route: held.append(route), times=1)
        page.get_by_role("button", name="Clear the filters").click()
        expect(page.locator("#status")).to_have_text("Searching…")
        expect(page.locator(".waiting").first).to_be_visible()
        held[0].abort()
        expect(page.get_by_role("alert")).to_contain_text("The server can't be reached.")
        page.get_by_role("button", name="Try again").click()
        expect(page.locator(".card")).to_have_count(60)
        page.goto("/?where=yaer=1")
        expect(page.get_by_role("alert")).to_contain_text("There is no key 'yaer'")


def test_bare_features_behind_a_token(browser, tmp_path):
    data = feature_table(tmp_path / "data", random_rows(["a", "b", "c", "d"], shelf="top"))
    dxm.fit(data, tmp_path / "model", "cosine")
    dxm.index(tmp_path / "model", data, tmp_path / "index")
    server = dxm.serve(tmp_path / "index", port=0, token="open-sesame")
    with server, visiting(browser, server, PHONE) as page:
        page.get_by_placeholder("Token").fill("close-sesame")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That token is not the right one.")
        page.get_by_placeholder("Token").fill("open-sesame")
        page.keyboard.press("Enter")
        shows(page, ["a", "b", "c", "d"])
        expect(page.locator(".card").first).to_contain_text("shelf")
        type_in(page, "b")
        shows(page, ranking(tmp_path / "index", ids="b", source="image", target="image"))
        dxm.remove(tmp_path / "index", ids="c")
        page.goto("/")
        shows(page, ["a", "b", "d"])


def test_a_modality_without_items_is_not_offered(browser, tmp_path):
    dxm.fit(feature_table(tmp_path / "pairs", random_rows("abcd")), tmp_path / "model", "cosine")
    np.savez(tmp_path / "texts.npz", text=np.eye(2, 3), ids=["x", "y"])
    texts = dxm.import_dataset(tmp_path / "texts.npz", tmp_path / "texts", test_size=0)
    dxm.index(tmp_path / "model", texts, tmp_path / "index")
    with dxm.serve(tmp_path / "index", port=0) as server, visiting(browser, server) as page:
        shows(page, ["x", "y"])
        expect(page.locator("#tabs a")).to_have_text(["Texts"])
        page.locator(".card .open").first.click()
        expect(page.locator("#details .actions a")).to_have_text(["Similar texts"])
