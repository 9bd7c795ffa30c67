"""The manual's examples run, and print what its pages show."""

import doctest
import json
import re
import runpy
import shutil
import sys
from contextlib import chdir
from operator import attrgetter
from pathlib import Path

import pytest
import yaml
from helpers import ROOT
from pages import BLOCK, follow, script

import dxm
from dxm._cli.main import cli
from dxm._slim2 import algorithm as slim2
from dxm._srsm import algorithm as srsm

DOCS, EXAMPLES = ROOT / "docs", ROOT / "examples"
#: Every page with an example, but those that have a test of their own.
FOLLOWED = [
    page.stem
    for page in sorted(DOCS.glob("*.md"))
    if BLOCK.search(page.read_text(encoding="utf-8"))
    and page.stem not in ("own-encoder", "photographs")
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the pages assume: the demo, the sample files and the examples."""
    folder = tmp_path_factory.mktemp("manual")
    shutil.copytree(EXAMPLES, folder / "examples")
    shutil.copy(EXAMPLES / "mine.py", folder)
    with chdir(folder):
        dxm.demo("demo")
        script(EXAMPLES / "sample_files.py")
    return folder


@pytest.fixture
def reader(files, tmp_path, monkeypatch):
    """A reader's folder. Starting workers is slow, so commands stay in this process."""
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(dxm.Cluster, "_client", lambda self: None)
    yield
    for name in ("mine", "colours"):  # other tests have modules of these names
        sys.modules.pop(name, None)


def documented():
    things = {name: getattr(dxm, name) for name in dxm.__all__}
    for module in (dxm.metrics, dxm.testing):
        things |= {name: getattr(module, name) for name in module.__all__}
    return {name: thing for name, thing in things.items() if ">>>" in (thing.__doc__ or "")}


@pytest.mark.parametrize("name", documented())
def test_docstring_examples_run(name, files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(files / "demo" / "digits.zarr", "digits.zarr")
    given = {"__name__": "__main__", "digits": dxm.open_dataset("digits.zarr")}
    examples = doctest.DocTestParser().get_doctest(documented()[name].__doc__, given, name, None, 0)
    outcome = doctest.DocTestRunner().run(examples)
    assert outcome.attempted
    assert not outcome.failed


@pytest.mark.parametrize("name", FOLLOWED)
def test_a_page_can_be_followed(name, reader):
    follow(DOCS / f"{name}.md")


def test_the_page_for_an_encoder_can_be_followed(reader):
    page = DOCS / "own-encoder.md"
    Path("colours.py").write_text(BLOCK.search(page.read_text(encoding="utf-8"))["code"])
    shutil.copytree("samples/shapes", ".", dirs_exist_ok=True)
    shutil.copy(min(Path("samples/shapes").rglob("*.png")), "query.png")
    follow(page)
    assert dxm.info("runs/fine")["method"] == "ksrsm"


def test_the_path_for_photographs_can_be_followed(reader):
    """A tiny model with random weights stands in for SigLIP, so its hits mean nothing."""
    pytest.importorskip("transformers")
    import tiny_models as tiny

    tiny.save("siglip", *tiny.two_towers("Siglip"), tiny.tokenizer())
    shutil.copytree("samples/shapes", "photos")
    Path("new-photos").mkdir()
    for name, image in zip(["query", "new-photos/a", "new-photos/b"], tiny.images(), strict=True):
        image.save(f"{name}.jpg")
    follow(ROOT / "README.md", compare=False)
    follow(DOCS / "photographs.md", compare=False)
    assert dxm.info("archive")["samples"] == 48 + 2

    printed = script(EXAMPLES / "search_photographs.py", "new-photos", "a red bus")
    assert sorted(re.findall(r"\w+\.jpg", printed)) == ["a.jpg", "b.jpg"]


@pytest.mark.parametrize(("paper", "module"), [("SRSM", srsm), ("SliM2", slim2)])
def test_the_walk_through_a_paper_names_its_functions_and_options(paper, module):
    page = (DOCS / "equations.md").read_text(encoding="utf-8")
    section = page.split(f"\n## {paper}\n")[1].split("\n## ")[0]
    rows = [line.split("|") for line in section.splitlines() if line.count("|") == 6][2:]
    assert len(rows) > 4
    for *_, function, options, _, _ in rows:
        assert attrgetter(function.strip(" `"))(module)
        assert set(re.findall(r"`(\w+)`", options)) <= set(getattr(dxm, paper)().get_params())


def test_the_notebook_runs(reader):
    cells = json.loads((EXAMPLES / "tour.ipynb").read_text(encoding="utf-8"))["cells"]
    names = {"__name__": "__main__"}
    for cell in cells:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert names["means"].scores["upper->lower"]["map"] > 0.4
    assert [hit["labels"] for hit in names["found"].results[0]["hits"]] == [["0"]] * 5


def test_the_script_for_embeddings_warns_of_nothing(reader, recwarn):
    script(EXAMPLES / "evaluate_embeddings.py", "samples/image.npy", "samples/text.npy")
    assert [found for found in recwarn if found.category is dxm.DxmWarning] == []


def test_the_script_for_a_paper_prints_its_table(reader):
    table = script(EXAMPLES / "compare_methods.py", "demo/digits.zarr", "--repeats", 2)
    assert re.search(r"begin\{tabular.*Ours.*CCA.*PLS", table, re.DOTALL)


def test_the_script_for_a_cluster_runs_on_its_workers(files, tmp_path, two_workers):
    data = files / "demo" / "digits.zarr"
    printed = script(EXAMPLES / "run_on_cluster.py", data, tmp_path, "--scheduler", two_workers)
    assert printed == f"{dxm.run(data, tmp_path.with_name('in-process'), 'cca')}\n"


def test_the_citation_and_the_changelog_have_this_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == dxm.__version__
    assert f"\n## {dxm.__version__}\n" in (ROOT / "CHANGELOG.md").read_text()


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *DOCS.glob("*.md")], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_python_reference_is_current():
    pages = runpy.run_path(ROOT / "scripts" / "reference.py")["pages"]()
    path = ROOT / "docs" / "python.md"
    assert path.read_text(encoding="utf-8") == pages[path], "run scripts/reference.py"


def test_the_command_reference_has_every_flag():
    sections = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8").split("## dxm ")[1:]
    for section, (name, one) in zip(sections, cli.commands.items(), strict=True):
        flags = {flag for option in one.params for flag in option.opts if flag.startswith("--")}
        assert section.startswith(name)
        assert flags <= set(re.findall(r"--[a-z-]+", section)), "run scripts/reference.py"
