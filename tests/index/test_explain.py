import shutil

import numpy as np
import pytest
from helpers import command, command_json, unit

import dxm


def explained(store, **query):
    return dxm.search(store, source="image", top=3, explain=True, **query)


def test_the_training_items_are_those_of_the_sparse_codes(toy_store, toy_run):
    data = dxm.open_dataset(toy_store)
    train, test = data["train"], data["test"]
    found = explained(toy_run, rows=4, queries=test.features["image"][4:5])
    by_row, by_features = (answer["hits"] for answer in found.results)
    for hit, again in zip(by_row, by_features, strict=True):
        explanation = hit["explanation"]
        assert (explanation["class"], explanation["pair"]) == (pytest.approx(hit["score"]), 0)
        items = explanation["training_items"]
        assert [i["id"] for i in again["explanation"]["training_items"]] == [i["id"] for i in items]
        shared = [one["label"] for one in explanation["classes"]]
        for side, modality, row in (("query", "image", 4), ("hit", "text", hit["row"])):
            rows, atoms = test.features[modality][row : row + 1], train.features[modality][:]
            [code] = dxm.sparse_code(unit(rows), unit(atoms), penalty=0.1).toarray()
            best = [a for a in np.argsort(-code) if code[a] > 0 and train.labels[a] in shared][:3]
            own = [item for item in items if item["side"] == side]
            assert [item["id"] for item in own] == list(train.ids[best])
            assert [item["labels"] for item in own] == [[name] for name in train.labels[best]]
            assert [item["weight"] for item in own] == pytest.approx(code[best], abs=1e-3)


def test_every_form_shows_the_explanation(toy_run, tmp_path):
    found = explained(toy_run, rows=4)
    flags = ("search", toy_run, "--from", "image", "--row", 4, "--top", 3, "--explain")
    assert command_json(*flags)["results"] == found.results
    explanation = found.results[0]["hits"][0]["explanation"]
    for name in ("hits.html", "hits.csv"):
        found.save(tmp_path / name)
    texts = [(tmp_path / name).read_text() for name in ("hits.html", "hits.csv")]
    for text in (*texts, command(*flags).stdout, found._repr_html_(), found.to_frame()["why"][0]):
        assert f"the query is like {explanation['training_items'][0]['id']} (" in text
    assert f"class {explanation['class']:.4f} + pair 0.0000" in texts[0]


def test_both_parts_add_up_and_outlast_a_removal(toy_store, tmp_path):
    dxm.fit(toy_store, tmp_path / "model", dxm.KernelSRSM(rank=16, neighbours=8, pair_weight=0.5))
    dxm.index(tmp_path / "model", toy_store, tmp_path / "index", split="test")
    shutil.rmtree(tmp_path / "model")
    hits = explained(tmp_path / "index", ids="test-4").results[0]["hits"]
    for hit in hits:
        explanation = hit["explanation"]
        assert min(explanation["class"], explanation["pair"]) > 0
        assert explanation["class"] + explanation["pair"] == pytest.approx(hit["score"], abs=1e-7)
        assert {item["side"] for item in explanation["training_items"]} == {"query", "hit"}
    dxm.remove(tmp_path / "index", ids=["test-5"])
    after = explained(tmp_path / "index", ids="test-4").results[0]["hits"]
    assert after[0]["explanation"]["training_items"] == hits[0]["explanation"]["training_items"]


@pytest.mark.parametrize("space", ["target", "image"])
def test_the_atoms_of_coupled_dictionaries_make_up_the_score(toy_store, tmp_path, space):
    dxm.fit(toy_store, tmp_path / "model", dxm.SliM2(n_atoms=3, max_iter=2, space=space))
    dxm.index(tmp_path / "model", toy_store, tmp_path / "index", split="test")
    for hit in explained(tmp_path / "index", rows=4).results[0]["hits"]:
        atoms = hit["explanation"]["atoms"]
        added = [atom["contribution"] for atom in atoms]
        assert added == sorted(added, reverse=True)
        assert hit["score"] - 1e-7 <= sum(added) <= 1.5 * hit["score"]  # negative ones are left out
        assert atoms[0]["labels"][0] in ("cat", "dog", "owl")
