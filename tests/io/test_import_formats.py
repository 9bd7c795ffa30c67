"""Shards, tensors, LIBSVM, ARFF, and the corners of MATLAB and HDF5."""

import struct
from pathlib import Path

import h5py
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
from helpers import command, refusal, shared, toy
from imports import assert_holds, imported, remedies, save_files

import dxm

pytestmark = pytest.mark.filterwarnings("ignore::dxm.DxmWarning")

FEATURES, NAMES = toy(30)
IMAGE, TEXT = (rows.astype("f2") for rows in FEATURES.values())
CLASSES = np.arange(30) % 3
CUTS = np.array_split(np.arange(30), 12)


def shards(image="img_emb/img_emb_{}.npy", text="text_emb/text_emb_{}.npy", first=0):
    files = {}
    for number, rows in enumerate(CUTS, first):
        files |= {image.format(number): IMAGE[rows], text.format(number): TEXT[rows]}
    return files


@pytest.mark.parametrize(
    "files",
    [
        shards(),
        shards("image_{}.npy", "text_{}.npy", 1),
        shards("img/{}.npy", "txt/part-{:03}.npy"),
    ],
)
def test_shards_are_joined_in_the_order_of_their_numbers(tmp_path, files):
    train = imported(tmp_path, save_files(tmp_path / "in", files | {"labels.npy": NAMES}))["train"]
    assert_holds(train, image=IMAGE, text=TEXT)
    assert list(train.labels) == list(NAMES)


def test_shards_of_metadata_and_mapped_shards(tmp_path):
    folder = save_files(tmp_path / "in", shards())
    (folder / "metadata").mkdir()
    for number, rows in enumerate(CUTS):
        table = pa.table({"caption": NAMES[rows], "width": rows, "height": rows})
        pq.write_table(table, folder / f"metadata/metadata_{number}.parquet")
    metadata = imported(tmp_path, folder)["train"].metadata
    assert (list(metadata["caption"]), list(metadata["width"])) == (list(NAMES), list(range(30)))
    mapping = {"a": folder / "img_emb", "b": folder / "text_emb/text_emb_*.npy"}
    assert_holds(imported(tmp_path, None, mapping=mapping)["train"], a=IMAGE, b=TEXT)


@pytest.mark.parametrize(
    ("lost", "cause"), [(4, "numbered 4"), (11, "numbered 11"), (0, "numbered 0")]
)
def test_a_lost_shard_is_refused(tmp_path, lost, cause):
    folder = save_files(tmp_path / "in", shards())
    (folder / f"img_emb/img_emb_{lost}.npy").unlink()
    assert cause in refusal("import", folder, "-o", tmp_path / "out")


def test_numbered_modalities_are_no_shards(tmp_path):
    files = {"cnn_1.npy": IMAGE, "cnn_2.npy": -IMAGE, "labels.npy": CLASSES}
    train = imported(tmp_path, save_files(tmp_path / "in", files))["train"]
    assert_holds(train, cnn_1=IMAGE, cnn_2=-IMAGE)


def test_shards_keep_no_file_open(tmp_path, monkeypatch):
    from dxm._jobs import importing

    counts, write = [], importing.write_dataset

    def counting(*arguments, **options):
        counts.append(psutil.Process().num_fds())
        return write(*arguments, **options)

    monkeypatch.setattr(importing, "write_dataset", counting)
    imported(tmp_path, save_files(tmp_path / "one", {"image.npy": IMAGE}))
    imported(tmp_path, save_files(tmp_path / "many", shards()))
    assert counts[1] < counts[0] + len(CUTS)


def test_a_folder_of_parquet_shards_for_each_split(tmp_path):
    (folder := tmp_path / "in/data").mkdir(parents=True)
    names = ("train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001")
    for name, rows in zip(names, np.split(np.arange(30), 3), strict=True):
        columns = {"image_embeds": list(IMAGE[rows].astype("f4")), "label": NAMES[rows]}
        pq.write_table(pa.table(columns), folder / f"{name}.parquet")
    data = imported(tmp_path, folder.parent)
    assert_holds(data["train"], image=IMAGE[:20])
    assert list(data["test"].labels) == list(NAMES[20:])


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
def test_tensors(tmp_path, suffix):
    torch = pytest.importorskip("torch")
    save = torch.save if suffix == ".pt" else pytest.importorskip("safetensors.torch").save_file
    image = torch.from_numpy(IMAGE).bfloat16()
    tensors = {"img_emb": image, "text_embeds": torch.from_numpy(TEXT.T.copy())}
    save(tensors | {"labels": torch.from_numpy(CLASSES)}, tmp_path / f"a{suffix}")
    train = imported(tmp_path, tmp_path / f"a{suffix}")["train"]
    assert_holds(train, image=image.float().numpy(), text=TEXT)
    np.testing.assert_array_equal(train.labels.astype(int), CLASSES)


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pytorch_file_runs_no_code_and_its_declared_shape_is_checked(tmp_path):
    torch = pytest.importorskip("torch")
    torch.save({"image": Toucher(tmp_path / "touched")}, tmp_path / "a.pth")
    assert "never loads" in refusal("import", tmp_path / "a.pth", "-o", tmp_path / "out")
    assert not (tmp_path / "touched").exists()
    torch.save({"image": torch.ones(1, 4).expand(10**9, 4)}, tmp_path / "a.pth")
    assert "up to 100,000,000" in refusal("import", tmp_path / "a.pth", "-o", tmp_path / "out")


