import json
import shutil

import dask.array as da
import numpy as np
import pytest
import xarray
import zarr
from helpers import chunks, command_json, refusal, save_toy, toy
from scipy import sparse

import dxm
from dxm._store.arrays import write_rows
from dxm._store.files import Files

DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "flipped": lambda path: path.write_bytes(
        (raw := path.read_bytes())[:20] + bytes([raw[20] ^ 1]) + raw[21:]
    ),
}


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_blocks_need_not_line_up_with_chunks(tmp_path, layout):
    rows = np.arange(10.0)[:, None] * [1, 0, 2]
    rows[4:8] = 0
    blocks = (layout(rows[i : i + 3]) for i in range(0, 10, 3))
    stored = write_rows(Files.at(tmp_path), "rows", blocks, chunk_rows=4)
    np.testing.assert_array_equal(np.asarray(stored), rows)
    assert sparse.issparse(stored[:]) == (layout is sparse.csr_array)
    for key in (slice(3, 9), [9, 0, 9, 2], slice(None, None, -3), rows[:, 0] > 2):
        np.testing.assert_array_equal(sparse.csr_array(stored[key]).toarray(), rows[key])
    assert stored[-1, 2] == 18


def test_any_zarr_reader_opens_a_data_set(toy_store):
    root = zarr.open_group(toy_store, mode="r")
    edition = root[root.attrs["dxm"]["edition"]]
    np.testing.assert_array_equal(edition["train.image"][:], toy(120)[0]["image"])
    assert edition["test.ids"][3] == "test-3"


@pytest.mark.parametrize("dtype", [bool, "u1", "i4", "i8", "f2", "f4", ">f8", object])
@pytest.mark.parametrize("shape", [(7,), (7, 3), (4, 2, 3)])
def test_chunks_are_those_that_zarr_reads_and_writes(tmp_path, dtype, shape):
    numbers = np.asfortranarray(np.random.default_rng(0).integers(0, 3, shape))
    values = np.array(["", "é\n", "bus"], object)[numbers] if dtype is object else numbers
    stored = write_rows(Files.at(tmp_path), "rows", iter([values.astype(dtype)]), chunk_rows=4)
    theirs = zarr.open_array(tmp_path / "rows").with_config({"write_empty_chunks": True})
    assert theirs[:].tolist() == values.astype(dtype).tolist()
    theirs[:] = values[::-1].astype(theirs.dtype, order="C")
    assert stored.read(1).tolist() == values[::-1][1:].astype(dtype).tolist()


def test_lazy_arrays_serve_dask(toy_store):
    rows = dxm.open_dataset(toy_store)["train"].features["image"]
    assert da.from_array(rows, chunks=50).sum().compute() == pytest.approx(np.asarray(rows).sum())


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_data_set_is_refused(toy_store, tmp_path, damage):
    store = shutil.copytree(toy_store, tmp_path / "data")
    [chunk] = chunks(store, "test.image")
    DAMAGE[damage](chunk)
    assert "test.image/c.0.0 is" in refusal("info", store, "--verify")
    run = ("run", store, "-o", tmp_path / "run", "--method", "srsm", "--workers", 0)
    assert "test.image/c.0.0 is" in refusal(*run)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_model_or_run_is_refused(toy_run, tmp_path, damage):
    run = shutil.copytree(toy_run, tmp_path / "run")
    DAMAGE[damage](chunks(run, "text.vectors")[1])
    assert "text.vectors/c.1.0 is" in refusal("evaluate", run, "--workers", 0)
    DAMAGE[damage](chunks(run, "atoms.image")[0])
    with pytest.raises(dxm.InputError, match=r"atoms\.image"):
        dxm.load_model(run)


def test_an_edited_manifest_is_refused(toy_store, tmp_path):
    manifest = shutil.copytree(toy_store, tmp_path / "data") / "zarr.json"
    manifest.write_text(manifest.read_text().replace('"cat"', '"bat"'))
    assert "checksum" in refusal("info", tmp_path / "data")


def test_a_later_format_is_neither_read_nor_replaced(toy_store, tmp_path):
    manifest = shutil.copytree(toy_store, tmp_path / "data") / "zarr.json"
    document = json.loads(manifest.read_text())
    document["attributes"]["format_version"] += 1
    manifest.write_text(json.dumps(document))
    assert "Upgrade dxm" in refusal("info", tmp_path / "data")
    source = save_toy(tmp_path / "toy.npz")
    assert "Upgrade dxm" in refusal("import", source, "-o", tmp_path / "data", "--overwrite")


def test_overwrite_spares_what_dxm_did_not_write(toy_store, tmp_path):
    source = save_toy(tmp_path / "toy.npz", seed=5)
    assert "won't touch" in refusal("import", source, "-o", tmp_path, "--overwrite")
    store = shutil.copytree(toy_store, tmp_path / "data")
    (store / "notes.txt").write_text("mine")
    assert "data fingerprint differs" in refusal("import", source, "-o", store)
    replaced = command_json("import", source, "-o", store, "--overwrite")
    assert replaced["fingerprint"] != dxm.info(toy_store)["fingerprint"]
    assert (store / "notes.txt").read_text() == "mine"
    assert len(list(store.glob("edition-*"))) == 1


def test_a_failed_import_loses_nothing_and_leaves_nothing(toy_store, tmp_path):
    features, labels = toy()
    features["text"][80, 2] = np.inf
    np.savez(tmp_path / "bad.npz", **features, labels=labels)
    store = shutil.copytree(toy_store, tmp_path / "data")
    for output in (store, tmp_path / "new"):
        message = refusal("import", tmp_path / "bad.npz", "-o", output, "--overwrite")
        assert "bad.npz:text holds infinity at row 80, column 2" in message
    assert dxm.info(store, verify=True) == dxm.info(toy_store, verify=True)
    assert not (tmp_path / "new").exists()


def test_a_mistyped_path_is_not_created(tmp_path):
    assert "does not exist" in refusal("info", tmp_path / "typo")
    assert not (tmp_path / "typo").exists()


def test_paths_may_hold_any_character(tmp_path):
    place = tmp_path / "a b#c%20?[é]" / "data.zarr"
    dxm.import_dataset(save_toy(tmp_path / "toy.npz"), place)
    assert dxm.info(place, verify=True)["verified_chunks"] > 0


def test_xarray_opens_a_data_set_and_aligns_a_splits_arrays(toy_store):
    edition = zarr.open_group(toy_store, mode="r").attrs["dxm"]["edition"]
    arrays = xarray.open_zarr(toy_store, group=edition, consolidated=False, chunks=None)
    train = dxm.open_dataset(toy_store)["train"]
    assert arrays["train.image"].dims[0] == arrays["train.ids"].dims[0] == "train.row"
    assert arrays["train.ids"].values.tolist() == train.ids.tolist()
    np.testing.assert_array_equal(arrays["train.image"], train.features["image"][:])
