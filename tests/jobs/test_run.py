import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import chunks, command, command_json, refusal, save_toy, toy

import dxm


def run_command(store, output, *more):
    return ("run", store, "-o", output, "--method", "srsm", "--workers", 0, *more)


def test_a_run_equals_the_python_calls(toy_store, toy_run):
    data, scores = dxm.open_dataset(toy_store), dxm.info(toy_run)["scores"]
    train, test = data["train"], data["test"]
    model = dxm.SRSM().fit(train.features, train.labels)
    for source, target in (("image", "text"), ("text", "image")):
        matrix = model.similarity(test.features[source], test.features[target], source, target)
        stored = scores[f"{source}->{target}"]
        assert dxm.metrics.evaluate(
            matrix, test.labels, test.labels, metrics=stored
        ) == pytest.approx(stored, abs=1e-12)


def test_workers_do_not_change_a_bit(toy_store, toy_run, tmp_path):
    result = command(*run_command(toy_store, tmp_path / "run", "--workers", 2))
    assert "Dashboard: http://127.0.0.1:" in result.stderr
    assert "encode-image: 3/3 blocks" in result.stderr
    assert dxm.info(tmp_path / "run")["scores"] == dxm.info(toy_run)["scores"]


def test_a_rerun_computes_only_what_is_missing(toy_store, toy_run, tmp_path):
    run = shutil.copytree(toy_run, tmp_path / "run")
    assert command_json(*run_command(toy_store, run))["blocks"] == {"computed": 0, "reused": 12}
    chunks(run, "image.vectors")[2].unlink()
    result = command_json(*run_command(toy_store, run))
    assert result["blocks"] == {"computed": 1, "reused": 11}
    assert result["scores"] == dxm.info(toy_run)["scores"]


def test_an_interrupted_run_keeps_its_blocks_even_if_they_are_zero(
    toy_store, tmp_path, monkeypatch
):
    embed, calls = dxm.SRSM._embed, []

    def stop_at_the_third_block(self, rows, modality, target):
        calls.extend([modality] * (rows.shape[0] > 2))
        if len(calls) == 3 and rows.shape[0] > 2:
            raise KeyboardInterrupt
        return embed(self, rows, modality, target)

    arguments = run_command(toy_store, tmp_path / "run", "--block-rows", 40)
    monkeypatch.setattr(dxm.SRSM, "_embed", stop_at_the_third_block)
    command(*arguments, status=130)
    assert "unfinished" in refusal("evaluate", tmp_path / "run")
    assert "unfinished" in refusal("search", tmp_path / "run", "--from", "image", "--row", 0)
    assert "encode test image: 2/4" in command("info", tmp_path / "run").stdout
    resumed = command_json(*arguments)  # the blocks of flags are all zero
    assert resumed["blocks"] == {"computed": 14, "reused": 2}
    assert resumed["scores"] == command_json(*arguments, "--overwrite")["scores"]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--set", "penalty=0.2"], "penalty was 0.1, now 0.2"),
        (["--gallery", "train"], "gallery was 'test'"),
        (["--overwrite", "--set", "penalty=-1"], "above 0"),
        (["--overwrite", "--set", "penalti=1"], "Did you mean penalty"),
        (["--overwrite", "--set", "penalty.audio=1"], "names no modality"),
        (["--overwrite", "--set", "penalty"], "KEY=VALUE"),
        (["--overwrite", "--method", "SRSM"], "Did you mean srsm"),
        (["--overwrite", "--gallery", "gallery"], "no split 'gallery'"),
        (["--overwrite", "--metric", "auc"], "no metric"),
        (["--overwrite", "--memory-limit", "lots"], "such as 4GB"),
        (["--overwrite", "--memory-limit", "100MB"], "Raise --memory-limit"),
    ],
)
def test_a_wrong_call_leaves_the_run_alone(toy_store, toy_run, more, message):
    before = (toy_run / "zarr.json").read_bytes()
    assert message in refusal(*run_command(toy_store, toy_run, *more))
    assert (toy_run / "zarr.json").read_bytes() == before


