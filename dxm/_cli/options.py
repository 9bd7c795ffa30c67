"""Options that several commands share."""

import functools
import glob
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import dxm
from dxm._data.settings import DEFAULT_METHOD, pairs, value_of
from dxm._errors import InputError

Command = Callable[..., Any]


def _all(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def output(what: str) -> Callable[[Command], Command]:
    return _all(
        click.option("-o", "--output", required=True, metavar=what, help="Where to write."),
        overwrite,
    )


overwrite = click.option(
    "--overwrite", is_flag=True, help="Replace the store that is at the output."
)
metrics = click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    help="map, map@R, map11, precision@K, recall@K, mrr, ndcg@K, percentage@F, pair_recall@K, "
    "pair_mrr, median_rank or rsum. recalls is pair_recall@1, 5 and 10, median_rank and rsum.",
)
by = click.option(
    "--by",
    multiple=True,
    metavar="KEY",
    help="Also give the metrics for each value of a column of metadata, or for each label.",
)
table = _all(
    click.option(
        "--baseline", metavar="NAME", help="Test this row against each other one, and no others."
    ),
    click.option("--digits", type=click.IntRange(0), metavar="N", help="Decimals in the table."),
    click.option(
        "--spread",
        type=click.Choice(["std", "sem", "ci", "none"]),
        help="What follows a figure. Default: std over several splits, and else ci.",
    ),
    click.option("--percent", is_flag=True, help="Show shares as percentages."),
)
gallery = click.option("--gallery", metavar="SPLIT", help="The split to rank.")
own_method = click.option(
    "--method", metavar="MODULE:CLASS", help="The model's class, if it is yours and not installed."
)
seed = click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    help="Seeds every random choice.",
)
splitting = _all(
    click.option("--test-size", default=0.25, show_default=True, help="For data without a split."),
    seed,
    click.option(
        "--validation",
        type=click.Choice(["train", "keep", "drop"]),
        default="train",
        show_default=True,
        help="Where validation rows go: into train, into a split val, or nowhere.",
    ),
    click.option("--resplit", is_flag=True, help="Ignore the source's split, and make one."),
)
encoding = click.option(
    "--encoding", default="utf-8-sig", metavar="NAME", help="Of text files; UTF-8 by default."
)
decimal = click.option(
    "--decimal",
    type=click.Choice([".", ","]),
    help="The decimal mark, where 1,234 could mean two things.",
)
device = click.option(
    "--device",
    default="cpu",
    show_default=True,
    metavar="NAME",
    help="Where pretrained encoders run, such as cuda, cuda:1 or mps.",
)
precision = click.option(
    "--precision",
    type=click.Choice(["float32", "int8"]),
    default="float32",
    show_default=True,
    help="Of pretrained encoders. int8 is faster on a CPU, and changes the features slightly.",
)
#: For a command that applies a stored model to raw items.
own_classes = _all(
    own_method,
    click.option(
        "--encoder",
        "encoders",
        multiple=True,
        metavar="MODULE:CLASS",
        help="For raw items, an encoder's class, if it is yours and not installed.",
    ),
    device,
)


def expanded(_: click.Context, __: click.Parameter, paths: tuple[str, ...]) -> tuple[str, ...]:
    """The shells of Windows leave a pattern such as ``runs\\*`` to the program."""
    if sys.platform != "win32":
        return paths
    found = []
    for path in paths:
        is_pattern = "://" not in path and not os.path.exists(path)
        matches = glob.glob(os.path.expanduser(path)) if is_pattern else []
        found += sorted(matches) or [path]
    return tuple(found)


def _by_target(_: click.Context, __: click.Parameter, entries: tuple[str, ...]) -> dict[str, Any]:
    """Unlike other pairs, a target may come twice: captions can fill several columns."""
    found: dict[str, list[str]] = {}
    for entry in entries:
        [(target, name)] = pairs([entry], "--column TARGET=NAME").items()
        found.setdefault(target, []).append(name)
    return found


raw_source = _all(
    click.option(
        "--column",
        "columns",
        multiple=True,
        callback=_by_target,
        metavar="TARGET=NAME",
        help="The column for image, text, label, id, split or group; none if there isn't one.",
    ),
    click.option("--images", metavar="DIR", help="The folder of the images that a table names."),
    click.option("--skip-bad", is_flag=True, help="Drop the rows whose image can't be read."),
)
subsets = _all(
    click.option(
        "--top-classes", type=int, metavar="N", help="Keep the N largest classes and their rows."
    ),
    click.option("--single-label", is_flag=True, help="Keep the rows with exactly one label."),
)

