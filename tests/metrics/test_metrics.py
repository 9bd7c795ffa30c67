from itertools import permutations

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

import dxm
from dxm.metrics import evaluate, mean_average_precision, percentage, precision_recall_curve


def orders(scores):
    return [
        list(o) for o in permutations(range(len(scores))) if (np.diff(scores[list(o)]) <= 0).all()
    ]


def average_precision(hits):
    return (np.cumsum(hits) / np.arange(1, len(hits) + 1))[hits].mean() if hits.any() else 0.0


@pytest.mark.parametrize("seed", range(60))
def test_metrics_equal_the_mean_over_all_orders_of_ties(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 7)
    scores, relevant = rng.integers(rng.integers(1, 5), size=n) - 1.0, rng.random(n) < 0.5
    ranked = np.array([relevant[order] for order in orders(scores)])
    ranks = np.array([order.index(0) + 1 for order in orders(scores)])
    found = ranked.cumsum(axis=1).mean(axis=0)
    precision, recall = found / np.arange(1, n + 1), found / max(relevant.sum(), 1)
    curve = [precision[recall >= level / 20 - 1e-12].max(initial=0) for level in range(21)]
    expected = {
        "map": np.mean([average_precision(hits) for hits in ranked]),
        "map11": np.mean(curve[::2]),
        "median_rank": ranks.mean(),
        "percentage@0.5": (ranks <= np.ceil(n / 2)).mean(),
    }
    for k in range(1, n + 2):
        expected[f"map@{k}"] = np.mean([average_precision(hits[:k]) for hits in ranked])
        expected[f"precision@{k}"] = found[min(k, n) - 1] / k
        expected[f"recall@{k}"] = recall[min(k, n) - 1]
        expected[f"pair_recall@{k}"] = (ranks <= k).mean()
    labels = ([1], relevant.astype(int))
    figures = evaluate(
        [scores], *labels, metrics=list(expected), query_groups=[0], gallery_groups=np.arange(n)
    )
    assert figures == pytest.approx(expected, abs=1e-12)
    np.testing.assert_allclose(precision_recall_curve([scores], *labels)[0], curve, atol=1e-12)


def test_many_classes_and_labels_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    scores, queries, items = (
        rng.normal(size=(20, 300)),
        rng.random((20, 81)) < 0.1,
        rng.random((300, 81)) < 0.02,
    )
    relevant = queries @ items.T
    expected = np.mean(
        [average_precision_score(*pair) for pair in zip(relevant, scores, strict=True)]
    )
    for rescaled in (scores, scores * 1e-20, scores + 1e3):
        assert mean_average_precision(rescaled, queries, items) == pytest.approx(
            expected, abs=1e-12
        )


def test_map_at_r_divides_by_the_hits_within_r():
    value = mean_average_precision([[6, 5, 4, 3, 2, 1]], ["a"], list("abaaab"), top=3)
    assert value == pytest.approx(5 / 6)


def test_a_query_without_hits_counts_as_zero():
    assert mean_average_precision([[3, 2, 1]] * 2, ["a", "b"], list("aab"), top=2) == 0.5


@pytest.mark.parametrize("place", range(4))
def test_rounding_noise_does_not_split_a_tie(place):
    scores = [[0.3, 0.1 + 0.2, 0.3, 0.7 - 0.4]]
    assert mean_average_precision(scores, [1], np.eye(4)[place]) == pytest.approx(25 / 48)


def test_unlabelled_rows_are_relevant_to_nothing():
    labels = [[1, 0], [1, 1], [0, 0]]
    assert mean_average_precision([[2, 1, 3]] * 3, labels, labels) == pytest.approx(
        (1 / 2 + 2 / 3) / 2
    )


def test_collapsed_scores_get_chance():
    assert percentage(np.zeros((100, 100))) == pytest.approx(0.2)
    assert percentage(np.zeros((100, 100)), fraction=0.07) == pytest.approx(0.07)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, 2]], [0], [0, 1, 2]), "shape"),
        (([[1, np.nan]], [0], [0, 1]), "NaN"),
        (([[1, 2]], [0], [[0, 1], [1, 0]]), "same columns"),
        (([[1, 2]], [[1, 0]], [[0, 2], [1, 0]]), "only 0 and 1"),
        (([[1, 2]], [[0, 0]], [[0, 1], [1, 0]]), "labelled"),
        (([[1, 2]], [0], [0, 1], 0), "top"),
    ],
)
def test_wrong_calls(arguments, message):
    with pytest.raises(dxm.InputError, match=message):
        mean_average_precision(*arguments)


def test_a_cut_beyond_any_ranking_keeps_its_name():
    assert mean_average_precision([[2, 1]], ["a"], ["b", "a"], top=10**13) == 0.5
