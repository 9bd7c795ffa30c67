"""The search page in Chromium, at a desktop's and a phone's width."""

import logging
import re
import shutil
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from archives import feature_table, random_rows
from playwright.sync_api import expect
from servers import chromium
from visitors import (
    CAPTIONS,
    CARDS,
    DESKTOP,
    MARKED_ID,
    MARKUP,
    N_ITEMS,
    PHONE,
    Line,
    copy,  # noqa: F401
    gallery,  # noqa: F401
    indexed,
    ranking,
    records,
    rows_of_gallery,
    saved_table,
    server,  # noqa: F401
    serving,
    shows,
    type_in,
    visiting,
)

import dxm
from dxm._serve import limits

IDS = [row["id"] for row in rows_of_gallery()]
HANDING_OVER = """([kind, bytes, text]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], "mine.png", { type: "image/png" }));
  if (text) data.setData("text/plain", text);
  const options = { dataTransfer: data, clipboardData: data, bubbles: true, cancelable: true };
  document.body.dispatchEvent(new (kind === "drop" ? DragEvent : ClipboardEvent)(kind, options));
}"""


def reply(status, kind, body):
    head = f"HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nConnection: close"
    return f"{head}\r\n\r\n{body}".encode()


#: Each fault of a line, and what the visitor is told of it.
FAULTS = [
    ("hang", "took too long to answer"),
    ("stall", "took too long to answer"),
    ("cut", "can't be reached"),
    (reply("200 OK", "text/html", "<p>Sign in to the guest network"), "may want you to sign in"),
    (reply("200 OK", "application/json", '{"items": ['), "or was damaged"),
    (reply("502 Bad Gateway", "text/html", "<h1>Bad Gateway"), "busy or unavailable"),
]


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


def conditions(page):
    return parse_qs(urlsplit(page.url).query).get("where", [])


def value(page, name):
    return page.locator("#filters").get_by_title(name, exact=True)


def click(page, name, role="button"):
    page.get_by_role(role, name=name).first.click()


@pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_a_visitor_browses_searches_filters_and_goes_back(browser, server, gallery, device):
    index, words = gallery / "album", "sleepy owl"
    with visiting(browser, server, device) as page:
        expect(page.locator("#status")).to_have_text("60 of 80 images")
        type_in(page, words)
        shows(page, ranking(index, text=words))
        click(page, "Show more")
        everything = ranking(index, N_ITEMS, text=words)
        shows(page, everything)

        if device is PHONE:
            click(page, "Filters")
        value(page, "owl").click()
        page.get_by_label("latitude from").fill("59.92")
        page.keyboard.press("Tab")
        expect(page.get_by_label("latitude to")).to_be_focused()
        expect(page.get_by_label("latitude to")).to_be_in_viewport()
        where = ["label=owl", "latitude>=59.92"]
        owls = ranking(index, text=words, where=where)
        expect(value(page, "owl").locator("small")).to_have_text(str(len(owls)))
        if device is PHONE:
            expect(page.locator("#sheet-status")).to_have_text(f"{len(owls)} images")
            page.go_back()
            expect(page.locator("#sheet")).to_be_hidden()
        shows(page, owls)
        assert conditions(page) == where
        assert [row["id"] for row in records(saved_table(page).read_bytes())] == owls

        page.locator(".card .open").nth(1).click()
        page.reload()
        details = page.locator("#details")
        for part in (owls[1], "Number 2 in the list", "how alike they are in content", "year"):
            expect(details).to_contain_text(part)
        click(page, "Matching texts", "link")
        shows(page, ranking(index, ids=owls[1], source="image", target="text", where=where))
        for _ in range(3 if device is PHONE else 4):  # the sheet was one step
            page.go_back()
        shows(page, everything)


