"""Users' own encoders. All images and texts here are synthetic."""

import csv
import runpy
import shutil
import sys

import numpy as np
import pytest
from helpers import ROOT, command, command_json, refusal
from PIL import Image
from scipy import sparse

import dxm
from dxm.testing import check_encoder

EXAMPLE = ROOT / "examples" / "my_encoder.py"
HERE = ("--workers", 0)
BOTH = ("--image-encoder", "mine:Colours", "--text-encoder", "mine:Trigrams")
CELL = """
import dxm

class Letters(dxm.Encoder):
    def __init__(self, *, letters="aeiou"):
        self.letters = letters

    def transform(self, items):
        return [[text.count(letter) for letter in self.letters] for text in items]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The current folder holds pairs.csv, texts.csv, the images, and the example as mine.py."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    shutil.copy(EXAMPLE, "mine.py")
    (tmp_path / "images").mkdir()
    rng = np.random.default_rng(0)
    rows = [["image", "text", "label", "split"]]
    for i in range(16):
        name, high = ("red", [256, 99, 99]) if i % 2 else ("blue", [99, 99, 256])
        Image.fromarray(rng.integers(0, high, (12, 9 + i, 3), np.uint8)).save(f"images/{i}.png")
        text = f"{name} {rng.choice(['bus', 'boat', 'kite'])} {i}"
        rows.append([f"images/{i}.png", text, name, "train" if i < 12 else "test"])
    for file, first in (("pairs.csv", 0), ("texts.csv", 1)):
        with open(file, "w", newline="") as out:
            csv.writer(out).writerows(row[first:] for row in rows)
    yield tmp_path
    sys.modules.pop("mine", None)


def edit(folder, old, new):
    source = folder / "mine.py"
    source.write_text(source.read_text().replace(old, new))
    sys.modules.pop("mine", None)


def from_a_cell():
    namespace = {"__name__": "__main__"}
    exec(CELL, namespace)
    return namespace["Letters"]


def encoder_with(transform, **members):
    return type("Mine", (dxm.Encoder,), {"modality": "text", "transform": transform, **members})


def lengths(self, items):
    return np.array([[len(text), 1.0] for text in items])


def test_only_raw_items_need_the_class_and_edits_are_noticed(folder):
    extract = ("extract", "pairs.csv", "-o", "data", *BOTH, *HERE)
    facts = command_json(*extract)
    assert facts["encoders"] == {"image": "mine:Colours", "text": "mine:Trigrams"}
    assert facts["modalities"]["text"]["sparse"]
    assert command_json(*extract) == facts

    del sys.modules["mine"]
    dxm.fit("data", "model", "cca")
    dxm.index("model", "data", "index", split="train")
    assert dxm.info("index", verify=True)["complete"]
    [by_row] = dxm.search("index", source="image", rows=3).results
    search = ("search", "index", "--image", "images/3.png")
    add = ("index", "index", "images", "-o", "index", "--append", *HERE)
    assert "--encoder mine:Colours" in refusal(*search)
    assert "--encoder mine:Colours" in refusal(*add)
    assert "mine" not in sys.modules

    named = ("--encoder", "mine:Colours", "--encoder", "mine:Trigrams")
    [by_file] = command_json(*search, *named)["results"]
    assert by_file["hits"][0]["score"] == pytest.approx(by_row["hits"][0]["score"])
    assert command_json(*add, *named)["samples"] == 16
    with pytest.raises(dxm.InputError, match="no class of yours"):
        dxm.search("index", text="red", encoders=from_a_cell())

    edit(folder, "RGB cube", "colour cube")
    assert "--overwrite" in refusal(*extract)
    assert "still gives the same" in command(*search, *named).stderr
    edit(folder, " / len(pixels)", "")
    assert "now gives other features" in refusal(*search, *named)
    assert "now gives other features" in refusal(*add, *named)


def test_parameters_are_part_of_the_identity_and_the_fingerprint():
    letters = from_a_cell()

    def fingerprint(output, encoder):
        data = dxm.extract("texts.csv", output, text_encoder=encoder)
        return data._store.manifest.encoders["text"].fingerprint

    assert fingerprint("a", letters) == fingerprint("b", letters())
    assert fingerprint("a", letters) != fingerprint("c", letters(letters="rb"))
    with pytest.raises(dxm.InputError, match=r"letters='aeiou'.*letters='rb'"):
        fingerprint("a", letters(letters="rb"))


def test_fit_gets_a_bounded_sample_of_the_training_split():
    def fit(self, items):
        self.numbers_ = [int(text.split()[-1]) for text in items]

    mine = encoder_with(lambda self, items: [self.numbers_] * len(items), fit=fit, fit_items=5)
    seen = dxm.extract("texts.csv", "data", text_encoder=mine)["test"].features["text"][0]
    assert len(set(seen)) == 5
    assert seen.max() < 12


def test_workers_without_the_file_run_a_module_and_a_cell(two_workers):
    encoders = {"image_encoder": "mine:Colours", "text_encoder": from_a_cell()(letters="rb")}
    dxm.extract("pairs.csv", "here", **encoders)
    with dxm.Cluster(scheduler=two_workers):
        dxm.extract("pairs.csv", "there", **encoders)
    assert dxm.info("there")["fingerprint"] == dxm.info("here")["fingerprint"]


def test_an_error_on_a_worker_shows_the_users_traceback(folder, two_workers):
    edit(folder, "counter.transform(items)", "counter.transform(items[99])")
    call = ("extract", "texts.csv", "-o", "data", *BOTH, "--scheduler", two_workers)
    shown = command(*call, status=1).stderr
    assert "in transform" in shown
    assert "items[99]" in shown
    assert "mine:Trigrams.transform" in shown
    assert "IndexError" in shown
    assert "_encoders" not in shown


def test_an_installed_encoder_is_listed_and_found(folder):
    package = folder / "mine-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    entries = "[dxm.encoders]\ntrigrams = mine:Trigrams\nbroken = mine:Absent\n"
    (package / "entry_points.txt").write_text(entries)
    sys.path.insert(0, str(folder))
    with pytest.warns(dxm.DxmWarning, match="broken"):
        listed = dxm.encoders()
    assert list(listed) == ["sift", "bow", "tfidf", "lda", "trigrams"]
    assert listed["trigrams"]["params"] == {"size": 2000}
    dxm.extract("pairs.csv", "data", image_encoder="mine:Colours", text_encoder="trigrams")
    data = dxm.open_dataset("data")
    dxm.SM().fit(data["train"].features, data["train"].labels).save("model")
    dxm.index("model", data, "index")
    assert dxm.search("index", text="red bus", top=1).results[0]["hits"][0]["labels"] == ["red"]


def test_wrong_names():
    call = ("extract", "texts.csv", "-o", "data", *HERE, "--text-encoder")
    assert "no module 'absent'" in refusal(*call, "absent:Mine")
    assert "no module 'lda'" in refusal(*call, "lda:Mine")
    assert "lda:100" in refusal(*call, "lda:many")
    assert "mine:Mine" in refusal(*call, "mine.py:Trigrams")
    assert "not a subclass of dxm.Encoder" in refusal(*call, "mine:CountVectorizer")
    assert "no text encoder" in refusal(*call, "mine:Colours")


def keeps_an_object(self, items):
    self.model_ = object()
    return self


def keeps_it_unstored(self, items):
    self.scale = 2.0
    return self


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (dxm.Encoder, "must define transform"),
        (encoder_with(lambda self, items: None), "returned None"),
        (encoder_with(lambda self, items: items), "real numbers"),
        (encoder_with(lambda self, items: [len(text) for text in items]), "the shape"),
        (encoder_with(lambda self, items: lengths(self, items[1:])), r"items, but it returned \d+"),
        (encoder_with(lambda self, items: lengths(self, items) * np.nan), "NaN for '[a-z]"),
        (encoder_with(lambda self, items: [[1] * len(text) for text in items]), "same number"),
        (encoder_with(lambda self, items: sparse.eye_array(len(items))), "same number"),
        (encoder_with(lengths, fit=keeps_an_object), r"Mine\.model_ is a builtins\.object"),
        (
            encoder_with(lambda self, x: lengths(self, x) * self.scale, fit=keeps_it_unstored),
            "lacks what was in scale",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::dxm.DxmWarning")
def test_a_fault_is_named_by_extract_and_by_the_check(encoder, message):
    with pytest.raises(dxm.InputError, match=message):
        dxm.extract("texts.csv", "data", text_encoder=encoder)
    with pytest.raises(AssertionError, match=message):
        check_encoder(encoder, modality="text")


def centred(self, items):
    return lengths(self, items) - lengths(self, items).mean(axis=0)


def noisy(self, items):
    return np.random.default_rng().random((len(items), 2))


@pytest.mark.parametrize(
    ("transform", "warning", "failure"),
    [(centred, "its batch", "its batch"), (noisy, "each time", "not repeatable")],
)
def test_unsteady_features_get_a_warning_and_fail_the_check(transform, warning, failure):
    with pytest.warns(dxm.DxmWarning, match=warning):
        dxm.extract("texts.csv", "data", text_encoder=encoder_with(transform))
    with pytest.raises(AssertionError, match=failure):
        check_encoder(encoder_with(transform))


def test_the_check_notices_a_changed_image():
    def shrinks(self, items):
        for image in items:
            image.thumbnail((4, 4))
        return [image.getpixel((0, 0)) for image in items]

    with pytest.raises(AssertionError, match="writes to its input"):
        check_encoder(encoder_with(shrinks, modality="image"), ["images/0.png"])


@pytest.mark.parametrize("name", ["sift:8", "bow", "tfidf:10", "lda:3"])
def test_the_built_in_encoders_pass_the_check(name, monkeypatch):
    monkeypatch.setattr("dxm.testing._encoder.SYNTHETIC_ITEMS", 9)
    check_encoder(name)


def test_the_example_passes_the_check():
    runpy.run_path(str(EXAMPLE), run_name="__main__")
