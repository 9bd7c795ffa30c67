"""``FILE[:VARIABLE]``: how a user points at a variable."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from dxm._errors import InputError
from dxm._io.label_values import texts_of
from dxm._io.plan import NOT_FEATURES, is_modality
from dxm._io.variable import Variable

Opener = Callable[[Path], list[Variable]]


def split_address(
    address: str | os.PathLike[str], exists: Callable[[Path], bool] = Path.exists
) -> tuple[Path, str | None]:
    """The variable follows the last colon after the last slash. A drive's colon isn't one."""
    text = os.fspath(address)
    file, colon, name = text.rpartition(":")
    is_in_path = {"/", os.sep} & set(name) and not exists(Path(file))
    if not colon or is_in_path or Path(text).drive == file + colon or exists(Path(text)):
        return Path(text).expanduser(), None
    return Path(file).expanduser(), name


def pick(
    address: str | os.PathLike[str],
    role: str,
    open_file: Opener,
    exists: Callable[[Path], bool] = Path.exists,
) -> Variable:
    """The variable at an address; without a name, the file's only one that suits ``role``."""
    path, name = split_address(address, exists)
    variables = open_file(path)
    if name is None:
        chosen = _suitable(variables, role)
    else:
        chosen = [v for v in variables if name in (v.name, v.heading)]
    if len(chosen) != 1:
        names = ", ".join(v.name for v in variables if v.name) or "none with a name"
        problem = "holds no single array" if name is None else f"has no variable {name!r}"
        raise InputError(f"{path} {problem}. Write {path}:VARIABLE with one of: {names}.")
    return chosen[0]


def _suitable(variables: list[Variable], role: str) -> list[Variable]:
    wanted = "" if is_modality(role) else role
    chosen = [v for v in variables if v.name == wanted] or variables
    bare = [v for v in chosen if v.tabular and not v.is_oriented]
    if wanted and [v.name for v in bare] == ["", "column2"] and bare[0].shape[1] == 1:
        numbers, names = bare
        return [replace(names, ids=texts_of(numbers))]
    return [v for v in chosen if v.name not in NOT_FEATURES] or chosen
