"""What every method promises."""

import inspect
import pickle
from itertools import permutations

import dask.array as da
import numpy as np
import pytest
from helpers import toy, unit
from scipy import sparse
from sklearn.base import clone

import dxm

pytestmark = pytest.mark.undrawn

# cosine refuses these unequal widths, and has nothing to tune. See test_cosine.py.
METHODS = {name: method for name, method in dxm.methods().items() if name != "cosine"}
#: Every other method sends the workers only tasks that one of these sends.
WITH_OWN_TASKS = [
    "srsm",
    "ksrsm",
    "slim2",
    "scdl",
    "gmmfa",
    "scm",
    "jfssl",
    "cdfe",
    "lscmr",
    "dscmr",
]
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
def test_the_contract(name, tmp_path):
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


@pytest.mark.parametrize("name", WITH_OWN_TASKS)
def test_workers_fit_on_dask_arrays_to_the_same_bits(name, client):
    with dxm.Cluster(workers=0):
        expected = scores(estimator(name).fit(FEATURES, LABELS))
    lazy = {m: da.from_array(x, chunks=(50, 7)) for m, x in FEATURES.items()}
    np.testing.assert_array_equal(scores(estimator(name).fit(lazy, LABELS)), expected)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Wide, rank-deficient and sparse views, with any number of labels."""
    tmp_path = tmp_path_factory.mktemp("awkward")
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
        return dxm.import_dataset(tmp_path / "data.npz", tmp_path / "data")


@pytest.mark.parametrize("name", METHODS)
def test_awkward_views(name, awkward, tmp_path):
    """A run for each way of storing a model or its queries, and else direct calls."""
    if name in ("srsm", "ksrsm", "slim2", "mdcr", "lscmr"):
        found = dxm.run(awkward, tmp_path, estimator(name)).scores
        figures = [one["map"] for one in found.values()]
    else:
        train, test = ({m: x[:] for m, x in awkward[s].features.items()} for s in ("train", "test"))
        model, labels = estimator(name).fit(train, awkward["train"].labels), awkward["test"].labels
        matrices = [model.similarity(test[a], test[b], a, b) for a, b in permutations(test, 2)]
        figures = [dxm.metrics.mean_average_precision(one, labels, labels) for one in matrices]
    assert len(figures) == 6
    assert np.mean(figures) > 0.55


@pytest.mark.parametrize("name", METHODS)
def test_every_method_has_the_same_tuning_budget_and_its_default_is_in_it(name):
    grid, defaults = METHODS[name]["grid"], METHODS[name]["params"]
    assert np.prod([len(values) for values in grid.values()]) == 9
    assert all(defaults[key] in values for key, values in grid.items())
    parameters = inspect.signature(type(estimator(name))).parameters.values()
    assert all(parameter.kind is parameter.KEYWORD_ONLY for parameter in parameters)
