import shutil

import numpy as np
import pytest
import scipy.io
from helpers import command, command_json, refusal, shared, toy
from PIL import Image
from scipy import sparse

import dxm

FEATURES, NAMES = toy(40)
IMAGE, TEXT = FEATURES.values()
NUMBERS = np.unique(NAMES, return_inverse=True)[1]


def imported(tmp_path, source=None, **options):
    options = {"test_size": 0, "overwrite": True} | options
    return dxm.import_dataset(source, tmp_path / "data.zarr", **options)


def from_matlab(tmp_path, variables, **options):
    scipy.io.savemat(tmp_path / "data.mat", variables)
    return imported(tmp_path, tmp_path / "data.mat", **options)


def cell(*parts):
    array = np.empty((1, len(parts)), object)
    for i, part in enumerate(parts):
        array[0, i] = part
    return array


@pytest.mark.parametrize(
    ("variables", "modalities"),
    [
        ({"I_tr": IMAGE, "T_tr": TEXT, "L_tr": NUMBERS, "extra": IMAGE}, ["image", "text"]),
        ({"XAll": IMAGE, "YAll": TEXT, "LAll": np.eye(3)[NUMBERS]}, ["image", "text"]),
        ({"X": cell(IMAGE.T, sparse.csc_array(TEXT.T)), "gt": NUMBERS}, ["view1", "view2"]),
        ({"data": cell(IMAGE, TEXT), "truelabel": cell(NUMBERS, NUMBERS)}, ["view1", "view2"]),
        ({"X1": IMAGE, "X2": TEXT.T, "Y": np.eye(3)[NUMBERS].T * 2 - 1}, ["view1", "view2"]),
        ({"train": {"img": IMAGE, "txt": TEXT, "label": NUMBERS}}, ["image", "text"]),
        ({"audio": IMAGE, "video": TEXT, "labels": NUMBERS[:, None] * 1.0}, ["audio", "video"]),
        ({"X": IMAGE, "Y": TEXT, "L": NUMBERS}, ["image", "text"]),
    ],
)
def test_customary_names(tmp_path, variables, modalities):
    data = from_matlab(tmp_path, variables)
    assert (data.modalities, data.classes) == (modalities, ["0", "1", "2"])
    for rows, expected in zip(data["train"].features.values(), (IMAGE, TEXT), strict=True):
        np.testing.assert_array_equal(np.asarray(rows), expected)
    np.testing.assert_array_equal(data["train"].labels.astype(int), NUMBERS)


@pytest.mark.parametrize("labels", [NAMES, cell(*NAMES), np.char.ljust(NAMES, 6)])
def test_names_as_labels(tmp_path, labels):
    assert list(from_matlab(tmp_path, {"image": IMAGE, "y": labels})["train"].labels) == list(NAMES)


def test_numbers_sort_by_value_and_order_a_models_columns(tmp_path):
    data = from_matlab(tmp_path, {"image": IMAGE, "y": np.array([10, 2, 1])[NUMBERS]})
    model = dxm.SRSM().fit(data["train"].features, data["train"].labels)
    assert data.classes == list(model.classes_) == ["1", "2", "10"]


def test_map_and_what_is_printed(tmp_path):
    np.savez(tmp_path / "a:b.npz", first=IMAGE, second=TEXT)
    np.save(tmp_path / "y.npy", NAMES)
    sparse.save_npz(tmp_path / "tags.npz", sparse.csr_array(TEXT))
    entries = [
        f"image={tmp_path}/a:b.npz:first",
        f"tags={tmp_path}/tags.npz",
        f"labels={tmp_path}/y.npy",
    ]
    printed = command(
        "import", "-o", tmp_path / "d", *(f"--map={entry}" for entry in entries)
    ).stdout
    assert f"image from {tmp_path}/a:b.npz:first" in printed
    assert f"left out   {tmp_path}/a:b.npz:second" in printed
    assert "tags: 8 features, sparse" in printed


