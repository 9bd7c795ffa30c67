"""Telling users' classes from dxm's, and finding them by name."""

import importlib
import os
import sys
from functools import reduce
from importlib.metadata import EntryPoint, entry_points
from typing import TypeVar

from dxm._errors import InputError, users_code

T = TypeVar("T")


def is_outside(cls: type) -> bool:
    return cls.__module__.partition(".")[0] != "dxm"


def overrides(cls: type, name: str) -> bool:
    """Whether the attribute that ``cls`` has under this name is a user's."""
    return is_outside(next(base for base in cls.__mro__ if name in vars(base)))


def qualified_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def short_name(qualified: str) -> str:
    """The class's own name, which stays the same when it moves to another module."""
    return qualified.partition(":")[2].rpartition(".")[2]


def address_to_type(qualified: str) -> str:
    """How a command would name this class. One from a script or a function needs a module first."""
    is_from_script = qualified.startswith(("__main__:", "builtins:"))
    if is_from_script or "<locals>" in qualified:
        return f"MODULE:{short_name(qualified)}"
    return qualified


def import_class(address: str, base: type[T]) -> type[T]:
    """The class at ``package.module:Class``, found as ``python -m`` would find the module."""
    module_name, _, class_name = address.partition(":")
    if module_name.endswith(".py") or not all(map(str.isidentifier, module_name.split("."))):
        raise InputError(
            f"{address!r} is not of the form module:Class. For the class Mine in the file "
            "mine.py of the current folder, write mine:Mine."
        )
    if os.getcwd() not in sys.path and "" not in sys.path:
        sys.path.insert(0, os.getcwd())
    importlib.invalidate_caches()  # the file may be newer than this process
    with users_code(module_name):
        try:
            module = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            if not f"{module_name}.".startswith(f"{error.name}."):
                raise
            raise InputError(
                f"There is no module {module_name!r} in the current folder, on PYTHONPATH or "
                "among the installed packages."
            ) from None
    try:
        found = reduce(getattr, class_name.split("."), module)
    except AttributeError:
        raise InputError(f"The module {module_name} has no class {class_name!r}.") from None
    return _subclass(found, base, address)


def installed(group: str) -> dict[str, EntryPoint]:
    """What installed packages offer in an entry-point group. Nothing is imported."""
    return {entry.name: entry for entry in sorted(entry_points(group=group))}


def load_entry(entry: EntryPoint, base: type[T]) -> type[T]:
    with users_code(entry.value):
        found = entry.load()
    return _subclass(found, base, entry.value)


def installed_class(qualified: str, group: str, base: type[T]) -> type[T] | None:
    """The class of this name, if an installed package offers it.

    A store's word alone never imports anything: the package itself must have declared the class.
    """
    package = qualified.partition(":")[0].partition(".")[0]
    for entry in installed(group).values():
        same_package = entry.module.partition(".")[0] == package
        if same_package and short_name(entry.value) == short_name(qualified):
            cls = load_entry(entry, base)
            if qualified_name(cls) == qualified:
                return cls
    return None


def _subclass(found: object, base: type[T], address: str) -> type[T]:
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{address} is not a subclass of dxm.{base.__name__}.")
    return found
