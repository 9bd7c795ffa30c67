"""Sums that the workers make."""

import os
import weakref
from functools import partial

import dask.array
import numpy as np
import pytest
from distributed import Client
from servers import threads

import dxm
from dxm._runtime.rows import cut
from dxm._runtime.tasks import add, map_tasks, reduce_tasks

HERE = partial(dxm.Cluster, workers=0)


@pytest.fixture
def noise():
    def noise(padding, seed):
        """Of so many sizes that any other order of adding gives other bits."""
        rng = np.random.default_rng(seed)
        return {"values": rng.normal(size=50) * 10.0 ** rng.integers(-8, 8, 50), "seeds": [seed]}

    return noise


@pytest.mark.parametrize("n_tasks", [1, 2, 7, 21])
def test_a_sum_has_the_same_bits_wherever_it_is_made(n_tasks, noise, client):
    def by_halves(seeds):
        if len(seeds) == 1:
            return noise(None, seeds[0])["values"]
        middle = 2 ** ((len(seeds) - 1).bit_length() - 1)
        return by_halves(seeds[:middle]) + by_halves(seeds[middle:])

    tasks = [(seed,) for seed in range(n_tasks)]
    for small, padding in [(False, None), (True, np.ones(10_000))]:
        summed = partial(
            reduce_tasks, "noise", noise, tasks, shared=(padding,), small_results=small
        )
        with HERE():
            here = summed()
        for total in (here, summed()):
            assert total["seeds"] == list(range(n_tasks))
            assert total["values"].tobytes() == by_halves(range(n_tasks)).tobytes()


def test_a_worker_finishes_the_sum_of_a_dask_array(client):
    rows = dask.array.arange(40.0, chunks=4).reshape(20, 2)
    tasks = [(cut(rows, start, start + 4, "x"),) for start in range(0, 20, 4)]
    total, process = reduce_tasks(
        "rows", lambda part: part.read().sum(), tasks, finish=lambda total: (total, os.getpid())
    )
    assert total == 780
    assert process != os.getpid()


ALIVE = weakref.WeakSet()


class Part:
    most = 0

    def __init__(self, *summands):
        ALIVE.add(self)
        Part.most = max(Part.most, len(ALIVE))


def test_few_parts_are_alive_at_a_time():
    with HERE():
        reduce_tasks("parts", Part, [()] * 64, combine=Part, finish=bool)
    assert Part.most == 8
    with threads(2) as cluster, Client(cluster):
        reduce_tasks("parts", Part, [()] * 64, combine=Part, finish=bool)
    assert Part.most <= 24


def test_a_sum_survives_the_worker_that_holds_its_parts(noise, client, tmp_path):
    fuse = tmp_path / "fuse"
    fuse.touch()

    def add_or_die(left, right):
        if len(left["seeds"]) == 4 and fuse.exists():
            fuse.unlink(missing_ok=True)
            os._exit(1)
        return add(left, right)

    tasks, shared = [(seed,) for seed in range(8)], (np.ones(10_000),)
    total = reduce_tasks("noise", noise, tasks, shared=shared, combine=add_or_die)
    assert not fuse.exists()
    with HERE():
        expected = reduce_tasks("noise", noise, tasks, shared=shared)
    assert total["values"].tobytes() == expected["values"].tobytes()


def test_a_failing_part_fails_the_sum(client):
    with pytest.raises(dxm.JobError, match="A task of divide failed with ZeroDivisionError"):
        reduce_tasks("divide", divmod, [(1, 1), (1, 0), (1, 2)])


def test_a_few_tasks_that_share_a_large_value_spread_over_the_workers():
    with threads(4) as cluster, Client(cluster):
        list(map_tasks("size", np.size, [()] * 4, shared=(np.ones(10_000),)))
        assert all(worker.state.executed_count for worker in cluster.workers.values())
