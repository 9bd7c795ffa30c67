"""ARFF's syntax: quotes, escapes, gaps, and what is refused."""

import numpy as np
import pytest
from scipy.io import arff

import dxm
from dxm._data.matrices import dense
from dxm._io.formats.by_suffix import read_file
from dxm._io.variable import ReadOptions

HEADER = """% a remark
@RELATION 'two words'
@attribute 'x one' REAL
@attribute\ty\tinteger
@attribute class {'a, b',c}
"""


def read(folder, text):
    (folder / "table.arff").write_text(text)
    variables = read_file(folder / "table.arff", ReadOptions(), "table.arff")
    return {variable.name: variable.values for variable in variables}


def test_dense_rows_are_those_of_scipy(tmp_path):
    found = read(tmp_path, HEADER + "@data\n1.5,2,'a, b'\n\n% a remark\n?,-3,c\n")
    expected, _ = arff.loadarff(tmp_path / "table.arff")
    np.testing.assert_array_equal(found[""], np.column_stack([expected["x one"], expected["y"]]))
    assert list(found["labels"]) == [label.decode() for label in expected["class"]]


def test_sparse_rows_and_strings(tmp_path):
    rows = [r"{0 1.5, 2 c, 3 'it\'s {1, 2}\t\u00e9'}", "{}", '{1 ?, 3 "?"}']
    found = read(tmp_path, HEADER + "@attribute note string\n@data\n" + "\n".join(rows))
    np.testing.assert_array_equal(dense(found[""]), [[1.5, 0], [0, 0], [0, np.nan]])
    assert list(found["labels"]) == ["c", "a, b", "a, b"]
    assert list(found["note"]) == ["it's {1, 2}\té", "", "?"]


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("@data\n1,2", "doesn't fit its 3 attributes"),
        ("@data\n{3 1}", "doesn't fit its 3 attributes"),
        ("@data\n{0 12", "doesn't fit its 3 attributes"),
        ("@data\n1,2,d", "class has no value 'd'"),
        ("@data\n1,2,'c", "a quote or a brace"),
        ("@attribute y real\n@data", "two attributes named 'y'"),
        ("@attribute day date\n@data", "the type 'date'"),
        ("@attribute open {" + "a, " * 100_000, "the type"),
        ("", "no @data line"),
    ],
    ids=range(9),
)
def test_a_fault_is_named(tmp_path, rest, cause):
    with pytest.raises(dxm.InputError, match=cause):
        read(tmp_path, HEADER + rest)
