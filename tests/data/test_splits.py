"""No split, fold or repeat has a row or a group on both sides, and a repeat keeps the protocol."""

import shutil
import tempfile
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, refusal
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import dxm
from dxm._report import figures
from dxm._report.study import figures as study_figures

pytestmark = pytest.mark.filterwarnings("ignore::dxm.DxmWarning")
#: For each fit of a Spy: its seed, and the numbers of the rows that it was given at each step.
FITS = []


class Spy(dxm.Method):
    """The first feature of a text is the number of its row."""

    grid: ClassVar = {"width": [2]}

    def __init__(self, *, width=3, random_state=0):
        self.width = width
        self.random_state = random_state

    def fit(self, features, labels=None, groups=None):
        fit = {"seed": self.random_state, "train": numbers(features["text"]), "groups": groups}
        FITS.append(fit | {"test": [], "gallery": []})
        self.fitted_ = True
        return self

    def transform(self, rows, modality, target=None):
        if modality == "text":
            FITS[-1]["test" if target else "gallery"] += numbers(rows)
        return rows[:, 1 : self.width]


class Lucky(dxm.Method):
    """Its seed decides how much noise it adds."""

    def __init__(self, *, seed=0):
        self.seed = seed

    def fit(self, features, labels=None):
        self.noise_ = np.random.default_rng(self.seed).uniform(0, 3)
        return self

    def transform(self, rows, modality, target=None):
        return rows[:, 1:] + self.noise_ * np.sin(1000 * rows[:, 1:])


@pytest.fixture(autouse=True, scope="module")
def _without_figures():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(figures, "figures", lambda *given: [])
        patch.setattr(study_figures, "figures", lambda *given: [])
        yield


def numbers(texts):
    return np.asarray(texts)[:, 0].astype(int).tolist()


def synthetic(owners, n_classes=3):
    """A row for each caption, whose image is its owner's."""
    rng = np.random.default_rng(0)
    centres = 2 * np.eye(4)[np.arange(owners.max() + 1) % n_classes]
    image = (centres + rng.normal(size=centres.shape))[owners]
    text = centres[owners] + rng.normal(size=image.shape)
    text[:, 0] = np.arange(len(owners))
    return {"image": image, "text": text, "labels": owners % n_classes}


def imported(folder, arrays, splits, layout="lists", **options):
    """``splits`` has the rows of each. They are saved as lists, as copies, or with ids from 0."""
    folder.mkdir(exist_ok=True)
    if layout == "lists":
        words = {"test": "query", "gallery": "db"}
        saved = arrays | {f"{words.get(name, name)}_idx": rows for name, rows in splits.items()}
    else:
        saved = {f"{key}_{s}": arrays[key][rows] for key in arrays for s, rows in splits.items()}
    if layout == "counted":
        saved |= {f"ids_{name}": np.arange(len(rows)) for name, rows in splits.items()}
    if layout == "single":
        saved |= {f"{m}_train": saved[f"{m}_train"].astype("f4") for m in ("image", "text")}
    np.savez(folder / "all.npz", **saved)
    return dxm.import_dataset(folder / "all.npz", folder / "data", validation="keep", **options)


def fits_of(job, *arguments, **options):
    FITS.clear()
    result = job(*arguments, **options)
    assert not getattr(result, "failures", None)
    return list(FITS)


