"""Commands that describe stores and methods, and that prepare the install."""

from typing import Any

import click

import dxm
from dxm._cli import options
from dxm._cli.help import command


def show_store(facts: dict[str, Any], as_json: bool) -> None:
    from dxm._report.describe import describe

    options.show(facts, describe(facts), as_json)


@command("dxm info data.zarr")
@click.argument("store")
@click.option("--verify", is_flag=True, help="Read every chunk and check its checksum.")
@click.option(
    "--replacement", is_flag=True, help="Describe what an unfinished --overwrite has done."
)
@options.as_json
def info(store: str, verify: bool, replacement: bool, as_json: bool) -> None:
    """Describe a data set, model, index or run, finished or not."""
    show_store(dxm.info(store, verify=verify, replacement=replacement), as_json)


@command("dxm methods", "dxm methods ksrsm")
@click.argument("name", required=False)
@options.as_json
def methods(name: str | None, as_json: bool) -> None:
    """List the methods, or show one's parameters and defaults."""
    from dxm._report.describe import describe_methods

    found = dxm.methods(name)
    options.show(found, describe_methods(found, in_full=name is not None), as_json)


@command("dxm warm")
@options.as_json
def warm(as_json: bool) -> None:
    """Compile the kernels now, so that no first job has to."""
    with dxm.Cluster(workers=0, progress=True):
        seconds = dxm.warm()
    options.show(seconds, f"The kernels are ready, after {sum(seconds.values()):.0f} s.", as_json)