def test_words_come_first_and_a_poor_fit_is_told(browser, server):
    with visiting(browser, server, address="/?text=harrods") as page:
        headings, notes = page.locator("#results h2"), page.locator("#notes")
        expect(headings).to_have_text(["1 image has your words", "Nothing else fits well"])
        expect(page.locator(".card").first.locator("mark")).to_have_text("Harrods")
        for words in ("giraffe", "???"):
            type_in(page, words)
            expect(page).to_have_title(f"{words} · album")
            expect(notes).to_have_text("Nothing fits well. These are the nearest images.")
            expect(page.locator("#status")).to_have_text("60 of 80 images, nearest first")
        page.locator(".card .open").first.click()
        expect(page.locator("#details")).to_contain_text("It doesn't fit well")
        page.go_back()
        type_in(page, "\u200b")
        shows(page, IDS[:60])
        type_in(page, "BUS")
        notes.get_by_role("link", name="label: bus").click()
        expect(page.locator(".card")).to_have_count(20)
        expect(page.locator(".closeness").first).to_have_text(re.compile("Fair|Close|Very close"))
        type_in(page, "cat")
        expect(notes).to_contain_text("Nothing fits well under these filters.")
        expect(notes).to_contain_text("The filters hide 20 images with your words.")
        click(page, "Search without the filters", "link")
        expect(headings.first).to_have_text("20 images have your words")


def test_training_items_are_pictures_that_open(browser, gallery, tmp_path):
    with (
        serving(indexed(gallery, tmp_path, "srsm")) as server,
        visiting(browser, server, address="/?text=cat") as page,
    ):
        page.locator(".card .open").first.click()
        title, example = page.locator("#details-title"), page.locator(".examples a").first
        expect(page.locator("#details")).to_contain_text("the examples labelled “cat”")
        expect(example.locator("img")).to_be_visible()
        hit, name = title.inner_text(), example.get_attribute("title")
        example.click()
        expect(title).to_have_text(name)
        page.go_back()
        expect(title).to_have_text(hit)
        example.click()
        page.keyboard.press("Escape")
        expect(page).to_have_url(f"{server.url}/?text=cat")


@pytest.mark.filterwarnings("ignore:.*test rows repeat")  # the model knows few of the words
def test_a_text_that_a_pretrained_model_cuts_short_is_told(browser, gallery, tmp_path):
    pytest.importorskip("transformers")
    import tiny_models

    parts = (*tiny_models.two_towers("Siglip"), tiny_models.tokenizer(model_max_length=64))
    model = tiny_models.save(tmp_path / "siglip", *parts)
    with dxm.Cluster(workers=0):
        dxm.extract(gallery / "pairs.csv", tmp_path / "data", encoder=model)
        dxm.run(tmp_path / "data", tmp_path / "run", "cosine")
    words = "red " * 59 + "two boats asleep and the rest"
    with dxm.serve(tmp_path / "run", port=0) as server, visiting(browser, server) as page:
        type_in(page, words)
        expect(page.locator("#notes")).to_contain_text("after “…red red two boats asleep” doesn't")
        with pytest.warns(dxm.DxmWarning, match="cut short"):
            [answer] = dxm.search(tmp_path / "run", text=words, top=60).results
        shows(page, [hit["id"] for hit in answer["hits"]])


def test_typing_outlasts_loading_filters_and_tabs(browser, server):
    with visiting(browser, server, address=None) as page:
        held, words = [], page.get_by_role("searchbox")
        page.route("**/api/collection?*", lambda route: held.append(route), times=1)
        with page.expect_request("**/api/collection?*"):
            page.goto("/?text=owl")
        words.fill("half a thou")
        page.get_by_text("Opening the collection…").click()
        held[0].continue_()
        page.get_by_role("combobox", name="by").fill("Ås")
        value(page, "cat").click()
        click(page, "Texts", "link")
        expect(page.locator("#status")).to_contain_text("20 texts")
        expect(words).to_have_value("half a thou")
        expect(page.get_by_role("combobox", name="by")).to_have_value("Ås")


def test_a_picture_can_be_chosen_dropped_or_pasted_and_is_kept(browser, server, gallery):
    def like(number):
        return ranking(gallery / "album", image=gallery / f"{number}.png", target="image")

    def hand_over(kind, number, text=""):
        page.evaluate(HANDING_OVER, [kind, list((gallery / f"{number}.png").read_bytes()), text])

    with visiting(browser, server) as page:
        shows(page, IDS[:60])
        hand_over("paste", 1, "cells\tof a spreadsheet")
        assert "image" not in page.url
        page.locator("#file").set_input_files(gallery / "1.png")
        expect(page.locator("#query")).to_contain_text("won't work for others")
        page.locator("#submit").click()
        shows(page, like(1))
        type_in(page, "cat")
        click(page, "Search with it", "link")
        shows(page, like(1))
        for kind, number in (("drop", 2), ("paste", 3)):
            hand_over(kind, number)
            shows(page, like(number))
        page.go_back()
        page.reload()
        shows(page, like(2))
        with visiting(browser, server, address=page.url) as other:
            expect(other.get_by_role("alert")).to_contain_text("stays in the browser")
        for damaged in (b"no image", (gallery / "1.png").read_bytes()[:70]):
            page.evaluate(HANDING_OVER, ["drop", list(damaged)])
            expect(page.get_by_role("alert")).to_contain_text("not a picture, or it is damaged")


