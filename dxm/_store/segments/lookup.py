"""Telling which segments may hold a row, without reading their texts."""

import re
import zlib
from collections.abc import Iterable

import numpy as np

from dxm._data.splitting import SPLITS
from dxm._store.arrays import LazyRows, write_rows
from dxm._store.manifests import Segment
from dxm._store.row_table import FILE, READ_FROM, SOURCE, SOURCE_ID
from dxm._store.store import Folder

#: What ``index`` puts before an id or a group's name that is taken.
PREFIX = rf"({'|'.join(SPLITS)})\d+/"
ONE_PREFIX = re.compile(f"^{PREFIX}")
ANY_PREFIXES = re.compile(f"^({PREFIX})+")
HASHES_IN_A_CHUNK = 1 << 20


def as_in_source(name: str) -> str:
    return ONE_PREFIX.sub("", name)


def hashes(texts: Iterable[str]) -> np.ndarray:
    """Distinct and sorted. A name has the same hash with a prefix as without."""
    return np.unique(_hash_of_each(texts))


def _hash_of_each(texts: Iterable[str]) -> np.ndarray:
    found = (zlib.crc32(ANY_PREFIXES.sub("", text).encode()) for text in texts)
    return np.fromiter(found, np.uint32)


def may_be_among(segments: Iterable[Segment], ids: Iterable[str]) -> np.ndarray:
    """For each id, False only if none of the segments has it."""
    held = [one.lookup.read() if one.lookup else hashes(one.ids.read()) for one in segments]
    return np.isin(_hash_of_each(ids), np.concatenate([hashes([]), *held]))


def write_lookup(folder: Folder, name: str, texts: Iterable[str]) -> LazyRows:
    path = f"{folder.path}/{name}.lookup"
    return write_rows(folder.files, path, iter([hashes(texts)]), HASHES_IN_A_CHUNK)


def known_by(segment: Segment) -> list[str]:
    """Its rows' ids, groups, digests, sources and origins."""
    endings = (".digest", ".hash", SOURCE, SOURCE_ID, READ_FROM, FILE)
    columns = [rows for name, rows in segment.columns.items() if name.endswith(endings)]
    arrays = filter(None, [segment.ids, segment.groups, segment.origins, *columns])
    texts = {text for array in arrays for text in array.read()}
    return [*texts, segment.origin or ""]


def may_hold(segment: Segment, wanted: np.ndarray) -> bool:
    """False only if it is known by none of the texts that have these ``hashes``."""
    if segment.lookup is None:
        return True
    held = segment.lookup.read()
    places = np.searchsorted(held, wanted).clip(max=len(held) - 1)
    return bool((held[places] == wanted).any())
