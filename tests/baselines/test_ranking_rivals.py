"""CDFE against sums over all pairs, and LSCMR against every ranking of a short list."""

from itertools import combinations, permutations

import cvxpy as cp
import numpy as np
import pytest
from helpers import toy, unit
from scipy import linalg
from scipy.spatial.distance import cdist

import dxm
from dxm._baselines import list_ranking
from dxm._solvers.ranking_margin import hinge


def mean_outer(first, second, weights):
    """The weighted mean of (a − b)ᵀ(a − b), over each row a of one matrix and b of the other."""
    gaps = first[:, None] - second
    return np.einsum("ij,ijk,ijl->kl", weights, gaps, gaps) / weights.sum()


def heat_kernel(rows, neighbours):
    distances = cdist(rows, rows, "sqeuclidean")
    edges = distances <= np.sort(distances)[:, [neighbours]]
    edges = (edges | edges.T) & (distances > 0)
    return edges * np.exp(-distances / distances[edges].mean())


@pytest.mark.parametrize(("widths", "several"), [((6, 4), False), ((6, 4, 5), True)])
def test_cdfe_minimises_its_sums_over_all_pairs(widths, several):
    features, names = toy(40, widths=widths)  # the classes differ in size
    labels = names[:, None] == np.unique(names)
    labels[:9, 0] |= several
    shares = labels / labels.sum(axis=1, keepdims=True)
    same = shares @ shares.T
    centred = [x - x.mean(axis=0) for x in features.values()]
    padded = np.split(linalg.block_diag(*centred), len(widths))
    cost = sum(
        mean_outer(a, b, same) - 1.5 * mean_outer(a, b, 1 - same)
        for a, b in combinations(padded, 2)
    )
    cost += 0.3 * sum(mean_outer(x, x, heat_kernel(x, 4)) / 2 for x in padded)
    ridged = [x.T @ x / 40 + 0.2 * x.var(axis=0).mean() * np.eye(x.shape[1]) for x in centred]
    values, vectors = linalg.eigh(cost, linalg.block_diag(*ridged))
    expected = [unit(x @ vectors[:, :2]) for x in padded]

    model = dxm.CDFE(separation=1.5, smoothness=0.3, neighbours=4, ridge=0.2, preprocess="none")
    model.fit(features, labels)
    np.testing.assert_allclose(model.eigenvalues_, values[:2], atol=1e-8)
    found = model.similarity(features["image"], features["text"], "image", "text")
    np.testing.assert_allclose(found, expected[0] @ expected[1].T, atol=1e-6)


def every_ranking(relevant):
    """For each order of a list, 1 − AP and the weights w with F(y) − F(y*) = w · scores."""
    good, bad = np.flatnonzero(relevant), np.flatnonzero(~relevant)
    pieces = []
    for order in permutations(range(len(relevant))):
        rank = np.argsort(order) + 1
        precision = np.mean(np.arange(1, len(good) + 1) / np.sort(rank[good]))
        change = (np.sign(rank[bad] - rank[good, None]) - 1) / (len(good) * len(bad))
        weights = np.zeros(len(relevant))
        weights[good], weights[bad] = change.sum(axis=1), -change.sum(axis=0)
        pieces.append([1 - precision, *weights])
    pieces = np.unique(pieces, axis=0)
    return pieces[:, 0], pieces[:, 1:]


@pytest.mark.parametrize("n_relevant", range(1, 6))
def test_the_hinge_is_that_of_the_most_violated_ranking(n_relevant):
    rng = np.random.default_rng(n_relevant)
    relevant = rng.permutation(6) < n_relevant
    errors, weights = every_ranking(relevant)
    scores = rng.normal(size=(200, 6)) * 10 ** rng.uniform(-2, 0.5, (200, 1))
    violations = errors + scores @ weights.T
    losses, slopes = hinge(scores, np.tile(relevant, (200, 1)))
    np.testing.assert_allclose(losses, violations.max(axis=1), atol=1e-12)
    np.testing.assert_allclose(slopes, weights[violations.argmax(axis=1)], atol=1e-12)

    tied = scores.round(1)
    expected = (errors + tied @ weights.T).max(axis=1)
    np.testing.assert_allclose(hinge(tied, np.tile(relevant, (200, 1)))[0], expected, atol=1e-12)


def test_a_list_of_one_kind_has_no_loss():
    losses, slopes = hinge(np.array([[1.0, 2.0]] * 2), np.array([[True, True], [False, False]]))
    assert not losses.any()
    assert not slopes.any()


@pytest.mark.parametrize(("method", "rounds"), [(dxm.LSCMR, 40), (dxm.BiLSCMR, 160)])
def test_training_on_lists_reaches_the_convex_minimum(method, rounds):
    """At full rank, the least ½(‖U‖² + ‖V‖²) with UVᵀ = W is the trace norm of W."""
    rng = np.random.default_rng(0)
    labels = np.array([0, 0, 0, 1, 1, 2])
    features = {"image": 30 * rng.normal(size=(6, 4)), "text": 0.1 * rng.normal(size=(6, 3))}
    image, text = (x - x.mean(axis=0) for x in features.values())
    rankings = [every_ranking(labels == label) for label in labels]

    def mean_hinge(scores):
        return sum(cp.max(e + w @ scores[i]) for i, (e, w) in enumerate(rankings)) / 6

    model = method(penalty=0.3, max_iter=rounds, preprocess="none").fit(features, labels)
    joint = cp.Variable((4, 3))
    forward, backward = image @ joint @ text.T, text @ joint.T @ image.T
    for source, target, scores in [("image", "text", forward), ("text", "image", backward)]:
        shared = method is dxm.BiLSCMR
        loss = mean_hinge(forward) + mean_hinge(backward) if shared else mean_hinge(scores)
        problem = cp.Problem(cp.Minimize(loss + 0.3 * cp.normNuc(joint)))
        least = problem.solve(cp.CLARABEL)
        assert np.abs(scores.value).max() > 0.1
        found = model.similarity(features[source], features[target], source, target)
        np.testing.assert_allclose(found, scores.value, atol=0.01)
        by_image = found if source == "image" else found.T
        joint.value = np.linalg.pinv(image) @ by_image @ np.linalg.pinv(text).T
        assert problem.objective.value == pytest.approx(least, rel=2e-3)


def test_a_penalty_that_leaves_nothing_is_reported():
    with pytest.warns(dxm.DxmWarning, match="penalty=10 the maps shrank to nothing"):
        dxm.BiLSCMR(penalty=10, max_iter=3).fit(*toy(30))


def test_a_large_training_set_is_sampled(monkeypatch):
    monkeypatch.setattr(list_ranking, "MOST_ROWS", 45)
    features, labels = toy(300)
    model = dxm.BiLSCMR(max_iter=2).fit(features, labels)
    assert model.describe_fit()["samples"] == 45
    scores = model.similarity(features["image"], features["text"], "image", "text")
    assert dxm.metrics.mean_average_precision(scores, labels, labels) > 0.6


@pytest.mark.parametrize(
    ("method", "least"),
    [(dxm.CDFE, 0.216), (dxm.LSCMR, 0.192), (dxm.BiLSCMR, 0.213), (dxm.DSCMR, 0.22)],
)
def test_average_map_on_wikipedia(method, least, wikipedia):
    train, test = wikipedia["train"], wikipedia["test"]
    model = method().fit(train.features, train.labels)
    figures = []
    for source, target in permutations(test.features):
        scores = model.similarity(test.features[source], test.features[target], source, target)
        figures.append(dxm.metrics.mean_average_precision(scores, test.labels, test.labels))
    assert np.mean(figures) >= least
