"""An import gives the values that a file stands for, and touches nothing else. All is synthetic."""

import base64
import io
import shutil
import struct
import tarfile
import tempfile
import zipfile
from collections import Counter
from pathlib import Path, PureWindowsPath

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from imports import assert_holds, imported, saved

import dxm

pytestmark = pytest.mark.filterwarnings("ignore:.* taken to lack")

IMAGE = np.random.default_rng(0).uniform(-5, 5, (12, 4)).round(2)
TEXT = np.random.default_rng(1).uniform(0, 1, (12, 3)).round(2)
WRITERS = {
    ".csv": lambda frame, path: frame.to_csv(path, index=False),
    ".jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    ".parquet": lambda frame, path: frame.to_parquet(path),
    ".xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


def wide(first="image_{}", second="text_{}"):
    names = [*map(first.format, range(4)), *map(second.format, range(3))]
    return pd.DataFrame(np.hstack([IMAGE, TEXT]), columns=names)


@pytest.mark.parametrize("suffix", WRITERS)
def test_numbered_columns_are_a_modality_for_each_name(tmp_path, suffix):
    frame = wide().assign(year=range(2000, 2012), image_width=640, text="a caption")
    frame.iloc[2, :4] = np.nan
    WRITERS[suffix](frame, tmp_path / f"study{suffix}")
    train = imported(tmp_path, tmp_path / f"study{suffix}")["train"]
    assert_holds(train, image=IMAGE * (np.arange(12) != 2)[:, None], text=TEXT)
    assert np.flatnonzero(train.absent["image"]).tolist() == [2]
    assert train.metadata.iloc[1].to_dict() == {
        "year": 2001,
        "image_width": 640,
        "text": "a caption",
    }


@pytest.mark.parametrize(
    ("first", "second", "modalities"),
    [
        ("img{}", "txt{}", ("image", "text")),
        ("Image Feature {}", "Caption Feature {}", ("image", "text")),
        ("imageEmb[{}]", "textEmb[{}]", ("image", "text")),
        ("clip.image.{:03}", "clip.text.{:03}", ("image", "text")),
        ("image_{}_mean", "text_{}_mean", ("image", "text")),
        ("I_{}", "T_{}", ("image", "text")),
        ("audio_{}", "video_{}", ("audio", "video")),
        ("view1_{}", "view2_{}", ("view1", "view2")),
    ],
)
def test_however_they_are_named(tmp_path, first, second, modalities):
    wide(first, second).to_csv(tmp_path / "study.csv", index=False)
    train = imported(tmp_path, tmp_path / "study.csv")["train"]
    assert_holds(train, **dict(zip(modalities, (IMAGE, TEXT), strict=True)))


def test_a_table_for_each_split(tmp_path):
    (tmp_path / "in").mkdir()
    wide("audio_{}")[:8].to_csv(tmp_path / "in" / "train.csv", index=False)
    wide("audio_{}")[8:].to_csv(tmp_path / "in" / "test.csv", index=False)
    test = imported(tmp_path, tmp_path / "in")["test"]
    np.testing.assert_allclose(np.asarray(test.features["audio"]), IMAGE[8:], rtol=1e-6)
    np.testing.assert_allclose(np.asarray(test.features["text"]), TEXT[8:], rtol=1e-6)


def test_the_parts_of_one_modality_stay_together(tmp_path):
    (tmp_path / "in").mkdir()
    wide("mfcc_{}", "chroma_{}").to_csv(tmp_path / "in" / "audio.csv", index=False)
    wide("pixel_0_{}", "pixel_1_{}").to_csv(tmp_path / "in" / "video.csv", index=False)
    both = np.hstack([IMAGE, TEXT])
    assert_holds(imported(tmp_path, tmp_path / "in")["train"], audio=both, video=both)
    assert_holds(imported(tmp_path, tmp_path / "in" / "video.csv")["train"], video=both)
    mapped = imported(tmp_path, None, mapping={"sound": tmp_path / "in" / "audio.csv"})
    assert_holds(mapped["train"], sound=both)


def test_row_numbers_are_no_feature(tmp_path):
    pd.DataFrame(IMAGE).to_csv(tmp_path / "image.csv", header=False)
    with pytest.raises(dxm.InputError, match="seems to number its rows"):
        imported(tmp_path, tmp_path / "image.csv")


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("form", ["group", "arrays", "mapped", "zip", "zip of its folder"])
def test_zarr_is_known_without_its_suffix(tmp_path, form, version):
    source, arrays, options = tmp_path / "in", {"image": IMAGE, "text": TEXT}, {}
    if form != "arrays":
        zarr.open_group(source, zarr_format=version)
    for name, values in arrays.items():
        zarr.create_array(source / name, data=values, zarr_format=version)
    if form == "mapped":
        source, options = None, {"mapping": {name: f"{source}:{name}" for name in arrays}}
    elif form.startswith("zip"):
        inside = (source, ".") if form == "zip" else (tmp_path, "in")
        source = shutil.make_archive(tmp_path / "in.zarr", "zip", *inside)
    assert_holds(imported(tmp_path, source, **options)["train"], **arrays)


@pytest.mark.parametrize("n_shards", [1, 2])
def test_a_large_chunk_is_not_decoded_for_every_block(tmp_path, monkeypatch, n_shards):
    values = np.random.default_rng(0).random((40_000, 4), np.float32)
    for number, shard in enumerate(np.split(values, n_shards)):
        name = "image.zarr" if n_shards == 1 else f"image-{number}.zarr"
        zarr.create_array(tmp_path / "in" / name, data=shard, chunks=(20_000, 4))
    np.save(tmp_path / "in" / "text.npy", values[::-1])
    read, fetches = zarr.storage.LocalStore.get, Counter()

    def counted(store, key, *rest, **options):
        fetches[store.root, key] += key.startswith("c/")
        return read(store, key, *rest, **options)

    monkeypatch.setattr(zarr.storage.LocalStore, "get", counted)
    assert_holds(imported(tmp_path, tmp_path / "in")["train"], image=values, text=values[::-1])
    assert 0 < max(fetches.values()) <= 8  # a few passes, of which each has 20 blocks in a chunk


@pytest.mark.parametrize("form", ["hdf5", "zarr 2", "zarr 3"])
def test_packed_values_are_unpacked(tmp_path, form):
    """With the attributes that xarray writes in each form."""
    arrays = {"image": np.rint((IMAGE - 1) / 0.01).astype("i2"), "text": TEXT.astype("f4")}
    arrays["labels"] = np.arange(12) % 2
    arrays["image"][3] = arrays["labels"][7] = -9999
    arrays["text"][5] = 1e20
    fills = {"image": -9999, "text": 1e20, "labels": -9999}
    path = tmp_path / ("in.h5" if form == "hdf5" else "in.zarr")
    root = (
        h5py.File(path, "w") if form == "hdf5" else zarr.open_group(path, zarr_format=int(form[-1]))
    )
    for name, values in arrays.items():
        if form == "hdf5":
            root.create_dataset(name, data=values).attrs["missing_value"] = [fills[name]]
        elif form == "zarr 2":
            array = root.create_array(name, data=values, fill_value=fills[name])
            array.attrs["_ARRAY_DIMENSIONS"] = ["row", name][: values.ndim]
        else:
            encoded = base64.b64encode(struct.pack("<d", fills[name])).decode()
            array = root.create_array(name, data=values)
            array.attrs["_FillValue"] = encoded if name == "text" else fills[name]
    root["image"].attrs.update({"scale_factor": 0.01, "add_offset": 1.0})
    if form == "hdf5":
        root.close()
    train = imported(tmp_path, path)["train"]
    rows = np.arange(12)[:, None]
    assert_holds(train, image=IMAGE * (rows != 3), text=TEXT * (rows != 5))
    absent = {name: np.flatnonzero(marks).tolist() for name, marks in train.absent.items()}
    assert absent == {"image": [3], "text": [5]}
    facts = dxm.info(tmp_path / "out")
    assert (facts["classes"], facts["splits"]["train"]["unlabelled"]) == (["0", "1"], 1)


def packed(path, members):
    content = io.BytesIO()
    np.savez(content, image=IMAGE, text=TEXT)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name in members:
                archive.writestr(name, content.getvalue())
        return path
    with tarfile.open(path, "w") as archive:
        for name in members:
            member = tarfile.TarInfo(name)
            member.size = content.tell()
            archive.addfile(member, io.BytesIO(content.getvalue()))
    return path


@pytest.mark.parametrize("suffix", [".tar", ".zip"])
@pytest.mark.parametrize("name", [r"..\..\a.npz", r"C:\x\a.npz", "x/D:a.npz", r"\\host\x\a.npz"])
def test_a_member_would_stay_in_its_folder_on_windows(tmp_path, monkeypatch, suffix, name):
    opened = []
    own_open = Path.open
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setattr(Path, "open", lambda p, *a, **k: opened.append(p) or own_open(p, *a, **k))
    data = imported(tmp_path, packed(tmp_path / f"in{suffix}", [name]))
    assert_holds(data["train"], image=IMAGE, text=TEXT)
    member = next(path for path in opened if path.suffix == ".npz")
    on_windows = PureWindowsPath("Z:/top").joinpath(*member.relative_to(temporary).parts)
    assert on_windows.is_relative_to("Z:/top")
    assert ".." not in on_windows.parts


@pytest.mark.parametrize("suffix", [".tar", ".zip"])
def test_no_member_replaces_another(tmp_path, suffix):
    with pytest.raises(dxm.InputError, match="would replace another"):
        imported(tmp_path, packed(tmp_path / f"in{suffix}", ["a.npz", "../a.npz"]))


CALLS = [
    lambda given: dxm.import_dataset("my data.npz", given),
    lambda given: dxm.extract(given, "out"),
    lambda given: dxm.fit(given, "out", "cca"),
    lambda given: dxm.run(given, "out", "cca"),
    lambda given: dxm.benchmark(given, "out", ["cca"]),
    lambda given: dxm.index("model", given, "out"),
    lambda given: dxm.predict("model", given),
    lambda given: dxm.export("model", given),
    lambda given: dxm.synth("out", labels=given),
    lambda given: dxm.compare([given]),
    *(dxm.info, dxm.open_dataset, dxm.open_index, dxm.load_model, dxm.evaluate, dxm.demo),
]


def test_what_is_no_location_gets_one_message(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = dxm.import_dataset(saved(tmp_path, image=IMAGE, text=TEXT, labels=[0, 1] * 6), "data")
    dxm.fit(data, "model", "sm")
    for given in (IMAGE, {"image": IMAGE}, wide(), 7):
        for call in CALLS:
            with pytest.raises(dxm.InputError, match=f"path or URL .* {type(given).__name__}"):
                call(given)
