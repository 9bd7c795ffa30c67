"""The kernels for long rankings agree with plain NumPy, and both with sums done the slow way."""

import math

import numpy as np
import pytest
from scipy import sparse

from dxm._data.groups import DistinctRows
from dxm._data.labels import Labels
from dxm._methods.pairs.mixing import Mix
from dxm._methods.pairs.space import PairSpace
from dxm._metrics import evaluator
from dxm._metrics.grid import COARSE, FINE
from dxm._metrics.names import Metric
from dxm._solvers.jit import PROCESSOR
from dxm._solvers.ranking import buffer_pool, panels, sorting
from dxm._srsm.algorithm import DISTANCES

NAMES = (
    "map map@1 map@50 map11 precision@10 recall@100 mrr ndcg@30 "
    "percentage@0.2 pair_recall@10 pair_mrr median_rank"
)
METRICS = [*map(Metric.parse, NAMES.split()), Metric("ndcg", 40, for_want_of_labels=True)]


def side(rng, n_rows, n_classes, share):
    marks = sparse.csr_array(rng.random((n_rows, n_classes)) < share)
    return DistinctRows.of(Labels(list(range(n_classes)), marks), rng.integers(200, size=n_rows))


@pytest.mark.parametrize("seed", range(24))
def test_kernels_and_numpy_give_the_same_figures(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    n_items, n_classes = rng.choice([1, 7, 300, 2001]), rng.choice([2, 70])
    share = rng.choice([0.01, 0.1, 0.6])
    queries, items = side(rng, 30, n_classes, 0.3), side(rng, n_items, n_classes, share)
    n_levels = np.geomspace(1, 1e6, 30).astype(int)[:, None]
    scores = rng.integers(n_levels, size=(30, n_items)) / 3 - 5
    scores[::4, 0] = -1e30
    beyond = [Metric(family, 5000) for family in ("map", "recall", "ndcg")]
    evaluate = evaluator.Evaluator(METRICS + beyond * (seed % 3 == 0), items)
    grid = (COARSE, FINE)[seed % 2]
    expected = evaluate(scores, grid, queries)
    monkeypatch.setattr(evaluator, "LONG_RANKING", 1)
    np.testing.assert_allclose(evaluate(scores, grid, queries), expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize("long_ranking", [1, math.inf])
@pytest.mark.parametrize(("start", "size"), [(0, 200), (60, 9), (99_000, 2), (10, 99_000)])
def test_a_tie_far_down_keeps_its_precision(start, size, long_ranking, monkeypatch):
    monkeypatch.setattr(evaluator, "LONG_RANKING", long_ranking)
    scores = np.repeat([[1.0, 0.0]], [start, size], axis=1)
    marks = np.arange(start + size)[:, None] >= start + size - 2
    items = DistinctRows.of(Labels([0], sparse.csr_array(marks)))
    [figures] = evaluator.Evaluator([Metric("map")], items)(scores, COARSE, items[-1:])
    precisions = [(1 + j / (size - 1)) / (start + j + 1) for j in range(size)]
    assert figures[0] == pytest.approx(math.fsum(precisions) / size, abs=1e-14)


@pytest.mark.skipif(not PROCESSOR.get("avx2"), reason="the quicksort needs AVX2")
@pytest.mark.parametrize("n_keys", [1, 256, 257, 20_003])
@pytest.mark.parametrize(
    ("dtype", "bits"), [(np.int32, 0), (np.int32, 5), (np.int32, 30), (np.int64, 62)]
)
def test_the_quicksort_agrees_with_numpy(dtype, bits, n_keys, monkeypatch):
    monkeypatch.setattr(sorting, "IS_ZEN_4", True)
    keys = np.random.default_rng(0).integers(-(2**bits), 2**bits, n_keys, dtype)
    expected = np.sort(keys)
    sorter = sorting.Sorter(n_keys, dtype)
    for order in (keys, expected, expected[::-1]):
        sorter.keys[:] = order
        np.testing.assert_array_equal(sorter.in_order(), expected)


@pytest.mark.parametrize("n_items", [32, 64, 101])
def test_the_sparse_product_gives_the_covariance(n_items, monkeypatch):
    monkeypatch.setattr(panels, "FEWEST_ITEMS", 32)
    rng = np.random.default_rng(0)
    items = rng.random((n_items, 11))
    queries = np.where(rng.random((9, 11)) < np.linspace(0, 1, 9)[:, None], rng.random(11), 0.01)
    expected = np.cov(queries, items, bias=True)[:9, 9:]
    score = DISTANCES["cc"](items)
    np.testing.assert_allclose(score(queries), expected, rtol=0, atol=1e-15)
    assert score(queries[:0]).shape == (0, n_items)


@pytest.mark.parametrize("power", [1, 3, 7])
@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize(("n_queries", "n_items"), [(0, 32), (6, 64), (13, 101)])
def test_a_long_gallery_mixes_like_whole_matrices(n_queries, n_items, distance, power, monkeypatch):
    rng = np.random.default_rng(0)
    classes, item_classes = rng.random((n_queries, 5)), rng.random((n_items, 5))
    points, item_points = rng.normal(size=(n_queries, 3)), rng.normal(size=(n_items, 3))
    by_class = DISTANCES[distance](item_classes)(classes)
    expected = 0.3 * by_class + 2 * (points @ item_points.T) ** power
    monkeypatch.setattr(panels, "FEWEST_ITEMS", 32)
    mix = Mix(0.5, PairSpace([]), power, {"a": {"b": [0.3, 2.0]}})
    score = mix.scorer(DISTANCES[distance], item_classes, item_points, "a", "b")
    np.testing.assert_allclose(score(classes, points), expected, rtol=1e-12, atol=1e-12)


def test_room_is_reused_only_when_no_part_of_it_is_held(monkeypatch):
    monkeypatch.setattr(buffer_pool, "FEWEST_NUMBERS", 1)
    memory = buffer_pool.BufferPool()
    row = memory.matrix(4, 5)[0]
    other = memory.matrix(4, 5)
    assert not np.shares_memory(row, other)
    row[:] = 7
    del row
    assert memory.matrix(1, 5).tolist() == [[7] * 5]
    assert memory.matrix(9, 5).shape == (9, 5)
