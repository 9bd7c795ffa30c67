"""Keeping an index of images and captions up to date."""

import shutil

import pytest
from archives import Grey, album, everything_in, hits, ids_in, listing, picture

import dxm
from dxm._store.store import open_store


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("album")
    rows = album(folder / "album")
    dxm.index(folder / "model", folder / "album" / "pairs.csv", folder / "index", encoders=[Grey])
    return folder, rows


@pytest.fixture
def rows(indexed, tmp_path, monkeypatch):
    folder, rows = indexed
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return [list(row) for row in rows]


def append(rows, *header, **options):
    table = listing("album/pairs.csv", rows, *header)
    return dxm.index("index", table, "index", append=True, encoders=[Grey], **options)


def column(name):
    segments = open_store("index").manifest.segments
    return [text for segment in segments for text in segment.columns[name].read()]


def test_an_image_leaves_with_its_captions_and_its_thumbnail(rows):
    traces = [
        column("image.preview")[4],
        column("image.digest")[4],
        rows[4][1],
        rows[5][1],
        "2.png",
    ]
    assert all(trace in everything_in("index")[0] for trace in traces)
    assert dxm.remove("index", ids="2.png")["removed"] == 2
    assert not any(trace in everything_in("index")[0] for trace in traces)
    with pytest.warns(dxm.DxmWarning, match="still in the index"):
        assert dxm.remove("index", ids="3.png#2")["removed"] == 1

    assert append(rows)["added"] == 3
    assert (len(ids_in("index")), len(ids_in("index", "image"))) == (16, 8)


def test_only_what_was_edited_is_replaced(rows):
    before = ids_in("index")
    rows[0][3] = 1890
    rows[3][2] = "dim"
    with pytest.warns(dxm.DxmWarning, match="2 rows, such as '0.png'.*--replace"):
        assert append(rows)["added"] == 0
    old_caption, old_thumbnail = rows[5][1], column("image.preview")[14]
    rows[5][1] = "a light square"
    picture("album/7.png", 5)
    for replaced in (5, 0):
        facts = append(rows, replace=True)
        assert (facts["added"], facts["replaced"]) == (0, replaced)
    assert ids_in("index") == before
    assert ids_in("index", "image") == before[::2]
    found = {hit["id"]: hit for hit in hits("index")}
    assert (found["0.png"]["metadata"], found["1.png#2"]["labels"]) == ({"year": 1890}, ["dim"])
    texts, _ = everything_in("index")
    assert old_caption not in texts
    assert old_thumbnail not in texts


def test_a_correction_keeps_the_kinds_of_columns_and_says_what_it_leaves(rows):
    with pytest.warns(dxm.DxmWarning, match="further rows.*'1.png#2'"):
        facts = append([["1.png", "a dark patch n1", "dark", ""]], replace=True)
    assert facts["metadata"] == {"year": "integer"}
    assert [hit["metadata"] for hit in hits("index") if hit["id"] == "1.png"] == [{"year": None}]


def test_a_later_caption_joins_an_image_that_stood_alone(rows):
    picture("album/new.png", 7)
    first, second = (["new.png", text, "dark", 2000] for text in ("a patch", "a tile"))
    append([first])
    assert append([first, second])["added"] == 1
    assert ids_in("index")[-2:] == ["new.png", "new.png#2"]
    assert ids_in("index", "image")[-2:] == ["7.png", "new.png"]
    assert dxm.remove("index", ids="new.png")["removed"] == 2


def test_groups_of_two_sources_are_apart_though_their_names_are_equal(rows):
    header = ("id", "image", "text", "group", "split")
    for shade, name in ((1, "a"), (2, "b")):
        picture(f"album/{name}.png", shade)
        append([[f"{name}{n}", f"{name}.png", "a tile", "1", "test"] for n in range(2)], header)
    assert ids_in("index")[16:] == ["a0", "b0"]
    assert dxm.remove("index", ids="a1", whole_groups=True)["removed"] == 2
    assert dxm.remove("index", where="split=test")["removed"] == 2


def test_images_without_captions_are_merged_with_those_that_have_them(rows):
    for number in range(7):
        picture(f"more/{number}.png", 1 + number)
        dxm.index("index", "more", "index", append=True, encoders=[Grey])
    assert len(open_store("index").manifest.segments) == 1
    assert (len(ids_in("index")), len(ids_in("index", "image"))) == (16, 15)
    assert dxm.index("index", "more", "index", append=True, encoders=[Grey])["added"] == 0


def test_raw_items_are_labelled_and_audited(rows):
    picture("album/bare.png", 250)
    rows[0][2] = rows[1][2] = "light"
    listing("album/pairs.csv", rows)
    found = dxm.predict("model", "album", encoders=[Grey]).results
    assert [row["label"] for row in found] == ["dark"] * 8 + ["light"] * 9
    assert found[-1]["id"] == "album/bare.png"
    audit = dxm.predict("model", "album", audit=True, encoders=[Grey]).to_frame()
    assert set(audit.nlargest(2, "label_suspicion")["id"]) == {"0.png", "0.png#2"}
    assert audit["id"].iloc[-1] == "album/bare.png"
