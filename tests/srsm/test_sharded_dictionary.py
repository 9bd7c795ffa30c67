"""Dictionaries that are built a shard a task, and streamed by workers too small to hold them."""

import numpy as np
import pytest
from helpers import chunks, unit
from scipy import io, sparse

import dxm
from dxm._data.labels import Labels
from dxm._estimator.training_set import TrainingSet
from dxm._solvers.lasso import streaming
from dxm._srsm import dictionary

pytestmark = pytest.mark.undrawn

PARAMS = {"srsm": {}, "ksrsm": {"rank": 32, "neighbours": 16, "pair_weight": 0}}
N_TRAIN = 2300


def synthetic(n_rows):
    """Dense images and sparse tags. Rows 1,100 to 1,199 repeat the first hundred."""
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=n_rows)
    image = rng.normal(size=(3, 40))[labels] + 2 * rng.normal(size=(n_rows, 40))
    text = (rng.random((n_rows, 90)) < 0.03) | np.eye(90, dtype=bool)[labels]
    image[1100:1200], text[1100:1200] = image[:100], text[:100]
    return {"image": image, "text": sparse.csr_array(text * 1.0)}, labels


def search(index, images):
    return dxm.search(index, queries=images, source="image", explain=True).results


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    features, labels = synthetic(N_TRAIN + 40)
    arrays = {"I": features["image"], "T": features["text"], "L": labels[:, None] + 1}
    train = {f"{name}_tr": rows[:N_TRAIN] for name, rows in arrays.items()}
    test = {f"{name}_te": rows[N_TRAIN:] for name, rows in arrays.items()}
    io.savemat(folder / "data.mat", train | test)
    return dxm.import_dataset(folder / "data.mat", folder / "data.zarr")


@pytest.fixture
def short_of_memory(monkeypatch):
    """Returns the dictionaries that were streamed."""
    streamed = []

    class Noted(streaming.StreamedDictionary):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            streamed.append(self)

    def begin():
        monkeypatch.setattr(streaming, "StreamedDictionary", Noted)
        monkeypatch.setattr(streaming, "streaming_memory", lambda *size: 0)
        monkeypatch.setattr(dictionary, "fits_here", lambda needed: False)
        return streamed

    return begin


@pytest.mark.parametrize("method", PARAMS)
def test_a_streamed_dictionary_gives_the_same_run(
    method, data, tmp_path, monkeypatch, short_of_memory
):
    monkeypatch.setattr(streaming, "SHARD_VALUES", 40 * 1024)
    held = dxm.run(data, tmp_path / "held", method, params=PARAMS[method])
    queries = data["test"].features["image"][:3]
    hits = search(tmp_path / "held", queries)

    streamed = short_of_memory()
    run = dxm.run(data, tmp_path / "streamed", method, params=PARAMS[method])
    assert {one.is_sparse for one in streamed} == {True, False}
    assert run.scores == held.scores
    vectors = [chunks(tmp_path / name, ".vectors") for name in ("streamed", "held")]
    assert [path.read_bytes() for path in vectors[0]] == [path.read_bytes() for path in vectors[1]]
    assert search(tmp_path / "streamed", queries) == hits

    # A loaded model needs its store no more.
    model = dxm.load_model(tmp_path / "streamed")
    model.save(tmp_path / "streamed", overwrite=True)
    expected = dxm.load_model(tmp_path / "held").predict_proba(queries, "image")
    np.testing.assert_array_equal(model.predict_proba(queries, "image"), expected)


@pytest.mark.parametrize("method", PARAMS)
def test_many_shards_score_as_one_does(method, monkeypatch):
    features, labels = synthetic(N_TRAIN)
    queries = np.random.default_rng(1).normal(size=(20, 40))
    cls = {"srsm": dxm.SRSM, "ksrsm": dxm.KernelSRSM}[method]
    whole = cls(**PARAMS[method]).fit(features, labels)
    monkeypatch.setattr(streaming, "SHARD_VALUES", 40 * 256)
    sharded = cls(**PARAMS[method]).fit(features, labels)
    scores = [model.transform(queries, "image") for model in (sharded, whole)]
    np.testing.assert_allclose(*scores, atol=1e-6)


def test_copies_in_different_shards_become_one_atom(monkeypatch):
    monkeypatch.setattr(streaming, "SHARD_VALUES", 1024)
    features, labels = synthetic(N_TRAIN)
    model = dxm.SRSM().fit(features, labels)
    for modality, rows in features.items():
        rows = unit(rows.toarray() if sparse.issparse(rows) else rows).astype(np.float32)
        found = model._labelled_atoms(modality)
        atoms = found.atoms.toarray() if sparse.issparse(found.atoms) else found.atoms
        np.testing.assert_allclose(atoms, rows[found.rows], rtol=1e-6)
        _, first, content = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        assert sorted(found.rows) == sorted(first)
        votes = np.zeros((len(first), 3))
        np.add.at(votes, (content, labels), 1)
        shares = votes / votes.sum(axis=1, keepdims=True)
        np.testing.assert_allclose(found.shares.toarray(), shares[content[found.rows]])


@pytest.mark.parametrize("cls", [dxm.SRSM, dxm.KernelSRSM])
def test_two_million_rows_are_let_onto_small_workers(cls):
    n_rows = 2_000_000
    features = {
        "image": np.broadcast_to(np.float32(1), (n_rows, 192)),
        "text": np.broadcast_to(np.float32(1), (n_rows, 64)),
    }
    marks = sparse.csr_array((np.ones(n_rows, bool), np.arange(n_rows) % 10, np.arange(n_rows + 1)))
    data = TrainingSet(features, Labels(list("abcdefghij"), marks), np.ones(n_rows, bool))
    with dxm.Cluster(workers=2, memory_limit="1.5GB") as cluster:
        cluster._require_memory(cls().estimate_memory(data))
        assert cls().estimate_memory(data) < 4 * n_rows * 192