def test_a_split_is_seeded_stratified_and_in_order(tmp_path):
    def ids(seed):
        data = from_matlab(
            tmp_path, {"image": IMAGE[:12, :5], "y": NUMBERS[:12]}, test_size=0.25, seed=seed
        )
        assert sorted(data["test"].labels) == ["0", "1", "2"]
        return [data[split].ids.astype(int).tolist() for split in ("train", "test")]

    train, test = ids(0)
    assert [train, test] == ids(0) == [sorted(train), sorted(test)] != ids(1)
    assert sorted(train + test) == list(range(12))


def test_rows_without_a_label_and_the_single_label_filter(tmp_path):
    variables = {"image": IMAGE[:3], "labels": [[1, 0], [1, 1], [0, 0]]}
    np.testing.assert_array_equal(
        from_matlab(tmp_path, variables)["train"].labels, variables["labels"]
    )
    options = ("-o", tmp_path / "one", "--single-label")
    assert "dropped    2 rows" in command("import", tmp_path / "data.mat", *options).stdout


def test_a_class_that_a_split_lacks_is_named(tmp_path):
    with pytest.warns(dxm.DxmWarning, match="test has no sample of 1 of the 3 classes: owl"):
        from_matlab(tmp_path, {"I_tr": IMAGE, "L_tr": NAMES, "I_te": IMAGE[:2], "L_te": NAMES[:2]})


def test_a_square_matrix_is_asked_about(tmp_path):
    variables = {"image": IMAGE[:12], "y": NUMBERS[:12]}
    with pytest.raises(dxm.InputError, match="--samples"):
        from_matlab(tmp_path, variables)
    data = from_matlab(tmp_path, variables, samples="columns")
    np.testing.assert_array_equal(np.asarray(data["train"].features["image"]), IMAGE[:12].T)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"image": IMAGE, "text": TEXT[1:], "y": NUMBERS}, "text is 39 × 8"),
        ({"I_tr": IMAGE, "L_tr": NAMES, "I_te": TEXT, "L_te": NAMES}, "8 features in test"),
        ({"image": IMAGE, "y": NUMBERS / 2}, "holds 0.5 at row 1"),
        ({"image": IMAGE, "y": np.where(NUMBERS, 1, np.nan)}, "holds NaN at row 0"),
        ({"image": IMAGE, "y": np.eye(3)[NUMBERS] * -1130179}, "-1130179 at row 0, column 0"),
        ({"image": np.ones((40, 3, 3)), "y": NUMBERS}, "matrix of numbers"),
        ({"image": IMAGE, "ids": NUMBERS}, "id '0' 14 times"),
        ({"image": np.array([{}] * 40)}, "pickled"),
        ({"image": IMAGE, "y": NUMBERS, "gt": NUMBERS[::-1]}, "could be labels"),
        (
            {
                "X1": IMAGE,
                "X2": TEXT * ((NUMBERS > 0) | (np.arange(40) == 3))[:, None],
                "M": np.c_[NUMBERS < 9, NUMBERS > 0],
            },
            "missing views",
        ),
        ({"y": NUMBERS}, "--map"),
    ],
)
def test_refusals(tmp_path, variables, message):
    np.savez(tmp_path / "data.npz", **variables)
    assert message in refusal("import", tmp_path / "data.npz", "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["a.mat", "a.npz", "a.npy", "a.zip", "a.tar.gz", "a.pdf"])
def test_unreadable_files_are_named(tmp_path, name):
    (tmp_path / name).write_bytes(bytes(range(256)))
    assert name in refusal("import", tmp_path / name, "-o", tmp_path / "out")


def test_a_folder_of_photographs_is_sent_to_extract(tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    Image.new("RGB", (8, 8)).save(folder / "boat.png")
    (folder / "pairs.csv").write_text("image,text\nboat.png,A red boat\n")
    assert "dxm extract" in refusal("import", folder, "-o", tmp_path / "out")


@pytest.mark.parametrize("form", ["zip", "gztar"])
def test_the_wikipedia_release_as_folder_and_archive(wikipedia, tmp_path, form):
    archive = shutil.make_archive(tmp_path / "wiki", form, shared("."), "wikipedia")
    facts = command_json("import", archive, "-o", tmp_path / "wiki.zarr")
    assert facts["fingerprint"] == wikipedia._store.manifest.fingerprint
    assert [split["samples"] for split in facts["splits"].values()] == [2173, 693]
    assert wikipedia["test"].labels[:2].tolist() == ["biology", "warfare"]
