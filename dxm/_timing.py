"""Time that more workers don't shorten: a command's start, and what each worker loads once."""

import sys
import time
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

CODE = "code"  # the name under which imports and kernels are loaded

#: When this process began, by ``time.perf_counter``, if it is one command.
command_began: float | None = None
#: Within a task, the seconds that each thing it uses took to load.
loads: ContextVar[dict[str, float] | None] = ContextVar("loads", default=None)


@contextmanager
def loading(*what: Hashable) -> Iterator[None]:
    """Around the use of something that a worker keeps. A load within it counts only once."""
    noted = loads.get()
    if noted is None:
        yield
        return
    name = _name(what)
    started, before = time.perf_counter(), sum(noted.values())
    yield
    inner = sum(noted.values()) - before
    noted[name] = noted.get(name, 0.0) + time.perf_counter() - started - inner


def _name(what: Hashable) -> str:
    """The same in every process, unlike a hash, and quicker than a ``repr``."""
    if isinstance(what, tuple):
        return " ".join(map(_name, what))
    return str(what) if isinstance(what, str | int) else type(what).__name__


def loading_kernels() -> AbstractContextManager[Any]:
    """Around work that may compile or load kernels. Numba is too slow to import just for this."""
    noted = loads.get()
    timer = getattr(sys.modules.get("numba.core.event"), "install_timer", None)
    if noted is None or timer is None:
        return nullcontext()

    def note(seconds: float) -> None:
        noted[CODE] = noted.get(CODE, 0.0) + seconds

    return timer("numba:compiler_lock", note)
