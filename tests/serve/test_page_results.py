"""What the server gives the page: lists, counts, reasons and tables."""

import codecs
import subprocess
from itertools import pairwise

import pytest
from archives import feature_table, random_rows
from helpers import program
from served import client_of
from visitors import (
    CAPTIONS,
    MARKED_ID,
    MARKUP,
    N_ITEMS,
    gallery,  # noqa: F401
    indexed,
    ranking,
    records,
    rows_of_gallery,
    server,  # noqa: F401
    serving,
)

import dxm
from dxm._report.explanations import sentence


@pytest.fixture(scope="module")
def api(server):
    with client_of(server) as client:
        yield client


def posted(api, route, **keys):
    reply = api.post(f"/api/page/{route}", json={"to": "image", "top": N_ITEMS} | keys)
    assert reply.status_code == 200, reply.text
    return reply.content if route == "table" else reply.json()


def ids(found):
    return [item["id"] for item in found["items"]]


@pytest.mark.parametrize(
    ("words", "number", "key", "marked"),
    [
        ("harrods sud", 8, "text", ["Harrods", "Süd"]),
        ("img_0042", 42, "id", ["IMG_0042"]),
        ("ASE berg", 21, "by", ["Åse", "Berg"]),
    ],
)
def test_a_name_is_found_first_and_marked(api, words, number, key, marked):
    found = posted(api, "results", text=words)
    assert (found["literal"], found["total"], ids(found)[0]) == (1, N_ITEMS, f"IMG_{number:04}.png")
    [cell] = found["items"][0]["found"]
    assert (cell["key"], cell["pieces"][1::2]) == (key, marked)


def test_each_group_is_ranked_and_pages_neither_skip_nor_repeat(api, gallery):
    with_word = ranking(gallery / "album", N_ITEMS, text="bus", where="any~bus")
    without = ranking(gallery / "album", N_ITEMS, text="bus", where="any!~bus")
    assert (len(with_word), with_word[-1]) == (21, "IMG_0017.png")
    edges = [0, 5, 21, 22, 50, N_ITEMS]
    pages = [
        posted(api, "results", text="bus", offset=start, top=stop)
        for start, stop in pairwise(edges)
    ]
    assert [name for page in pages for name in ids(page)] == with_word + without
    assert pages[0]["offers"] == [{"key": "label", "value": "bus", "count": 20, "several": False}]


def test_the_scale_falls_with_the_score_whatever_the_filters(api):
    def steps(**keys):
        found = posted(api, "results", id="IMG_0000.png", **keys)
        return found, {item["id"]: item["closeness"]["step"] for item in found["items"]}

    found, unfiltered = steps()
    in_order = list(unfiltered.values())
    assert in_order == sorted(in_order, reverse=True)
    assert in_order[0] > 2 >= in_order[19], "there are 19 other buses"
    assert (in_order[-1], found["weak"]) == (1, False)
    found, filtered = steps(where="label=owl")
    assert filtered.items() <= unfiltered.items()
    assert (found["weak"], found["better_unfiltered"]) == (True, True)


@pytest.mark.parametrize(
    "asked",
    [
        {"where": []},
        {"where": ["label=owl", "year>=1970"]},
        {"where": ["keywords=night", "latitude<=59.93", "split=train"]},
        {"where": ["year<=1960"], "id": "IMG_0001.png"},
    ],
)
def test_a_count_is_what_a_click_on_its_value_gives(api, asked):
    keys = api.get("/api/page/filters", params={"to": "image"} | asked).json()["keys"]
    assert [about["key"] for about in keys if about["span"]] == ["year", "latitude"]
    for about in keys:
        kept = [c for c in asked["where"] if about["several"] or not c.startswith(about["key"])]
        for value, count in about["values"][:2] + about["values"][-1:]:
            where = [*kept, f'{about["key"]}="{value}"']
            assert posted(api, "results", **asked | {"where": where, "top": 1})["total"] == count


def test_a_cell_that_is_no_year_is_left_out_and_told_of(api):
    found = posted(api, "results", where=["year>=1941", "year<=1950"])
    assert ids(found) == [rows_of_gallery()[n]["id"] for n in range(1, 11) if n != 5]
    assert found["left_out"] == [{"key": "year", "count": 1, "example": "c. 1950"}]


