"""The trace of a job's tasks, and the projection from it, against schedules worked out by hand."""

import time

import pytest
from helpers import command_json

import dxm
from dxm._runtime import trace as tracer
from dxm._runtime.tasks import map_tasks, reduce_tasks, run_task
from dxm._runtime.trace import Span, Trace, tracing
from dxm._timing import loading


@pytest.fixture(autouse=True)
def free_dispatch(monkeypatch):
    monkeypatch.setattr(tracer, "DISPATCH_SECONDS", 0)


def one_after_another(*calls, **facts):
    """Each call is a stage's name, and its tasks' seconds, loads and levels. 1 s precedes each."""
    spans, now = [], 0
    for call, (stage, *tasks) in enumerate(calls):
        now += 1
        for seconds, loads, level in tasks:
            spans.append(Span(stage, "worker", now, now + seconds, seconds, loads, call, level))
            now += seconds
    return Trace(spans, seconds=now, **facts)


def projection(trace):
    return {row["workers"]: row["seconds"] for row in trace.summary()["projection"]}


def test_a_wave_takes_its_longest_task_or_its_share_of_the_work(monkeypatch):
    trace = one_after_another(("fit", (10, {}, 0), (2, {}, 0)), ("encode", *[(1, {}, 0)] * 128))
    assert [projection(trace)[n] for n in (1, 2, 64, 256)] == [142, 76, 14, 13]
    assert [row["seconds_on_64"] for row in trace.summary()["stages"]] == [10, 2]
    monkeypatch.setattr(tracer, "DISPATCH_SECONDS", 0.5)
    assert projection(trace)[256] == 2 + 10 + 127 * 0.5 + 1


def test_a_sum_waits_for_its_parts():
    trace = one_after_another(
        ("sum", *[(3, {"code": 0.5}, 0)] * 4, (1, {}, 1), (1, {}, 1), (2, {}, 2))
    )
    assert projection(trace)[64] == 1 + (2.5 + 4 * 0.5) + 1 + 2


def test_every_worker_loads_for_itself():
    first = ("calibrate", (8, {"model": 4, "code": 3}, 0))
    blocks = ("encode", *[(1, {"model": 0}, 0)] * 64)
    assert projection(one_after_another(first, blocks))[1] == 2 + 8 + 64
    assert projection(one_after_another(first, blocks))[64] == 2 + 8 + (4 + 3 + 1)
    warm_up = ("load", (0.5, {"model": 0}, 0))
    warmed = one_after_another(first, warm_up, blocks, warm_ups=["load"]).summary()
    assert [row["seconds_on_64"] for row in warmed["stages"]] == [8, 7.5, 1]


@pytest.mark.parametrize("is_remote", [False, True])
def test_each_task_is_traced_once(is_remote, request):
    def nap():
        with loading("model"):
            time.sleep(0.02)
        run_task("inner", time.sleep, 0.01)

    workers = request.getfixturevalue("client").nthreads() if is_remote else ["this process"]
    with tracing() as trace:
        list(map_tasks("nap", nap, [()] * 3))
        reduce_tasks("sum", abs, [(1,)] * 4)
    stages = trace.by_stage()
    assert list(stages) == ["nap", "sum"]
    assert sorted(span.level for span in stages["sum"]) == [0, 0, 0, 0, 1, 1, 2]
    assert len(stages["nap"]) == 3
    for span in stages["nap"]:
        assert span.worker in workers
        assert span.loads["model"] >= 0.02
        assert span.own_seconds >= 0.009
    assert Trace.of_tree(trace.as_tree()) == trace


def test_a_run_reports_its_time_line_and_says_if_it_was_resumed(toy_store, tmp_path, monkeypatch):
    run = ("run", toy_store, "--method", "cca", "--block-rows", 50, "--workers", 0, "-o")
    result = command_json(*run, tmp_path / "whole")
    timing = result["timing"]
    tasks = {row["stage"]: row["tasks"] for row in timing["stages"]}
    blocks = [n for stage, n in tasks.items() if stage.startswith(("encode", "rank"))]
    assert sum(blocks) == result["blocks"]["computed"]
    assert timing["work_seconds"] + timing["client_seconds"] == pytest.approx(
        timing["seconds"], 0.05
    )
    assert not timing["resumed"]

    report = tmp_path / "whole" / "report.html"
    page = report.read_text()
    assert "<strong>projection</strong>" in page
    assert all(f"<th>{stage}</th>" in page for stage in tasks)
    report.unlink()
    assert command_json(*run, tmp_path / "whole")["timing"] == timing
    assert report.read_text() == page

    with monkeypatch.context() as patched:
        patched.setattr("dxm._evaluation.scoring.evaluate_and_report", lambda *args: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            dxm.run(toy_store, tmp_path / "resumed", "cca", block_rows=50)
    assert command_json(*run, tmp_path / "resumed")["timing"]["resumed"]
    assert "This run was resumed" in (tmp_path / "resumed" / "report.html").read_text()
