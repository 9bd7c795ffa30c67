"""What ``dxm.methods`` and ``dxm.encoders`` say about a class."""

import inspect
from collections.abc import Mapping
from typing import Any

from dxm._errors import warn
from dxm._estimator import parameters
from dxm._user_code.classes import installed, load_entry


def describe(cls: type, *attributes: str) -> dict[str, Any]:
    """Its documentation, its default parameters, and these attributes of the class."""
    documentation = inspect.cleandoc(cls.__doc__ or "")
    defaults = parameters.defaults(cls)
    optional = {key: value for key, value in defaults.items() if value is not parameters.REQUIRED}
    return {
        "class": cls.__name__,
        "summary": documentation.partition("\n")[0],
        "documentation": documentation,
        "params": parameters.plain(optional),
        **{name: parameters.plain(getattr(cls, name)) for name in attributes},
    }


def describe_all(
    built_in: Mapping[str, type], group: str, base: type, *attributes: str
) -> dict[str, dict[str, Any]]:
    """dxm's own classes, and then those that installed packages offer under other names."""
    described = {name: describe(cls, *attributes) for name, cls in built_in.items()}
    for name, entry in installed(group).items():
        if name in built_in:
            continue
        try:
            described[name] = describe(load_entry(entry, base), *attributes)
        except Exception as error:  # one package's fault mustn't hide the others
            warn(f"The installed {base.__name__.lower()} {name} can't be loaded: {error}")
    return described
