"""An item is known by its source, its id there and its content. All pictures are synthetic."""

import base64
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from archives import (
    Grey,
    album,
    everything_in,
    feature_table,
    hits,
    listing,
    photograph,
    picture,
    random_rows,
)
from helpers import ROOT, refusal
from PIL import Image
from served import client_of

import dxm

pytestmark = pytest.mark.filterwarnings("ignore::dxm.DxmWarning")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    album(folder / "album")
    dxm.fit(feature_table(folder / "table", random_rows("xyz")), folder / "cosine", "cosine")
    return folder


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def add(models):
    """Append raw items."""

    def append(source, **options):
        facts = dxm.index(
            models / "model", source, "index", append=True, encoders=[Grey], **options
        )
        return facts["added"], facts["replaced"]

    return append


@pytest.fixture
def add_rows(models):
    """Write a table of features, import it under a new name, and append it."""

    def append(table, rows, **options):
        feature_table(table, rows, overwrite=True)
        data = Path(table).rename(f"data-{len(list(Path().glob('data-*')))}")
        facts = dxm.index(models / "cosine", data, "index", append=True, **options)
        return facts["added"], facts["replaced"]

    return append


def items(modality):
    with dxm.serve("index", port=0, encoders=[Grey]) as server, client_of(server) as api:
        return api.get("/api/items", params={"modality": modality, "previews": True}).json()[
            "items"
        ]


def shades():
    """Of the indexed pictures in their order, as the model sees them."""
    found = []
    for item in items("image"):
        content = base64.b64decode(item["previews"]["image"].partition(",")[2])
        found.append(10 * round(Image.open(io.BytesIO(content)).getpixel((0, 0))[0] / 10))
    return found


def captions():
    return {item["id"]: item["previews"]["text"] for item in items("text")}


def card(folder, *shades):
    for number, shade in enumerate(shades, 1):
        picture(f"{folder}/IMG_{number}.png", shade)
    return folder


def batch(folder, shades, texts):
    card(folder, *shades)
    rows = [[f"IMG_{number}.png", text, "dark", 1990] for number, text in enumerate(texts, 1)]
    return listing(f"{folder}/pairs.csv", rows)


@pytest.mark.parametrize("replace", [False, True])
def test_a_retouched_picture_replaces_its_own_and_no_other_cards(add, replace):
    add(card("one/DCIM", 10, 20, 30))
    assert add(card("two/DCIM", 40, 50, 60), replace=replace) == (3, 0)
    picture("two/DCIM/IMG_1.png", 90)
    assert add("two/DCIM", replace=True) == (0, 1)
    assert shades() == [10, 20, 30, 90, 50, 60]


def test_two_cards_in_one_reader_are_two_sources(add):
    add(card("reader", 10, 20, 30))
    card("reader", 40, 50, 60)
    with pytest.raises(dxm.InputError, match="3 of 3 items have nothing in common"):
        add("reader", replace=True)
    assert add("reader") == (3, 0)
    picture("reader/IMG_2.png", 90)
    assert add("reader", replace=True) == (0, 1)
    assert shades() == [10, 20, 30, 40, 90, 60]


def test_replace_takes_up_an_edit_that_was_appended_without_it(add):
    add(card("photos", 10, 20, 30))
    picture("photos/IMG_1.png", 90)
    with pytest.warns(dxm.DxmWarning, match="now has both"):
        add("photos")
    add("photos", replace=True)
    assert shades() == [90, 20, 30]


def test_a_moved_folder_is_the_same_source_and_a_renamed_file_enters_once(add):
    add(card("old/photos", 10, 20, 30, 40))
    Path("old").rename("new")
    picture("new/photos/IMG_2.png", 90)
    Path("new/photos/IMG_4.png").rename("new/photos/fair.png")
    assert add("new/photos", replace=True) == (0, 1)
    assert shades() == [10, 90, 30, 40]


