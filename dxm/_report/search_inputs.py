"""The files that a search reads, and that its results must not replace."""

import os
from collections.abc import Iterable
from typing import Any

from dxm._io.addresses import split_address
from dxm._store.files import Files, Location


def search_inputs(index: Location, queries: Any, images: Any) -> tuple[str, ...]:
    """As absolute paths or URLs. ``queries`` and ``images`` are as ``dxm.search`` takes them."""
    return (Files.at(index).url, *query_files(queries, images))


def query_files(queries: Any, images: Any) -> tuple[str, ...]:
    matrices = [split_address(address)[0] for address in _paths_in(queries)]
    return tuple(Files.at(path).url for path in (*matrices, *_paths_in(images)))


def _paths_in(argument: Any) -> list[Location]:
    values: Iterable[Any] = argument if isinstance(argument, list | tuple) else [argument]
    return [value for value in values if isinstance(value, str | os.PathLike)]
