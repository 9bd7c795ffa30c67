"""A paper's tables from one command."""

import pickle
import re
from dataclasses import replace

import numpy as np
import pytest
from helpers import command, command_json, refusal, shared, toy
from sklearn.metrics import average_precision_score

import dxm
from dxm._jobs import reproduce as job
from dxm._reproduction import published
from dxm._reproduction.data import WIKIPEDIA_CLASSES, PaperData, recognised

pytestmark = pytest.mark.filterwarnings("ignore::dxm.DxmWarning")
FORWARD, BACKWARD = published.DIRECTIONS
SRSM, SLIM2 = published.srsm_paper(), published.slim2_paper("wikipedia")


@pytest.fixture
def few_rivals(monkeypatch):
    """The SRSM paper with CCA as its only rival."""

    def kept(rows):
        return tuple(row for row in rows if row.method.startswith(("srsm", "cca")))

    tables = tuple(replace(table, rows=kept(table.rows)) for table in SRSM.tables)
    monkeypatch.setattr(job, "srsm_paper", lambda: replace(SRSM, tables=tables))


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    return dxm.synth(tmp_path_factory.mktemp("twin") / "twin", scale=0.001)


def imported(folder, train, test, widths, names=("I", "T"), **more):
    """Random features for these labels."""
    rng = np.random.default_rng(0)
    for suffix, labels in (("tr", train), ("te", test)):
        more[f"L_{suffix}"] = labels
        for name, width in zip(names, widths, strict=True):
            more[f"{name}_{suffix}"] = rng.random((len(labels), width), np.float32)
    np.savez(folder / "data.npz", **more)
    return dxm.import_dataset(folder / "data.npz", folder / "data")


def figure(table, method, direction):
    [found] = [one for one in table if (one["method"], one["direction"]) == (method, direction)]
    return found


def test_the_figures_are_those_of_the_papers():
    """Each row's figures stand in the paper's text in this order, and the averages fit."""
    texts = {name: shared(f"../papers/{name}.txt").read_text() for name in ("srsm", "slim2")}
    for paper in (SRSM, SLIM2):
        lines = [line.replace(" <sup>2</sup>", "2") for line in texts[paper.name].splitlines()]
        for printed in {id(p): p for table in paper.tables for p in table.printed}.values():
            for name, figures in printed.figures.items():
                rows = [line.split()[1:] for line in lines if line.split()[:1] == [name]]
                numbers = [[float(x) for x in row if re.fullmatch(r"0\.\d+", x)] for row in rows]
                assert any(list(figures) in (x[: len(figures)], x[len(figures) :]) for x in numbers)


def test_srsm_on_other_data_is_a_benchmark_without_published_figures(
    toy_store, tmp_path, few_rivals
):
    call = ("reproduce", "srsm", toy_store, "-o", tmp_path / "out", "--workers", 0)
    found = command_json(*call)
    assert list(found["tables"]) == ["map", "map11", "distances", "distances-map11"]
    assert {one["published"] for table in found["tables"].values() for one in table} == {None}

    data = dxm.open_dataset(toy_store)
    train, test = data["train"], data["test"]
    model = dxm.CCA().fit(train.features, train.labels)
    scores = model.similarity(test.features["image"], test.features["text"], "image", "text")
    expected = np.mean(
        list(map(average_precision_score, test.labels[:, None] == test.labels, scores))
    )
    cca = figure(found["tables"]["map"], "cca", FORWARD)
    assert cca["measured"] == pytest.approx(expected)
    assert cca["low"] < expected < cca["high"]
    run = dxm.run(data, tmp_path / "run", dxm.SRSM(distance="kl")).scores[BACKWARD]
    kl = figure(found["tables"]["distances-map11"], "srsm distance=kl", BACKWARD)
    assert kl["measured"] == pytest.approx(run["map11"])

    page = (tmp_path / "out" / "report.html").read_text()
    successes = re.findall(r"<h3>A success.*?<h3>", page, re.DOTALL)
    assert [one.count("card relevant") for one in successes] == [5, 5]
    assert "card irrelevant" in page
    again = command_json(*call)
    assert (again["tables"], again["blocks"]["computed"]) == (found["tables"], 0)


