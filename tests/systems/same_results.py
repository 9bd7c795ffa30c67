"""Another system gives the figures of x86 Linux. All data here is synthetic.

.ci/windows and .ci/arm run this file twice: here, which records, and then emulated.
"""

import csv
import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from helpers import toy, unit
from servers import python

import dxm
from dxm._index import ranker


@pytest.fixture
def same_as_recorded():
    """Texts and integers must be equal, and other numbers equal but for rounding."""

    def check(name, values, tolerance=1e-9):
        file, values = Path(os.environ["DXM_RECORDED"], f"{name}.npy"), np.asarray(values)
        assert values.size
        if os.environ.get("DXM_RECORD"):
            np.save(file, values)
        elif values.dtype.kind == "f":
            np.testing.assert_allclose(values, np.load(file), 0, tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(values, np.load(file), name)

    return check


def test_codes(same_as_recorded):
    rng = np.random.default_rng(0)
    atoms, samples = unit(rng.random((4000, 130)) ** 4), unit(rng.random((13, 130)) ** 4)
    codes = dxm.sparse_code(samples, atoms.astype(np.float32), penalty=0.05)
    same_as_recorded("supports", codes.nonzero())
    same_as_recorded("coefficients", codes.data)


def test_hits(same_as_recorded, tmp_path, monkeypatch):
    monkeypatch.setattr(ranker, "SCANNED_WORK", 0)
    images, texts = np.random.default_rng(0).random((2, 3000, 70)) - 0.5
    data = dxm.import_dataset({"image": images, "text": texts}, tmp_path / "data", test_size=0)
    dxm.fit(data, tmp_path / "model", "cosine")
    dxm.index(tmp_path / "model", data, tmp_path / "index")
    with dxm.open_index(tmp_path / "index") as index:
        for rows in (range(3), range(20)):  # each by its 4-bit codes, and then together
            results = index.search(source="text", rows=rows).results
            hits = [hit for result in results for hit in result["hits"]]
            same_as_recorded(f"hits of {len(rows)}", [hit["id"] for hit in hits])
            same_as_recorded(f"scores of {len(rows)}", [hit["score"] for hit in hits])
        assert index._snapshot().ranker("text", "image")._scanner is not None


def printed(*arguments):
    """By a process of its own, whose streams are pipes."""
    line = [sys.executable, "-m", "dxm", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, stdin=subprocess.PIPE)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def figures_in(document):
    return [value for by_metric in document.values() for value in by_metric.values()]


def test_commands(same_as_recorded, tmp_path):
    folder = tmp_path / "我的 数据 (2)"
    assert folder.drive or sys.platform != "win32"
    (folder / "shards").mkdir(parents=True)
    # So many rows and features need the compiled solver.
    features, labels = toy(1500, classes=("猫", "狗", "鸟"), widths=(48, 40))
    for number, shard in enumerate(np.split(features["image"].round(4), 2)):
        np.save(folder / "shards" / f"part-{number}.npy", shard)
    np.savez(folder / "rest.npz", text=features["text"].round(4), labels=labels)
    data, run, index = folder / "data", folder / "运行 1", folder / "index"

    shards = folder / "shards" / "*.npy"
    assert "猫" in printed("import", folder / "rest.npz", "--map", f"image={shards}", "-o", data)
    same_as_recorded("fingerprint", dxm.info(data)["fingerprint"])

    result = json.loads(printed("run", data, "-o", run, "--workers", 2, "--json"))
    same_as_recorded("run", figures_in(result["scores"]))

    study = folder / "study"
    methods = ("--method", "cca", "--method", "srsm", "--repeats", 2)
    result = json.loads(printed("benchmark", data, "-o", study, *methods, "--workers", 0, "--json"))
    assert not result["failures"]
    same_as_recorded("benchmark", [one["mean"] for one in figures_in(result["averages"])])

    table = printed("compare", run, "--format", "markdown")
    assert "| 运行 1 " in table
    same_as_recorded("table", table)

    printed("index", run, data, "-o", index, "--split", "test")
    file = folder / "new" / "hits.csv"
    printed("search", index, "--from", "text", "--row", 0, "-o", file)
    hits = list(csv.DictReader(file.read_text(encoding="utf-8").splitlines()))
    best, second = hits[0]["id"], hits[1]["id"]
    same_as_recorded("ids", [hit["id"] for hit in hits])
    same_as_recorded("scores", [float(hit["score"]) for hit in hits])

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with python("dxm", "serve", index, "--port", 0, encoding="utf-8", **pipes) as server:
        url = server.stdout.readline().split()[-4]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def served():
            with direct.open(f"{url}/api/search?from=text&row=0") as reply:
                return [hit["id"] for hit in json.load(reply)["results"][0]["hits"]]

        assert served()[0] == best
        printed("remove", index, "--id", second)
        after = served()
        assert after[0] == best
        assert second not in after
        same_as_recorded("served", after)
