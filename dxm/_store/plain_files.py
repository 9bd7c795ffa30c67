"""Outputs that spare the command's inputs, and single files that appear whole or not at all."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from dxm._errors import InputError
from dxm._store import disk
from dxm._store.clouds import cloud_of
from dxm._store.files import Files, Location


def refuse_overlap(output: Location, inputs: Iterable[Location | None]) -> None:
    """Refuse an output that is one of ``inputs``, or lies inside one, under whatever name."""
    target = Files.at(output)
    for location in (one for one in inputs if one is not None):
        source = Files.at(location)
        below = path_below(target, source)
        if below == PurePosixPath():
            alias = "" if source == target else f" (as {source})"
            raise InputError(f"{target} is an input of this command{alias}. Choose another output.")
        if below is not None:
            raise InputError(
                f"{target} lies inside {source.url}, which is an input of this command. Choose an "
                f"output outside it, such as {_beside(source, below.name)}."
            )


def is_same(first: Location, second: Location) -> bool:
    return path_below(Files.at(first), Files.at(second)) == PurePosixPath()


def path_below(inner: Files, outer: Files) -> PurePosixPath | None:
    """The way from ``outer`` down to ``inner``. It is empty if they are one, and None if apart."""
    if inner.is_local != outer.is_local:
        return None
    if not inner.is_local:
        low, high = _bucket_path(inner), _bucket_path(outer)
        return low.relative_to(high) if low.is_relative_to(high) else None
    real = Path(os.path.realpath(inner.url))
    for place in (real, *real.parents):
        with suppress(OSError):
            if place.samefile(outer.url):  # which also knows hard links and a second mount
                return PurePosixPath(real.relative_to(place).as_posix())
    return None


def _bucket_path(files: Files) -> PurePosixPath:
    """The same under each of a cloud's schemes, such as az:// and abfs://."""
    scheme, _, path = files.url.partition("://")
    host, _, _ = path.partition("/")
    return PurePosixPath(cloud_of(f"{scheme}://{host}").variables, path)


def _beside(folder: Files, name: str) -> str:
    if folder.is_local:
        return str(Path(os.path.realpath(folder.url)).parent / name)
    return f"{folder.url.rpartition('/')[0]}/{name}"


@contextmanager
def whole_file(path: Location) -> Iterator[Path]:
    """Yield a temporary path with the same suffix. If the block succeeds, that becomes ``path``.

    ``path`` may be a URL. A link is followed, and a file that is replaced keeps its permissions.
    """
    place = Files.at(path)
    if not place.is_local:
        parent, _, name = place.url.rpartition("/")
        with tempfile.TemporaryDirectory(prefix="dxm-") as private:
            with Files(private).explaining("write", name):
                yield Path(private, name)
            Files(parent).write(name, Path(private, name).read_bytes())
        return
    target = Path(os.path.realpath(place.url))
    folder = Files.at(target.parent)
    if target.is_dir():
        raise InputError(f"{place} is a folder. Name a file.")
    folder.make_folder()
    partial = target.with_name(f".dxm-partial-{secrets.token_hex(6)}{Path(place.url).suffix}")
    with folder.explaining("write", target.name):
        with disk.replacing(target, partial):
            yield partial
            with suppress(OSError):  # there may be no old file, and some disks keep no permissions
                shutil.copymode(target, partial)
        disk.flush(target.parent)
