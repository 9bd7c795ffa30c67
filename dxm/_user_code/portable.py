"""Sending a user's code to workers, which may lack its file or hold an older version."""

import io
import marshal
import pickle
import secrets
import sys
from collections.abc import Iterable
from functools import cached_property
from types import CodeType, FunctionType
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

import cloudpickle

from dxm._errors import InputError
from dxm._forking import ForkSafeLock
from dxm._user_code.classes import is_outside, qualified_name
from dxm._user_code.source import is_installed, source_of

T = TypeVar("T")

# Unpickling a class in the process that it came from would overwrite its methods with copies.
_originals: "WeakValueDictionary[str, PickledByValue[Any]]" = WeakValueDictionary()
_registry_lock = ForkSafeLock()


class PickledByValue(Generic[T]):
    """A class, a function or an instance for a task, which ``load`` gives back there.

    The user's own modules travel with it. Installed packages are imported by the worker, and
    must hold the same code. A scheduler sees only bytes.
    """

    def __init__(self, value: T) -> None:
        self._value: T | None = value
        self._token = secrets.token_hex(8)
        _originals[self._token] = self

    def load(self) -> T:
        if self._value is None:
            original = _originals.get(self._token)
            self._value = original.load() if original else self._payload.open()
        return self._value

    @cached_property
    def _payload(self) -> "_Payload":
        return _Payload(self._value)

    def __getstate__(self) -> dict[str, Any]:
        if self._value is not None and not is_outside(_code_of(self._value)):
            return {"_value": self._value, "_token": self._token}
        return {"_value": None, "_token": self._token, "_payload": self._payload}


class _Payload:
    def __init__(self, value: Any) -> None:
        code = _code_of(value)
        source = source_of(code)
        self.name = qualified_name(code)
        self.fault: str | None = None
        loose = [name for name, file in source.files.items() if not is_installed(file)]
        travels_whole = len(loose) == len(source.files)
        try:
            self.content = _pickled(value, loose)
        except (pickle.PicklingError, TypeError):
            # A module holds a lock, an open file or the like, so workers must import it.
            self.content = self._pickled_by_name(value)
            travels_whole = False
        is_imported = code.__module__ in source.files and not travels_whole
        self.expected_hash = source.hash if is_imported else None

    def _pickled_by_name(self, value: Any) -> bytes:
        try:
            return _pickled(value, [])
        except (pickle.PicklingError, TypeError) as error:
            self.fault = str(error)  # raised by the task: Dask would bury an error in pickling
            return b""

    def open(self) -> Any:
        if self.fault:
            raise InputError(
                f"{self.name} can't be sent to workers: {self.fault}. Define it in a module that "
                "they can import, or use --workers 0."
            )
        try:
            value = pickle.loads(self.content)
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"A worker can't load {self.name}: {error}. Install it, and what it imports, on "
                "the workers."
            ) from None
        if self.expected_hash and source_of(_code_of(value)).hash != self.expected_hash:
            raise InputError(
                f"A worker has other code for {self.name} than this command. Install the same "
                "version on both, and start the workers again."
            )
        return value


def _code_of(value: Any) -> Any:
    return value if isinstance(value, type | FunctionType) else type(value)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops the file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def _pickled(value: Any, by_value: Iterable[str]) -> bytes:
    with _registry_lock:
        wanted = set(by_value) & set(sys.modules)
        added = [sys.modules[name] for name in wanted - cloudpickle.list_registry_pickle_by_value()]
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        try:
            content = io.BytesIO()
            _Pickler(content).dump(value)
            return content.getvalue()
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)
