"""Images and texts that are harder to read than most."""

import io
import sys
import unicodedata
from contextlib import nullcontext

import numpy as np
import pytest
from PIL import Image
from sklearn.feature_extraction.text import CountVectorizer

import dxm
from dxm._encoders.images import inspect_images, open_image
from dxm._encoders.storing import from_tree
from dxm._encoders.words import BagOfWords


def noise():
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 80, 3), np.uint8))


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_mark_but_no_pixels(tmp_path, progressive):
    out = io.BytesIO()
    noise().save(out, "JPEG", progressive=progressive)
    path = tmp_path / "a.jpg"
    for cut in (1, 2):
        path.write_bytes(out.getvalue()[:-cut])
        np.testing.assert_array_equal(open_image(str(path)), Image.open(out))
    path.write_bytes(out.getvalue()[:-300])
    with pytest.raises(dxm.InputError, match="can't be read"):
        open_image(str(path))


@pytest.mark.parametrize("progressive", [False, True])
def test_the_quick_check_judges_a_cut_jpeg_as_opening_does(tmp_path, progressive):
    pixels = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)
    path = tmp_path / "a.jpg"
    Image.fromarray(pixels).save(path, progressive=progressive)
    whole = path.read_bytes()
    for length in [*range(0, len(whole), 211), *range(len(whole) - 40, len(whole) + 1)]:
        path.write_bytes(whole[:length])
        [(_, fault)] = inspect_images([str(path)])
        with pytest.raises(dxm.InputError) if fault else nullcontext():
            open_image(str(path))


def test_twelve_bits_reach_white(tmp_path):
    Image.fromarray(np.array([[0, 2048, 4095]], np.uint16)).save(tmp_path / "a.png")
    assert np.asarray(open_image(str(tmp_path / "a.png")))[0, :, 0].tolist() == [0, 128, 255]


def test_heic_opens_or_names_its_package(tmp_path, monkeypatch):
    heif = pytest.importorskip("pillow_heif")
    path = str(tmp_path / "a.HEIC")
    heif.from_pillow(Image.new("RGB", (64, 48), (200, 30, 30))).save(path)
    assert open_image(path).getpixel((9, 9)) == pytest.approx((200, 30, 30), abs=6)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(dxm.InputError, match="needs pillow-heif"):
        inspect_images([path])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("नीली पेटी रखी है।", {"नीली", "पेटी", "रखी", "है"}),
        ("சிவப்பு பேருந்து", {"சிவப்பு", "பேருந்து"}),
        ("كَتَبَ الوَلَدُ", {"كَتَبَ", "الوَلَدُ"}),
        (unicodedata.normalize("NFD", "Café crème"), {"café", "crème"}),
        ("the red巴士。狗", {"red", "巴", "士", "巴士", "狗"}),
        ("แมวดำ", {"แม", "มว", "วด", "ดำ", "แมว", "มวด", "วดำ"}),
    ],
)
def test_words_of_any_script(text, words):
    assert set(BagOfWords().fit([text]).vocabulary_) == words


def test_english_is_cut_as_scikit_learn_cuts_it():
    texts = ["A dog's 2nd ball—it's red_ish, 3.50 in the café ❤️", "x-ray of ½ a No.9 BUS"]
    counter = CountVectorizer(stop_words="english")
    expected = counter.fit_transform(texts).toarray()
    encoder = BagOfWords().fit(texts)
    assert list(encoder.vocabulary_) == list(counter.get_feature_names_out())
    np.testing.assert_array_equal(encoder.transform(texts).toarray(), expected)


def test_an_encoder_stored_without_a_kind_keeps_its_way_of_cutting():
    saved = {"kind": "bow", "modality": "text", "vocabulary": np.array(["红色巴士"])}
    assert from_tree(BagOfWords, saved).transform(["红色巴士"]).toarray().tolist() == [[1]]


def test_labels_that_differ_only_in_outer_spaces(tmp_path):
    (tmp_path / "pairs.csv").write_text("text,label\na red bus,bus\na blue bus,bus \na boat,boat\n")
    with pytest.warns(
        dxm.DxmWarning, match="differ only in outer spaces, such as 'bus' and 'bus '"
    ):
        data = dxm.extract(
            tmp_path / "pairs.csv", tmp_path / "out", text_encoder="bow", test_size=0
        )
    assert data.classes == ["boat", "bus"]
