"""Commands that use a fitted model: to index, search, serve and keep a collection."""

from dataclasses import asdict
from typing import Any

import click

import dxm
from dxm._cli import options, printing
from dxm._cli.help import command


@command("dxm index photos -o archive", "dxm index model data.zarr -o archive")
@click.argument("model", metavar="[MODEL]")
@click.argument("collection", metavar="COLLECTION", required=False)
@options.output("INDEX")
@click.option("--split", help="The one split to take. Default: all.")
@click.option("--append", is_flag=True, help="Add to the index that is at the output.")
@click.option(
    "--replace", is_flag=True, help="With --append: correct the rows that their source changed."
)
@click.option(
    "--by-id", is_flag=True, help="With --replace: correct rows by id, whatever their source."
)
@click.option("--sync", is_flag=True, help="Also remove the items that have left this source.")
@options.raw_source
@options.encoding
@options.own_method
@click.option(
    "--encoder",
    "encoders",
    multiple=True,
    metavar="NAME",
    help="Your own encoder's MODULE:CLASS. Without MODEL, any two-tower model in siglip's place.",
)
@options.precision
@options.device
@options.on_cluster
def index(**arguments: Any) -> None:
    """Encode a collection for search.

    COLLECTION is a data set or, for a model with encoders, any source that `extract` takes.
    Without MODEL, a folder or a table is indexed with SigLIP, and the same command later brings
    the index up to date.
    """
    if arguments["collection"] is None:
        arguments["model"], arguments["collection"] = None, arguments["model"]
    facts = dxm.index(**arguments)
    printing.show_store(facts)
    printing.after_index(arguments["output"], facts)


@command(
    'dxm search archive --text "a red bus" --where "year>=1990" -o hits.html',
    "dxm search runs/ksrsm --from image --to text --row 0",
)
@click.argument("index")
@click.option("--from", "source", metavar="MODALITY", help="The queries' modality.")
@click.option(
    "--to", "target", metavar="MODALITY", help="The modality to search; it may be the same."
)
@click.option(
    "--row", "rows", type=int, multiple=True, metavar="N", help="A row of the index, from 0."
)
@click.option("--id", "ids", multiple=True, metavar="ID", help="A row of the index, by its id.")
@click.option("--all-rows", is_flag=True, help="Every row of the index.")
@click.option(
    "--queries", multiple=True, metavar="FILE[:VARIABLE]", help="Features, a query in each row."
)
@click.option("--text", multiple=True, help="A raw text, for a model with encoders.")
@click.option("--image", multiple=True, metavar="FILE", help="An image, for a model with encoders.")
@click.option("--top", default=10, show_default=True, help="Hits for each query.")
@click.option(
    "--where",
    multiple=True,
    metavar="CONDITION",
    help="Only hits with, say, 'year>=1990', 'label=bus' or 'any~Oslo'. All must hold.",
)
@click.option("--explain", is_flag=True, help="Say why each hit matched.")
@click.option("-o", "--output", metavar="FILE", help="Write the hits as .csv, .trec or .html.")
@options.own_classes
@options.on_cluster
def search(output: str | None, **arguments: Any) -> None:
    """Find the items that belong with queries."""
    from dxm._report.search_results import check_suffix, query_files
    from dxm._store.plain_files import refuse_overlap

    if output:
        check_suffix(output)
        queries = query_files(arguments["queries"], arguments["image"])
        refuse_overlap(output, [arguments["index"], *queries])
    found = dxm.search(**arguments)
    if output:
        found.save(output)
    printing.show_results(found, f"Results: {output}" if output else found)
    if output and not printing.wants_json() and (n_weak := sum(found._weak)):
        click.echo(f"Nothing fits well for {n_weak} of {len(found._weak)} queries.", err=True)
    if output and found.synthetic:  # a CSV or TREC file has no place that says so
        click.echo("These hits are from synthetic data.", err=True)
    if not output:
        index = printing.argument(arguments["index"])
        printing.suggest("serve", index, *printing.own_classes())


