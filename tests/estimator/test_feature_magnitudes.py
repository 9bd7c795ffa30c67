"""Features at any scale get the scores of the unscaled ones, or a refusal."""

import numpy as np
import pytest
from helpers import command, command_json, refusal, toy
from scipy import sparse

import dxm

METHODS = dxm.methods()
QUICK = {"n_atoms": 6, "max_iter": 1}


def uneven(n_rows, seed):
    """In several units, with a constant feature and one that only the queries have."""
    features, labels = toy(n_rows, seed, widths=(5, 5))
    extra = [np.full(n_rows, 0.1), np.arange(n_rows) % 2 * seed]
    units = np.geomspace(1, 1e4, 5)
    return {m: np.column_stack([np.log(x) * units, *extra]) for m, x in features.items()}, labels


(TRAIN, LABELS), (TEST, TEST_LABELS) = uneven(45, 0), uneven(15, 1)


def fitted(name, scaled):
    quick = {key: value for key, value in QUICK.items() if key in METHODS[name]["params"]}
    model = getattr(dxm, METHODS[name]["class"])(**quick)
    return model.fit({m: scaled(m, rows) for m, rows in TRAIN.items()}, LABELS)


def scores(model, scaled):
    sides = (scaled(m, rows) for m, rows in TEST.items())
    return model.similarity(*sides, source="image", target="text")


def by(dtype=float, layout=np.asarray, **scales):
    return lambda modality, rows: layout((rows * scales.get(modality, 1)).astype(dtype))


@pytest.mark.parametrize("name", METHODS)
def test_every_method(name):
    model = fitted(name, by())
    expected = scores(model, by())
    for scaled in (by(image=1e45, text=1e-45), by("f4", image=1e-30, text=1e30)):
        np.testing.assert_allclose(scores(fitted(name, scaled), scaled), expected, atol=1e-4)
    for scaled, message in (
        (by(image=1e160), "image is too large"),
        (by(text=1e-170), "text is too small"),
        (by(layout=sparse.csr_array, image=1e-170), "image is too small"),
    ):
        with pytest.raises(dxm.InputError, match=message):
            fitted(name, scaled)
        with pytest.raises(dxm.InputError, match=message):
            scores(model, scaled)


@pytest.mark.parametrize(("scale", "size"), [(1e160, "large"), (1e-170, "small")])
def test_imports_and_queries(scale, size, toy_run, tmp_path):
    features, labels = toy()
    np.savez(tmp_path / "a.npz", image=features["image"] * scale, text=features["text"], L=labels)
    message = f"a.npz:image is too {size} to compute with"
    assert message in refusal("import", tmp_path / "a.npz", "-o", tmp_path / "out")
    queries = ("--queries", f"{tmp_path}/a.npz:image")
    assert message in refusal("search", toy_run, "--from", "image", *queries)


def test_a_tiny_row_among_others_keeps_its_direction():
    model = fitted("cosine", by())
    one_tiny = np.where(np.arange(15) == 3, 1e-170, 1)[:, None]
    np.testing.assert_allclose(scores(model, by(image=one_tiny)), scores(model, by()), atol=1e-8)


def test_a_run_whose_scores_nearly_all_tie_says_so(toy_run, tmp_path):
    (train, labels), (test, test_labels) = toy(30), toy(30, 1)
    test["text"][2:] = 0
    arrays = {"I_tr": train["image"], "T_tr": train["text"], "L_tr": labels}
    np.savez(tmp_path / "a.npz", I_te=test["image"], T_te=test["text"], L_te=test_labels, **arrays)
    dxm.import_dataset(tmp_path / "a.npz", tmp_path / "data")
    run = ("run", tmp_path / "data", "-o", tmp_path / "run", "--method", "cca", "--workers", 0)
    note = "In image->text, nearly all items tie for 30 of 30 queries"
    assert f"Warning: {note}" in command(*run).stderr
    assert f"Warning: {note}" in command(*run).stderr  # when it is reused, too
    assert note in command_json(*run)["notes"][0]
    assert "nearly all items tie" in (tmp_path / "run" / "report.html").read_text()
    assert dxm.evaluate(toy_run).notes == []
