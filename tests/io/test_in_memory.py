"""Data sets from memory, which are those of the same values in files; and metadata for arrays."""

import os
import re

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zarr
from helpers import command, refusal, toy
from scipy import sparse

import dxm
from dxm._store.arrays import StoredArray

pytestmark = pytest.mark.filterwarnings("ignore::dxm.DxmWarning")
FEATURES, LABELS = toy(60)
IMAGE, TEXT = FEATURES.values()
TEXT[5] = np.nan  # a row that lacks its text


def fingerprint(source, output, **options):
    return dxm.import_dataset(source, output, **options)._fingerprint


@pytest.fixture(scope="module")
def from_a_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("file")
    np.savez(folder / "all.npz", image=IMAGE, text=TEXT, labels=LABELS)
    return fingerprint(folder / "all.npz", folder / "data")


def unknown_sizes(rows):
    lazy = da.from_array(rows, chunks=(25, -1))
    return lazy[da.from_array(np.ones(len(rows), bool), chunks=25)]


FORMS = {
    "numpy": np.asarray,
    "lists": np.ndarray.tolist,
    "masked": np.ma.masked_invalid,
    "columns": np.transpose,
    "scipy": sparse.coo_matrix,
    "zarr": lambda rows: zarr.create_array({}, data=rows, chunks=(7, 5)),
    "frame": pd.DataFrame,
    "series": lambda rows: pd.Series(list(rows)),
    "dask": lambda rows: da.from_array(rows, chunks=(25, 5)),
    "dask columns": lambda rows: da.from_array(rows.T, chunks=(5, 25)),
    "dask sparse": lambda rows: da.from_array(rows, chunks=(25, -1)).map_blocks(sparse.csr_array),
    "dask of unknown sizes": unknown_sizes,
    "dask frame": lambda rows: dd.from_array(rows, chunksize=25),
}


@pytest.mark.parametrize("form", FORMS)
def test_arrays_give_the_data_set_of_their_file(form, from_a_file, tmp_path):
    labels = da.from_array(LABELS, 25) if "dask" in form else pd.Series(LABELS, dtype="category")
    given = {"image": FORMS[form](IMAGE), "text": FORMS[form](TEXT), "labels": labels}
    assert fingerprint(given, tmp_path / "data") == from_a_file
    assert len(list(tmp_path.glob("data/edition-*"))) == 1


@pytest.fixture(scope="module")
def frame():
    columns = {f"image_{number}": column for number, column in enumerate(IMAGE.T)}
    texts = [None if number < 25 else row for number, row in enumerate(TEXT)]
    facts = {"genre": LABELS, "taken": pd.date_range("2020-01-01", periods=60), "label": LABELS}
    return pd.DataFrame(columns | {"text": texts} | facts, pd.Index(np.arange(60) + 7, name="id"))


def as_dask(frame):
    with dask.config.set({"dataframe.convert-string": False}):  # which would print the vectors
        return dd.from_pandas(frame, chunksize=25).persist(scheduler="synchronous")


@pytest.mark.parametrize("form", [pd.DataFrame, pa.Table.from_pandas, as_dask])
def test_a_table_gives_the_data_set_of_its_file(form, frame, tmp_path):
    frame.to_parquet(tmp_path / "table.parquet")
    expected = fingerprint(tmp_path / "table.parquet", tmp_path / "expected")
    assert fingerprint(form(frame), tmp_path / "data") == expected
    other = dxm.import_dataset(
        form(frame), tmp_path / "other", mapping={"labels": "genre"}, ignore=["label", "taken"]
    )
    assert other.classes == ["cat", "dog", "owl"]
    assert "taken" not in other["test"].metadata


