"""ksrsm on synthetic embeddings of a two-tower encoder, beside the cosine that it starts from."""

from itertools import product

import numpy as np
import pytest
from helpers import mean_ap, unit

import dxm
from dxm._index import ranker

WIDTH, N_CLASSES, N_TAUGHT, N_PLACES = 96, 10, 8, 12
DIRECTIONS = list(product(["image", "text"], repeat=2))
_fixed = np.random.default_rng(9)
OF_CLASS, OF_PLACE = (_fixed.normal(size=(n, WIDTH)) for n in (N_CLASSES, N_PLACES))
OF_IMAGES, OF_TEXTS, OF_CAPTIONS = _fixed.normal(size=(3, WIDTH))
#: Something that only a learned space finds in both modalities.
TURN = np.linalg.qr(_fixed.normal(size=(WIDTH, WIDTH)))[0][:4]


def collection(n_rows, n_classes, seed, turned=0.0):
    """Features, classes and places. A pair shows a thing of its class, in its place."""
    rng = np.random.default_rng(seed)
    labels, places = np.arange(n_rows) % n_classes, rng.integers(N_PLACES, size=n_rows)
    shown = 0.6 * OF_CLASS[labels] + 0.6 * OF_PLACE[places] + rng.normal(size=(n_rows, WIDTH))
    image, text = (rng.normal(shown, 0.7 + turned / 8) for _ in range(2))
    hidden = turned * rng.normal(size=(n_rows, 4))
    image[:, :4] += hidden
    features = {"image": image + OF_IMAGES, "text": text + hidden @ TURN + OF_TEXTS + OF_CAPTIONS}
    return features, labels, places


def typed(meanings):
    """A typed text lacks what all captions have."""
    return meanings + 0.5 * OF_TEXTS


def beside_cosine(model, queries, items, source, target, relevant):
    found = mean_ap(relevant, model.similarity(queries, items, source, target))
    return found - mean_ap(relevant, unit(queries) @ unit(items).T)


@pytest.fixture(scope="module")
def model():
    features, labels, _ = collection(240, N_TAUGHT, 0)
    return dxm.KernelSRSM().fit(features, labels)


@pytest.mark.parametrize("target", ["image", "text"])
def test_words_that_name_no_class_are_found_as_by_the_cosine(model, target):
    features, _, places = collection(300, N_TAUGHT, 1)
    relevant = np.arange(N_PLACES)[:, None] == places
    assert beside_cosine(model, typed(OF_PLACE), features[target], "text", target, relevant) > -0.03


def test_within_a_class_the_other_words_decide(model):
    features, labels, places = collection(600, N_TAUGHT, 1)
    asked = np.arange(N_TAUGHT)
    phrases = typed(OF_CLASS[asked] + OF_PLACE[asked])
    relevant = (asked[:, None] == labels) & (asked[:, None] == places)
    assert beside_cosine(model, phrases, features["image"], "text", "image", relevant) > -0.03


@pytest.mark.parametrize(("source", "target"), DIRECTIONS)
def test_taught_classes_gain_and_others_lose_little(model, source, target):
    queries, asked, _ = collection(150, N_CLASSES, 2)
    items, labels, _ = collection(300, N_CLASSES, 3)
    for rows, least_gain in ((asked < N_TAUGHT, 0.4), (asked >= N_TAUGHT, -0.1)):
        search = (queries[source][rows], items[target], source, target)
        assert beside_cosine(model, *search, asked[rows, None] == labels) > least_gain


def test_a_caption_finds_its_own_image(model):
    features, _, _ = collection(300, N_CLASSES, 1)
    scores = model.similarity(features["text"], features["image"], "text", "image")
    assert (scores.argmax(axis=1) == np.arange(300)).mean() > 0.97


def test_an_empty_row_has_finite_scores(model):
    rows = np.vstack([np.zeros(WIDTH), OF_TEXTS])
    assert np.isfinite(model.similarity(rows, rows, "text", "image")).all()


@pytest.mark.parametrize("is_labelled", [True, False])
def test_beside_a_learned_space_it_is_stored_scanned_and_explained(
    tmp_path, monkeypatch, is_labelled
):
    features, labels, _ = collection(400, N_TAUGHT, 0, turned=5.0)
    model = dxm.KernelSRSM(rank=64, neighbours=16).fit(features, labels if is_labelled else None)
    assert len(model._pairing_.space.parts) == 2
    model.save(tmp_path / "model")
    data = dxm.import_dataset(features, tmp_path / "data", test_size=0)
    dxm.index(tmp_path / "model", data, tmp_path / "index")
    queries = np.vstack([typed(OF_PLACE[:3]), collection(3, 3, 1)[0]["text"]])
    monkeypatch.setattr(ranker, "SCANNED_WORK", 0)
    with dxm.open_index(tmp_path / "index") as index:
        for target, items in features.items():
            expected = model.similarity(queries, items, "text", target)
            found = index.search(queries=queries, source="text", target=target, explain=True)
            scanned = index._snapshot().ranker("text", target)
            assert scanned._scanner is not None
            for answer, scores in zip(found.results, expected, strict=True):
                rows = [hit["row"] for hit in answer["hits"]]
                assert rows == np.argsort(-scores)[:10].tolist()
                parts = [hit["explanation"] for hit in answer["hits"]]
                totals = [part["class"] + part["pair"] for part in parts]
                np.testing.assert_allclose(totals, scores[rows], atol=1e-4)
            cosines = scanned.absolute(model.transform(items, target))
            given = unit(queries) @ unit(items).T
            np.testing.assert_allclose(cosines(model.transform(queries, "text")), given, atol=1e-9)


def test_a_hits_fit_is_the_cosine_of_its_rank_whatever_the_filter(model, tmp_path):
    features, labels, _ = collection(80, N_TAUGHT, 1)
    model.save(tmp_path / "model")
    data = dxm.import_dataset(features | {"labels": labels}, tmp_path / "data", test_size=0)
    dxm.index(tmp_path / "model", data, tmp_path / "index")
    query = collection(1, 1, 2)[0]["text"]
    [scores] = model.similarity(query, features["image"], "text", "image")
    rows = np.argsort(-scores)
    [cosines] = np.sort(unit(query) @ unit(features["image"]).T)[:, ::-1]
    with dxm.open_index(tmp_path / "index") as index:
        yardstick = index._snapshot().yardstick("text", "image")
        for ranks in (np.arange(10), np.arange(1, 10, 3)):
            hits = rows[None, ranks]
            [fits] = yardstick.fits(model.transform(query, "text"), hits, scores[hits])
            np.testing.assert_allclose(fits, cosines[ranks], atol=1e-3)
