"""Several captions an image: splits, folds, the caption protocol and search."""

from itertools import permutations

import numpy as np
import pyarrow as pa
import pytest
from helpers import unit

import dxm
from dxm._data import metadata
from dxm._data.input_rows import InputRows, reader_of
from dxm._data.labels import as_labels
from dxm._data.repeats import Contents, groups_of_repeats
from dxm._data.splitting import assign_folds
from dxm._estimator.training_set import TrainingSet
from dxm._metrics.significance import by_group
from dxm._store.dataset_writer import write_dataset
from dxm._store.transaction import writing

NAMES = ["pair_recall@1", "pair_recall@2", "pair_recall@4", "pair_mrr", "mrr", "ndcg@3"]


class AsGiven(dxm.Method):
    def fit(self, features, labels=None, groups=None):
        self.groups_ = groups
        return self

    def transform(self, rows, modality, target=None):
        return rows


def captioned(n_images=60, noise=1.2, seed=0):
    """Synthetic embeddings in one space, with two to six captions an image, in a random order."""
    rng = np.random.default_rng(seed)
    owners = rng.permutation(np.repeat(np.arange(n_images), rng.integers(2, 7, n_images)))
    images = rng.normal(size=(n_images, 8)) + 2 * np.eye(8)[np.arange(n_images) % 3]
    texts = images[owners] + noise * rng.normal(size=(len(owners), 8))
    return unit(images)[owners], unit(texts), owners


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captions")
    image, text, owners = captioned()
    np.savez(folder / "all.npz", image=image, text=text, labels=owners % 3)
    return dxm.import_dataset(folder / "all.npz", folder / "data", test_size=0.5)


def over_all_orders(scores, relevant):
    """Each figure's mean over every order that the scores allow."""
    figures = []
    for order in permutations(range(len(scores))):
        if (np.diff(scores[list(order)]) <= 0).all():
            marks = relevant[list(order)]
            rank = marks.argmax() + 1
            discounts = 1 / np.log2(np.arange(2, 5))
            ndcg = marks[:3] @ discounts / discounts[: marks.sum()].sum()
            figures.append([rank <= 1, rank <= 2, rank <= 4, 1 / rank, 1 / rank, ndcg, rank])
    return np.mean(figures, axis=0)


@pytest.mark.parametrize("seed", range(25))
def test_metrics_are_the_mean_over_all_orders_of_ties(seed):
    rng = np.random.default_rng(seed)
    scores = rng.integers(rng.integers(1, 5), size=6).astype(float)
    groups = rng.integers(2, size=6)
    *expected, rank = over_all_orders(scores, groups == groups[0])
    given = {"query_groups": groups[:1], "gallery_groups": groups}
    by_pair = dxm.metrics.evaluate([scores], metrics=[*NAMES, "median_rank"], **given)
    assert list(by_pair.values()) == pytest.approx([*expected, np.floor(rank + 1e-9)])
    by_class = dxm.metrics.evaluate([scores], groups[:1], groups, metrics=["mrr", "ndcg@3"])
    assert list(by_class.values()) == pytest.approx(expected[-2:])


def test_repeated_images_stay_on_one_side(data):
    owners = captioned()[2]
    train, test = (set(owners[data[split].ids.astype(int)]) for split in ("train", "test"))
    assert (len(train), len(test), train & test) == (30, 30, set())
    assert [split["groups"] for split in dxm.info(data._store.files.url)["splits"].values()] == [
        30,
        30,
    ]


@pytest.mark.parametrize("view", [False, True])
def test_a_run_follows_the_caption_protocol(data, tmp_path, view):
    data = data.resplit(0.6, seed=3) if view else data
    names = ["pair_recall@1", "pair_recall@5", "pair_mrr"]
    result = dxm.run(data, tmp_path / "run", AsGiven, metrics=names, block_rows=7)
    image, text, owners = (x[data["test"].ids.astype(int)] for x in captioned())
    distinct, firsts = np.unique(owners, return_index=True)
    scores = image[firsts] @ text.T
    for direction, matrix, asking, found in (
        ("image->text", scores, distinct, owners),
        ("text->image", scores.T, owners, distinct),
    ):
        ranks = (found[np.argsort(-matrix)] == asking[:, None]).argmax(axis=1)
        expected = {f"pair_recall@{k}": (ranks < k).mean() for k in (1, 5, 10)}
        expected["pair_mrr"] = (1 / (ranks + 1)).mean()
        expected["median_rank"] = np.floor(np.median(ranks)) + 1
        expected["map"] = dxm.metrics.mean_average_precision(matrix, asking % 3, found % 3)
        assert {name: result.scores[direction][name] for name in expected} == pytest.approx(
            expected
        )
        assert 0 < expected["pair_recall@1"] < 1
    assert dxm.evaluate(tmp_path / "run").scores == result.scores

    comparison = dxm.compare([tmp_path / "run"], metrics=["pair_recall@1"])
    assert (comparison.queries, comparison.grouped) == (len(distinct), True)
    for entry in comparison.scores[:2]:
        assert entry["value"] == pytest.approx(result.scores[entry["direction"]]["pair_recall@1"])
        assert entry["low"] < entry["value"] < entry["high"]

    [answer] = dxm.search(tmp_path / "run", source="text", rows=0, top=99).results
    assert [hit["row"] for hit in answer["hits"]] == firsts[np.argsort(-scores[:, 0])].tolist()
    assert len(dxm.search(tmp_path / "run", source="image", all_rows=True).results) == len(distinct)
    assert dxm.load_model(tmp_path / "run", AsGiven).groups_.max() + 1 == 60 - len(distinct)


