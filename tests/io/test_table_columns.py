"""What each column of a table is taken for."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

import dxm
from dxm._io.formats.by_suffix import read_file
from dxm._io.label_values import labels_from_text, read_labels, texts_of
from dxm._io.lazy_arrays import Spool
from dxm._io.variable import ReadOptions, Variable

MATRIX = np.random.default_rng(0).normal(size=(12, 20)).round(4)
SCALARS = dict(zip("abc", MATRIX.T, strict=False))
NAMES = ["cat", "dog", "owl"] * 4


@pytest.fixture
def read(tmp_path, monkeypatch):
    """From a file's text or its columns to its variables by name."""
    monkeypatch.setattr("dxm._io.formats.lines.BLOCK_LINES", 7)
    options = ReadOptions()

    def variables(name, content, **saving):
        path = tmp_path / name
        if isinstance(content, list):
            path.write_text("\n".join(content))
        elif isinstance(content, pd.DataFrame):
            content.to_parquet(path)
        elif path.suffix == ".csv":
            pd.DataFrame(content).to_csv(path, index=False, **saving)
        else:
            pq.write_table(pa.table(content), path)
        return {variable.name: variable for variable in read_file(path, options)}

    with options.resources:
        yield variables


def strings(variable):
    return texts_of(variable).to_pylist()


both_formats = pytest.mark.parametrize("name", ["t.csv", "t.parquet"])


@pytest.mark.parametrize("row", [0, 1, 2, 5])
@pytest.mark.parametrize("word", ["target", "label", "name"])
@pytest.mark.parametrize("values", [MATRIX[:, :3], np.arange(36).reshape(12, 3)[:, ::-1] + 1])
def test_a_label_that_looks_like_a_heading_is_a_label(read, values, word, row):
    names = [*NAMES[:row], word, *NAMES[row + 1 :]]
    found = read("t.csv", dict(enumerate(values.T)) | {3: names}, header=False)
    np.testing.assert_array_equal(found[""].whole(), values)
    assert strings(found["labels"]) == names


@pytest.mark.parametrize(
    "names", [["cat", "dog", "target", "owl"], ["target", "cat", "target"], ["a cat", "set", "set"]]
)
def test_a_list_of_labels_has_no_header_among_them(read, names):
    assert strings(read("t.txt", names)[""]) == names


@both_formats
@pytest.mark.parametrize("heading", ["Label", " LABEL ", "Class name"])
def test_case_and_spaces_of_a_heading_change_nothing(read, name, heading):
    found = read(name, {**SCALARS, heading: [0, 1, 2] * 4})
    assert (found[""].shape, strings(found["labels"])) == ((12, 3), ["0", "1", "2"] * 4)


@both_formats
@pytest.mark.parametrize("row", [0, 9])
@pytest.mark.parametrize("values", [MATRIX[:, 4], np.arange(12)])
def test_an_odd_cell_is_refused_with_its_place(read, name, values, row):
    cells = [str(value) for value in values]
    cells[row] = "oops"
    place = f"line {row + 2}, column 4" if name == "t.csv" else f"row {row} .*column d"
    with pytest.raises(dxm.InputError, match=f"{place}, holds 'oops'"):
        read(name, SCALARS | {"d": cells})[""].whole()


def test_a_gap_among_numbers_does_not_stop_the_labels(read):
    found = read("t.csv", {"genre": NAMES, "year": [1990] * 11 + [None], "note": ["x"] * 12})
    assert strings(found["genre"]) == NAMES


PRINTED = {
    "NumPy": str,
    "NumPy's repr": lambda row: repr(row.astype("f4")),
    "list": lambda row: str(row.tolist()),
    "list of NumPy's numbers": lambda row: str(list(row)),
    "pgvector": lambda row: str(row.tolist()).replace(" ", ""),
    "PostgreSQL": lambda row: "{" + ",".join(map(str, row)) + "}",
    "batch of one": lambda row: str(row[None]),
}


@pytest.mark.parametrize("separator", ",\t;")
@pytest.mark.parametrize("form", PRINTED)
def test_printed_vectors_are_features_and_scalars_beside_them_metadata(read, form, separator):
    columns = {"clip": list(map(PRINTED[form], MATRIX)), "year": range(12), "label": NAMES}
    found = read("t.csv", columns, sep=separator)
    np.testing.assert_allclose(found["clip"].whole(), MATRIX, rtol=1e-6)
    assert found["clip"].metadata.to_pydict() == {"year": list(range(12))}
    assert strings(found["year"])[:2] == ["0", "1"]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (str(np.arange(2000.0)), "printed with ..."),
        ("[1.5, 2.5]", "2 values where the others have 3"),
        ("[1.5, nan, 2]", "'nan' in it"),
        ("[1.5, 2.5, 3.", "0 values"),
        ("[]", "0 values"),
    ],
    ids=["elided", "short", "NaN", "cut short", "empty"],
)
def test_a_faulty_vector_is_refused(read, cell, message):
    cells = ["[0.5, 1, 2]"] * 9 + [cell]
    with pytest.raises(dxm.InputError, match=f"line 11, column 1.*{message}"):
        read("t.csv", {"clip": cells, "label": NAMES[:10]})["clip"].whole()


