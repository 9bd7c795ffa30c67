"""A method in a user's own files, from the command line."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, command

import dxm

MINE = """
from pathlib import Path

import dxm
from scales import scale

Path("imported").touch()


class Mine(dxm.Method):
    def fit(self, features, labels=None):
        self.width_ = 4
        return self

    def transform(self, rows, modality, target=None):
        return scale(rows[:, : self.width_])
"""
SCALES = "POWERS = {'first': 1}\n\n\ndef scale(rows):\n    return rows ** POWERS['first']\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MINE)
    (tmp_path / "scales.py").write_text(SCALES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def anew(*args, status=0):
    """In this process, which then forgets the user's modules."""
    try:
        return command(*args, status=status)
    finally:
        for name in ("mine", "scales", "plug"):
            sys.modules.pop(name, None)


def fresh(*args):
    """-P keeps the current folder off the path, as the installed command does."""
    words = [sys.executable, "-P", "-m", "dxm", *map(str, args)]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_edits_are_noticed_and_reach_workers_that_lack_the_files(folder, toy_store, two_workers):
    run = ["run", toy_store, "-o", "run", "--method", "mine:Mine", "--scheduler", two_workers]
    first = json.loads(fresh(*run, "--json").stdout)
    assert json.loads(anew(*run, "--json").stdout)["blocks"]["computed"] == 0

    np.save("queries.npy", np.ones((1, 12)))
    search = ["search", "run", "--from", "image", "--queries", "queries.npy"]
    (folder / "imported").unlink()
    assert dxm.info("run")["method"] == "mine:Mine"
    assert dxm.compare(["run"], metrics=["map@3"]).scores
    assert "--method mine:Mine" in anew(*search, status=2).stderr
    assert not (folder / "imported").exists()

    (folder / "scales.py").write_text(f"# A comment.\n{SCALES}")
    assert "still gives the same results" in anew(*search, "--method", "mine:Mine").stderr
    (folder / "scales.py").write_text(SCALES.replace("1", "-1"))
    assert "and its results with it" in anew(*search, "--method", "mine:Mine", status=2).stderr
    assert "the code of mine:Mine has changed" in anew(*run, status=2).stderr

    test = dxm.open_dataset(toy_store)["test"]
    image, text = (np.asarray(rows)[:, :4] for rows in test.features.values())
    again = json.loads(anew(*run, "--overwrite", "--json").stdout)
    for result, power in ((first, 1), (again, -1)):
        scores = image**power @ (text**power).T
        expected = dxm.metrics.mean_average_precision(scores, test.labels, test.labels)
        assert result["scores"]["image->text"]["map"] == pytest.approx(expected, abs=1e-9)


def test_an_error_on_a_worker_shows_the_users_traceback(folder, toy_store, two_workers):
    (folder / "scales.py").write_text(
        "def scale(rows):\n    if len(rows) > 20:\n        open('no such file')\n    return rows\n"
    )
    run = ["run", toy_store, "-o", "run", "--method", "mine:Mine", "--scheduler", two_workers]
    shown = anew(*run, status=1).stderr.partition("Traceback")[2]
    assert re.findall(r'File ".*?(\w+\.py)"', shown) == ["mine.py", "scales.py"]
    assert "open('no such file')" in shown
    assert "FileNotFoundError" in shown


def test_an_installed_method_needs_no_naming(folder, toy_store, monkeypatch):
    site = folder / "site"
    (site / "plug-1.0.dist-info").mkdir(parents=True)
    (site / "plug-1.0.dist-info" / "METADATA").write_text("Name: plug\nVersion: 1.0\n")
    entries = "[dxm.methods]\nplugged = plug:Mine\nbroken = absent:Mine\n"
    (site / "plug-1.0.dist-info" / "entry_points.txt").write_text(entries)
    shutil.copy(ROOT / "examples" / "mine.py", site / "plug.py")
    monkeypatch.syspath_prepend(site)
    with pytest.warns(dxm.DxmWarning, match="broken can't be loaded"):
        assert dxm.methods()["plugged"]["params"] == {"ridge": 1.0}
    dxm.testing.check_method("plugged")
    assert dxm.fit(toy_store, "model", "plugged")["method"] == "plug:Mine"

    del sys.modules["plug"]
    made = anew("index", "model", toy_store, "-o", "index", "--workers", 0, "--json")
    assert json.loads(made.stdout)["samples"] == 270


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("mine.py:Mine", "write mine:Mine"),
        ("absent.module:Mine", "no module 'absent.module'"),
        ("json:Mine", "has no class 'Mine'"),
        ("json:JSONDecoder", "not a subclass of dxm.Method"),
    ],
)
def test_a_wrong_address_is_explained(address, message, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(dxm.InputError, match=message):
        dxm.methods(address)