def test_the_workers_write_a_dask_collection_and_this_process_reads_none_of_it(
    client, frame, from_a_file, tmp_path, monkeypatch
):
    caller = os.getpid()

    def elsewhere(block):
        assert not len(block) or os.getpid() != caller
        return block

    def refuse(array, *given):
        raise AssertionError(f"{array.path} passed through the client")

    def guarded(function):
        return lambda array, *given: (refuse if array.ndim == 2 else function)(array, *given)

    for name in ("read", "write"):
        monkeypatch.setattr(StoredArray, name, guarded(getattr(StoredArray, name)))
    given = {
        m: da.from_array(x, (25, -1)).map_blocks(elsewhere, meta=x[:0]) for m, x in FEATURES.items()
    }
    assert fingerprint(given | {"labels": LABELS}, tmp_path / "arrays") == from_a_file
    assert len(dxm.import_dataset(as_dask(frame), tmp_path / "frame")["test"]) == 15


def test_a_data_sets_own_arrays_make_a_variant_of_it(tmp_path):
    marks = np.eye(3, dtype=int)[np.arange(60) % 3] | np.eye(3, dtype=int)[0]
    labels = pd.DataFrame(marks, columns=["sky", "bus", "owl"])
    first = dxm.import_dataset(FEATURES | {"labels": labels}, tmp_path / "first")
    given = {}
    for name, split in first.items():
        parts = split.features | {"labels": split.labels, "ids": split.ids}
        given |= {f"{name}/{key}": value for key, value in parts.items()}
    assert fingerprint(given, tmp_path / "second") == first._fingerprint


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"image": IMAGE, "text": TEXT[:-1]}, "row counts differ"),
        ({"image": IMAGE, "text": TEXT, "year": range(59)}, "row counts differ"),
        ({"image": IMAGE[:8, :8], "text": IMAGE[8:16, :8]}, "If they are rows:\n  samples='rows'"),
        (
            {"image": da.from_array(np.where(IMAGE[40, 2] == IMAGE, np.inf, IMAGE), 25)},
            "row 40, col",
        ),
        ({"image": IMAGE, "text": list(LABELS)}, "use `dxm extract`"),
        ({"image": IMAGE, "labels": [1, "a"] * 30}, "values of one type"),
        ({"image": pd.DataFrame(IMAGE), "labels": pd.Series(LABELS)[::-1]}, "different orders"),
        (IMAGE, "a path, a table or a dictionary"),
    ],
)
def test_what_a_file_would_be_refused_for_is_refused(given, message, tmp_path):
    with pytest.raises(dxm.InputError, match=re.escape(message)):
        dxm.import_dataset(given, tmp_path / "data")
    assert not (tmp_path / "data").exists()


def test_metadata_joins_plain_arrays_by_image_or_by_caption(tmp_path):
    facts = pd.DataFrame({"file": [f"{n}.jpg" for n in range(30)], "width": np.arange(30) + 0.5})
    columns = {
        "caption": [f"words {n}" for n in range(60)],
        "year": pd.Series([None, *range(1, 30)], dtype="Int64"),
        "tags": [["a", "b"], ["c"]] * 30,
    }
    given = {"image": IMAGE[:30], "text": IMAGE[::-1, :8], "metadata": facts} | columns
    data = dxm.import_dataset(
        {f"test/{key}": one for key, one in given.items()}, tmp_path / "data", samples="rows"
    )
    found = data["test"].metadata
    assert found.loc["3.jpg#2"].to_dict() == {
        "width": 3.5,
        "caption": "words 7",
        "year": 3,
        "tags": ["c"],
    }
    assert found["year"].iloc[0] is None


def test_the_command_attaches_a_table_or_a_column(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("all.npz", image=IMAGE, text=TEXT, shop=LABELS)
    pd.DataFrame({"year": np.arange(60), "site": LABELS[::-1]}).to_csv("about.csv", index=False)
    call = ["import", "all.npz", "-o", "data", "--map", "metadata=about.csv"]
    assert "metadata.NAME" in refusal(*call)
    printed = command(*call, "--map", "metadata.shop=all.npz:shop")
    assert "looks like" not in printed.stderr
    test = dxm.open_dataset("data")["test"]
    rows = test.ids.astype(int)
    expected = {"shop": list(LABELS[rows]), "year": list(rows), "site": list(LABELS[::-1][rows])}
    assert test.metadata.to_dict("list") == expected
    assert list(test.features) == ["image", "text"]