def test_a_corrected_caption_stays_in_its_own_table(add):
    add(batch("one", [10, 20], ["a dark patch", "a dark tile"]))
    add(batch("two", [30, 40], ["a light patch", "a light tile"]))
    table = listing("two/pairs.csv", [["IMG_2.png", "a tile", "dark", 1990]])
    assert add(table, replace=True) == (0, 1)
    assert list(captions().values()) == ["a dark patch", "a dark tile", "a light patch", "a tile"]
    assert shades() == [10, 20, 30, 40]


def test_a_picture_leaves_with_its_captions_though_its_name_was_taken(add):
    add(batch("one", [10], ["a dark patch"]))
    card("two", 20)
    add(
        listing("two/pairs.csv", [["IMG_1.png", text, "dark", 1] for text in ("a patch", "a tile")])
    )
    assert dxm.remove("index", ids=items("image")[1]["id"])["removed"] == 2
    assert captions() == {"IMG_1.png": "a dark patch"}


def test_a_picture_is_not_left_on_show_under_its_next_captions_id(add):
    card("photos", 10)
    rows = [[name, "IMG_1.png", f"a {name}"] for name in ("patch", "tile", "dark")]
    add(listing("photos/pairs.csv", rows, ("id", "image", "text")))
    assert "would still be shown" in refusal("remove", "index", "--id", "patch")
    assert dxm.remove("index", ids="dark")["removed"] == 1
    assert dxm.remove("index", ids="patch", whole_groups=True)["samples"] == 0


def test_it_must_be_clear_which_caption_is_corrected(add):
    card("photos", 10)
    rows = [["IMG_1.png", text, "dark", 1990] for text in ("a patch", "a tile", "a light tile")]
    add(listing("photos/pairs.csv", rows[:2]))
    with pytest.raises(dxm.InputError, match=r"has 2 captions of 'IMG_1.png'"):
        add(listing("photos/pairs.csv", rows[2:]), replace=True)
    assert add(listing("photos/pairs.csv", rows[1:2]), replace=True) == (0, 0)
    assert add(listing("photos/pairs.csv", [rows[2], *rows[:2]])) == (1, 0)
    assert sorted(captions().values()) == ["a light tile", "a patch", "a tile"]
    assert dxm.remove("index", ids="IMG_1.png")["samples"] == 0


@pytest.mark.parametrize("header", [("image", "text"), ("image", "year")])
def test_a_correction_keeps_what_it_does_not_mention(add, header):
    card("photos", 10, 20)
    rows = [[f"IMG_{n}.png", f"n{n}", "dark", 1990, "quay", "test", "g"] for n in (1, 2)]
    add(
        listing("photos/a.csv", rows, ("image", "text", "label", "year", "place", "split", "group"))
    )
    stated = {"text": "n1", "year": 1990} | {header[1]: "a tile" if "text" in header else 2001}
    picture("photos/IMG_1.png", 90)
    fix = listing("photos/fix.csv", [["IMG_1.png", stated[header[1]]]], header)
    assert add(fix, replace=True) == (0, 1)
    first, _ = items("text")
    assert (first["previews"]["text"], first["labels"]) == (stated["text"], ["dark"])
    assert first["metadata"] == {"year": stated["year"], "place": "quay"}
    assert shades() == [90, 20]
    assert len(hits("index", where="split=test")) == 2
    assert add(fix, replace=True) == (0, 0)
    assert dxm.remove("index", ids="IMG_1.png", whole_groups=True)["removed"] == 2


def test_a_correction_of_features_keeps_the_other_modality(add_rows):
    rows = random_rows("abc", label="x", year=1990, split="test")
    add_rows("table", rows)
    before = hits("index", "image")
    assert add_rows("fix", [{"id": "b", "text": [1.0, 1.0, 1.0]}], replace=True) == (0, 1)
    assert hits("index", "image") == before
    best = hits("index", where="split=test")[0]
    assert (best["id"], best["score"]) == ("b", pytest.approx(1))


