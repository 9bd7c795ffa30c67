"""Answers in which nothing fits well, and typed queries that are empty or too long."""

import warnings
import zlib

import numpy as np
import pytest
from helpers import command, command_json, refusal
from PIL import Image

import dxm

NOTICE = "Nothing fits well. These are the nearest."
WIDTH = 48
HELD = ["bus", "cat", "dog", "owl", "boat", "cow"]
ABSENT = [f"thing{number}" for number in range(20)]


def meaning(word):
    return np.random.default_rng(zlib.crc32(word.encode())).normal(size=WIDTH)


def pairs(words, seed):
    """Synthetic pairs in one space, each about one word."""
    rng = np.random.default_rng(seed)
    hidden = np.array([meaning(word) for word in words]) + rng.normal(0, 0.5, (len(words), WIDTH))
    return {name: rng.normal(hidden, 0.5) for name in ("image", "text")}


def data_set(path, count, seed):
    labels = np.resize(HELD, count)
    ids = [f"{seed}-{row}" for row in range(count)]
    columns = pairs(labels, seed) | {"labels": labels, "ids": ids}
    return dxm.import_dataset(columns, path, test_size=0)


def weak(index, **query):
    return np.array([answer["weak"] for answer in dxm.search(index, **query).results])


class Distance(dxm.Method):
    def fit(self, features, labels=None):
        return self

    def transform(self, rows, modality, target=None):
        return rows

    def make_scorer(self, gallery, source, target):
        return lambda queries: -np.linalg.norm(queries[:, None] - gallery, axis=2)


@pytest.mark.parametrize("method", ["cosine", "ksrsm", Distance], ids=["cosine", "ksrsm", "own"])
@pytest.mark.parametrize("target", ["image", "text"])
def test_rows_of_other_things_are_weak_as_the_index_grows(tmp_path, method, target):
    data, index = data_set(tmp_path / "data", 90, 0), tmp_path / "index"
    dxm.fit(data, tmp_path / "model", method, split="all")
    dxm.index(tmp_path / "model", data_set(tmp_path / "first", 60, 1), index, method=method)
    present, absent = (pairs(words, 2)["text"] for words in (HELD * 5, ABSENT))
    search = {"source": "text", "target": target, "method": method}
    for grows in (True, False):
        assert weak(index, queries=present, **search).mean() <= 0.2
        assert weak(index, queries=absent, **search).mean() >= 0.9
        of_others = weak(index, queries=present[:6], where="label=bus", **search)
        assert of_others[1:].all()
        if grows:
            more = data_set(tmp_path / "more", 1500, 3)
            dxm.index(index, more, index, append=True, method=method)


class Words(dxm.Encoder):
    def transform(self, items):
        return [sum(map(meaning, text.split())) for text in items]


class OnlyHeldWords(dxm.Encoder):
    def transform(self, items):
        return [{word: meaning(word) for word in HELD + ABSENT}[text] for text in items]


class Pictures(dxm.Encoder):
    """A picture's red says what it shows, and its green seeds the noise."""

    def transform(self, items):
        pixels = [image.getpixel((0, 0)) for image in items]
        return [pairs([HELD[red]], green)["image"][0] for red, green, _ in pixels]


def photographs(folder, text_encoder):
    lines = ["image,text,label"]
    for number in range(30):
        word = HELD[number % 6]
        Image.new("RGB", (8, 8), (number % 6, number, 0)).save(folder / f"{number}.png")
        lines.append(f"{number}.png,{word},{word}")
    (folder / "pairs.csv").write_text("\n".join(lines))
    encoders = {"image_encoder": Pictures(), "text_encoder": text_encoder()}
    data = dxm.extract(folder / "pairs.csv", folder / "data", test_size=0, **encoders)
    dxm.fit(data, folder / "model", "cosine", split="all")
    dxm.index(folder / "model", data, folder / "index")
    return folder / "index"


def test_typed_words_are_judged_beside_rare_things(tmp_path):
    index = photographs(tmp_path, Words)
    search = {"encoders": [Words]}
    # They fit less than the index's own texts do, but far more than by chance.
    assert not weak(index, text=[f"{word} outside today" for word in HELD], **search).any()
    assert weak(index, text=ABSENT, **search).mean() >= 0.6
    assert weak(index, text=["bus", "cat"], where="label=bus", **search).tolist() == [False, True]
    assert weak(index, text="?!", **search).all()


def test_an_encoder_that_refuses_other_words_still_searches(tmp_path):
    index = photographs(tmp_path, OnlyHeldWords)
    assert weak(index, text=ABSENT, encoders=[OnlyHeldWords]).all()


def test_every_form_says_that_nothing_fits(toy_run, tmp_path):
    np.save(tmp_path / "nothing.npy", np.zeros((1, 12)))
    flags = (
        "search",
        toy_run,
        "--from",
        "image",
        "--row",
        0,
        "--queries",
        tmp_path / "nothing.npy",
    )
    assert [answer["weak"] for answer in command_json(*flags)["results"]] == [False, True]
    fitting, unfitting = command(*flags).stdout.split("\n\n")[:2]
    assert (NOTICE in fitting, NOTICE in unfitting) == (False, True)
    written = command(*flags, "-o", tmp_path / "hits.html")
    assert "Nothing fits well for 1 of 2 queries" in written.stderr
    assert (tmp_path / "hits.html").read_text().count(NOTICE) == 1


@pytest.mark.parametrize("text", ["", "  ", "\n\t", "\u200b\u00a0"])
def test_an_empty_text_is_refused(toy_run, text):
    assert "text query is empty" in refusal("search", toy_run, "--text", "bus", "--text", text)


def test_a_text_that_is_cut_short_is_warned_of(tmp_path):
    pytest.importorskip("transformers")
    import tiny_models as tiny

    source = tiny.save(tmp_path / "towers", *tiny.two_towers("Siglip"), tiny.tokenizer())
    (tmp_path / "photos").mkdir()
    for number, image in enumerate(tiny.images()):
        image.save(tmp_path / "photos" / f"{number}.png")
    data = dxm.extract(tmp_path / "photos", tmp_path / "data", encoder=source, test_size=0)
    dxm.fit(data, tmp_path / "model", "cosine", split="all")
    dxm.index(tmp_path / "model", data, tmp_path / "index")
    room = 64 - len(tiny.tokenizer()("")["input_ids"])
    whole = " ".join(f"w{number}" for number in range(room))
    with dxm.open_index(tmp_path / "index") as index:
        with warnings.catch_warnings(action="error", category=dxm.DxmWarning):
            [read] = index.search(text=whole).results
        with pytest.warns(dxm.DxmWarning, match=f"cut short. Nothing after '….* w{room - 1}' "):
            [cut] = index.search(text=f"{whole} and more").results
    assert cut["hits"] == read["hits"]
