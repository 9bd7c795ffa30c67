import doctest
import re
import runpy
import shlex
import shutil
import sys

import pytest
from helpers import ROOT, command

import dxm
from dxm._cli.main import cli
from dxm._jobs.demo import write_digits

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def follow(*pages):
    """Run the pages' examples. An outline, which has dots for code, is only shown."""
    text = "".join((ROOT / "docs" / name).read_text() for name in pages)
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "sh":
            for line in code.splitlines():
                command(*shlex.split(line)[1:])
        elif "{...}" not in code:
            exec(code, {"__name__": "__main__"})


def documented():
    things = {name: getattr(dxm, name) for name in dxm.__all__}
    for module in (dxm.metrics, dxm.testing):
        things |= {name: getattr(module, name) for name in module.__all__}
    return {name: thing for name, thing in things.items() if ">>>" in (thing.__doc__ or "")}


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits") / "digits.zarr"
    write_digits(folder)
    return folder


@pytest.mark.parametrize("name", documented())
def test_docstring_examples_run(name, digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(digits, "digits.zarr")
    given = {"__name__": "__main__", "digits": dxm.open_dataset("digits.zarr")}
    examples = doctest.DocTestParser().get_doctest(documented()[name].__doc__, given, name, None, 0)
    outcome = doctest.DocTestRunner().run(examples)
    assert outcome.attempted
    assert not outcome.failed


def test_the_page_on_writing_a_method_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(dxm.Cluster, "_client", lambda self: None)  # starting workers is slow
    shutil.copy(ROOT / "examples" / "mine.py", tmp_path)
    follow("own-method.md")
    del sys.modules["mine"]  # other tests have a module of that name
    assert dxm.info("runs/mine")["scores"]["upper->lower"]["map"] > 0.5


def test_the_tutorial_and_the_formats_example_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("tutorial.md", "formats.md")
    assert (tmp_path / "comparison" / "report.html").exists()
    assert (tmp_path / "model.zarr").exists()


def test_the_page_on_upkeep_runs(tmp_path, monkeypatch, digits):
    pytest.importorskip("faiss")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dxm.Cluster, "_client", lambda self: None)
    shutil.copytree(digits, "demo/digits.zarr")
    follow("upkeep.md")
    assert dxm.info("archive")["samples"] == 448


def test_the_page_on_searching_runs(tmp_path, monkeypatch, digits):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dxm.Cluster, "_client", lambda self: None)
    shutil.copytree(digits, "demo/digits.zarr")
    follow("search.md")
    shown = command("search", "archive", "--from", "upper", "--row", 0, "--top", 1, "--explain")
    assert shown.stdout in (ROOT / "docs" / "search.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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
