"""Small files that declare far more than they hold. Each function writes one and returns it."""

import gzip
import io
import json
import struct
import tarfile
import zipfile
import zlib

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.io
import zarr
from scipy import sparse

BEYOND, WITHIN = 900_000_000, 90_000_000  # the limit on rows
CASES = {}


def case(name, message):
    def register(write):
        CASES[write.__name__] = (name, write, message)
        return write

    return register


def npy_header(shape, kind="|u1"):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": kind, "fortran_order": False, "shape": shape}
    )
    return header.getvalue()


def zipped(path, name, content, size=None):
    """``size`` is what the archive's directory declares."""
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
        archive.getinfo(name).file_size = size or len(content)


def repeated_gzip(path, start, block, times):
    path.write_bytes(gzip.compress(start) + gzip.compress(block) * times)


def one_value(shape):
    return sparse.coo_array(([1.0], ([0], [0])), shape)


@case("image.npz", "dxm reads up to 100,000,000 rows")
def sparse_rows_beyond_the_limit(path):
    sparse.save_npz(path, one_value((BEYOND, 5)))


@case("image.npz", "holds only 1 values")
def sparse_rows_within_the_limit(path):
    sparse.save_npz(path, one_value((WITHIN, 5)))


@case("image.npz", "holds only 1 values")
def sparse_rows_that_could_be_features(path):
    sparse.save_npz(path, one_value((9_000_000, 5)))


@case("image.npz", "data.npy declares the shape")
def sparse_values_that_are_not_there(path):
    np.savez(path, format="csr", shape=[2, 5], indices=[0], indptr=[0, 1, 1])
    zipped(path, "data.npy", npy_header((10**13,), "<f8"))


@case("data.npz", "dxm reads up to")
def npz_member(path):
    zipped(path, "image.npy", npy_header((BEYOND, 2)), size=2 * BEYOND + 128)


@case("image.npy", "can't be read")
def npy(path):
    path.write_bytes(npy_header((WITHIN, 1000), "<f8"))


@case("data.npz", "holds only 0 values")
def labels_of_no_bytes(path):
    np.savez(path, image=np.eye(3, 2))
    zipped(path, "labels.npy", npy_header((WITHIN,), "|S0"))


@case("data.npz", "200,000 classes")
def dense_label_matrix(path):
    np.savez_compressed(path, image=np.eye(4, 3), labels=np.eye(4, 200_000, dtype=bool))


@case("data.mat", "200,000 classes")
def sparse_label_matrix(path):
    scipy.io.savemat(path, {"image": np.eye(4, 3), "labels": sparse.eye_array(4, 200_000).tocsc()})


@case("data.mat", "dxm reads up to")
def matlab_sparse(path):
    scipy.io.savemat(path, {"image": one_value((BEYOND, 5)).tocsc()})


def redeclared_matlab(path, variables, shape, declared):
    scipy.io.savemat(path, variables)
    content = path.read_bytes()
    sizes, wrong = (struct.pack("=4i", 5, 8, *pair) for pair in (shape, declared))
    assert content.count(sizes) == 1
    packed = zlib.compress(content[128:].replace(sizes, wrong))
    path.write_bytes(content[:128] + struct.pack("=2I", 15, len(packed)) + packed)


@case("data.mat", "declares the shape (90000000, 3)")
def matlab_cell_inside_a_structure(path):
    cell = np.array([["a", "b", "c"]] * 7, object)
    redeclared_matlab(path, {"data": {"labels": cell}}, (7, 3), (WITHIN, 3))


@case("data.mat", "declares the shape (90000000, 3)")
def matlab_text_of_no_bytes(path):
    redeclared_matlab(path, {"labels": ""}, (0, 0), (WITHIN, 3))


@case("data.mat", "declares the shape")
def matlab_4(path):
    path.write_bytes(struct.pack("<5i", 0, WITHIN, 1000, 0, 6) + b"image\0" + bytes(80))


@case("data.h5", "holds only 0 values")
def hdf5_chunks_never_written(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("image", (WITHIN, 1000), "f4", chunks=(100, 100))


@case("data.h5", "holds only 0 values")
def hdf5_long_strings(path):
    with h5py.File(path, "w") as file:
        file["image"] = np.eye(30, 2)
        file.create_dataset("labels", (30,), "S100000000")


@case("data.mat", "holds only 0 values")
def matlab_73_sparse(path):
    with h5py.File(path, "w") as file:
        matrix = file.create_group("image")
        matrix.attrs["MATLAB_sparse"] = 5
        matrix.create_dataset("jc", (WITHIN,), "u8", chunks=(1000,))


@case("data.h5", "No features were recognised")
def hdf5_links_that_branch_and_loop(path):
    with h5py.File(path, "w") as file:
        for name in "mnopqrsuvw":
            file[name] = file["/"]


@case("data.zarr", "holds only 0 values")
def zarr_chunks_never_written(path):
    zarr.open_group(path).create_array("image", shape=(WITHIN, 1000), dtype="f4", chunks=(99, 99))


@case("image.safetensors", "can't be read")
def safetensors(path):
    about = {"dtype": "F32", "shape": [WITHIN, 10], "data_offsets": [0, 40 * WITHIN]}
    header = json.dumps({"image": about}).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header)


@case("data.pt", "holds only 1 values")
def torch_expanded(path):
    import torch

    torch.save({"image": torch.ones(1).expand(WITHIN, 1000)}, path)


