"""Users' methods give the figures that they give when called directly."""

import threading
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from helpers import toy, unit
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA

import dxm

pytestmark = pytest.mark.undrawn

QUICK = {"n_atoms": 6, "max_iter": 2, "rank": 16}
FEATURES, LABELS = toy(60)


class Ridge(dxm.Method):
    def __init__(self, *, ridge=1.0):
        self.ridge = ridge

    def fit(self, features, labels=None):
        marks = labels[:, None] == np.unique(labels)
        self.maps_ = {
            m: np.linalg.solve(x.T @ x + self.ridge * np.eye(x.shape[1]), x.T @ (marks - 1 / 3))
            for m, x in features.items()
        }
        return self

    def transform(self, rows, modality, target=None):
        return rows @ self.maps_[modality]


class Tiny(Ridge):
    def transform(self, rows, modality, target=None):
        return 1e-30 * super().transform(rows, modality)


class Directed(Ridge):
    def transform(self, rows, modality, target=None):
        return super().transform(rows, modality) * ([1, -1, 2] if target == "text" else 1)


class Distant(Ridge):
    def make_scorer(self, gallery, source, target):
        return lambda queries: -cdist(queries, gallery)


class OwnSimilarity(dxm.CCA):
    def similarity(self, queries, gallery, source, target):
        return super().similarity(queries, gallery, source, target) * np.asarray(gallery)[:, 0]


def sums(features, labels):
    return {m: rows.T @ (labels - 1 / 3) for m, rows in features.items()}


class Blockwise(dxm.Method):
    symmetric = True

    def fit_blocks(self, data):
        parts = list(data.map_blocks(sums))
        self.maps_ = {m: sum(part[m] for part in parts) / len(data) for m in data.widths}

    def transform(self, rows, modality, target=None):
        return rows @ self.maps_[modality]

    def describe_fit(self):
        return {"Favourite": "<b>owl</b>"}


def arrays(split):
    return {m: np.asarray(rows) for m, rows in split.features.items()}


def direct_map(method, store, source="image", target="text"):
    data = dxm.open_dataset(store)
    test = arrays(data["test"])
    method.fit(arrays(data["train"]), data["train"].labels)
    if type(method) in (Ridge, Tiny, Directed, Blockwise):
        queries = method.transform(test[source], source, target)
        scores = queries @ method.transform(test[target], target).T
    else:
        scores = method.similarity(test[source], test[target], source, target)
    return dxm.metrics.mean_average_precision(scores, data["test"].labels, data["test"].labels)


@pytest.mark.parametrize("cls", [Ridge, Tiny, Directed, Distant, OwnSimilarity, Blockwise])
def test_a_run_gives_the_figures_of_a_direct_call(cls, toy_store, tmp_path):
    dxm.testing.check_method(cls())
    result = dxm.run(toy_store, tmp_path / "run", cls())
    assert result.method == f"test_own_methods:{cls.__name__}"
    for direction, scores in result.scores.items():
        expected = direct_map(cls(), toy_store, *direction.split("->"))
        assert scores["map"] == pytest.approx(expected, abs=1e-9)
    assert dxm.run(toy_store, tmp_path / "run", cls()).blocks["computed"] == 0
    assert dxm.evaluate(tmp_path / "run", method=cls).scores == result.scores


@pytest.mark.parametrize(
    "name", ["srsm", "ksrsm", "slim2", "cca", "scm", "lcfs", "mdcr", "lscmr", "dscmr", "cosine"]
)
def test_a_subclass_of_a_built_in_method_runs_its_own_code(name, toy_store, tmp_path):
    """One method for each way of fitting, storing and scoring."""
    described = dxm.methods(name)[name]
    parent = getattr(dxm, described["class"])

    class Cropped(parent):
        def __init__(self, *, keep=3, **others):
            super().__init__(**others)
            self.keep = keep

        def fit(self, features, labels=None):
            return super().fit({m: x[:, : self.keep] for m, x in features.items()}, labels)

        def transform(self, rows, modality, target=None):
            return super().transform(rows[:, : self.keep], modality, target)

    quick = {key: value for key, value in QUICK.items() if key in described["params"]}
    described = dxm.fit(toy_store, tmp_path / "model", Cropped(keep=4, **quick))
    assert described["method"].endswith("Cropped")
    assert described["params"].items() >= (quick | {"keep": 4}).items()
    dxm.index(tmp_path / "model", toy_store, tmp_path / "index", split="test", method=Cropped)
    [answer] = dxm.search(tmp_path / "index", source="image", rows=0).results

    data = dxm.open_dataset(toy_store)
    train, test = ({m: x[:, :4] for m, x in arrays(data[s]).items()} for s in ("train", "test"))
    model = parent(**quick).fit(train, data["train"].labels)
    _, scores = model.search(test["image"][:1], test["text"], "image", "text")
    assert [hit["score"] for hit in answer["hits"]] == pytest.approx(scores[0], abs=1e-5)


