"""What a table's columns are, and the variables that they become."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from dxm._errors import InputError
from dxm._readers.variable import Reading, Variable

ID_NAMES = {
    "id",
    "ids",
    "index",
    "key",
    "name",
    "file",
    "filename",
    "sample",
    "row",
    "unnamed_0",
    "index_level_0",
}
LABEL_NAMES = {"label", "labels", "class", "classes", "category", "categories", "target", "y", "gt"}
SPLIT_NAMES = {"split", "set", "subset", "partition"}


def plain(heading: str) -> str:
    """ "Image ID" as "image_id"."""
    return re.sub(r"[\W_]+", "_", heading.casefold()).strip("_")


def role_of(heading: str) -> str | None:
    name = plain(heading)
    if name in LABEL_NAMES or name.removesuffix("_id").removesuffix("_name") in (
        "label",
        "class",
        "category",
    ):
        return "labels"
    if name in ID_NAMES or name.endswith("_id"):
        return "ids"
    return "split" if name in SPLIT_NAMES else None


def spooled(
    blocks: Iterable[np.ndarray], width: int, reading: Reading, dtype: Any = np.float64
) -> np.ndarray:
    """The blocks as one array on disk, so that a table of any length can be joined and split."""
    path = reading.spool() / "rows"
    with path.open("wb") as out:
        for block in blocks:
            out.write(np.ascontiguousarray(block, dtype).data)
    if not path.stat().st_size:
        return np.empty((0, width), dtype)
    return np.memmap(path, dtype, "r").reshape(-1, width)


def table_variables(
    file: str,
    numbers: np.ndarray,
    headings: list[str] | None,
    texts: list[tuple[str, str | None, list[str]]],
    matrices: dict[str, np.ndarray],
) -> list[Variable]:
    """From the numeric columns, the other columns (heading, role, cells), and columns of lists."""
    ids = next((cells for _, role, cells in texts if role == "ids"), None)
    shared: dict[str, Any] = {"ids": ids, "tabular": True}
    variables = [
        Variable(file, name, matrix, columns=[], **shared) for name, matrix in matrices.items()
    ]
    if numbers.shape[1]:
        variables.append(Variable(file, "", numbers, columns=headings, **shared))
    roles = [role for _, role, _ in texts]
    for number, (heading, role, cells) in enumerate(texts):
        first = role is not None and roles.index(role) == number
        if not (first and role == "ids" and (variables or len(texts) > 1)):
            name = role if role and first else heading
            variables.append(
                Variable(file, name, np.array(cells, object), heading=heading, **shared)
            )
    if not variables or not max(variable.shape[0] for variable in variables):
        raise InputError(f"{file} has no rows of data.")
    return variables
