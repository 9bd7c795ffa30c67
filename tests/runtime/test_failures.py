"""Whatever dies, a job ends in a clean run's scores or in a clear error."""

import os
import re
import resource
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from subprocess import PIPE

import psutil
import pytest
import servers
from gated import BLOCK_ROWS
from helpers import ROOT, chunks, command, command_json, refusal, save_toy
from servers import Minio, free_port, python, scheduler, wait_for, worker

import dxm
from dxm._runtime import cluster
from dxm._stages import encoding
from dxm._store import lease

SETTINGS = {"cca": (), "srsm": (), "slim2": ("--set", "n_atoms=8", "--set", "max_iter=3")}


@dataclass
class Case:
    method: str
    data: Path
    scores: dict = None

    def arguments(self, output, *more, data=None):
        method = ("--method", self.method, *SETTINGS[self.method], "--block-rows", 30)
        return ("run", data or self.data, "-o", output, *method, *more)

    def finish(self, output, *more, data=None):
        result = command_json(*self.arguments(output, *(more or ("--workers", 0)), data=data))
        assert result["scores"] == self.scores
        return result["blocks"]


@pytest.fixture(scope="module")
def case(request, toy_store, tmp_path_factory):
    """A fault after the fit meets the same code under every method, so the quickest will do."""
    case = Case(getattr(request, "param", "cca"), toy_store)
    clean = command_json(*case.arguments(tmp_path_factory.mktemp("clean"), "--workers", 0))
    case.scores = clean["scores"]
    return case


both_papers = pytest.mark.parametrize("case", ["srsm", "slim2"], indirect=True)


def gated(toy_store, tmp_path, *more):
    """The arguments of a run that stops among its blocks, until the file ``gate`` exists."""
    method = ("--method", "gated:Gated", "--set", f"gate={tmp_path / 'gate'}")
    return ("run", toy_store, "-o", tmp_path / "run", *method, "--block-rows", BLOCK_ROWS, *more)


def wait_for_the_gate(tmp_path):
    wait_for(lambda: (tmp_path / "gate.wanted").exists() and chunks(tmp_path / "run", "flags"))


def resume(case, tmp_path):
    """Returns how many blocks were there already."""
    (tmp_path / "gate").touch()
    result = command_json(*gated(case.data, tmp_path, "--workers", 0))
    assert result["scores"] == case.scores
    return result["blocks"]["reused"]


def midway(monkeypatch, action):
    """Call ``action`` once, as this process begins to encode the second block."""
    embed, pending = encoding.encode_block, [action]

    def hooked(method, rows, *args):
        if rows.start == 30 and pending:
            pending.pop()()
        return embed(method, rows, *args)

    monkeypatch.setattr(encoding, "encode_block", hooked)


def interrupt():
    raise KeyboardInterrupt


threads = partial(servers.threads, threads_per_worker=2)


@both_papers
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


def test_the_last_worker_dies(case, tmp_path):
    with threads(0) as empty, worker(empty.scheduler_address) as only, ThreadPoolExecutor() as pool:
        wait_for(lambda: empty.scheduler.workers)
        pool.submit(wait_for_the_gate, tmp_path).add_done_callback(lambda _: only.kill())
        remote = ("--scheduler", empty.scheduler_address, "--worker-timeout", 1)
        assert "no worker for 1 s" in command(*gated(case.data, tmp_path, *remote), status=1).stderr
    assert resume(case, tmp_path) > 0


def test_a_lost_scheduler_gives_one_error(case, tmp_path):
    with scheduler() as (address, head), worker(address):
        arguments = gated(case.data, tmp_path, "--scheduler", address)
        with python("dxm", *arguments, stderr=PIPE, cwd=ROOT / "tests") as process:
            wait_for_the_gate(tmp_path)
            head.kill()
            _, printed = process.communicate(timeout=100)
    assert process.returncode == 1
    assert "Traceback" not in printed
    assert printed.splitlines()[-1].startswith("Error: The connection to the scheduler was lost")
    assert resume(case, tmp_path) > 0


def test_an_unreachable_scheduler_leaves_a_run_alone(toy_store, toy_run, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    remote = ("--scheduler", f"tcp://127.0.0.1:{free_port()}", "--overwrite")
    failure = command("run", toy_store, "-o", toy_run, "--method", "srsm", *remote, status=1)
    assert "Can't reach the scheduler" in failure.stderr
    assert dxm.info(toy_run)["complete"]


def test_a_killed_client_resumes(case, tmp_path):
    with python("dxm", *gated(case.data, tmp_path, "--workers", 0), cwd=ROOT / "tests"):
        wait_for_the_gate(tmp_path)
    assert len(chunks(tmp_path / "run", "flags")) == resume(case, tmp_path) > 0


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


def test_ctrl_c_leaves_no_process(case, tmp_path):
    arguments = gated(case.data, tmp_path, "--workers", 1)
    options = {"stderr": PIPE, "start_new_session": True, "cwd": ROOT / "tests"}
    # A shell's background job ignores Ctrl-C, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with python("dxm", *arguments, **options) as process:
        wait_for_the_gate(tmp_path)
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        (tmp_path / "gate").touch()
        assert "Traceback" not in process.communicate(timeout=60)[1]
        assert process.returncode == 130
    assert children
    wait_for(lambda: all(not c.is_running() or c.status() == "zombie" for c in children), 10)
    assert resume(case, tmp_path) > 0


@pytest.mark.parametrize(
    ("case", "part"),
    [("srsm", "atoms"), ("slim2", "model"), ("cca", "vectors"), ("cca", "rank")],
    indirect=["case"],
)
def test_damage_under_a_finished_run(case, tmp_path, part):
    case.finish(tmp_path / "run")
    chunk = chunks(tmp_path / "run", part)[0]
    chunk.write_bytes(chunk.read_bytes()[:-1] + bytes([chunk.read_bytes()[-1] ^ 1]))
    assert "checksum" in refusal("info", tmp_path / "run", "--verify")
    chunk.unlink()
    if part in ("atoms", "model"):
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
    assert case.finish(tmp_path / "run")["reused"] == 1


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


@pytest.mark.parametrize("case", ["slim2"], indirect=True)  # whose fit keeps its blocks there too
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
