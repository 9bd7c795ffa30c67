"""Telling users' classes from dxm's, and naming them."""


def is_outside(cls: type) -> bool:
    return cls.__module__.partition(".")[0] != "dxm"


def qualified_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def short_name(qualified: str) -> str:
    """The class's own name, which stays the same when it moves to another module."""
    return qualified.partition(":")[2].rpartition(".")[2]
