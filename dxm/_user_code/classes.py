"""Telling users' classes from dxm's, and naming them."""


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