def test_untidy_metadata_can_be_filtered(browser, server):
    with visiting(browser, server) as page:
        expect(page.get_by_label("latitude from")).to_have_attribute("placeholder", "from 59.9011")
        page.get_by_label("year from").fill("the fifties")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("This isn't applied yet.")
        page.get_by_label("year from").fill("1944-1947")
        saved = records(saved_table(page).read_bytes())  # the click is what sends the span
        assert [row["year"] for row in saved] == ["1944", "1946", "1947"]
        expect(page.get_by_label("year to")).to_have_value("1947")
        expect(page.locator("#notes")).to_contain_text("such as “c. 1950”")

        page.goto("/")
        page.get_by_role("combobox", name="by").fill(" ase  BERG ")
        page.keyboard.press("Enter")
        shows(page, [IDS[21]])
        page.goto("/?where=label!=bus")
        page.locator(".card .open").first.click()
        page.get_by_title("Show only this label").click()
        assert conditions(page) == ["label=owl"]
        page.goto("/?where=yaer=1&where=label=owl")
        click(page, "Remove this filter")
        shows(page, IDS[1::4])
        page.goto("/?text=owl&where=year>2100")
        click(page, "Clear the filters")
        expect(page.locator(".card")).to_have_count(60)


def test_lists_stay_true_when_the_collection_changes(browser, copy):
    with serving(copy) as server, visiting(browser, server) as page:
        shows(page, IDS[:60])
        dxm.remove(copy, ids=IDS[:2])
        click(page, "Show more")
        shows(page, IDS[2:])
        expect(page.locator("#end")).to_contain_text("The collection has changed")
        expect(value(page, "bus").locator("small")).to_have_text("19")
        expect(page.locator("#counts")).to_have_text("78 images")
        dxm.remove(copy, ids=IDS[2])
        click(page, "CSV")
        expect(page.locator("#saving")).to_contain_text("Choose CSV again")
        saved = records(saved_table(page).read_bytes())
        assert [row["id"] for row in saved] == page.evaluate(CARDS) == IDS[3:]


def test_next_goes_beyond_the_page_and_the_end_is_told(browser, server, gallery, monkeypatch):
    monkeypatch.setattr(limits, "TOP", 61)
    ids = ranking(gallery / "album", 61, text="sleepy owl")
    with visiting(browser, server, PHONE, "/?text=sleepy+owl") as page:
        page.locator(".card .open").nth(59).click()
        expect(page.locator("#details .reasons p").last).to_contain_text("are matched")
        assert page.locator("#details-body").evaluate("e => (e.scrollTop = 99, e.scrollTop)") > 0
        held = []
        page.route("**/api/item?*", lambda route: held.append(route), times=1)
        with page.expect_request("**/api/item?*"):
            click(page, "Next item")
        expect(page.locator("#details-title")).to_have_text(ids[60])
        expect(page.locator("#details .about")).to_have_count(0)
        held[0].continue_()
        expect(page.locator("#details")).to_contain_text("Number 61 in the list")
        assert page.locator("#details-body").evaluate("e => e.scrollTop") == 0
        expect(page.locator("#next")).to_be_disabled()
        expect(page.locator("#end")).to_contain_text("The list ends after 61 of 80 images.")
        page.set_viewport_size({"width": 740, "height": 360})
        assert page.locator("#details figure img").bounding_box()["height"] > 280


def test_a_missing_large_picture_is_told_to_visitor_and_keeper(browser, gallery, tmp_path, caplog):
    shutil.copy(gallery / "0.png", tmp_path / IDS[0])
    with (
        serving(gallery / "album", images=tmp_path) as server,
        visiting(browser, server, address=f"/?item={IDS[0]}") as page,
        caplog.at_level(logging.WARNING, "dxm.serve"),
    ):
        expect(page.locator("#details figure img")).to_have_attribute("src", re.compile("^blob:"))
        click(page, "Next item")
        expect(page.locator("figcaption")).to_contain_text("The full picture is missing")
    assert IDS[1] in caplog.text


