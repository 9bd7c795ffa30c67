import csv
import shutil

import numpy as np
import pytest
from helpers import command, command_json, refusal, shared
from PIL import Image, ImageDraw
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

import dxm
from dxm._encoders.images import open_image
from dxm._encoders.visual_words import Sift
from dxm._plugins.stored_encoder import StoredEncoder
from dxm._stages import extraction

CLASSIC = ("--image-encoder", "sift:8", "--text-encoder", "tfidf", "--workers", 0)
WORDS = {"round": "circles dots discs bubbles", "sharp": "triangles spikes wedges shards"}


def drawing(kind, seed):
    image, rng = Image.new("RGB", (96, 64), "white"), np.random.default_rng(seed)
    for x, y, size in rng.integers([8, 8, 4], [88, 56, 9], (7, 3)).tolist():
        if kind == "round":
            ImageDraw.Draw(image).circle((x, y), size, "navy")
        else:
            ImageDraw.Draw(image).regular_polygon((x, y, size + 3), 3, rotation=x, fill="red")
    return image


def write_pairs(path, rows, header=("Image Path", "Caption", "Class", "split"), **dialect):
    with path.open("w", newline="", encoding="utf-8-sig") as out:
        csv.writer(out, **dialect).writerows([header, *rows])
    return path


@pytest.fixture
def rows(tmp_path):
    """Synthetic drawings with captions."""
    (tmp_path / "images").mkdir()
    found, rng = [], np.random.default_rng(0)
    for i, kind in enumerate(list(WORDS) * 12):
        drawing(kind, i).save(tmp_path / "images" / f"{i}.png")
        caption = ", ".join(rng.choice(WORDS[kind].split(), 3)) + (
            '; "unseen"\nword' if i >= 16 else ""
        )
        found.append([f"images/{i}.png", caption, kind, "train" if i < 16 else "test"])
    return found


@pytest.mark.parametrize("kind", ["bow", "tfidf", "lda:3"])
def test_text_encoders_are_scikit_learns_fitted_on_train_alone(rows, tmp_path, kind):
    table = write_pairs(
        tmp_path / "texts.csv", [row[1:] for row in rows], ("text", "label", "split")
    )
    found = dxm.extract(table, tmp_path / "data", text_encoder=kind)["test"].features["text"]
    train, test = [row[1] for row in rows[:16]], [row[1] for row in rows[16:]]
    words = (TfidfVectorizer if kind == "tfidf" else CountVectorizer)().fit(train)
    expected = words.transform(test).toarray()
    if kind == "lda:3":
        expected = (
            LatentDirichletAllocation(3, max_iter=30, random_state=0)
            .fit(words.transform(train))
            .transform(expected)
        )
    np.testing.assert_allclose(found, expected)


def test_from_raw_pairs_to_search_with_encoders_that_travel(rows, tmp_path):
    command("extract", write_pairs(tmp_path / "pairs.csv", rows), "-o", tmp_path / "data", *CLASSIC)
    data = dxm.open_dataset(tmp_path / "data")
    dxm.SM().fit(data["train"].features, data["train"].labels).save(tmp_path / "first")
    dxm.load_model(tmp_path / "first").save(tmp_path / "model")
    dxm.index(tmp_path / "model", data, tmp_path / "index")
    for store in ("data", "first", "model"):
        shutil.rmtree(tmp_path / store)
    [by_text] = command_json("search", tmp_path / "index", "--text", "many bubbles", "--top", 3)[
        "results"
    ]
    assert [hit["labels"] for hit in by_text["hits"]] == [["round"]] * 3
    by_file = dxm.search(tmp_path / "index", image=tmp_path / "images" / "5.png").results[0]["hits"]
    by_id = dxm.search(tmp_path / "index", source="image", ids="images/5.png").results[0]["hits"]
    assert [hit["score"] for hit in by_file] == pytest.approx([hit["score"] for hit in by_id])
    with pytest.warns(dxm.DxmWarning, match="no word"):
        dxm.search(tmp_path / "index", text="zebra")

    append = (
        "index",
        tmp_path / "index",
        tmp_path / "images",
        "-o",
        tmp_path / "index",
        "--append",
        "--workers",
        0,
    )
    for number in (1, 2):
        drawing("round", 100 + number).save(tmp_path / "images" / f"new {number}.png")
        assert command_json(*append)["samples"] == 24 + number
    assert command_json(*append)["blocks"]["computed"] == 0
    hits = dxm.search(tmp_path / "index", text="dots", top=99).results[0]["hits"]
    assert {hit["id"] for hit in hits if not hit["labels"]} == {
        "images/new 1.png",
        "images/new 2.png",
    }

    command("extract", tmp_path / "pairs.csv", "-o", tmp_path / "other", *CLASSIC, "--seed", 1)
    assert "another encoder" in refusal(
        "index", tmp_path / "index", tmp_path / "other", "-o", tmp_path / "x"
    )


def test_a_table_reads_the_same_however_it_was_saved(rows, tmp_path):
    clean = command_json(
        "extract", write_pairs(tmp_path / "a.csv", rows), "-o", tmp_path / "data", *CLASSIC
    )
    messy = [
        [],
        ["filename", "text", "label", "Split", ""],
        *([*row, ""] for row in rows),
        [""] * 5,
    ]
    write_pairs(tmp_path / "b.csv", messy, ["My pairs"], delimiter=";")
    assert command_json("extract", tmp_path / "b.csv", "-o", tmp_path / "data", *CLASSIC) == clean


