"""What every method promises."""

import inspect
import pickle

import dask.array as da
import numpy as np
import pytest
from helpers import toy, unit
from scipy import sparse
from sklearn.base import clone

import dxm

# cosine refuses these unequal widths, and has nothing to tune. See test_cosine.py.
METHODS = {name: method for name, method in dxm.methods().items() if name != "cosine"}
QUICK = {"n_atoms": 10, "max_iter": 3}
FEATURES, LABELS = toy(90)
ROWS, ROW_LABELS = toy(70, seed=1)


def estimator(name, **params):
    quick = {key: value for key, value in QUICK.items() if key in METHODS[name]["params"]}
    return getattr(dxm, METHODS[name]["class"])(**quick | params)


def scores(model, layout=np.asarray):
    return model.similarity(
        layout(ROWS["image"]), layout(ROWS["text"]), source="image", target="text"
    )


def read_only(rows):
    rows = np.asfortranarray(rows).copy("F")
    rows.flags.writeable = False
    return rows


@pytest.mark.parametrize("name", METHODS)
def test_the_public_check(name):
    dxm.testing.check_method(estimator(name))


@pytest.mark.parametrize("name", METHODS)
def test_the_contract(name, tmp_path, client):
    with dxm.Cluster(workers=0):
        model = estimator(name)
        assert model.fit({m: read_only(x) for m, x in FEATURES.items()}, LABELS) is model
        expected = scores(model, read_only)
        assert dxm.metrics.mean_average_precision(expected, ROW_LABELS, ROW_LABELS) > 0.5

        fresh = clone(model)
        assert fresh.get_params() == model.get_params() == estimator(name).get_params()
        assert not hasattr(fresh, "modalities_")
        fresh.fit({m: sparse.coo_matrix(x) for m, x in FEATURES.items()}, LABELS)
        np.testing.assert_allclose(scores(fresh, sparse.csc_array), expected, atol=1e-5)

        model.save(tmp_path / "model")
        np.testing.assert_array_equal(scores(dxm.load_model(tmp_path / "model")), expected)
        np.testing.assert_array_equal(scores(pickle.loads(pickle.dumps(model))), expected)
        assert model.transform(ROWS["text"][:0], "text", "image").shape[0] == 0
        assert np.isfinite(model.transform(np.zeros((1, 8)), "text", "image")).all()

    lazy = {m: da.from_array(x, chunks=(40, 5)) for m, x in FEATURES.items()}
    np.testing.assert_array_equal(scores(clone(model).fit(lazy, LABELS)), expected)


@pytest.mark.parametrize("name", METHODS)
def test_wide_rank_deficient_and_sparse_views_with_any_number_of_labels(name, tmp_path):
    rng = np.random.default_rng(0)
    features, names = toy(120)
    features["image"] = unit(features["image"] - 1) @ rng.normal(size=(12, 200))
    features["text"] = np.column_stack([features["text"], features["text"][:, :2], np.ones(120)])
    columns = np.unique(names, return_inverse=True)[1][:, None] * 20 + np.arange(20)
    features["tags"] = np.zeros((120, 60))
    np.put_along_axis(features["tags"], columns, rng.random((120, 20)) < 0.2, axis=1)
    features["tags"][::17] = 0
    labels = (names[:, None] == [*np.unique(names), "none"]) | (
        rng.random((120, 4)) < [0.1, 0.1, 0.1, 0]
    )
    labels[::13] = False
    np.savez(tmp_path / "data.npz", **features, labels=labels)
    with pytest.warns(dxm.DxmWarning, match="no sample of"):
        data = dxm.import_dataset(tmp_path / "data.npz", tmp_path / "data")
    result = dxm.run(data, tmp_path / "run", estimator(name))
    assert len(result.scores) == 6
    assert np.mean([one["map"] for one in result.scores.values()]) > 0.55


@pytest.mark.parametrize("name", METHODS)
def test_every_method_has_the_same_tuning_budget_and_its_default_is_in_it(name):
    grid, defaults = METHODS[name]["grid"], METHODS[name]["params"]
    assert np.prod([len(values) for values in grid.values()]) == 9
    assert all(defaults[key] in values for key, values in grid.items())
    parameters = inspect.signature(type(estimator(name))).parameters.values()
    assert all(parameter.kind is parameter.KEYWORD_ONLY for parameter in parameters)
