"""Which rows `dxm import` pairs, and which way round it reads them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from imports import assert_holds, imported, remedies, save_files, saved

import dxm

pytestmark = pytest.mark.filterwarnings("ignore::dxm.DxmWarning")

RNG = np.random.default_rng(0)
IMAGE, TEXT = RNG.normal(size=(12, 7)), RNG.normal(size=(36, 5))
CLASSES = np.arange(12) % 3
RUNS = np.arange(36) // 3
UNEVEN = RNG.permutation(np.r_[np.arange(12), RNG.integers(0, 12, 23)])
NAMES = np.array([f"{90 - row}.jpg" for row in range(12)])


def assert_grouped(split, owners):
    groups = np.asarray(split.groups)
    np.testing.assert_array_equal(groups[:, None] == groups, owners[:, None] == owners)


@pytest.mark.parametrize(
    "labels",
    [
        {"labels": CLASSES},
        {"labels": CLASSES[RUNS]},
        {"img_labels": CLASSES, "txt_labels": CLASSES[RUNS]},
    ],
)
@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_three_captions_an_image(tmp_path, labels, turn):
    train = imported(tmp_path, saved(tmp_path, image=turn(IMAGE), text=turn(TEXT), **labels))[
        "train"
    ]
    assert_holds(train, image=IMAGE[RUNS], text=TEXT)
    assert_grouped(train, RUNS)
    np.testing.assert_array_equal(train.labels.astype(int), CLASSES[RUNS])


def test_three_images_a_text_with_the_texts_ids(tmp_path):
    train = imported(tmp_path, saved(tmp_path, image=TEXT, text=IMAGE, ids=NAMES))["train"]
    assert_holds(train, image=TEXT, text=IMAGE[RUNS])
    assert list(train.ids[:4]) == ["90.jpg#1", "90.jpg#2", "90.jpg#3", "89.jpg#1"]
    assert list(train.groups) == list(NAMES[RUNS])


def test_groups_differ_between_splits(tmp_path):
    arrays = {"train_ims": IMAGE[:8], "train_caps": TEXT[:24]}
    arrays |= {"test_ims": IMAGE[8:], "test_caps": TEXT[24:]}
    data = imported(tmp_path, saved(tmp_path, **arrays))
    assert_holds(data["test"], image=IMAGE[RUNS[24:]], text=TEXT[24:])
    assert not set(data["train"].groups) & set(data["test"].groups)


@pytest.mark.parametrize(
    ("width", "each", "noise"), [(7, 3, 9), (64, 5, 9), (64, 2, 0), (12, 5, 0)]
)
def test_equal_widths_are_no_count_of_samples(tmp_path, width, each, noise):
    image = RNG.normal(size=(12, width))
    text = image.repeat(each, axis=0) + (noise + 0.01) * RNG.normal(size=(12 * each, width))
    train = imported(tmp_path, saved(tmp_path, image=image, text=text))["train"]
    assert_holds(train, image=image.repeat(each, axis=0), text=text)


def test_samples_in_columns_without_labels(tmp_path):
    image, text = RNG.normal(size=(12, 50)), RNG.normal(size=(8, 50))
    train = imported(tmp_path, saved(tmp_path, image=image, text=text))["train"]
    assert_holds(train, image=image.T, text=text.T)


def test_shapes_that_could_be_either_are_asked_about(tmp_path):
    source = saved(tmp_path, image=RNG.normal(size=(12, 50)), text=RNG.normal(size=(24, 50)))
    assert [len(data["train"]) for data in remedies(tmp_path, source, "ambiguous")] == [24, 50]


@pytest.mark.parametrize(
    "link",
    [
        {"text_to_image": UNEVEN},
        {"img_idx": UNEVEN + 1.0},
        {"image_id": NAMES[UNEVEN], "ids": NAMES},
        {"caption_image_ids": 500 - UNEVEN, "image_ids": 500 - np.arange(12)},
    ],
)
def test_an_index_pairs_uneven_counts(tmp_path, link):
    source = saved(tmp_path, image=IMAGE, text=TEXT[:35], labels=CLASSES, **link)
    train = imported(tmp_path, source)["train"]
    assert_holds(train, image=IMAGE[UNEVEN], text=TEXT[:35])
    assert_grouped(train, UNEVEN)
    np.testing.assert_array_equal(train.labels.astype(int), CLASSES[UNEVEN])


def test_tables_are_paired_by_image_id(tmp_path):
    (folder := tmp_path / "in").mkdir()
    images = {"image_id": NAMES, "image": list(IMAGE), "year": np.arange(12)}
    captions = {"image_id": NAMES[UNEVEN], "text": list(TEXT[:35])}
    pq.write_table(pa.table(images), folder / "a.parquet")
    pq.write_table(pa.table(captions), folder / "b.parquet")
    train = imported(tmp_path, folder)["train"]
    assert_holds(train, image=IMAGE[UNEVEN], text=TEXT[:35])
    assert train.metadata.to_dict("list") == {"year": list(UNEVEN)}


def test_an_index_of_an_unknown_name_is_asked_about(tmp_path):
    source = saved(tmp_path, image=IMAGE, text=TEXT, labels=CLASSES, which=RUNS[::-1])
    for data, owners in zip(remedies(tmp_path, source, "which"), (RUNS[::-1], RUNS), strict=True):
        assert_holds(data["train"], image=IMAGE[owners], text=TEXT)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"text": TEXT[:35]}, "pair-index"),
        ({"text": TEXT, "labels": np.arange(36) % 3}, "labels them differently"),
        ({"text": np.tile(IMAGE, (3, 1))}, "again and again"),
        ({"text": TEXT[:12], "text_to_image": np.arange(12)[::-1]}, "out of order"),
        ({"text": TEXT, "ids": NAMES, "image_id": np.full(36, "x.jpg")}, "no row with that id"),
    ],
)
def test_pairings_that_are_refused(tmp_path, arrays, cause):
    with pytest.raises(dxm.InputError, match=cause):
        imported(tmp_path, saved(tmp_path, image=IMAGE, **arrays))


def test_half_of_the_ids_are_not_two_captions_an_image(tmp_path):
    def table(n_rows):
        return "id,a,b\n" + "".join(f"{NAMES[row]},{row}.5,1.5\n" for row in range(n_rows))

    folder = save_files(tmp_path / "in", {"image.csv": table(6), "text.csv": table(12)})
    with pytest.raises(dxm.InputError, match="has no row for the id"):
        imported(tmp_path, folder)


def test_each_files_ids_order_its_rows(tmp_path):
    (folder := tmp_path / "in").mkdir()
    np.savez(folder / "image.npz", X=IMAGE, ids=NAMES)
    np.savez(folder / "text.npz", X=TEXT[:12][::-1], ids=NAMES[::-1])
    assert_holds(imported(tmp_path, folder)["train"], image=IMAGE, text=TEXT[:12])


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_a_square_matrix_lies_as_the_others_do(tmp_path, turn):
    square = IMAGE[:7]
    source = saved(tmp_path, image=turn(square), text=turn(TEXT[:7]), labels=CLASSES[:7])
    assert_holds(imported(tmp_path, source)["train"], image=square, text=TEXT[:7])
    source = saved(tmp_path, I_tr=turn(IMAGE), L_tr=CLASSES, I_te=turn(square), L_te=CLASSES[:7])
    assert_holds(imported(tmp_path, source)["test"], image=square)


def test_a_repeated_image_id_marks_groups_and_spare_vectors_are_metadata(tmp_path):
    captions = np.array([f"caption {row}" for row in range(36)])
    source = saved(tmp_path, image=TEXT, text=-TEXT, image_id=RUNS + 70, captions=captions)
    train = imported(tmp_path, source)["train"]
    assert_grouped(train, RUNS)
    assert train.metadata.to_dict("list") == {"captions": list(captions)}


def test_metadata_is_joined_by_id(tmp_path):
    rows = "".join(f"{NAMES[row]},{row}.5,1.5,town {row}\n" for row in range(12))
    about = "".join(f"{NAMES[row]},{1990 + row}\n" for row in reversed(range(12)))
    files = {"image.csv": f"id,a,b,place\n{rows}", "metadata.csv": f"id,year\n{about}"}
    metadata = imported(tmp_path, save_files(tmp_path / "in", files))["train"].metadata
    assert list(metadata["year"]) == list(range(1990, 2002))
    assert list(metadata["place"]) == [f"town {row}" for row in range(12)]


def test_a_matrix_of_an_unknown_name_and_twice_the_rows_is_asked_about(tmp_path):
    source = saved(tmp_path, image=IMAGE, labels=CLASSES, W=RNG.normal(size=(24, 7)))
    assert [len(data["train"]) for data in remedies(tmp_path, source, "counts differ")] == [24, 12]


def test_uneven_captions_of_the_images_width_need_an_index(tmp_path):
    source = saved(tmp_path, image=RNG.normal(size=(12, 20)), text=RNG.normal(size=(35, 20)))
    with pytest.raises(dxm.InputError, match="pair-index"):
        imported(tmp_path, source)
