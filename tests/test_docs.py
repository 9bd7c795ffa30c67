import re
import runpy
import shlex

import pytest
from helpers import ROOT, command

from dxm._cli.main import cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_tutorial_and_the_formats_example_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "".join((ROOT / "docs" / name).read_text() for name in ("tutorial.md", "formats.md"))
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, {})
        else:
            for line in code.splitlines():
                command(*shlex.split(line)[1:])
    assert (tmp_path / "comparison" / "report.html").exists()
    assert (tmp_path / "model.zarr").exists()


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