@pytest.mark.parametrize(("value", "word"), [(0, "zero"), (3, "the same")])
def test_a_constant_modality_is_refused_before_a_run_is_replaced(toy_run, tmp_path, value, word):
    arrays = dict(np.load(save_toy(tmp_path / "toy.npz")))
    arrays["T_tr"][:] = value
    np.savez(tmp_path / "toy.npz", **arrays)
    dxm.import_dataset(tmp_path / "toy.npz", tmp_path / "data")
    before = (toy_run / "zarr.json").read_bytes()
    message = refusal(*run_command(tmp_path / "data", toy_run, "--overwrite", "--method", "cca"))
    assert f"Every training row of text is {word}" in message
    assert (toy_run / "zarr.json").read_bytes() == before


def test_an_input_is_never_the_output(toy_store):
    assert "is an input" in refusal(*run_command(toy_store, toy_store, "--overwrite"))


def test_parameters_from_a_file_and_by_modality(toy_store, tmp_path):
    (tmp_path / "p.json").write_text('{"penalty": 0.3, "distance": "nc"}', encoding="utf-8-sig")
    options = ("--params", tmp_path / "p.json", "--set", "penalty.text=5e-2", "--workers", 0)
    command(
        "fit", toy_store, "-o", tmp_path / "model", "--method", "srsm", "--split", "all", *options
    )
    model = dxm.load_model(tmp_path / "model")
    assert [model._setting("penalty", m) for m in model.modalities_] == [0.3, 0.05]
    assert (model.distance, model.n_samples_) == ("nc", 270)


def test_evaluate_leaves_the_stored_scores_alone(toy_run):
    before = (toy_run / "zarr.json").read_bytes()
    assert (
        command_json("evaluate", toy_run, "--workers", 0)["scores"] == dxm.info(toy_run)["scores"]
    )
    scores = command_json("evaluate", toy_run, "--metric", "recall@150", "--workers", 0)["scores"]
    assert scores["image->text"] == {"recall@150": 1.0}
    assert (toy_run / "zarr.json").read_bytes() == before


@pytest.mark.rendered
def test_a_gallery_three_modalities_and_rows_with_any_number_of_labels(tmp_path):
    arrays, rng = {}, np.random.default_rng(0)
    for seed, split in enumerate(("tr", "te", "db")):
        features, names = toy(60 + seed, seed, widths=(6, 5, 4))
        labels = (names[:, None] == np.unique(names)) | (rng.random((len(names), 3)) < 0.1)
        labels[:5] = False
        arrays |= {f"{m}_{split}": x for m, x in features.items()} | {f"L_{split}": labels}
    np.savez(tmp_path / "data.npz", **arrays)
    data = dxm.import_dataset(tmp_path / "data.npz", tmp_path / "data")
    result = dxm.run(data, tmp_path / "run", dxm.SRSM())
    assert len(result.scores) == 6
    assert result.protocol == {
        "gallery": "gallery",
        "queries": 61,
        "items": 62,
        "unlabelled_queries": 5,
        "unlabelled_items": 5,
    }
    matrix = dxm.load_model(tmp_path / "run").similarity(
        arrays["audio_te"], arrays["text_db"], "audio", "text"
    )
    expected = dxm.metrics.mean_average_precision(matrix, arrays["L_te"], arrays["L_db"])
    assert result.scores["audio->text"]["map"] == pytest.approx(expected, abs=1e-12)
    assert "one split" in refusal("evaluate", tmp_path / "run", "--metric", "median_rank")


def test_help_imports_nothing_heavy():
    trace = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "dxm", "run", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in trace.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "dask", "zarr", "numba", "scipy", "sklearn"}


def test_the_demo_needs_no_kernel_and_no_worker(tmp_path):
    script = """if True:
        from dxm._cli.main import cli
        from dxm._solvers.kernel_cache import KernelCache

        def refuse(cache, signature):
            raise AssertionError(cache._function)

        KernelCache.turn = refuse
        cli(["demo", "--json"])
    """
    demo = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert demo.returncode == 0, demo.stderr.decode()
    assert b"Dashboard" not in demo.stderr
    result = json.loads(demo.stdout)
    assert result["scores"]["upper->lower"]["map"] == pytest.approx(0.8857, abs=1e-4)
    assert (tmp_path / result["report"]).exists()