def test_a_new_split_is_another_data_set_to_a_run(data, tmp_path):
    dxm.run(data, tmp_path / "run", "cca")
    with pytest.raises(dxm.InputError, match="data fingerprint differs"):
        dxm.run(data.resplit(seed=1), tmp_path / "run", "cca")


def test_groups_do_not_narrow_an_interval():
    values = np.random.default_rng(0).random((40, 1))
    groups = np.repeat(np.arange(40), 5)
    for result in by_group(values[groups], groups):
        np.testing.assert_allclose(result, values)
    _, steady = by_group(np.ones((6, 1)), np.array([0, 0, 0, 0, 1, 2]))
    np.testing.assert_allclose(steady, 1)


def test_no_fold_or_held_out_set_parts_a_group():
    image, text, owners = captioned()
    folds = assign_folds(as_labels(owners % 3), 4, 0, owners)
    assert len(np.unique(np.column_stack([owners, folds]), axis=0)) == 60
    held = TrainingSet.of({"image": image, "text": text}, None, owners).held_out(50, 0).used
    assert 50 <= held.sum() < 56
    assert not set(owners[held]) & set(owners[~held])


def test_tuning_counts_an_image_once(tmp_path):
    image, text, _ = captioned(noise=0.01)
    np.savez(tmp_path / "all.npz", image=image, text=text)
    data = dxm.import_dataset(tmp_path / "all.npz", tmp_path / "data")
    search = {"grid": {"power": [0.0]}, "metric": "pair_recall@1", "folds": 3}
    assert dxm.tune(data, tmp_path / "tuning", "cca", **search).trials[0]["mean"] == 1


@pytest.mark.parametrize(
    ("method", "honest", "fooled"), [(dxm.KernelSRSM, 0.7, 0.85), (dxm.SRSM, 0.6, 0.7)]
)
def test_calibration_is_not_fooled_by_an_images_other_captions(method, honest, fooled):
    """The labels are noise, so only a leak could make a model sure of them."""
    rng = np.random.default_rng(0)
    owners = np.repeat(np.arange(80), 5)
    text = rng.normal(size=(80, 30))[owners] + 0.1 * rng.normal(size=(400, 30))
    labels, new = rng.integers(2, size=80)[owners], rng.normal(size=(200, 30))
    sure = {}
    for name, groups in {"with": owners, "without": None}.items():
        model = method().fit({"text": text}, labels, groups=groups)
        sure[name] = model.predict_proba(new, "text").max(axis=1).mean()
    assert sure["with"] < honest
    assert sure["without"] > fooled


def groups_found(**features):
    contents = {name: Contents() for name in features}
    for name, rows in features.items():
        contents[name].add(rows)
    groups = groups_of_repeats(contents, n_classes=3)
    return None if groups is None else groups.max() + 1


def test_which_repeats_make_groups():
    rng = np.random.default_rng(0)
    fresh = rng.normal(size=(120, 8))
    fives = rng.normal(size=(24, 8)).repeat(5, axis=0)
    one_repeat = np.vstack([fresh[:119], fresh[:1]])
    tags = np.eye(10)[rng.integers(10, size=120)]
    assert groups_found(image=fives, text=tags) == 24
    assert groups_found(image=fresh, text=fives) == 24
    assert groups_found(video=rng.permutation(fives), caption=fresh) == 24
    assert groups_found(image=one_repeat, text=fresh) == 119
    assert groups_found(image=fresh, text=one_repeat) is None
    assert groups_found(image=fresh, text=tags) is None
    assert groups_found(image=fresh, text=fresh[np.arange(120) % 3]) is None  # a prompt a class
    assert groups_found(image=fresh * (np.arange(120) > 9)[:, None], text=fresh) is None


def test_repeats_across_a_given_split_are_counted_and_resplit_mends_them(tmp_path):
    image, text, owners = captioned()
    parts = {"I_tr": image[40:], "T_tr": text[40:], "I_te": image[:40], "T_te": text[:40]}
    np.savez(tmp_path / "all.npz", **parts)
    leaked = np.isin(owners[:40], owners[40:]).sum()
    with pytest.warns(dxm.DxmWarning, match=f"{leaked} of the 40 test rows repeat"):
        dxm.import_dataset(tmp_path / "all.npz", tmp_path / "given")
    data = dxm.import_dataset(tmp_path / "all.npz", tmp_path / "new", resplit=True)
    assert [len(set(split.groups)) for split in data.values()] == [45, 15]
    assert not set(data["train"].groups) & set(data["test"].groups)


