"""The scan of fixed-point copies, against the full ranking. All data here is synthetic."""

import numpy as np
import pytest
from helpers import toy, unit
from test_open_index import imported

import dxm
from dxm._estimator.gallery import InMemoryGallery
from dxm._estimator.terms import Term
from dxm._index import quantised_gallery, ranker
from dxm._index.conditions import Filter
from dxm._metrics.grid import COARSE, FINE
from dxm._solvers import pair_scores
from dxm._solvers.scan import shortlists
from dxm._srsm.algorithm import DISTANCES

pytestmark = pytest.mark.filterwarnings("ignore:There is no t", "ignore:.*looks like labels")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(quantised_gallery, "BLOCK_VALUES", 1 << 15)
    monkeypatch.setattr(quantised_gallery, "OWN_BLOCK_ITEMS", 100)
    monkeypatch.setattr(quantised_gallery, "NARROWED_ITEMS", 3500)
    monkeypatch.setattr(shortlists, "FEWEST_TOGETHER", 8)
    monkeypatch.setattr(shortlists, "TILES_FOR_A_THREAD", 1)


class InMemory:
    """Items without a store."""

    def __init__(self, rows):
        self.distinct_rows = np.arange(len(rows))
        self.vectors = rows.__getitem__

    def spans(self):
        return [(self, 0, len(self.distinct_rows))]

    def keep(self, key, make):
        return make()


def scanned_as_in_full(items, queries, terms, scorer, grid, rng):
    """Asserts that each answer is the full ranking's, and returns the share that the scan gave."""
    count = int(rng.choice([1, 10, 40]))
    queries = queries[rng.choice([0, -7]) :]  # together, or each by its nibbles
    places = np.flatnonzero(rng.random(len(items)) < rng.choice([0.05, 0.5, 1]))
    among = Filter(places, places, len(items))
    scan = quantised_gallery.Scanner(
        list(quantised_gallery.quantised_blocks(InMemory(items), terms, None)),
        terms,
        threads=int(rng.choice([1, 3])),
    )
    # BLAS gives equal rows unequal last bits. Both sides get the same bits here, so must be equal.
    scores = scorer(items)(queries)
    number_of = {query.tobytes(): number for number, query in enumerate(queries)}

    def looked_up(places):
        return lambda asked: scores[[number_of[one.tobytes()] for one in asked]][:, places]

    in_memory = InMemoryGallery(looked_up(np.arange(len(items))), len(items), grid, places)
    full = in_memory.top(queries, count)
    found = scan.top(queries, count, among, quantised_gallery.Exact(looked_up, grid))
    # A narrow filter on a large gallery rounds its scores to the coarsest grid that there may be.
    is_narrow = len(items) >= max(
        quantised_gallery.NARROWED_ITEMS, quantised_gallery.NARROW_SHARE * len(places)
    )
    allowed = 1e-7 * max(abs(scores).max(), abs(items).max() * abs(queries).max(), 1) * is_narrow
    for hits, rows, best in zip(found, *full, strict=True):
        if hits is not None:
            np.testing.assert_array_equal(hits[0], rows)
            np.testing.assert_array_equal(np.diff(hits[1]) == 0, np.diff(best) == 0)
            assert abs(hits[1] - best).max() <= allowed
    return np.mean([hits is not None for hits in found])


