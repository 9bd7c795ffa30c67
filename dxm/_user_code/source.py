"""A hash of a user's code, by which an edit is noticed.

It covers the text of the user's files, and also the code and constants as they are in memory: a
notebook has no files, and a long-lived process may still run what a file said before an edit.
"""

import ast
import dis
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import joblib

CONSTANTS = (type(None), bool, int, float, complex, str, bytes)
COMPILED_TYPE = 1 << 8  # CPython's flag for a type that can't be changed


@dataclass(frozen=True)
class HashedCode:
    hash: str
    #: The user's files that the code comes from, by module.
    files: dict[str, Path]


def source_of(code: Any) -> HashedCode:
    """Of a class or a function, with all of the user's code that it refers to."""
    walk = _Walk(str(code.__module__).partition(".")[0])
    walk.visit(code, with_data=False)
    files = source_files(walk.modules, walk.package)
    for file in files.values():
        walk.add(file.read_bytes().replace(b"\r\n", b"\n"))
    return HashedCode(walk.digest.hexdigest()[:32], files)


class _Walk:
    """Hashes values, and follows references as far as they stay in the user's code.

    Lists, arrays and other objects count only ``with_data``, where no file defines them. In a
    module they are often caches, which change while the code stays the same.
    """

    def __init__(self, package: str) -> None:
        self.package = "" if package in ("dxm", "builtins") else package
        self.digest = hashlib.sha256()
        self.modules: set[str] = set()
        self._seen: dict[int, Any] = {}

    def add(self, value: Any) -> None:
        self.digest.update(repr(value).encode() + b"\0")

    def visit(self, value: Any, with_data: bool) -> None:
        if isinstance(value, CONSTANTS):
            self.add(value)
        elif isinstance(value, tuple):
            self.add(len(value))
            for item in value:
                self.visit(item, with_data)
        elif isinstance(value, frozenset):
            self.visit(tuple(sorted(value, key=repr)), with_data)
        elif isinstance(value, CodeType):
            self.visit((value.co_code, value.co_names, value.co_consts), with_data)
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            self._visit_object(value, with_data)

    def _visit_object(self, value: Any, with_data: bool) -> None:
        if isinstance(value, type):
            self._visit_class(value)
        elif isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, ModuleType):
            self.add(value.__name__)
            self._enter(vars(value))
        elif isinstance(value, MethodType):
            self.visit((value.__func__, value.__self__), with_data)
        elif isinstance(value, property):
            self.visit(value.fget, with_data)
        elif isinstance(value, cached_property):
            self.visit(value.func, with_data)
        elif isinstance(value, partial):
            self.visit((value.func, value.args, *value.keywords.items()), with_data)
        elif hasattr(value, "__wrapped__"):  # static, cached and compiled functions
            self.visit(value.__wrapped__, with_data)
        elif with_data:
            self._visit_data(value)

    def _visit_data(self, value: Any) -> None:
        if isinstance(value, dict):
            self.visit(tuple(value.items()), with_data=True)
        elif isinstance(value, list):
            self.visit(tuple(value), with_data=True)
        else:
            self.visit(type(value), with_data=True)
            try:
                self.add(joblib.hash(value))
            except Exception:  # locks, open files and the like, which pickle refuses in many ways
                self.add(type(value).__qualname__)

    def _enter(self, namespace: dict[str, Any]) -> bool:
        """Whether a module's code is the user's. If it has a file, that will be hashed too."""
        if not _has_file(namespace):
            return True
        if not is_users(namespace["__name__"], namespace["__file__"], self.package):
            return False
        self.modules.add(namespace["__name__"])
        return True

    def _visit_class(self, cls: type) -> None:
        self.add(cls.__name__)
        module = sys.modules.get(cls.__module__)
        namespace = vars(module) if module else {}
        if cls.__flags__ & COMPILED_TYPE or not self._enter(namespace):
            return
        with_data = not _has_file(namespace) or "<locals>" in cls.__qualname__
        for name, member in sorted(vars(cls).items()):
            # Python and scikit-learn add entries to a class, some only when first needed.
            is_generated = name.startswith("__") or name.endswith("_request") or name == "_abc_impl"
            if isinstance(member, FunctionType) or not is_generated:
                self.visit((name, member), with_data)
        self.visit(cls.__bases__, with_data)

    def _visit_function(self, function: FunctionType) -> None:
        self.add(function.__name__)
        self.visit(getattr(function, "__wrapped__", None), with_data=False)
        namespace = function.__globals__
        if not self._enter(namespace):
            return
        keyword_defaults = tuple((function.__kwdefaults__ or {}).items())
        self.visit((function.__code__, function.__defaults__, keyword_defaults), with_data=True)
        self.visit(tuple(_enclosed(function)), with_data=True)
        instructions = list(_instructions(function.__code__))
        for name in _names(instructions, "LOAD_GLOBAL", "LOAD_NAME"):
            value = namespace.get(name)
            self.visit(value, with_data=not _has_file(namespace))
            is_module_file = isinstance(value, ModuleType) and _has_file(vars(value))
            if is_module_file and self._enter(vars(value)):
                for attribute in _names(instructions, "LOAD_ATTR", "LOAD_METHOD"):
                    self.visit(vars(value).get(attribute), with_data=False)
        if not _has_file(namespace):
            self.modules.update(_names(instructions, "IMPORT_NAME"))