@pytest.mark.rendered
def test_slim2_on_the_twin_is_marked_as_synthetic_everywhere(twin, tmp_path, monkeypatch):
    quick = dxm.SliM2.presets["nuswide"] | {"max_iter": 2, "n_atoms": 16}
    monkeypatch.setitem(dxm.SliM2.presets, "nuswide", quick)
    result = dxm.reproduce("slim2", twin, tmp_path)
    assert (result.benchmark, result.synthetic, result.failures) == ("nuswide", True, [])
    assert figure(result.tables["map50"], "slim2 preset=nuswide", FORWARD)["published"] == 0.3154
    assert figure(result.tables["percentage"], "gmlda", BACKWARD)["published"] == 0.2913
    assert result.captions["percentage"]["source"] == "Table 4"
    assert result.captions["map50"]["same_features"] is False
    for path in tmp_path.rglob("*.*"):
        if path.suffix in (".html", ".txt", ".csv", ".md", ".tex"):
            assert "synthetic" in path.read_text().lower(), path
    assert (tmp_path / "figures" / "map-by-class.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("paper", [SRSM, SLIM2], ids=["srsm", "slim2"])
def test_each_paper_has_its_own_ten_classes_of_nuswide(paper, twin):
    labels = {name: np.asarray(split.labels) for name, split in twin.items()}
    ten = np.sort(
        np.argsort(-sum(x.sum(axis=0, dtype=int) for x in labels.values()), stable=True)[:10]
    )
    data = PaperData.of(twin, paper, "nuswide")
    subset = pickle.loads(pickle.dumps(data.rows))
    assert subset.classes == [twin.classes[column] for column in ten]
    for name, split in subset.items():
        counts = labels[name][:, ten].sum(axis=1)
        kept = counts == 1 if paper is SLIM2 else counts >= 1
        assert split.ids.tolist() == twin[name].ids[kept].tolist()
        assert np.array_equal(split._labels.matrix.toarray(), labels[name][kept][:, ten])
        assert np.array_equal(split.features["image"], twin[name].features["image"][:][kept])
    assert "as in the paper" in data.about_split


@pytest.mark.parametrize(
    ("widths", "of_srsm", "of_slim2"),
    [
        ((128, 10), ("Table 2", True), ((1000, 5000), False)),
        ((512, 100), ("Table 3", False), ((1000, 5000), False)),
        ((500, 1000), ("Table 3", False), ((500, 1000), True)),
    ],
)
def test_wikipedia_is_known_by_its_classes_sizes(widths, of_srsm, of_slim2, tmp_path):
    sizes = np.array(list(WIKIPEDIA_CLASSES.values()))[::-1]
    whole = imported(tmp_path, *(np.repeat(np.arange(10), n) for n in sizes.T), widths)
    assert recognised(whole) == "wikipedia"
    srsm, slim2 = (PaperData.of(whole, paper, "wikipedia") for paper in (SRSM, SLIM2))
    printed = srsm.nearest(SRSM.tables[0].printed)[0]
    assert (printed.table, srsm.has_features(printed.features)) == of_srsm
    features = slim2.nearest(SLIM2.tables[0].printed)[0].features
    assert (features.widths, slim2.has_features(features)) == of_slim2
    assert (srsm.has_split, slim2.has_split) == (None, True)
    assert PaperData.of(whole.resplit(693 / 2866), SLIM2, "wikipedia").has_split is False


def test_a_data_set_is_not_taken_for_pascal_by_its_shape_alone(tmp_path):
    data = imported(tmp_path, np.arange(600) % 20, np.arange(400) % 20, (4, 3))
    assert recognised(data) is None
    assert PaperData.of(data, SRSM, "pascal").has_split


def test_a_failure_leaves_the_other_rows(toy_store, tmp_path, few_rivals, monkeypatch):
    monkeypatch.setattr(dxm.CCA, "_fit", lambda *_: 1 / 0)
    call = ("reproduce", "srsm", toy_store, "-o", tmp_path, "--like", "wikipedia", "--workers", 0)
    printed = command(*call, status=1).stdout
    assert "These failed, and have no row: CCA." in printed
    assert re.search(r"\nSRSM .* 0\.3374 .* 0\.2409 .* 0\.2892", printed)
    assert "The features are not the paper's" in printed


def test_data_that_no_paper_fits_is_refused(tmp_path):
    features, labels = toy()
    np.savez(tmp_path / "bare.npz", **features)
    dxm.import_dataset(tmp_path / "bare.npz", tmp_path / "bare")
    assert "have no labels" in refusal("reproduce", "srsm", tmp_path / "bare", "-o", tmp_path / "a")
    np.savez(tmp_path / "views.npz", view1=features["image"], view2=features["text"], labels=labels)
    views = dxm.import_dataset(tmp_path / "views.npz", tmp_path / "views")
    with pytest.raises(dxm.InputError, match="has the modalities image and text"):
        dxm.reproduce("slim2", views, tmp_path / "b", like="pascal")


def test_the_real_copies_are_recognised(wikipedia, tmp_path):
    pascal = dxm.import_dataset(shared("pascal/pascal_r18_lda100.npz"), tmp_path / "pascal")
    assert [recognised(wikipedia), recognised(pascal)] == ["wikipedia", "pascal"]
    assert PaperData.of(wikipedia, SLIM2, "wikipedia").has_split
