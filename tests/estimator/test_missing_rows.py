import json
import warnings

import numpy as np
import pytest
from helpers import toy

import dxm

FEATURES, LABELS = toy(120)
ROWS = np.arange(120)
HAS = {"image": ROWS % 5 != 0, "text": (ROWS % 5 != 1) & (ROWS % 5 != 2)}
GAPPED = {m: np.where(HAS[m][:, None], rows, np.nan) for m, rows in FEATURES.items()}
COMPLETE = HAS["image"] & HAS["text"]
SPLIT = np.where(ROWS < 80, "train", "test")
LEFT_OUT = r"left out \d+ training rows that lack"


class Unit(dxm.Method):
    """It would turn an empty row into NaN."""

    def fit(self, features, labels=None):
        self.counts_ = [len(labels), *(len(rows) for rows in features.values())]
        assert all(np.asarray(rows).all() for rows in features.values())
        return self

    def transform(self, rows, modality, target=None):
        return rows[:, :4] / np.linalg.norm(rows, axis=1, keepdims=True)


def quietly(job, *arguments, **keywords):
    with warnings.catch_warnings(action="ignore", category=dxm.DxmWarning):
        return job(*arguments, **keywords)


def stored(folder, has=HAS, features=FEATURES, **others):
    gapped = {m: np.where(has[m][:, None], rows, np.nan) for m, rows in features.items()}
    folder.mkdir(exist_ok=True)
    np.savez(folder / "data.npz", y=LABELS, split=SPLIT, **gapped, **others)
    return quietly(dxm.import_dataset, folder / "data.npz", folder / "data")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("gaps"))


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "cca"
    with pytest.warns(dxm.DxmWarning, match="cca left out 48"):
        dxm.run(data, folder, "cca", block_rows=1)
    return folder


@pytest.mark.parametrize("method", [dxm.SRSM, dxm.SM])
def test_each_modality_is_fitted_on_the_rows_that_have_it(method):
    model = method().fit(GAPPED, LABELS)
    for m, rows in FEATURES.items():
        alone = method().fit({m: rows[HAS[m]]}, LABELS[HAS[m]])
        np.testing.assert_allclose(model.transform(rows, m), alone.transform(rows, m), atol=1e-6)


@pytest.mark.parametrize("method", [dxm.KernelSRSM, dxm.SRSM, dxm.SM])
@pytest.mark.parametrize("has_pairs", [True, False])
def test_pairs_are_optional(method, has_pairs):
    apart = {
        m: np.where(((m == "text") == ROWS % 2)[:, None], x, np.nan) for m, x in FEATURES.items()
    }
    if has_pairs:
        model = method(pair_weight=0.3).fit(GAPPED, LABELS)
    else:
        with pytest.warns(dxm.DxmWarning, match="so pair_weight is 0"):
            model = method(pair_weight=0.3).fit(apart, LABELS)
    assert (model.n_samples_, model.pair_weight_) == (120, 0.3 * has_pairs)
    assert (model.predict(FEATURES["text"], "text") == LABELS).mean() > 0.6


@pytest.mark.parametrize("method", [dxm.CCA, dxm.SCM, dxm.LCFS, dxm.JFSSL])
def test_other_methods_get_the_complete_rows(method):
    with pytest.warns(dxm.DxmWarning, match=LEFT_OUT):
        model = method().fit(GAPPED, LABELS)
    alone = method().fit({m: rows[COMPLETE] for m, rows in FEATURES.items()}, LABELS[COMPLETE])
    sides = (*FEATURES.values(), *FEATURES)
    np.testing.assert_allclose(model.similarity(*sides), alone.similarity(*sides), atol=1e-6)


def test_fit_honours_the_stored_masks(data):
    train = data["train"]
    with pytest.warns(dxm.DxmWarning, match=LEFT_OUT):
        assert dxm.CCA().fit(train.features).n_samples_ == 32
    for features in (train.features, {m: rows[:80] for m, rows in GAPPED.items()}):
        with pytest.warns(dxm.DxmWarning, match=LEFT_OUT):
            assert Unit().fit(features, labels=train.labels).counts_ == [32] * 3


