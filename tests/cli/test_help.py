import shlex

import numpy as np
import pytest
from helpers import command, save_toy, toy

import dxm
from dxm._cli.main import JOBS, cli


@pytest.fixture(autouse=True)
def in_one_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dxm.Cluster, "_client", lambda self: None)


def suggestion(*arguments):
    """The words that a shell would make of the suggested command, without ``dxm``."""
    result = command(*arguments)
    assert "Next:" not in result.stdout
    return shlex.split(result.stderr.partition("Next: ")[2])[1:]


def test_the_help_lists_each_command_under_its_job():
    paragraphs = command("--help").stdout.split("\n\n")
    for job, commands in JOBS.items():
        [lines] = [text.splitlines()[1:] for text in paragraphs if text.startswith(job)]
        assert [line.split()[0] for line in lines if line[2] != " "] == [c.name for c in commands]


@pytest.mark.parametrize("name", cli.commands)
def test_each_command_has_examples_that_parse(name):
    examples = command(name, "--help").stdout.split("\nExample")[1].splitlines()[1:]
    assert examples
    for example in examples:
        program, verb, *arguments = shlex.split(example)
        assert (program, verb) == ("dxm", name)
        cli.commands[name].make_context(name, arguments)


@pytest.mark.parametrize("name", ["it's $my; data.zarr/", "-data"])
def test_suggestions_lead_from_a_file_to_a_search(name):
    run = suggestion("import", save_toy("toy.npz"), "-o", name)
    search = suggestion(*run, "--method", "cca")
    serve = suggestion(*search)
    assert [run[0], search[0], serve] == ["run", "search", ["serve", run[3]]]


def test_suggestions_follow_a_fit_and_a_tuning(toy_store):
    index = suggestion("fit", toy_store, "-o", "model", "--method", "cca")
    assert "model-index" in suggestion(*suggestion(*index))
    run = suggestion("tune", toy_store, "-o", "tuned", "--method", "cca", "--grid", "ridge=0.125")
    command(*run)
    assert dxm.info("tuned-run")["params"]["ridge"] == 0.125


def test_embeddings_without_training_rows_are_ranked_as_they_are():
    features, _ = toy(widths=(8, 8))
    np.savez("test.npz", I_te=features["image"], T_te=features["text"])
    command(*suggestion("import", "test.npz", "-o", "data"))
    assert dxm.info("data-run")["method"] == "cosine"


def test_saved_hits_are_called_synthetic_if_they_are(toy_run):
    dxm.run(dxm.synth("twin", scale=0.001, top_classes=3), "run", "pls")
    for file in ("hits.csv", "hits.trec"):
        query = ("--from", "image", "--row", 0, "-o", file, "--quiet")
        assert "synthetic" in command("search", "run", *query).stderr
        assert "synthetic" not in command("search", toy_run, *query).stderr


@pytest.mark.parametrize("flag", ["--json", "--quiet"])
def test_programs_and_quiet_calls_get_no_suggestion(toy_store, flag):
    assert suggestion("fit", toy_store, "-o", "model", "--method", "cca", flag) == []
