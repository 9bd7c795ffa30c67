"""What further workers gain for whole runs: their projections, and a check of those.

    python benchmarks/workers.py RUN_FOLDER... [--workers 64] [--no-replay]

Each folder is a finished ``dxm run``, which has stored the trace of its tasks. The check *replays*
that trace through dxm's own ``map_tasks`` and ``reduce_tasks``, on a real scheduler with real
workers. Their tasks sleep for the traced times, and the client sleeps where no task ran.
"""

import argparse
import asyncio
import logging
import multiprocessing
import time
from contextlib import contextmanager
from functools import partial

import machine

# isort: split
import dask.config
import distributed

import dxm
from dxm._runtime.tasks import map_tasks, reduce_tasks, warm_up
from dxm._runtime.trace import MANY, Trace, tracing
from dxm._store.manifests import RunManifest
from dxm._store.store import open_store

#: The health checks of so many workers would fill their one process.
QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "10s",
    "distributed.admin.system-monitor.interval": "60s",
    "distributed.admin.system-monitor.gil.enabled": False,
}
SHOWN_STAGES = 6


def serve(address, count):
    """Workers that only sleep can share a process, though not the scheduler's."""

    async def until_closed():
        options = {"nthreads": 1, "memory_limit": 0, "host": "127.0.0.1"}
        options |= {"dashboard_address": "127.0.0.1:0"}
        workers = [await distributed.Worker(address, **options) for _ in range(count)]
        await asyncio.gather(*(worker.finished() for worker in workers))

    logging.disable()
    with dask.config.set(QUIET):
        asyncio.run(until_closed())


@contextmanager
def sleepers(count):
    """The scheduler has Dask's own settings, as that of a real cluster does."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with distributed.LocalCluster(n_workers=0, silence_logs=logging.CRITICAL, **options) as local:
        arguments = (local.scheduler_address, count)
        process = multiprocessing.get_context("spawn").Process(target=serve, args=arguments)
        process.start()
        try:
            with dxm.Cluster(scheduler=local.scheduler_address) as cluster:
                cluster._client().wait_for_workers(count)
                warm_up("import", abs, 0, most=count)
                yield
        finally:
            process.kill()


def sleep_as(loads, span):
    loaded = vars(distributed.get_worker()).setdefault("loaded", {})
    time.sleep(span.seconds_on(loaded, loads))


def sleep_for(seconds, *parts):
    time.sleep(seconds)


def replay_wave(wave, count):
    leaves = [(span,) for span in wave.spans if not span.level]
    sums = [span.own_seconds for span in wave.spans if span.level]
    stage = wave.spans[0].stage
    if wave.is_warm_up:
        warm_up(stage, sleep_as, wave.loads, wave.spans[0], most=count)
    elif sums and leaves:
        *inner, root = sums
        combine = partial(sleep_for, sum(inner) / max(len(leaves) - 1, 1))
        options = {"combine": combine, "finish": partial(sleep_for, root)}
        options["small_results"] = len(sums) < len(leaves) - 1
        reduce_tasks(stage, sleep_as, leaves, shared=(wave.loads,), **options)
    else:
        list(map_tasks(stage, sleep_as, leaves, shared=(wave.loads,)))


def replay(trace, count):
    """Its seconds on the clock."""
    with sleepers(count), tracing() as again:
        time.sleep(sum(end - start for start, end in trace.idle()))
        for wave in trace.waves():
            replay_wave(wave, count)
        again.stop()
    return again.seconds


def show_stages(name, timing):
    stages = sorted(timing["stages"], key=lambda row: -row[f"seconds_on_{MANY}"])
    keys = ("work_seconds", "longest_task_seconds", f"seconds_on_{MANY}")
    rows = [[one["stage"], one["tasks"], *(f"{one[key]:.1f}" for key in keys)] for one in stages]
    client = f"{timing['client_seconds']:.1f}"
    machine.table(
        [name, "tasks", "work, s", "longest task, s", f"projected on {MANY}, s"],
        [*rows[:SHOWN_STAGES], ["the client", "", client, "", client]],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("runs", nargs="+", metavar="RUN_FOLDER")
    parser.add_argument("--workers", type=int, default=MANY)
    parser.add_argument("--no-replay", action="store_true")
    asked = parser.parse_args()
    machine.describe("dask")

    rows = []
    for folder in asked.runs:
        run = open_store(folder, RunManifest).manifest
        if not run.trace or run.timing["resumed"]:
            parser.error(f"{folder} has no trace of a whole run. Make it again with --overwrite.")
        trace = Trace.of_tree(run.trace.load())
        timing = trace.summary()
        show_stages(run.method, timing)
        client = timing["client_seconds"]
        projected = trace.projected([1, asked.workers])
        one, many = (client + sum(projected[n].values()) for n in (1, asked.workers))
        figures = [timing["seconds"], timing["cpu_seconds"], one, many, one / many]
        if not asked.no_replay:
            seconds = replay(trace, asked.workers)
            figures += [seconds, one / seconds]
        rows.append([run.method, timing["workers"], *(f"{figure:.1f}" for figure in figures)])

    header = ["method", "traced on", "took, s", "tasks' CPU, s", "projected on 1, s"]
    header += [f"projected on {asked.workers}, s", "projected gain"]
    machine.table(header + ([] if asked.no_replay else ["replayed, s", "replayed gain"]), rows)


if __name__ == "__main__":
    main()
