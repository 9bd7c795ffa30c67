"""What a benchmark hands a method under each protocol, and what it tests."""

import runpy
import shlex
from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT, command_json, refusal, shared, toy
from scipy import stats
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit, StratifiedShuffleSplit

import dxm
from dxm._evaluation.comparing import corrected
from dxm._evaluation.study import summary

pytestmark = [pytest.mark.filterwarnings("ignore::dxm.DxmWarning"), pytest.mark.undrawn]
FORWARD = "image->text"
ROWS, CLASSES = 120, 6
#: What each fit of a Recorder was handed, and the texts that it then encoded.
FITS = []


class Recorder(dxm.Method):
    """A text's first feature is its row's number, and an image's that of its group."""

    def __init__(self, *, random_state=0):
        self.random_state = random_state

    def fit(self, features, labels=None):
        images, texts = (features[m][:, 0].astype(int) for m in ("image", "text"))
        seen = {"images": images, "rows": texts, "labels": np.asarray(labels)}
        FITS.append(SimpleNamespace(**seen, seed=self.random_state, queries=set(), items=set()))
        self.fitted_ = True
        return self

    def transform(self, rows, modality, target=None):
        if modality == "text":
            (FITS[-1].queries if target else FITS[-1].items).update(rows[:, 0].astype(int).tolist())
        return rows[:, 1:5]


@pytest.fixture(autouse=True)
def no_fits_yet():
    FITS.clear()


def numbered_data(folder, captions, labels=None):
    features, _ = toy(ROWS)
    owners = np.arange(ROWS) // captions
    arrays = {
        "image": np.column_stack([owners, features["image"][owners]]),
        "text": np.column_stack([np.arange(ROWS), features["text"]]),
        "labels": (owners % CLASSES).astype(str) if labels is None else labels,
    }
    np.savez(folder / "all.npz", **arrays, **({"group": owners} if captions > 1 else {}))
    data = dxm.import_dataset(folder / "all.npz", folder / "data")
    return SimpleNamespace(data=data, owners=owners, labels=arrays["labels"], captions=captions)


@pytest.fixture(scope="module", params=[1, 2], ids=["rows", "groups"])
def known(request, tmp_path_factory):
    return numbered_data(tmp_path_factory.mktemp("numbered"), request.param)


def assert_whole_and_apart(known):
    for fit in FITS:
        for rows in (fit.rows, list(fit.queries), list(fit.items)):
            assert len(rows) == known.captions * len(set(known.owners[rows]))
        assert not fit.queries & set(fit.rows)


@pytest.mark.parametrize("train", [None, 40])
def test_queries_search_all_other_rows_of_which_some_are_trained_on(known, train, tmp_path):
    result = dxm.benchmark(known.data, tmp_path, Recorder, queries=20, train=train, repeats=2)
    assert_whole_and_apart(known)
    for number, fit in enumerate(FITS):
        assert (len(fit.queries), len(fit.rows), fit.seed) == (20, train or 100, number)
        assert set(fit.rows) <= fit.items == set(range(ROWS)) - fit.queries
        assert list(fit.labels) == list(known.labels[fit.rows])
        again = known.data.resplit(seed=number, queries=20, train=train)
        assert list(again["train"].features["text"][:, 0]) == list(fit.rows)
    assert FITS[0].queries != FITS[1].queries
    assert result.protocol["gallery"] == "gallery"


def test_unseen_classes_are_all_that_is_tested_and_change_with_the_repeat(known, tmp_path):
    result = dxm.benchmark(known.data, tmp_path, Recorder, unseen_classes=2, repeats=3)
    assert_whole_and_apart(known)
    for fit, unseen in zip(FITS, result.protocol["unseen_classes"], strict=True):
        assert len(unseen) == 2
        assert fit.queries == fit.items == set(np.flatnonzero(np.isin(known.labels, unseen)))
        assert set(fit.rows) == set(range(ROWS)) - fit.queries
    assert len({frozenset(fit.queries) for fit in FITS}) > 1


def test_with_several_labels_only_the_unseen_ones_make_an_item_relevant(tmp_path):
    marks = np.eye(CLASSES, dtype=int)[np.arange(ROWS) % CLASSES]
    marks[::2, 0] = marks[::5, 1] = 1
    known = numbered_data(tmp_path, 1, marks)
    result = dxm.benchmark(known.data, tmp_path / "study", Recorder, unseen_classes=3, seed=4)
    [fit], unseen = FITS, list(map(int, result.protocol["unseen_classes"][0]))
    tested = np.flatnonzero(marks[:, unseen].any(axis=1))
    assert fit.queries == set(tested)
    assert not marks[fit.rows][:, unseen].any()
    image, text = (rows[tested, :4] for rows in toy(ROWS)[0].values())
    expected, flattered = (
        dxm.metrics.mean_average_precision(image @ text.T, labels, labels)
        for labels in (marks[tested][:, unseen], marks[tested])
    )
    assert result.methods["test_protocols:Recorder"][FORWARD]["map"]["mean"] == pytest.approx(
        expected
    )
    assert flattered > expected + 0.01


