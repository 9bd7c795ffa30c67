"""Seeded property tests: whatever a file holds, it gives data or an InputError.

Set DXM_TRIALS for a longer search than the usual one.
"""

import gzip
import io
import json
import os
import random
import tarfile
import warnings

import numpy as np
import pyarrow as pa
import pytest
import scipy.io
from imports import memory_cap
from PIL import Image
from scipy import sparse

import dxm
from dxm._data.input_rows import concat
from dxm._io.layouts.raw.reading import read_raw
from dxm._io.queries import read_queries
from dxm._io.request import Request
from dxm._io.sources import read_source
from dxm._io.variable import ReadOptions

pytestmark = pytest.mark.timeout(120 if "DXM_TRIALS" not in os.environ else 0)

TRIALS = int(os.environ.get("DXM_TRIALS", 25))
PIECES = [
    *(bytes([mark]) for mark in b"\"',;\t| \n\r\0[]{}():#%@?=-.\\0e\xff"),
    *(b"nan", b"inf", b"1e999", b"null", b"NA", b"true", b"9" * 25, b"9" * 5000, b"-1", b"..."),
    *(b"\xef\xbb\xbf", "²é−٣".encode(), b"\\ud800", b"sep=", b"```", b"id", b"label", b"split"),
    *(b"\xff\xff\xff\x7f", b"[" * 2000, b"1 " * 40, b"1," * 40, b'""', b"[]", b"{}", b"\n\n"),
]


def mutated(content, rng):
    if rng.random() < 0.1:
        return b"".join(rng.choices(PIECES, k=rng.randrange(1, 30)))
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = rng.randrange(len(content) + 1)
        stop = start + rng.choice([0, 0, 1, 1, 4, 20, len(content)])
        old = content[start:stop]
        piece = rng.choice(PIECES)
        same_length = (piece * len(old))[: len(old)]
        new = rng.choice([piece, piece, same_length, b"", old * 2, rng.randbytes(len(old))])
        if rng.random() < 0.1:  # patterns may take quadratic time
            new = piece[:2] * 50_000
        content = content[:start] + new + content[stop:]
    return content


def lines(template, n_rows=6):
    rows = (template.replace("N", str(n)).replace("C", "ab"[n % 2]) for n in range(1, n_rows + 1))
    return "".join(row + "\n" for row in rows).encode()


def saved(save, *arguments, **keywords):
    save(content := io.BytesIO(), *arguments, **keywords)
    return content.getvalue()


