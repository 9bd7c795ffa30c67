"""The errors and the warning that dxm raises on purpose. Each message stands on its own."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

USERS_NOTE = "dxm was running "


class InputError(ValueError):
    """A wrong call or bad input. The message names the cause and the remedy."""


class JobError(RuntimeError):
    """The cluster or the storage failed. Finished blocks are kept for the next attempt."""


class DxmWarning(UserWarning):
    """A result came with a reservation."""


def warn(message: str) -> None:
    warnings.warn(message, DxmWarning, stacklevel=3)


@contextmanager
def users_code(name: str) -> Iterator[None]:
    """Mark a failure as one in a user's code. It then keeps its type and its traceback."""
    try:
        yield
    except (InputError, JobError):
        raise
    except Exception as error:
        if not is_from_users_code(error):
            error.add_note(f"{USERS_NOTE}{name}.")
        raise


def is_from_users_code(error: BaseException) -> bool:
    return any(note.startswith(USERS_NOTE) for note in getattr(error, "__notes__", ()))
