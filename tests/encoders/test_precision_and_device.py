"""`extract --precision int8`, and `--device` on every command that encodes."""

import os
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("transformers")

import tiny_models as tiny
import torch
from helpers import command, refusal
from tiny_models import TEXTS

import dxm
from dxm._encoders.pretrained import encoder as pretrained
from dxm._encoders.pretrained import int8
from dxm._encoders.pretrained.encoder import Pretrained
from dxm._solvers.rounding import GAIN, ZERO, round_rows, signs_for

needs_x86 = pytest.mark.skipif(not int8.runs_on(torch.device("cpu")), reason="int8 needs AVX2")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A tiny SigLIP, three pairs, and their data sets in both precisions."""
    folder = tmp_path_factory.mktemp("precision")
    tiny.save(folder / "siglip", *tiny.two_towers("Siglip"), tiny.tokenizer())
    lines = ["image,text,split,label"]
    for number, image in enumerate(tiny.images()):
        image.save(folder / f"{number}.png")
        lines.append(f"{number}.png,{TEXTS[number]},{'test' if number else 'train'},{number % 2}")
    (folder / "pairs.csv").write_text("\n".join(lines))
    for precision in ("float32", "int8"):
        command(*extraction(folder, precision), "--precision", precision)
    dxm.run(folder / "int8", folder / "run", "cosine")
    dxm.fit(folder / "int8", folder / "sm", "sm", split="all")  # predict needs probabilities
    return folder


def extraction(folder, name):
    options = ("--encoder", folder / "siglip", "--workers", 0)
    return "extract", folder / "pairs.csv", "-o", folder / name, *options


def in_int8(source, modality):
    return Pretrained(source=str(source), modality=modality, precision="int8").fit([])


@pytest.mark.parametrize("width", [2, 24, 70, 768])
def test_rounded_rows_keep_their_inner_products(width):
    rows = np.random.default_rng(width).normal(size=(20, width)).astype(np.float32)
    rows *= np.logspace(-12, 12, 20, dtype=np.float32)[:, None]
    rows[3] = 0
    codes, steps = np.empty(rows.shape, np.uint8), np.empty(20, np.float32)
    round_rows(rows, signs_for(width), 127, codes, steps)
    whole = codes.astype(int) - ZERO
    assert np.abs(whole).max(axis=1).tolist() == [127] * 3 + [0] + [127] * 16
    restored = whole * steps[:, None].astype(float)
    exact = rows.astype(float)
    lengths = np.linalg.norm(exact, axis=1)
    errors = np.abs(restored @ restored.T / GAIN - exact @ exact.T)
    assert (errors <= 0.02 * np.outer(lengths, lengths)).all()


@needs_x86
def test_a_huge_activation_leaves_the_others_their_digits():
    torch.manual_seed(0)
    layer = torch.nn.Linear(768, 40).requires_grad_(False)
    layer.weight[:, 5] = 0
    tokens = torch.randn(2, 9, 768)
    tokens[..., 5] = 100  # rounding without the rotation would be off by 20%
    expected = layer(tokens)
    assert (int8.Product(layer)(tokens) - expected).norm() < 0.08 * expected.norm()


@needs_x86
def test_the_largest_products_do_not_overflow_with_avx2():
    script = """
import torch
from dxm._encoders.pretrained.int8 import Product
layer = torch.nn.Linear(64, 64, bias=False).requires_grad_(False)
layer.weight.copy_(torch.eye(64))  # the rotation makes every entry a largest one
torch.testing.assert_close(Product(layer)(torch.eye(64)), torch.eye(64))
"""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@needs_x86
def test_an_items_features_are_the_same_bits_in_any_batch(folder, tmp_path):
    for source, modality, items in [
        (folder / "siglip", "image", tiny.images()),
        (folder / "siglip", "text", TEXTS),
        (tiny.bert(tmp_path), "text", TEXTS),
    ]:
        fitted = in_int8(source, modality)
        together = tiny.stored(fitted._to_tree()).transform(items)
        alone = np.vstack([fitted.transform([item]) for item in items])
        np.testing.assert_array_equal(together, alone)
        exact = tiny.fitted(source, modality).transform(items)
        assert 0 < np.linalg.norm(together - exact) < 0.05 * np.linalg.norm(exact)


@needs_x86
def test_queries_are_encoded_as_the_data_set_was(folder):
    assert dxm.info(folder / "run")["encoders"]["text"].endswith("siglip in int8")
    features = dxm.open_dataset(folder / "int8")["test"].features
    scores = features["image"][:] @ features["text"][:].T
    exact = dxm.open_dataset(folder / "float32")["test"].features
    assert np.abs(exact["image"][:] @ exact["text"][:].T - scores).max() > 1e-4
    for query, expected in [
        ({"text": TEXTS[1]}, scores[:, 0]),
        ({"image": folder / "1.png"}, scores[0]),
    ]:
        [found] = dxm.search(folder / "run", **query).results
        hits = [hit["score"] for hit in found["hits"]]
        np.testing.assert_allclose(hits, np.sort(expected)[::-1], atol=1e-6)


def test_precisions_are_never_mixed(folder):
    assert "--overwrite" in refusal(*extraction(folder, "int8"))
    with pytest.raises(dxm.InputError, match="another encoder"):
        dxm.index(folder / "run", folder / "float32", folder / "mixed")
    with pytest.raises(dxm.InputError, match="float32 or int8, not 'half'"):
        dxm.extract(folder / "pairs.csv", folder / "half", precision="half")


@needs_x86
def test_a_model_that_int8_spoils_is_refused(folder, monkeypatch):
    monkeypatch.setattr(pretrained, "FAITHFUL", 1.0)
    with pytest.raises(dxm.InputError, match="int8 changes the text encoder's features too much"):
        in_int8(folder / "siglip", "text")


def test_another_processor_runs_float32_and_says_so(folder, monkeypatch):
    monkeypatch.setattr(int8, "runs_on", lambda device: False)
    encoder = in_int8(folder / "siglip", "text")
    assert "runs in float32 here" in encoder._warnings()[0]
    exact = tiny.fitted(folder / "siglip", "text").transform(TEXTS)
    np.testing.assert_array_equal(tiny.stored(encoder._to_tree()).transform(TEXTS), exact)


@pytest.mark.parametrize("device", ["cuda:99", "gpu", "meta", ""])
def test_a_device_that_is_not_there(folder, device):
    raw = (folder / "run", folder / "pairs.csv", "--workers", 0)
    for call in [
        extraction(folder, "new"),
        ("index", *raw, "-o", folder / "new"),
        ("predict", folder / "sm", *raw[1:]),
        ("search", folder / "run", "--text", "owl"),
        ("serve", folder / "run", "--port", 0),
    ]:
        assert f"There is no device {device!r}" in refusal(*call, "--device", device)
    assert not (folder / "new").exists()


def test_the_device_reaches_the_model(folder, monkeypatch):
    """PyTorch knows the CPU as cpu:0 too, which stands in for a GPU."""
    asked = []
    move = pretrained.LoadedModel.on

    def spy(network, device):
        asked.append((network.modality, device))
        return move(network, device)

    monkeypatch.setattr(pretrained.LoadedModel, "on", spy)
    dxm.extract(folder / "pairs.csv", folder / "moved", encoder=folder / "siglip", device="cpu:0")
    dxm.index(folder / "run", folder / "pairs.csv", folder / "index", device="cpu:0")
    with dxm.open_index(folder / "index", device="cpu:0") as index:
        index.search(text="owl")
    assert asked == [("image", "cpu:0"), ("text", "cpu:0")] * 2 + [("text", "cpu:0")]
