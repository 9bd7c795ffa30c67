"""A gallery that is read in tiles gets the figures of one that is held, however it is cut."""

from dataclasses import replace

import dask
import numpy as np
import pytest
from helpers import toy
from test_fair_metrics import Products, by_scikit_learn

import dxm
from dxm._estimator import gallery
from dxm._evaluation import local_rankings, ranking, streamed_gallery
from dxm._evaluation.given_scores import rankings_again
from dxm._evaluation.local_rankings import LocalRankings
from dxm._metrics import evaluator
from dxm._store.manifests import RunManifest
from dxm._store.store import open_store

pytestmark = [pytest.mark.filterwarnings("ignore:.*taken to lack text"), pytest.mark.undrawn]

METRICS = ["mrr", "ndcg@20", "map@500"]


class Rounded(dxm.Method):
    """Its scores tie all the time."""

    def fit(self, features, labels=None):
        return self

    def transform(self, rows, modality, target=None):
        return np.rint(rows[:, :4])


class AboutTheMean(Rounded):
    sizes = None

    def make_scorer(self, gallery, source, target):
        self.sizes.add(len(gallery))
        return lambda queries: -np.abs(queries @ (gallery - gallery.mean(axis=0)).T)


def imported(folder, kind):
    """Several labels a row or none, and rows without a text."""
    rng, arrays = np.random.default_rng(0), {}
    sizes = {"tr": 60, "te": 150} if kind == "groups" else {"tr": 60, "te": 20, "db": 330}
    for seed, (split, n_rows) in enumerate(sizes.items()):
        features, _ = toy(n_rows, seed)
        if kind == "groups":
            features["image"] = features["image"][np.arange(n_rows) // 3]
            arrays[f"group_{split}"] = 1000 * seed + np.arange(n_rows) // 3
        if split != "tr":
            features["text"][16 : 48 if n_rows > 20 else 18] = np.nan
        arrays |= {f"I_{split}": features["image"], f"T_{split}": features["text"]}
        arrays[f"L_{split}"] = (rng.random((n_rows, 4)) < 0.3).astype(int)
    np.savez(folder / "source.npz", **arrays)
    return dxm.import_dataset(folder / "source.npz", folder / "data")


def tables(run):
    return [table.read() for table in open_store(run, RunManifest).manifest.per_query.values()]


def examples(run):
    details = open_store(run, RunManifest).manifest.details.load()
    return [direction["examples"] for direction in details.values()]


@pytest.fixture
def long_rankings(monkeypatch):
    monkeypatch.setattr(evaluator, "LONG_RANKING", 1)
    monkeypatch.setattr(ranking, "LONG_RANKING", 1)


def read_in_small_pieces(monkeypatch, n_parts):
    monkeypatch.setattr(gallery, "SMALL_GALLERY", 0)
    monkeypatch.setattr(ranking.Ranking, "_load", lambda self: pytest.fail("it holds the gallery"))
    monkeypatch.setattr(streamed_gallery, "BLOCK_ROWS", 32)
    monkeypatch.setattr(streamed_gallery, "BATCH_RELEVANT", 1500)
    monkeypatch.setattr(streamed_gallery, "count_workers", lambda: n_parts)


@pytest.mark.usefixtures("long_rankings")
@pytest.mark.parametrize(
    ("kind", "method", "n_parts"), [("groups", Rounded(), 4), ("gallery", "cca", 1)]
)
def test_figures_are_those_of_a_held_gallery(kind, method, n_parts, tmp_path, monkeypatch):
    data = imported(tmp_path, kind)
    held = dxm.run(data, tmp_path / "held", method, metrics=METRICS)
    assert (held.protocol.get("groups") == 50) == (kind == "groups")
    read_in_small_pieces(monkeypatch, n_parts)
    monkeypatch.setattr(ranking.Ranking, "splits_by_gallery", lambda self: n_parts > 1)
    read = dxm.run(data, tmp_path / "read", method, metrics=METRICS, block_rows=16)
    assert read.scores == held.scores
    np.testing.assert_array_equal(tables(tmp_path / "read"), tables(tmp_path / "held"))
    assert examples(tmp_path / "read") == examples(tmp_path / "held")
    again = dxm.run(data, tmp_path / "read", method, metrics=METRICS)
    assert again.blocks == {"computed": 0, "reused": read.blocks["computed"]}


@pytest.fixture
def temporary(tmp_path):
    """The folder in which a task keeps the vectors that don't fit in memory."""
    folder = tmp_path / "temporary"
    folder.mkdir()
    with dask.config.set({"temporary-directory": str(folder)}):
        yield folder


@pytest.fixture
def stored_vectors(monkeypatch):
    """The shapes of the arrays that cells and folds write."""
    shapes, allocate = [], LocalRankings._allocate

    def recording(self, shape, step):
        vectors = allocate(self, shape, step)
        if not isinstance(vectors, np.ndarray):
            shapes.append(shape)
        return vectors

    monkeypatch.setattr(LocalRankings, "_allocate", recording)
    return shapes


def stream_within_tasks(monkeypatch):
    read_in_small_pieces(monkeypatch, 1)
    monkeypatch.setattr(local_rankings, "largest_block", lambda width: 16)


@pytest.mark.usefixtures("long_rankings")
@pytest.mark.parametrize(("kind", "method"), [("groups", Rounded()), ("gallery", "cca")])
def test_a_benchmark_streams_to_the_scores_of_a_run(
    kind, method, tmp_path, monkeypatch, temporary, stored_vectors
):
    data = imported(tmp_path, kind)
    run = dxm.run(data, tmp_path / "run", method)
    held = dxm.benchmark(data, tmp_path / "held", {"it": method})
    assert not stored_vectors
    stream_within_tasks(monkeypatch)
    streamed = dxm.benchmark(data, tmp_path / "streamed", {"it": method})
    assert len(stored_vectors) >= 2
    assert not list(temporary.iterdir())
    assert (streamed.methods, streamed.intervals) == (held.methods, held.intervals)
    assert (streamed.notes, streamed.failures) == (held.notes, [])
    for direction, scores in run.scores.items():
        spreads = streamed.methods["it"][direction]
        assert {metric: spread["mean"] for metric, spread in spreads.items()} == scores


@pytest.mark.usefixtures("long_rankings")
@pytest.mark.parametrize("metric", ["map", "pair_mrr"])
def test_a_tuning_streams_to_the_same_trials(metric, tmp_path, monkeypatch, stored_vectors):
    data = imported(tmp_path, "groups").resplit(test_size=0.1)
    options = {"grid": {"ridge": [0.1, 1.0]}, "folds": 2, "metric": metric}
    held = dxm.tune(data, tmp_path / "held", "cca", **options)
    assert not stored_vectors
    stream_within_tasks(monkeypatch)
    assert dxm.tune(data, tmp_path / "streamed", "cca", **options).trials == held.trials
    assert len(stored_vectors) == 8  # settings × folds × modalities


@pytest.mark.usefixtures("long_rankings")
def test_workers_share_out_the_gallery(tmp_path, monkeypatch, two_workers):
    dxm.run(imported(tmp_path, "gallery"), tmp_path / "run", "cca", block_rows=32)
    monkeypatch.setattr(gallery, "SMALL_GALLERY", 0)
    store = open_store(tmp_path / "run", RunManifest)
    metrics = [evaluator.Metric.parse(name) for name in store.manifest.metrics]
    with dxm.Cluster(scheduler=two_workers):
        planned = rankings_again(store, metrics, None)
        directions = [replace(one, cuts=ranking.CHEAP_CUTS) for one in planned]
        assert directions[0].splits_by_gallery()
        assert directions[0]._streamed._parts(most=9) == [(0, 192), (192, 330)]
        found = [direction.evaluate_all() for direction in directions]
    np.testing.assert_array_equal(found, tables(tmp_path / "run"))


@pytest.mark.usefixtures("long_rankings")
def test_a_score_of_ones_own_sees_the_whole_gallery(tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "SMALL_GALLERY", 0)
    monkeypatch.setattr(AboutTheMean, "sizes", set())
    dxm.run(imported(tmp_path, "gallery"), tmp_path / "run", AboutTheMean(), block_rows=64)
    assert {330, 298} <= AboutTheMean.sizes
    assert 64 not in AboutTheMean.sizes


def test_the_memory_asked_for_stops_growing_with_the_gallery():
    sizes = [ranking.ranking_memory(n_items, 128, False) for n_items in (10**6, 10**9)]
    assert sizes[0] == sizes[1] < 600e6


@pytest.mark.usefixtures("long_rankings")
def test_one_huge_item_flattens_no_ranking_of_a_gallery_that_is_read(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    arrays = {f"L_{s}": np.arange(n) % 3 for s, n in {"tr": 12, "te": 6, "db": 90}.items()}
    for name, labels in list(arrays.items()):
        for modality in "IT":
            arrays[modality + name[1:]] = np.eye(3)[labels] + rng.normal(size=(len(labels), 3))
    arrays["T_db"][40] *= 1e20
    np.savez(tmp_path / "source.npz", **arrays)
    data = dxm.import_dataset(tmp_path / "source.npz", tmp_path / "data")
    read_in_small_pieces(monkeypatch, 1)
    found = dxm.run(data, tmp_path / "run", Products()).scores["image->text"]["map"]
    scores = arrays["I_te"] @ arrays["T_db"].T
    assert found == pytest.approx(by_scikit_learn(scores, arrays["L_te"], arrays["L_db"]))
