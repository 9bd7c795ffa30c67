"""The command that makes a results table."""

from dataclasses import asdict
from typing import Any

import click

import dxm
from dxm._cli import options
from dxm._cli.help import command


@command("dxm benchmark data.zarr -o study --method ksrsm --method cca --repeats 5")
@click.argument("dataset")
@options.output("DIR")
@click.option(
    "--method",
    "methods",
    multiple=True,
    default=["ksrsm"],
    show_default=True,
    metavar="NAME",
    help="Repeatable: a name, MODULE:CLASS or all. Parameters may follow in the same quotes, as in "
    "'slim2 space=auto', and LABEL=NAME names its row.",
)
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="Set a parameter of every method that has it.",
)
@click.option(
    "--repeats",
    type=int,
    metavar="N",
    help="Draw the data set's own protocol N times, each with its own seed for the methods.",
)
@click.option(
    "--test-size",
    type=float,
    metavar="F",
    help="Test on this share, and train on the rest.",
)
@click.option(
    "--train-per-class", type=int, metavar="N", help="Train on N of each class, and test the rest."
)
@click.option("--tune", is_flag=True, help="Tune each method inside each training split.")
@click.option("--folds", default=5, show_default=True, help="Folds for --tune.")
@options.gallery
@options.metrics
@click.option(
    "--seed", type=click.IntRange(0), help="Of the splits, the tests and the methods. Default: 0."
)
@options.on_cluster
@options.as_json
def benchmark(settings: tuple[str, ...], as_json: bool, **arguments: Any) -> None:
    """Run methods on the same splits, and write a paper's table.

    The same command with more methods or repeats computes only what is new. If a method fails,
    the others are still reported, and the exit status is 1.
    """
    given = options.pairs(settings, "--set KEY=VALUE")
    params = {key: options.value_of(text) for key, text in given.items()}
    result = dxm.benchmark(params=params, **arguments)
    options.show(asdict(result), f"{result}\n\nReport: {result.report}", as_json)
    if result.failures:
        click.get_current_context().exit(1)
