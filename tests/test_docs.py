import re
import shlex

import pytest
from helpers import ROOT, command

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
