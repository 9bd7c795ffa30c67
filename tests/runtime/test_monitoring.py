import re
import urllib.request
from subprocess import PIPE

import psutil
from gated import BLOCK_ROWS
from helpers import ROOT
from servers import python, wait_for

from dxm._runtime import progress

LABELS = """() => (window.Bokeh?.documents ?? []).flatMap(d => [...d._all_models.values()])
    .flatMap(model => Array.from(model.data?.["show-name"] ?? []))"""


def test_a_local_run_shows_its_stages_and_listens_on_loopback_only(toy_store, tmp_path, page):
    options = ("--workers", 1, "--block-rows", BLOCK_ROWS, "--dashboard-address", ":0")
    options += ("--method", "gated:Gated", "--set", f"gate={tmp_path / 'gate'}")
    options += ("--performance-report", tmp_path / "tasks.html", "-o", tmp_path / "run")
    with python("dxm", "run", toy_store, *options, stderr=PIPE, cwd=ROOT / "tests") as run:
        dashboard = run.stderr.readline().removeprefix("Dashboard: ").strip()
        wait_for((tmp_path / "gate.wanted").exists)
        page.goto(dashboard)
        page.wait_for_function(
            f"({LABELS})().some(name => /^(encode|rank)-(image|text)/.test(name))", timeout=120_000
        )
        page.close()
        family = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
        sockets = [s for member in family for s in member.net_connections() if s.status == "LISTEN"]
        assert {s.laddr.ip for s in sockets} == {"127.0.0.1"}
        with urllib.request.urlopen(dashboard.replace("/status", "/metrics")) as reply:
            assert b"dask_scheduler_tasks" in reply.read()
        (tmp_path / "gate").touch()
        assert run.wait() == 0
    report = (tmp_path / "tasks.html").read_text()
    assert "rank-text-to-image" in report
    assert not re.search(r'<script[^>]*src="http', report)


def test_plain_progress_lines_give_rate_and_time_left(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0)
    with progress.Progress("encode-image", 4, shown=True, done=2) as stage:
        stage.advance()
    assert re.match(
        r"encode-image: 3/4 blocks, [\d.]+/s, 00:00 elapsed, 00:00 left\n", capsys.readouterr().err
    )
