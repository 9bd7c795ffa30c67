"""What torch.save wrote: tensors, numbers and strings, in dictionaries and lists."""

import pickle
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from dxm._errors import InputError
from dxm._io.formats.limits import (
    HARMLESS_ROWS,
    MOST_LEVELS,
    MOST_VISITS,
    beyond_limits,
    exceeds_expansion_ratio,
    hollow,
    require_memory,
)
from dxm._io.lazy_arrays import LazyArray
from dxm._io.variable import ReadOptions, Variable, unusable

FIRST_SAFE_VERSION = "2.6"  # before it, a file could run code in spite of weights_only
TOO_LARGE = "Save it as safetensors, or as several numbered files"


class _Tensor(LazyArray):
    """Converted a block at a time, since NumPy lacks bfloat16."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor.detach()
        self.shape = tuple(tensor.shape)
        self.dtype = _as_numpy(tensor.new_empty(0)).dtype

    def __getitem__(self, key: Any) -> np.ndarray:
        return _as_numpy(self._tensor[key])


def _as_numpy(tensor: Any) -> np.ndarray:
    is_short = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if is_short else tensor).detach().numpy()


def read_torch(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    torch = _import_torch(file)
    try:
        with torch.sparse.check_sparse_tensor_invariants():
            contents = torch.load(path, "cpu", weights_only=True, mmap=_can_be_mapped(path, file))
    except pickle.UnpicklingError:
        raise InputError(
            f"{file} is damaged, or holds pickled objects other than tensors, which dxm never "
            "loads. Save tensors only: torch.from_numpy makes one of a NumPy array."
        ) from None
    return list(_unpack(contents, file, "", MOST_LEVELS, Counter()))


def _import_torch(file: str) -> Any:
    message = f'Reading {file} needs PyTorch: pip install "torch>={FIRST_SAFE_VERSION}".'
    try:
        import torch
    except ImportError:
        raise InputError(message) from None
    if torch.__version__ < FIRST_SAFE_VERSION:  # PyTorch compares these as versions
        raise InputError(message)
    return torch


def _can_be_mapped(path: Path, file: str) -> bool:
    """A file that can't must fit in memory."""
    size = path.stat().st_size
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
        if all(member.compress_type == zipfile.ZIP_STORED for member in members):
            return True
        size = sum(member.file_size for member in members)
    require_memory(size, file, TOO_LARGE)
    return False


def _unpack(
    value: Any, file: str, name: str, depth: int, visits: Counter[int]
) -> Iterator[Variable]:
    import torch

    if isinstance(value, torch.Tensor):
        yield _from_tensor(value, file, name)
    elif isinstance(value, dict) and depth and visits[id(value)] < MOST_VISITS:
        visits[id(value)] += 1
        for key, member in value.items():
            inner = f"{name}/{key}" if name else str(key)
            yield from _unpack(member, file, inner, depth - 1, visits)
    elif isinstance(value, tuple) and not name:
        yield from _unpack(dict(enumerate(value)), file, name, depth, visits)
    elif isinstance(value, list | tuple):
        yield _from_list(value, file, name)
    elif isinstance(value, str | int | float):
        yield Variable(file, name, np.array(value))
    else:
        yield unusable(file, name, f"is a {type(value).__name__}. Save it as a tensor")


def _from_tensor(tensor: Any, file: str, name: str) -> Variable:
    import torch

    if tensor.layout != torch.strided:
        return Variable(file, name, _sparse_matrix(tensor))
    n_held = _n_stored(tensor)
    if exceeds_expansion_ratio(tensor.numel(), n_held, HARMLESS_ROWS):
        return unusable(file, name, beyond_limits(tensor.shape) or hollow(tensor.shape, n_held))
    return Variable(file, name, _Tensor(tensor))


def _n_stored(*tensors: Any) -> int:
    """An expanded tensor shows each of these values many times."""
    storages = (tensor.untyped_storage() for tensor in tensors)
    sizes = {storage.data_ptr(): storage.nbytes() for storage in storages}
    return int(sum(sizes.values()) // tensors[0].element_size())


def _sparse_matrix(tensor: Any) -> sparse.coo_array:
    cells = tensor.to_sparse_coo().coalesce()
    places = tuple(cells.indices().numpy())
    return sparse.coo_array((_as_numpy(cells.values()), places), tuple(tensor.shape))


def _from_list(items: Any, file: str, name: str) -> Variable:
    """A list has an entry for each row. Matrices in it could be batches as well as views."""
    import torch

    if all(isinstance(item, str | int | float) for item in items):
        return Variable(file, name, np.array(items))
    if all(isinstance(item, torch.Tensor) and item.shape == items[0].shape for item in items):
        first = items[0]
        if first.ndim < 2 or (first.ndim == 2 and len(first) == 1):
            require_memory(len(items) * first.nbytes, file, TOO_LARGE)
            n_held = _n_stored(*items)
            if exceeds_expansion_ratio(len(items) * first.nbytes, n_held * first.element_size()):
                return unusable(file, name, hollow((len(items), first.numel()), n_held))
            return Variable(file, name, _Tensor(torch.stack(items).reshape(len(items), -1)))
    return unusable(file, name, "is a list. Make one tensor of it, as with torch.cat")
