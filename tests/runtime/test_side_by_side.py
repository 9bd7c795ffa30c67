"""A worker with one thread runs several short tasks only where that is safe, and of use."""

import threading

import obstore
import pytest
from distributed import Client, LocalCluster

import dxm
from dxm._runtime import side_by_side
from dxm._runtime.tasks import map_tasks, run_task, using_stores
from dxm._store import buckets
from dxm._store.files import Files
from dxm._store.store import Folder

in_fours = threading.Barrier(4, timeout=120)


@pytest.fixture
def folder(monkeypatch):
    """In a slow bucket, which is in memory. A worker in this process sees it."""
    store = obstore.store.MemoryStore()
    monkeypatch.setattr(buckets, "request", lambda url, send, upload_bytes: send(store))
    monkeypatch.setattr(buckets, "round_trip", lambda: 1.0)
    Files("s3://bucket/store").write("edition/zarr.json", b"")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with (
        LocalCluster(
            1, processes=False, threads_per_worker=1, memory_limit=0, **options
        ) as cluster,
        Client(cluster),
    ):
        yield Folder(Files("s3://bucket/store"), "edition")


def meet(number):
    in_fours.wait()
    return number


def thread_number():
    return threading.get_native_id()


def test_short_tasks_wait_together_and_keep_their_order(folder):
    with using_stores(folder, thread_safe=True):
        run_task("stage", abs, 0)  # which shows that the stage's tasks are short
        assert list(map_tasks("stage", meet, [(number,) for number in range(4)])) == [0, 1, 2, 3]
        with pytest.raises(dxm.JobError, match="ZeroDivisionError"):
            run_task("stage", divmod, 1, 0)


@pytest.mark.parametrize("reason", ["not thread-safe", "long", "short of memory"])
def test_other_tasks_stay_in_the_workers_one_thread(folder, reason, monkeypatch):
    if reason == "long":
        monkeypatch.setattr(side_by_side, "LONGEST_SECONDS", 0)
    monkeypatch.setattr(side_by_side, "_has_room", lambda worker: reason != "short of memory")
    with using_stores(folder, thread_safe=reason != "not thread-safe"):
        assert len(set(map_tasks("stage", thread_number, [()] * 6))) == 1