def shard(out):
    files = {"1.png": PNG, "1.txt": b"a red bus", "1.json": b'{"year": 1}', "1.cls": b"3"}
    with tarfile.open(fileobj=out, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def arrow(out, new_writer):
    table = pa.table({"image": ROWS.tolist(), "label": pa.array([*"ababab"]).dictionary_encode()})
    with new_writer(out, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as file:
        file.write_table(table)


ROWS = np.arange(18.0).reshape(6, 3)
PNG = saved(Image.new("RGB", (4, 4)).save, "PNG")
ARFF = b"@relation 'r -C 1'\n@attribute k {0,1}\n@attribute x numeric\n@attribute y real\n"
FEATURES = {
    "commas/image.csv": b"id,x,y,label,split,note\n" + lines('rN,N.5,-2eN,C;c,train,"x, ""N"""'),
    "semicolons/image.csv": b"My title\n;x;y;class\n" + lines("N;1.234,N;N,5;C"),
    "spaces/image.txt": b"# x y z\n" + lines("N.0  2 3e-N"),
    "vectors/data.tsv": b"image\ttext\tlabels\n" + lines("[N, 2.5]\tarray([N. 1. 3.])\t['C', 'c']"),
    "packed/image.csv.gz": lines("N.5,2.5,3"),
    "records/data.jsonl": lines('{"id": N, "image": [N, 2], "text": [0.N, 1], "label": ["C"]}'),
    "listed/data.json": json.dumps([{"image": [n, 1], "label": n % 2} for n in range(6)]).encode(),
    "libsvm/image.svm": lines("N,1 1:N 3:0.5 # note"),
    "dense/image.arff": ARFF + b"@attribute s string\n@data\n" + lines("1,N,2.5,'C'"),
    "sparse/image.arff": ARFF + b"@data\n" + lines("{0 1, 2 N}"),
    "feather/data.arrow": saved(arrow, pa.ipc.new_file),
    "stream/data.arrow": saved(arrow, pa.ipc.new_stream),
    "numpy/data.npz": saved(np.savez, image=ROWS, labels=list("ababab")),
    "scipy/image.npz": saved(sparse.save_npz, sparse.csr_array(ROWS), compressed=False),
}
RAW = {
    "table/pairs.csv": b"image,caption,label,split\n" + lines("N.png,\"['a bus N']\",C,train", 3),
    "records/pairs.jsonl": lines('{"image": "N.png", "captions": ["a red bus"], "id": N}', 3),
    "flickr/captions.token": lines("N.png#0\ta red bus", 3),
    "coco/captions.json": b"""{"images": [{"id": 1, "file_name": "1.png"}],
        "annotations": [{"image_id": 1, "id": 7, "caption": "a red bus"}]}""",
    "karpathy/dataset.json": b"""{"images": [{"filename": "1.png", "split": "train", "imgid": 0,
        "sentences": [{"raw": "a red bus", "tokens": ["a"]}]}]}""",
    "sidecar/1.json": b'{"caption": "a red bus", "label": ["bus"], "year": 1990}',
    "shard/0.tar": saved(shard)[:4608],
}


def read_features(path):
    """What an import does before it writes."""
    reading = ReadOptions()
    with reading.resources:
        parts, _ = read_source(Request(("import",), path, reading, samples="rows"))
        rows = concat(parts)
        for modality in rows.modalities:
            assert sum(block.shape[0] for block in rows.blocks(modality)) == len(rows)


def read_as_queries(path):
    for names, rows in read_queries(path, "image", 3):
        assert rows.shape == (len(names), 3)


def read_pairs(path):
    reading = ReadOptions()
    request = Request(("extract",), path.parent, reading)
    with reading.resources:
        assert read_raw(request)[0].items


def try_variants(name, content, path, *readers):
    pack = gzip.compress if name.endswith(".gz") else bytes
    with warnings.catch_warnings(action="ignore", category=dxm.DxmWarning), memory_cap():
        path.write_bytes(pack(content))
        readers[0](path)  # the mutations start from a sound file
        for trial in range(TRIALS):
            variant = mutated(content, random.Random(f"{name} {trial}"))
            path.write_bytes(pack(variant))
            try:
                readers[trial % len(readers)](path)
            except dxm.InputError:
                pass
            except Exception as error:
                error.add_note(f"Trial {trial}: {variant[:2000]!r}")
                raise


@pytest.mark.parametrize("name", FEATURES)
def test_feature_files(name, tmp_path):
    path = tmp_path / name.partition("/")[2]
    try_variants(name, FEATURES[name], path, read_features, read_features, read_as_queries)


@pytest.mark.parametrize("name", RAW)
def test_raw_collections(name, tmp_path):
    for number in [] if "shard" in name else [1, 2, 3]:
        (tmp_path / f"{number}.png").write_bytes(PNG)
    try_variants(name, RAW[name], tmp_path / name.partition("/")[2], read_pairs)


def test_matlab_headers(tmp_path):
    variables = {
        "image": ROWS,
        "text": sparse.csc_array(ROWS),
        "s": {"c": np.array(["a", 1], object)},
    }
    content = saved(scipy.io.savemat, variables)
    content = b"MATLAB".ljust(116) + content[116:]  # without the date
    try_variants("matlab", content, tmp_path / "data.mat", read_features)


def test_a_long_heading_or_word(tmp_path):
    """Each took minutes."""
    (tmp_path / "image.csv").write_text(f"x,y,{'[]' * 200_000}\n1,2,a\n3,4,b\n5,6,c\n")
    read_features(tmp_path / "image.csv")
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw" / "pairs.csv").write_text(f"text,label\n{'.0' * 100_000},a\na red bus,b\n")
    read_pairs(tmp_path / "raw" / "pairs.csv")


def test_a_single_sample(tmp_path):
    (tmp_path / "image.csv").write_text("1,2,3,4\n")
    data = dxm.import_dataset(tmp_path / "image.csv", tmp_path / "out", samples="rows", test_size=0)
    assert data["train"].features["image"][:].tolist() == [[1, 2, 3, 4]]
