"""Safetensors. Tensors stay on disk until read."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from dxm._errors import InputError
from dxm._io.variable import ReadOptions, Variable, unusable

NUMPY_TYPES = {
    "BOOL": "?",
    **{f"F{8 * size}": f"f{size}" for size in (2, 4, 8)},
    **{f"I{8 * size}": f"i{size}" for size in (1, 2, 4, 8)},
    **{f"U{8 * size}": f"u{size}" for size in (1, 2, 4, 8)},
}


class _Tensor:
    """Read in ranges, with the file open only meanwhile."""

    def __init__(self, path: Path, name: str, shape: list[int], kind: str) -> None:
        self.shape = tuple(shape)
        self.dtype = np.dtype(NUMPY_TYPES.get(kind, "f4"))
        self._path = path
        self._name = name
        self._needs_torch = kind not in NUMPY_TYPES

    def __getitem__(self, key: Any) -> np.ndarray:
        from safetensors import safe_open

        with safe_open(self._path, "pt" if self._needs_torch else "numpy") as tensors:
            if key is Ellipsis:
                values = tensors.get_tensor(self._name)
            else:
                values = tensors.get_slice(self._name)[key]
            return np.array(values.float().numpy() if self._needs_torch else values)


def read_safetensors(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    try:
        from safetensors import safe_open
    except ImportError:
        raise InputError(
            f'Reading {file} needs an extra. In the folder of dxm, run: pip install ".[formats]"'
        ) from None
    variables = []
    with safe_open(path, "numpy") as tensors:
        for name in tensors.keys():  # noqa: SIM118
            header = tensors.get_slice(name)
            kind = header.get_dtype()
            if kind in NUMPY_TYPES or (kind.startswith(("BF", "F8")) and find_spec("torch")):
                values = _Tensor(path, name, header.get_shape(), kind)
                variables.append(Variable(file, name, values))
            else:
                reason = f"is {kind}, which NumPy lacks. Save it as float32, or pip install torch"
                variables.append(unusable(file, name, reason))
    return variables
