import numpy as np
import pytest
from helpers import toy, unit
from scipy import sparse
from scipy.special import rel_entr, softmax
from sklearn.linear_model import Lasso

import dxm


def test_class_scores_follow_the_algorithm():
    (features, labels), (queries, _) = toy(), toy(6, seed=1)
    atoms, samples = unit(features["image"]), unit(queries["image"])
    codes = (
        Lasso(0.1 / 12, fit_intercept=False, tol=1e-13, max_iter=10**6)
        .fit(atoms.T, samples.T)
        .coef_
    )
    residuals = np.column_stack(
        [
            np.linalg.norm(samples - (codes * (labels == c)) @ atoms, axis=1)
            for c in np.unique(labels)
        ]
    )
    plain = softmax(1 / residuals, axis=1)
    best = plain == plain.max(axis=1, keepdims=True)
    for winner, expected in (
        ("softmax", plain),
        ("raise", np.where(best, 1, plain)),
        ("only", best),
    ):
        model = dxm.SRSM(winner=winner).fit(features, labels)
        np.testing.assert_allclose(model.transform(queries["image"], "image"), expected, atol=1e-4)
    assert list(model.predict(queries["image"], "image")) == list(
        model.classes_[residuals.argmin(1)]
    )


@pytest.mark.parametrize(
    ("distance", "score"),
    [
        ("l1", lambda q, t: -np.abs(q - t).sum()),
        ("l2", lambda q, t: -((q - t) ** 2).sum()),
        ("kl", lambda q, t: -rel_entr(q, np.maximum(t, 1e-12)).sum()),
        ("nc", lambda q, t: q @ t / np.linalg.norm(q) / np.linalg.norm(t)),
        ("cc", lambda q, t: np.cov(q, t, bias=True)[0, 1]),
    ],
)
@pytest.mark.parametrize("winner", ["raise", "only"])
def test_distances(distance, score, winner):
    model, (rows, _) = dxm.SRSM(distance=distance, winner=winner).fit(*toy(30)), toy(7, seed=1)
    queries, items = (model.transform(x, modality) for modality, x in rows.items())
    expected = [[score(q, t) for t in items] for q in queries]
    scores = model.similarity(rows["image"], rows["text"], source="image", target="text")
    np.testing.assert_allclose(scores, expected, atol=1e-7)


def test_training_order_does_not_matter_even_among_duplicates():
    rng = np.random.default_rng(0)
    tags, labels = sparse.csr_array((rng.random((300, 40)) < 0.04) * 1.0), rng.integers(3, size=300)
    order = rng.permutation(300)
    first = dxm.SRSM().fit({"tags": tags}, labels).transform(tags, "tags")
    second = dxm.SRSM().fit({"tags": tags.toarray()[order]}, labels[order]).transform(tags, "tags")
    np.testing.assert_array_equal(first, second)


def test_copies_share_a_coefficient_and_several_labels_each_count():
    rows, labels = [[1, 0], [2, 0], [1, 0], [0, 1]], [[1, 0, 0], [0, 1, 0], [0, 1, 0], [1, 0, 1]]
    model = dxm.SRSM(winner="softmax").fit({"x": rows}, labels)
    expected = softmax(1 / np.array([[0.7, 0.4, 1], [0.1, 1, 0.1]]), axis=1)
    np.testing.assert_allclose(model.transform(np.eye(2), "x"), expected)


def test_empty_rows_and_exact_fits_give_finite_scores():
    rows = sparse.csr_array([[0, 0], [1, 0], [0, 1]])
    scores = dxm.SRSM(epsilon=0).fit({"tags": rows}, ["a", "a", "b"]).transform(rows, "tags")
    np.testing.assert_array_equal(scores, [[1, 1], [1, 0], [0, 1]])


def test_unlabelled_rows_are_left_out():
    features, labels = toy()
    partly = np.where(np.arange(90) < 60, labels, None)
    left_out = dxm.SRSM().fit(features, partly).transform(features["text"], "text")
    cut = dxm.SRSM().fit({m: x[:60] for m, x in features.items()}, labels[:60])
    np.testing.assert_array_equal(left_out, cut.transform(features["text"], "text"))


def test_a_penalty_for_one_modality_and_a_warning_when_it_zeroes_codes():
    features, labels = toy()
    model = dxm.SRSM(penalty={"image": 2.0}).fit(features, labels)
    with pytest.warns(dxm.DxmWarning, match="90 of 90 image codes are zero"):
        model.transform(features["image"], "image")
    default = dxm.SRSM().fit(features, labels).transform(features["text"], "text")
    np.testing.assert_array_equal(model.transform(features["text"], "text"), default)


def test_search_breaks_ties_by_row():
    features, labels = toy()
    model = dxm.SRSM(winner="only").fit(features, labels)
    rows, best = model.search(features["image"][:4], features["text"], "image", "text", top=40)
    scores = model.similarity(features["image"][:4], features["text"], "image", "text")
    np.testing.assert_array_equal(rows, np.argsort(-scores, kind="stable")[:, :40])
    np.testing.assert_array_equal(best, -np.sort(-scores)[:, :40])


def test_wikipedia(wikipedia, tmp_path):
    result = dxm.run(wikipedia, tmp_path / "run", "srsm")
    assert result.scores["image->text"]["map"] == pytest.approx(0.2871, abs=0.003)
    assert result.scores["text->image"]["map"] == pytest.approx(0.2083, abs=0.003)
    assert result.codes["uncertified"] == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, y: dxm.SRSM(penalty=0).fit(x, y), "penalty must be a number above 0"),
        (lambda x, y: dxm.SRSM(penalty={"img": 1}).fit(x, y), "names no modality"),
        (lambda x, y: dxm.SRSM().fit(x), "learns from labels"),
        (lambda x, y: dxm.SRSM().fit(x, y[1:]), "labels has 89"),
        (lambda x, y: dxm.SRSM().fit(x["text"], y), "must map each modality"),
        (lambda x, y: dxm.SRSM().fit({"ids": x["text"]}, y), "can't name a modality"),
        (lambda x, y: dxm.SRSM().transform(x["text"], "text"), "not fitted"),
        (lambda x, y: dxm.SRSM().fit(x, y).transform(x["text"], "image"), "8 features"),
        (lambda x, y: dxm.SRSM().fit(x, y).transform(x["text"], "audio"), "no modality"),
    ],
)
def test_wrong_calls(call, message):
    with pytest.raises(dxm.InputError, match=message):
        call(*toy())