@pytest.mark.parametrize("table", ["table", "copy"])
@pytest.mark.parametrize("with_ids", [True, False])
def test_a_table_that_grew_adds_only_its_new_row(add_rows, table, with_ids):
    rows = random_rows([f"p{number}" for number in range(11)])
    if not with_ids:
        rows = [{key: row[key] for key in ("image", "text")} for row in rows]
    add_rows("table", rows[1:])
    assert add_rows(table, rows) == (1, 0)
    assert dxm.remove("index", ids="p7" if with_ids else "7")["samples"] == 10


def test_an_edited_row_does_not_enter_beside_its_old_self(add_rows):
    rows = random_rows("abcd")
    add_rows("table", rows[:3])
    rows[1] = random_rows("b", 1)[0]
    with pytest.warns(dxm.DxmWarning, match="1 rows, such as 'b', have changed"):
        assert add_rows("table", rows) == (1, 0)
    assert add_rows("table", rows, replace=True) == (0, 1)
    assert [hit["id"] for hit in sorted(hits("index"), key=lambda hit: hit["row"])] == list("abcd")


@pytest.mark.parametrize("ids", [["p0", "p1"], ["p2", "q"], ["p3", "p2", "p1", "p0"]])
def test_a_new_table_that_may_be_another_batch_replaces_nothing(add_rows, ids):
    add_rows("first", random_rows([f"p{number}" for number in range(4)]))
    second = random_rows(ids, 1)
    with pytest.raises(dxm.InputError, match=r"drop --replace.*add --by-id"):
        add_rows("second", second, replace=True)
    shutil.copytree("index", "before")
    assert add_rows("second", second) == (len(ids), 0)
    shutil.rmtree("index")
    Path("before").rename("index")
    assert add_rows("second", second, replace=True, by_id=True)[1] == len(set(ids) - {"q"})


def test_two_sources_may_each_have_the_same_few_tags(add_rows):
    tags = [[1.0, 0, 0], [0, 1.0, 0], [0, 0, 1.0]]
    add_rows("first", [{"text": row} for row in tags])
    assert add_rows("second", [{"text": row} for row in (tags[0], tags[2], tags[1])]) == (3, 0)


@pytest.mark.parametrize("in_turn", [[None], ["train", "gallery", "test"], ["gallery", None]])
def test_a_row_in_two_splits_is_indexed_once(models, in_turn):
    rng = np.random.default_rng(0)
    arrays = {}
    for letter in "IT":
        rows = rng.normal(size=(12, 3))
        arrays |= {f"{letter}_te": rows[:4], f"{letter}_db": rows[4:], f"{letter}_tr": rows[6:11]}
    np.savez("hashing.npz", **arrays)
    data = dxm.import_dataset("hashing.npz", "data")
    for split in in_turn:
        facts = dxm.index(models / "cosine", data, "index", split=split, append=True)
    assert facts["samples"] == 12


def test_an_index_of_format_2_knows_its_rows_in_a_table_that_grew():
    shutil.unpack_archive(ROOT / "tests" / "released" / "format-2.tar.xz")
    test = dxm.open_dataset("dataset")["test"]
    image, text = (np.asarray(test.features[modality]) for modality in ("image", "text"))
    grown = {"image": np.vstack([image, image[:1] + 1]), "text": np.vstack([text, text[:1] + 1])}
    np.savez("grown.npz", **grown, ids=[*test.ids, "new"])
    data = dxm.import_dataset("grown.npz", "grown", test_size=0)
    assert dxm.index("index", data, "index", append=True)["added"] == 1


def test_the_large_picture_is_the_one_that_was_indexed(add):
    def shade(name):
        reply = api.get("/api/picture", params={"id": name})
        return reply.is_success and Image.open(io.BytesIO(reply.content)).getpixel((0, 0))[0]

    add(batch("one", [10, 20], ["a dark patch", "a dark tile"]))
    server = dxm.serve("index", port=0, images="one", encoders=[Grey])
    with server, client_of(server) as api:
        assert shade("IMG_1.png") == pytest.approx(10, abs=2)
        dxm.remove("index", ids="IMG_1.png")
        add(batch("two", [200], ["a light patch"]))
        assert shade("IMG_1.png") is False
        picture("one/IMG_2.png", 90)
        assert shade("IMG_2.png") is False


