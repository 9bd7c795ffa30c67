"""Choosing the reader for a file."""

from collections.abc import Callable
from pathlib import Path

from dxm._errors import InputError
from dxm._readers.matlab import read_matlab
from dxm._readers.numpy_files import read_npy, read_npz
from dxm._readers.variable import Reading, Variable, explained

Reader = Callable[[Path, str, Reading], list[Variable]]

FORMATS: dict[str, tuple[str, Reader]] = {
    ".mat": ("a MATLAB file", read_matlab),
    ".npy": ("a NumPy array", read_npy),
    ".npz": ("a NumPy archive", read_npz),
}


def is_readable(path: Path) -> bool:
    return path.suffix.lower() in FORMATS and not path.name.startswith((".", "~$"))


def require(path: Path) -> None:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")


def read_file(path: Path, reading: Reading, file: str | None = None) -> list[Variable]:
    """The variables of a file, which messages call ``file``."""
    file = file or str(path)
    require(path)
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{file} is not of a kind that dxm reads: {', '.join(FORMATS)}.")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{file} is empty.")
    form, reader = FORMATS[path.suffix.lower()]
    with explained(file, form):
        return reader(path, file, reading)
