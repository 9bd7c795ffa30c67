import ast
import shutil
import subprocess
import sys
from itertools import combinations, combinations_with_replacement, product
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from helpers import refusal, toy, unit
from scipy import sparse

import dxm
from dxm._baselines import dscmr
from dxm._baselines.dscmr import inputs, method, network, stopping

pytestmark = pytest.mark.undrawn

FEATURES, LABELS = toy(60)
TINY = {"hidden": 16, "n_components": 4, "max_iter": 2}
SOURCE = Path(dscmr.__file__).parent


def scores(model, rows=FEATURES):
    return model.similarity(rows["image"], rows["text"], "image", "text")


def test_the_loss_is_the_sum_over_rows_and_pairs():
    rng = np.random.default_rng(0)
    points, predicted = rng.normal(size=(3, 7, 5)), rng.normal(size=(3, 7, 4))
    labels = 1.0 * (rng.random((7, 4)) < 0.6)
    expected = 0.0
    for i in range(7):
        expected += sum(np.linalg.norm(p[i] - labels[i]) for p in predicted) / 7
        expected += 0.7 * sum(np.linalg.norm(u[i] - v[i]) for u, v in combinations(points, 2)) / 7
    for u, v in combinations_with_replacement(map(unit, points), 2):
        for i, j in product(range(7), repeat=2):
            theta = u[i] @ v[j] / 2
            expected += 0.3 * (np.log1p(np.exp(theta)) - any(labels[i] * labels[j]) * theta) / 49

    tensors = [dict(zip("abc", torch.tensor(x), strict=True)) for x in (points, predicted)]
    found = network.loss(*tensors, torch.tensor(labels), network.Settings(1, 1, 0.3, 0.7, 1, 0))
    assert found.item() == pytest.approx(expected, rel=1e-12)


def test_the_stored_arrays_are_a_torch_network():
    model = dxm.DSCMR(**TINY).fit(FEATURES, LABELS)
    layers = torch.nn.Sequential(torch.nn.Linear(12, 16), torch.nn.ReLU(), torch.nn.Linear(16, 4))
    arrays = map(torch.tensor, [*model.layers_["image"], *model.shared_layer_])
    layers.load_state_dict(dict(zip(layers.state_dict(), arrays, strict=True)))
    roots = np.sqrt(FEATURES["image"])
    divisor = np.maximum(roots.std(axis=0), np.median(roots.std(axis=0)))
    scaled = unit((roots - roots.mean(axis=0)) / divisor) * np.sqrt(12)
    expected = unit(layers.double()(torch.tensor(scaled)).detach().numpy())
    for layout in (np.asarray, sparse.coo_matrix):
        found = model.transform(layout(FEATURES["image"]), "image")
        np.testing.assert_allclose(found, expected, atol=1e-9)


def test_it_stops_on_whole_groups_that_it_has_not_trained_on(monkeypatch):
    trained, judged = [], []
    train_round, embed = network.Network.train_round, network.Network.embed
    monkeypatch.setattr(
        network.Network, "train_round", lambda n, rows: trained.append(rows) or train_round(n, rows)
    )
    monkeypatch.setattr(
        network.Network, "embed", lambda n, rows: judged.append(rows) or embed(n, rows)
    )
    groups = np.arange(60) // 4
    noise = np.random.default_rng(0).integers(3, size=60)
    model = dxm.DSCMR(**TINY | {"max_iter": 50, "patience": 2}).fit(FEATURES, noise, groups=groups)
    assert model.n_iter_ == np.argmax(model.held_out_map_) + 1
    assert len(judged) == model.n_iter_ + 2 < 50
    trial, final = trained[: len(judged)], trained[len(judged) :]
    for kept, held in zip(trial, judged, strict=True):
        assert (len(kept), len(held)) == (48, 12)
        assert not set(groups[kept]) & set(groups[held])
    assert [len(rows) for rows in final] == [60] * model.n_iter_


def test_one_group_cannot_be_held_out():
    assert len(stopping.hold_out(np.repeat([0, 1], [1, 9]), 0)[0]) > 0
    with pytest.warns(dxm.DxmWarning, match="trained for max_iter=2 rounds"):
        dxm.DSCMR(**TINY).fit(FEATURES, LABELS, groups=np.zeros(60, int))


