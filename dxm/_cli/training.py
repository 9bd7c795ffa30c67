"""Commands that fit methods and compare them."""

from dataclasses import asdict
from typing import Any

import click

import dxm
from dxm._cli import options, printing
from dxm._cli.help import command
from dxm._data.settings import DEFAULT_METHOD, pairs, values_of


@command("dxm demo -o demo")
@click.option(
    "-o", "--output", default="dxm-demo", show_default=True, metavar="DIR", help="Where to write."
)
@options.overwrite
@options.on_cluster
def demo(**arguments: Any) -> None:
    """Try dxm on scikit-learn's digits: upper halves against lower."""
    printing.show_report(dxm.demo(**arguments))
    run = printing.inside(arguments["output"], "run")
    printing.after_index(run, dxm.info(run))


@command(
    "dxm run data.zarr -o runs/ksrsm",
    "dxm run data.zarr -o runs/cca --method cca --set n_components=16",
)
@click.argument("dataset")
@options.output("RUN")
@options.with_method
@options.gallery
@options.metrics
@click.option(
    "--block-rows", type=int, metavar="N", help="Rows in a task, fixed when the run is created."
)
@options.on_cluster
def run(**arguments: Any) -> None:
    """Fit, encode, score every direction and write a report.

    RUN also serves wherever a model or an index is asked for.
    """
    printing.show_report(dxm.run(**arguments))
    printing.after_index(arguments["output"], dxm.info(arguments["output"]))


@command("dxm fit data.zarr -o model --split all")
@click.argument("dataset")
@options.output("MODEL")
@options.with_method
@click.option("--split", default="train", show_default=True, help="The rows to fit on, or all.")
@options.on_cluster
def fit(**arguments: Any) -> None:
    """Fit a method and store the model."""
    printing.show_store(dxm.fit(**arguments))
    model, dataset = (printing.argument(arguments[name]) for name in ("output", "dataset"))
    index = printing.beside(arguments["output"], "index")
    printing.suggest("index", model, dataset, "-o", index, *printing.own_classes())


@command("dxm tune data.zarr -o tuned --method cca --grid ridge=0.01,0.1,1")
@click.argument("dataset")
@options.output("DIR")
@options.with_method
@click.option(
    "--grid",
    multiple=True,
    metavar="KEY=V1,V2",
    help="Try every combination. Default: the method's own grid.",
)
@click.option(
    "--line", multiple=True, metavar="KEY=V1,V2", help="Then try these, one parameter at a time."
)
@click.option("--folds", default=5, show_default=True, help="Folds of the training split.")
@click.option("--metric", metavar="NAME", help="What to optimise. Default: map.")
@options.on_cluster
def tune(grid: tuple[str, ...], line: tuple[str, ...], **arguments: Any) -> None:
    """Choose parameters by cross-validation on train alone.

    Pass DIR/best.json to another command as --params.
    """
    result = dxm.tune(grid=_values(grid), line=_values(line), **arguments)
    best = printing.inside(arguments["output"], "best.json")
    printing.show(asdict(result), f"{result}\n\nBest: {best}")
    dataset, run = (
        printing.argument(arguments["dataset"]),
        printing.beside(arguments["output"], "run"),
    )
    printing.suggest("run", dataset, "-o", run, "--method", arguments["method"], "--params", best)


def _values(entries: tuple[str, ...]) -> dict[str, list[Any]]:
    lists = pairs(entries, "KEY=V1,V2")
    return {key: values_of(text) for key, text in lists.items()}


@command("dxm benchmark data.zarr -o study --method ksrsm --method cca --repeats 5")
@click.argument("dataset")
@options.output("DIR")
@click.option(
    "--method",
    "methods",
    multiple=True,
    default=[DEFAULT_METHOD],
    show_default=True,
    metavar="NAME",
    help="Repeatable: a name, MODULE:CLASS or all. Parameters may follow in the same quotes, as in "
    "'slim2 space=auto' or 'slim2 preset=wikipedia', and LABEL=NAME names its row. 'cca "
    "ridge=0.1,1,10' is a sweep, with a row for each value.",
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
    "--test-size", type=float, metavar="F", help="Test on this share, and train on the rest."
)
@click.option(
    "--train-per-class", type=int, metavar="N", help="Train on N of each class, and test the rest."
)
@click.option(
    "--queries", type=int, metavar="N", help="N random rows query all others, the gallery."
)
@click.option("--train", type=int, metavar="N", help="With --queries: train on N of the gallery.")
@click.option(
    "--unseen-classes", type=int, metavar="N", help="Test on N classes, and train on the others."
)
@click.option("--fixed-split", is_flag=True, help="Let the repeats vary only the methods' seed.")
@click.option(
    "--label-noise", default=0.0, metavar="F", help="This share of train gets a wrong label."
)
@click.option(
    "--pair-noise", default=0.0, metavar="F", help="This share of train gets a wrong partner."
)
@click.option("--tune", is_flag=True, help="Tune each method inside each training split.")
@click.option("--folds", default=5, show_default=True, help="Folds for --tune.")
@options.gallery
@options.metrics
@options.table
@click.option(
    "--seed", type=click.IntRange(0), help="Of the splits, the tests and the methods. Default: 0."
)
@options.on_cluster
def benchmark(settings: tuple[str, ...], **arguments: Any) -> None:
    """Run methods on the same splits, and write a paper's table.

    The same command with more methods or repeats computes only what is new. If a method fails,
    the others are still reported, and the exit status is 1.
    """
    _show_study(dxm.benchmark(params=options.params_in(settings), **arguments))


@command("dxm reproduce srsm wiki.zarr -o srsm", "dxm reproduce slim2 wiki.zarr -o slim2")
@click.argument("paper", type=click.Choice(["srsm", "slim2"]))
@click.argument("dataset")
@options.output("DIR")
@click.option(
    "--like",
    type=click.Choice(["wikipedia", "nuswide", "pascal", "other"]),
    help="The benchmark that DATASET is a copy of. Default: as its classes and shape tell.",
)
@options.on_cluster
def reproduce(**arguments: Any) -> None:
    """Make a paper's tables and figures, beside the published ones.

    It is a benchmark of the paper's methods on the data set's own split. If a method fails, the
    others are still reported, and the exit status is 1.
    """
    _show_study(dxm.reproduce(**arguments))


def _show_study(result: "dxm.BenchmarkResult | dxm.Reproduction") -> None:
    printing.show_report(result)
    if result.failures:
        click.get_current_context().exit(1)
