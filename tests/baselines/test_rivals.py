import cvxpy as cp
import numpy as np
import pytest
from helpers import toy
from scipy import linalg
from scipy.special import expit
from sklearn.cross_decomposition import PLSSVD
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

import dxm
from dxm._methods import moments
from dxm._solvers.logistic import LIGHT
from dxm._solvers.sigmoids import fit_sigmoids

FEATURES, LABELS = toy(45, widths=(6, 4))
X, T = (x - x.mean(axis=0) for x in FEATURES.values())
ONE_HOT = 1.0 * (LABELS[:, None] == np.unique(LABELS))
Y = ONE_HOT - ONE_HOT.mean(axis=0)
SAME_CLASS = ONE_HOT @ ONE_HOT.T


def projected(method, **params):
    model = method(preprocess="none", **params).fit(FEATURES, LABELS)
    return np.vstack([model.transform(rows, m) for m, rows in FEATURES.items()])


def assert_same_axes(found, expected):
    cosines = (
        (found * expected).sum(axis=0)
        / np.linalg.norm(found, axis=0)
        / np.linalg.norm(expected, axis=0)
    )
    np.testing.assert_allclose(np.abs(cosines), 1, atol=1e-8)


def gma(own, constraints, coupling):
    matrix = np.block([[own[0], coupling * X.T @ T / 45], [coupling * T.T @ X / 45, own[1]]])
    vectors = linalg.eigh(matrix, linalg.block_diag(*constraints))[1][:, ::-1][:, :3]
    return linalg.block_diag(X, T) @ vectors


def ridged(x, matrix):
    return matrix + x.var(axis=0).mean() * np.eye(len(matrix))


def laplacian(weights):
    return np.diag(weights.sum(axis=1)) - weights


def test_textbook_cca_on_wikipedia_agrees_with_cca_zoo(wikipedia):
    from cca_zoo.linear import CCA

    train, test = (
        {m: np.asarray(x) for m, x in wikipedia[s].features.items()} for s in ("train", "test")
    )
    model = dxm.CCA(ridge=0, power=0, preprocess="none").fit(train)
    assert model.n_components_ == 9
    labels = wikipedia["test"].labels
    matrix = model.similarity(test["image"], test["text"], "image", "text")
    assert dxm.metrics.mean_average_precision(matrix, labels, labels) == pytest.approx(
        0.242, abs=1e-3
    )
    assert dxm.metrics.mean_average_precision(matrix.T, labels, labels) == pytest.approx(
        0.197, abs=1e-3
    )
    # Shares sum to one, and cca-zoo would keep that noise direction: it gets one column less.
    theirs = (
        CCA(9).fit([x[:, 1:] for x in train.values()]).transform([x[:, 1:] for x in test.values()])
    )
    assert_same_axes(np.vstack([model.transform(x, m) for m, x in test.items()]), np.vstack(theirs))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("params", [{}, {"ridge": 0, "preprocess": "none"}])
def test_cca_keeps_no_noise_direction(dtype, params):
    rng = np.random.default_rng(0)
    features = {
        "shares": rng.dirichlet(np.ones(3), 20).astype(dtype),
        "other": rng.normal(size=(20, 5)),
    }
    with pytest.warns(dxm.DxmWarning, match="3 components were asked for, but the data has only 2"):
        model = dxm.CCA(n_components=3, **params).fit(features)
    assert model.transform(features["shares"], "shares").shape == (20, 2)


@pytest.mark.filterwarnings("error::dxm.DxmWarning")
@pytest.mark.parametrize("method", [dxm.CCA, dxm.PLS, dxm.BLM, dxm.GMLDA, dxm.GMMFA, dxm.CCA3V])
def test_default_components_fit_narrow_data_without_a_warning(method):
    rng = np.random.default_rng(0)
    features = {"a": rng.normal(size=(40, 3)), "b": rng.normal(size=(40, 2))}
    assert method().fit(features, np.arange(40) % 8).n_components_ < 16


def test_pls_and_blm_are_svd_and_pca():
    assert_same_axes(
        projected(dxm.PLS, n_components=3), np.vstack(PLSSVD(3, scale=False).fit_transform(X, T))
    )
    axes = PCA(3).fit(np.hstack([X, T])).components_.T
    assert_same_axes(projected(dxm.BLM, n_components=3, coupling=1), linalg.block_diag(X, T) @ axes)


def test_gmlda_follows_its_graph_form():
    between = [x.T @ (SAME_CLASS / 15) @ x / 45 for x in (X, T)]
    within = [ridged(x, x.T @ x / 45 - b) for x, b in zip((X, T), between, strict=True)]
    assert_same_axes(projected(dxm.GMLDA, coupling=2, ridge=1, power=0), gma(between, within, 2))


def test_gmmfa_with_complete_graphs():
    between, within = (
        [x.T @ laplacian(w) @ x / w.sum() for x in (X, T)]
        for w in (1 - SAME_CLASS, SAME_CLASS - np.eye(45))
    )
    within = [ridged(x, w) for x, w in zip((X, T), within, strict=True)]
    assert_same_axes(projected(dxm.GMMFA, coupling=2, ridge=1, power=0), gma(between, within, 2))