def test_a_class_without_a_module_runs_and_is_tuned_on_a_scheduler(toy_store, tmp_path, client):
    cell = {"__name__": "__main__", "Ridge": Ridge, "np": np, "POWER": 1.0}
    exec(
        "class Cell(Ridge):\n"
        "    def transform(self, rows, modality, target=None):\n"
        "        return np.abs(super().transform(rows, modality)) ** POWER\n",
        cell,
    )
    for power in (1.0, 3.0):
        cell["POWER"] = power
        result = dxm.run(toy_store, tmp_path / str(power), cell["Cell"])
        expected = direct_map(cell["Cell"](), toy_store)
        assert result.scores["image->text"]["map"] == pytest.approx(expected, abs=1e-9)
    with pytest.raises(dxm.InputError, match="the code of __main__:Cell has changed"):
        dxm.run(toy_store, tmp_path / "1.0", cell["Cell"])

    search = {"grid": {"ridge": [0.1, 100.0]}, "folds": 2}
    tuned = dxm.tune(toy_store, tmp_path / "tuned", cell["Cell"], **search)
    with dxm.Cluster(workers=0):
        here = dxm.tune(toy_store, tmp_path / "here", cell["Cell"], **search)
    assert tuned.trials == here.trials
    assert tuned.trials[0]["mean"] > tuned.trials[1]["mean"]


def test_blocks_are_fitted_on_workers_and_facts_reach_the_report(toy_store, tmp_path, client):
    result = dxm.run(toy_store, tmp_path / "run", Blockwise)
    assert result.scores["image->text"]["map"] == pytest.approx(direct_map(Blockwise(), toy_store))
    assert "&lt;b&gt;owl" in (tmp_path / "run" / "report.html").read_text()


def test_code_that_cannot_travel_says_so(toy_store, tmp_path, client):
    lock = threading.Lock()

    class Locked(Ridge):
        def transform(self, rows, modality, target=None):
            with lock:
                return super().transform(rows, modality)

    with pytest.raises(dxm.InputError, match=r"Locked can't be sent to workers.*--workers 0"):
        dxm.run(toy_store, tmp_path / "run", Locked)


def test_sparse_features_arrive_dense(tmp_path):
    np.save(tmp_path / "image.npy", FEATURES["image"])
    np.save(tmp_path / "labels.npy", LABELS)
    sparse.save_npz(tmp_path / "text.npz", sparse.random_array((60, 200), density=0.04, rng=0))
    files = {name: next(tmp_path.glob(f"{name}.*")) for name in ("image", "text", "labels")}
    data = dxm.import_dataset(None, tmp_path / "data", mapping=files)
    result = dxm.run(data, tmp_path / "run", Ridge)
    assert result.scores["image->text"]["map"] == pytest.approx(direct_map(Ridge(), data))


def test_only_an_own_score_needs_the_class_for_ranking(toy_store, tmp_path):
    for cls in (Ridge, Distant):
        dxm.run(toy_store, tmp_path / cls.__name__, cls)
    runs = [tmp_path / "Ridge", tmp_path / "Distant"]
    assert dxm.compare(runs).runs == ["Ridge", "Distant"]
    assert dxm.evaluate(runs[0], metrics=["map@7"]).scores
    with pytest.raises(dxm.InputError, match="--method test_own_methods:Distant"):
        dxm.compare(runs, metrics=["map@7"])
    assert dxm.compare(runs, metrics=["map@7"], methods=[Distant]).scores
    with pytest.raises(dxm.InputError, match=r"holds a model of .*Distant, not of .*Ridge"):
        dxm.load_model(runs[1], method=Ridge)


def keeping(value):
    class Keeps(Ridge):
        def fit(self, features, labels=None):
            self.kept_ = value
            return super().fit(features, labels)

    return Keeps


def test_attributes_come_back_as_they_were(tmp_path):
    rng = np.random.default_rng(0)
    value = {
        ("image", "text"): (1, 2.5, None, float("inf")),
        3: {"a/../b": rng.random((40, 9)), "@": rng.random(70).astype(np.float16)},
        "case": {"W": rng.random((9, 9)), "w": rng.random((9, 9)).astype(np.float32)},
        "scalars": [np.float32(0.1), np.int8(3), np.bool_(True), np.array(2.0), np.str_("é")],
        "arrays": [rng.random((3, 4, 30)) > 0.5, np.empty((0, 3)), rng.random(99) * 1j],
        "texts": [np.array(["a", "bc"] * 50), np.array([1, "b", None], object)],
        "others": [{1, 2}, Path("a"), np.eye(2).view(np.matrix)],
        "sparse": sparse.csc_matrix(np.eye(20)),
    }
    cls = keeping(defaultdict(list, value))
    cls().fit(FEATURES, LABELS).save(tmp_path / "model")
    kept = dxm.load_model(tmp_path / "model", cls).kept_
    matrix = kept.pop("sparse")
    assert type(matrix) is sparse.csc_matrix
    assert (matrix != value.pop("sparse")).nnz == 0
    np.testing.assert_equal(kept, value)
    assert repr(kept) == repr(value)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"image": PCA()}, r"Keeps.kept_\['image'\] is a sklearn.*PCA, which can't be stored"),
        ([1, len], r"Keeps.kept_\[1\] is a builtins"),
        (np.array(["2020"], "M8[Y]"), "Keeps.kept_ is an array of datetime64"),
    ],
)
def test_an_attribute_that_cannot_be_stored_is_named(value, message, toy_store, tmp_path):
    with pytest.raises(dxm.InputError, match=message):
        dxm.run(toy_store, tmp_path / "run", keeping(value))


