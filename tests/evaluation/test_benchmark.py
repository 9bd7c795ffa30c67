"""A results table: its figures, its splits, its resumption and its failures."""

import os
import shlex
import sys
from contextlib import suppress
from itertools import permutations
from typing import ClassVar

import dask
import numpy as np
import pytest
from faults import Killed, stopping
from helpers import command, command_json, refusal, toy
from scipy import stats
from sklearn.metrics import average_precision_score

import dxm
from dxm._plugins.methods import BUILT_IN
from dxm._store import lease

pytestmark = [pytest.mark.filterwarnings("ignore::dxm.DxmWarning"), pytest.mark.undrawn]
FORWARD = "image->text"
#: The first feature and the groups of the training rows, for each fit of a Spy.
FITS = []


class Spy(dxm.Method):
    grid: ClassVar = {"width": [2, 4]}

    def __init__(self, *, width=3):
        self.width = width

    def fit(self, features, labels=None, groups=None):
        FITS.append(set(features["image"][:, 0].tolist()))
        self.n_rows_ = len(features["image"])
        return self

    def transform(self, rows, modality, target=None):
        return rows[:, : self.width]


class Fragile(Spy):
    """Fails in its second fit."""

    def __init__(self, *, width=3, how="raise"):
        self.width = width
        self.how = how

    def fit(self, features, labels=None):
        super().fit(features)
        if len(FITS) == 2 and self.how == "exit":
            sys.exit(0)
        if len(FITS) == 2:
            raise ZeroDivisionError("no <b>luck</b>")
        return self


@pytest.fixture(autouse=True)
def no_fits_yet():
    FITS.clear()


def imported(folder, **arrays):
    np.savez(folder / "all.npz", **arrays)
    return dxm.import_dataset(folder / "all.npz", folder / "data")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    features, labels = toy(60)
    return imported(tmp_path_factory.mktemp("plain"), **features, labels=labels)


@pytest.fixture(scope="module")
def captions(tmp_path_factory):
    """Thirty images with three captions each."""
    features, labels = toy(90)
    owners = np.arange(90) % 30
    features["image"] = features["image"][owners]
    return imported(tmp_path_factory.mktemp("captions"), **features, labels=labels, group=owners)


def first_features(split):
    return set(np.asarray(split.features["image"])[:, 0].tolist())


def test_means_spreads_and_tests_are_those_of_a_script(data, tmp_path):
    result = dxm.benchmark(data, tmp_path, ["cca", "pls"], repeats=4, test_size=0.4, seed=7)
    expected = {}
    for seed in range(7, 11):
        train, test = (data.resplit(0.4, seed)[name] for name in ("train", "test"))
        relevant = test.labels[:, None] == test.labels
        for name, cls in [("cca", dxm.CCA), ("pls", dxm.PLS)]:
            model = cls().fit(train.features, train.labels)
            for a, b in permutations(test.features):
                scores = model.similarity(test.features[a], test.features[b], a, b)
                figure = np.mean(list(map(average_precision_score, relevant, scores)))
                expected.setdefault((name, f"{a}->{b}"), []).append(figure)
    for (name, direction), values in expected.items():
        found = result.methods[name][direction]["map"]
        assert found["values"] == pytest.approx(values, abs=1e-9)
        assert found["mean"] == pytest.approx(np.mean(values))
        assert found["std"] == pytest.approx(np.std(values, ddof=1))

    # Nadeau and Bengio widen the ordinary paired test's error by the root of 1 + n·test/train.
    plain = stats.ttest_rel(expected["cca", FORWARD], expected["pls", FORWARD])
    widened = abs(plain.statistic) / np.sqrt(1 + 4 * 24 / 36)
    [test] = [test for test in result.tests if test["direction"] == FORWARD]
    assert test["p"] == pytest.approx(2 * stats.t.sf(widened, 3))
    least = min(result.tests, key=lambda test: test["p"])
    assert least["p_corrected"] == pytest.approx(min(3 * least["p"], 1))


@pytest.mark.parametrize("gallery", [None, "train"])
def test_one_split_gives_the_figures_of_run_and_compare(gallery, captions, tmp_path):
    methods = {"srsm": "srsm", "mdcr": "mdcr"}  # the one has ties, the other a map a direction
    result = dxm.benchmark(captions, tmp_path / "study", methods, gallery=gallery)
    for name in methods:
        run = dxm.run(captions, tmp_path / name, name, gallery=gallery)
        for direction, scores in run.scores.items():
            found = {m: spread["mean"] for m, spread in result.methods[name][direction].items()}
            assert found == pytest.approx(scores, abs=1e-9)
    compared = dxm.compare([tmp_path / name for name in methods])
    for found, expected in zip(result.tests, compared.tests, strict=True):
        assert found == pytest.approx(expected)
    for found, expected in zip(result.intervals, compared.scores, strict=True):
        assert (found["low"], found["high"]) == pytest.approx((expected["low"], expected["high"]))


