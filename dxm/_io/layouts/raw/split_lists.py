"""Text files that list the images of one split, such as ``Flickr_8k.trainImages.txt``."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from dxm._errors import InputError
from dxm._io.formats.lines import numbered_lines
from dxm._io.layouts.raw.source import SourceFiles, is_image
from dxm._io.split_names import split_in_name

SUFFIXES = (".txt", ".lst", ".list")


@dataclass(frozen=True)
class SplitLists:
    files: list[Path]
    #: Each row's split, or None where no list has it.
    splits: list[str | None]


def read_split_lists(files: list[Path], names: list[str], source: SourceFiles) -> SplitLists | None:
    """From those of the files whose lines are mostly among the images' names."""
    by_key = defaultdict(set)
    for name in names:
        parts = _key(name).split("/")
        for start in range(len(parts)):
            by_key["/".join(parts[start:])].add(name)
    lists = []
    found: dict[str, str] = {}
    candidates = [p for p in files if p.suffix.lower() in SUFFIXES and split_in_name(p.stem)]
    # trainval.txt repeats train.txt and val.txt, which say more.
    for path in sorted(candidates, key=lambda path: ("trainval" in path.stem.lower(), path)):
        keys = [_key(line.strip()) for _, line in numbered_lines(path, source.request.reading)]
        if 2 * sum(key in by_key for key in keys) <= len(keys):
            continue
        lists.append(path)
        split = split_in_name(path.stem) or ""
        for name in (name for key in keys for name in by_key.get(key, ())):
            earlier = found.setdefault(name, split)
            is_repeat = earlier == "val" and "trainval" in path.stem.lower()
            if earlier != split and not is_repeat and not source.request.resplit:
                raise InputError(
                    f"{source.shown(path)} puts {name} in {split}, but another list has it in "
                    f"{earlier}. Mend the lists, or ignore them with --resplit."
                )
    if not lists:
        return None
    rest = None if "train" in found.values() else "train"
    return SplitLists(lists, [found.get(name, rest) for name in names])


def _key(name: str) -> str:
    path = PurePosixPath(name.replace("\\", "/"))
    return str(path.with_suffix("") if is_image(path.name) else path)
