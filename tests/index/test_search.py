import csv
import shutil

import numpy as np
import pytest
from helpers import command, command_json, refusal, toy

import dxm

HOSTILE = ["=1+1", "<script>document.title='x'</script>", "two words"]


def test_every_kind_of_query_equals_the_model(toy_store, toy_run, tmp_path):
    test = dxm.open_dataset(toy_store)["test"]
    np.save(tmp_path / "query.npy", test.features["image"][4])
    queries = ("--row", 4, "--id", "test-4", "--queries", tmp_path / "query.npy")
    results = command_json(
        "search", toy_run, "--from", "image", "--to", "text", "--top", 5, *queries
    )
    [rows], [scores] = dxm.load_model(toy_run).search(
        test.features["image"][4:5], test.features["text"], "image", "text", 5
    )
    assert [result["query"] for result in results["results"]] == ["test-4", "test-4", "0"]
    for result in results["results"]:
        assert [hit["id"] for hit in result["hits"]] == list(test.ids[rows])
        assert [hit["labels"] for hit in result["hits"]] == [[name] for name in test.labels[rows]]
        assert [hit["score"] for hit in result["hits"]] == pytest.approx(scores, abs=1e-8)


def test_an_index_stands_alone_and_grows(toy_store, toy_run, tmp_path):
    model, index = shutil.copytree(toy_run, tmp_path / "model"), tmp_path / "index"
    assert command_json("index", model, toy_store, "-o", index, "--workers", 0)["samples"] == 270
    shutil.rmtree(model)
    np.save(tmp_path / "text.npy", toy(10, seed=9)[0]["text"])
    more = dxm.import_dataset(tmp_path / "text.npy", tmp_path / "more", test_size=0)
    assert "--append" in refusal("index", toy_run, tmp_path / "more", "-o", index, "--workers", 0)
    assert dxm.index(toy_run, more, index, append=True)["blocks"] == {"computed": 1, "reused": 0}
    assert dxm.index(index, more, index, append=True)["blocks"] == {"computed": 0, "reused": 1}
    [found] = dxm.search(index, source="image", rows=0, top=1000).results
    assert (len(found["hits"]), sum(not hit["labels"] for hit in found["hits"])) == (280, 10)
    dxm.fit(toy_store, tmp_path / "other", dxm.SRSM(penalty=0.3))
    with pytest.raises(dxm.InputError, match="another model"):
        dxm.index(tmp_path / "other", more, index, append=True)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ([], "Give a query"),
        (["--from", "image"], "Give a query"),
        (["--row", 0], "Choose --from and --to"),
        (["--from", "sound", "--row", 0], "no modality 'sound'"),
        (["--from", "image", "--row", 150], "rows 0 to 149"),
        (["--from", "image", "--row", -1], "0 or more"),
        (["--from", "image", "--id", "x"], "no query with the id 'x'"),
        (["--from", "image", "--row", 0, "-o", "hits.xls"], ".csv, .trec, .html"),
    ],
)
def test_wrong_calls(toy_run, more, message):
    assert message in refusal("search", toy_run, *more)


def test_words_for_an_index_of_other_modalities_are_told_what_works(tmp_path):
    features, _ = toy(20)
    data = dxm.import_dataset(dict(zip("ab", features.values(), strict=True)), tmp_path / "data")
    dxm.run(data, tmp_path / "run", "cca")
    assert "a, b. Search those with --row" in refusal("search", tmp_path / "run", "--text", "bus")


@pytest.fixture(scope="module")
def hostile_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    features, labels = toy(classes=HOSTILE)
    np.savez(
        folder / "data.npz",
        **features,
        labels=labels,
        ids=[f"{x}{i}" for i, x in enumerate(labels)],
    )
    dxm.run(dxm.import_dataset(folder / "data.npz", folder / "data"), folder / "run", "srsm")
    return folder / "run"


@pytest.mark.rendered
def test_users_text_stays_text_in_files(hostile_run, tmp_path):
    for name in ("hits.csv", "hits.trec"):
        command("search", hostile_run, "--from", "text", "--all-rows", "-o", tmp_path / name)
    rows = list(csv.DictReader((tmp_path / "hits.csv").read_text().splitlines()))
    assert {row["labels"] for row in rows} == {"'=1+1", *HOSTILE[1:]}
    assert not any(row[column].startswith("=") for row in rows for column in ("query", "id"))
    assert {len(line.split()) for line in (tmp_path / "hits.trec").read_text().splitlines()} == {6}


@pytest.mark.rendered
def test_pages_need_no_network_and_keep_text_as_text(hostile_run, tmp_path, page):
    dxm.search(hostile_run, source="text", all_rows=True).save(tmp_path / "hits.html")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    for path in (tmp_path / "hits.html", hostile_run / "report.html"):
        page.goto(path.as_uri())
        assert HOSTILE[1] in page.inner_text("body")
        assert page.locator("script").count() == 0
    assert f"{dxm.info(hostile_run)['scores']['image->text']['map']:.4f}" in page.inner_text(
        "#scores"
    )
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
    assert all(url.startswith(("file:", "data:")) for url in requests)


def test_a_run_grows_by_the_splits_that_it_does_not_search_yet(toy_store, toy_run, tmp_path):
    run = shutil.copytree(toy_run, tmp_path / "run")
    dxm.index(run, toy_store, run, append=True)
    [found] = dxm.search(run, source="text", rows=0, top=1000).results
    assert len(found["hits"]) == len({hit["id"] for hit in found["hits"]}) == 270
    assert dxm.evaluate(run).scores == dxm.info(toy_run)["scores"]
