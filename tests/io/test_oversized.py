"""What a file declares is checked before anything is allocated for it."""

import gzip
import struct
import zlib

import h5py
import numpy as np
import pyarrow as pa
import pytest
import scipy.io
from helpers import refusal
from imports import assert_holds, imported, memory_cap
from oversized import CASES, WITHIN, one_value, written
from scipy import sparse

import dxm
from dxm._io.formats.arrow_tables import declared_batches


@pytest.mark.parametrize("name", CASES)
def test_a_small_file_that_declares_much_is_refused_in_little_memory(name, tmp_path):
    path, message = written(name, tmp_path)
    with memory_cap():
        assert message in refusal("import", path, "-o", tmp_path / "out", "--samples", "rows")


@pytest.mark.parametrize("n_rows", [WITHIN, 9_000_000])
def test_queries(n_rows, toy_run, tmp_path):
    sparse.save_npz(tmp_path / "q.npz", one_value((n_rows, 12)))
    with memory_cap():
        message = refusal("search", toy_run, "--from", "image", "--queries", tmp_path / "q.npz")
    assert "holds only 1 values" in message


def test_an_image(tmp_path):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = chunk(b"IHDR" + struct.pack(">2I5B", 60_000, 60_000, 8, 2, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
    (tmp_path / "pairs.csv").write_text("image,text\na.png,a red bus\n")
    encoders = {"image_encoder": "sift", "text_encoder": "tfidf", "test_size": 0}
    with memory_cap(), pytest.raises(dxm.InputError, match="up to 250 megapixels"):
        dxm.extract(tmp_path / "pairs.csv", tmp_path / "out", **encoders)


def test_classes_are_counted_over_all_splits(tmp_path, monkeypatch):
    monkeypatch.setattr("dxm._io.label_values.MOST_CLASSES", 4)
    rows = np.eye(3, 2)
    np.savez(tmp_path / "a.npz", I_tr=rows, I_te=rows, L_tr=[1, 2, 3], L_te=[4, 5, 6])
    assert "has 6 classes" in refusal("import", tmp_path / "a.npz", "-o", tmp_path / "out")


def test_what_packs_well_or_is_wide_still_imports(tmp_path):
    rows = np.zeros((50, 2000))
    rows[:, 0] = np.arange(50) + 1
    text = "".join(",".join(f"{value:.0f}" for value in row) + "\n" for row in rows)
    (tmp_path / "image.csv.gz").write_bytes(gzip.compress(text.encode()))
    np.savez_compressed(tmp_path / "a.npz", image=rows)
    spare = {
        "about": {"names": np.array(["a", "b"], object), "huge": one_value((WITHIN + 1, 2)).tocsc()}
    }
    scipy.io.savemat(tmp_path / "a.mat", {"image": rows} | spare, do_compression=True)
    for name in ("image.csv.gz", "a.npz", "a.mat"):
        assert_holds(imported(tmp_path, tmp_path / name, samples="rows")["train"], image=rows)

    hashed = sparse.eye_array(20, 9_000_000, format="csr")
    sparse.save_npz(tmp_path / "image.npz", hashed)
    found = imported(tmp_path, tmp_path / "image.npz", samples="rows")["train"].features["image"]
    assert (found[:] != hashed).nnz == 0


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize("new_writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrows_headers_say_what_pyarrow_then_reads(new_writer, compression, tmp_path):
    table = pa.table({"x": np.zeros(700), "label": pa.array(["cat"] * 700).dictionary_encode()})
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with new_writer(tmp_path / "a.arrow", table.schema, options=options) as file:
        file.write_table(table, max_chunksize=400)
        file.write_batch(table.to_batches()[0][:0])
    dictionary, *batches = declared_batches(tmp_path / "a.arrow")
    assert [batch.n_rows for batch in (dictionary, *batches)] == [0, 400, 300, 0]
    row_bytes = 8 + 4 if compression else 0
    assert [batch.unpacked_bytes for batch in batches[:2]] == [400 * row_bytes, 300 * row_bytes]


def test_a_large_array_that_was_written_is_believed(tmp_path, monkeypatch):
    import zarr

    monkeypatch.setattr("dxm._io.formats.hierarchies.HARMLESS_BYTES", 10)
    rows = np.zeros((400, 3))
    rows[:40] = np.arange(120).reshape(40, 3)
    zarr.open_group(tmp_path / "a.zarr").create_array("image", data=rows, chunks=(10, 3))
    for name, options in {"a.h5": {}, "b.h5": {"compression": "gzip"}}.items():
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("image", data=rows, **options)
    layout = h5py.VirtualLayout(rows.shape, rows.dtype)
    layout[:] = h5py.VirtualSource(tmp_path / "a.h5", "image", rows.shape)
    with h5py.File(tmp_path / "c.h5", "w") as file:
        file.create_virtual_dataset("image", layout)
    for name in ("a.zarr", "a.h5", "b.h5", "c.h5"):
        assert_holds(imported(tmp_path, tmp_path / name, samples="rows")["train"], image=rows)