def test_methods_get_the_same_splits_which_part_no_group(captions, tmp_path):
    result = dxm.benchmark(captions, tmp_path, [Spy(), Spy(width=2)], repeats=3, train_per_class=4)
    assert FITS[0::2] == FITS[1::2]
    assert FITS[0] != FITS[2] != FITS[4]
    assert [len(images) for images in FITS] == [12] * 6
    assert (result.protocol["train_rows"], result.protocol["test_rows"]) == (36, 54)
    assert not FITS[4] & first_features(captions.resplit(seed=2, train_per_class=4)["test"])


def test_tuning_stays_inside_each_training_split(data, tmp_path):
    result = dxm.benchmark(data, tmp_path / "study", Spy, repeats=2, tune=True, folds=3)
    fits = list(FITS)
    assert len(fits) == 2 * (2 * 3 + 1)
    for number in range(2):
        split = data.resplit(seed=number)
        *trials, final = fits[7 * number : 7 * number + 7]
        assert final == first_features(split["train"])
        assert all(trial < final for trial in trials)
        tuned = dxm.tune(split, tmp_path / f"tuning{number}", Spy, folds=3)
        assert result.settings["test_benchmark:Spy"]["tuned"][number] == tuned.best
        run = dxm.run(split, tmp_path / f"run{number}", Spy(**tuned.best))
        values = result.methods["test_benchmark:Spy"][FORWARD]["map"]["values"]
        assert values[number] == pytest.approx(run.scores[FORWARD]["map"])


