import numpy as np
import pytest
from helpers import shared, toy
from scipy import sparse
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

import dxm
from dxm._estimator.terms import Term
from dxm._methods.pairs import mixing
from dxm._methods.pairs.space import PairSpace
from dxm._solvers import pair_scores
from dxm._solvers.chi_square import chi_square
from dxm._srsm import kernel_coder

pytestmark = pytest.mark.undrawn


def test_chi_square_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    left, right = (rng.poisson(0.7, (n, 37)) * 1.0 for n in (5, 70))
    left[0] = 0
    np.testing.assert_allclose(
        chi_square(left, right), -additive_chi2_kernel(left, right), atol=1e-12
    )


@pytest.mark.parametrize("groups", [np.arange(20), np.arange(20) ** 2 % 13 % 7])
@pytest.mark.parametrize("width", [6, 60])
def test_ridge_scores_leave_each_group_out(monkeypatch, width, groups):
    monkeypatch.setattr(kernel_coder, "RIDGES", [2.0])
    both = np.random.default_rng(0).normal(size=(20, width + 3))
    rows, shares = np.hsplit(both - both.mean(axis=0), [width])
    _, scores = kernel_coder.fit_class_ridge(
        rows.T @ rows / 20, rows.T @ shares / 20, 20, rows, shares, groups
    )
    predicted, means = (
        cross_val_predict(model, rows, shares, groups=groups, cv=LeaveOneGroupOut())
        for model in (Ridge(2.0), DummyRegressor())
    )
    np.testing.assert_allclose(scores, predicted - means, atol=1e-9)


def test_the_kernel_follows_the_data():
    features, labels = toy()
    features["image"] /= features["image"].sum(axis=1, keepdims=True)
    features["text"] = np.log(features["text"])
    features["tags"] = sparse.random_array((90, 50), density=0.05, rng=0).toarray()
    model = dxm.KernelSRSM().fit(features, labels)
    assert model.kernels_ == {"image": "chi2", "text": "rbf", "tags": "cosine"}
    with pytest.raises(dxm.InputError, match="text has negative values"):
        dxm.KernelSRSM(kernel="chi2").fit(features, labels)


def test_calibration_is_not_fooled_by_rows_that_code_themselves():
    rng = np.random.default_rng(0)
    noise, labels = rng.random((300, 30)), rng.integers(3, size=300)
    chances = dxm.KernelSRSM().fit({"x": noise}, labels).transform(rng.random((100, 30)), "x")
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert chances.max(axis=1).mean() < 0.5


@pytest.mark.parametrize("method", [dxm.SRSM, dxm.KernelSRSM, dxm.SM, dxm.LCFS])
def test_pair_weight_finds_the_item(method):
    (features, labels), (rows, _) = toy(200), toy(100, seed=1)

    def recall(weight):
        model = method(pair_weight=weight).fit(features, labels)
        assert model.pair_weight_ == weight
        assert set(model.predict(rows["text"], "text")) == set(labels)
        return dxm.metrics.percentage(model.similarity(*rows.values(), "image", "text"), 0.05)

    assert recall(0.8) > recall(0) + 0.1


@pytest.mark.parametrize("method", [dxm.SRSM, dxm.SM])
@pytest.mark.filterwarnings("ignore:.*too few training rows to calibrate")
def test_pair_weight_with_a_class_that_lies_in_one_fold(method):
    features, _ = toy(24)
    labels = np.arange(24) % 12 == 0
    with pytest.warns(dxm.DxmWarning, match="can't be held out"):
        model = method(pair_weight=0.8).fit(features, labels.astype(int))
    assert model.pair_weight_ == 0.8
    assert dxm.metrics.percentage(model.similarity(*features.values(), "image", "text"), 0.2) > 0.5


@pytest.mark.parametrize("power", [1, 3, 7])
@pytest.mark.parametrize("n_items", [1, mixing.TILE_ITEMS, 2 * mixing.TILE_ITEMS + 5])
def test_tiles_mix_like_whole_matrices(n_items, power, monkeypatch):
    rng = np.random.default_rng(0)
    scores, queries, items = (rng.normal(size=s) for s in ((3, n_items), (3, 4), (n_items, 4)))
    expected = 0.3 * scores + (queries @ items.T) ** power
    mix = mixing.Mix(0.5, PairSpace([]), power, {"a": {"b": [0.3, 1.0]}})
    score = mix.scorer(Term(), scores.T, items, "a", "b")
    for few in (0, np.inf):
        monkeypatch.setattr(pair_scores, "FEW_SCORES", few)
        np.testing.assert_allclose(score(np.eye(len(queries)), queries), expected)
    np.testing.assert_allclose(pair_scores.raised(items, power), items**power)


def test_wikipedia(wikipedia, tmp_path):
    forth, back = (
        one["map"] for one in dxm.run(wikipedia, tmp_path / "run", "ksrsm").scores.values()
    )
    assert forth >= 0.345
    assert back >= 0.265
    assert (forth + back) / 2 >= 0.31


@pytest.mark.parametrize(
    "source",
    [
        "pascal/pascal_r18_lda100.npz",
        "multiview/uci_all.mat",
        "multiview/BBCSport.mat",
        "multiview/emotions.mat",
    ],
)
def test_it_keeps_up_with_semantic_matching(source, tmp_path):
    data = dxm.import_dataset(shared(source), tmp_path / "data")
    ours, theirs = (dxm.run(data, tmp_path / name, name).scores for name in ("ksrsm", "sm"))
    assert all(ours[way]["map"] >= theirs[way]["map"] - 0.01 for way in ours)
