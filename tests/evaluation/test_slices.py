"""Where a model fails: its queries one by one, by slice, and in the report."""

import csv
import html
import re

import numpy as np
import pandas as pd
import pytest
from helpers import command, command_json, refusal, unit

import dxm

pytestmark = pytest.mark.filterwarnings("ignore::dxm.DxmWarning")
FORWARD, BACKWARD = "image->text", "text->image"
ROWS = 150


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Synthetic embeddings, of which those from the scanner match badly."""
    folder, rng = tmp_path_factory.mktemp("planted"), np.random.default_rng(0)
    source = np.array(["phone", "web", "scanner"])[np.arange(ROWS) % 3]
    image = rng.normal(size=(ROWS, 16))
    text = image + np.where(source == "scanner", 4, 0.5)[:, None] * rng.normal(size=image.shape)
    facts = {
        "id": [f"item{n}" for n in range(ROWS)],
        "split": "test",
        "label": np.array(["cat", "dog"])[np.arange(ROWS) // 75],
        "source": source,
        "caption": [f"<b>words {n}" for n in range(ROWS)],
        "year": pd.array([None, *rng.integers(1950, 2020, ROWS - 1)], "Int64"),
        "tags": [["odd", "any"] if n % 2 else ["any"] for n in range(ROWS)],
    }
    frame = pd.DataFrame(facts | {"image": list(image), "text": list(text)})
    frame.to_parquet(folder / "all.parquet")
    dxm.run(dxm.import_dataset(folder / "all.parquet", folder / "data"), folder / "run", "cosine")
    scores = unit(image) @ unit(text).T
    ranks = {FORWARD: (scores >= scores.diagonal()[:, None]).sum(axis=1)}
    ranks[BACKWARD] = (scores >= scores.diagonal()).sum(axis=0)
    return folder, frame, ranks


def test_a_frame_has_each_querys_facts_and_values(planted):
    folder, frame, ranks = planted
    result = dxm.evaluate(folder / "run")
    found = result.per_query()
    facts = ["direction", "id", "labels", "source", "caption", "year", "tags"]
    assert list(found) == [*facts, *result.scores[FORWARD]]
    for direction, rows in found.groupby("direction"):
        assert list(rows["median_rank"]) == list(ranks[direction])
        assert list(rows["id"] + rows["source"]) == list(frame["id"] + frame["source"])
        assert list(rows["labels"]) == [[label] for label in frame["label"]]
        assert rows["map"].mean() == pytest.approx(result.scores[direction]["map"])
    pd.testing.assert_frame_equal(
        found, dxm.run(folder / "data", folder / "run", "cosine").per_query()
    )


def test_slices_have_the_figures_of_their_queries(planted):
    folder, frame, ranks = planted
    keys = [word for key in ("source", "label", "tags", "year") for word in ("--by", key)]
    by = command_json("evaluate", folder / "run", *keys, "--metric", "recalls")["by"]
    members = {
        ("source", "scanner"): frame["source"] == "scanner",
        ("label", "dog"): frame["label"] == "dog",
        ("tags", "odd"): frame.index % 2 == 1,
        ("tags", "any"): frame.index >= 0,
        ("year", "(none)"): frame.index == 0,
    }
    for (key, value), chosen in members.items():
        assert by[key][value]["queries"] == chosen.sum()
        for direction, scores in by[key][value]["scores"].items():
            own = ranks[direction][chosen]
            recalls = [np.mean(own <= k) for k in (1, 5, 10)]
            assert list(scores.values()) == pytest.approx([*recalls, np.median(own), sum(recalls)])
    assert re.search(
        r"scanner +50 +0\.\d", command("evaluate", folder / "run", "--by", "source").stdout
    )
    assert "They have: label, source, caption" in refusal(
        "evaluate", folder / "run", "--by", "sorce"
    )


def test_the_report_names_the_planted_slice_alone_and_shows_its_worst_query(planted):
    folder, frame, ranks = planted
    page = (folder / "run" / "report.html").read_text()
    assert re.findall(r"<td><b>(.*?)</b>", page) == ["source = scanner"] * 2
    worst = ranks[FORWARD].argmax()
    first = page.partition("The worst queries with source = scanner")[2].split('<div class="card')
    assert html.escape(frame["caption"][worst]) in first[1]
    assert f"item{worst}<" in first[2]
    assert f"its true partner, at rank {ranks[FORWARD][worst]}<" in first[2]
    nearest = (unit(np.vstack(frame["text"])) @ frame["image"][worst]).argmax()
    assert f"item{nearest}<" in first[3]


def test_a_comparison_by_slice_and_as_the_table_of_the_caption_benchmarks(planted, tmp_path):
    folder, _, ranks = planted
    test = dxm.open_dataset(folder / "data")["test"]
    scores = np.random.default_rng(0).normal(size=(ROWS, ROWS))
    given = {"scores": scores, "source": "image", "target": "text", "by": "source"}
    chance = dxm.evaluate(folder / "data", **given, output=tmp_path / "chance")
    runs = [folder / "run", tmp_path / "chance"]
    result = dxm.compare(runs, tmp_path / "out", by="source", baseline="chance")
    web = result.by["source"]["web"]
    assert web["queries"] == (test.metadata["source"] == "web").sum()
    assert (
        web["scores"][FORWARD]["map"]["chance"]
        == chance.by["source"]["web"]["scores"][FORWARD]["map"]
    )
    assert len(list(csv.DictReader((tmp_path / "out" / "by.csv").read_text().splitlines()))) == 6
    assert {test["first"] for test in result.tests} == {"chance"}

    table = dxm.compare([folder / "run"], metrics="recalls", percent=True, spread="none").to_latex()
    figures = [[100 * np.mean(own <= k) for k in (1, 5, 10)] for own in ranks.values()]
    row = [*figures[0], np.median(ranks[FORWARD]), *figures[1], np.median(ranks[BACKWARD])]
    assert " & ".join(f"{figure:.1f}" for figure in [*row, np.sum(figures)]) in table
    assert "R@1 & R@5 & R@10 & MedR & R@1 & R@5 & R@10 & MedR & RSum" in table
    assert r"\cmidrule(lr){3-6} \cmidrule(lr){7-10} \cmidrule(lr){11-11}" in table


def test_an_image_is_one_query_in_the_slices_of_all_its_captions(tmp_path):
    rng = np.random.default_rng(0)
    image = rng.normal(size=(20, 8))
    text = image.repeat(2, axis=0) + rng.normal(size=(40, 8))
    text[0] = np.nan  # a caption is missing
    arrays = {
        "test/image": image,
        "test/text": text,
        "test/metadata": {"tongue": ["de", "en"] * 20},
    }
    dxm.run(dxm.import_dataset(arrays, tmp_path / "data"), tmp_path / "run", "cosine")
    result = dxm.evaluate(tmp_path / "run", by="tongue")
    frame = result.per_query()
    assert frame["direction"].value_counts().to_dict() == {BACKWARD: 39, FORWARD: 20}
    english = result.by["tongue"]["en"]["scores"]
    assert english[FORWARD] == result.scores[FORWARD]
    asked = frame[(frame["direction"] == BACKWARD) & (frame["tongue"] == "en")]
    assert english[BACKWARD]["pair_recall@1"] == pytest.approx(asked["pair_recall@1"].mean())