def awkward_rows(rng, n_rows, width):
    rows = rng.normal(size=(n_rows, width))
    kind = rng.integers(6)
    if kind == 0:  # many exact ties
        rows = np.rint(rows)
    elif kind == 1:  # rows and columns of very different sizes
        rows *= np.exp(2 * rng.normal(size=width)) * np.exp(rng.normal(size=(n_rows, 1)))
    elif kind == 2:  # far from the origin, with a constant column
        rows += 30
        rows[:, 0] = 1
    elif kind == 3:  # sparse, with empty rows
        rows *= rng.random(rows.shape) < 2 / width
    elif kind == 4:  # sorted, so that every item overtakes those before it
        rows[:, 0] = np.linspace(-50, 50, n_rows)
    copies = rng.integers(n_rows, size=(2, n_rows // 3))
    rows[copies[0]] = rows[copies[1]] * (1 + rng.choice([0, 1e-10, 1e-5], (n_rows // 3, 1)))
    return rows


@pytest.mark.parametrize("distance", DISTANCES)
def test_a_scan_equals_the_full_ranking(distance):
    shares = []
    for seed in range(25):
        rng = np.random.default_rng([seed, *distance.encode()])
        n_items, width = rng.integers(2000, 5000), rng.choice([2, 7, 32, 33, 64, 131])
        items = awkward_rows(rng, n_items, width) * rng.choice([1, 1, 1e-6, 1e5])
        queries = np.vstack([items[:4], awkward_rows(rng, 9, width), np.zeros(width)])
        if distance == "kl":
            items, queries = abs(items), abs(queries)
        term, grid = DISTANCES[distance], (COARSE, FINE)[seed % 2]
        shares.append(scanned_as_in_full(items, queries, [term], term, grid, rng))
    assert np.mean(shares) > 0.6


@pytest.mark.parametrize("power", [1, 3, 7])
def test_a_scan_bounds_a_class_part_plus_a_power(power):
    shares = []
    for seed in range(15):
        rng = np.random.default_rng([seed, power])
        n_classes, width = rng.choice([3, 40]), rng.choice([6, 50])
        rows = np.hstack(
            [rng.dirichlet(np.full(n_classes, 0.1), 3600), unit(awkward_rows(rng, 3600, width))]
        )
        terms = [
            Term(factor=rng.uniform(0, 5)).on_columns(slice(n_classes)),
            Term(factor=rng.uniform(0, 50), power=power).on_columns(slice(n_classes, None)),
        ]

        def scorer(items, terms=terms):
            return lambda queries: sum(term(items)(queries) for term in terms)

        shares.append(scanned_as_in_full(rows[7:], rows[:14], terms, scorer, COARSE, rng))
    assert np.mean(shares) > 0.8


def test_numbers_beyond_the_scans_range_go_to_the_full_ranking():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2000, 40))
    assert scanned_as_in_full(rows * 1e20, rows[:3] * 1e20, [Term()], Term(), FINE, rng) == 0
    scanned_as_in_full(rows * 1e-30, rows[:3] * 1e-30, [Term()], Term(), FINE, rng)
    assert scanned_as_in_full(rows * 1e12, rows[:3] * 1e-12, [Term()], Term(), FINE, rng) == 1


@pytest.mark.parametrize("power", [1, 3, 7])
@pytest.mark.parametrize("few", [0, 1 << 18], ids=["kernel", "numpy"])
def test_scores_are_mixed_alike_for_a_search_and_in_bulk(monkeypatch, few, power):
    monkeypatch.setattr(pair_scores, "FEW_SCORES", few)
    rng = np.random.default_rng(0)
    queries, items = unit(rng.normal(size=(3, 5))), unit(rng.normal(size=(2100, 5)))
    scores = rng.random((3, 2100))
    expected = 0.3 * scores + (queries @ items.T) ** power
    found = np.empty_like(scores)
    pair_scores.mix_into(found, 0, 0.3, scores, queries @ items.T, power)
    np.testing.assert_allclose(found, expected, atol=1e-14)


METHODS = [
    dxm.KernelSRSM(rank=16, neighbours=8, pair_weight=0.5),
    dxm.SM(distance="l1"),
    dxm.CCA(),
    dxm.MDCR(distance="l2"),
]


@pytest.mark.parametrize("method", METHODS, ids=lambda method: type(method).__name__)
@pytest.mark.parametrize(("source", "target"), [("image", "text"), ("text", "image")])
def test_a_methods_terms_add_up_to_its_score(method, source, target):
    features, labels = toy(60)
    model = method if hasattr(method, "modalities_") else method.fit(features, labels)
    queries = model.transform(features[source], source, target)
    items = model.transform(features[target], target)
    total = sum(term(items)(queries) for term in model.score_terms(source, target).values())
    expected = model.similarity(features[source], features[target], source, target)
    np.testing.assert_allclose(total, expected, atol=1e-7)


def test_an_index_that_changes_is_scanned_as_it_is_ranked(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    images, texts = np.rint(3 * rng.normal(size=(2, 150, 40)))

    def batch(name, rows):
        columns = {"id": [f"{name}{n}" for n in range(len(rows))], "group": rows, "year": rows % 7}
        chosen = rng.integers(150, size=len(rows))
        return imported(tmp_path / name, image=images[rows], text=texts[chosen], **columns)

    store, first = tmp_path / "index", batch("a", rng.integers(150, size=240))
    dxm.fit(first, tmp_path / "model", "cosine")
    writes = [
        lambda: dxm.index(tmp_path / "model", first, store),
        lambda: dxm.index(store, batch("b", rng.integers(150, size=40)), store, append=True),
        lambda: dxm.remove(store, where="year=3"),
    ]
    monkeypatch.setattr(ranker, "SCANNED_WORK", 0)
    monkeypatch.setattr(ranker, "ITEMS_FOR_A_HIT", 1)
    index = None
    for write in writes:
        write()
        index = index or dxm.open_index(store)
        for target, where in (("image", None), ("image", "year>4"), ("text", "year!=2")):
            search = {"source": "text", "target": target, "rows": range(7), "where": where}
            assert index.search(**search).results == dxm.search(store, **search).results
            assert index._snapshot().ranker("text", target)._scanner is not None
    index.close()
