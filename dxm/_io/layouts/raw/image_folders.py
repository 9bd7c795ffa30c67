"""Images that no table lists. Folders may name splits and classes, and .txt files hold captions."""

from pathlib import Path

from dxm._io.layouts.raw import sidecars
from dxm._io.layouts.raw.plan import ItemPlan
from dxm._io.layouts.raw.source import SourceFiles, is_image, split_of_folder
from dxm._io.variable import explained

#: Folders that hold the captions of the images in a folder beside them.
CAPTION_FOLDERS = ("captions", "texts", "text", "txt")
#: Names that cameras and people give to folders that are no classes.
NO_CLASSES = {"images", "image", "imgs", "img", "photos", "pictures", "dcim", "data"}


def plan(source: SourceFiles, by_class: bool = True) -> ItemPlan | None:
    images = [path for path in source.files if is_image(path.name)]
    if not images or not source.is_folder:
        return None
    found = ItemPlan([], set(images))
    names = [path.relative_to(source.root) for path in images]
    splits, folders = _splits_and_folders([name.parts[:-1] for name in names])
    present = set(source.files)
    top = source.path.resolve().name
    records = []
    for path, name, folder in zip(images, names, folders, strict=True):
        files = _files_beside(path, source.root, present)
        found.used.update(files.values())
        with explained(source.shown(path), "an image with its texts"):
            contents = {suffix: file.read_bytes() for suffix, file in files.items()}
        place = source.shown(path.with_suffix(""))
        record = sidecars.record_of(contents, place, source.request.reading.encoding)
        record[sidecars.IMAGE] = _printable(f"{top}/{name.as_posix()}")
        if any(folders):
            record[sidecars.FOLDER] = _printable(folder)
        records.append(record)
    listing = sidecars.listing_of(str(source.path), records, [""] * len(records))
    listing.addresses[sidecars.IMAGE] = [str(path.resolve()) for path in images]
    listing.splits = splits
    has_labels = {"class", "label", "labels", "category"} & set(listing.table.column_names)
    if by_class and not has_labels and len(set(folders) - {""}) > 1:
        listing.roles["label"] = [sidecars.FOLDER]
        found.labelled_by_folder = "label" not in source.request.columns
    found.listings.append(listing)
    return found


def _printable(name: str) -> str:
    return name.encode(errors="replace").decode()


def _files_beside(image: Path, root: Path, present: set[Path]) -> dict[str, Path]:
    """By suffix: a.txt, a.jpg.txt, or captions/a.txt for images/a.jpg."""
    stems = [image.with_suffix(""), image]
    parts = stems[0].relative_to(root).parts
    for level in range(len(parts) - 1):
        if parts[level].lower() in NO_CLASSES:
            stems += [
                root.joinpath(*parts[:level], n, *parts[level + 1 :]) for n in CAPTION_FOLDERS
            ]
    found: dict[str, Path] = {}
    for stem in stems:
        for suffix in sidecars.SUFFIXES:
            for spelling in (suffix, suffix.upper()):
                if (path := Path(f"{stem}.{spelling}")) in present:
                    found.setdefault(suffix, path)
    return found


def _splits_and_folders(paths: list[tuple[str, ...]]) -> tuple[list[str | None], list[str]]:
    """Each image's split, and the folders that remain of its path."""
    level = _level_of_splits(set(paths))
    splits: list[str | None] = [None] * len(paths)
    if level is not None:
        splits = [split_of_folder(path[level]) if len(path) > level else None for path in paths]
        paths = [path[level + 1 :] or path[:level] for path in paths]
    paths = [tuple(name for name in path if name.lower() not in NO_CLASSES) for path in paths]
    # A folder that wraps all of them says nothing.
    while len({path[0] for path in paths if path}) == 1 and any(len(path) > 1 for path in paths):
        paths = [path[1:] for path in paths]
    return splits, ["/".join(path) for path in paths]


def _level_of_splits(paths: set[tuple[str, ...]]) -> int | None:
    """Among bus and boat, a folder called train is a class."""
    for level in range(max(map(len, paths))):
        names = {path[level] for path in paths if len(path) > level}
        splits = [split for split in map(split_of_folder, names) if split]
        if len(splits) == len(names) or ("train" in splits and len(set(splits)) > 1):
            return level
    return None
