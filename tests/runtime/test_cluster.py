"""Clusters that start empty, pause their workers, or don't fit the machine."""

import subprocess
import sys
import threading
from functools import partial

import pytest
import servers
from distributed import Client
from distributed.core import Status
from helpers import command, command_json
from servers import wait_for

import dxm
from dxm._runtime import watch
from dxm._runtime.tasks import map_tasks, require_memory

BEGUN = threading.Event()
RELEASED = threading.Event()


# Without a limit Dask neither pauses nor resumes a worker, so the tests can.
threads = partial(servers.threads, memory_limit=0)


def set_status(cluster, worker, status):
    worker.loop.add_callback(setattr, worker, "status", status)
    wait_for(lambda: cluster.scheduler.workers[worker.address].status == status)


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch):
    monkeypatch.setattr(watch, "LOOK_SECONDS", 0.05, raising=False)
    monkeypatch.setattr(watch, "PAUSE_SECONDS", 0.2, raising=False)
    BEGUN.clear()
    RELEASED.clear()


def test_an_adaptive_cluster_that_starts_without_workers(toy_store, tmp_path):
    expected = dxm.run(toy_store, tmp_path / "here", "cca", block_rows=75).scores
    with threads(0) as cluster:
        cluster.adapt(minimum=0, maximum=2, interval="100ms", wait_count=2)
        remote = ("--scheduler", cluster.scheduler_address, "--worker-timeout", 10)
        run = ("run", toy_store, "-o", tmp_path / "run", "--method", "cca", "--block-rows", 75)
        assert command_json(*run, *remote)["scores"] == expected
        with Client(cluster):
            wait_for(lambda: not cluster.scheduler.workers)
            assert dxm.evaluate(tmp_path / "run").scores == expected
            # The workers may also leave between two stages, and shared data needs one.
            wait_for(lambda: not cluster.scheduler.workers)
            assert list(map_tasks("power", pow, [(1,), (2,)], shared=(3,))) == [3, 9]


def test_a_scheduler_that_has_forgotten_the_client_ends_the_wait_for_workers():
    with threads(0) as cluster, Client(cluster) as client:

        def cut_the_line(message):
            client.loop.add_callback(client.scheduler_comm.comm.abort)

        waiting = watch.waiting_for_workers(client, 10, cut_the_line)
        with pytest.raises(dxm.JobError, match="connection to the scheduler was lost"), waiting:
            pass


def test_paused_workers_end_a_job(toy_store, tmp_path):
    with threads(1) as cluster:
        address = cluster.scheduler_address
        set_status(cluster, cluster.workers[0], Status.paused)
        run = ("run", toy_store, "-o", tmp_path / "run", "--method", "cca")
        failure = command(*run, "--scheduler", address, "--worker-timeout", 0.3, status=1)
        assert "Every worker has been paused for 0.3 s" in failure.stderr
        with (
            dxm.Cluster(scheduler=address, worker_timeout=0.3),
            pytest.raises(dxm.JobError, match="has been paused"),
        ):
            list(map_tasks("power", pow, [(2, 3)]))


def held_up():
    BEGUN.set()
    return RELEASED.wait(30)


def test_a_paused_worker_may_finish_its_task():
    def pause_for_a_while():
        BEGUN.wait(30)
        set_status(cluster, cluster.workers[0], Status.paused)
        threading.Timer(2, RELEASED.set).start()

    with threads(1) as cluster, dxm.Cluster(scheduler=cluster.scheduler_address, worker_timeout=1):
        threading.Thread(target=pause_for_a_while).start()
        assert list(map_tasks("hold", held_up, [()])) == [True]


def test_a_paused_workers_last_task_goes_to_another():
    def pause_the_first():
        BEGUN.wait(30)
        wait_for(lambda: len(cluster.scheduler.workers[first.address].processing) == 2)
        set_status(cluster, first, Status.paused)
        RELEASED.set()
        wait_for(lambda: not first.state.executing)
        set_status(cluster, second, Status.running)

    with threads(2) as cluster, dxm.Cluster(scheduler=cluster.scheduler_address):
        first, second = cluster.workers.values()
        set_status(cluster, second, Status.paused)
        threading.Thread(target=pause_the_first).start()
        assert list(map_tasks("hold", held_up, [(), ()])) == [True, True]


def test_a_memory_limit_above_the_machines(monkeypatch):
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 16 << 30)
    with dxm.Cluster(workers=8, memory_limit="1TB"):
        with pytest.warns(dxm.DxmWarning, match="8 workers may need 4.39 GiB each"):
            require_memory(4 << 30)
        with pytest.raises(dxm.InputError, match=r"This machine has 16\.00 GiB in all") as refused:
            require_memory(500 << 30)
    assert "Raise --memory-limit" not in str(refused.value)


def test_a_script_without_a_main_guard(toy_run, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"import dxm\nwith dxm.Cluster(workers=1):\n  dxm.evaluate({str(toy_run)!r})")
    ended = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=200)
    assert ended.returncode == 1
    last = ended.stderr.strip().splitlines()[-1]
    assert "JobError" in last
    assert 'under `if __name__ == "__main__":`' in last
