"""What `dxm import` takes for what, and what it won't leave out in silence."""

import shutil

import numpy as np
import pytest
from helpers import refusal, toy
from imports import assert_holds, imported, remedies, save_files, saved

import dxm

pytestmark = pytest.mark.filterwarnings("ignore::dxm.DxmWarning")

FEATURES, NAMES = toy(30)
IMAGE, TEXT = FEATURES.values()
CLASSES = np.arange(30) % 3
IS_TEST = np.arange(30) % 5 == 2
TRAIN, TEST = np.flatnonzero(~IS_TEST), np.flatnonzero(IS_TEST)
IDS = np.array([f"p{row}" for row in range(30)])


@pytest.mark.parametrize(
    ("names", "modalities"),
    [
        ("V{Split} Y{Split} {split}L", ("image", "text")),
        ("X{split} T{split} y{split}", ("X", "text")),
        ("{split}Img {split}Txt {split}_class_ids", ("image", "text")),
        ("{split}_image_features {split}_text_features {split}_labels", ("image", "text")),
        ("{split}_img_emb {split}_text_embeds {split}_labels", ("image", "text")),
    ],
)
def test_names_of_splits_and_media(tmp_path, names, modalities):
    arrays = {}
    for split, rows in (("train", TRAIN), ("test", TEST)):
        keys = names.format(split=split, Split=split.title()).split()
        arrays |= dict(zip(keys, (IMAGE[rows], TEXT[rows], CLASSES[rows]), strict=True))
    test = imported(tmp_path, saved(tmp_path, **arrays))["test"]
    for modality, expected in zip(modalities, (IMAGE, TEXT), strict=True):
        np.testing.assert_array_equal(np.asarray(test.features[modality]), expected[TEST])
    np.testing.assert_array_equal(test.labels.astype(int), CLASSES[TEST])


def test_dev_is_val_and_restval_is_train(tmp_path):
    parts = dict(zip(("train", "restval", "dev", "test"), np.array_split(IMAGE, 4), strict=True))
    source = saved(tmp_path, **{f"{split}_img": rows for split, rows in parts.items()})
    data = imported(tmp_path, source, validation="keep")
    assert_holds(data["train"], image=IMAGE[:16])
    assert_holds(data["val"], image=parts["dev"])


def test_a_lone_val_in_a_files_name_is_no_split(tmp_path):
    np.savez(tmp_path / "coco_val.npz", image=IMAGE, text=TEXT)
    assert list(imported(tmp_path, tmp_path / "coco_val.npz", test_size=0.2)) == ["train", "test"]


@pytest.mark.parametrize(
    "lists",
    [
        {"train_idx": TRAIN[::-1], "test_idx": TEST},
        {"trainInd": TRAIN[None] + 1.0, "testInd": TEST[None] + 1.0},
        {"train": TRAIN, "query": TEST},
        {"train_mask": ~IS_TEST, "test_mask": IS_TEST},
        {"is_train": 1 - IS_TEST},
        {"ids": IDS, "test_ids": IDS[TEST]},
    ],
)
def test_splits_as_lists_of_rows(tmp_path, lists):
    data = imported(tmp_path, saved(tmp_path, image=IMAGE, labels=CLASSES, **lists))
    assert_holds(data["train"], image=IMAGE[TRAIN])
    assert_holds(data["test"], image=IMAGE[TEST])


def test_lists_in_text_files(tmp_path):
    files = {"train.txt": "\n".join(map(str, TRAIN)), "test.txt": "\n".join(map(str, TEST))}
    data = imported(tmp_path, save_files(tmp_path / "in", files | {"image.npy": IMAGE}))
    assert_holds(data["test"], image=IMAGE[TEST])


def test_training_rows_may_be_in_the_gallery(tmp_path):
    source = saved(tmp_path, image=IMAGE, train_idx=TRAIN[:9], db_idx=TRAIN, query_idx=TEST)
    data = imported(tmp_path, source)
    for split, rows in (("train", TRAIN[:9]), ("gallery", TRAIN), ("test", TEST)):
        assert_holds(data[split], image=IMAGE[rows])


def test_lists_of_images_take_their_captions_along(tmp_path):
    source = saved(tmp_path, image=IMAGE[:10], text=TEXT, train_idx=range(8), test_idx=[8, 9])
    assert_holds(
        imported(tmp_path, source)["test"], image=IMAGE[[8, 8, 8, 9, 9, 9]], text=TEXT[24:]
    )


