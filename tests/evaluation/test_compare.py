import csv
import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import command, command_json, refusal, save_toy, toy
from scipy import stats

import dxm
from dxm._metrics.significance import bootstrap_intervals, holm, randomisation_tests


def test_five_equal_wins_give_one_in_sixteen():
    values = np.array([0.3, 0.5, 0.2, 0.7, 0.4])[:, None] + [0.1, 0, 0]
    for seed in range(3):
        assert list(randomisation_tests(values, [(0, 1), (1, 2)], 1, seed)) == [1 / 16, 1]


def test_tests_and_intervals_agree_with_scipy():
    values = np.random.default_rng(0).normal(size=(200, 2)) + np.array([0.2, 0])
    difference = values[:, 0] - values[:, 1]
    expected = stats.permutation_test(
        [difference], np.mean, permutation_type="samples", rng=0
    ).pvalue
    assert randomisation_tests(values, [(0, 1)], 1, 0)[0] == pytest.approx(expected, abs=0.015)
    interval = stats.bootstrap(
        [values[:, 0]], np.mean, method="percentile", rng=0
    ).confidence_interval
    np.testing.assert_allclose(bootstrap_intervals(values, 0)[0], interval, atol=0.015)


def test_holm():
    np.testing.assert_allclose(holm(np.array([0.01, 0.04, 0.03, 0.005])), [0.03, 0.06, 0.06, 0.02])


@pytest.fixture(scope="module")
def noise_run(tmp_path_factory):
    """The toy data's rows and labels, with other features."""
    folder = tmp_path_factory.mktemp("noise")
    arrays = dict(np.load(save_toy(folder / "toy.npz")))
    arrays |= {
        f"I_{s}": np.random.default_rng(n).random((n, 20)) for s, n in (("tr", 120), ("te", 150))
    }
    np.savez(folder / "noise.npz", **arrays)
    dxm.run(dxm.import_dataset(folder / "noise.npz", folder / "data"), folder / "=a_b|&<i>", "cca")
    return folder / "=a_b|&<i>"


@pytest.mark.rendered
def test_a_comparison_in_every_form(toy_run, noise_run, tmp_path, page):
    result = command_json("compare", toy_run, noise_run, "-o", tmp_path / "out")
    assert result == command_json("compare", toy_run, noise_run, "-o", tmp_path / "out")
    first = result["scores"][0]
    assert first["low"] < first["value"] < first["high"]
    assert first["value"] == pytest.approx(dxm.info(toy_run)["scores"]["image->text"]["map"])
    assert [test["p_corrected"] for test in result["tests"]] == pytest.approx([3 / 10001] * 3)
    assert command("compare", toy_run, noise_run).stdout.count("] b") == 3
    rows = list(csv.DictReader((tmp_path / "out" / "table.csv").read_text().splitlines()))
    assert {row["run"] for row in rows} == {"run", "'=a_b|&<i>"}
    assert r"| =a\_b\|\&\<i\>" in (tmp_path / "out" / "table.md").read_text()
    assert r"=a\_b\textbar{}\&" in (tmp_path / "out" / "table.tex").read_text()
    assert {path.suffix for path in (tmp_path / "out" / "figures").iterdir()} == {".png", ".svg"}
    page.goto((tmp_path / "out" / "report.html").as_uri())
    assert "=a_b|&<i>" in page.inner_text("#scores")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3


def test_a_metric_that_the_runs_did_not_store(toy_run, noise_run):
    found = dxm.compare([toy_run, noise_run], metrics=["map@7"]).scores[1]["value"]
    assert found == pytest.approx(
        dxm.evaluate(toy_run, metrics=["map@7"]).scores["text->image"]["map@7"]
    )


def test_runs_on_other_rows_are_refused(toy_store, toy_run, tmp_path):
    dxm.run(toy_store, tmp_path / "train", "cca", gallery="train")
    assert "gallery split" in refusal("compare", toy_run, tmp_path / "train")
    data = dxm.import_dataset(save_toy(tmp_path / "toy.npz", n_test=149), tmp_path / "data")
    dxm.run(data, tmp_path / "fewer", "cca")
    assert "differ in their queries" in refusal("compare", toy_run, tmp_path / "fewer")


def test_map_equals_ranx_on_the_trec_output(noise_run, tmp_path):
    command(
        "search",
        noise_run,
        "--from",
        "image",
        "--all-rows",
        "--top",
        150,
        "-o",
        tmp_path / "run.trec",
    )
    labels = toy(150)[1]
    lines = (
        f"test-{query} 0 test-{item} 1\n" for query, item in np.argwhere(labels[:, None] == labels)
    )
    (tmp_path / "qrels.trec").write_text("".join(lines))
    files = "Qrels.from_file('qrels.trec'), Run.from_file('run.trec')"
    script = f"from ranx import *; print(evaluate({files}, 'map'))"
    uncompiled = os.environ | {
        "NUMBA_DISABLE_JIT": "1",
        "HOME": str(tmp_path),
    }  # compiling takes a minute
    expected = float(
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=uncompiled)
    )
    assert dxm.info(noise_run)["scores"]["image->text"]["map"] == pytest.approx(expected, abs=1e-9)
