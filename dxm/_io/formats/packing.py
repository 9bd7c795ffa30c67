"""Arrays that are packed by the CF conventions, as xarray and netCDF write HDF5 and Zarr."""

import base64
import struct
from typing import Any

import numpy as np

from dxm._errors import InputError


class Unpacked:
    """Sliced like the stored array. A value is ``stored * scale + offset``, and a fill is NaN."""

    def __init__(self, stored: Any, place: str) -> None:
        self.stored = stored
        self.shape = tuple(stored.shape)
        self.chunks = stored.chunks
        self.scale = _one_number(stored, "scale_factor", 1, place)
        self.offset = _one_number(stored, "add_offset", 0, place)
        self.is_scaled = (self.scale, self.offset) != (1, 0)
        self.dtype = np.result_type(stored.dtype, np.float64 if self.is_scaled else np.float32)
        self.is_unsigned = stored.attrs.get("_Unsigned") in ("true", b"true")
        self.fills = _fills(stored)
        if len(self.fills) and len(self.shape) == 1:  # so that ids without gaps stay whole numbers
            self.fills = self.fills[np.isin(self.fills, stored[...])]

    def __getitem__(self, key: Any) -> np.ndarray:
        stored = np.asarray(self.stored[key])
        is_fill = np.isin(stored, self.fills)
        if self.is_unsigned:
            stored = stored.view(stored.dtype.str.replace("i", "u"))
        return np.where(is_fill, np.nan, stored.astype(self.dtype) * self.scale + self.offset)


def unpacked(node: Any, place: str) -> Any:
    """The values that an HDF5 or Zarr array stands for. Most arrays are their own."""
    if node.dtype.kind not in "iuf":
        return node
    values = Unpacked(node, place)
    return values if values.is_scaled or len(values.fills) or values.is_unsigned else node


def _one_number(node: Any, name: str, default: float, place: str) -> float:
    given = np.ravel(node.attrs.get(name, default))
    if given.size != 1 or given.dtype.kind not in "iuf":
        raise InputError(f"The {name} of {place} is not one number. Save the values unpacked.")
    return float(given[0])


def _fills(node: Any) -> np.ndarray:
    """The stored values that mark a gap, other than NaN."""
    given = [node.attrs.get(name) for name in ("_FillValue", "missing_value")]
    # In Zarr 2, xarray keeps the mark as the array's own fill value.
    if "_ARRAY_DIMENSIONS" in node.attrs and hasattr(node, "metadata"):
        given.append(node.metadata.fill_value if node.metadata.zarr_format == 2 else None)
    numbers = [_number(one) for marks in given if marks is not None for one in np.ravel(marks)]
    numbers = [number for number in numbers if not np.isnan(number)]
    return np.array(numbers, node.dtype if node.dtype.kind == "f" else None)


def _number(mark: Any) -> Any:
    """In Zarr 3, xarray writes a float as its bytes in Base64."""
    if not isinstance(mark, str | bytes):
        return mark
    if isinstance(mark, str) and mark.endswith("="):
        return struct.unpack("<d", base64.b64decode(mark))[0]
    return float(mark)
