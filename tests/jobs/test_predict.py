import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import command, command_json, refusal, toy

import dxm

pytestmark = pytest.mark.filterwarnings("ignore:.*(no test split|no sample of)")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def imported(name, features, **others):
    np.savez(name, **features, **others)
    return dxm.import_dataset(f"{name}.npz", name, test_size=0)


def test_a_row_is_labelled_by_the_modalities_that_it_has(toy_run):
    features, _ = toy(9, seed=5)
    model = dxm.load_model(toy_run)
    image, text = (model.predict_proba(rows, modality) for modality, rows in features.items())
    expected = np.sqrt(image * text) / np.sqrt(image * text).sum(axis=1, keepdims=True)
    expected[0], expected[1] = text[0], image[1]
    features["image"][0] = features["text"][1] = np.nan
    imported("new", features, ids=[f"={row}" for row in range(9)])

    printed = command_json("predict", toy_run, "new", "-o", "tags.csv", "--workers", 0)["results"]
    assert [row["label"] for row in printed] == list(model.classes_[expected.argmax(axis=1)])
    assert [row["confidence"] for row in printed] == pytest.approx(expected.max(axis=1))
    with open("tags.csv", newline="") as file:
        assert list(csv.reader(file))[:2] == [
            ["id", "label", "confidence"],
            ["'=0", printed[0]["label"], repr(printed[0]["confidence"])],
        ]
    found = dxm.predict(toy_run, "new", "tags.parquet")
    found.save("tags.json")
    with open("tags.json") as file:
        assert json.load(file) == pd.read_parquet("tags.parquet").to_dict("records") == printed
    assert "=8" in str(found)
    assert "=8" in found._repr_html_()
    assert ".csv, .parquet, .json" in refusal("predict", toy_run, "new", "-o", "tags.xls")
    assert "inside" in refusal("predict", toy_run, "new", "-o", "new/tags.csv")


def test_a_model_of_several_labels_lists_the_likely_ones():
    features, labels = toy(60)
    marks = np.column_stack([labels == "cat", labels != "owl", labels == "owl"]).astype(int)
    data = imported("data", features, labels=marks)
    dxm.fit(data, "model", "sm")
    model = dxm.load_model("model")
    chances = [model.predict_proba(rows, modality) for modality, rows in features.items()]
    likely = np.prod(chances, axis=0) > np.prod(1 - np.array(chances), axis=0)
    found = dxm.predict("model", data).results
    assert [set(row["labels"]) for row in found] == [set(model.classes_[row]) for row in likely]
    assert likely.sum(axis=1).max() == 2


class Nearest(dxm.Method):
    """It is sure of the label of the nearest training row, and so of its own rows' labels."""

    def fit(self, features, labels=None):
        self.rows_ = {modality: np.asarray(rows) for modality, rows in features.items()}
        self.classes_, self.labels_ = np.unique(np.asarray(labels), return_inverse=True)
        return self

    def transform(self, rows, modality, target=None):
        distances = ((rows[:, None] - self.rows_[modality]) ** 2).sum(axis=2)
        return np.eye(len(self.classes_))[self.labels_[distances.argmin(axis=1)]]

    def predict_proba(self, rows, modality):
        return 0.98 * self.transform(rows, modality) + 0.01


def test_the_audit_never_judges_a_row_by_a_model_that_saw_its_group():
    rng = np.random.default_rng(0)
    groups = np.arange(60) // 2
    places = 10 * np.eye(3)[groups % 2] + rng.normal(size=(30, 3))[groups]
    places[:2, 2] += 5  # the nearest row to no other
    features = {m: places + 0.01 * rng.normal(size=(60, 3)) for m in ("image", "text")}
    labels = np.array(["a", "b"])[groups % 2]
    labels[:2] = "b"
    ids = [f"r{row}" for row in range(60)]
    data = imported("data", features, labels=labels, ids=ids, group=groups)
    dxm.fit(data, "model", Nearest())
    assert dxm.predict("model", data, method=Nearest).results[0]["label"] == "b"

    def doubted(collection):
        frame = dxm.predict("model", collection, audit=True, method=Nearest).to_frame()
        assert frame["suspicion"].is_monotonic_decreasing
        return set(frame["id"][frame["label_suspicion"] > 0.5])

    few = imported(
        "few", {m: rows[:4] for m, rows in features.items()}, labels=labels[:4], ids=ids[:4]
    )
    assert doubted(data) == doubted(few) == {"r0", "r1"}
    shutil.move("data", "moved")
    assert doubted(
        imported("again", features, labels=labels, ids=[*ids[:59], "x"], group=groups)
    ) == {"r0", "r1"}
    with pytest.warns(dxm.DxmWarning, match="training rows aren't at hand"):
        assert doubted(few) == set()


def test_a_method_without_probabilities_audits_pairs_but_gives_no_labels():
    rng = np.random.default_rng(0)
    image = rng.normal(size=(80, 16))
    text = image + 0.3 * rng.normal(size=image.shape)
    text[[3, 40]] = text[[40, 3]]
    data = imported("data", {"image": image, "text": text}, ids=[f"r{row}" for row in range(80)])
    dxm.fit(data, "model", "cca")
    assert "no probabilities" in refusal("predict", "model", "data")
    command("predict", "model", "data", "--audit", "-o", "audit.csv", "--workers", 0)
    first = pd.read_csv("audit.csv")[:2]
    assert (set(first["id"]), set(first["doubt"])) == ({"r3", "r40"}, {"pair"})
