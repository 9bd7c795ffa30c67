"""What surrounds every task, wherever it runs."""

import ctypes
import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the controller looks for it)
from threadpoolctl import ThreadpoolController

from dxm._errors import JobError
from dxm._forking import ForkSafeLock, is_forked
from dxm._timing import loading_kernels
from dxm._version import __version__

inside_task: ContextVar[bool] = ContextVar("inside_task", default=False)

#: The BLAS of NumPy and SciPy on a Mac, which threadpoolctl doesn't know.
ACCELERATE = "/System/Library/Frameworks/Accelerate.framework/Accelerate"
SINGLE_THREADED = 1
# As a BLAS does, this reads them once: starting local workers sets them in this process too.
_asked_threads = os.environ.get("VECLIB_MAXIMUM_THREADS") or os.environ.get("OMP_NUM_THREADS", "")
_accelerate = ctypes.CDLL(ACCELERATE) if sys.platform == "darwin" else None
_controller = ThreadpoolController()
_holders: list[Any] = []
_holders_lock = ForkSafeLock()


class Task(NamedTuple):
    """``function`` gets the results of ``inputs``, or else what a stage shares, before ``args``."""

    stage: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    inputs: tuple["Task", ...] = ()

    @property
    def level(self) -> int:
        """Its height in its tree, whose first branch is the longest."""
        return self.inputs[0].level + 1 if self.inputs else 0


@cache
def build() -> str:
    """The version, and a digest of the code: two checkouts can share a version."""
    package = Path(__file__).parents[1]
    code = hashlib.sha256()
    for path in sorted(package.rglob("*.py"), key=Path.as_posix):
        code.update(path.read_text(encoding="utf-8").encode())
    return f"{__version__} (code {code.hexdigest()[:8]})"


@contextmanager
def single_threaded() -> Iterator[None]:
    """One BLAS thread, so that results don't depend on the machine's cores.

    The limit is the whole process's, so only the last thread to leave lifts it.
    """
    with _holders_lock:
        limit = _holders[0] if _holders else _controller.limit(limits=1)
        _holders.append(limit)
    try:
        with without_parents_threads(), _accelerate_single_threaded():
            yield
    finally:
        with _holders_lock:
            limit = _holders.pop()
            if not _holders:
                limit.restore_original_limits()


@contextmanager
def _accelerate_single_threaded() -> Iterator[None]:
    """This setting is the calling thread's own. It came with macOS 15."""
    if _accelerate is None or not hasattr(_accelerate, "BLASSetThreading"):
        yield
        return
    earlier = _accelerate.BLASGetThreading()
    _accelerate.BLASSetThreading(SINGLE_THREADED)
    try:
        yield
    finally:
        _accelerate.BLASSetThreading(earlier)


def without_parents_threads() -> AbstractContextManager[Any]:
    """In a forked child, GNU OpenMP would wait for ever for the threads that its parent began."""
    return _openmp(os.getpid()).limit(limits=1) if is_forked() else nullcontext()


@cache
def _openmp(process: int) -> Any:
    """scikit-learn's and PyTorch's, which may have been loaded after this module."""
    return ThreadpoolController().select(user_api="openmp")


def blas_threads() -> int:
    """It follows ``OMP_NUM_THREADS`` and threadpoolctl, as other threaded work should."""
    counts = [library["num_threads"] for library in _controller.select(user_api="blas").info()]
    if not counts and _asked_threads.isdigit():
        counts = [max(int(_asked_threads), 1)]
    return int(min(counts, default=os.cpu_count() or 1))


def call(client_build: str, function: Callable[..., Any], *args: Any) -> Any:
    if client_build != build():
        raise JobError(
            f"A worker runs dxm {build()}, but this command runs {client_build}. "
            "Install the same version on both."
        )
    kernels = nullcontext() if inside_task.get() else loading_kernels()
    token = inside_task.set(True)
    try:
        with single_threaded(), kernels:
            return function(*args)
    finally:
        inside_task.reset(token)
