"""Workers that freeze, hold the GIL, or are killed for memory while the job goes on."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
from distributed import get_worker
from servers import threads, wait_for, worker

import dxm
from dxm._runtime import watch
from dxm._runtime.tasks import map_tasks, reduce_tasks, using_stores

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals")


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch):
    monkeypatch.setattr(watch, "LOOK_SECONDS", 0.1)
    monkeypatch.setattr(watch, "SHORTEST_SILENCE", 1.5)


@pytest.fixture
def once(tmp_path):
    """A function that is true for only one caller."""

    def once():
        try:
            (tmp_path / "done").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    return once


@pytest.fixture
def warm(client, two_workers):
    """An impatient job on two workers with nannies, which have imported dxm."""
    client.wait_for_workers(2)
    with using_stores():
        list(map_tasks("warm", abs, [(1,)] * 4))
    with dxm.Cluster(scheduler=two_workers, worker_timeout=1):
        yield client


def test_a_worker_without_a_nanny_freezes_with_part_of_a_sum():
    """Alone, it is waited for. Then another joins, and computes its parts again."""

    def part(padding, number):
        if number == 5 and os.getpid() == pid:
            os.kill(os.getpid(), signal.SIGSTOP)
        return [number]

    with threads(0) as cluster, worker(cluster.scheduler_address) as process, ExitStack() as stack:
        pid, frozen = process.pid, psutil.Process(process.pid)
        stack.enter_context(dxm.Cluster(scheduler=cluster.scheduler_address, worker_timeout=1))
        wait_for(lambda: cluster.scheduler.workers)

        def join():
            wait_for(lambda: frozen.status() == psutil.STATUS_STOPPED)
            time.sleep(2)
            assert cluster.scheduler.workers
            cluster.scale(1)

        joining = stack.enter_context(ThreadPoolExecutor()).submit(join)
        tasks = [(number,) for number in range(8)]
        with pytest.warns(dxm.DxmWarning, match=r"didn't answer for \d+ s"), using_stores():
            assert reduce_tasks("part", part, tasks, shared=(np.ones(10_000),)) == list(range(8))
        joining.result()
        frozen.resume()
        process.wait(60)


def test_a_nanny_replaces_a_worker_that_froze_before_the_job(warm):
    address, process = warm.run(os.getpid).popitem()
    os.kill(process, signal.SIGSTOP)
    with pytest.warns(dxm.DxmWarning, match=f"Worker {address} didn't answer"), using_stores():
        assert list(map_tasks("power", pow, [(2, 3)] * 4)) == [8] * 4
    warm.wait_for_workers(2, timeout=60)


def test_a_task_that_holds_the_gil_keeps_its_worker(warm):
    before = warm.run(os.getpid)
    with using_stores():
        assert list(map_tasks("hold", lambda: ctypes.PyDLL(None).sleep(3), [()])) == [0]
    assert warm.run(os.getpid) == before


def test_a_workers_event_loop_imports_no_numerical_library():
    """It would send no heartbeat meanwhile, and a slow start would look like a frozen worker."""
    code = "import sys, dxm._runtime.on_worker, dxm._runtime.watch; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"scipy", "zarr", "sklearn", "numba"} & set(imported)


def test_a_job_that_survives_the_kernels_kill_says_so(warm, once, tmp_path, monkeypatch):
    """The kernel's counter is a file here, and the task does the killing."""
    counters = tmp_path / "vmstat"
    counters.write_text("pgfault 7\noom_kill 2\n")
    real = watch.KERNEL_COUNTERS
    monkeypatch.setattr(watch, "KERNEL_COUNTERS", counters)

    def count_in(file):
        from dxm._runtime import watch

        watch.KERNEL_COUNTERS = file

    def die_once():
        if once():
            counters.write_text("pgfault 7\noom_kill 3\n")
            os.kill(os.getpid(), signal.SIGKILL)

    warm.run(count_in, counters)
    try:
        with pytest.warns(dxm.DxmWarning, match="memory, since its host's kernel"), using_stores():
            list(map_tasks("die", die_once, [()]))
    finally:
        warm.run(count_in, real)


def test_a_job_that_survives_a_nannys_kill_says_so(once):
    def swell_once():
        if once():
            get_worker().held = np.ones(1 << 27)
            time.sleep(30)
        return 1

    with (
        dxm.Cluster(workers=1, memory_limit="900MB"),
        pytest.warns(dxm.DxmWarning, match="ran out of memory, and was killed at .* went on"),
        using_stores(),
    ):
        assert list(map_tasks("swell", swell_once, [()])) == [1]
