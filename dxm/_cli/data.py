"""Commands that make data sets."""

from typing import Any

import click

import dxm
from dxm._cli import options, printing
from dxm._cli.help import command
from dxm._data.settings import pairs


@command(
    "dxm import features.mat -o data.zarr",
    "dxm import -o data.zarr --map image=image.npy --map text=text.npy --map labels=labels.csv",
    name="import",
)
@click.argument("source", required=False)
@options.output("DATASET")
@click.option(
    "--map",
    "entries",
    multiple=True,
    metavar="TARGET=FILE[:VARIABLE]",
    help="TARGET is an optional SPLIT/, then a modality's name, labels, ids, group, split, "
    "pair-index, row-list, metadata for a table, or metadata.NAME for one column.",
)
@click.option(
    "--ignore", multiple=True, metavar="FILE[:VARIABLE]", help="Leave this out. Repeatable."
)
@click.option(
    "--samples", type=click.Choice(["rows", "columns"]), help="Where shapes leave it open."
)
@options.splitting
@options.subsets
@options.encoding
@options.decimal
def import_(source: str | None, output: str, entries: tuple[str, ...], **arguments: Any) -> None:
    """Read feature files into a data set.

    SOURCE is a file, folder or archive whose variables have the field's usual names.
    """
    mapping = pairs(entries, "--map TARGET=FILE[:VARIABLE]")
    dxm.import_dataset(source, output, mapping=mapping, **arguments)
    printing.show_dataset(output)


@command("dxm synth -o twin.zarr --scale 0.01")
@options.output("DATASET")
@click.option("--like", default="nuswide", show_default=True, help="The collection to imitate.")
@click.option("--labels", metavar="DIR", help="A folder with its real labels. Default: draw them.")
@click.option("--scale", default=1.0, show_default=True, help="Multiplies the number of rows.")
@options.subsets
@options.seed
def synth(output: str, **arguments: Any) -> None:
    """Write a synthetic data set with a real collection's shapes."""
    dxm.synth(output, **arguments)
    printing.show_dataset(output)


@command(
    "dxm extract photos/captions.csv -o photos.zarr --encoder siglip",
    "dxm extract catalogue.xlsx -o photos.zarr --images scans --column label=genre",
)
@click.argument("pairs", metavar="SOURCE")
@options.output("DATASET")
@click.option(
    "--encoder",
    metavar="NAME",
    help="One two-tower model for images and texts: siglip, a Hugging Face name or a folder.",
)
@click.option(
    "--image-encoder",
    show_default="facebook/dinov2-small",
    metavar="NAME",
    help="sift[:WORDS], a Hugging Face name, a folder, or your own MODULE:CLASS.",
)
@click.option(
    "--text-encoder",
    show_default="sentence-transformers/all-MiniLM-L6-v2",
    metavar="NAME",
    help="bow[:WORDS], tfidf[:WORDS], lda[:TOPICS], a name, a folder or MODULE:CLASS.",
)
@options.precision
@options.device
@options.raw_source
@options.splitting
@options.encoding
@options.on_cluster
def extract(output: str, **arguments: Any) -> None:
    """Encode raw images and texts into a data set.

    SOURCE is a table with columns for image and text, and perhaps label, id, split and group; a
    file of COCO, Karpathy or Flickr captions; or a folder or archive of images, tables or shards.
    """
    dxm.extract(output=output, **arguments)
    printing.show_dataset(output)