@case("data.pt", "No features were recognised")
def torch_dictionaries_that_branch(path):
    import torch

    contents = {}
    for _ in range(8):
        contents = dict.fromkeys("mnopqrsuvw", contents)
    torch.save(contents, path)


@case("image.svm", "dxm reads up to")
def libsvm_index(path):
    path.write_text("1 1:1 2000000000:1\n2 1:2 3:1\n")


@case("image.arff", "can't be read")
def arff_index(path):
    path.write_text("@relation r\n@attribute a numeric\n@data\n{2000000000 1}\n")


@case("image.arrow", "dxm reads up to")
def arrow_rows(path):
    table = pa.table({"x": pa.Array.from_buffers(pa.null(), BEYOND, [None])})
    with pa.ipc.new_file(path, table.schema) as file:
        file.write_table(table)


def redeclared_arrow(path, new_writer, column, size, declared):
    """Packed with Zstandard, and with ``declared`` wherever it says ``size``."""
    table = pa.table({"x": column})
    with new_writer(path, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as file:
        file.write_table(table)
    path.write_bytes(path.read_bytes().replace(*(struct.pack("<q", n) for n in (size, declared))))


@case("image.arrow", "dxm reads up to")
def packed_arrow_stream_rows(path):
    redeclared_arrow(path, pa.ipc.new_stream, np.zeros(12345, np.int8), 12345, BEYOND)


@case("image.arrow", "too large to load whole")
def packed_arrow_batch(path):
    redeclared_arrow(path, pa.ipc.new_file, np.zeros(10**6), 8 * 10**6, 10**14)


@case("image.arrow", "bytes a row")
def packed_arrow_cell(path):
    redeclared_arrow(path, pa.ipc.new_file, ["a" * 12345], 12345, 2 * 10**9)


@case("image.arrow", "bytes a row")
def packed_arrow_dictionary(path):
    column = pa.array(["a" * 12345]).dictionary_encode()
    redeclared_arrow(path, pa.ipc.new_stream, column, 12345, 2 * 10**9)


@case("image.parquet", "dxm reads up to")
def parquet_rows(path):
    def varint(number):  # as Thrift writes one
        groups = [(2 * number >> shift) & 127 for shift in range(0, 28, 7)]
        return bytes([128 | group for group in groups[:-1]] + groups[-1:])

    pq.write_table(pa.table({"x": np.zeros(1 << 20, np.int8)}), path)
    path.write_bytes(path.read_bytes().replace(varint(1 << 20), varint(130_000_000)))


@case("image.parquet", "too large to load whole")
def parquet_text_in_every_cell(path):
    codes = pa.array(np.zeros(1 << 20, np.int32))
    notes = pa.DictionaryArray.from_arrays(codes, pa.array(["a" * (1 << 22)]))
    table = pa.table({"x": codes, "notes": notes})
    pq.write_table(
        table, path, store_schema=False, write_statistics=False, dictionary_pagesize_limit=1 << 23
    )


@case("image.parquet", "bytes a row")
def parquet_cell(path):
    zeros = pa.py_buffer(bytes(150_000_000))
    cell = pa.Array.from_buffers(pa.binary(zeros.size), 1, [None, zeros])
    options = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"x": cell}), path, **options)


@case("image.csv.gz", "is longer than")
def gzip_line(path):
    repeated_gzip(path, b"1,", b"1," * (1 << 20), 1000)


@case("image.csv.gz", "100,000,000 rows")
def gzip_rows(path):
    repeated_gzip(path, b"x\n", b"\n" * (1 << 21), 1000)


@case("image.json.gz", "unpacks to over")
def gzip_json(path):
    repeated_gzip(path, b"[", (b" " * 1023 + b"\n") * 2048, 1000)


@case("image.csv", "cells where the other rows have")
def csv_header_over_short_rows(path):
    path.write_text("id,label" + "".join(f",f{c}" for c in range(2000)) + "\n" + "a,b,1\n" * 10**5)


@case("image.jsonl", "different keys")
def json_keys(path):
    path.write_text("".join(f'{{"k{row}": 1}}\n' for row in range(20_000)))


def workbook(path, change):
    import openpyxl

    book = openpyxl.Workbook()
    book.active.append([1, 2])
    book.save(plain := io.BytesIO())
    with zipfile.ZipFile(plain) as parts:
        for name in parts.namelist():
            is_sheet = name.endswith("sheet1.xml")
            zipped(path, name, *(change(parts.read(name)) if is_sheet else [parts.read(name)]))


@case("image.xlsx", "unpacks to")
def workbook_size(path):
    workbook(path, lambda sheet: (sheet, 2 * 10**9))


@case("image.xlsx", "cells far beyond its table")
def workbook_columns(path):
    rows = b"".join(b'<row r="%d"><c r="XFD%d"><v>1</v></c></row>' % (r, r) for r in range(2, 9999))
    workbook(path, lambda sheet: [sheet.replace(b"</sheetData>", rows + b"</sheetData>")])


@case("data.zip", "unpacks to")
def zip_size(path):
    zipped(path, "image.csv", b"1,2\n", size=10**16)


@case("data.zip", "dxm reads up to")
def zipped_array(path):
    zipped(path, "image.npy", npy_header((BEYOND, 1)), size=BEYOND + 128)


@case("data.tar.gz", "unpacks to")
def tar_size(path):
    member = tarfile.TarInfo("image.csv")
    member.size = 10**16
    repeated_gzip(path, member.tobuf(), bytes(1 << 21), 4000)


def written(name, folder):
    file, write, message = CASES[name]
    write(folder / file)
    return folder / file, message