def test_no_type_of_column_vanishes(read):
    columns = {
        "lists": MATRIX.tolist(),
        "fixed": pa.FixedSizeListArray.from_arrays(MATRIX.ravel(), 20),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(MATRIX.reshape(12, 4, 5)),
        "day": pa.array([0] * 12, pa.date32()),
        "tags": [["a", "b"]] * 12,
        "tokens": [[7] * (row + 1) for row in range(12)],
        "size": [{"w": 1}] * 12,
        "jpeg": [b"\xff"] * 12,
    }
    found = read("t.parquet", columns)
    for name in ("lists", "fixed", "tensor"):
        np.testing.assert_array_equal(found[name].whole(), MATRIX)
    expected = {"day": "1970-01-01", "tags": '["a", "b"]', "tokens": "[7]", "size": '{"w": 1}'}
    assert found["lists"].metadata.to_pylist()[0] == expected
    assert "bytes" in found["jpeg"].unusable


def test_decimals_are_features(read):
    found = read("t.parquet", SCALARS | {"d": [Decimal("0.10")] * 12})
    assert found[""].whole()[0].tolist() == [*MATRIX[0, :3], 0.1]


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(1, 13, name="id"),
        pd.RangeIndex(24, 0, -2),
        pd.Index(np.arange(12) ** 2, name="photo"),
    ],
)
def test_the_pandas_index_is_the_ids(read, index):
    features = read("t.parquet", pd.DataFrame(SCALARS, index=index))[""]
    assert (features.shape, features.ids.to_pylist()) == ((12, 3), list(map(str, index)))


@both_formats
def test_an_id_that_repeats_is_the_group(read, name):
    found = read(name, {"image_id": np.arange(12) // 3, **SCALARS})
    assert (found[""].shape, found[""].ids) == ((12, 3), None)
    assert strings(found["group"]) == [str(row // 3) for row in range(12)]


@both_formats
def test_beside_ids_another_kind_of_id_is_metadata(read, name):
    found = read(name, {"id": range(12), "user_id": np.arange(12) // 3, **SCALARS})
    assert "group" not in found
    assert found[""].metadata.column_names == ["user_id"]


@both_formats
def test_a_column_that_loses_its_role_is_metadata(read, name):
    found = read(name, {**SCALARS, "category": [5, 6] * 6, "label": NAMES, "note": ["x"] * 12})
    assert (found[""].shape, strings(found["labels"])) == ((12, 3), NAMES)
    assert found[""].metadata.to_pylist()[0] == {"category": 5, "note": "x"}
    assert strings(found["category"]) == ["5", "6"] * 6


@both_formats
@pytest.mark.parametrize(
    ("cells", "expected"),
    [([[0, 1, 1], [1, 0, 0]], [["1", "2"], ["0"]]), ([[3, 7], [7]], [["3", "7"], ["7"]])],
)
def test_lists_of_labels(read, name, cells, expected):
    labels = read_labels(read(name, {**SCALARS, "labels": cells * 6})["labels"])
    assert [labels.names(0), labels.names(1)] == expected


def test_normal_forms_are_one_class():
    names = ["caf\u00e9", "cafe\u0301"]
    assert labels_from_text(names, "t").classes == names[:1]
    labels = read_labels(Variable("t", "", np.eye(3, dtype=int), columns=[*names, "tea"]))
    assert [labels.names(row) for row in range(3)] == [names[:1], names[:1], ["tea"]]


@both_formats
@pytest.mark.parametrize(("other", "word", "count"), [("Cat", "case", 2), ("cat ", "spaces", 1)])
def test_labels_that_are_nearly_equal_get_a_warning(read, name, other, word, count):
    found = read(name, {**SCALARS, "label": ["cat", other] * 6})
    with pytest.warns(dxm.DxmWarning, match=f"differ only in .*{word}"):
        assert len(read_labels(found["labels"]).classes) == count


def test_too_many_declared_classes_are_refused_unread():
    with pytest.raises(dxm.InputError, match="up to 100,000"):
        read_labels(Variable("t", "", sparse.csr_array((3, 50_000_000))))


@pytest.mark.parametrize(
    "key", [..., np.s_[2:9], np.s_[:0], np.s_[:, 0], np.s_[:5, 1:], np.array([7, 8, 0, 0])]
)
def test_a_spool_is_indexed_like_an_array(tmp_path, key):
    spool = Spool(tmp_path / "rows", 20, "f8")
    spool.append(MATRIX[:5])
    spool.append(MATRIX[5:])
    np.testing.assert_array_equal(spool[key], MATRIX[key])


@pytest.mark.parametrize("cells", [["1,234.5", "0.25"], ["1.234,5", "0,25"]])
def test_a_number_with_both_marks_needs_no_option(read, cells):
    found = read("t.csv", {"a": cells, "b": [1, 2]})
    assert found[""].whole().tolist() == [[1234.5, 1], [0.25, 2]]


def test_separators_after_a_single_column_are_no_part_of_its_labels(read):
    assert strings(read("t.csv", ["label,", "cat,", "dog,"])["labels"]) == ["cat", "dog"]


def test_an_empty_last_column_gets_a_warning(read):
    with pytest.warns(dxm.DxmWarning, match="no values in its column d"):
        assert read("t.csv", SCALARS | {"d": [None] * 12})[""].shape == (12, 3)


def test_scalars_beside_vectors_stay_features_where_the_file_is_named_after_them(read):
    columns = SCALARS | {"text": MATRIX.tolist()}
    assert read("image.parquet", columns)[""].shape == (12, 3)
    assert "" not in read("text.parquet", columns)


def test_ids_that_repeat_once_get_a_warning(read):
    with pytest.warns(dxm.DxmWarning, match="not joined by it"):
        assert "group" in read("t.csv", {"image_id": [0, *range(11)], **SCALARS})
