"""Results as data frames, and as tables in a notebook."""

import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

import dxm

pytestmark = pytest.mark.undrawn

MARKUP = r"<b>&amp; $5 or $6 \(x\)"


def parsed(result):
    return ElementTree.fromstring(result._repr_html_())


def table(result):
    return [["".join(cell.itertext()) for cell in row] for row in parsed(result).iter("tr")]


@pytest.fixture(scope="module")
def run(toy_store, tmp_path_factory):
    return dxm.run(toy_store, tmp_path_factory.mktemp("results") / "cca", "cca")


@pytest.fixture(scope="module")
def comparison(toy_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    for method in ("cca", "pls"):
        dxm.run(toy_store, folder / method, method)
    return dxm.compare([folder / "cca", folder / "pls"])


@pytest.fixture(scope="module")
def tuning(toy_store, tmp_path_factory):
    output = tmp_path_factory.mktemp("tuning") / "out"
    return dxm.tune(toy_store, output, "cca", grid={"ridge": [0.01, 1.0]}, folds=2)


@pytest.fixture(scope="module")
def hits(toy_run):
    return dxm.search(toy_run, source="image", rows=[4, 7], top=3)


def test_a_run_has_a_row_for_each_direction(run):
    frame = run.to_frame()
    assert frame.index.name == "direction"
    assert frame.to_dict("index") == run.scores
    header, *rows = table(run)
    assert header == ["direction", *frame.columns]
    assert [row[:2] for row in rows] == [[d, f"{s['map']:.4f}"] for d, s in run.scores.items()]


def test_a_tuning_has_a_row_for_each_trial(tuning):
    frame = tuning.to_frame()
    assert list(frame.columns) == ["ridge", "mean", "std"]
    assert frame["ridge"][0] == tuning.best["ridge"]
    assert list(frame["mean"]) == [trial["mean"] for trial in tuning.trials]
    header, best, _ = table(tuning)
    assert header == ["ridge", "map", "std of folds"]
    assert best[:2] == [str(tuning.best["ridge"]), f"{frame['mean'][0]:.4f}"]


def test_trials_may_set_different_parameters(tuning):
    trials = [
        {"setting": {"ridge": 1.0}, "mean": 0.5, "std": 0.1},
        {"setting": {"ridge": 1.0, "penalty": {"image": 0.2}}, "mean": 0.4, "std": 0.1},
    ]
    uneven = replace(tuning, trials=trials)
    penalties = uneven.to_frame()["penalty"]
    assert np.isnan(penalties[0])
    assert penalties[1] == {"image": 0.2}
    assert [row[1] for row in table(uneven)] == ["penalty", "", '{"image": 0.2}']


def test_a_comparison_has_a_row_for_each_score(comparison):
    assert comparison.to_frame().to_dict("records") == comparison.scores
    assert [row[1] for row in table(comparison)] == ["run", "cca", "pls"]


def test_a_search_has_a_row_for_each_hit(hits):
    frame = hits.to_frame()
    assert list(frame.columns) == ["query", "rank", "id", "labels", "score", "row"]
    assert [record | {"metadata": {}} for record in frame.to_dict("records")] == [
        {"query": result["query"], "rank": rank, **hit}
        for result in hits.results
        for rank, hit in enumerate(result["hits"], 1)
    ]
    assert [row[2] for row in table(hits)] == ["id", *frame["id"]]
    assert "to_frame" not in hits._repr_html_()
    frame["labels"][0].clear()
    assert hits.results[0]["hits"][0]["labels"]


def test_a_long_table_is_cut_and_says_so(toy_run):
    hits = dxm.search(toy_run, source="image", rows=list(range(11)), top=100)
    assert len(table(hits)) == 1 + 60
    assert "The first 60 of 1,100 rows" in hits._repr_html_()
    assert len(hits.to_frame()) == 1100


@pytest.mark.parametrize("name", ["run", "tuning", "comparison", "hits"])
@pytest.mark.parametrize("synthetic", [False, True])
def test_synthetic_data_is_marked(request, name, synthetic):
    result = replace(request.getfixturevalue(name), synthetic=synthetic)
    assert ("synthetic" in result._repr_html_().lower()) == synthetic
    assert result.to_frame().attrs["synthetic"] == synthetic


def test_text_stays_text(run, tuning, comparison, hits):
    for result in (
        replace(run, scores={MARKUP: {"map": 0.5}}),
        replace(tuning, trials=[{"setting": {MARKUP: MARKUP}, "mean": 0.5, "std": 0.1}]),
        replace(
            comparison, runs=[MARKUP], tests=[], scores=[comparison.scores[0] | {"run": MARKUP}]
        ),
        replace(hits, _queries=[{"id": MARKUP, "labels": []}] * 2),
        replace(hits, source=MARKUP),
    ):
        pieces = list(parsed(result).itertext())
        assert MARKUP in "".join(pieces)
        # MathJax looks for formulas within one piece of text.
        assert {piece for piece in pieces if "$" in piece or "\\" in piece} == {"$", "\\"}


def test_a_name_in_a_caption_stays_text_in_markdown(comparison):
    names = {"first": "<b>*a*", "second": "pls", "p_corrected": 1}
    tests = [test | names for test in comparison.tests]
    caption = replace(comparison, baseline="<b>*a*", tests=tests).to_markdown().splitlines()[-1]
    assert r"below that of \<b\>\*a\*, and" in caption
    assert "p < 0.05" in caption


def test_pandas_is_imported_only_for_a_frame():
    code = "import sys, dxm; dxm.RunResult, dxm.Comparison; assert 'pandas' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