@pytest.mark.parametrize("options", [{}, {"queries": 20, "label_noise": 0.2}])
def test_a_fixed_split_varies_only_the_seed(known, options, tmp_path):
    result = dxm.benchmark(known.data, tmp_path, Recorder, repeats=2, fixed_split=True, **options)
    first, second = FITS
    assert (first.seed, second.seed) == (0, 1)
    assert (list(first.rows), list(first.labels)) == (list(second.rows), list(second.labels))
    assert first.queries == second.queries
    if not options:
        assert list(first.rows) == list(known.data["train"].features["text"][:, 0])
    assert "over 2 seeds" in str(result)


def test_noise_touches_only_what_is_learned_from(known, tmp_path):
    """A Recorder learns nothing, so its figures change only if a query or an item does."""
    options = {"queries": 20, "train": 60, "repeats": 2}
    clean = dxm.benchmark(known.data, tmp_path / "clean", Recorder, **options)
    sound = list(FITS)
    FITS.clear()
    methods = {"test_protocols:Recorder": Recorder, "other": Recorder(random_state=9)}
    noisy = dxm.benchmark(
        known.data, tmp_path / "noisy", methods, label_noise=0.3, pair_noise=0.5, **options
    )
    assert noisy.methods["other"] == clean.methods["test_protocols:Recorder"]
    for before, fit, rival in zip(sound, FITS[::2], FITS[1::2], strict=True):
        assert (list(fit.rows), list(fit.labels)) == (list(rival.rows), list(rival.labels))
        assert (list(fit.images), sorted(fit.rows)) == (list(before.images), sorted(before.rows))
        assert np.count_nonzero(known.owners[fit.rows] != fit.images) == 30
        assert np.count_nonzero(fit.labels != before.labels) == 18
        assert len(set(zip(fit.images, fit.labels, strict=True))) == len(set(fit.images))
    again = command_json(*shlex.split(noisy.command)[1:], "--workers", 0)
    assert again["blocks"] == {"computed": 0, "reused": 4}
    with pytest.raises(dxm.InputError, match="--overwrite"):
        dxm.benchmark(known.data, tmp_path / "noisy", methods, label_noise=0.3, **options)


def test_a_wrong_label_is_never_an_unseen_class_and_replaces_one_of_several(tmp_path):
    marks = np.eye(CLASSES, dtype=int)[np.arange(ROWS) % CLASSES]
    marks |= np.roll(marks, 1, axis=1)
    known = numbered_data(tmp_path, 1, marks)
    result = dxm.benchmark(
        known.data, tmp_path / "out", Recorder, unseen_classes=1, label_noise=0.5
    )
    [fit], [[unseen]] = FITS, result.protocol["unseen_classes"]
    assert not fit.labels[:, int(unseen)].any()
    assert list(np.bincount((fit.labels != marks[fit.rows]).sum(axis=1))) == [40, 0, 40]