def test_every_fault_of_the_line_ends_in_plain_words(browser, server):
    def is_told(words, where="#message"):
        assert line.has_failed.wait(30)
        for _ in range(100 if "too long" in words else 0):  # each piece renews the page's patience
            page.clock.fast_forward(21_000)
            if words in page.locator(where).inner_text():
                break
        expect(page.locator(where)).to_contain_text(words)
        line.fail("", None)

    with Line(server) as line, visiting(browser, line, address=None) as page:
        page.clock.install()
        line.fail("api/", "hang")
        page.goto("/?text=owl")
        expect(page.locator("#message")).to_contain_text("Opening the collection…")
        is_told("took too long to answer")
        line.fail("api/page/", "cut")
        click(page, "Try again")
        expect(page.locator("#filters")).to_contain_text("The filters can't be shown.")
        for fault, words in FAULTS:
            line.fail("api/page/results", fault)
            click(page, "Try again")
            expect(value(page, "owl")).to_be_visible()
            expect(page.locator("#filters")).not_to_have_class("stale")
            is_told(words)
            expect(page.get_by_role("searchbox")).to_have_value("owl")
        click(page, "Try again")
        expect(page.locator(".card")).to_have_count(60)

        for button, where in (("Show more", "#end"), ("CSV", "#saving")):
            line.fail("api/page/", "cut")
            click(page, button)
            is_told("can't be reached", where)
        click(page, "Try again")
        expect(page.locator(".card")).to_have_count(N_ITEMS)
        assert len(records(saved_table(page).read_bytes())) == N_ITEMS
        expect(page.locator(".note")).to_have_count(0)
        line.fail("api/item", "hang")
        page.locator(".card .open").first.click()
        is_told("took too long to answer", "#details")
        click(page, "Try again")
        expect(page.locator("#details")).to_contain_text("It has your words.")


def test_markup_stays_text_and_the_keyboard_is_enough(browser, server):
    with visiting(browser, server, address="/?where=year>=1943") as page:
        first = page.locator(".card").first
        expect(first.locator(".words")).to_have_text(CAPTIONS[3])
        expect(first.locator(".label")).to_have_text(MARKUP)
        expect(page.locator("#filters")).to_contain_text("<b>note</b>")
        for key in ("Tab", "Enter", "ArrowRight", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_role("dialog", name=IDS[4])).to_be_visible()
        page.keyboard.press("ArrowLeft")
        expect(page.locator("#details-title")).to_have_text(MARKED_ID)
        expect(page.locator("#details dd").last).to_have_text(MARKUP)
        assert page.locator("img[src=x], b").count() == 0
        page.keyboard.press("Escape")
        expect(first.locator(".open")).to_be_focused()

        page.keyboard.press("/")
        page.keyboard.insert_text(MARKUP)
        page.keyboard.press("Enter")
        page.locator(".offers a").first.press("Enter")
        expect(page.locator(".card")).to_have_count(20)
        assert page.title() == f"{MARKUP} · album"
        assert page.locator("img[src=x], b").count() == 0


def test_bare_features_behind_a_token(browser, tmp_path):
    data = feature_table(tmp_path / "data", random_rows(["a", "b", "c", "d"], shelf="top"))
    dxm.fit(data, tmp_path / "model", "cosine")
    dxm.index(tmp_path / "model", data, tmp_path / "index")
    server = dxm.serve(tmp_path / "index", port=0, token="open-sesame")
    with server, visiting(browser, server, PHONE) as page:
        expect(page.get_by_placeholder("Token")).to_be_visible()
        expect(page.locator("#door-error")).to_be_empty()
        page.get_by_placeholder("Token").fill("close-sesame")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That token is not the right one.")
        page.get_by_placeholder("Token").fill("open-sesame")
        page.keyboard.press("Enter")
        shows(page, ["a", "b", "c", "d"])
        expect(page.locator(".card").first).to_contain_text("shelf")
        type_in(page, "TOP")
        expect(page.locator("#status")).to_have_text("4 images with your words")
        type_in(page, "b")
        shows(page, ranking(tmp_path / "index", ids="b", source="image", target="image"))
        page.locator(".card .open").first.click()
        expect(page.locator("#details")).to_contain_text("how alike they are in content")
        expect(page.locator(".closeness")).to_have_count(0)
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
