"""--overwrite costs no finished work, and no reader its answer."""

import gc
import shutil

import numpy as np
import pytest
from faults import Killed, stopping
from helpers import chunks, command, command_json, refusal, save_toy, toy

import dxm
from dxm._store import lease, read_locks
from dxm._store.arrays import StoredArray


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 0)


@pytest.fixture
def run(toy_store, tmp_path):
    dxm.run(toy_store, tmp_path / "run", "cca", block_rows=75)
    return tmp_path / "run"


def replacing(data, run, *more):
    return ("run", data, "-o", run, "--method", "pls", "--block-rows", 75, "--workers", 0, *more)


def interrupted(*arguments):
    """Press Ctrl-C when two blocks are encoded."""
    write = StoredArray.write

    def write_or_stop(self, *rest):
        if "text.vectors" in self.path:
            raise KeyboardInterrupt
        write(self, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(StoredArray, "write", write_or_stop)
        assert "The same command resumes" in command(*arguments, status=130).stderr


def hits(index):
    return dxm.search(index, source="image", rows=[0, 1], top=3).results


def editions(store):
    return list(store.glob("edition-*"))


@pytest.mark.parametrize("again", [["--overwrite"], []])
def test_an_interrupted_overwrite_keeps_the_old_run_and_resumes(toy_store, run, tmp_path, again):
    before = dxm.info(run, verify=True), hits(run), (run / "report.html").read_bytes()
    interrupted(*replacing(toy_store, run, "--overwrite"))
    assert (dxm.info(run, verify=True), hits(run), (run / "report.html").read_bytes()) == before
    assert "encode test image: 2/2" in command("info", run, "--replacement").stdout
    assert dxm.run(toy_store, run, "cca").blocks["computed"] == 0
    resumed = command_json(*replacing(toy_store, run, *again))
    assert resumed["blocks"] == {"computed": 6, "reused": 2}
    assert resumed["scores"] == command_json(*replacing(toy_store, tmp_path / "clean"))["scores"]
    assert "pls" in (run / "report.html").read_text()
    assert len(editions(run)) == 1
    assert "no unfinished replacement" in refusal("info", run, "--replacement")


def test_overwrite_resumes_its_own_first_attempt_but_not_a_finished_run(toy_store, tmp_path):
    arguments = replacing(toy_store, tmp_path / "run", "--overwrite")
    interrupted(*arguments)
    assert command_json(*arguments)["blocks"]["reused"] == 2
    assert command_json(*arguments)["blocks"]["reused"] == 0


def test_overwrite_does_not_build_on_a_damaged_block(toy_store, tmp_path):
    arguments = replacing(toy_store, tmp_path / "run", "--overwrite")
    interrupted(*arguments)
    chunks(tmp_path / "run", "image.vectors")[0].write_bytes(b"")
    assert command_json(*arguments)["blocks"]["reused"] == 0


def test_rows_appended_meanwhile_go_only_on_a_new_overwrite(toy_store, run):
    interrupted(*replacing(toy_store, run, "--overwrite"))
    dxm.index(run, toy_store, run, split="train", append=True)
    assert "pass --overwrite" in refusal(*replacing(toy_store, run))
    assert command_json(*replacing(toy_store, run, "--overwrite"))["blocks"]["reused"] == 2


@pytest.mark.parametrize("again", [["--overwrite"], []])
def test_an_index_answers_until_its_replacement_is_complete(toy_store, run, tmp_path, again):
    index = tmp_path / "index"
    dxm.index(run, toy_store, index, split="test")
    before = hits(index)
    arguments = ("index", run, toy_store, "-o", index, "--split", "train", "--workers", 0)
    interrupted(*arguments, "--overwrite")
    assert hits(index) == before
    resumed = command_json(*arguments, *again)
    assert resumed["samples"] == 120
    assert resumed["blocks"]["reused"] > 0


def test_the_old_report_goes_even_if_the_handover_is_killed(run, tmp_path):
    source, twin = save_toy(tmp_path / "toy.npz"), shutil.copytree(run, tmp_path / "twin")
    with stopping() as writes:
        dxm.import_dataset(source, twin, overwrite=True)
    with stopping(writes.index("delete report.html"), "kill"), pytest.raises(Killed):
        dxm.import_dataset(source, run, overwrite=True)
    dxm.import_dataset(source, run)
    assert not (run / "report.html").exists()


def test_an_open_data_set_keeps_its_edition_and_then_frees_it(toy_store, tmp_path):
    store = shutil.copytree(toy_store, tmp_path / "data")
    rows = dxm.open_dataset(store)["train"].features["image"]
    for seed in (7, 8):
        dxm.import_dataset(save_toy(tmp_path / "other.npz", seed), store, overwrite=True)
    np.testing.assert_array_equal(np.asarray(rows), toy(120)[0]["image"])
    del rows
    gc.collect()
    assert len(editions(store)) == 1


def test_a_model_keeps_the_encoders_of_the_edition_that_it_was_fitted_on(tmp_path):
    from dxm._estimator.fitting import _encoders_of

    table = tmp_path / "texts.csv"
    table.write_text("text,split\nred bus,train\nblue boat,test\n")
    first = dxm.extract(table, tmp_path / "data", text_encoder="bow")
    dxm.extract(table, tmp_path / "data", text_encoder="tfidf", overwrite=True)
    assert _encoders_of(first["train"].features)["text"].entry.name.startswith("bow")


READERS = {
    "search": hits,
    "info": lambda run: dxm.info(run, verify=True)["scores"],
    "evaluate": lambda run: dxm.evaluate(run).scores,
    "compare": lambda run: dxm.compare(iter([run])).scores,
}


@pytest.mark.parametrize("locks", [True, False], ids=["finishes", "moves on"])
@pytest.mark.parametrize("reader", READERS)
def test_a_reader_that_races_with_a_replacement(toy_store, run, monkeypatch, reader, locks):
    if not locks:  # as in a bucket
        monkeypatch.setattr(read_locks, "acquire", lambda edition: None)
    old = READERS[reader](run)
    read, pending = StoredArray.read, [lambda: dxm.run(toy_store, run, "pls", overwrite=True)]

    def replace_then_read(self, *span):
        if pending:
            pending.pop()()
        return read(self, *span)

    monkeypatch.setattr(StoredArray, "read", replace_then_read)
    raced = READERS[reader](run)
    new = READERS[reader](run)
    assert new != old
    assert raced in ([old, new] if locks else [new])


def test_a_data_set_that_cannot_be_held_says_that_it_was_replaced(toy_store, tmp_path, monkeypatch):
    monkeypatch.setattr(read_locks, "acquire", lambda edition: None)
    store = shutil.copytree(toy_store, tmp_path / "data")
    rows = dxm.open_dataset(store)["train"].features["image"]
    dxm.import_dataset(save_toy(tmp_path / "other.npz", 7), store, overwrite=True)
    with pytest.raises(dxm.JobError, match="was replaced while it was being read"):
        rows[:5]