def test_a_picture_with_several_captions_counts_once(tmp_path):
    rows = random_rows("abc", label="bus", shelf="top") + random_rows("d", 1, label="owl")
    rows[1] |= {"image": rows[0]["image"], "shelf": "low"}
    data = feature_table(tmp_path / "data", rows)
    dxm.fit(data, tmp_path / "model", "cosine")
    dxm.index(tmp_path / "model", data, tmp_path / "index")
    with dxm.serve(tmp_path / "index", port=0) as running, client_of(running) as api:
        for target in ("image", "text"):
            for about in api.get("/api/page/filters", params={"to": target}).json()["keys"]:
                for value, count in about["values"]:
                    found = posted(api, "results", to=target, where=f"{about['key']}={value}")
                    assert found["total"] == len(found["items"]) == count


@pytest.mark.parametrize(
    ("method", "grounds"),
    [
        ("cosine", "by how alike they are in content"),
        ("sm", "examples labelled “cat”"),
        ("srsm", "examples labelled “cat”"),
        ("ksrsm", "how alike they are in content"),
        (dxm.SliM2(n_atoms=8, max_iter=2), "patterns that both show"),
    ],
    ids=["cosine", "sm", "srsm", "ksrsm", "slim2"],
)
def test_reasons_are_a_sentence_and_examples_other_than_the_hit(gallery, tmp_path, method, grounds):
    with serving(indexed(gallery, tmp_path, method)) as running, client_of(running) as api:
        why = posted(api, "reasons", text="cat", item="IMG_0002.png")
    assert why["sentence"].startswith("Your words and this picture are matched ")
    assert grounds in why["sentence"]
    examples = [item for side in why["examples"] for item in side["items"]]
    assert bool(examples) == (method in ("srsm", "ksrsm"))
    for example in examples:
        assert example["id"] != "IMG_0002.png"
        assert example["previews"]["image"].startswith("data:image/")


@pytest.mark.parametrize(
    ("parts", "ending"),
    [
        ((0.9, 0.3), "mainly by their likeness to the examples labelled “bus”, and also by how"),
        ((0.3, 0.9), "mainly by how alike they are in content, and also by their likeness to"),
        ((0.01, 0.9), "matched by how alike they are in content."),
        ((None, None), "own method compared the query and the hit, and gives no reasons."),
    ],
)
def test_the_sentence_names_the_larger_part_first(parts, ending):
    classes = [
        {"label": "bus", "query": 0.9, "hit": 0.8},
        {"label": "car", "query": 0.1, "hit": 0.1},
    ]
    assert ending in sentence({"class": parts[0], "pair": parts[1], "classes": classes})


def test_libreoffice_reads_the_table_as_the_page_showed_it(api, tmp_path):
    openpyxl = pytest.importorskip("openpyxl")
    shown = posted(api, "results", text="owl", to="text")["items"]
    table = posted(api, "table", text="owl", to="text")
    (tmp_path / "results.csv").write_bytes(table)
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    # The import dialog takes UTF-8 from the byte order mark, but without it 7.4 must be told.
    assert table.startswith(codecs.BOM_UTF8)
    command = [program("soffice"), profile, "--headless", "--infilter=CSV:44,34,76"]
    command += ["--convert-to", "xlsx", "results.csv"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    sheet = openpyxl.load_workbook(tmp_path / "results.xlsx").active
    assert all(cell.data_type != "f" for row in sheet.rows for cell in row)
    header, *rows = sheet.values
    assert list(header) == list(records(table)[0])
    read = {row[1]: dict(zip(header, row, strict=True)) for row in rows}
    assert list(read) == [item["id"] for item in shown]
    for rank, item in enumerate(shown, 1):
        row = read[item["id"]]
        assert (row["rank"], row["labels"]) == (rank, item["labels"][0])
        assert row["match"] == item.get("closeness", {}).get("name")
        assert row["has your words"] == ("yes" if item.get("literal") else "no")
        assert row["latitude"] == item["metadata"]["latitude"]
    assert read["IMG_0008.png"]["caption"] == CAPTIONS[8]
    assert read["IMG_0013.png"]["caption"] == f"'{CAPTIONS[13]}"
    assert read["IMG_0021.png"]["by"] == "Åse Berg"
    assert read["IMG_0002.png"]["keywords"] == "night; old town"
    assert read[MARKED_ID]["'=<b>note</b>"] == MARKUP
