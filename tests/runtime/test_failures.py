"""Whatever dies, a job ends in a clean run's scores or in a clear error."""

import os
import re
import resource
import shutil
import signal
import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from subprocess import PIPE

import psutil
import pytest
import servers
from helpers import ROOT, chunks, command, command_json, refusal, save_toy
from servers import Minio, free_port, python, scheduler, wait_for, worker

import dxm
from dxm._runtime import cluster
from dxm._stages import encoding
from dxm._store import lease

SETTINGS = {"srsm": (), "slim2": ("--set", "n_atoms=8", "--set", "max_iter=3")}


@dataclass
class Case:
    method: str
    data: Path
    scores: dict = None

    def arguments(self, output, *more, data=None):
        method = ("--method", self.method, *SETTINGS[self.method], "--block-rows", 10)
        return ("run", data or self.data, "-o", output, *method, *more)

    def finish(self, output, *more, data=None):
        result = command_json(*self.arguments(output, *(more or ("--workers", 0)), data=data))
        assert result["scores"] == self.scores
        return result["blocks"]


@pytest.fixture(scope="module", params=SETTINGS)
def case(request, toy_store, tmp_path_factory):
    case = Case(request.param, toy_store)
    clean = command_json(*case.arguments(tmp_path_factory.mktemp("clean"), "--workers", 0))
    case.scores = clean["scores"]
    return case


def only(method):
    """For a test that starts many processes, and whose fault comes after the fit."""
    return pytest.mark.parametrize("case", [method], indirect=True)


def midway(monkeypatch, action):
    """Call ``action`` once, as this process begins to encode the fourth block."""
    embed, pending = encoding.encode_block, [action]

    def hooked(method, rows, *args):
        if rows.start == 30 and pending:
            pending.pop()()
        return embed(method, rows, *args)

    monkeypatch.setattr(encoding, "encode_block", hooked)


def interrupt():
    raise KeyboardInterrupt


threads = partial(servers.threads, threads_per_worker=2)


def test_a_worker_killed_in_a_block(case, client, two_workers, tmp_path):
    fuse, victim = tmp_path / "fuse", {"srsm": "image.flags", "slim2": "round-2"}[case.method]
    fuse.touch()

    def arm():
        from dxm._store.arrays import StoredArray

        write = StoredArray.write

        def write_or_die(self, *args):
            if victim in self.path and fuse.exists():
                fuse.unlink(missing_ok=True)
                os._exit(1)
            write(self, *args)

        StoredArray.write = write_or_die

    client.wait_for_workers(2)
    client.run(arm)
    case.finish(tmp_path / "run", "--scheduler", two_workers)
    assert not fuse.exists()


def test_no_worker_and_then_a_late_one(case, tmp_path):
    with threads(0) as empty:
        remote = ("--scheduler", empty.scheduler_address)
        failure = command(
            *case.arguments(tmp_path / "run", *remote, "--worker-timeout", 0.5), status=1
        )
        assert "no worker for 0.5 s" in failure.stderr
        threading.Timer(1, empty.scale, [1]).start()
        case.finish(tmp_path / "run", *remote)


@only("srsm")
def test_the_last_worker_dies_and_then_the_scheduler(case, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 2)

    def fails(address, victim, *more):
        done = len(chunks(tmp_path / "run", "flags"))

        def kill():
            wait_for(lambda: len(chunks(tmp_path / "run", "flags")) > done)
            victim.kill()

        threading.Thread(target=kill, daemon=True).start()
        return command(
            *case.arguments(tmp_path / "run", "--scheduler", address, *more), status=1
        ).stderr

    with scheduler() as (address, head):
        with worker(address) as only, dxm.Cluster(scheduler=address) as probe:
            probe._client().wait_for_workers(1)
            assert "no worker for 1 s" in fails(address, only, "--worker-timeout", 1)
        with worker(address):
            assert "connection to the scheduler was lost" in fails(address, head)
    assert case.finish(tmp_path / "run")["reused"] >= 2


