import warnings

import numpy as np
import pyarrow.parquet as pq
import pytest
from archives import feature_table, random_rows
from helpers import command_json, refusal, toy, unit

import dxm

pytestmark = pytest.mark.filterwarnings("ignore:.*(no test split|no sample of)")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_row_has_its_facts_and_the_vectors_that_it_has():
    first = random_rows("ab", 0, label="x", year=1990)
    second = random_rows("c", 1, year=1990.5, note="=1")
    del second[0]["text"]
    dxm.fit(feature_table("first", first), "model", "cosine")
    dxm.index("model", "first", "index")
    dxm.index("model", feature_table("second", second), "index", append=True)
    assert command_json("export", "index", "-o", "rows.parquet")["samples"] == 3
    rows = pq.read_table("rows.parquet").to_pydict()
    for modality, given in (("image", first + second), ("text", first)):
        vectors = rows.pop(modality)
        expected = unit(np.array([row[modality] for row in given]))
        np.testing.assert_allclose(vectors[: len(given)], expected, rtol=1e-6)
    assert vectors[2] is None
    assert rows == {
        "id": ["a", "b", "c"],
        "labels": [["x"], ["x"], []],
        "year": [1990, 1990, 1990.5],
        "note": [None, None, "=1"],
    }
    assert ".parquet" in refusal("export", "index", "-o", "rows.csv")
    assert "inside" in refusal("export", "index", "-o", "index/rows.parquet")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "data"
    features, labels = toy(36, widths=(6, 6))
    np.savez(path, **features, labels=labels)
    return dxm.import_dataset(f"{path}.npz", path, test_size=0)


QUICK = {"slim2": {"n_atoms": 4, "max_iter": 1}, "scdl": {"n_atoms": 4, "max_iter": 1}}
WITH_AN_INNER_PRODUCT = [
    *((name, QUICK.get(name, {})) for name in dxm.methods() if name != "ksrsm"),
    ("ksrsm", {"pair_weight": 0}),
]
WITHOUT = [("ksrsm", {"pair_weight": 0.5}), ("srsm", {"distance": "l2"})]


@pytest.mark.parametrize(("method", "params"), WITH_AN_INNER_PRODUCT + WITHOUT)
def test_the_inner_product_is_the_score_where_the_manual_says_so(data, method, params):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        dxm.fit(data, "model", method, params=params)
        dxm.index("model", data, "index")
        facts = dxm.export("index", "rows.parquet")
    frame = pq.read_table("rows.parquet").to_pandas()
    queries = np.stack(frame["text->image" if "text->image" in frame else "text"])
    products = queries @ np.stack(frame["image"]).T
    features = data["train"].features
    scores = dxm.load_model("model").similarity(
        features["text"], features["image"], "text", "image"
    )
    holds = (method, params) in WITH_AN_INNER_PRODUCT
    assert np.allclose(products, scores, atol=1e-5) == facts["inner_product"] == holds
    assert any("no inner product" in str(one.message) for one in warned) != holds