@pytest.mark.parametrize(
    ("validation", "sizes"),
    [("train", [8, 4]), ("keep", [5, 3, 4]), ("drop", [5, 4])],
)
def test_where_validation_rows_go(tmp_path, validation, sizes):
    splits = ["train"] * 5 + ["val"] * 3 + ["test"] * 4
    lines = ["a,b,split", *(f"{row}.5,{row * row},{name}" for row, name in enumerate(splits))]
    (tmp_path / "image.csv").write_text("\n".join(lines))
    data = dxm.import_dataset(tmp_path / "image.csv", tmp_path / "data", validation=validation)
    assert [len(split) for split in data.values()] == sizes
    assert np.asarray(data["test"].features["image"])[:, 0].tolist() == [8.5, 9.5, 10.5, 11.5]


def test_a_database_serves_for_training_where_there_is_no_train_split(tmp_path):
    rng = np.random.default_rng(0)
    sizes = {"db": 30, "te": 10}
    parts = {f"{m}_{s}": rng.normal(size=(n, 4)) for m in "IT" for s, n in sizes.items()}
    np.savez(tmp_path / "all.npz", **parts, L_db=np.arange(30) % 2, L_te=np.arange(10) % 2)
    dxm.run(dxm.import_dataset(tmp_path / "all.npz", tmp_path / "data"), tmp_path / "run", "cca")
    assert dxm.info(tmp_path / "run")["training"]["samples"] == 30
    assert "Fitted on gallery" in (tmp_path / "run" / "report.html").read_text()


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["1990", " 7 ", "", "NA", "3.0"], "integer", [1990, 7, None, None, 3]),
        (["1", "0.5", "-1e3"], "number", [1, 0.5, -1000]),
        (["TRUE", "false"], "boolean", [True, False]),
        (["007", "12"], "text", ["007", "12"]),
        (["12345678901234567890"], "text", ["12345678901234567890"]),
        (["NA", "Namibia", ""], "text", ["NA", "Namibia", None]),
        (["", ""], "text", [None, None]),
    ],
)
def test_the_kinds_of_cells(cells, kind, values):
    column = metadata.from_cells(pa.array(cells))
    assert (metadata.kind_of(column), column.to_pylist()) == (kind, values)


def test_metadata_travels_into_hits(tmp_path):
    image, text, _ = captioned()
    table = pa.table(
        {
            "year": [None if row == 31 else 1900 + row for row in range(40)],
            "score": pa.array([0.1] * 40, pa.float32()),
            "../tags": [["=a", str(row)] for row in range(40)],
        }
    )
    splits = {}
    for name, rows in {"train": np.arange(30), "test": np.arange(30, 40)}.items():
        features = {"image": reader_of([image[rows]]), "text": reader_of([text[rows]])}
        ids = [str(row) for row in rows]
        splits[name] = InputRows(
            features, as_labels(rows % 2), ids, metadata=table, metadata_rows=rows
        )
    with writing(tmp_path / "data") as out:
        data = write_dataset(out, splits)
    assert data["test"].metadata.loc["32", "year"] == 1932
    drawn = data.resplit(seed=1)["test"]
    assert drawn.metadata["year"].tolist() == [1900 + int(name) for name in drawn.ids]
    dxm.run(data, tmp_path / "run", "cca")
    facts = dxm.index(tmp_path / "run", data, tmp_path / "index")
    assert facts["metadata"] == {"year": "integer", "score": "number", "../tags": "list"}
    for store in ("run", "index"):
        found = dxm.search(tmp_path / store, source="image", rows=0, top=40)
        for hit in found.results[0]["hits"]:
            year = None if hit["id"] == "31" else 1900 + int(hit["id"])
            assert hit["metadata"] == {
                "year": year,
                "score": 0.1,
                "../tags": ["=a", hit["id"]],
            }
    assert list(found.to_frame().columns[-3:]) == ["year", "metadata.score", "../tags"]
    found.save(tmp_path / "hits.csv")
    assert (
        (tmp_path / "hits.csv")
        .read_text()
        .startswith("query,rank,id,labels,score,year,metadata.score")
    )


def test_an_id_that_repeats_by_mistake_is_not_taken_for_a_group(tmp_path):
    names = [f"p{row}" for row in range(12)]
    rows = [f"{name},{row}.5,{row * row}" for row, name in enumerate(names)]
    (tmp_path / "in").mkdir()
    labels = [f"{name},c{row % 2}" for row, name in enumerate(names)][::-1]
    (tmp_path / "in" / "labels.csv").write_text("\n".join(["image_id,label", *labels]))
    (tmp_path / "in" / "image.csv").write_text("\n".join(["image_id,a,b", *rows]))
    data = dxm.import_dataset(tmp_path / "in", tmp_path / "data", test_size=0)
    assert data["train"].ids.tolist() == names[::-1]  # the labels' order, as in the first release
    rows[5] = rows[5].replace("p5", "p4")
    (tmp_path / "in" / "image.csv").write_text("\n".join(["image_id,a,b", *rows]))
    with pytest.raises(dxm.InputError, match="the id 'p4' 2 times"):
        dxm.import_dataset(tmp_path / "in", tmp_path / "again")
