"""Another system's score matrix gives that system's figures, or is refused with the cause."""

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from helpers import command_json, refusal, toy
from safetensors.numpy import save_file
from scipy import io, sparse
from sklearn.datasets import dump_svmlight_file

import dxm
from dxm._evaluation import given_scores
from dxm._io.scores import matrix as reader

FORWARD = "image->text"
pytestmark = pytest.mark.filterwarnings("ignore:.*is square:dxm.DxmWarning")


class Case:
    """A run of srsm, whose scores tie, and the matrix that its model gives."""

    def __init__(self, folder, **arrays):
        np.savez(folder / "all.npz", **arrays)
        self.store, self.run = folder / "data", folder / "srsm"
        self.data = dxm.import_dataset(folder / "all.npz", self.store)
        self.figures = dxm.run(self.data, self.run, "srsm").scores
        self.test = self.data["test"]
        self.matrix = self.scores_for(self.test)

    def scores_for(self, gallery):
        images, texts = self.test.features["image"], gallery.features["text"]
        return dxm.load_model(self.run).similarity(images, texts, "image", "text")

    def evaluate(self, scores, out, **options):
        ends = {"source": "image", "target": "text"}
        return dxm.evaluate(self.data, scores=scores, output=out / "given", **ends | options)

    def check(self, scores, out, **options):
        found = self.evaluate(scores, out, **options).scores
        assert found == {FORWARD: pytest.approx(self.figures[FORWARD], abs=1e-9)}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    features, labels = toy(96)
    ids = np.array([f"photo{number}" for number in range(96)])
    return Case(tmp_path_factory.mktemp("plain"), **features, labels=labels, ids=ids)


@pytest.fixture(scope="module")
def captions(tmp_path_factory):
    features, labels = toy(144)
    owners = np.arange(144) % 48
    features["image"] = features["image"][owners]
    return Case(tmp_path_factory.mktemp("captions"), **features, labels=labels, group=owners)


def save_hdf5(path, scores):
    with h5py.File(path, "w") as file:
        file["results/sims"] = scores


def frame(scores):
    return pd.DataFrame(scores).rename(columns=str)


SAVERS = {
    "s.npy": np.save,
    "fortran.npy": lambda path, scores: np.save(path, np.asfortranarray(scores)),
    "s.npz:sims": lambda path, scores: np.savez_compressed(path, sims=scores, other=scores.T),
    "sparse.npz": lambda path, scores: sparse.save_npz(path, sparse.csc_array(scores)),
    "s.mat": lambda path, scores: io.savemat(path, {"S": scores}),
    "s.h5": save_hdf5,
    "s.zarr": lambda path, scores: zarr.save_array(path, scores),
    "s.safetensors": lambda path, scores: save_file({"scores": scores}, path),
    "s.txt": np.savetxt,
    "s.csv.gz": lambda path, scores: np.savetxt(path, scores, delimiter=","),
    "pandas.csv": lambda path, scores: frame(scores).to_csv(path),
    "no-index.csv": lambda path, scores: frame(scores).to_csv(path, index=False),
    "german.csv": lambda path, scores: frame(scores).to_csv(path, sep=";", decimal=","),
    "s.parquet": lambda path, scores: frame(scores).to_parquet(path),
    "lists.parquet": lambda path, scores: pd.DataFrame({"scores": list(scores)}).to_parquet(path),
    "s.xlsx": lambda path, scores: frame(scores).to_excel(path),
    "s.svm": lambda path, scores: dump_svmlight_file(scores, np.zeros(len(scores)), str(path)),
}


@pytest.mark.parametrize("address", SAVERS)
def test_a_saved_matrix_gives_its_models_figures(address, plain, tmp_path):
    SAVERS[address](tmp_path / address.partition(":")[0], plain.matrix)
    plain.check(tmp_path / address, tmp_path)


def test_the_run_stands_alone_and_compare_takes_it(plain, tmp_path):
    np.save(tmp_path / "s.npy", plain.matrix)
    given = ["--scores", tmp_path / "s.npy", "--from", "image", "--to", "text", "--name", "theirs"]
    call = ["evaluate", plain.store, *given, "-o", tmp_path / "given", "--workers", 0]
    assert command_json(*call)["method"] == "theirs"
    assert command_json(*call)["blocks"]["computed"] == 0
    np.save(tmp_path / "s.npy", plain.matrix.T)
    assert "--overwrite" in refusal(*call)

    (tmp_path / "s.npy").unlink()
    compared = dxm.compare([plain.run, tmp_path / "given"], metrics=["map", "ndcg@3"])
    assert {(test["difference"], test["p"]) for test in compared.tests} == {(0, 1)}
    with pytest.raises(dxm.InputError, match="no model"):
        dxm.load_model(tmp_path / "given")
    with pytest.raises(dxm.InputError, match="score matrix"):
        dxm.search(tmp_path / "given", source="image", rows=0)


