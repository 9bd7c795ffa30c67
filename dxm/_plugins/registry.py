"""Finding a plug-in's class: by name, as ``module:Class``, by entry point, or for a store.

A *plug-in* is a method or an encoder. Each kind has one ``Registry``.
"""

import importlib
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Generic, TypeVar

from dxm._errors import InputError, users_code, warn
from dxm._estimator import parameters
from dxm._estimator.storing import source_hash
from dxm._store.files import Files
from dxm._user_code.classes import qualified_name, short_name

T = TypeVar("T")


@dataclass(frozen=True)
class Wording:
    """The templates of the messages in which methods and encoders differ."""

    #: The kind, with its article.
    a_plug_in: str
    #: For a stored class that nobody has named.
    needs_code: str
    #: For a class that was edited after it was stored, and then one of the next two.
    edited: str
    differs: str
    agrees: str


@dataclass(frozen=True)
class Registry(Generic[T]):
    base: type[T]
    #: The group of entry points in which installed packages offer their classes.
    group: str
    built_in: Mapping[str, type[T]]
    #: The attributes of a class that ``describe`` reports.
    described: tuple[str, ...]
    wording: Wording
    #: Built-in classes that a store may name, but that a user doesn't choose by name.
    unlisted: Mapping[str, type[T]] = field(default_factory=dict)

    @property
    def _kind(self) -> str:
        return self.base.__name__.lower()

    def names(self) -> list[str]:
        """The built-in names, and then the installed ones. Nothing is imported."""
        return list(dict.fromkeys([*self.built_in, *self._entries()]))

    def find(self, name: str) -> type[T] | None:
        if name in self.built_in:
            return self.built_in[name]
        if ":" in name:
            return _imported(name, self.base)
        entry = self._entries().get(name)
        return None if entry is None else self._load(entry)

    def unknown(self, problem: str, name: str) -> InputError:
        return parameters.unknown(problem, name, [*self.names(), "or a module:Class of your own"])

    def class_of(self, given: object) -> type[T]:
        """Of an instance, or a class itself."""
        cls = given if isinstance(given, type) else type(given)
        if not issubclass(cls, self.base):
            raise InputError(
                f"{self.wording.a_plug_in} is a name or a subclass of dxm.{self.base.__name__}, "
                f"not {given!r}."
            )
        return cls

    def describe(self, cls: type[T]) -> dict[str, Any]:
        documentation = inspect.cleandoc(cls.__doc__ or "")
        defaults = parameters.defaults(cls)
        optional = {key: one for key, one in defaults.items() if one is not parameters.REQUIRED}
        return {
            "class": cls.__name__,
            "summary": documentation.partition("\n")[0],
            "documentation": documentation,
            "params": parameters.plain(optional),
            **{name: parameters.plain(getattr(cls, name)) for name in self.described},
        }

    def describe_all(self) -> dict[str, dict[str, Any]]:
        described = {name: self.describe(cls) for name, cls in self.built_in.items()}
        for name, entry in self._entries().items():
            if name in self.built_in:
                continue
            try:
                described[name] = self.describe(self._load(entry))
            except Exception as error:  # one package's fault mustn't hide the others
                warn(f"The installed {self._kind} {name} can't be loaded: {error}")
        return described

    def stored_class(self, name: str, stored_hash: str | None, store: Files) -> type[T]:
        """The class that a store names, if it is built in or installed.

        A store's word alone never imports anything: a package must have declared the class.
        """
        if cls := self.built_in.get(name) or self.unlisted.get(name):
            return cls
        if not stored_hash:
            raise InputError(f"{store} holds the {self._kind} {name}. Upgrade dxm to use it.")
        package = name.partition(":")[0].partition(".")[0]
        for entry in self._entries().values():
            is_same_package = entry.module.partition(".")[0] == package
            if is_same_package and short_name(entry.value) == short_name(name):
                cls = self._load(entry)
                if qualified_name(cls) == name:
                    return cls
        raise InputError(
            self.wording.needs_code.format(
                name=name, store=store, address=_address_to_type(name), cls=short_name(name)
            )
        )

    def checked_hash(
        self,
        cls: type[T],
        name: str,
        stored_hash: str | None,
        store: Files,
        passes_probe: Callable[[], bool],
    ) -> str | None:
        """The hash of the class's code. If it isn't the stored one, the probe must still pass.

        An edit to a comment does no harm. Other edits would mix the results of two versions.
        """
        current = source_hash(cls)
        if current in (None, stored_hash):
            return current
        edited = self.wording.edited.format(name=name, store=store)
        if not passes_probe():
            raise InputError(f"{edited}, and {self.wording.differs}, or restore the code.")
        warn(f"{edited}. {self.wording.agrees}")
        return current

    def _entries(self) -> dict[str, EntryPoint]:
        return {entry.name: entry for entry in sorted(entry_points(group=self.group))}

    def _load(self, entry: EntryPoint) -> type[T]:
        with users_code(entry.value):
            found = entry.load()
        return _subclass(found, self.base, entry.value)


def goes_by(cls: type, stored_name: str) -> bool:
    """Whether a store's name means this class, which may have moved from a notebook to a module."""
    name = parameters.name_of(cls)
    if ":" in name and ":" in stored_name:
        return short_name(name) == short_name(stored_name)
    return name == stored_name


def _imported(address: str, base: type[T]) -> type[T]:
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


def _subclass(found: object, base: type[T], address: str) -> type[T]:
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{address} is not a subclass of dxm.{base.__name__}.")
    return found


def _address_to_type(qualified: str) -> str:
    """How a command would name this class. One from a script or a function needs a module first."""
    is_from_script = qualified.startswith(("__main__:", "builtins:"))
    if is_from_script or "<locals>" in qualified:
        return f"MODULE:{short_name(qualified)}"
    return qualified
