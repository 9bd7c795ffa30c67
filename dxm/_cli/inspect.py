"""Commands that describe stores and methods, and that prepare the install."""

import click

import dxm
from dxm._cli import printing
from dxm._cli.help import command


@command("dxm info data.zarr")
@click.argument("store")
@click.option("--verify", is_flag=True, help="Read every chunk and check its checksum.")
@click.option(
    "--replacement", is_flag=True, help="Describe what an unfinished --overwrite has done."
)
def info(store: str, verify: bool, replacement: bool) -> None:
    """Describe a data set, model, index or run, finished or not."""
    printing.show_store(dxm.info(store, verify=verify, replacement=replacement))


@command("dxm methods", "dxm methods ksrsm")
@click.argument("name", required=False)
def methods(name: str | None) -> None:
    """List the methods, or show one's parameters and defaults."""
    from dxm._report.describe import describe_methods

    found = dxm.methods(name)
    printing.show(found, describe_methods(found, in_full=name is not None))


@command("dxm warm")
def warm() -> None:
    """Compile the kernels now, so that no first job has to."""
    with dxm.Cluster(workers=0, progress=True):
        seconds = dxm.warm()
    printing.show(seconds, f"The kernels are ready, after {sum(seconds.values()):.0f} s.")
