"""What a table's columns are, and the variables that they become."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from dxm._errors import InputError
from dxm._io.variable import ReadOptions, Variable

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
POSITION_NAMES = {"", "index", "row", "unnamed_0", "index_level_0"}  # ids for want of better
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


def roles_of(headings: list[str], numeric: list[bool]) -> list[str | None]:
    """Each column's role, or None for a feature or for other text.

    Amid the words of a vocabulary, or beside x, a numeric column's heading is a feature's.
    """
    roles, names = [role_of(heading) for heading in headings], [plain(h) for h in headings]
    features = [c for c, role in enumerate(roles) if numeric[c] and not role and headings[c]]
    for column in (c for c, role in enumerate(roles) if role and numeric[c]):
        amid = bool(features) and features[0] < column < features[-1]
        if (
            roles[column] == "split"
            or (names[column] == "y" and "x" in names)
            or (amid and not (names[column] in ("label", "labels", "id") and len(names) < 100))
        ):
            roles[column] = None
    return roles


def spooled(
    blocks: Iterable[np.ndarray], width: int, reading: ReadOptions, dtype: Any = np.float64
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
    texts = sorted(
        texts, key=lambda text: (plain(text[0]) in POSITION_NAMES, plain(text[0]) != "id")
    )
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
            name = role if role and first else heading or "row names"
            variables.append(
                Variable(file, name, np.array(cells, object), heading=heading, **shared)
            )
    if len(variables) == 1 and variables[0].heading and variables[0].name not in roles:
        variables = [replace(variables[0], name="")]  # so it goes by its file's name
    if not variables or not max(variable.shape[0] for variable in variables):
        raise InputError(f"{file} has no rows of data.")
    return variables
