"""Fillers, guessed pairs and saturated metrics must not change a figure or a ranking."""

import numpy as np
import pytest
from helpers import unit
from sklearn.metrics import average_precision_score

import dxm
from dxm.metrics import evaluate, mean_average_precision, percentage

pytestmark = [pytest.mark.filterwarnings("ignore::dxm.DxmWarning"), pytest.mark.undrawn]
FILLERS = [np.finfo(np.float32).min, np.finfo(float).min, -1e30, -1e13, -np.inf]


class Products(dxm.Method):
    def fit(self, features, labels=None):
        self.fitted_ = True
        return self

    def transform(self, rows, modality, target=None):
        return rows


class TopFive(Products):
    def __init__(self, *, filler=-100.0):
        self.filler = filler

    def make_scorer(self, gallery, source, target):
        def score(queries):
            scores = queries @ gallery.T
            return np.where((-scores).argsort().argsort() < 5, scores, float(self.filler))

        return score


def imported(folder, **arrays):
    folder.mkdir(exist_ok=True)
    np.savez(folder / "all.npz", **arrays)
    return dxm.import_dataset(folder / "all.npz", folder / "data", test_size=0.5)


def by_scikit_learn(scores, queries, items):
    relevant = np.equal.outer(queries, items)
    return np.mean(list(map(average_precision_score, relevant, scores)))


@pytest.mark.parametrize("n_items", [40, 5000])
@pytest.mark.parametrize("filler", FILLERS)
def test_a_filler_does_not_flatten_the_other_scores(filler, n_items):
    rng = np.random.default_rng(0)
    scores, labels = rng.random((4, n_items)), rng.integers(3, size=n_items)
    is_kept = (-scores).argsort().argsort() < 10
    names = ["map", "map@5", "ndcg@10", "mrr"]
    expected = evaluate(np.where(is_kept, scores, -1), labels[:4], labels, metrics=names)
    for scale in (1, 1e-20):
        padded = np.where(is_kept, scale * scores, filler)
        assert evaluate(padded, labels[:4], labels, metrics=names) == pytest.approx(expected)


@pytest.mark.parametrize("n_items", [40, 5000])
def test_huge_scores_do_not_flatten_the_small_ones(n_items):
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(size=(4, n_items)), rng.integers(3, size=n_items)
    expected = by_scikit_learn(logits, labels[:4], labels)
    for scores in (np.exp(100 * logits), np.sinh(100 * logits), -np.exp(-100 * logits)):
        assert mean_average_precision(scores, labels[:4], labels) == pytest.approx(expected)


@pytest.mark.parametrize("filler", ["-1e30", "-inf"])
def test_a_filler_in_a_score_of_ones_own_changes_no_figure_and_no_hit(filler, tmp_path):
    rng = np.random.default_rng(0)
    image = unit(rng.normal(size=(60, 6)))
    text = unit(image + 0.3 * rng.normal(size=image.shape))
    data = imported(tmp_path, image=image, text=text, labels=np.arange(60) % 3)
    expected = dxm.run(data, tmp_path / "mild", TopFive())
    found = dxm.run(data, tmp_path / "huge", TopFive(filler=filler))
    assert found.scores == expected.scores
    mild, huge = (
        dxm.search(tmp_path / run, source="image", rows=0, top=5, method=TopFive).results[0]["hits"]
        for run in ("mild", "huge")
    )
    assert huge == mild


def test_one_huge_item_does_not_flatten_a_search():
    rng = np.random.default_rng(0)
    queries, items = rng.normal(size=(5, 6)), rng.normal(size=(50, 6))
    items[7] *= 1e20
    model = Products().fit({"image": queries, "text": queries})
    rows, scores = model.search(queries, items, "image", "text", top=4)
    exact = queries @ items.T
    np.testing.assert_array_equal(rows, (-exact).argsort()[:, :4])
    np.testing.assert_allclose(scores, np.take_along_axis(exact, rows, 1), rtol=1e-9)