def test_an_unreachable_scheduler_leaves_a_run_alone(toy_store, toy_run, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    remote = ("--scheduler", f"tcp://127.0.0.1:{free_port()}", "--overwrite")
    failure = command("run", toy_store, "-o", toy_run, "--method", "srsm", *remote, status=1)
    assert "Can't reach the scheduler" in failure.stderr
    assert dxm.info(toy_run)["complete"]


def test_a_killed_client_resumes(case, tmp_path):
    run = tmp_path / "run"
    with python("dxm", *case.arguments(run, "--workers", 0)) as first:
        wait_for(lambda: chunks(run, "flags"))
        first.kill()
    done = len(chunks(run, "flags")) + len(chunks(run, "rank"))
    assert case.finish(run)["reused"] == done > 0


def test_a_writer_on_another_host_is_succeeded_once_it_is_silent(case, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 0.3)
    (tmp_path / "run" / ".lease").mkdir(parents=True)
    (tmp_path / "run" / ".lease" / "1").write_text('{"host": "elsewhere", "pid": 1}')
    case.finish(tmp_path / "run")
    assert not (tmp_path / "run" / ".lease").exists()


def test_a_second_writer_is_refused(case, tmp_path, monkeypatch):
    def intrude():
        with pytest.raises(dxm.InputError, match="Another command is writing"):
            dxm.run(case.data, tmp_path / "run", "cca", overwrite=True)

    midway(monkeypatch, intrude)
    case.finish(tmp_path / "run")


@only("slim2")
def test_ctrl_c_leaves_no_process(case, tmp_path):
    arguments = case.arguments(tmp_path / "run", "--workers", 1)
    # A shell's background job ignores Ctrl-C, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with python("dxm", *arguments, stderr=PIPE, start_new_session=True) as process:
        wait_for(lambda: chunks(tmp_path / "run", "flags"))
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
        assert process.returncode == 130
    assert children
    wait_for(lambda: all(not c.is_running() or c.status() == "zombie" for c in children), 10)
    assert case.finish(tmp_path / "run")["reused"] > 0


@pytest.mark.parametrize("part", ["model", "vectors", "rank"])
def test_damage_under_a_finished_run(case, tmp_path, part):
    case.finish(tmp_path / "run")
    chunk = chunks(tmp_path / "run", "atoms" if (part, case.method) == ("model", "srsm") else part)[
        0
    ]
    chunk.write_bytes(chunk.read_bytes()[:-1] + bytes([chunk.read_bytes()[-1] ^ 1]))
    assert "checksum" in refusal("info", tmp_path / "run", "--verify")
    chunk.unlink()
    if part == "model":
        assert "is missing" in refusal("evaluate", tmp_path / "run", "--workers", 0)
    else:
        assert case.finish(tmp_path / "run")["computed"] == 1


def test_a_full_disk(case, tmp_path, monkeypatch):
    # The kernel refuses the writes, as it does on a full disk, and no privileges are needed.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    midway(monkeypatch, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (16, limits[1])))
    try:
        failure = command(*case.arguments(tmp_path / "run", "--workers", 0), status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Can't write" in failure.stderr
    assert "Check space" in failure.stderr
    assert case.finish(tmp_path / "run")["reused"] == 3


def test_the_data_set_changes_under_a_run(case, tmp_path, monkeypatch):
    data, other = shutil.copytree(case.data, tmp_path / "data"), save_toy(tmp_path / "other.npz", 7)
    midway(monkeypatch, lambda: dxm.import_dataset(other, data, overwrite=True))
    arguments = case.arguments(tmp_path / "run", "--workers", 0, data=data)
    assert command_json(*arguments)["scores"] == case.scores
    assert "data fingerprint differs" in refusal(*arguments)
    assert case.finish(tmp_path / "run")["computed"] == 0


def test_a_half_finished_run_from_a_later_format(case, tmp_path, monkeypatch):
    midway(monkeypatch, interrupt)
    command(*case.arguments(tmp_path / "run", "--workers", 0), status=130)
    manifest = tmp_path / "run" / "zarr.json"
    later = re.sub(r'"format_version": \d+', '"format_version": 9', manifest.read_text())
    manifest.write_text(later)
    assert "Upgrade dxm" in refusal(*case.arguments(tmp_path / "run", "--workers", 0))


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs Linux's /proc")
def test_workers_that_cannot_see_the_store(case, two_workers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # so this path leads elsewhere in the workers
    message = refusal(*case.arguments("/proc/self/cwd/run", "--scheduler", two_workers))
    assert "can't see /proc/self/cwd/run" in message


def test_workers_with_another_version(toy_store, tmp_path):
    package = shutil.copytree(
        ROOT / "dxm", tmp_path / "dxm", ignore=shutil.ignore_patterns("*.nb?")
    )
    (package / "_version.py").write_text('__version__ = "0.0.1"\n')
    with threads(0) as empty, worker(empty.scheduler_address, cwd=tmp_path):
        for method in SETTINGS:
            arguments = Case(method, toy_store).arguments(
                tmp_path / "run", "--scheduler", empty.scheduler_address
            )
            assert "runs version dxm 0.0.1" in command(*arguments, status=1).stderr


def test_s3_with_a_restart_of_the_server(case, tmp_path, monkeypatch):
    server = Minio(tmp_path / "minio")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{server.address}")
    server.start()
    restart = threading.Timer(0.5, server.start)
    try:
        command("import", save_toy(tmp_path / "toy.npz"), "-o", "s3://bucket/data")
        midway(monkeypatch, lambda: (server.stop(), restart.start()))
        with threads(1) as remote:
            case.finish(
                "s3://bucket/a run",
                "--scheduler",
                remote.scheduler_address,
                data="s3://bucket/data",
            )
        assert case.finish("s3://bucket/a run", data="s3://bucket/data")["computed"] == 0
        assert dxm.info("s3://bucket/a run", verify=True)["complete"]
        assert dxm.search("s3://bucket/a run", source="text", rows=0).results
        assert "does not exist" in refusal("info", "s3://bucket/typo")
        assert "won't touch" in refusal("import", tmp_path / "toy.npz", "-o", "s3://bucket")
        assert "the bucket" in command("info", "s3://no-bucket/data", status=1).stderr
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        assert "AWS_* settings" in command("info", "s3://bucket/data", status=1).stderr
    finally:
        restart.cancel()
        if restart.is_alive():
            restart.join()
        server.stop()
