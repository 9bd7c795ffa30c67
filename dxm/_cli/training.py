"""Commands that fit methods."""

from dataclasses import asdict
from typing import Any

import click

import dxm
from dxm._cli import options
from dxm._cli.inspect import show_store


def _show_run(result: Any, as_json: bool) -> None:
    options.show(asdict(result), f"{result}\n\nReport: {result.report}", as_json)


@click.command()
@click.option(
    "-o", "--output", default="dxm-demo", show_default=True, metavar="DIR", help="Where to write."
)
@options.overwrite
@options.on_cluster
@options.as_json
def demo(as_json: bool, **arguments: Any) -> None:
    """Try dxm on scikit-learn's digits: upper halves against lower."""
    _show_run(dxm.demo(**arguments), as_json)


@click.command()
@click.argument("dataset")
@options.output("RUN")
@options.with_method
@options.gallery
@options.metrics
@click.option(
    "--block-rows", type=int, metavar="N", help="Rows in a task, fixed when the run is created."
)
@options.on_cluster
@options.as_json
def run(as_json: bool, **arguments: Any) -> None:
    """Fit, encode, score every direction and write a report.

    RUN also serves wherever a model or an index is asked for.
    """
    _show_run(dxm.run(**arguments), as_json)


@click.command()
@click.argument("dataset")
@options.output("MODEL")
@options.with_method
@click.option("--split", default="train", show_default=True, help="The rows to fit on, or all.")
@options.on_cluster
@options.as_json
def fit(as_json: bool, **arguments: Any) -> None:
    """Fit a method and store the model."""
    show_store(dxm.fit(**arguments), as_json)