def test_too_few_rows_are_refused():
    features = FEATURES | {"text": np.where(ROWS[:, None] == 0, FEATURES["text"], np.nan)}
    for method in (dxm.CCA, Unit):
        with pytest.raises(dxm.InputError, match="1 of the 120"):
            method().fit(features, LABELS)
    with pytest.raises(dxm.InputError, match="rows that have text"):
        dxm.SM().fit(features, LABELS)


def counted(model, features, has, groups, source, target):
    def distinct(m):
        rows = ROWS[has[m] & (SPLIT == "test")]
        return np.array(list({(groups[row], *features[m][row]): row for row in rows}.values()))

    queries, items = distinct(source), distinct(target)
    scores = model.similarity(features[source][queries], features[target][items], source, target)
    precisions, ranks = [], []
    for query, row in zip(queries, scores, strict=True):
        ranked = items[np.argsort(-row)]
        places = np.flatnonzero(LABELS[ranked] == LABELS[query]) + 1
        precisions.append(np.mean(np.arange(1, len(places) + 1) / places))
        ranks.extend(np.flatnonzero(groups[ranked] == groups[query])[:1] + 1)
    return {
        "map": np.mean(precisions),
        "pair_recall@10": np.mean(np.array(ranks) <= 10),
        "percentage@0.2": np.mean(np.array(ranks) <= np.ceil(len(items) / 5)),
        "median_rank": np.median(ranks),
    }


@pytest.mark.parametrize("grouped", [False, True])
def test_figures_against_a_count(tmp_path, grouped):
    groups = np.where(ROWS % 6 < 3, ROWS, ROWS - 3) if grouped else ROWS
    features = FEATURES | {"image": FEATURES["image"][groups]}
    data = stored(tmp_path, features=features, **({"group": groups} if grouped else {}))
    result = quietly(dxm.run, data, tmp_path / "run", Unit())
    model = quietly(Unit().fit, FEATURES, LABELS)
    for direction, scores in result.scores.items():
        expected = counted(model, features, HAS, groups, *direction.split("->"))
        if grouped:
            expected["median_rank"] //= 1
        assert {name: scores[name] for name in expected} == pytest.approx(expected)
    page = (tmp_path / "run" / "report.html").read_text()
    assert "16 query rows lack text" in page
    assert "left out 48" in page


def test_search_passes_over_missing_rows(run):
    answers = dxm.search(run, source="image", all_rows=True, top=99).results
    assert len(answers) == 32
    assert {int(hit["id"]) for hit in answers[0]["hits"]} == set(ROWS[80:][HAS["text"][80:]])
    for query in ({"rows": 0}, {"ids": "80"}):
        with pytest.raises(dxm.InputError, match="'80', has no image"):
            dxm.search(run, source="image", **query)


def test_compare_needs_the_same_gaps(run, tmp_path):
    scores = dxm.evaluate(run).scores
    for row in dxm.compare([run], metrics=["map", "pair_recall@10"]).scores:
        if row["direction"] in scores:
            assert row["value"] == pytest.approx(scores[row["direction"]][row["metric"]])
    other = stored(tmp_path, HAS | {"image": ROWS >= 0})
    quietly(dxm.run, other, tmp_path / "other", "cca")
    with pytest.raises(dxm.InputError, match="differ in the rows that lack"):
        dxm.compare([run, tmp_path / "other"])


def test_tuning(data, tmp_path):
    result = quietly(dxm.tune, data, tmp_path / "tuning", "sm", grid={"ridge": [1.0]}, folds=2)
    assert result.trials[0]["mean"] > 0.45


def test_a_direction_without_pairs_keeps_its_other_figures(tmp_path):
    features, _ = toy(120, widths=(12, 8, 6))
    has = {"image": ROWS >= 0, "text": (ROWS < 80) | (ROWS % 3 == 0)}
    has["audio"] = (ROWS < 80) | ~has["text"]
    data = stored(tmp_path, has, features)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        result = dxm.run(data, tmp_path / "run", "cca")
    assert "median_rank" in result.scores["image->text"]
    assert "median_rank" not in result.scores["audio->text"]
    assert "nan" not in str(result)
    json.dumps(result.scores, allow_nan=False)
    with pytest.warns(dxm.DxmWarning, match="is left out"):
        dxm.compare([tmp_path / "run"], tmp_path / "both", metrics=["pair_recall@10"])
    train = data.resplit(0.5)["train"]
    np.testing.assert_array_equal(train.absent["text"], ~has["text"][train.ids.astype(int)])