def test_cca3v_is_the_three_view_eigenproblem():
    views = [X, T, Y[:, 1:]]
    vectors = linalg.eigh(
        np.hstack(views).T @ np.hstack(views), linalg.block_diag(*(v.T @ v for v in views))
    )[1]
    expected = linalg.block_diag(X, T) @ vectors[:10, ::-1][:, :3]
    found = projected(dxm.CCA3V, n_components=3, ridge=0)
    assert np.abs(np.diag(np.corrcoef(found.T, expected.T)[:3, 3:])).min() > 1 - 1e-5


@pytest.mark.parametrize("several", [False, True])
def test_sm_is_logistic_regression(several):
    labels = ONE_HOT + np.roll(ONE_HOT, 1, axis=1) * (X[:, :1] > 0) if several else LABELS
    oracle = LogisticRegression(C=2, tol=1e-10, max_iter=1000)
    expected = (OneVsRestClassifier(oracle) if several else oracle).fit(X, labels).predict_proba(X)
    model = dxm.SM(ridge=0.5, preprocess="none").fit({"x": X}, labels)
    np.testing.assert_allclose(model.transform(X, "x"), expected, atol=2e-4)


@pytest.mark.parametrize(("scale", "ridge"), [(1.0, 0.003), (1e6, 1.0), (1e-6, 1.0)])
def test_every_class_of_many_reaches_its_minimum(scale, ridge):
    """Among them are a class that the features part without error, and one that no row has."""
    rng = np.random.default_rng(0)
    rows = scale * rng.normal(size=(150, 20)) @ rng.normal(size=(20, 20))
    marks = (rng.random((150, 8)) < np.geomspace(0.01, 0.9, 8)).astype(float)
    marks[:, 0], marks[:, 1] = rows[:, 0] > 0, 0
    weights, biases = fit_sigmoids(rows, marks, ridge)
    errors = expit(rows @ weights + biases) - marks
    slopes = (rows - rows.mean(axis=0)).T @ errors + ridge * weights
    assert np.abs(slopes).max() < 1e-3 * scale
    assert np.abs(errors.sum(axis=0) + LIGHT * (biases + rows.mean(axis=0) @ weights)).max() < 1e-3


def test_scm_is_sm_after_cca():
    cca = dxm.CCA(ridge=1, power=0, preprocess="none").fit(FEATURES)
    points = {m: cca.transform(x, m) for m, x in FEATURES.items()}
    sm = dxm.SM(ridge=3, preprocess="none").fit(points, LABELS)
    expected = np.vstack([sm.transform(x, m) for m, x in points.items()])
    np.testing.assert_allclose(projected(dxm.SCM, cca_ridge=1, ridge=3), expected, atol=1e-5)


def minimiser(cost):
    u, v = cp.Variable((6, 3)), cp.Variable((4, 3))
    cp.Problem(cp.Minimize(cost(X @ u, T @ v, u, v))).solve(cp.CLARABEL)
    return np.vstack([X @ u.value, T @ v.value])


def regression(f, g, u, v):
    return (
        cp.sum_squares(f - Y)
        + cp.sum_squares(g - Y)
        + cp.sum(cp.norm(u, axis=1))
        + cp.sum(cp.norm(v, axis=1))
    )


def test_lcfs_reaches_its_objectives_minimum():
    expected = minimiser(
        lambda f, g, u, v: regression(f, g, u, v) / 2 + 0.05 * cp.normNuc(cp.hstack([f, g]))
    )
    np.testing.assert_allclose(
        projected(dxm.LCFS, sparsity=1, low_rank=0.05, max_iter=3000), expected, atol=5e-3
    )


def test_jfssl_reaches_its_objectives_minimum():
    graph = laplacian(np.kron([[0, 1], [1, 0]], SAME_CLASS / 15))
    root = np.real(linalg.sqrtm(graph + 1e-12 * np.eye(90)))
    expected = minimiser(
        lambda f, g, u, v: regression(f, g, u, v) + 0.5 * cp.sum_squares(root @ cp.vstack([f, g]))
    )
    found = projected(dxm.JFSSL, sparsity=1, smoothness=0.5, neighbour_weight=0, max_iter=300)
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_mdcr_reaches_its_objectives_minimum():
    def cost(f, g, u, v):
        return (
            0.3 * cp.sum_squares(f - g)
            + 0.7 * cp.sum_squares(g - Y)
            + 2 * (cp.sum_squares(u) + cp.sum_squares(v))
        )

    items, queries = np.split(minimiser(cost), 2)
    model = dxm.MDCR(pairing=0.3, ridge=2, distance="dot", preprocess="none").fit(FEATURES, LABELS)
    found = model.similarity(FEATURES["text"], FEATURES["image"], "text", "image")
    np.testing.assert_allclose(found, queries @ items.T, atol=1e-6)


def test_the_span_of_the_rows_loses_nothing(monkeypatch):
    features, labels = toy(30, widths=(50, 4))
    rows = toy(9, seed=1, widths=(50, 4))[0]
    direct = dxm.MDCR().fit(features, labels).similarity(*rows.values(), "image", "text")
    monkeypatch.setattr(moments, "WIDEST", 10)
    np.testing.assert_allclose(
        dxm.MDCR().fit(features, labels).similarity(*rows.values(), "image", "text"),
        direct,
        atol=1e-7,
    )
