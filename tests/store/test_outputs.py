"""No output is an input or lies in one, and a plain file appears whole or not at all."""

import os
import resource
import shutil

import numpy as np
import pytest
from helpers import command, refusal, save_toy, toy

import dxm
from dxm._store.plain_files import refuse_overlap


@pytest.fixture
def here(toy_store, toy_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(toy_store, "data")
    shutil.copytree(toy_run, "run")
    np.savetxt("q.csv", toy(3)[0]["image"], delimiter=",")
    os.symlink("q.csv", "soft.csv")
    os.link("q.csv", "hard.csv")
    os.symlink("data", "alias")
    os.mkdir("source")
    save_toy("source/toy.npz")
    (tmp_path / "source/texts.csv").write_text("text\nred bus\nblue boat\n")
    return tmp_path


def everything(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


SEARCH = "search run --from image --queries"


@pytest.mark.parametrize(
    "line",
    [
        f"{SEARCH} q.csv -o q.csv",
        f"{SEARCH} q.csv -o source/../q.csv",
        f"{SEARCH} q.csv:image -o q.csv",
        f"{SEARCH} q.csv -o soft.csv",
        f"{SEARCH} soft.csv -o q.csv",
        f"{SEARCH} q.csv -o hard.csv",
        f"{SEARCH} q.csv -o run/report.html",
        f"{SEARCH} q.csv --performance-report q.csv",
        "run data -o data/run --method cca --workers 0",
        "run data -o data/.run --method cca --workers 0",
        "fit data -o alias/model --method cca --workers 0",
        "tune alias -o data --method cca --overwrite --workers 0",
        "index run data -o run/index --workers 0",
        "index run data -o run/index --append --workers 0",
        "compare run -o run/figures/more --workers 0",
        "import source -o source/out.zarr",
        "import . -o out.zarr",
        "import -o data/out --map image=data:train.image",
        "import data -o data --overwrite",
        "import run/report.html -o run --overwrite",
        "fit data -o run --params run/report.html --overwrite --workers 0",
        "extract source -o source/x.zarr --text-encoder bow --workers 0",
        "extract source/texts.csv --images source -o source/x --text-encoder bow --workers 0",
        "synth --labels source -o source/twin",
    ],
)
def test_an_output_that_overlaps_an_input_is_refused(here, line):
    before = everything(here)
    assert "is an input of this command" in refusal(*line.split())
    assert everything(here) == before


def test_an_input_in_an_edition_that_would_be_swept(here):
    [edition] = (here / "data").glob("edition-*")
    source = save_toy(edition / "toy.npz")
    assert "a part of the store" in refusal("import", source, "-o", "data", "--overwrite")
    assert source.exists()


def test_the_refusal_names_a_place_that_works(here):
    message = refusal("import", "source", "-o", "source/out.zarr")
    assert f"such as {here.resolve()}/out.zarr." in message


def test_outputs_beside_their_inputs_are_allowed(here):
    command("import", "source/toy.npz", "-o", "source/toy.npz.zarr")
    dxm.extract("source/texts.csv", "source/texts", text_encoder="bow", test_size=0)
    command("import", save_toy(here / "data/mine.npz"), "-o", "data", "--overwrite")
    assert (here / "data/mine.npz").exists()


def test_results_in_python_spare_their_inputs_from_another_folder(here):
    found = dxm.search("run", source="image", queries="q.csv")
    os.chdir("source")
    for path in ("../q.csv", "../run/hits.csv"):
        with pytest.raises(dxm.InputError, match="is an input"):
            found.save(path)


def test_urls_overlap_by_whole_names():
    refuse_overlap("s3://bucket/data2", ["s3://bucket/data", "s3://other/data2", "bucket/data2"])
    for output in ("s3://bucket/data/", "s3a://bucket/data/run", "s3://bucket//data/run"):
        with pytest.raises(dxm.InputError, match="is an input"):
            refuse_overlap(output, ["s3://bucket/data"])


def test_a_full_disk_leaves_the_old_file_and_names_the_disk(here):
    found = dxm.search("run", source="image", all_rows=True)
    (here / "hits.csv").write_text("old")
    before = everything(here)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(dxm.JobError, match=r"Can't write .*hits\.csv.* on the disk at /"):
            found.save("hits.csv")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert everything(here) == before


def test_a_replaced_file_keeps_its_link_and_its_permissions(here):
    (here / "q.csv").chmod(0o600)
    dxm.search("run", source="image", rows=0).save("soft.csv")
    assert (here / "soft.csv").is_symlink()
    assert (here / "q.csv").read_text().startswith("query,rank")
    assert (here / "q.csv").stat().st_mode & 0o777 == 0o600
