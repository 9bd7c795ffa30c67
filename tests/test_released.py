"""What was released keeps working. A failure here is mended in dxm, never in the record."""

import json
import shutil
from pathlib import Path

import pytest
from released import record, stores

import dxm
from dxm._store import manifests

FIRST_KINDS = {"dataset", "model", "index", "run", "tuning", "comparison"}
KINDS = {1: FIRST_KINDS, 2: FIRST_KINDS | {"benchmark"}, 3: FIRST_KINDS | {"benchmark"}}


def test_the_interface_is_the_recorded_one():
    promised, offered = set(record.INTERFACE.read_text().splitlines()), record.interface()
    with_defaults = {line.replace("=)", ")") for line in offered}  # a parameter may gain one
    assert promised - offered - with_defaults == set(), "a released name is gone"
    assert offered - promised == set(), "if this is to be public, run tests/released/record.py"


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: leaf for key, item in items for k, leaf in leaves(item, f"{path}/{key}").items()}


@pytest.fixture
def recorded(version, tmp_path, monkeypatch):
    """Enter a copy of one format's stores, and return what they gave when they were written."""
    shutil.unpack_archive(record.HERE / f"format-{version}.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads((record.HERE / f"format-{version}.json").read_text())


def test_every_kind_is_recorded_in_the_latest_released_format():
    assert KINDS[max(KINDS)] == set(manifests.KINDS)


@pytest.mark.parametrize("version", KINDS)
def test_stores_open_whole_and_to_the_same_scores(version, recorded):
    found = [*Path().glob("*/zarr.json"), *Path().glob("models/*/zarr.json")]
    facts = [dxm.info(manifest.parent, verify=True) for manifest in found]
    assert {one["kind"] for one in facts if one["complete"]} == KINDS[version]
    assert {one["format_version"] for one in facts} == {version}
    assert leaves(stores.observe(version)) == pytest.approx(leaves(recorded), abs=1e-6)


@pytest.mark.parametrize("version", KINDS)
def test_stores_are_reused_and_added_to(recorded):
    again = dxm.run("dataset", "run", "srsm", params=dxm.info("run")["params"])
    assert (again.scores, again.blocks["computed"]) == (recorded["stored scores"], 0)
    assert dxm.compare(["run"]).queries == len(recorded["ids"])
    assert dxm.index("index", "dataset", "index", split="train", append=True)["samples"] == 32


@pytest.mark.filterwarnings("ignore:.*rows that lack a modality")
@pytest.mark.parametrize("version", [2])
def test_a_benchmark_is_drawn_anew_and_a_changed_index_changes_again(recorded):
    """Its stored cells had other splits and one seed, so none may enter a new table."""
    again = dxm.benchmark("grouped-dataset", "benchmark", **stores.BENCHMARK)
    assert again.blocks == {"computed": 4, "reused": 0}
    assert again.methods == dxm.benchmark("grouped-dataset", "fresh", **stores.BENCHMARK).methods
    assert dxm.benchmark("grouped-dataset", "benchmark", **stores.BENCHMARK).blocks["reused"] == 4

    assert dxm.remove("kept-index", where="year=1900")["removed"] == 2
    added = dxm.index("kept-index", "grouped-dataset", "kept-index", append=True, replace=True)
    assert added["samples"] == 40
