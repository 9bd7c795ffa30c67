"""The base of the typed values that a manifest holds, and the types of their arrays."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, InstanceOf, ValidationError

from dxm._errors import InputError
from dxm._store.arrays import LazyRows, StoredArray
from dxm._store.trees import StoredTree

Array = InstanceOf[StoredArray]
Rows = InstanceOf[LazyRows]
Tree = InstanceOf[StoredTree]


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True, populate_by_name=True, protected_namespaces=())

    @classmethod
    def checked(cls, content: dict[str, Any], origin: str) -> Self:
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise InputError(f"{origin} has a bad {place!r}: {first['msg']}.") from None
