"""Compiling kernels once and quickly. This builds on Numba's internals, so see ``jit.TESTED``.

Numba's own cache misses an edit to an inlined helper, can't be read from a read-only install, and
lets every worker compile the same kernel at once. Here a file's name is a digest of all that
shapes its code, so a file never goes stale, and one process writes it while the others wait.
"""

import gc
import hashlib
import os
import pickle
import re
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import locket
import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_lock import global_compiler_lock

SETTINGS: Any = numba.config  # they are made as it is imported, so mypy sees none
ROOT = Path(__file__).parents[2]
IMPORT = re.compile(r"^from (dxm[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def keep_on_disk(dispatcher: Any) -> None:
    """What Numba's ``cache=True`` does, with this cache."""
    dispatcher._cache = KernelCache(dispatcher)
    compile_or_load = dispatcher.compile

    def in_turn(signature: Any) -> Any:
        # Numba's lock comes first, as it does when one kernel's compilation brings on another's.
        with global_compiler_lock, dispatcher._cache.turn(signature), _not_collecting():
            return compile_or_load(signature)

    dispatcher.compile = in_turn


@contextmanager
def _not_collecting() -> Iterator[None]:
    """Looking for garbage among Numba's many objects would take an eighth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class KernelCache(NullCache):
    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher
        self._function: Callable[..., Any] = dispatcher.py_func
        self._file = Path(self._function.__code__.co_filename)
        # Read now, since the files may be edited while this process runs.
        self._sources = [_text(file) for file in sorted(_with_imports(self._file))]

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        for folder in self._folders():
            with suppress(OSError, EOFError, pickle.UnpicklingError):  # absent, or cut short
                parts = pickle.loads((folder / self._name(sig)).read_bytes())
                return CompileResult._rebuild(target_context, *parts)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        folder = self._writable_folder()
        if folder is None or cres.library.has_dynamic_globals:  # addresses of this process
            return
        partial = folder / f"{secrets.token_hex(8)}.partial"
        try:
            partial.write_bytes(serialize.dumps(cres._reduce()))
            partial.replace(folder / self._name(sig))
        except OSError:  # a full disk costs only another compilation
            partial.unlink(missing_ok=True)

    @contextmanager
    def turn(self, signature: Any) -> Iterator[None]:
        """Wait for any other process that is compiling this, and make the next ones wait."""
        name = self._name(signature)
        is_compiled = any(os.path.exists(folder / name) for folder in self._folders())
        with ExitStack() as held:
            if not is_compiled and (folder := self._writable_folder()):
                with suppress(OSError):  # some network file systems have no locks
                    held.enter_context(locket.lock_file(folder / f"{name}.lock"))
            yield

    def _name(self, signature: Any) -> str:
        captured = [cell.cell_contents for cell in self._function.__closure__ or ()]
        facts = (
            self._sources,
            self._function.__code__.co_firstlineno,
            serialize.dumps(captured),
            str(signature),
            self._dispatcher.targetctx.codegen().magic_tuple(),
            (numba.__version__, SETTINGS.BOUNDSCHECK, sys.implementation.cache_tag),
        )
        digest = hashlib.sha256(repr(facts).encode()).hexdigest()
        return f"{self._file.stem}.{self._function.__name__}-{digest[:20]}.nbc"

    def _folders(self) -> list[Path]:
        """All are read, and the first that can be is written."""
        users_caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        folders = [self._file.parent / "__pycache__", Path(users_caches, "dxm", "kernels")]
        if SETTINGS.CACHE_DIR:
            folders.insert(0, Path(SETTINGS.CACHE_DIR, "dxm"))
        return folders

    def _writable_folder(self) -> Path | None:
        for folder in self._folders():
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                if os.access(folder, os.W_OK):
                    return folder
        return None


@cache
def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8")


def _with_imports(file: Path) -> set[Path]:
    """The file, and every module of dxm that it takes names from, directly or not."""
    found: set[Path] = set()
    waiting = {file}
    while waiting:
        found |= waiting
        waiting = {module for one in waiting for module in _imported_by(one)} - found
    return found


@cache
def _imported_by(file: Path) -> set[Path]:
    modules = set()
    for module, names in IMPORT.findall(_text(file)):
        place = ROOT.joinpath(*module.split("."))
        for name in re.findall(r"\w+", names):
            candidates = [place / f"{name}.py", place.with_suffix(".py"), place / "__init__.py"]
            modules.add(next(filter(Path.exists, candidates)))
    return modules


class _ForLinking(JITCodeLibrary):
    def _optimize_functions(self, ll_module: Any) -> None:
        """Numba would also build a pipeline of passes for each function that is only declared."""
        ll_module.data_layout = self._codegen._data_layout
        for function in ll_module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        """The kernel is optimised once its helpers are inlined."""

    def _finalize_specific(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # keeps a whole copy for the callers
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"  # LLVM makes no machine code of these
        super()._finalize_specific()


class HelperCompiler(Compiler):
    """Compiles a helper only as far as its callers need.

    Numba would optimise it and make machine code of it, with all that it calls. For helpers that
    nest five deep, that is the same work six times over, of which only the kernel's is ever run.
    """

    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _ForLinking(target.codegen(), "helper"), *rest)