def test_rows_that_could_count_from_0_or_1_are_asked_about(tmp_path):
    source = saved(tmp_path, image=IMAGE, test_idx=TEST)
    for data, first in zip(remedies(tmp_path, source, "from 0 or from 1"), (0, 1), strict=True):
        assert_holds(data["test"], image=IMAGE[TEST - first])
    assert len(imported(tmp_path, source, resplit=True)["train"]) == 30


@pytest.mark.parametrize("spare", [{"anno": CLASSES}, {"kind": NAMES}, {"M": np.eye(3)[CLASSES]}])
def test_what_looks_like_labels_is_taken_or_left_by_the_printed_commands(tmp_path, spare):
    source = saved(tmp_path, image=IMAGE, text=TEXT, **spare)
    assert [len(data.classes) for data in remedies(tmp_path, source, "like labels")] == [3, 0]


def test_one_command_settles_every_split_of_an_archive(tmp_path):
    files = {}
    for split, rows in (("train", TRAIN), ("test", np.r_[TEST, 0, 1, 3])):
        files |= {f"{split}/image.npy": IMAGE[rows], f"{split}/anno.npy": CLASSES[rows]}
    archive = shutil.make_archive(tmp_path / "it's", "zip", save_files(tmp_path / "in", files))
    assert [len(data.classes) for data in remedies(tmp_path, archive, "like labels")] == [3, 0]


def test_labels_that_disagree_are_asked_about(tmp_path):
    arrays = {}
    for split, rows in (("tr", TRAIN), ("te", TEST)):
        arrays |= {f"I_{split}": IMAGE[rows], f"img_lab_{split}": CLASSES[rows]}
        arrays[f"txt_lab_{split}"] = CLASSES[rows] + 1
    found = remedies(tmp_path, saved(tmp_path, **arrays), "differ at row 0")
    assert [data.classes[0] for data in found] == ["0", "1"]


@pytest.mark.parametrize(
    "spare", [{"side": np.where(IS_TEST, "test", "train")}, {"test_flag": IS_TEST}]
)
def test_what_looks_like_a_split(tmp_path, spare):
    source = saved(tmp_path, image=IMAGE, labels=CLASSES, **spare)
    assert [len(data["train"]) for data in remedies(tmp_path, source, "like a split")] == [24, 30]


def test_features_beside_a_test_split_alone_are_asked_about(tmp_path):
    source = saved(tmp_path, image=IMAGE[TRAIN], test_image=IMAGE[TEST])
    assert [list(data) for data in remedies(tmp_path, source, "part of train")] == [
        ["train", "test"],
        ["test"],
    ]


def test_pickled_labels_are_not_passed_over(tmp_path):
    folder = save_files(tmp_path / "in", {"image.npy": IMAGE, "labels.pkl": "never opened"})
    assert [data.classes for data in remedies(tmp_path, folder, "numpy.savez")] == [[]]


def test_other_leftovers_are_listed(tmp_path):
    files = {"image.npy": IMAGE, "labels.npy": CLASSES, "mean.npy": IMAGE[0], "model.pt": "?"}
    files |= {"labels.json": "{}", "old/image.npy": IMAGE, "text.npy": TEXT}
    folder = save_files(tmp_path / "in", files)
    imported(tmp_path, folder, ignore=["text.npy"])
    left_out = {name.removeprefix(f"{folder}/") for name in dxm.info(tmp_path / "out")["left_out"]}
    assert left_out == {"mean.npy", "model.pt", "labels.json", "old", "text.npy"}


def test_ignoring_what_is_not_there_is_a_mistake(tmp_path):
    source = saved(tmp_path, image=IMAGE)
    assert "matches no" in refusal("import", source, "-o", tmp_path / "out", "--ignore", "anno")


def test_group_split_and_val_can_be_mapped(tmp_path):
    source = saved(tmp_path, a=IMAGE, b=np.where(IS_TEST, "dev", "train"), c=np.arange(30) % 5)
    mapping = {"image": f"{source}:a", "split": f"{source}:b", "group": f"{source}:c"}
    data = imported(tmp_path, None, mapping=mapping, validation="keep")
    assert set(data["val"].groups) == {"2"}
    mapping = {"train/image": f"{source}:a", "val/image": f"{source}:a"}
    assert len(imported(tmp_path, None, mapping=mapping, validation="keep")["val"]) == 30