def test_rows_and_columns_that_have_ids_may_come_in_any_order(plain, tmp_path):
    ids = plain.test.ids.tolist()
    named = pd.DataFrame(plain.matrix, ids, ids).sample(frac=1, random_state=0).iloc[:, ::-1]
    named.to_csv(tmp_path / "named.csv")
    plain.check(tmp_path / "named.csv", tmp_path / "file")
    plain.check(named.T, tmp_path / "frame", transpose=True)
    with pytest.raises(dxm.InputError, match="'stranger' is none"):
        plain.evaluate(named.rename(index={ids[0]: "stranger"}), tmp_path)
    with pytest.raises(dxm.InputError, match=f"is named for the image of '{ids[0]}'"):
        plain.evaluate(named.rename(index={ids[0]: ids[1]}), tmp_path)


@pytest.mark.parametrize("spelling", [str.upper, "images/{}.JPG".format, "{}_".format])
def test_ids_are_known_in_another_spelling(spelling, plain, tmp_path):
    ids = plain.test.ids.tolist()
    named = pd.DataFrame(plain.matrix, ids, map(spelling, ids)).iloc[::-1, ::-1]
    plain.check(named, tmp_path)


def test_names_that_leave_the_order_open_are_warned_of_or_refused(plain, tmp_path):
    ids = plain.test.ids.tolist()
    with pytest.warns(dxm.DxmWarning, match="columns of scores have names that are not the data"):
        plain.check(pd.DataFrame(plain.matrix, ids, [f"{id}a" for id in ids]), tmp_path)
    with pytest.raises(dxm.InputError, match=r"columns of scores don't have.*Give both their ids"):
        plain.check(pd.DataFrame(plain.matrix, ids).add_prefix("V").iloc[::-1], tmp_path)


def test_a_text_file_in_another_encoding(plain, tmp_path):
    frame(plain.matrix).add_prefix("n°").to_csv(tmp_path / "s.csv", encoding="cp1252")
    with pytest.raises(dxm.InputError, match="--encoding"):
        plain.evaluate(tmp_path / "s.csv", tmp_path)
    plain.check(tmp_path / "s.csv", tmp_path, encoding="cp1252")


def test_an_image_may_be_listed_once_or_for_each_caption(captions, tmp_path):
    _, firsts = np.unique(captions.test.groups, return_index=True)
    once = captions.matrix[np.sort(firsts)]
    captions.check(captions.matrix, tmp_path / "each")
    captions.check(once, tmp_path / "once")
    captions.check(once.T, tmp_path / "turned", transpose=True)
    with pytest.raises(dxm.InputError, match=r"36 rows and 12 columns.*It is transposed"):
        captions.evaluate(once.T, tmp_path)
    with pytest.raises(dxm.InputError, match="transposed or in another order"):
        captions.evaluate(captions.matrix.T, tmp_path)


def test_another_gallery(plain, tmp_path):
    scores = plain.scores_for(plain.data["train"])
    expected = dxm.run(plain.data, tmp_path / "run", "srsm", gallery="train").scores[FORWARD]
    assert plain.evaluate(scores, tmp_path, gallery="train").scores[FORWARD] == expected


def test_only_the_order_counts(plain, tmp_path):
    plain.check(1e-30 * plain.matrix, tmp_path / "tiny")
    plain.check(-plain.matrix, tmp_path / "distances", distances=True)
    is_last = plain.matrix == plain.matrix.min(axis=1, keepdims=True)
    plain.check(np.where(is_last, -1e30, plain.matrix), tmp_path / "masked")
    plain.check(np.where(is_last, -np.inf, plain.matrix), tmp_path / "unranked")


def test_a_matrix_is_read_a_few_rows_at_a_time(plain, tmp_path, monkeypatch):
    taken, stored = [], reader.ScoreMatrix.stored
    monkeypatch.setattr(given_scores, "rows_per_chunk", lambda width: 5)
    monkeypatch.setattr("dxm._io.scores.plausibility.SAMPLED", 5)
    monkeypatch.setattr(
        reader.ScoreMatrix, "stored", lambda self, rows: taken.append(rows) or stored(self, rows)
    )
    plain.check(plain.matrix, tmp_path)
    assert max(map(len, taken)) == 5


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (lambda scores: scores, "is square, so its shape can't show its orientation"),
        (lambda scores: -scores, "worse than chance. If it holds distances, pass --distances"),
        (lambda scores: np.random.default_rng(1).permutation(scores), "no better than chance"),
    ],
)
def test_a_doubt_is_a_warning(change, note, plain, tmp_path):
    with pytest.warns(dxm.DxmWarning, match=note):
        plain.evaluate(change(plain.matrix), tmp_path)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda s: s[1:], {}, "23 rows and 24 columns, but its rows must be the image of the 24"),
        (lambda s: np.tile(s, (3, 1)), {"gallery": "train"}, "It is transposed. Pass --transpose"),
        (lambda s: s.ravel(), {}, r"is not a matrix of numbers.*\(576,\)"),
        (lambda s: np.where(np.eye(24, k=2), np.nan, s), {}, "nan for query 0 and item 2"),
        (lambda s: s, {"source": "photo"}, "no modality 'photo'. It has: image, text"),
        (lambda s: s, {"source": "text"}, "are both text"),
        (lambda s: s, {"target": None}, "needs --from and --to"),
    ],
)
def test_a_wrong_matrix_is_refused(change, options, message, plain, tmp_path):
    with pytest.raises(dxm.InputError, match=message):
        plain.evaluate(change(plain.matrix), tmp_path, **options)
    assert not (tmp_path / "given").exists()
