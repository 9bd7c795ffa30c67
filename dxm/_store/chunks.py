"""A chunk's bytes, as Zarr v3 lays them out.

Zarr's own arrays would read a missing chunk as zeros, and spend a millisecond on each call.
"""

from typing import Any

import numpy as np
from numcodecs import CRC32C, VLenUTF8, Zstd

COMPRESSION = Zstd(level=1, checksum=False)
CHECKSUM = CRC32C(location="end")


def codecs(dtype: np.dtype[Any], compressed: bool) -> list[dict[str, Any]]:
    """What ``encode`` does, for an array's metadata."""
    serialiser: dict[str, Any] = {"name": "bytes", "configuration": {"endian": "little"}}
    if dtype == np.object_:
        serialiser = {"name": "vlen-utf8", "configuration": {}}
    zstd = {"level": COMPRESSION.level, "checksum": COMPRESSION.checksum}
    compression = [{"name": "zstd", "configuration": zstd}] if compressed else []
    return [serialiser, *compression, {"name": "crc32c"}]


def encode(
    rows: np.ndarray, shape: tuple[int, ...], dtype: np.dtype[Any], compressed: bool
) -> bytes:
    """An array's last rows are padded to the chunk's ``shape``."""
    if dtype == np.object_:
        texts = np.zeros(shape, np.dtypes.StringDType())
        texts[: len(rows)] = rows
        serialised = VLenUTF8().encode(texts.astype(object).ravel())
    else:
        serialised = np.zeros(shape, dtype.newbyteorder("<"))
        serialised[: len(rows)] = rows
    return bytes(CHECKSUM.encode(COMPRESSION.encode(serialised) if compressed else serialised))


def decode(
    coded: bytes, shape: tuple[int, ...], dtype: np.dtype[Any], compressed: bool
) -> np.ndarray:
    """Raises ValueError or RuntimeError if the bytes are not such a chunk."""
    checked = CHECKSUM.decode(coded)
    serialised = COMPRESSION.decode(checked) if compressed else checked
    if dtype == np.object_:
        return VLenUTF8().decode(serialised).reshape(shape)
    return np.frombuffer(serialised, dtype.newbyteorder("<")).reshape(shape)
