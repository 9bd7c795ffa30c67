"""WebDataset's tar shards, and the output of img2dataset.

In a shard, files of one name and several suffixes are one sample.
"""

import posixpath
import tarfile
from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import Any

from dxm._data.image_addresses import ImageAddress, InTar
from dxm._errors import InputError
from dxm._io.formats.archives import tar_files
from dxm._io.formats.arrow_tables import open_parquet
from dxm._io.layouts.raw import image_folders, sidecars
from dxm._io.layouts.raw.plan import ItemPlan, SourceFiles, is_image
from dxm._io.layouts.raw.walking import HIDDEN, SYSTEM_FOLDER
from dxm._io.variable import explained

LOOKED_AT = 64
LOG_COLUMNS = {"key", "status", "error_message"}
SUCCESS = "success"


def shards_plan(source: SourceFiles) -> ItemPlan | None:
    files = [path for path in source.files if is_shard(path)]
    if not files:
        return None
    found = ItemPlan([], set(files))
    records = []
    addresses: list[ImageAddress] = []
    splits = []
    for path in files:
        with explained(source.shown(path), "a tar shard"):
            samples = _samples(path, source, found)
        # Each shard may count its samples from 0.
        prefix = f"{path.relative_to(source.root).as_posix()}/" if source.is_folder else ""
        for address, record in samples:
            records.append({sidecars.IMAGE: prefix + address.name, **record})
            addresses.append(address)
        splits += [source.split_of(path)] * len(samples)
    listing = sidecars.listing_of(str(source.path), records, [""] * len(records))
    listing.addresses[sidecars.IMAGE] = addresses
    listing.splits = splits
    found.listings.append(listing)
    if found.dropped:
        found.notes.append(f"Dropped {found.dropped} of the shards' samples, which have no image.")
    return found


def is_shard(path: Path) -> bool:
    """Any other tar is an archive of a folder, to be unpacked."""
    if path.suffix.lower() != ".tar":
        return False
    with explained(path, "a tar file"):
        try:
            with tarfile.open(path, "r:") as shard:
                files = (posixpath.normpath(one.name) for one in shard if not one.isdir())
                names = list(islice(filter(_is_content, files), LOOKED_AT))
        except tarfile.ReadError:
            tarfile.open(path).close()  # one that is compressed can't be read at an offset
            return False
    images = {_key(name) for name in names if is_image(name)}
    others = {_key(name) for name in names if not is_image(name)}
    is_flat = not others and not any("/" in name for name in names)
    return bool(images) and (is_flat or 2 * len(images & others) > len(others) > 0)


def _is_content(name: str) -> bool:
    return not any(
        one.startswith(HIDDEN) or SYSTEM_FOLDER.fullmatch(one) for one in name.split("/")
    )


def _key(name: str) -> str:
    return name.rpartition(".")[0]


def _samples(
    path: Path, source: SourceFiles, found: ItemPlan
) -> list[tuple[InTar, dict[str, Any]]]:
    """One pass, which skips over the images' bytes."""
    origin = source.shown(path)
    images: dict[str, InTar] = {}
    beside: dict[str, dict[str, bytes]] = defaultdict(dict)
    with tarfile.open(path, "r:") as shard:
        for name, member in tar_files(shard, origin):
            if not _is_content(name):
                continue
            key, _, suffix = name.rpartition(".")
            suffix = suffix.lower()
            if (key in images and is_image(name)) or suffix in beside.get(key, ()):
                raise InputError(f"{origin} has two samples called {key}. Give each its own name.")
            if is_image(name):
                images[key] = InTar(str(path.absolute()), name, member.offset_data, member.size)
            elif suffix in sidecars.SUFFIXES and (content := shard.extractfile(member)):
                beside[key][suffix] = content.read()
            elif (kind := f"{origin}:*.{suffix}") not in found.left_out:
                found.left_out.append(kind)
        # tarfile takes a cut between two members for the end.
        if path.stat().st_size < shard.offset + tarfile.BLOCKSIZE:
            raise InputError(f"{origin} is cut short. Fetch or write it again.")
    found.dropped += len(beside.keys() - images.keys())
    encoding = source.request.reading.encoding
    return [
        (address, sidecars.record_of(beside[key], f"{origin}: {key}", encoding))
        for key, address in images.items()
    ]


def img2dataset_plan(source: SourceFiles) -> ItemPlan | None:
    """A table beside each of its folders or shards lists the downloads, failed ones too."""
    logs = [path for path in source.files if _is_log(path, source)]
    if not logs:
        return None
    found = shards_plan(source) or image_folders.plan(source, by_class=False)
    if found is None:
        return None
    statuses = []
    for path in logs:
        log = open_parquet(path, source.shown(path))
        statuses += log.read(["status"])["status"].to_pylist()
        found.used |= {path, path.with_name(f"{path.stem}_stats.json")}
    successes = statuses.count(SUCCESS)
    found.failed_downloads = len(statuses) - successes
    if successes != (n_images := len(found.listings[0])):
        found.notes.append(f"The tables list {successes} downloads, but {n_images} are there.")
    return found


def _is_log(path: Path, source: SourceFiles) -> bool:
    if path.suffix != ".parquet" or not source.is_folder:
        return False
    if not path.with_suffix("").is_dir() and not path.with_suffix(".tar").is_file():
        return False
    with explained(source.shown(path), "a table"):
        log = open_parquet(path, source.shown(path))
    return set(log.schema.names) >= LOG_COLUMNS