class Forgetful(Ridge):
    def __init__(self, *, ridge=1.0):
        self.ridge = ridge
        self.shift = 0.0

    def fit(self, features, labels=None):
        self.shift = 1.0
        return super().fit(features, labels)

    def transform(self, rows, modality, target=None):
        return super().transform(rows - self.shift, modality)


class Renaming(Ridge):
    def __init__(self, *, alpha=1.0):
        self.ridge = alpha


class RandomFit(Ridge):
    def fit(self, features, labels=None):
        rng = np.random.default_rng()
        self.maps_ = {m: rng.normal(size=(x.shape[1], 3)) for m, x in features.items()}
        return self


class WritesInFit(Ridge):
    def fit(self, features, labels=None):
        features["text"] -= 1
        return super().fit(features, labels)


def transforming(change):
    class Changed(Ridge):
        def transform(self, rows, modality, target=None):
            return change(rows, self.maps_[modality])

    return Changed


def centred_by_block(rows, matrix):
    return (rows - rows.mean(axis=0)) @ matrix


BAD_OUTPUT = [
    (transforming(lambda x, w: (x @ w)[1:]), r"was given \d+ rows, but it returned"),
    (transforming(lambda x, w: x @ w * np.nan), "transform returned holds NaN"),
    (transforming(lambda x, w: (x @ w)[:, 0]), "must be a matrix"),
    (transforming(lambda x, w: None), "returned None"),
    (transforming(lambda x, w: x), "queries 12 columns and items 8"),
    (Forgetful, "differently once it is stored and loaded: it lacks what was in shift"),
    (Renaming, "Add self.alpha = alpha"),
]


@pytest.mark.parametrize(
    ("cls", "message"),
    [
        *BAD_OUTPUT,
        (RandomFit, "not repeatable: a second fit"),
        (transforming(lambda x, w: np.random.default_rng().normal(x @ w)), "a second call"),
        (transforming(centred_by_block), "depends on its block"),
        (transforming(lambda x, w: np.add(x, 1, out=x) @ w), "writes to its input: transform"),
        (WritesInFit, "writes to its input: fit changed the text"),
    ],
)
def test_the_check_names_what_is_wrong(cls, message):
    with pytest.raises(AssertionError, match=message):
        dxm.testing.check_method(cls())


@pytest.mark.parametrize(("cls", "message"), BAD_OUTPUT)
def test_a_run_refuses_what_would_give_a_wrong_figure(cls, message, toy_store, tmp_path):
    with pytest.raises(dxm.InputError, match=message):
        dxm.run(toy_store, tmp_path / "run", cls())


def test_a_run_warns_of_a_method_that_depends_on_its_block(toy_store, tmp_path):
    with pytest.warns(dxm.DxmWarning, match="depends on the other rows"):
        dxm.run(toy_store, tmp_path / "run", transforming(centred_by_block))
    assert "depends on the other rows" in (tmp_path / "run" / "report.html").read_text()


def test_a_setting_that_no_parameter_carries_is_not_dropped(toy_store, tmp_path):
    method = Forgetful()
    method.shift = 2.0
    with pytest.raises(dxm.InputError, match=r"shift is 2\.0, but a copy"):
        dxm.run(toy_store, tmp_path / "run", method)


def test_a_constructor_may_derive_values_and_fix_its_parents(toy_store, tmp_path):
    class Derived(dxm.CCA):
        def __init__(self, *, sizes=(1, 1), **others):
            super().__init__(n_components=sum(sizes), **others)
            self.sizes = sizes

        def transform(self, rows, modality, target=None):
            return unit(super().transform(rows, modality, target))

    for _ in range(2):
        dxm.fit(toy_store, tmp_path / "model", Derived, params={"sizes": (1, 2), "ridge": 3})
    model = dxm.load_model(tmp_path / "model", Derived)
    assert (model.sizes, model.ridge, model.n_components_) == ((1, 2), 3, 3)
