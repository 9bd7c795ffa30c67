"""Images and texts that are harder to read than most."""

import io
import json
import struct
import sys
import unicodedata
from contextlib import nullcontext

import numpy as np
import pytest
from archives import photograph
from PIL import Image, ImageCms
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
        [finding] = inspect_images([str(path)])
        with pytest.raises(dxm.InputError) if finding.fault else nullcontext():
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


def with_primaries_swapped():
    """The profile of sRGB, but with red for blue and blue for red."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")


@pytest.mark.parametrize(("mode", "name"), [("RGB", "a.jpg"), ("RGBA", "a.png"), ("P", "a.png")])
def test_a_colour_profile_is_applied_unless_it_is_damaged(tmp_path, mode, name):
    path = str(tmp_path / name)
    red = Image.new("RGB", (16, 16), (204, 51, 0)).convert(mode)
    red.save(path, icc_profile=with_primaries_swapped())
    assert open_image(path).getpixel((8, 8)) == pytest.approx((0, 51, 204), abs=3)
    as_before_format_3 = open_image(path, true_colours=False)
    assert as_before_format_3.getpixel((8, 8)) == pytest.approx((204, 51, 0), abs=3)
    red.save(path, icc_profile=with_primaries_swapped()[:90])
    assert open_image(path).getpixel((8, 8)) == pytest.approx((204, 51, 0), abs=3)


def test_a_dim_picture_of_floats_stays_dim(tmp_path):
    Image.fromarray(np.array([[0, 0.2, 0.4]], np.float32)).save(tmp_path / "a.tif")
    assert np.asarray(open_image(str(tmp_path / "a.tif")))[0, :, 0].tolist() == [0, 51, 102]


def test_a_phones_200_megapixels_open_and_more_are_refused_by_the_header(tmp_path):
    path, usual = tmp_path / "a.jpg", Image.MAX_IMAGE_PIXELS
    Image.new("L", (16320, 12240), 90).save(path)
    image = open_image(str(path))
    assert (image.size, image.getpixel((500, 500))) == ((1024, 768), (90, 90, 90))
    sizes = (struct.pack(">HH", 12240, width) for width in (16320, 21000))
    path.write_bytes(path.read_bytes()[:1000].replace(*sizes))
    with pytest.raises(dxm.InputError, match="too large: dxm reads up to 250 megapixels"):
        open_image(str(path))
    assert usual == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_a_photographs_tags_are_read_but_not_its_position(tmp_path, suffix):
    def tags(**given):
        photograph(tmp_path / f"a.{suffix}", 10, **given)
        return json.loads(inspect_images([str(tmp_path / f"a.{suffix}")])[0].tags)

    given = {"description": "Café at <the> fair", "keywords": ["sea, sun", "море"]}
    assert tags(taken="2020:03:05 10:00:00", **given) == given | {"taken": "2020-03-05 10:00:00"}
    assert tags(taken="0000:00:00 00:00:00", description="OLYMPUS DIGITAL CAMERA   ") == {}
    assert tags(taken="2020:03:05 10:00:00", keywords=["<"]) == {"taken": "2020-03-05 10:00:00"}
