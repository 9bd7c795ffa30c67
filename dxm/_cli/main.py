"""The ``dxm`` command, and how it ends."""

import atexit
import gc
import io
import logging
import os
import signal
import sys
import time
import traceback
import warnings
from typing import Any

import click

from dxm import _timing
from dxm._cli import data, inspect, retrieval, training
from dxm._cli.help import CommandsByJob
from dxm._errors import (
    ON_A_WORKER,
    DxmWarning,
    InputError,
    JobError,
    is_from_users_code,
    users_frames,
)
from dxm._version import __version__

JOBS = {
    "Look around": (training.demo, inspect.methods, inspect.info),
    "Make a data set": (data.import_, data.extract, data.synth),
    "Measure and compare methods": (
        training.run,
        retrieval.evaluate,
        training.tune,
        retrieval.compare,
        training.benchmark,
        training.reproduce,
    ),
    "Search a collection": (training.fit, retrieval.index, retrieval.search, retrieval.serve),
    "Keep a collection": (retrieval.remove, retrieval.predict, retrieval.export),
    "Prepare an install": (inspect.warm,),
}
EXAMPLES = (
    "dxm import features.mat -o data.zarr",
    "dxm run data.zarr -o runs/ksrsm",
    "dxm search runs/ksrsm --from image --to text --row 0",
)


class _Dxm(CommandsByJob):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("always", DxmWarning)
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except Exception as error:
            if isinstance(error, BrokenPipeError) or os.environ.get("DXM_TRACEBACK"):
                raise
            if is_from_users_code(error):
                click.echo(_users_traceback(error), err=True, nl=False)
            elif isinstance(error, InputError | JobError | MemoryError | OSError):
                click.echo(f"Error: {str(error) or 'Out of memory.'}", err=True)
            else:
                raise
            ctx.exit(2 if isinstance(error, InputError) else 1)
        except KeyboardInterrupt:
            click.echo("\nInterrupted. The same command resumes.", err=True)
            ctx.exit(130)


def _users_traceback(error: Exception) -> str:
    report = traceback.TracebackException.from_exception(error)
    report.stack = users_frames(error)
    report.__notes__ = [note for note in error.__notes__ if not note.startswith(ON_A_WORKER)]
    return "".join(report.format())


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    click.echo(f"Warning: {message}", err=True)


@click.group(
    cls=_Dxm,
    jobs=JOBS,
    examples=EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="dxm")
def cli() -> None:
    """Cross-media retrieval: given an image, find the texts that belong with it, and the reverse.

    Every store is a path, or a URL that starts with s3://, gs:// or az://. The same command again
    resumes or reuses its output.
    `dxm COMMAND --help` shows a command's options and examples.
    """


def _stop(number: int, frame: Any) -> None:
    """Leaving in order frees the output and ends the workers."""
    logging.disable()  # Dask logs tracebacks for the calls that this cuts short
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def _skip_last_collection() -> None:
    """Triton, which comes with PyTorch's GPU build, would list all its objects as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def _set_up(stream: object) -> None:
    """A pipe or a file gets the same bytes on every system, and no character ends a command."""
    if not isinstance(stream, io.TextIOWrapper):
        return
    errors = "backslashreplace" if stream.errors == "strict" else stream.errors
    if stream.isatty() or os.environ.get("PYTHONIOENCODING"):
        stream.reconfigure(errors=errors, newline="\n")
    else:
        stream.reconfigure(encoding="utf-8", errors=errors, newline="\n")


def main() -> None:
    _set_up(sys.stdout)
    _set_up(sys.stderr)
    _timing.command_began = time.perf_counter() - time.process_time()
    for number in (signal.SIGINT, signal.SIGTERM):  # a pod is stopped with the latter
        signal.signal(number, _stop)
    # Libraries bring a million objects that never become garbage. Looking through them again and
    # again, during the imports and at the exit, would be a good part of a short command's time.
    gc.set_threshold(10_000)
    atexit.register(_skip_last_collection)
    # On Windows, Click would take the ? and % of a typed query for patterns and variables.
    cli(prog_name="dxm", windows_expand_args=False)
