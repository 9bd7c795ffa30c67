"""No Mac can be emulated, so these follow the calls that dxm would make on one."""

import errno
import fcntl
import os

import pytest
from threadpoolctl import ThreadpoolController

import dxm
from dxm._runtime import in_task
from dxm._store import disk
from dxm._store.plain_files import whole_file


@pytest.fixture
def requests(monkeypatch):
    """The drive's requests and the renamed files, in order."""
    made, rename = [], os.replace

    def watched_rename(source, target):
        if ".lease" not in target.parts:
            made.append(target)
        rename(source, target)

    monkeypatch.setattr(disk, "IS_MAC", True)
    monkeypatch.setattr(fcntl, "fcntl", lambda descriptor, request: made.append(request))
    monkeypatch.setattr(os, "replace", watched_rename)
    return made


@pytest.mark.synced
def test_writes_keep_their_order_and_an_output_reaches_the_drive(requests, toy_store, tmp_path):
    dxm.fit(toy_store, tmp_path / "model", "cca")
    with whole_file(tmp_path / "hits.csv") as partial:
        partial.write_text("id")
    for name in ("model/zarr.json", "hits.csv"):
        place = max(n for n, one in enumerate(requests) if one == tmp_path / name)
        assert requests[place - 1] == disk.F_BARRIERFSYNC
        assert requests[place + 1 : place + 3] == [disk.F_BARRIERFSYNC, disk.F_FULLFSYNC]


@pytest.mark.synced
@pytest.mark.parametrize("code", [errno.ENOTSUP, errno.EIO])
def test_only_a_disk_that_lacks_those_requests_gets_fsync(requests, tmp_path, monkeypatch, code):
    def refuse(descriptor, request):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "fcntl", refuse)
    monkeypatch.setattr(os, "fsync", requests.append)
    if code == errno.EIO:
        with pytest.raises(OSError, match="Input/output"):
            disk.sync(tmp_path)
    else:
        disk.sync(tmp_path)
    assert len(requests) == (code == errno.ENOTSUP)


@pytest.mark.parametrize(("asked", "threads"), [("", 10), ("3", 3)])
def test_a_search_takes_all_cores_when_no_blas_is_seen(monkeypatch, asked, threads):
    monkeypatch.setattr(in_task, "_controller", ThreadpoolController().select(user_api=[]))
    monkeypatch.setattr(in_task, "_asked_threads", asked)
    monkeypatch.setattr(os, "cpu_count", lambda: 10)
    assert in_task.blas_threads() == threads


def test_a_task_holds_accelerate_to_one_thread(monkeypatch):
    settings = [0]
    calls = {"BLASGetThreading": lambda: settings[-1], "BLASSetThreading": settings.append}
    monkeypatch.setattr(in_task, "_accelerate", type("Accelerate", (), calls))
    assert in_task.call(in_task.build(), settings.copy) == [0, 1]
    assert settings == [0, 1, 0]
