"""What a command prints: its result, and the command that usually comes next."""

import json
import os
from dataclasses import asdict
from typing import Any

import click

import dxm
from dxm._data.settings import command_line


def wants_json() -> bool:
    return bool(click.get_current_context().meta["json"])


def show(document: Any, text: object) -> None:
    click.echo(json.dumps(document, indent=2) if wants_json() else str(text))


def show_store(facts: dict[str, Any]) -> None:
    from dxm._report.describe import describe

    show(facts, describe(facts))


def show_report(result: Any) -> None:
    show(asdict(result), f"{result}\n\nReport: {result.report}")


def show_results(found: Any, text: object) -> None:
    """Of a search or a prediction, whose document is made only if it is wanted."""
    show({"results": found.results, "synthetic": found.synthetic} if wants_json() else None, text)


def suggest(*words: str) -> None:
    """Programs, which ask for JSON, and those who ask for quiet get no advice."""
    if wants_json() or click.get_current_context().params.get("quiet"):
        return
    line = command_line(["dxm", *words])
    if line.isprintable():
        click.echo(f"\nNext: {line}", err=True)


def argument(location: str) -> str:
    return f"./{location}" if location.startswith("-") else location


def beside(location: str, ending: str) -> str:
    """A name for a new store: ``data.zarr`` and ``run`` give ``data-run``."""
    stem = _without_last_slash(location)
    if os.path.basename(stem) in (".", ".."):
        stem = os.path.abspath(stem)
    return argument(f"{stem.removesuffix('.zarr')}-{ending}")


def inside(location: str, name: str) -> str:
    return f"{_without_last_slash(location)}/{name}"


def _without_last_slash(location: str) -> str:
    return location.rstrip(f"/{os.sep}")


def own_classes() -> list[str]:
    """A class that isn't installed must be named to every command that needs it."""
    given = click.get_current_context().params
    method = given.get("method") or ""
    words = ["--method", method] if ":" in method else []
    for encoder in given.get("encoders", ()):
        if ":" in encoder and not os.path.isdir(encoder):  # a pretrained model is in the store
            words += ["--encoder", encoder]
    return words


def show_dataset(dataset: str) -> None:
    facts = dxm.info(dataset)
    show_store(facts)
    fit = ["fit", argument(dataset), "-o", beside(dataset, "model"), "--split", "all"]
    run = ["run", argument(dataset), "-o", beside(dataset, "run")]
    splits = facts["splits"]
    can_learn = "train" in splits or "gallery" in splits
    widths = {modality["features"] for modality in facts["modalities"].values()}
    if len(facts["modalities"]) == 1:
        if len(facts.get("encoders", {})) > 1:  # both towers of one model
            suggest(*fit, "--method", "cosine")
    elif "test" not in splits:
        suggest(*fit)
    elif can_learn:
        suggest(*run)
    elif len(widths) == 1:
        suggest(*run, "--method", "cosine")


def after_index(index: str, facts: dict[str, Any]) -> None:
    """A run is an index too."""
    if "text" in facts.get("encoders", {}):
        query = ["--text", "a few words"]
    else:
        modalities = list(facts["modalities"])
        query = ["--from", modalities[0], "--to", modalities[-1], "--row", "0"]
    suggest("search", argument(index), *query, *own_classes())
