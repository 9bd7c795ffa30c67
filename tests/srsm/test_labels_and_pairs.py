"""ksrsm with many labels, few or none; the pair model; and calibrated probabilities."""

import numpy as np
import pytest
from helpers import toy, unit
from scipy import linalg

import dxm
from dxm._methods.pairs.linear import RidgeCCA
from dxm._methods.pairs.space import Hubs, PairSpace
from dxm._srsm import kernel_labels

QUICK = {"rank": 64, "neighbours": 16}
SHARED = "The modalities share a space"


def figure(model, rows, metric, labels=None):
    scores = model.similarity(rows["image"], rows["text"], "image", "text")
    return dxm.metrics.evaluate(scores, labels, labels, metrics=[metric])[metric]


def embeddings(n_rows, seed, turned=False):
    """Synthetic pairs in one space, with a gap between the modalities."""
    rng = np.random.default_rng(seed)
    hidden = rng.normal(size=(n_rows, 96))
    image, text = (hidden + rng.normal(size=hidden.shape) for _ in range(2))
    return {"image": image + 1, "text": (text[:, ::-1] if turned else text) - 1}


def classes(labels, seed, n_classes, spread=0.7):
    """Synthetic pairs that depend on their class and on each other."""
    fixed, rng = np.random.default_rng(9), np.random.default_rng(seed)
    hidden = fixed.normal(size=(n_classes, 12))[labels] + spread * rng.normal(
        size=(len(labels), 12)
    )
    return {
        name: (hidden + 0.5 * rng.normal(size=hidden.shape)) @ fixed.normal(size=(12, width))
        for name, width in {"image": 20, "text": 14}.items()
    }


@pytest.mark.parametrize("widths", [(5, 9), (9, 5), (4, 6, 5)])
def test_ridge_cca_solves_its_eigenproblem(widths):
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(80, 4))
    rows = {str(w): hidden @ rng.normal(size=(4, w)) + rng.normal(size=(80, w)) for w in widths}
    found = RidgeCCA.of_rows(rows).solve(0.01)
    joined = np.hstack(list(rows.values()))
    own = [x.T @ x / 80 for x in rows.values()]
    ridged = [block + 0.01 * np.trace(block) * np.eye(len(block)) for block in own]
    cross = joined.T @ joined / 80 - linalg.block_diag(*own)
    values, vectors = linalg.eigh(cross, linalg.block_diag(*ridged))
    np.testing.assert_allclose(found.correlations[:3], values[::-1][:3])
    ours = np.vstack(list(found.directions.values()))[:, :3]
    np.testing.assert_allclose(np.abs((unit(ours.T) * unit(vectors.T[::-1][:3])).sum(axis=1)), 1)


def test_the_hub_correction_is_csls():
    rng = np.random.default_rng(0)
    queries, items, others = (unit(rng.normal(size=(n, 5))) for n in (4, 6, 40))
    hubs = Hubs(0.5, others, usual=0.0)
    space = PairSpace([], hubs={"any": hubs})
    asked, found = (np.column_stack([x, hubs.offsets(x)]) for x in (queries, items))
    of_queries, of_items = (np.sort(x @ others.T)[:, -10:].mean(axis=1) for x in (queries, items))
    csls = 2 * queries @ items.T - of_queries[:, None] - of_items
    np.testing.assert_allclose(2 * space.as_queries(asked) @ space.as_items(found).T, csls)


def test_a_shared_space_is_kept_and_equal_widths_are_not_taken_for_one():
    model = dxm.KernelSRSM().fit(embeddings(120, 0))
    assert model.describe_fit()[SHARED].startswith("yes")
    assert figure(model, embeddings(100, 1), "pair_recall@1") > 0.95
    assert figure(dxm.CCA().fit(embeddings(120, 0)), embeddings(100, 1), "pair_recall@1") < 0.7
    assert dxm.KernelSRSM().fit(embeddings(400, 0, turned=True)).describe_fit()[SHARED] == "no"


