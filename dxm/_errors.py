"""The errors and the warning that dxm raises on purpose. Each message stands on its own."""

import functools
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import dropwhile
from pathlib import Path
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
ON_A_WORKER = "On the worker:\n"

_collected: ContextVar[list[str] | None] = ContextVar("collected warnings", default=None)


class InputError(ValueError):
    """A wrong call or bad input. The message names the cause and the remedy."""


class JobError(RuntimeError):
    """The cluster or the storage failed. Finished blocks are kept for the next attempt."""


class DxmWarning(UserWarning):
    """A result came with a reservation."""


def warn(message: str) -> None:
    collected = _collected.get()
    if collected is None:
        warnings.warn(message, DxmWarning, stacklevel=3)
    else:
        collected.append(message)


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Take this thread's warnings. ``warnings.catch_warnings`` would take every thread's."""
    messages: list[str] = []
    earlier = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(earlier)


def rereadable(read: Callable[P, T]) -> Callable[P, T]:
    """Let a failed read be repeated elsewhere, by calling its error's ``read_again``.

    A client does so with a worker's error, to tell a damaged file from a faulty worker.
    """

    @functools.wraps(read)
    def reading(*args: P.args, **options: P.kwargs) -> T:
        try:
            return read(*args, **options)
        except (InputError, JobError) as error:
            error.__dict__["read_again"] = functools.partial(reading, *args, **options)
            raise

    return reading


@contextmanager
def users_code(name: str) -> Iterator[None]:
    """Mark a failure as one in a user's code. It then keeps its type and its traceback."""
    try:
        yield
    except (InputError, JobError):
        raise
    except Exception as error:
        if is_from_users_code(error):
            raise
        error.add_note(f"dxm was running {name}.")
        # As plain values, since Dask drops a long traceback on its way from a worker.
        frames = dropwhile(_is_machinery, traceback.extract_tb(error.__traceback__))
        error.__dict__["users_frames"] = [
            (f.filename, f.lineno, f.name, f.line or None) for f in frames
        ]
        raise


def _is_machinery(frame: traceback.FrameSummary) -> bool:
    path = Path(frame.filename)
    is_pythons = frame.filename.startswith("<frozen") or path.name == "contextlib.py"
    return is_pythons or "importlib" in path.parts or path.is_relative_to(Path(__file__).parent)


def is_from_users_code(error: BaseException) -> bool:
    return "users_frames" in vars(error)


def users_frames(error: BaseException) -> traceback.StackSummary:
    """The traceback from the first frame that is the user's."""
    return traceback.StackSummary.from_list(vars(error)["users_frames"])
