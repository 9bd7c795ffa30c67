"""From a SOURCE and ``--map`` entries to paired rows by split."""

import os
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Mapping
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Any

from dxm._errors import InputError
from dxm._io.collection import Rows
from dxm._io.formats.by_suffix import FORMATS, is_readable, read_file, require
from dxm._io.layouts import nuswide, wikipedia
from dxm._io.layouts.conventions import NOT_FEATURES, Target, recognise
from dxm._io.layouts.mapping import parse_target, pick
from dxm._io.layouts.pairing import pair_up
from dxm._io.variable import ReadOptions, Variable, explained

ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
RELEASES = {wikipedia.MARKER: wikipedia.read_wikipedia, nuswide.MARKER: nuswide.read_nuswide}


def read_source(
    source: Path | None,
    mapping: Mapping[str, str | os.PathLike[str]],
    samples: str | None,
    reading: ReadOptions,
) -> tuple[dict[str | None, Rows], list[str]]:
    """The rows of each split (None if there are no splits), and what was left out."""
    seen: list[Variable] = []
    skipped: list[str] = []

    names: dict[Path, str] = {}  # an unpacked file goes by its place in the archive

    @cache
    def open_file(path: Path) -> list[Variable]:
        seen.extend(variables := read_file(path, reading, names.get(path)))
        return variables

    if source is not None:
        require(source)
        folder = _unpacked(source, reading) if source.name.lower().endswith(ARCHIVES) else source
        if folder.is_dir() and not is_readable(folder):
            for marker, read_release in RELEASES.items():
                if not mapping and any(folder.rglob(marker)):
                    return read_release(finder(folder, source), reading), []
            for path in _files_in(folder):
                shown = str(source / path.relative_to(folder))
                if is_readable(path) and not path.stem.lower().startswith(("readme", "licen")):
                    names[path] = shown
                    open_file(path)
                else:
                    skipped.append(shown)
        else:
            open_file(source)
    offered = list(seen)
    mapped = {
        (t := parse_target(key)): pick(address, t[1], open_file) for key, address in mapping.items()
    }
    spare = [v for v in offered if all(v is not chosen for chosen in mapped.values())]
    taken = recognise(spare, settled=set(mapped)) | mapped
    taken = _columns_beside(taken, seen) | taken
    used = {id(variable.values) for variable in taken.values()}
    left_out = [str(variable) for variable in seen if id(variable.values) not in used]
    return _by_split(taken, samples, source, left_out), left_out + skipped


def _columns_beside(taken: dict[Target, Variable], seen: list[Variable]) -> dict[Target, Variable]:
    """A table that was taken brings its label and split columns along."""
    return {
        (split, other.name): other
        for (split, _), variable in reversed(taken.items())
        for other in seen
        if other.tabular and other.file == variable.file
        if other.name == "labels" or (other.name == "split" and split is None)
    }


def _by_split(
    taken: dict[Target, Variable], samples: str | None, source: Path | None, left_out: list[str]
) -> dict[str | None, Rows]:
    splits = list(dict.fromkeys(split for split, _ in taken))
    for split in splits or [None]:
        if all(role in NOT_FEATURES for s, role in taken if s == split):
            found = (
                f"It holds: {', '.join(left_out)}"
                if left_out
                else f"dxm reads {', '.join(FORMATS)}"
            )
            raise InputError(
                "No features were "
                f"recognised{f' in {source}' * bool(source)}{f' for {split}' * bool(split)}. "
                f"{found}. Say what is what with --map, as in --map image=FILE:VARIABLE."
            )
    if None in splits and len(splits) > 1:
        role = next(role for split, role in taken if split is None)
        raise InputError(f"Some targets name a split, and {role} doesn't. Write train/{role}=….")
    for ((_, role), one), ((_, other_role), other) in combinations(taken.items(), 2):
        ours, theirs = one.columns or [], other.columns or []
        if role == other_role != "labels" and ours != theirs and sorted(ours) == sorted(theirs):
            raise InputError(f"{one} and {other} have their columns in different orders. Use one.")
    return {s: pair_up({r: v for (t, r), v in taken.items() if t == s}, samples) for s in splits}


def _files_in(folder: Path) -> list[Path]:
    """What a folder holds, below any folders that only wrap it."""
    entries = sorted(p for p in folder.iterdir() if not p.name.startswith((".", "__MACOSX")))
    if len(entries) == 1 and entries[0].is_dir() and not is_readable(entries[0]):
        return _files_in(entries[0])
    return entries


def finder(folder: Path, source: Path) -> Callable[[str], Path]:
    """Copies of a release nest their folders differently, so files are found by name."""
    paths = {path.name: path for path in sorted(folder.rglob("*"), key=lambda p: -len(p.parts))}

    def find(name: str) -> Path:
        if name not in paths:
            raise InputError(
                f"{source} has no {name}, which is part of the release. Unpack it all."
            )
        return paths[name]

    return find


def _unpacked(archive: Path, reading: ReadOptions) -> Path:
    folder = reading.spool()

    def check_room(size: int) -> None:
        if size > shutil.disk_usage(folder).free:
            raise InputError(f"{archive} unpacks to {size:,} bytes, more than {folder} has free.")

    with explained(archive, "an archive"):
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                check_room(sum(member.file_size for member in zipped.infolist()))
                zipped.extractall(folder)
        else:
            with tarfile.open(archive) as tarred:
                check_room(sum(member.size for member in tarred))
                # Before Python 3.11.4, tarfile has no filter that keeps members inside the folder.
                for member in filter(tarfile.TarInfo.isfile, tarred):
                    path = folder.joinpath(*(p for p in member.name.split("/") if p != ".."))
                    path.parent.mkdir(parents=True, exist_ok=True)
                    content: Any = tarred.extractfile(member)
                    with path.open("wb") as out:
                        shutil.copyfileobj(content, out)
    return folder
