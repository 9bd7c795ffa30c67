"""Feature files as people really save them."""

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import zarr
from helpers import refusal, shared, toy
from scipy import sparse

import dxm

FEATURES, NAMES = toy(14, widths=(4, 3))
IMAGE, TEXT = FEATURES["image"].round(4), FEATURES["text"].round(4)
IDS = [f"p{row}" for row in range(14)]


def lines(rows, header=None, separator=","):
    return [separator.join(map(str, row)) for row in ([header] if header else []) + list(rows)]


def imported(tmp_path, source=None, *, files=(), **options):
    for name, content in dict(files).items():
        (tmp_path / f"{name}.csv").write_bytes(
            content if isinstance(content, bytes) else "\n".join(content).encode()
        )
    mapping = {name: tmp_path / f"{name}.csv" for name in files}
    return dxm.import_dataset(
        source, tmp_path / "data", mapping=mapping, test_size=0, overwrite=True, **options
    )["train"]


PLAIN, HEADED = lines(IMAGE), lines(np.column_stack([IDS, IMAGE]), ["id", "a", "b", "c", "d"])
SAVED_AS = {
    "plain": lambda rows: rows,
    "tabs": lambda rows: [row.replace(",", "\t") for row in rows],
    "spaces": lambda rows: ["  " + row.replace(",", "   ") for row in rows],
    "semicolons": lambda rows: [row.replace(",", ";") for row in rows],
    "decimal commas": lambda rows: [row.replace(",", ";").replace(".", ",") for row in rows],
    "spaces and decimal commas": lambda rows: [
        row.replace(",", " ").replace(".", ",") for row in rows
    ],
    "quoted decimal commas": lambda rows: [
        '"' + row.replace(",", '","').replace(".", ",") + '"' for row in rows
    ],
    "mark and CRLF": lambda rows: ["\ufeff" + "\r\n".join(rows) + "\r\n"],
    "blank lines": lambda rows: ["", *rows[:3], "", ",,,", *rows[3:], "", ""],
    "title": lambda rows: ["Image features,,,", "Exported 3 May, 2026", "", *rows],
    "trailing separators": lambda rows: [row + ",," for row in rows],
    "Excel's hint": lambda rows: ["sep=;", *(row.replace(",", ";") for row in rows)],
}


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("rows", [PLAIN, HEADED], ids=["bare", "with header and ids"])
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form, rows):
    split = imported(tmp_path, files={"image": SAVED_AS[form](rows), "labels": NAMES})
    np.testing.assert_array_equal(split.features["image"], IMAGE)
    assert list(split.labels) == list(NAMES)


