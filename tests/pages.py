"""Following a page of the manual as a reader would, in this process.

Blocks of ``sh``, ``console`` and ``python`` are run, and those of ``bash`` are only shown. In a
``console`` block the lines below a command are its output, and so is a ``text`` block right after
a ``python`` block. A last line ``...`` cuts the output short.
"""

import io
import os
import re
import runpy
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

import pytest
from click.testing import CliRunner

from dxm._cli.main import cli

BLOCK = re.compile(
    r"```(?P<language>sh|console)\n(?P<commands>.*?)```"
    r"|```python\n(?P<code>.*?)```(?:\n\n```text\n(?P<printed>.*?)```)?",
    re.DOTALL,
)
PROGRESS = re.compile(r"^\S+: \d+/\d+ .*\n", re.MULTILINE)
DECIMAL = re.compile(r"-?\d+\.\d+")
REWRITE = bool(os.environ.get("DXM_REWRITE_DOCS"))


def script(path, *arguments):
    """What ``python path arguments`` prints."""
    with (
        patch.object(sys, "argv", [str(path), *map(str, arguments)]),
        patch.object(sys, "path", [str(Path(path).resolve().parent), *sys.path]),
        redirect_stdout(io.StringIO()) as printed,
    ):
        runpy.run_path(str(path), run_name="__main__")
    return printed.getvalue()


def follow(page, compare=True):
    """Run a page's examples, and compare their output with the page's."""
    names = {"__name__": "__main__"}

    def checked(shown, output):
        output = _as_shown(output, shown) if shown and compare else shown
        if not REWRITE:
            _assert_alike(shown, output, page)
        return output

    def run_block(block):
        if block["language"] == "sh":
            for line in block["commands"].splitlines():
                _run(line)
        elif block["language"] == "console":
            steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block["commands"], re.MULTILINE)
            lines = [f"$ {line}\n{checked(shown, _run(line, shown))}" for line, shown in steps]
            return f"```console\n{''.join(lines)}```"
        elif "{...}" not in block["code"]:  # which marks an outline
            with redirect_stdout(io.StringIO()) as printed:
                exec(block["code"], names)
            if block["printed"]:
                output = checked(block["printed"], printed.getvalue())
                return f"```python\n{block['code']}```\n\n```text\n{output}```"
        return block[0]

    text = BLOCK.sub(run_block, page.read_text(encoding="utf-8"))
    if REWRITE:
        page.write_text(text, encoding="utf-8")


def _run(line, shown=""):
    program, *arguments = shlex.split(line, comments=True)
    if program == "python":
        return script(*arguments)
    assert program == "dxm", f"Only dxm and python are run. Put this in a bash block: {line}"
    result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
    assert result.exit_code == (2 if shown.startswith("Error") else 0), f"{line}\n{result.output}"
    return PROGRESS.sub("", result.output)


def _as_shown(output, shown):
    lines = [line.rstrip() for line in output.splitlines()]
    if shown.endswith("...\n"):
        lines = [*lines[: shown.count("\n") - 1], "..."]
    return "".join(f"{line}\n" for line in lines)


def _assert_alike(shown, output, page):
    """Figures may differ a little between processors, and a table's spacing with them."""
    advice = f"{page.name} is out of date; DXM_REWRITE_DOCS=1 rewrites it. Now:\n{output}"
    texts = (shown, output)
    words = [re.sub("-{3,}", "", DECIMAL.sub("#", text)).split() for text in texts]
    assert words[0] == words[1], advice
    figures = [[float(figure) for figure in DECIMAL.findall(text)] for text in texts]
    assert figures[0] == pytest.approx(figures[1], abs=0.005), advice
