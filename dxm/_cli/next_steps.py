"""The command that usually comes next, ready to be copied."""

import os
from typing import Any

import click

from dxm._data.settings import command_line


def suggest(*words: str) -> None:
    """Programs, which ask for JSON, and those who ask for quiet get no advice."""
    given = click.get_current_context().params
    if given.get("as_json") or given.get("quiet"):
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


def after_dataset(dataset: str, facts: dict[str, Any]) -> None:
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


def after_model(model: str, dataset: str) -> None:
    index = beside(model, "index")
    suggest("index", argument(model), argument(dataset), "-o", index, *own_classes())


def after_tuning(tuning: str, dataset: str, method: str) -> None:
    chosen = ["--method", method, "--params", best_file(tuning)]
    suggest("run", argument(dataset), "-o", beside(tuning, "run"), *chosen)


def best_file(tuning: str) -> str:
    return inside(tuning, "best.json")


def after_index(index: str, facts: dict[str, Any]) -> None:
    """A run is an index too."""
    if "text" in facts.get("encoders", {}):
        query = ["--text", "a few words"]
    else:
        modalities = list(facts["modalities"])
        query = ["--from", modalities[0], "--to", modalities[-1], "--row", "0"]
    suggest("search", argument(index), *query, *own_classes())