def test_pairs_are_not_guessed():
    owners = np.repeat(np.arange(40), 5)
    scores = np.equal.outer(np.arange(40), owners).astype(float)
    for matrix in (scores, scores.T):
        for name in ("pair_recall@1", "median_rank", "mrr"):
            with pytest.raises(dxm.InputError, match="query_groups and gallery_groups"):
                evaluate(matrix, metrics=[name])
        with pytest.raises(dxm.InputError, match="query_groups"):
            percentage(matrix)
    with pytest.raises(dxm.InputError, match="go together"):
        evaluate(np.eye(4), [0, 0, 1, 1], metrics=["mrr"])
    groups = {"query_groups": np.arange(40), "gallery_groups": owners}
    assert evaluate(scores, metrics=["pair_recall@1"], **groups) == {"pair_recall@1": 1.0}


def test_groups_are_equal_only_if_their_values_are():
    def mrr(queries, items):
        groups = {"query_groups": queries, "gallery_groups": items}
        return evaluate([[1, 2], [2, 1]], metrics=["mrr"], **groups)["mrr"]

    ids = [2**62, 2**62 + 1]
    assert mrr(np.array(ids, np.uint64), np.array(ids, np.int64)) == 0.5
    assert mrr([1, 2], [2.0, 1.0]) == mrr([1, 2], ["2", "1"]) == 1
    for missing in (np.nan, None):
        with pytest.raises(dxm.InputError, match="None or NaN"):
            mrr([missing] * 2, [missing] * 2)


def test_no_value_is_taken_from_under_a_mask(tmp_path):
    data = imported(tmp_path, image=np.vander(range(8), 3), text=np.vander(range(8), 4))
    scores = np.ma.masked_equal(np.diag([9, 1, 1, -np.inf]), 9)
    given = {"source": "image", "target": "text", "output": tmp_path / "run"}
    for call in (
        lambda: evaluate(scores, metrics=["mrr"]),
        lambda: dxm.evaluate(data, scores=scores, **given),
        lambda: dxm.CCA().fit({"image": scores[:3, :3], "text": np.eye(3)}),
    ):
        with pytest.raises(dxm.InputError, match="has masked values"):
            call()


def test_metrics_may_be_named_in_an_array(toy_run):
    names = np.array(["mrr", "ndcg@2"])
    assert list(dxm.evaluate(toy_run, metrics=names).scores["image->text"]) == ["mrr", "ndcg@2"]
    assert {one["metric"] for one in dxm.compare([toy_run], metrics=names).scores} == set(names)


def test_without_labels_runs_are_ranked_by_recall_at_one(tmp_path):
    """The sharp system fails outright on a tenth. The blurred one is never far off, nor right."""
    rng = np.random.default_rng(0)
    data = imported(tmp_path, image=rng.normal(size=(200, 4)), text=rng.normal(size=(200, 4)))
    sharp = rng.random((100, 100)) + np.diag(np.where(np.arange(100) < 90, 1, -1))
    blurred = rng.random((100, 100)) + np.eye(100) + 2 * np.roll(np.eye(100), 1, axis=1)
    for name, scores in {"sharp": sharp, "blurred": blurred}.items():
        run = dxm.evaluate(
            data, scores=scores, source="image", target="text", output=tmp_path / name
        )
    recalls = [run.scores["image->text"][f"pair_recall@{k}"] for k in (1, 5, 10)]
    assert recalls == [0, 1, 1]
    compared = dxm.compare([tmp_path / "sharp", tmp_path / "blurred"])
    assert {score["metric"] for score in compared.scores} == {"pair_recall@1"}
    assert compared.tests[0]["difference"] == pytest.approx(0.9)
    tuned = dxm.tune(data, tmp_path / "tuning", "cca", grid={"ridge": [1.0]}, folds=2)
    assert tuned.metric == "pair_mrr"
