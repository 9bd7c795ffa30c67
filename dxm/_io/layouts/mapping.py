"""``--map TARGET=FILE[:VARIABLE]``: the user says what is what."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from dxm._data.splitting import SPLITS
from dxm._errors import InputError
from dxm._io.label_values import strings
from dxm._io.layouts.conventions import NOT_FEATURES, Target
from dxm._io.variable import Variable
from dxm._store.dataset_writer import check_modality

Opener = Callable[[Path], list[Variable]]


def parse_target(text: str) -> Target:
    split, slash, role = text.rpartition("/")
    if slash and split not in SPLITS:
        raise InputError(f"{text!r} names no split. There are: {', '.join(SPLITS)}.")
    if role not in ("labels", "ids"):
        check_modality(role)
    return split or None, role


def split_address(address: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The variable follows the last colon after the last slash."""
    text = os.fspath(address)
    file, colon, name = text.rpartition(":")
    if not colon or Path(text).exists() or ("/" in name and not Path(file).exists()):
        return Path(text).expanduser(), None
    return Path(file).expanduser(), name


def pick(address: str | os.PathLike[str], role: str, open_file: Opener) -> Variable:
    """The variable at an address; without a name, the file's only one that suits ``role``."""
    path, name = split_address(address)
    variables = open_file(path)
    if name is not None:
        chosen = [v for v in variables if v.name == name or name == v.heading]
    elif role in NOT_FEATURES:
        chosen = [v for v in variables if v.name == role] or variables
        bare = [v for v in chosen if v.tabular and not v.is_oriented]
        if [v.name for v in bare] == ["", "column2"] and bare[0].shape[1] == 1:  # a number, a name
            chosen = [replace(bare[1], ids=strings(bare[0]))]
    else:
        chosen = [v for v in variables if not v.name] or variables
    if len(chosen) > 1 and name is None:
        chosen = [v for v in chosen if v.name not in NOT_FEATURES] or chosen
    if len(chosen) != 1:
        names = ", ".join(v.name for v in variables if v.name) or "none with a name"
        problem = "holds no single array" if name is None else f"has no variable {name!r}"
        raise InputError(f"{path} {problem}. Write {path}:VARIABLE with one of: {names}.")
    return chosen[0]