def _has_file(namespace: dict[str, Any]) -> bool:
    """A script counts as a notebook: most of it is calls, whose edits don't change its classes."""
    is_script = namespace.get("__name__") in (None, "__main__", "__mp_main__")
    return bool(namespace.get("__file__")) and not is_script


def _enclosed(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not assigned yet
            yield None


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _names(instructions: list[dis.Instruction], *operations: str) -> list[str]:
    return sorted({one.argval for one in instructions if one.opname in operations})


@cache
def _library_folders() -> tuple[Path, ...]:
    python = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders = [*python, *site.getsitepackages(), site.getusersitepackages()]
    dxm = str(Path(__file__).parents[1])
    return tuple(Path(folder).resolve() for folder in [*folders, dxm])


def is_installed(file: str | Path) -> bool:
    """Whether a file belongs to Python, to dxm or to an installed package."""
    path = Path(file).resolve()
    return any(path.is_relative_to(folder) for folder in _library_folders())


def is_users(module: str, file: str | Path, package: str) -> bool:
    """The code of ``package`` is the user's even where it is installed."""
    return module.partition(".")[0] == package or not is_installed(file)


def source_files(modules: Iterable[str], package: str) -> dict[str, Path]:
    """The files of these modules and of the user's other modules that they import, by name."""
    found: dict[str, Path] = {}
    waiting = list(modules)
    seen = set(waiting)
    while waiting:
        name = waiting.pop()
        file = _file_of(name)
        if file is None or not is_users(name, file, package):
            continue
        found[name] = file
        imported = set(_imports(name, file)) - seen
        seen |= imported
        waiting += imported
    return dict(sorted(found.items()))


def _file_of(module: str) -> Path | None:
    """Found without importing, so that the answer is the same before and after a late import."""
    parts = module.split(".")
    folders = None
    file = None
    for depth in range(1, len(parts) + 1):
        name = ".".join(parts[:depth])
        if name in sys.modules:
            file = getattr(sys.modules[name], "__file__", None)
            folders = getattr(sys.modules[name], "__path__", [])
        elif spec := PathFinder.find_spec(name.rpartition(".")[2], folders):
            file = spec.origin
            folders = spec.submodule_search_locations or []
        else:
            return None
    return Path(file) if file and Path(file).is_file() else None


def _imports(module: str, file: Path) -> Iterator[str]:
    """Every name that an import in the file could mean as a module."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # compiled, or half-way through an edit
        return
    parent = module if file.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                origin = resolve_name("." * node.level + (node.module or ""), parent)
            except ImportError:
                continue
            yield origin
            yield from (f"{origin}.{alias.name}" for alias in node.names)
