"""The command that keeps running."""

from typing import Any

import click

import dxm
from dxm._cli import options
from dxm._cli.help import command
from dxm._cli.retrieval import own_encoders


@command("dxm serve archive --port 8080")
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
@click.option("--threads", type=int, metavar="N", help="For one search of a large index.")
@options.own_method
@own_encoders
@options.device
@options.as_json
@click.pass_context
def serve(context: click.Context, as_json: bool, **arguments: Any) -> None:
    """Serve a search page and an HTTP API.

    INDEX is an index or a run. With DXM_TOKEN set, everything that shows data needs that token.
    """
    try:
        click.echo("Loading the index and its models…", err=True)
        with dxm.serve(**arguments) as server:
            text = f"Serving {arguments['index']} at {server.url} (Ctrl-C stops it)"
            options.show({"url": server.url}, text, as_json)
            server.wait()
    except KeyboardInterrupt:
        context.exit(130)  # there is nothing to resume
