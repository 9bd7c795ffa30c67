"""``cosine`` needs equal widths and has no parameters, so the common contract can't try it."""

import pickle

import numpy as np
import pytest
from helpers import refusal, toy
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics.pairwise import cosine_similarity

import dxm

FEATURES, _ = toy(40, widths=(8, 8))
IMAGE, TEXT = FEATURES["image"], FEATURES["text"]


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_scores_are_cosines_whatever_it_was_fitted_on(layout, tmp_path):
    model = clone(dxm.Cosine()).fit({"image": np.zeros((1, 8)), "text": np.ones((1, 8))})
    model.save(tmp_path / "model")
    queries = np.vstack([IMAGE, np.zeros(8)])
    for one in (model, dxm.load_model(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        scores = one.similarity(layout(queries), layout(TEXT), "image", "text")
        np.testing.assert_allclose(scores, cosine_similarity(queries, TEXT), atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(model.transform(layout(TEXT), "text"), axis=1), 1)
    assert model.transform(TEXT[:0], "text").shape == (0, 8)


def test_unequal_widths_are_refused(toy_store, tmp_path):
    message = refusal("run", toy_store, "-o", tmp_path / "run", "--method", "cosine")
    assert "image has 12, text has 8" in message
    assert not (tmp_path / "run").exists()


def test_it_alone_needs_no_training_split(tmp_path):
    near = IMAGE + np.random.default_rng(0).normal(size=IMAGE.shape) * IMAGE.std() / 2
    np.savez(tmp_path / "data.npz", image_test=IMAGE, text_test=near)
    data = dxm.import_dataset(tmp_path / "data.npz", tmp_path / "data")
    assert list(data) == ["test"]
    result = dxm.run(data, tmp_path / "run", "cosine", metrics=["pair_recall@1"])
    expected = np.mean(cosine_similarity(IMAGE, near).argmax(axis=1) == np.arange(40))
    assert result.scores["image->text"]["pair_recall@1"] == pytest.approx(expected)
    for split in ("train", "test", "all"):
        assert dxm.fit(data, tmp_path / split, "cosine", split=split)["method"] == "cosine"

    class MightLearn(dxm.Cosine):
        def fit_blocks(self, data):
            super().fit_blocks(data)

    for method in ("cca", MightLearn):
        with pytest.raises(dxm.InputError, match=r"no split 'train'.*cosine.*--resplit"):
            dxm.run(data, tmp_path / "other", method)