@pytest.mark.parametrize(
    "rows",
    [
        lines(IMAGE, range(4)),
        lines([[i, *row] for i, row in enumerate(IMAGE)], ["", *range(4)]),
        lines(np.column_stack([IDS, IMAGE]), ["V1", "V2", "V3", "V4"]),
        lines(IMAGE, ["# x", "y", "z", "w"], " "),
        lines(np.column_stack([IDS, IMAGE])),
    ],
    ids=["pandas", "pandas with index", "R", "NumPy", "ids without header"],
)
def test_headers_as_libraries_write_them(tmp_path, rows):
    np.testing.assert_array_equal(
        imported(tmp_path, files={"image": rows}).features["image"], IMAGE
    )


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("ids", [np.array(IDS), np.arange(14) + 100], ids=["names", "numbers"])
def test_rows_are_joined_by_id(tmp_path, ids, header):
    def table(values, order, names):
        return lines(
            [[ids[i], *np.atleast_1d(values[i])] for i in order], header and ["id", *names]
        )

    order = np.random.default_rng(0).permutation(14)
    files = {
        "image": table(IMAGE, range(14), "abcd"),
        "text": table(TEXT, order, "abc"),
        "labels": table(NAMES, order[::-1], ["kind"]),
    }
    split = imported(tmp_path, files=files)
    assert (list(split.ids), list(split.labels)) == (list(map(str, ids)), list(NAMES))
    np.testing.assert_array_equal(split.features["text"], TEXT)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["label", "new york", "la paz", "new york"], [["new york"], ["la paz"], ["new york"]]),
        (["Exported labels", "class", "1.0", "2.0", "1.0"], [["1"], ["2"], ["1"]]),
        (["id,labels", "a,x;y", "b,", "c,y"], [["x", "y"], [], ["y"]]),
        (["x;y", "x", "y|z"], [["x", "y"], ["x"], ["y", "z"]]),
        (["label", "x", "NA", "z"], [["x"], [], ["z"]]),
        (["id,labels", "a,\"['x', 'new y']\"", "b,[]", "c,['x']"], [["new y", "x"], [], ["x"]]),
        (["x,z", "True,False", "FALSE,TRUE", "True,False"], [["x"], ["z"], ["x"]]),
        (["0", "2", "1", "2"], [["2"], ["1"], ["2"]]),
        (["sky,cloud", "1,1", "0,0", "0,1"], [["sky", "cloud"], [], ["cloud"]]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*labels as missing")
def test_label_files(tmp_path, rows, expected):
    labels = imported(tmp_path, files={"image": PLAIN[:3], "labels": rows})._labels
    assert [labels.names(row) for row in range(3)] == expected


@pytest.mark.parametrize(
    "rows",
    [
        lines(
            [[i, i, IDS[i], "a.jpg", i % 3, *IMAGE[i]] for i in range(14)],
            ["", "Unnamed: 0", "id", "path", "label", *"abcd"],
        ),
        lines(
            [[*IMAGE[i], i % 3, "val" if i % 2 else "train", IDS[i]] for i in range(14)],
            [*"abcd", "class", "split", "id"],
        ),
        lines(
            [[i + 1, *IMAGE[i], i % 3, IDS[i]] for i in range(14)], [*"abcd", "class", "id"], " "
        ),
    ],
    ids=["saved twice by pandas", "other columns last", "R's write.table"],
)
@pytest.mark.filterwarnings("ignore:.*validation rows")
def test_no_other_column_passes_for_a_feature_or_for_the_ids(tmp_path, rows):
    split = imported(tmp_path, files={"image": rows})
    np.testing.assert_array_equal(split.features["image"], IMAGE)
    assert (list(split.ids), list(split.labels)) == (IDS, [str(i % 3) for i in range(14)])


def test_in_a_folder_a_files_only_array_goes_by_the_files_name(tmp_path):
    (folder := tmp_path / "in").mkdir()
    np.savez(folder / "image.npz", X=IMAGE)
    np.savez(folder / "text.npz", X=TEXT)
    (folder / "labels.txt").write_text("\n".join(NAMES))
    split = imported(tmp_path, folder)
    assert (list(split.features), list(split.labels)) == (["image", "text"], list(NAMES))


def test_a_table_brings_its_label_and_split_columns(tmp_path):
    rows = np.column_stack([IMAGE, NAMES, ["train"] * 11 + ["Test"] * 3])
    split = imported(tmp_path, files={"image": lines(rows, [*"abcd", "Class", "split"])})
    assert list(split.labels) == list(NAMES[:11])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*PLAIN[:5], "1,2,nan,4"], "line 6, column 3, holds 'nan'"),
        (["1,NA,3,4", *PLAIN], "line 1, column 2, holds 'NA'"),
        ([*PLAIN[:5], "1,,3,4"], "line 6, column 2, holds ''"),
        ([*PLAIN[:5], "1,2,3", *PLAIN[5:]], "line 6, has 3 cells"),
        (["1,2,3", *PLAIN], "line 1, has 3 cells"),
        ([*PLAIN, "1,2,3,4,5"], "line 15, has 5 cells"),
        (["1,234;5", "7;2,500", "1;2"], "--decimal"),
        ([*HEADED, HEADED[1]], "'p0' 2 times"),
        ("\n".join(PLAIN).encode("utf-16"), "not UTF-8"),
        ([*HEADED, "Total,1,2,3,4"], "line 16, column 1, holds 'Total'"),
        (["1;2 000", "2;3 500", "3;4 100"], "line 1, column 2, holds '2 000'"),
        (["a,b", "1,0.5-", "2,1.5-", "3,2.5-"], "line 2, column 2, holds '0.5-'"),
        (["", " "], "is empty"),
        (HEADED[:1], "no rows"),
    ],
)
def test_faults_are_named_with_their_place(tmp_path, rows, message):
    with pytest.raises(dxm.InputError, match=rf"image\.csv.*{message}"):
        imported(tmp_path, files={"image": rows})
    assert not (tmp_path / "data").exists()


def test_splits_with_their_columns_in_different_orders_are_refused(tmp_path):
    for split, header in (("train", "abcd"), ("test", "abdc")):
        (tmp_path / f"image_{split}.csv").write_text("\n".join(lines(IMAGE, header)))
    assert "different orders" in refusal("import", tmp_path, "-o", tmp_path / ".data")


