"""How jobs are cut into blocks, and where those run."""

import time

import numpy as np
import pytest

import dxm
from dxm._runtime import cluster, small_jobs
from dxm._runtime.rows import block_rows, ranges
from dxm._runtime.tasks import Stage, map_tasks, overlap


@pytest.mark.parametrize(
    ("n_rows", "n_blocks"),
    [(1, 1), (449, 8), (4096, 8), (20_480, 64), (107_859, 256), (10**6, 977)],
)
def test_many_rows_make_a_power_of_two_of_blocks(n_rows, n_blocks):
    assert len(ranges(n_rows, block_rows(n_rows))) == n_blocks


@pytest.fixture
def wait_for():
    """A local function, which travels to the workers whole."""

    def wait_for(path):
        deadline = time.monotonic() + 60
        while not path.exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    return wait_for


def test_a_stage_begins_before_the_one_ahead_of_it_has_ended(client, wait_for, tmp_path):
    sign = tmp_path / "sign"
    stages = [
        Stage("wait", wait_for, [(sign,)]),
        Stage("reused", print, [], done=3),
        Stage("touch", lambda path: path.touch(), [(sign,)]),
    ]
    assert [stage.name for stage in overlap(stages)] == ["wait", "touch"]


@pytest.mark.parametrize(
    ("options", "most_rows", "starts_workers"),
    [
        ({}, 4096, False),
        ({}, 10, True),
        ({"workers": 1}, 4096, True),
        ({"memory_limit": "2GB"}, 4096, True),
    ],
)
def test_a_small_job_starts_workers_only_if_asked(
    options, most_rows, starts_workers, toy_store, tmp_path, monkeypatch, two_workers
):
    monkeypatch.setattr(small_jobs, "MOST_ROWS", most_rows)

    def start(self):
        self._scheduler = two_workers
        return self._connect()

    monkeypatch.setattr(cluster.Cluster, "_start", start)
    with dxm.Cluster(**options) as chosen:
        dxm.fit(toy_store, tmp_path / "model", "cca")
        assert (chosen._connection is not None) == starts_workers


def test_comparing_small_runs_by_another_metric_starts_no_workers(toy_run, monkeypatch):
    monkeypatch.setattr(cluster.Cluster, "_start", lambda self: pytest.fail("Workers started."))
    with dxm.Cluster():
        assert dxm.compare([toy_run], metrics=["pair_recall@3"]).runs == ["run"]


def test_a_failure_does_not_wait_for_the_tasks_before_it(client, wait_for, tmp_path):
    sign = tmp_path / "sign"
    stages = [Stage("wait", wait_for, [(sign,)]), Stage("divide", divmod, [(1, 0)])]
    try:
        with pytest.raises(dxm.JobError, match="A task of divide failed with ZeroDivisionError"):
            list(overlap(stages))
    finally:
        sign.touch()


def test_arrays_reach_a_worker_and_come_back_aligned(client):
    """Names of every length move the arrays to every offset in their messages."""

    def echo(name, shared, own):
        return name, shared.flags.aligned and own.flags.aligned, own + shared

    for length in range(8):
        shared = ("x" * length, np.ones(5))
        [(_, arrived_aligned, total)] = map_tasks("echo", echo, [(np.ones(5),)], shared=shared)
        assert arrived_aligned
        assert total.flags.aligned