_FILE = click.Path(dir_okay=False, exists=True)
CLUSTER_OPTIONS: dict[str, dict[str, Any]] = {
    "--workers": {
        "type": int,
        "help": "Local workers; 0 runs in this process. Default: one a core, or 0 for search and "
        "small jobs.",
    },
    "--scheduler": {
        "envvar": "DXM_SCHEDULER",
        "metavar": "ADDRESS",
        "help": "A running Dask scheduler, instead.",
    },
    "--memory-limit": {"metavar": "SIZE", "help": "For each local worker, such as 4GB."},
    "--dashboard-address": {"metavar": "[HOST]:PORT", "help": "Default: 127.0.0.1:8787."},
    "--tls-ca-file": {"type": _FILE, "help": "For a tls:// scheduler."},
    "--tls-cert": {"type": _FILE, "help": "This client's certificate."},
    "--tls-key": {"type": _FILE, "help": "This client's key."},
    "--worker-timeout": {
        "default": 60.0,
        "show_default": True,
        "metavar": "SECONDS",
        "envvar": "DXM_WORKER_TIMEOUT",
        "help": "How long to wait for a frozen worker, or while there is none.",
    },
    "--performance-report": {"metavar": "FILE", "help": "Write Dask's performance report as HTML."},
}
# The arguments that name what a command reads.
_READ_FROM = (
    *("dataset", "model", "index", "run", "runs", "collection", "pairs"),
    *("images", "image", "queries", "scores", "params_file", "tls_ca_file", "tls_cert", "tls_key"),
)


def on_cluster(command: Command) -> Command:
    """Add the cluster's options, and run the command on that cluster."""

    @functools.wraps(command)
    def wrapper(quiet: bool, **arguments: Any) -> None:
        names = [flag[2:].replace("-", "_") for flag in CLUSTER_OPTIONS]
        source = click.get_current_context().get_parameter_source("scheduler")
        if source is ParameterSource.ENVIRONMENT and arguments["workers"] is not None:
            arguments["scheduler"] = None
        wanted = arguments["scheduler"] or arguments["performance_report"]
        if command.__name__ == "search" and arguments["workers"] is None and not wanted:
            arguments["workers"] = 0  # starting workers would take longer than most searches
        if arguments["performance_report"]:
            _spare_from_report(arguments["performance_report"])
        with dxm.Cluster(progress=not quiet, **{name: arguments.pop(name) for name in names}):
            command(**arguments)

    options = [click.option(flag, **details) for flag, details in CLUSTER_OPTIONS.items()]
    quiet = click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
    return _all(*options, quiet)(wrapper)


def _spare_from_report(report: str) -> None:
    from dxm._io.addresses import split_address
    from dxm._store.plain_files import is_same, refuse_overlap

    given = click.get_current_context().params
    for name in _READ_FROM:
        values = given.get(name)
        for value in filter(None, values if isinstance(values, tuple) else [values]):
            is_address = name in ("queries", "scores")
            refuse_overlap(report, [split_address(value)[0] if is_address else value])
    if given.get("output") and is_same(report, given["output"]):
        raise InputError("--performance-report and --output name the same file.")


def with_method(command: Command) -> Command:
    """Add the options that choose a method, and pass ``method`` and ``params`` on."""

    @functools.wraps(command)
    def wrapper(
        settings: tuple[str, ...], params_file: Path | None, seed: int | None, **arguments: Any
    ) -> None:
        params = {}
        if preset := arguments.pop("preset"):
            params = _preset(arguments["method"], preset)
        if params_file:
            from dxm._store.files import Files
            from dxm._store.output_checks import spare

            spare(Files.at(arguments["output"]), [params_file])
            params |= _read_params(params_file)
        if seed is not None:
            params["random_state"] = seed
        command(params=params | params_in(settings), **arguments)

    return _all(
        click.option(
            "--method",
            default=DEFAULT_METHOD,
            show_default=True,
            metavar="NAME",
            help="See `dxm methods`, or name a class of your own as MODULE:CLASS.",
        ),
        click.option("--preset", metavar="NAME", help="Start from one of the paper's settings."),
        click.option(
            "--set",
            "settings",
            multiple=True,
            metavar="KEY=VALUE",
            help="Set a parameter; penalty.image=0.1 sets one modality's.",
        ),
        click.option(
            "--params",
            "params_file",
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            help="A JSON file of parameters.",
        ),
        click.option(
            "--seed", type=click.IntRange(0), help="Sets random_state, which is 0 by default."
        ),
    )(wrapper)


def params_in(settings: tuple[str, ...]) -> dict[str, Any]:
    return {key: value_of(text) for key, text in pairs(settings, "--set KEY=VALUE").items()}


def _preset(method: str, name: str) -> dict[str, Any]:
    from dxm._estimator.parameters import preset
    from dxm._plugins.methods import method_class

    return preset(method_class(method), name)


def _read_params(path: Path) -> dict[str, Any]:
    try:
        params = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not JSON: {error}.") from None
    if not isinstance(params, dict):
        raise InputError(f'{path} must hold an object, such as {{"penalty": 0.1}}.')
    return params
