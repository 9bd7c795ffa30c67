import json
from itertools import permutations

import numpy as np
import pytest
from helpers import chunks, command_json, refusal, toy

import dxm
from dxm._data.splitting import assign_folds

pytestmark = pytest.mark.undrawn


def test_a_folds_score_is_a_plain_fit_on_the_other_folds(toy_store, tmp_path):
    result = dxm.tune(toy_store, tmp_path / "tuned", "srsm", grid={"penalty": [0.05]}, folds=3)
    features, labels = toy(120)
    held = assign_folds(dxm.open_dataset(toy_store)["train"]._labels, 3, 0) == 1
    assert np.unique(labels[held], return_counts=True)[1].min() == 13
    model = dxm.SRSM(penalty=0.05).fit({m: x[~held] for m, x in features.items()}, labels[~held])
    matrices = [
        model.similarity(features[a][held], features[b][held], a, b)
        for a, b in permutations(features)
    ]
    expected = np.mean(
        [dxm.metrics.mean_average_precision(m, labels[held], labels[held]) for m in matrices]
    )
    assert result.trials[0]["folds"][1] == pytest.approx(expected, abs=1e-12)


def test_tuning_ignores_the_test_split_resumes_and_feeds_a_run(tmp_path, two_workers):
    (train, labels), (test, test_labels) = toy(), toy(seed=1)
    arrays = {f"{m}_tr": x for m, x in train.items()} | {f"{m}_te": x for m, x in test.items()}
    np.savez(tmp_path / "toy.npz", **arrays, L_tr=labels, L_te=test_labels)
    dxm.import_dataset(tmp_path / "toy.npz", tmp_path / "data")
    for chunk in chunks(tmp_path / "data", "test."):
        chunk.unlink()
    arguments = (
        "tune",
        tmp_path / "data",
        "-o",
        tmp_path / "tuned",
        "--method",
        "slim2",
        "--folds",
        2,
    )
    arguments += (
        "--set",
        "n_atoms=6",
        "--set",
        "max_iter=2",
        "--grid",
        "penalty.text=50,0.1",
        "--line",
        "coupling=0.1,1",
    )
    first = command_json(*arguments, "--scheduler", two_workers)
    assert first["blocks"] == {"computed": 8, "reused": 0}
    assert first["best"]["penalty"] == {"text": 0.1}
    chunks(tmp_path / "tuned", "tune-grid")[3].unlink()
    second = command_json(*arguments, "--workers", 0)
    assert (second["blocks"]["computed"], second["trials"]) == (1, first["trials"])
    best = tmp_path / "tuned" / "best.json"
    options = ("--method", "slim2", "--params", best, "--workers", 0)
    assert command_json("fit", tmp_path / "data", "-o", tmp_path / "model", *options)[
        "params"
    ] == json.loads(best.read_text())


def test_a_bad_value_is_refused_before_any_work(toy_store, tmp_path):
    options = ("-o", tmp_path / "tuned", "--method", "srsm", "--grid", "penalty=0.1,big")
    assert "not 'big'" in refusal("tune", toy_store, *options)
    assert not (tmp_path / "tuned").exists()


def test_a_search_never_loses_a_setting_or_its_order(toy_store, tmp_path):
    grid = {"ridge": [0.1, 1], "power": [0, 1]}
    dxm.tune(toy_store, tmp_path / "tuned", "cca", grid=grid, folds=2)
    with pytest.raises(dxm.InputError, match="grid was"):
        dxm.tune(toy_store, tmp_path / "tuned", "cca", grid=dict(reversed(grid.items())), folds=2)
    fixed = dxm.tune(toy_store, tmp_path / "fixed", "cca", params={"ridge.image": 7}, folds=2)
    assert (fixed.best["ridge"], len(fixed.trials)) == ({"image": 7}, 3)