def test_originals_come_from_any_source_while_they_are_unchanged(add):
    def shade(item):
        reply = api.get("/api/picture", params={"id": item["id"]})
        assert b"secret" not in reply.content
        return reply.is_success and Image.open(io.BytesIO(reply.content)).getpixel((0, 0))[0]

    for folder, grey in (("one", 10), ("two", 200)):
        photograph(f"{folder}/DCIM/a.jpg", grey, taken="2020:03:05 10:00:00")
        add(f"{folder}/DCIM")
    held = items("image")
    assert [item["metadata"] for item in held] == [{"taken": "2020-03-05 10:00:00"}] * 2
    assert Path.cwd().name not in str(held)
    server = dxm.serve("index", port=0, originals=True, encoders=[Grey])
    with server, client_of(server) as api:
        assert list(map(shade, held)) == [10, 200]
        photograph("one/DCIM/a.jpg", 90)
        assert list(map(shade, held)) == [False, 200]
    server = dxm.serve("index", port=0, images="one", encoders=[Grey])
    with server, client_of(server) as api:
        assert shade(held[1]) is False


class Variant(dxm.SRSM):
    pass


@pytest.mark.parametrize(("method", "n_rows"), [("srsm", 9), ("srsm", 70), (Variant, 9)])
def test_no_explanation_names_a_row_that_was_removed(method, n_rows):
    rows = random_rows([f"p{number}" for number in range(n_rows)], label="plain")
    rows[0] |= {"id": "secret-id", "label": "secret-label"}
    rows[1]["label"] = "other"
    data = feature_table("data", rows)
    dxm.fit(data, "model", method)
    dxm.index("model", data, "index", method=method)
    query = {"source": "image", "queries": np.array([rows[0]["image"]]), "explain": True}
    with dxm.open_index("index", method=method) as index:
        before = index.search(top=n_rows, **query).results
        assert "secret-id" in str(before[0]["hits"][1]["explanation"])
        dxm.remove("index", ids="secret-id")
        after = index.search(top=n_rows, **query).results
    assert "secret" not in str(after)
    assert "secret-id" not in everything_in("index")[0]
    assert any(hit["explanation"]["training_items"] for hit in after[0]["hits"])
    scores = [{hit["id"]: hit["score"] for hit in found[0]["hits"]} for found in (before, after)]
    del scores[0]["secret-id"]
    assert scores[1] == pytest.approx(scores[0])


def texts_in(path, texts, *more):
    return listing(path, [[text, *more] for text in texts], ("text", "year")[: 1 + len(more)])


def test_the_next_card_with_its_own_captions_replaces_nothing(add):
    add(batch("card", [10, 20, 30, 40], ["n0", "n1", "n2", "n3"]))
    with pytest.raises(dxm.InputError, match="another card or batch"):
        add(batch("card", [10, 60, 70, 80], ["n0", "n5", "n6", "n7"]), replace=True)


def test_a_row_without_an_id_is_placed_by_its_neighbours(add):
    texts = [f"a dark patch n{number}" for number in range(7)]
    add(texts_in("t.csv", texts, 1990))
    with pytest.raises(dxm.InputError, match="has no ids"):
        add(texts_in("t.csv", ["a light tile n3"], 1990), replace=True)
    texts[3:5] = ["a light tile n3", "a light tile n4"]
    assert add(texts_in("t.csv", texts[1:], 1990), replace=True) == (0, 2)
    assert list(captions().values()) == texts


@pytest.mark.parametrize("replace", [False, True])
def test_splits_that_each_count_their_ids_hold_other_items(models, replace):
    rng = np.random.default_rng(0)
    arrays = {f"{m}_{s}": rng.normal(size=(2, 3)) for m in "IT" for s in ("tr", "te")}
    np.savez("splits.npz", **arrays, ids_tr=["x", "y"], ids_te=["x", "y"])
    data = dxm.import_dataset("splits.npz", "data")
    for split in ("test", "train"):
        facts = dxm.index(
            models / "cosine", data, "index", split=split, append=True, replace=replace
        )
    assert facts["samples"] == 4


