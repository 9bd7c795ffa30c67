"""Commands for keeping a collection: withdrawing items, labelling them, and taking them away."""

from typing import Any

import click

import dxm
from dxm._cli import options
from dxm._cli.help import command
from dxm._cli.inspect import show_store
from dxm._cli.retrieval import own_encoders


@command("dxm remove archive --id beach.jpg", 'dxm remove archive --where "year<1990"')
@click.argument("index")
@click.option("--id", "ids", multiple=True, metavar="ID", help="A row to remove. Repeatable.")
@click.option(
    "--where",
    multiple=True,
    metavar="CONDITION",
    help="Instead, remove the rows that meet all conditions, such as 'year<1990'.",
)
@click.option("--whole-groups", is_flag=True, help="Also remove the rest of those rows' groups.")
@options.as_json
def remove(as_json: bool, **arguments: Any) -> None:
    """Take rows out of an index, and delete what it stored of them."""
    show_store(dxm.remove(**arguments), as_json)


@command(
    "dxm predict model new-photos -o labels.csv",
    "dxm predict model data.zarr --audit -o suspects.csv",
)
@click.argument("model")
@click.argument("collection")
@click.option("-o", "--output", metavar="FILE", help="Write every row as .csv, .parquet or .json.")
@click.option("--split", help="The one split to take. Default: all.")
@click.option(
    "--audit", is_flag=True, help="Put first the given labels and pairs that are likeliest wrong."
)
@options.seed
@options.raw_source
@options.skip_bad
@options.encoding
@options.own_method
@own_encoders
@options.device
@options.on_cluster
@options.as_json
def predict(as_json: bool, **arguments: Any) -> None:
    """Label a collection, or audit the labels and pairs that it has.

    COLLECTION is a data set or, for a model with encoders, any source that `extract` takes.
    """
    found = dxm.predict(**arguments)
    document = {"results": found.results, "synthetic": found.synthetic} if as_json else None
    options.show(document, found, as_json)
    if arguments["output"]:
        click.echo(f"Results: {arguments['output']}", err=True)


@command("dxm export archive -o archive.parquet")
@click.argument("index")
@click.option("-o", "--output", required=True, metavar="FILE.parquet", help="Where to write.")
@options.own_method
@options.as_json
def export(as_json: bool, **arguments: Any) -> None:
    """Write an index's ids, labels, metadata and vectors as Parquet."""
    facts = dxm.export(**arguments)
    rows = "synthetic rows" if facts["synthetic"] else "rows"
    options.show(facts, f"Wrote {facts['samples']:,} {rows} to {arguments['output']}", as_json)