def test_the_seed_alone_decides_and_the_callers_torch_is_left_alone():
    expected = scores(dxm.DSCMR(**TINY).fit(FEATURES, LABELS))
    state = torch.manual_seed(5).get_state()
    with torch.inference_mode():
        np.testing.assert_array_equal(scores(dxm.DSCMR(**TINY).fit(FEATURES, LABELS)), expected)
    assert torch.equal(torch.get_rng_state(), state)
    other = dxm.DSCMR(**TINY, random_state=1).fit(FEATURES, LABELS)
    assert not np.allclose(scores(other), expected)


def test_incomplete_and_unlabelled_rows_are_left_out():
    marks = LABELS[:, None] == np.unique(LABELS)
    marks[:5] = False
    text = FEATURES["text"].copy()
    text[5:9] = np.nan
    with pytest.warns(dxm.DxmWarning, match="4"):
        model = dxm.DSCMR(**TINY).fit(FEATURES | {"text": text}, marks)
    rest = dxm.DSCMR(**TINY).fit({m: x[9:] for m, x in FEATURES.items()}, marks[9:])
    np.testing.assert_array_equal(scores(model), scores(rest))


def test_wide_and_long_data_is_cut_down(monkeypatch):
    monkeypatch.setattr(inputs, "MOST_FEATURES", 8)
    monkeypatch.setattr(method, "MOST_VALUES", 16 * 40)
    features = FEATURES | {"image": FEATURES["image"] * np.repeat([1e-4, 1], [4, 8])}
    with pytest.warns(dxm.DxmWarning, match="8 features of image that vary most, and leaves out 4"):
        model = dxm.DSCMR(**TINY).fit(features, LABELS)
    assert model.scalings_["image"]["columns"].tolist() == list(range(4, 12))
    assert model.describe_fit()["samples"] == 40


@pytest.mark.parametrize(
    ("params", "features", "labels", "message"),
    [
        ({"hidden": 1.5}, FEATURES, LABELS, "hidden must be a whole number of 1 or more"),
        ({"invariance": np.nan}, FEATURES, LABELS, "invariance must be a number of 0 or more"),
        ({"learning_rate": 0}, FEATURES, LABELS, "learning_rate must be above 0"),
        ({"discrimination": 1e39}, FEATURES, LABELS, "loss overflowed"),
        ({}, {"image": FEATURES["image"]}, LABELS, "two or more modalities"),
        ({}, FEATURES | {"text": np.full((60, 3), 0.1)}, LABELS, "row of text is the same"),
        ({}, FEATURES, ["cat"] * 60, "two or more classes"),
        ({}, FEATURES, None, "learns from labels"),
    ],
)
def test_refusals(params, features, labels, message):
    with pytest.raises(dxm.InputError, match=message):
        dxm.DSCMR(**TINY | params).fit(features, labels)


def test_a_copy_outside_dxm_gives_the_same_run(toy_store, tmp_path, monkeypatch):
    for path in SOURCE.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            assert not (isinstance(node, ast.ImportFrom) and "._" in (node.module or ""))
    shutil.copytree(SOURCE, tmp_path / "copied_dscmr")
    monkeypatch.syspath_prepend(tmp_path)
    with dxm.Cluster(workers=0):
        theirs = dxm.run(toy_store, tmp_path / "a", "copied_dscmr.method:DSCMR", params=TINY)
        ours = dxm.run(toy_store, tmp_path / "b", "dscmr", params=TINY)
    assert (ours.method, ours.scores) == ("dscmr", theirs.scores)


def test_a_fit_without_torch_is_refused_before_any_work(toy_store, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    message = refusal("run", toy_store, "-o", tmp_path / "run", "--method", "dscmr")
    assert "needs torch, as in dxm[deep]. Run: pip install torch" in message
    assert not (tmp_path / "run").exists()


def test_listing_methods_and_ranking_with_a_stored_model_import_no_torch(tmp_path):
    model = dxm.DSCMR(**TINY).fit(FEATURES, LABELS)
    model.save(tmp_path / "model")
    np.savez(tmp_path / "rows.npz", **FEATURES)
    script = """
import sys, numpy as np, dxm
assert "dscmr" in dxm.methods()
rows = np.load("rows.npz")
np.save("scores.npy", dxm.load_model("model").similarity(*rows.values(), "image", "text"))
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "scores.npy"), scores(model))