@pytest.mark.parametrize(
    "cv",
    [GroupKFold(3), KFold(3, shuffle=True), 3, PredefinedSplit(np.arange(ROWS) // 41)],
    ids=str,
)
def test_any_splitter_keeps_groups_whole(known, cv, tmp_path):
    result = dxm.benchmark(known.data, tmp_path, Recorder, cv=cv)
    assert_whole_and_apart(known)
    assert result.repeats == 3
    assert all(set(fit.rows) | fit.queries == set(range(ROWS)) for fit in FITS)
    assert set.union(*(fit.queries for fit in FITS)) == set(range(ROWS))
    assert dxm.benchmark(known.data, tmp_path, Recorder, cv=cv).blocks["reused"] == 3


def test_a_splitters_folds_are_its_own(tmp_path):
    known = numbered_data(tmp_path, 1)
    rows = np.concatenate([split.features["text"][:, 0] for split in known.data.values()]).astype(
        int
    )
    cv = StratifiedShuffleSplit(2, test_size=12, train_size=30, random_state=5)
    dxm.benchmark(known.data, tmp_path / "study", Recorder, cv=cv)
    for fit, (train, test) in zip(FITS, cv.split(rows, known.labels[rows]), strict=True):
        assert (set(fit.rows), fit.queries) == (set(rows[train]), set(rows[test]))


def test_a_sweep_has_a_row_for_each_value_and_a_baseline_only_its_own_tests(toy_store, tmp_path):
    methods = ["ours=cca ridge=0.1,10 power=0,2", "pls"]
    result = dxm.benchmark(toy_store, tmp_path, methods, repeats=3, baseline="pls", spread="ci")
    alone = dxm.benchmark(toy_store, tmp_path, "cca power=2 ridge=10", repeats=3)
    assert alone.blocks["computed"] == 0
    assert result.methods["ours ridge=10 power=2"] == alone.methods["cca power=2 ridge=10"]
    frame = result.to_frame().drop_duplicates("method")
    assert frame[["ridge", "power"]].values[:4].tolist() == [[0.1, 0], [0.1, 2], [10, 0], [10, 2]]
    assert str(result).split()[:3] == ["method", "ridge", "power"]

    assert [test["first"] for test in result.tests] == ["pls"] * 4 * 3
    least = min(result.tests, key=lambda test: test["p"])
    assert least["p_corrected"] == pytest.approx(min(12 * least["p"], 1))
    spread = result.averages["pls"]["map"]
    overlap = result.protocol["test_rows"] / result.protocol["train_rows"]
    margin = stats.t.ppf(0.975, 2) * spread["std"] * np.sqrt(1 / 3 + overlap)
    assert f"{spread['mean']:.4f} ± {margin:.4f}" in str(result)
    again = command_json(*shlex.split(result.command)[1:], "--workers", 0)
    assert (again["tests"], again["sweeps"]) == (result.tests, result.sweeps)


@pytest.mark.parametrize("overlap", [0.0, 1 / 3], ids=["fixed split", "drawn splits"])
def test_two_copies_of_a_seeded_method_seldom_differ(overlap):
    """Figures that differ by the seeds' luck alone. benchmarks/false_findings.py runs a method."""
    rng = np.random.default_rng(0)
    n_found = 0
    for _ in range(400):
        methods = {
            name: {d: {"map": {"values": rng.normal(size=5)}} for d in (FORWARD, "text->image")}
            for name in "ab"
        }
        tests = summary.tests_over_splits(methods, ["map"], overlap, "a")
        tests = corrected(tests, [(test["direction"], "map") for test in tests])
        n_found += any(test["p_corrected"] < 0.05 for test in tests)
    assert n_found <= 0.06 * 400


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--queries 270", "leaves no gallery"),
        ("--queries 20 --train 251", "more than the 250 rows"),
        ("--train 20", "Give both"),
        ("--queries 20 --unseen-classes 1", "Choose one"),
        ("--unseen-classes 3", "There are 3"),
        ("--label-noise 1.5", "from 0 to 1"),
        ("--pair-noise 0.01", "too few groups"),
        ("--method cca --baseline pls", "one row of the table: 'cca'"),
        ("--method 'cca ridge=1,2' --baseline cca", "'cca ridge=1', 'cca ridge=2'"),
        ("--method 'cca ridge=1,'", "lacks a value"),
        ("--spread std", "several splits"),
    ],
)
def test_a_protocol_that_cannot_be_followed_is_refused(arguments, message, toy_store, tmp_path):
    assert message in refusal(
        "benchmark", toy_store, "-o", tmp_path / "out", *shlex.split(arguments)
    )
    assert not (tmp_path / "out").exists()


def hamming_map(queries, items, relevant):
    """The mean over all orders of the items at one distance, by McSherry and Najork's sum."""
    distances = (queries.shape[1] - queries @ items.T).astype(int) // 2
    precisions = []
    for of_items, is_relevant in zip(distances, relevant, strict=True):
        sizes, hits = np.bincount(of_items), np.bincount(of_items, is_relevant)
        tie, rank = np.sort(of_items), np.arange(1, len(items) + 1)
        earlier = rank - 1 - (np.cumsum(sizes) - sizes)[tie]
        found = (np.cumsum(hits) - hits)[tie] + 1
        found += earlier * ((hits - 1) / np.maximum(sizes - 1, 1))[tie]
        precisions.append((hits[tie] / sizes[tie] * found / rank).sum() / max(hits.sum(), 1))
    return np.mean(precisions)


def test_the_hashing_table_on_corel5k_is_that_of_plain_numpy(tmp_path, monkeypatch):
    source = shared("corel5k")
    data = dxm.import_dataset(source, tmp_path / "data", mapping={"text": source / "Corel5k.xml"})
    monkeypatch.syspath_prepend(ROOT / "examples")
    protocol = ["--queries", 500, "--train", 2500, "--repeats", 2, "--workers", 0]
    method = ["--method", "hashing:Hash bits=16,32,64"]
    table = command_json("benchmark", tmp_path / "data", "-o", tmp_path / "out", *method, *protocol)

    hashing = runpy.run_path(ROOT / "examples" / "hashing.py")["Hash"]
    for seed in range(2):
        splits = data.resplit(seed=seed, queries=500, train=2500)
        assert list(map(len, splits.values())) == [2500, 500, 4500]
        train, test, gallery = (
            {m: np.asarray(rows) for m, rows in split.features.items()} for split in splits.values()
        )
        relevant = splits["test"].labels.astype("f4") @ splits["gallery"].labels.T.astype("f4") > 0
        for bits in (16, 32, 64):
            model = hashing(bits=bits, random_state=seed).fit(train, splits["train"].labels)
            for a, b in permutations(train):
                codes = model.transform(test[a], a), model.transform(gallery[b], b)
                found = table["methods"][f"hashing:Hash bits={bits}"][f"{a}->{b}"]["map"]["values"]
                assert found[seed] == pytest.approx(hamming_map(*codes, relevant), abs=1e-9)
