"""A hash of a user's code, by which an edit is noticed.

It covers the text of the user's files, and also the code and constants as they are in memory: a
notebook has no files, and a long-lived process may still run what a file said before an edit.
"""

import dis
import hashlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import joblib

from dxm._user_code.source_files import is_users, source_files

CONSTANTS = (type(None), bool, int, float, complex, str, bytes)
#: Python, scikit-learn and dxm add entries of their own to a class, some only when first needed.
GENERATED = ("_abc_impl", "_takes_incomplete_rows", "_learns_nothing")
COMPILED_TYPE = 1 << 8  # CPython's flag for a type that can't be changed


@dataclass(frozen=True)
class Source:
    hash: str
    #: The user's files that the code comes from, by module.
    files: dict[str, Path]


def source_of(code: Any) -> Source:
    """Of a class or a function, with all of the user's code that it refers to."""
    walk = _Walk(str(code.__module__).partition(".")[0])
    walk.visit(code, with_data=False)
    files = source_files(walk.modules, walk.package)
    for file in files.values():
        walk.add(file.read_bytes().replace(b"\r\n", b"\n"))
    return Source(walk.digest.hexdigest()[:32], files)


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
            is_generated = name.startswith("__") or name.endswith("_request") or name in GENERATED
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
            if (
                isinstance(value, ModuleType)
                and _has_file(vars(value))
                and self._enter(vars(value))
            ):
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