def test_an_interrupted_extraction_resumes(rows, tmp_path, monkeypatch, two_workers):
    monkeypatch.setitem(extraction.BLOCK_ROWS, "image", 4)
    pairs, calls = write_pairs(tmp_path / "pairs.csv", rows), []
    encode = StoredEncoder.encode

    def stop_at_the_third(*args):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return encode(*args)

    monkeypatch.setattr(StoredEncoder, "encode", stop_at_the_third)
    command("extract", pairs, "-o", tmp_path / "data", *CLASSIC, status=130)
    with pytest.raises(dxm.InputError, match="unfinished"):
        dxm.open_dataset(tmp_path / "data")
    resumed = command_json("extract", pairs, "-o", tmp_path / "data", *CLASSIC)
    assert len(calls) == 7 + 1
    clean = command_json(
        "extract", pairs, "-o", tmp_path / "clean", *CLASSIC[:4], "--scheduler", two_workers
    )
    assert resumed["fingerprint"] == clean["fingerprint"]


def test_a_broken_image_is_named_and_skipping_drops_its_whole_pair(rows, tmp_path):
    broken = tmp_path / "images" / "1.png"
    broken.write_bytes(broken.read_bytes()[:200])
    Image.new("L", (40, 40)).save(tmp_path / "images" / "2.png")
    call = ("extract", write_pairs(tmp_path / "pairs.csv", rows), "-o", tmp_path / "data", *CLASSIC)
    assert f"pairs.csv, line 3: {broken} can't be read" in refusal(*call)
    assert not (tmp_path / "data").exists()
    assert "1.png" in command(*call, "--skip-bad").stderr
    train = dxm.open_dataset(tmp_path / "data")["train"]
    assert (list(train.ids[:2]), list(train.labels[:2])) == (
        ["images/0.png", "images/2.png"],
        ["round"] * 2,
    )
    assert not train.features["image"][1].any()


def test_images_open_as_a_viewer_shows_them(tmp_path):
    grey = drawing("round", 0).convert("L")
    expected, turned = np.asarray(grey.convert("RGB")).astype(int), Image.Exif()
    turned[0x0112] = 6
    see_through = Image.merge(
        "LA", [Image.new("L", grey.size), Image.eval(grey, lambda v: 255 - v)]
    )
    grey.save(tmp_path / "grey.png")
    grey.convert("CMYK").save(tmp_path / "cmyk.tif")
    grey.convert("P").save(tmp_path / "palette.gif")
    grey.rotate(90, expand=True).save(tmp_path / "turned.png", exif=turned)
    see_through.save(tmp_path / "transparent.png")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    for path in tmp_path.iterdir():
        assert np.abs(np.asarray(open_image(str(path))) - expected).max() <= 1, path.name


def test_wrong_calls(rows, toy_run, tmp_path, monkeypatch):
    call = ("extract", write_pairs(tmp_path / "pairs.csv", rows), "-o", tmp_path / "data", *CLASSIC)
    assert "no image encoder" in refusal(*call, "--image-encoder", "lda")
    assert "sift:32" in refusal(*call, "--image-encoder", "sift:99999")
    assert not (tmp_path / "data").exists()
    assert "dxm extract" in refusal("search", toy_run, "--text", "a dog")
    assert "dxm extract" in refusal("index", toy_run, tmp_path / "images", "-o", tmp_path / "index")
    monkeypatch.setattr(Sift, "_needs", ("absent_module",))
    assert 'pip install ".[extract]"' in refusal(*call)
    write_pairs(tmp_path / "pairs.csv", [["a.png", "red", "blue"]], ("image", "text"))
    assert "line 2, has 3 cells" in refusal(*call)


def test_pretrained_encoders_on_photographs(tmp_path, page):
    pytest.importorskip("transformers")
    folder = shared("pascal")
    with (folder / "pairs.csv").open(encoding="utf-8") as table:
        everything = list(csv.DictReader(table))
    chosen = [
        [folder / row["image"], row["text"], name, split]
        for name in ("bus", "cat", "boat")
        for split, n in (("train", 7), ("test", 3))
        for row in [row for row in everything if (row["class"], row["split"]) == (name, split)][:n]
    ]
    data = dxm.extract(write_pairs(tmp_path / "pairs.csv", chosen), tmp_path / "data")
    assert [rows.shape for rows in data["train"].features.values()] == [(21, 384)] * 2
    assert min(s["map"] for s in dxm.run(data, tmp_path / "run", "ksrsm").scores.values()) > 0.85
    found = dxm.search(tmp_path / "run", text="a kitten asleep", top=2)
    assert [hit["labels"] for hit in found.results[0]["hits"]] == [["cat"]] * 2
    found.save(tmp_path / "hits.html")
    page.goto((tmp_path / "hits.html").as_uri())
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 2

    few = write_pairs(tmp_path / "few.csv", [row[:1] for row in chosen[:2]], ("image",))
    cnn = dxm.extract(few, tmp_path / "cnn", image_encoder="microsoft/resnet-50", test_size=0)
    assert cnn["train"].features["image"].shape == (2, 2048)
    with pytest.raises(dxm.InputError, match="as image encoder"):
        dxm.extract(few, tmp_path / "cnn", image_encoder=str(tmp_path), overwrite=True)
    assert dxm.info(tmp_path / "cnn", verify=True)["complete"]
