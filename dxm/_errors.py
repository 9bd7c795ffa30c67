"""The errors and the warning that dxm raises on purpose. Each message stands on its own."""

import warnings


class InputError(ValueError):
    """A wrong call or bad input. The message names the cause and the remedy."""


class JobError(RuntimeError):
    """The cluster or the storage failed. Finished blocks are kept for the next attempt."""


class DxmWarning(UserWarning):
    """A result came with a reservation."""


def warn(message: str) -> None:
    warnings.warn(message, DxmWarning, stacklevel=3)