def test_a_cell_writes_nothing_into_the_current_folder(data, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    os.utime(".", (0, 0))
    dxm.benchmark(data, tmp_path / "study", "cca")
    assert os.stat(".").st_mtime == 0


def test_a_parameter_that_is_set_is_not_tuned(data, tmp_path):
    result = dxm.benchmark(data, tmp_path, {"spy": Spy}, tune=True, params={"width": 1})
    assert len(FITS) == 1
    assert result.settings["spy"]["params"] == {"width": 1}


class WithPreset(Spy):
    presets: ClassVar = {"wide": {"width": 5, "scale": 2}}

    def __init__(self, *, width=3, scale=1):
        self.width = width
        self.scale = scale


def test_a_preset_gives_way_to_parameters_that_are_set(data, tmp_path):
    plain = f"{__name__}:WithPreset preset=wide"
    methods = {"plain": plain, "own": f"{plain} width=4 scale=7"}
    result = dxm.benchmark(data, tmp_path, methods, params={"scale": 3}, tune=True)
    assert result.settings["plain"]["params"] == {"width": 5, "scale": 3}
    assert result.settings["own"]["params"] == {"width": 4, "scale": 7}
    assert result.settings["plain"]["grid"] == {}
    assert "preset=wide" in result.command
    with pytest.raises(dxm.InputError, match="It has: wikipedia, nuswide"):
        dxm.benchmark(data, tmp_path, "slim2 preset=pascal")


def test_only_new_cells_are_computed(data, tmp_path):
    def blocks(methods, repeats):
        result = dxm.benchmark(data, tmp_path / "grown", methods, repeats=repeats)
        return result, (result.blocks["computed"], result.blocks["reused"])

    assert blocks([Spy], 2)[1] == (2, 0)
    assert blocks([Spy, "cca"], 2)[1] == (2, 2)
    assert blocks([Spy, "cca ridge=7"], 2)[1] == (2, 2)
    grown, counts = blocks([Spy, "cca"], 3)
    assert counts == (2, 4)
    assert len(FITS) == 3
    at_once = dxm.benchmark(data, tmp_path / "at-once", [Spy, "cca"], repeats=3)
    assert (grown.methods, grown.tests) == (at_once.methods, at_once.tests)
    assert (tmp_path / "grown" / "table.csv").read_bytes().decode() == at_once.to_csv()
    fewer, counts = blocks(["cca"], 2)
    assert counts == (0, 2)
    assert (tmp_path / "grown" / "table.txt").read_text() == f"{fewer}\n"


@pytest.mark.parametrize("change", [{"seed": 1}, {"test_size": 0.5}, {"gallery": "train"}])
def test_cells_of_other_splits_are_never_mixed_in(change, data, tmp_path):
    dxm.benchmark(data, tmp_path, Spy, repeats=2)
    with pytest.raises(dxm.InputError, match="--overwrite"):
        dxm.benchmark(data, tmp_path, Spy, repeats=2, **change)
    again = dxm.benchmark(data, tmp_path, Spy, repeats=2, overwrite=True, **change)
    assert again.blocks == {"computed": 2, "reused": 0}


def test_an_edited_method_is_computed_again(data, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    results = []
    for columns in (":2", "-3:"):
        (tmp_path / "edited.py").write_text(
            "import dxm\nclass Mine(dxm.Method):\n"
            "    def fit(self, features, labels=None):\n        self.fitted_ = True\n"
            "        return self\n"
            "    def transform(self, rows, modality, target=None):\n"
            f"        return rows[:, {columns}]\n"
        )
        results.append(dxm.benchmark(data, tmp_path / "study", ["edited:Mine", "cca"]))
        del sys.modules["edited"]
    assert results[1].blocks == {"computed": 1, "reused": 1}
    assert results[0].methods["edited:Mine"] != results[1].methods["edited:Mine"]


def test_a_table_that_is_stopped_as_it_grows_loses_no_cell(data, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 0)  # a "killed" writer's process lives on
    dxm.benchmark(data, tmp_path / "clean", Spy, repeats=1)
    with stopping() as writes:
        expected = dxm.benchmark(data, tmp_path / "clean", Spy, repeats=2)
    for number in [*range(6), *range(6, len(writes), 12)]:  # the report's files are all alike
        out = tmp_path / str(number)
        dxm.benchmark(data, out, Spy, repeats=1)
        with stopping(number, "kill"), suppress(Killed):
            dxm.benchmark(data, out, Spy, repeats=2)
        assert dxm.benchmark(data, out, Spy, repeats=2).blocks["reused"] >= 1
        assert (out / "table.csv").read_bytes().decode() == expected.to_csv()


@pytest.mark.parametrize(
    ("how", "error"), [("raise", "ZeroDivisionError: no <b>luck</b>"), ("exit", "SystemExit: 0")]
)
def test_a_failure_is_shown_stops_no_other_and_is_tried_again(how, error, data, tmp_path):
    methods = ["--method", f"mine=test_benchmark:Fragile how={how}", "--method", "cca"]
    call = ["benchmark", data._store.files, "-o", tmp_path, *methods, "--repeats", 3]
    printed = command(*call, "--workers", 0, status=1)
    assert "failed 1 of 3" in printed.stdout
    assert error in printed.stderr
    rows = (tmp_path / "table.csv").read_text().splitlines()
    assert rows[1].startswith("cca,image->text,map,0.")
    assert rows[-1].replace('"', "").startswith(f"mine,,,,,,failed,,{error}")
    assert "mine failed on split 1" in (page := (tmp_path / "report.html").read_text())
    assert "<b>luck" not in page

    again = command_json(*call, "--workers", 0)
    assert (again["failures"], again["blocks"]) == ([], {"computed": 1, "reused": 5})


def test_a_worker_gives_the_same_table_and_a_method_that_crashes_it_stops_no_other(data, tmp_path):
    cell = {"__name__": "__main__", "dxm": dxm, "os": os}  # so the worker imports no test
    exec("class Crash(dxm.CCA):\n    def fit(self, *given):\n        os._exit(1)", cell)
    methods = {"crash": cell["Crash"], "cca": "cca"}
    one_try = dask.config.set({"distributed.scheduler.allowed-failures": 0})
    with one_try, dxm.Cluster(workers=1, worker_timeout=300):
        result = dxm.benchmark(data, tmp_path / "there", methods)
    [failure] = result.failures
    assert (failure["method"], failure["split"]) == ("crash", 0)
    assert "workers died" in failure["error"]
    assert result.methods == dxm.benchmark(data, tmp_path / "here", "cca").methods


def test_all_passes_over_what_cannot_apply_but_a_named_method_fails(tmp_path):
    unlabelled = imported(tmp_path, **toy(40)[0])
    quick = {"max_iter": 1, "n_atoms": 4}
    result = dxm.benchmark(unlabelled, tmp_path / "study", ["all", "sm"], params=quick)
    assert set(result.methods) == {"ksrsm", "scdl", "cca", "pls", "blm"}
    assert [failure["method"] for failure in result.failures] == ["sm"]
    assert {*result.methods, *result.skipped, "sm"} == set(BUILT_IN)
    assert "labels" in result.skipped["srsm"]
    assert result.metrics == ["pair_recall@1"]


def test_the_recorded_command_repeats_the_table(data, tmp_path):
    methods = {"R&D's best": dxm.CCA(ridge={"image": 2.0}, n_components=2), "pls": "pls"}
    options = {"repeats": 2, "train_per_class": 9, "metrics": ["map@5", "mrr"], "seed": 3}
    result = dxm.benchmark(data, tmp_path, methods, params={"preprocess": "unit"}, **options)
    again = command_json(*shlex.split(result.command)[1:], "--overwrite", "--workers", 0)
    assert again["blocks"]["computed"] == 4
    assert (again["repeats"], again["methods"]) == (2, result.methods)
    assert again["protocol"]["split_seeds"] == [3, 4]
    assert again["versions"]["numpy"] == np.__version__


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--method ccaa", "There is no method 'ccaa'"),
        ("--method all --set ridge=-1", "ridge must be"),
        ("--method cca --set rigde=1", "None of these methods has a parameter 'rigde'"),
        ("--method a=cca --method a=pls", "Two methods go by the name 'a'"),
        ("--method cosine", "every modality needs the same features"),
        ("--repeats 0", "repeats must be"),
        ("--test-size 0.2 --train-per-class 3", "Choose one"),
        ("--train-per-class 20", "leaves it none to test"),
        ("--test-size 0.001", "no test row"),
        ("--method cca --tune --folds 30", "too few for 30 folds"),
    ],
)
def test_a_wrong_call_is_refused_before_any_work(arguments, message, data, tmp_path):
    out = tmp_path / "study"
    assert message in refusal("benchmark", data._store.files, "-o", out, *arguments.split())
    assert not out.exists()