@st.composite
def sources(draw):
    """Rows in units, which are groups or duplicates, and splits that may overlap and leak."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    owners = np.repeat(np.arange(48), rng.integers(1, draw(st.sampled_from([2, 4])), 48))
    arrays = synthetic(owners)
    kind = draw(st.sampled_from(["found", "stated", "tags"]))
    if kind == "stated":  # nothing but the column shows the groups
        arrays |= {"group": 100 + owners, "image": rng.normal(size=arrays["image"].shape)}
    if kind == "tags":  # too poor to show a group, so only whole duplicates belong together
        owners = np.arange(len(owners))
        arrays["image"] = rng.integers(1, 3, arrays["image"].shape).astype(float)
    rows = np.append(
        np.arange(len(owners)), rng.integers(len(owners), size=draw(st.integers(0, 6)))
    )
    arrays = {key: values[rows] for key, values in arrays.items()}
    if draw(st.booleans()):
        del arrays["labels"]

    order = rng.permutation(len(rows)) if draw(st.booleans()) else np.arange(len(rows))
    test, rest = order[:14], order[14:]
    splits = draw(
        st.sampled_from(
            [
                {"train": rest, "test": test},
                {"train": order[10:], "test": test},
                {"train": rest[8:], "val": rest[:8], "test": test},
                {"train": rng.permutation(rest)[:30], "gallery": rest, "test": test},
                {"train": rng.permutation(order)[:40], "gallery": order, "test": test},
                {"gallery": order, "test": test},
            ]
        )
    )
    layouts = ["lists", "copies", "counted", *["single"] * ("train" in splits)]
    return arrays, splits, draw(st.sampled_from(layouts)), owners


@settings(derandomize=True, deadline=None, database=None, max_examples=25, phases=[Phase.generate])
@given(sources(), st.integers(0, 99))
def test_no_split_fold_or_repeat_has_a_row_or_a_group_on_both_sides(source, seed):
    arrays, splits, layout, owners = source
    options = {} if "labels" in arrays else {"gallery": "test"}  # pairs lie within one split
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = imported(folder / "given", arrays, splits, layout)
        anew = imported(folder / "anew", arrays, splits, layout, resplit=True, seed=seed)
        for drawn in (data.resplit(0.3, seed), anew):
            train, test = (numbers(drawn[split].features["text"]) for split in ("train", "test"))
            assert not set(owners[train]) & set(owners[test])
            assert set(train + test) == set(range(len(owners)))

        study = {"repeats": 2, "tune": True, "folds": 2, "seed": seed} | options
        fits = fits_of(dxm.benchmark, data, folder / "study", Spy, **study)
        assert len(fits) == 6
        fits += fits_of(dxm.tune, data, folder / "tuning", Spy, folds=2)
        for fit in fits:
            assert fit["train"]
            assert fit["test"]
            assert not set(owners[fit["train"]]) & set(owners[fit["test"]])
            # A method's own hold-outs go by these groups.
            groups = np.arange(len(fit["train"])) if fit["groups"] is None else fit["groups"]
            theirs = owners[fit["train"]]
            assert len(set(zip(theirs, groups, strict=True))) == len(set(theirs))


HASHING = {"test": np.arange(30), "gallery": np.arange(30, 150), "train": np.arange(149, 89, -1)}


@pytest.mark.parametrize("layout", ["lists", "copies", "counted", "single"])
def test_a_row_in_two_splits_is_one_row(layout, tmp_path):
    arrays = synthetic(np.arange(150))
    data = imported(tmp_path / "given", arrays, HASHING, layout)
    anew = imported(tmp_path / "anew", arrays, HASHING, layout, resplit=True)
    for drawn in (data.resplit(), data.resplit(train_per_class=5), anew):
        rows = [row for split in drawn.values() for row in numbers(split.features["text"])]
        assert sorted(rows) == list(range(150))
    assert dxm.fit(data, tmp_path / "model", "cca", split="all")["training"]["samples"] == 150


@pytest.mark.parametrize("layout", ["lists", "copies"])
@pytest.mark.parametrize("gallery", [None, "gallery"])
def test_repeats_keep_a_gallery_with_the_training_rows_inside(layout, gallery, tmp_path):
    data = imported(tmp_path, synthetic(np.arange(150)), HASHING, layout)
    fits = fits_of(dxm.benchmark, data, tmp_path / "study", Spy, repeats=3, gallery=gallery)
    for fit in fits:
        assert [len(fit[name]) for name in ("test", "gallery", "train")] == [30, 120, 60]
        assert set(fit["train"]) < set(fit["gallery"]) == set(range(150)) - set(fit["test"])
        assert np.bincount(np.array(fit["test"]) % 3).tolist() == [10, 10, 10]
    assert len({tuple(fit["test"]) for fit in fits}) == 3
    for name in ("report.html", "table.txt"):
        assert "60 train rows are in gallery" in (tmp_path / "study" / name).read_text()
    call = ["benchmark", tmp_path / "data", "-o", tmp_path / "sized", "--gallery", "gallery"]
    assert "--repeats alone" in refusal(*call, "--test-size", 0.2)


def test_queries_inside_the_gallery_stay_there_and_are_never_trained_on(tmp_path):
    splits = {"test": np.arange(30), "gallery": np.arange(150)}
    data = imported(tmp_path, synthetic(np.arange(150)), splits, "copies")
    fits = fits_of(dxm.benchmark, data, tmp_path / "study", Spy, repeats=2)
    fits += fits_of(dxm.benchmark, data, tmp_path / "own", Spy)
    for fit in fits:
        assert (len(fit["test"]), len(fit["gallery"])) == (30, 150)
        assert set(fit["train"]) == set(range(150)) - set(fit["test"])
    dxm.run(data, tmp_path / "run", "cca")
    assert dxm.info(tmp_path / "run")["training"]["samples"] == 120


def test_repeats_keep_validation_rows_apart_and_the_sizes_of_uneven_groups(tmp_path):
    owners = np.repeat(np.arange(90), 1 + np.arange(90) % 4)
    parts = {"train": owners < 54, "val": owners // 18 == 3, "test": owners >= 72}
    splits = {name: np.flatnonzero(marks) for name, marks in parts.items()}
    data = imported(tmp_path, synthetic(owners), splits)
    for fit in fits_of(dxm.benchmark, data, tmp_path / "study", Spy, repeats=3):
        for name in ("train", "test"):
            assert len(fit[name]) == len(splits[name])
            assert len(set(owners[fit[name]])) == len(set(owners[splits[name]]))


def test_unseen_classes_stay_unseen(tmp_path):
    arrays = synthetic(np.arange(160), n_classes=4)
    seen, unseen = (np.flatnonzero(marks) for marks in (arrays["labels"] < 2, arrays["labels"] > 1))
    splits = {"train": seen, "test": unseen[:20], "gallery": unseen[20:]}
    data = imported(tmp_path / "gallery", arrays, splits)
    fits = fits_of(dxm.benchmark, data, tmp_path / "study", Spy, repeats=2)
    for fit in fits:
        assert fit["train"] == seen.tolist()
        assert sorted(fit["test"] + fit["gallery"]) == unseen.tolist()
    assert fits[0]["test"] != fits[1]["test"]

    # Every draw is then the same, so its lack of spread must not make a difference certain.
    data = imported(tmp_path / "plain", arrays, {"train": seen, "test": unseen})
    methods = ["cca", "cca ridge=1.0001"]
    once = dxm.benchmark(data, tmp_path / "once", methods)
    thrice = dxm.benchmark(data, tmp_path / "thrice", methods, repeats=3)
    assert thrice.protocol["test_rows"] == 80
    assert all(a["p"] >= b["p"] for a, b in zip(thrice.tests, once.tests, strict=True))


@pytest.mark.parametrize("column", ["group", "image_id"])
@pytest.mark.parametrize("suffix", ["npz", "parquet"])
def test_a_group_reaches_into_a_split_in_which_it_has_one_row(column, suffix, tmp_path):
    owners = np.arange(90) % 30
    arrays = synthetic(np.arange(90)) | {column: 100 + owners}
    splits = {"train": np.arange(20, 90), "test": np.arange(20)}
    if suffix == "npz":
        data = imported(tmp_path, arrays, splits, "copies")
    else:
        (tmp_path / "in").mkdir()
        for name, rows in splits.items():
            table = pa.table({key: values[rows].tolist() for key, values in arrays.items()})
            pq.write_table(table, tmp_path / "in" / f"{name}.parquet")
        data = dxm.import_dataset(tmp_path / "in", tmp_path / "data")
    train, test = (owners[numbers(split.features["text"])] for split in data.resplit().values())
    assert not set(train) & set(test)


def test_a_given_split_that_leaks_says_so_with_its_figures(tmp_path):
    splits = {"train": np.arange(20, 90), "test": np.arange(30)}
    data = imported(tmp_path, synthetic(np.arange(90)), splits)
    [note] = dxm.run(data, tmp_path / "run", "cca").notes
    assert "10 of the 30 test rows repeat" in note
    with pytest.warns(dxm.DxmWarning, match="10 of the 30 test rows repeat"):
        dxm.benchmark(data, tmp_path / "study", "cca")


def test_an_audit_holds_out_a_group_that_reaches_into_the_training_split(tmp_path):
    owners = np.arange(120) % 60
    arrays = synthetic(np.arange(120)) | {"group": 100 + owners}
    splits = {"train": np.arange(60), "test": np.arange(60, 120)}
    data = imported(tmp_path, arrays, splits)
    dxm.fit(data, tmp_path / "model", Spy)
    fits = fits_of(dxm.predict, tmp_path / "model", data, split="test", audit=True, method=Spy)
    assert len(fits) == 5
    for fit in fits:
        assert fit["test"]
        assert not set(owners[fit["train"]]) & set(owners[fit["test"]])


def test_repeats_keep_the_protocol_of_a_released_store(tmp_path):
    shutil.unpack_archive(ROOT / "tests" / "released" / "format-2.tar.xz", tmp_path)
    data = dxm.open_dataset(tmp_path / "grouped-dataset")
    result = dxm.benchmark(data, tmp_path / "study", "cca", repeats=2)
    assert (result.protocol["train_rows"], result.protocol["test_rows"]) == (24, 8)


def test_each_repeat_has_its_own_seed(tmp_path):
    data = imported(tmp_path, synthetic(np.arange(150)), HASHING)
    for number, (method, seed, expected) in enumerate(
        [(Spy, None, 0), (Spy, 5, 5), (Spy(random_state=9), 5, 9), (Spy(random_state=None), 2, 2)]
    ):
        study = {"repeats": 2, "tune": True, "folds": 2, "seed": seed}
        fits = fits_of(dxm.benchmark, data, tmp_path / str(number), method, **study)
        assert [fit["seed"] for fit in fits] == [expected] * 3 + [expected + 1] * 3


def test_a_method_does_not_beat_itself_under_another_seed(tmp_path):
    data = imported(tmp_path, synthetic(np.arange(300)), {"test": np.arange(150)})
    methods = {"three": Lucky(seed=3), "four": Lucky(seed=4)}
    repeated = dxm.benchmark(data, tmp_path / "repeated", methods, repeats=6)
    once = dxm.benchmark(data, tmp_path / "once", methods)
    for name, method in methods.items():
        dxm.run(data, tmp_path / name, method)
    compared = dxm.compare([tmp_path / name for name in methods])
    assert compared.tests[0]["difference"] > 0.05
    for result in (repeated, once, compared):
        assert min(test["p"] for test in result.tests) > 0.05
