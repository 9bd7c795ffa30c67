"""A worker's trouble is never taken for damage to a store or to a file."""

import errno
import os
import shutil
import threading
import time
import warnings
from contextlib import ExitStack, suppress
from pathlib import Path

import dask.config
import numpy as np
import pytest
from distributed import Client, get_worker
from gated import BLOCK_ROWS, Gated
from helpers import ROOT, chunks, save_toy
from PIL import Image
from servers import threads, wait_for, worker

import dxm


class Sizes(dxm.Encoder):
    def transform(self, items):
        return [image.size for image in items]


@pytest.fixture(scope="module")
def expected(toy_store, tmp_path_factory):
    return dxm.run(toy_store, tmp_path_factory.mktemp("clean"), "cca").scores


def with_a_late_worker(data, output, gate, **options):
    """Replace a run, while a worker process with these options joins and is handed tasks.

    Returns the scores, the warning, and the error of a further job that finds the worker there.
    """
    dxm.run(data, output, "pls")
    with threads(1) as cluster, Client(cluster), ExitStack() as stack:

        def join():
            wait_for(Path(f"{gate}.wanted").exists)
            stack.enter_context(worker(cluster.scheduler_address, **options))
            wait_for(lambda: any(step[2] == "erred" for step in list(log)))
            gate.touch()

        log = cluster.scheduler.transition_log
        threading.Thread(target=join, daemon=True).start()
        with warnings.catch_warnings(record=True, action="always") as caught:
            method = Gated(gate=str(gate))
            result = dxm.run(data, output, method, block_rows=BLOCK_ROWS, overwrite=True)
        with pytest.raises((dxm.InputError, dxm.JobError), match="Worker tcp") as refused:
            dxm.run(data, output, "cca", overwrite=True)
    [warning] = [str(one.message) for one in caught if one.category is dxm.DxmWarning]
    assert warning.startswith("Worker tcp://127.0.0.1:")
    assert dxm.info(output, verify=True)["complete"]
    return result.scores, warning, refused.value


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs Linux's /proc")
def test_a_late_worker_that_cannot_see_the_folder(toy_store, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # so this path leads elsewhere in the other process
    output = "/proc/self/cwd/run"
    arguments = (toy_store, output, tmp_path / "gate")
    scores, warning, error = with_a_late_worker(*arguments, cwd=toy_store.parent)
    assert (scores, type(error)) == (expected, dxm.InputError)
    assert all(f"can't see {output}" in message for message in (warning, str(error)))


def test_a_late_worker_with_wrong_credentials(expected, s3, tmp_path):
    data = dxm.import_dataset(save_toy(tmp_path / "toy.npz"), f"{s3}/data")
    wrong = os.environ | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    scores, warning, _ = with_a_late_worker(data, f"{s3}/run", tmp_path / "gate", env=wrong)
    assert scores == expected
    assert f"can't see {s3}/data" in warning


def test_a_late_worker_with_another_dxm(toy_store, expected, tmp_path):
    """Its tasks take other arguments, so they fail before any of their code runs."""
    ignored = shutil.ignore_patterns("*.nb?")
    package = shutil.copytree(ROOT / "dxm", tmp_path / "other" / "dxm", ignore=ignored)
    (package / "_version.py").write_text('__version__ = "0.0.1"\n')
    for path in package.rglob("*.py"):
        path.write_text(path.read_text().replace("def call_task(", "def call_task(another, "))
    arguments = (toy_store, tmp_path / "run", tmp_path / "gate")
    scores, warning, error = with_a_late_worker(*arguments, cwd=tmp_path / "other")
    assert (scores, type(error)) == (expected, dxm.JobError)
    assert "dxm 0.0.1" in warning
    assert "runs version dxm 0.0.1" in str(error)


def spoil_reads(monkeypatch, address, spoil, wanted):
    """Let one of a cluster's threads get ``spoil(content)`` of the files that are ``wanted``."""
    read = Path.read_bytes

    def read_bytes(path):
        is_spoilt = False
        with suppress(ValueError):  # this is the client
            is_spoilt = get_worker().address == address and wanted(path)
        return spoil(read(path)) if is_spoilt else read(path)

    monkeypatch.setattr(Path, "read_bytes", read_bytes)


def failing(code):
    def fail(content):
        raise OSError(code, os.strerror(code))

    return fail


DISKS = {
    "altered": lambda content: content[:-1] + b"?",
    "vanished": failing(errno.ENOENT),
    "failing": failing(errno.EIO),
}


@pytest.mark.parametrize("disk", DISKS)
def test_a_lone_worker_with_a_bad_disk_leaves_the_finished_blocks(
    disk, toy_store, expected, tmp_path, monkeypatch
):
    def is_vectors(path):
        return "vectors" in str(path) and path.exists()

    run = tmp_path / "run"
    dxm.run(toy_store, run, "pls")
    with threads(1) as cluster, Client(cluster):
        address = cluster.workers[0].address
        spoil_reads(monkeypatch, address, DISKS[disk], is_vectors)
        with pytest.raises(dxm.JobError, match=f"Worker {address}") as failure:
            dxm.run(toy_store, run, "cca", block_rows=50, overwrite=True)
    assert "Restore the file" not in str(failure.value)
    result = dxm.run(toy_store, run, "cca", block_rows=50, overwrite=True)
    assert result.scores == expected
    assert result.blocks["reused"] == 6


def test_real_damage_is_still_the_files(tmp_path):
    dxm.import_dataset(save_toy(tmp_path / "toy.npz"), tmp_path / "data")
    chunk = chunks(tmp_path / "data", "image")[0]
    chunk.write_bytes(chunk.read_bytes()[:-4] + b"????")
    with threads(2) as cluster, Client(cluster), pytest.raises(dxm.InputError, match="checksum"):
        dxm.run(tmp_path / "data", tmp_path / "run", "cca")


def test_a_worker_that_cannot_see_the_images_drops_none(tmp_path, monkeypatch):
    (tmp_path / "photos").mkdir()
    sizes = [(8 + number % 20, 8 + number // 20) for number in range(300)]
    for number, size in enumerate(sizes):
        Image.new("L", size).save(tmp_path / "photos" / f"{number:03}.png")
    with threads(2) as cluster, Client(cluster):
        address = cluster.workers[0].address
        spoil_reads(monkeypatch, address, DISKS["vanished"], lambda path: path.suffix == ".png")
        options = {"image_encoder": Sizes, "skip_bad": True, "test_size": 0}
        with pytest.warns(dxm.DxmWarning, match=f"Worker {address}"):
            data = dxm.extract(tmp_path / "photos", tmp_path / "data", **options)
    np.testing.assert_array_equal(np.asarray(data["train"].features["image"]), sizes)


class Greedy(dxm.CCA):
    def transform(self, rows, modality, target=None):
        if len(rows) == BLOCK_ROWS:
            self.held = np.ones(1 << 27)
            time.sleep(30)
        return super().transform(rows, modality, target)


def test_a_worker_that_dies_of_memory_is_reported_as_that(toy_store, tmp_path):
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        dxm.Cluster(workers=1, memory_limit="900MB"),
        pytest.raises(dxm.JobError, match=r"Worker tcp\S+ ran out of memory during encode-image"),
    ):
        dxm.run(toy_store, tmp_path / "run", Greedy, block_rows=BLOCK_ROWS)
