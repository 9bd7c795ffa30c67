"""One row or column that drowns the others is resisted or named, and sound data is left alone."""

import warnings

import numpy as np
import pytest
from helpers import shared
from scipy import sparse

import dxm

pytestmark = pytest.mark.undrawn

N_ROWS, N_TRAIN, STRAY_ROW = 240, 160, 37
LABELS = np.arange(N_ROWS) % 4
QUICK = {"slim2": {"n_atoms": 8, "max_iter": 2}, "dscmr": {"max_iter": 2, "hidden": 32}}
QUICK |= {"ksrsm": {"pair_weight": 0}}


def synthetic(width, seed):
    rng = np.random.default_rng(seed)
    return 0.7 * rng.normal(size=(4, width))[LABELS] + rng.normal(size=(N_ROWS, width))


SIGNED, TEXT = synthetic(24, 0), synthetic(16, 1)
COUNTS = np.random.default_rng(2).poisson(np.exp(synthetic(120, 3) / 2)).astype(float)
SPARSE = np.where(synthetic(400, 4) > 1.9, (-1.0) ** np.arange(400), 0.0)
FILE_SIZES = np.random.default_rng(5).lognormal(12, 1.5, (N_ROWS, 1))


class Centred(dxm.Method):
    def fit(self, features, labels=None):
        self.means_ = {m: rows.mean(axis=0) for m, rows in features.items()}
        self.count_ = len(labels)
        return self

    def transform(self, rows, modality, target=None):
        return (rows - self.means_[modality])[:, :16]


def with_stray_row(rows):
    return np.where(np.arange(len(rows))[:, None] == STRAY_ROW, 1e4 * rows, rows)


def stored(folder, image):
    folder.mkdir()
    split = np.where(np.arange(N_ROWS) < N_TRAIN, "train", "test")
    ids = [f"p{row}" for row in range(N_ROWS)]
    np.savez(folder / "data.npz", image=image, text=TEXT, labels=LABELS, split=split, ids=ids)
    return dxm.import_dataset(folder / "data.npz", folder / "data")


def said_by(job, *arguments, **keywords):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = job(*arguments, **keywords)
    return result, " ".join(str(one.message) for one in caught if one.category is dxm.DxmWarning)


def fitted(image, method):
    """The model, its MAP on the test rows, and its warnings."""
    model = getattr(dxm, dxm.methods(method)[method]["class"])(**QUICK.get(method, {}))
    train = {"image": image[:N_TRAIN], "text": TEXT[:N_TRAIN]}
    _, said = said_by(model.fit, train, LABELS[:N_TRAIN])
    scores = model.similarity(image[N_TRAIN:], TEXT[N_TRAIN:], "image", "text")
    labels = LABELS[N_TRAIN:]
    return model, dxm.metrics.mean_average_precision(scores, labels, labels), said


@pytest.mark.parametrize("method", ["ksrsm", "slim2", "sm", "cca", "mdcr", "dscmr"])
def test_a_stray_row_is_left_out_and_named(method):
    model, figure, said = fitted(with_stray_row(SIGNED), method)
    assert figure > fitted(SIGNED, method)[1] - 0.03
    assert "In image, the training row 37 (from 0) is" in said
    assert model.n_samples_ == N_TRAIN - 1


def test_every_command_names_the_row(tmp_path):
    data = stored(tmp_path / "stray", with_stray_row(SIGNED))
    result, said = said_by(dxm.run, data, tmp_path / "run", "slim2", params=QUICK["slim2"])
    assert "In image, the training row 'p37' is" in said
    assert result.scores["image->text"]["map"] > fitted(SIGNED, "slim2")[1] - 0.03
    assert dxm.info(tmp_path / "run")["training"]["samples"] == N_TRAIN - 1
    assert "times as long" in (tmp_path / "run" / "report.html").read_text()
    assert "'p37'" in said_by(dxm.fit, data, tmp_path / "model", "pls")[1]
    grid = {"ridge": [1]}
    assert "'p37'" in said_by(dxm.tune, data, tmp_path / "tuning", "cca", grid=grid, folds=2)[1]
    assert "'p37'" in said_by(dxm.benchmark, data, tmp_path / "study", ["pls"])[1]
    assert "'p37'" in said_by(dxm.fit, data, tmp_path / "own", Centred)[1]
    assert dxm.load_model(tmp_path / "own", method=Centred).count_ == N_TRAIN


@pytest.mark.parametrize(("image", "method"), [(SIGNED, "srsm"), (COUNTS, "sm")])
def test_a_row_stays_where_its_length_has_no_effect(image, method):
    _, sound, _ = fitted(image, method)
    assert fitted(with_stray_row(image), method)[1:] == (pytest.approx(sound), "")


@pytest.mark.parametrize("method", ["ksrsm", "pls"])
@pytest.mark.parametrize("image", [SIGNED, COUNTS, SPARSE], ids=["signed", "counts", "sparse"])
def test_a_stray_column_is_resisted(image, method):
    _, figure, said = fitted(np.hstack([image, FILE_SIZES]), method)
    assert figure > fitted(image, method)[1] - 0.03
    assert not said


def test_srsm_names_a_stray_column():
    *_, said = fitted(np.hstack([COUNTS, FILE_SIZES]), "srsm")
    assert "In image, column 120 (from 0) is so large" in said


@pytest.mark.parametrize("seed", range(5))
def test_word_counts_with_a_long_tail_raise_no_alarm(seed):
    rng = np.random.default_rng(seed)
    lengths = 10 * (1 + rng.pareto(1.0, (N_ROWS, 1)))
    counts = sparse.csr_array(rng.poisson(lengths / np.arange(1, 301) / 6).astype(float))
    model, said = said_by(dxm.CCA().fit, {"image": SIGNED, "text": counts})
    assert (model.n_samples_, said) == (N_ROWS, "")


@pytest.mark.parametrize("name", ["multiview/emotions.mat", "multiview/uci_all.mat"])
def test_real_measurements_raise_no_alarm(name, tmp_path):
    data, _ = said_by(dxm.import_dataset, shared(name), tmp_path / "data")
    _, said = said_by(dxm.PLS(preprocess="centre").fit, data["train"].features)
    assert not said