def test_without_labels_it_beats_cca_and_says_what_it_chose(tmp_path):
    np.savez(tmp_path / "all.npz", **toy(500)[0])
    data = dxm.import_dataset(tmp_path / "all.npz", tmp_path / "data", test_size=0.4)
    ours, theirs = (dxm.run(data, tmp_path / name, name).scores for name in ("ksrsm", "cca"))
    for direction, scores in ours.items():
        assert scores["pair_recall@10"] >= theirs[direction]["pair_recall@10"]
    assert "CCA with" in (tmp_path / "ksrsm" / "report.html").read_text()
    model = dxm.load_model(tmp_path / "ksrsm")
    with pytest.raises(dxm.InputError, match="fitted without labels"):
        model.predict(data["test"].features["text"], "text")
    with pytest.raises(dxm.InputError, match="pair_weight can't be 0"):
        dxm.run(data, tmp_path / "other", "ksrsm", params={"pair_weight": 0})
    dxm.testing.check_method("ksrsm", toy(60)[0])


def test_unlabelled_rows_help():
    labels = np.arange(300) % 6
    rows, test = classes(labels, 0, 6), classes(labels, 1, 6)
    few = dxm.KernelSRSM(**QUICK).fit({m: x[:12] for m, x in rows.items()}, labels[:12])
    helped = dxm.KernelSRSM(**QUICK).fit(rows, np.where(np.arange(300) < 12, labels, np.nan))
    assert figure(helped, test, "map", labels) > figure(few, test, "map", labels) + 0.1
    assert helped.describe_fit()["Unlabelled rows"].startswith("288")


@pytest.mark.parametrize("n_classes", [150, 600])
def test_very_many_classes(n_classes, tmp_path):
    labels, asked = np.arange(600) % n_classes, np.arange(200) % 100
    rows, test = classes(labels, 0, n_classes, 0.4), classes(asked, 1, n_classes, 0.4)
    dxm.KernelSRSM(**QUICK).fit(rows, labels).save(tmp_path / "model")
    model = dxm.load_model(tmp_path / "model")
    assert figure(model, test, "map", asked) > figure(dxm.CCA().fit(rows), test, "map", asked)
    assert model.transform(test["text"], "text").shape[1] < min(n_classes, 512) + 130
    assert model.predict_proba(test["text"], "text").shape == (200, n_classes)
    assert (model.predict(test["text"], "text") == asked).mean() > 20 / n_classes


def test_short_codes_keep_the_chance_of_sharing_a_class():
    chances = np.random.default_rng(0).dirichlet(np.full(2000, 0.001), 50)
    short = kernel_labels.shortened(chances, seed=0)
    lengths = np.linalg.norm(chances, axis=1)
    errors = (short @ short.T - chances @ chances.T) / np.outer(lengths, lengths)
    assert errors.std() < 0.05


@pytest.mark.parametrize("method", [dxm.KernelSRSM, dxm.SRSM, dxm.SM, dxm.SCM, dxm.LCFS, dxm.JFSSL])
def test_probabilities_are_as_sure_as_they_are_right(method):
    labels, asked = np.arange(600) % 4, np.arange(1000) % 4
    params = QUICK | {"pair_weight": 0} if method is dxm.KernelSRSM else {}
    model = method(**params).fit(classes(labels, 0, 4, 1.8), labels)
    rows = classes(asked, 1, 4, 1.8)["text"]
    chances = model.predict_proba(rows, "text")
    predicted = model.predict(rows, "text")
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    np.testing.assert_array_equal(model.classes_[chances.argmax(axis=1)], predicted)
    assert chances.max(axis=1).mean() == pytest.approx((predicted == asked).mean(), abs=0.08)


@pytest.mark.parametrize("n_rows", [2, 3, 5])
@pytest.mark.parametrize("name", ["ksrsm", "srsm", "sm"])
def test_a_handful_of_rows(name, n_rows):
    features, labels = toy(n_rows, classes=("cat", "dog"))
    model = getattr(dxm, dxm.methods(name)[name]["class"])().fit(features, labels)
    assert np.isfinite(model.similarity(*features.values(), "image", "text")).all()
    assert np.isfinite(model.predict_proba(features["text"], "text")).all()