@pytest.mark.parametrize("first", [0, 1])
def test_libsvm_has_one_width_in_all_splits(tmp_path, first):
    files = {
        "image_train.txt": f"1,2 {first}:0.5 {first + 1}:2\n2 {first + 1}:3\n",
        "image_test.txt": f"1 {first + 2}:4 # a remark\n2\n",
    }
    data = imported(tmp_path, save_files(tmp_path / "in", files))
    assert_holds(data["train"], image=[[0.5, 2, 0], [0, 3, 0]])
    assert_holds(data["test"], image=[[0, 0, 4], [0, 0, 0]])
    np.testing.assert_array_equal(data["train"].labels, [[1, 1], [0, 1]])


def test_libsvm_files_must_agree_on_the_labels(tmp_path):
    files = {"image.svm": "1 1:2 2:1\n2 2:3\n", "text.svm": "1 1:5 3:1\n3 2:7\n"}
    found = remedies(tmp_path, save_files(tmp_path / "in", files), "differ at row 1")
    assert [data.classes for data in found] == [["1", "2"], ["1", "3"]]


ARFF = """% a remark
@relation scenes
@attribute sky {0,1}
@attribute a numeric
@attribute b {1,0}
@attribute 'blue sea' {0,1}
@attribute file string
@data
"""
XML = '<labels xmlns="urn:labels"><label name="sky"><label name="blue sea"/></label></labels>'


@pytest.mark.parametrize(
    "rows",
    ["1,0.5,1,0,x.jpg\n1,0,0,1,y.jpg\n", "{0 1,1 0.5,4 x.jpg}\n{0 1,2 0,3 1,4 y.jpg}\n"],
    ids=["dense", "sparse"],
)
def test_mulans_arff(tmp_path, rows):
    folder = save_files(tmp_path / "in", {"scenes.arff": ARFF + rows, "scenes.xml": XML})
    for source in (folder, folder / "scenes.arff"):
        with pytest.warns(dxm.DxmWarning, match=f"--map text={folder}/scenes.xml"):
            data = imported(tmp_path, source)
        assert_holds(data["train"], image=[[0.5, 1], [0, 0]])
        assert data.classes == ["sky", "blue sea"]
        assert list(data["train"].metadata["file"]) == ["x.jpg", "y.jpg"]
        data = imported(tmp_path, source, mapping={"text": folder / "scenes.xml"})
        assert_holds(data["train"], image=[[0.5, 1], [0, 0]], text=[[1, 0], [1, 1]])


def test_corel5k(tmp_path):
    folder = shared("corel5k")
    data = imported(tmp_path, folder, mapping={"text": folder / "Corel5k.xml"})
    assert {name: len(split) for name, split in data.items()} == {"train": 4500, "test": 500}
    widths = {name: rows.shape[1] for name, rows in data["test"].features.items()}
    assert (widths, len(data.classes)) == ({"image": 499, "text": 374}, 374)
    assert data["train"]._labels.names(0) == ["city", "mountain", "sky", "sun"]


def matlab_object(name):
    """The record in which MATLAB 7 saves a string array."""

    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    def flags(kind):
        return element(6, struct.pack("<II", kind, 0))

    shape = element(5, struct.pack("<ii", 1, 1))
    inner = element(14, flags(13) + shape + element(1, b"") + element(6, bytes(4)))
    names = b"".join(element(1, text) for text in (name.encode(), b"MCOS", b"string"))
    return element(14, flags(17) + names + inner)


def test_matlab_objects_keep_their_names(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"image": FEATURES["image"]})
    with (tmp_path / "a.mat").open("ab") as file:
        file.write(matlab_object("labels") + matlab_object("notes"))
    message = refusal("import", tmp_path / "a.mat", "-o", tmp_path / "out")
    assert "a.mat:labels is a MATLAB object" in message
    assert "cellstr" in message
    imported(tmp_path, tmp_path / "a.mat", ignore="labels")
    assert f"{tmp_path}/a.mat:notes" in dxm.info(tmp_path / "out")["left_out"]


@pytest.mark.parametrize("name", ["a.h5py", "a.features"])
def test_hdf5_of_any_suffix_lists_a_broken_link(tmp_path, name):
    with h5py.File(tmp_path / name, "w") as file:
        file.update({"imgs_deep": IMAGE, "extra": h5py.ExternalLink("gone.h5", "/")})
    printed = command("import", tmp_path / name, "-o", tmp_path / "out").stdout
    assert f"left out   {tmp_path / name}:extra" in printed
    assert "image: 12 features" in printed
