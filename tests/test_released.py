"""What was released keeps working. A failure here is mended in dxm, never in the record."""

import json
import shutil
from pathlib import Path

import pytest
from released import record

import dxm

KINDS = {"dataset", "model", "index", "run", "tuning", "comparison"}


def test_the_interface_is_the_recorded_one():
    promised, offered = set(record.INTERFACE.read_text().splitlines()), record.interface()
    assert promised - offered == set(), "a released name is gone"
    assert offered - promised == set(), "if this is to be public, run tests/released/record.py"


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: leaf for key, item in items for k, leaf in leaves(item, f"{path}/{key}").items()}


@pytest.fixture(params=sorted(path.stem for path in record.HERE.glob("format-*.json")))
def recorded(request, tmp_path, monkeypatch):
    """Enter a copy of one format's stores, and return what they gave when they were written."""
    shutil.unpack_archive(record.HERE / f"{request.param}.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads((record.HERE / f"{request.param}.json").read_text())


def test_stores_open_whole_and_to_the_same_scores(recorded):
    stores = [
        path.parent for path in (*Path().glob("*/zarr.json"), *Path().glob("models/*/zarr.json"))
    ]
    facts = [dxm.info(store, verify=True) for store in stores]
    assert {one["kind"] for one in facts if one["complete"]} == KINDS
    assert leaves(record.observe()) == pytest.approx(leaves(recorded), abs=1e-6)


def test_stores_are_reused_and_added_to(recorded):
    again = dxm.run("dataset", "run", "srsm", params=dxm.info("run")["params"])
    assert (again.scores, again.blocks["computed"]) == (recorded["stored scores"], 0)
    assert dxm.compare(["run"]).queries == len(recorded["ids"])
    assert dxm.index("index", "dataset", "index", split="train", append=True)["samples"] == 32