@command(
    "dxm evaluate runs/ksrsm --metric map@20 --metric pair_recall@5",
    "dxm evaluate data.zarr --scores theirs.npy --from image --to text -o runs/theirs",
)
@click.argument("run")
@click.option(
    "--scores",
    metavar="FILE[:VARIABLE]",
    help="Another system's matrix: a row for each test query, a column for each gallery item.",
)
@click.option("--from", "source", metavar="MODALITY", help="The modality of its queries.")
@click.option("--to", "target", metavar="MODALITY", help="The modality of its gallery.")
@click.option("--transpose", is_flag=True, help="Its queries are its columns.")
@click.option("--distances", is_flag=True, help="Lower is closer in it.")
@options.encoding
@options.decimal
@click.option("--name", help="What the report calls the system. Default: the file's name.")
@click.option("-o", "--output", metavar="RUN", help="Where to write the run of --scores.")
@options.overwrite
@options.metrics
@options.by
@options.gallery
@options.own_method
@options.on_cluster
def evaluate(**arguments: Any) -> None:
    """Score a finished run again, or another system's score matrix.

    With --scores, RUN is a data set, and the output is a run that `compare` takes.
    """
    result = dxm.evaluate(**arguments)
    if arguments["output"]:
        printing.show_report(result)
        printing.suggest("compare", printing.argument(arguments["output"]))
    else:
        printing.show(asdict(result), result)


@command("dxm compare runs/ksrsm runs/cca -o comparison")
@click.argument("runs", nargs=-1, required=True, callback=options.expanded)
@click.option(
    "-o", "--output", metavar="DIR", help="Write the report, and the table in every format."
)
@options.overwrite
@options.metrics
@options.by
@options.table
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "csv", "markdown", "latex"]),
    default="text",
    help="Of the printed table.",
)
@options.seed
@click.option(
    "--method",
    "methods",
    multiple=True,
    metavar="MODULE:CLASS",
    help="A class of yours with its own score, for a metric that its run lacks.",
)
@options.on_cluster
def compare(form: str, **arguments: Any) -> None:
    """Compare runs, with intervals and paired tests."""
    result = dxm.compare(**arguments)
    text = str(result) if form == "text" else getattr(result, f"to_{form}")()
    printing.show(asdict(result), text.rstrip())
    if arguments["output"]:
        click.echo(f"Report: {arguments['output']}/report.html", err=True)


@command("dxm serve archive --originals --port 8080")
@click.argument("index")
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="Where to listen. Any but a loopback address needs DXM_TOKEN or --no-token.",
)
@click.option("--port", default=8000, show_default=True, help="0 takes a free one.")
@click.option("--no-token", is_flag=True, help="Show the collection to all who can reach --host.")
@click.option(
    "--allow-host",
    "allowed_hosts",
    multiple=True,
    metavar="NAME",
    help="A further name to answer to, such as a proxy's.",
)
@click.option(
    "--images", metavar="DIR", help="The folder that ids are paths in, for larger pictures."
)
@click.option(
    "--originals", is_flag=True, help="Show larger pictures from wherever each was indexed."
)
@click.option("--threads", type=int, metavar="N", help="For one search of a large index.")
@options.own_classes
@click.pass_context
def serve(context: click.Context, **arguments: Any) -> None:
    """Serve a search page and an HTTP API.

    INDEX is an index or a run. With DXM_TOKEN set, everything that shows data needs that token.
    """
    try:
        click.echo("Loading the index and its models…", err=True)
        with dxm.serve(**arguments) as server:
            text = f"Serving {arguments['index']} at {server.url} (Ctrl-C stops it)"
            printing.show({"url": server.url}, text)
            server.wait()
    except KeyboardInterrupt:
        context.exit(130)  # there is nothing to resume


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
def remove(**arguments: Any) -> None:
    """Take rows out of an index, and delete what it stored of them."""
    printing.show_store(dxm.remove(**arguments))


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
@options.encoding
@options.own_classes
@options.on_cluster
def predict(**arguments: Any) -> None:
    """Label a collection, or audit the labels and pairs that it has.

    COLLECTION is a data set or, for a model with encoders, any source that `extract` takes.
    """
    found = dxm.predict(**arguments)
    printing.show_results(found, found)
    if arguments["output"]:
        click.echo(f"Results: {arguments['output']}", err=True)


@command("dxm export archive -o archive.parquet")
@click.argument("index")
@click.option("-o", "--output", required=True, metavar="FILE.parquet", help="Where to write.")
@options.own_method
def export(**arguments: Any) -> None:
    """Write an index's ids, labels, metadata and vectors as Parquet."""
    facts = dxm.export(**arguments)
    rows = "synthetic rows" if facts["synthetic"] else "rows"
    printing.show(facts, f"Wrote {facts['samples']:,} {rows} to {arguments['output']}")