def test_a_moved_table_stays_its_source_after_it_has_grown(add_rows):
    rows = random_rows("abcde")
    add_rows("old", rows[:4])
    assert add_rows("new", rows) == (1, 0)
    assert add_rows("new", random_rows("c", 1), replace=True) == (0, 1)


@pytest.mark.parametrize(("table", "options"), [("table", {}), ("fixes", {"by_id": True})])
def test_a_forgotten_replace_can_be_made_up_for(add_rows, table, options):
    add_rows("table", random_rows("abc"))
    add_rows(table, random_rows("b", 1))
    add_rows(table, random_rows("b", 1), replace=True, **options)
    assert sorted(hit["id"] for hit in hits("index")) == list("abc")


def test_two_shops_may_share_an_id_and_a_short_text(add):
    header = ("id", "text", "shop")
    add(listing("a.csv", [[1, "a tile", "A"], [2, "a patch", "A"]], header))
    second = listing("b.csv", [[1, "a tile", "B"], [7, "n7", "B"], [8, "n8", "B"]], header)
    assert add(second) == (3, 0)


def test_a_renamed_folder_is_the_same_source(add):
    add(card("photos", 10, 20, 30))
    Path("photos").rename("archive")
    picture("archive/IMG_2.png", 90)
    assert add("archive", replace=True) == (0, 1)
    assert shades() == [10, 90, 30]


def test_a_bare_picture_takes_its_caption_from_a_later_table(add):
    add(card("photos", 10, 20))
    add(batch("photos", [10, 20], ["a patch", "a tile"]))
    assert captions() == {"photos/IMG_1.png": "a patch", "photos/IMG_2.png": "a tile"}
    assert dxm.remove("index", ids="photos/IMG_1.png")["samples"] == 1


def test_a_pictures_new_label_holds_for_all_of_its_captions(add):
    card("photos", 10)
    add(listing("photos/pairs.csv", [["IMG_1.png", text, "dark", 1] for text in ("n1", "n2")]))
    fix = listing("photos/fix.csv", [["IMG_1.png", "light"]], ("image", "label"))
    assert add(fix, replace=True) == (0, 2)
    assert [item["labels"] for item in items("text")] == [["light"]] * 2
    assert captions() == {"IMG_1.png": "n1", "IMG_1.png#2": "n2"}


def test_a_run_knows_its_rows_when_they_have_shifted():
    rows = [{key: row[key] for key in ("image", "text")} for row in random_rows(range(9))]
    dxm.run(feature_table("data", [row | {"split": "test"} for row in rows]), "index", "cosine")
    shifted = feature_table("shifted", [row | {"split": "test"} for row in rows[1:]])
    assert dxm.index("index", shifted, "index", append=True)["added"] == 0


def test_a_row_that_was_trained_on_under_another_id_is_not_named():
    rows = [row | {"label": "xy"[n % 2]} for n, row in enumerate(random_rows(["secret", *"abcde"]))]
    dxm.fit(feature_table("data", rows), "model", "srsm")
    dxm.index("model", feature_table("renamed", [rows[0] | {"id": "z"}, *rows[1:]]), "index")
    dxm.remove("index", ids="z")
    found = hits("index", queries=np.array([rows[0]["image"]]), explain=True)
    assert "secret" not in str(found)
    assert any(hit["explanation"]["training_items"] for hit in found)


def test_a_removed_picture_is_not_shown_for_later_features_of_its_name(add_rows):
    card("photos", 10, 20)
    add_rows("first", random_rows(["IMG_1.png", "IMG_2.png"]))
    dxm.remove("index", ids="IMG_1.png")
    add_rows("second", random_rows(["IMG_1.png"], 1))
    with dxm.serve("index", port=0, images="photos") as server, client_of(server) as api:
        replies = [api.get("/api/picture", params={"id": f"IMG_{n}.png"}) for n in (1, 2)]
    assert [reply.status_code for reply in replies] == [404, 200]