def test_options_settle_what_is_ambiguous(tmp_path):
    files = {"image": "1,234;5\n7;2,500\n1;2".encode("utf-16")}
    for decimal, first in ((",", 1.234), (".", 1234)):
        assert (
            imported(tmp_path, files=files, decimal=decimal, encoding="utf-16").features["image"][
                0, 0
            ]
            == first
        )


def test_parquet_hdf5_zarr_and_both_matlab_formats_give_one_data_set(tmp_path):
    numbers, tags = np.unique(NAMES, return_inverse=True)[1], sparse.csc_array(TEXT * (TEXT > 1))
    arrays = {"image": IMAGE, "text": tags.toarray(), "labels": numbers}
    pq.write_table(
        pa.table({name: values.tolist() for name, values in arrays.items()}), tmp_path / "a.parquet"
    )
    zarr.save_group(tmp_path / "a.zarr", **arrays)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({f"features/{name}": values for name, values in arrays.items()})
    scipy.io.savemat(tmp_path / "5.mat", arrays | {"text": tags})
    with h5py.File(tmp_path / "73.mat", "w", userblock_size=512) as file:
        file.update(
            {
                "image": IMAGE.T,
                "labels": numbers[None] * 1.0,
                "text/data": tags.data,
                "text/ir": tags.indices,
                "text/jc": tags.indptr,
            }
        )
        for node in file.values():
            node.attrs["MATLAB_class"] = np.bytes_("double")
        file["text"].attrs["MATLAB_sparse"] = 14
    fingerprints = set()
    for name in ("a.parquet", "a.zarr", "a.h5", "5.mat", "73.mat"):
        np.testing.assert_array_equal(
            imported(tmp_path, tmp_path / name, samples="rows").features["image"], IMAGE
        )
        fingerprints.add(dxm.info(tmp_path / "data")["fingerprint"])
    assert len(fingerprints) == 1


def test_parquet_with_a_column_for_each_feature(tmp_path):
    columns = {
        "id": IDS,
        **dict(zip("abcd", IMAGE.T, strict=True)),
        "label": [[name] for name in NAMES],
    }
    pq.write_table(pa.table(columns), tmp_path / "image.parquet")
    split = imported(tmp_path, tmp_path / "image.parquet")
    np.testing.assert_array_equal(split.features["image"], IMAGE)
    assert (list(split.ids), list(split.labels)) == (IDS, list(NAMES))


def test_a_file_past_the_limits_is_refused_unread(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("image", (10**9, 1000), "f4", chunks=True)
    assert "up to 100,000,000 rows" in refusal(
        "import", tmp_path / "huge.h5", "-o", tmp_path / "data"
    )


@pytest.mark.filterwarnings("ignore::dxm.DxmWarning")
@pytest.mark.parametrize(
    ("name", "widths", "sizes", "n_classes"),
    [
        ("formats/wikiData_onehot.mat", {"image": 128, "text": 10}, [2173, 693], 10),
        (
            "formats/Handwritten_fea_v73.mat",
            {f"view{i}": w for i, w in enumerate([216, 76, 64, 6, 240, 47], 1)},
            [1500, 500],
            10,
        ),
        ("formats/dscmr_pascal_test", {"image": 4096, "text": 300}, [100], 20),
        ("multiview/uci_all.mat", {"image": 76, "text": 64, "P": 240}, [1500, 500], 10),
        ("multiview/BBCSport.mat", {"view1": 3183, "view2": 3203}, [408, 136], 5),
        ("multiview/emotions.mat", {"view1": 8, "view2": 64}, [445, 148], 6),
        ("pascal/pascal_r18_lda100.npz", {"image": 512, "text": 100}, [578, 380], 20),
    ],
)
def test_real_files(tmp_path, name, widths, sizes, n_classes):
    data = dxm.import_dataset(shared(name), tmp_path / "data")
    assert {m: rows.shape[1] for m, rows in data["test"].features.items()} == widths
    assert ([len(split) for split in data.values()], len(data.classes)) == (sizes, n_classes)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("BBC4view_unreadable.mat", "can't be read"),
    ],
)
def test_real_files_that_are_refused(tmp_path, name, cause):
    message = refusal("import", shared("formats") / name, "-o", tmp_path / "data")
    assert name in message
    assert cause in message
