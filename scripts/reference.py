"""Write docs/commands.md and docs/python.md from the code itself."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import dxm
from dxm._cli.main import cli
from dxm._estimator.hooks import MethodHooks
from dxm._srsm.by_class import ByClass
from dxm.base import Method

DOCS = Path(__file__).resolve().parents[1] / "docs"
NOTICE = "`python scripts/reference.py` writes this page."
#: Classes that users get from a call, and never make.
UNBUILT = ("Dataset", "RunResult", "SearchResults", "TuneResult", "Comparison", "Reproduction")


def commands() -> Iterator[str]:
    yield f"# Commands\n\n{NOTICE}"
    yield (
        "The exit status is 0; 2 for a wrong call or bad input; 130 after Ctrl-C; and 1 for "
        "anything else. `--json` prints one document on standard output, and progress goes to "
        "standard error."
    )
    root = click.Context(cli, info_name="dxm", terminal_width=100)
    for name, command in cli.commands.items():
        text = command.get_help(click.Context(command, root, name))
        yield f"## dxm {name}\n\n```text\n{text}\n```"


def entry(name: str, thing: Any) -> str:
    """The signature without its annotations, and the docstring."""
    shown = name
    if not (isinstance(thing, type) and issubclass(thing, Exception)):
        parameters = inspect.signature(thing).parameters.values()
        bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
        shown += str(inspect.Signature([p for p in bare if not p.name.startswith("_")]))
        # A function's address differs with each run.
        shown = re.sub(r"<function _?(\w+) at \w+>", r"\1", shown)
    return f"### {name}\n\n`{shown}`\n\n```text\n{inspect.getdoc(thing)}\n```"


def python() -> Iterator[str]:
    yield f"# Python\n\n{NOTICE} Whatever is not listed here is private."
    yield (
        "In the examples, `digits` is the open data set `digits.zarr` that `dxm demo -o .` writes."
    )
    estimators = [method["class"] for method in dxm.methods().values()]
    yield "## Jobs and data"
    for name in sorted(set(dxm.__all__) - {"__version__", "metrics", "testing", *estimators}):
        unbuilt = name in UNBUILT
        thing = getattr(dxm, name)
        yield (
            f"### dxm.{name}\n\n{inspect.getdoc(thing)}" if unbuilt else entry(f"dxm.{name}", thing)
        )
    yield "## Metrics"
    yield from (entry(f"dxm.metrics.{n}", getattr(dxm.metrics, n)) for n in dxm.metrics.__all__)
    yield "## Checks"
    yield from (entry(f"dxm.testing.{n}", getattr(dxm.testing, n)) for n in dxm.testing.__all__)
    yield (
        "## Estimators\n\nThey keep scikit-learn's rules for parameters, but [not those for data]"
        "(tuning.md#methods-and-scikit-learn). Those that score classes also predict them."
    )
    members = [*vars(Method), *vars(MethodHooks)]
    names = [name for name in members if name[0] != "_" and callable(getattr(Method, name))]
    for name in [name for name in names if not name.endswith("_request")]:
        yield entry(f"model.{name}", getattr(Method, name))
    yield entry("model.predict", ByClass.predict)
    yield entry("model.predict_proba", ByClass.predict_proba)
    yield from (entry(f"dxm.{name}", getattr(dxm, name)) for name in estimators)


def pages() -> dict[Path, str]:
    parts = {"commands.md": commands(), "python.md": python()}
    return {DOCS / name: "\n\n".join(sections) + "\n" for name, sections in parts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
