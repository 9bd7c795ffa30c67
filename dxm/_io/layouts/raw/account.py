"""Checking a plan, and saying what it took and what it left out."""

import os
from collections import Counter, defaultdict
from pathlib import Path

from dxm._errors import InputError, warn
from dxm._io.layouts.headings import NO_COLUMN
from dxm._io.layouts.raw.plan import ItemPlan, SourceFiles, escaped, is_image
from dxm._io.layouts.raw.roles import NOUNS, possible_labels
from dxm._io.layouts.raw.rows import Pair, PairedListing
from dxm._io.request import Ambiguity, Answer, all_at_once

MOST_NAMED = 3
RAW_SUFFIXES = (
    "3fr ari arw cr2 cr3 crw dcr dng erf fff gpr iiq k25 kdc mef mos mrw nef nrw orf pef raf raw "
    "rw2 rwl sr2 srf srw x3f"
)
VIDEO_SUFFIXES = "3g2 3gp avi flv insv m2t m2ts m4v mkv mod mov mp4 mpeg mpg mts ogv webm wmv"
OTHER_SUFFIXES = "exr hdr hif ico j2k jp2 jxl jxr mpo pbm pcx pgm pnm ppm psb psd svg tga xcf"
#: By suffix, what someone may expect to find, though dxm can't read it.
UNREADABLE = {
    f".{suffix}": kind
    for kind, suffixes in (
        ("RAW files", RAW_SUFFIXES),
        ("videos", VIDEO_SUFFIXES),
        ("pictures of other formats", OTHER_SUFFIXES),
    )
    for suffix in suffixes.split()
}
#: The names that ``import`` gives the same roles.
TARGETS = {"label": "labels", "id": "ids"}


def check_plan(plan: ItemPlan, parts: list[PairedListing], source: SourceFiles) -> None:
    """Refuse with a command that settles every ambiguity, or warn of what was dropped."""
    if not any(part.pairs for part in parts):
        raise InputError(f"{source.path} has no rows.")
    for part in parts:
        if not part.roles.of("image") and not part.roles.of("text"):
            listing = part.roles.listing
            raise InputError(
                f"{listing.origin} needs a header that names its columns: image and text, and "
                f"perhaps label, id and split. It has: {', '.join(listing.table.column_names)}. "
                "--column text=NAME or image=NAME says which is which."
            )
    ambiguities = [one for part in parts for one in part.roles.ambiguities] + plan.ambiguities
    ambiguities += _rival_tables(parts, source) or _partial_split(parts, source)
    ambiguities += _strays(plan, parts, source)
    if ambiguities:
        raise all_at_once(ambiguities)
    if plan.failed_downloads:
        warn(f"Dropped {plan.failed_downloads} rows whose download had failed.")
    for note in plan.notes + _notes(parts, source):
        warn(note)


def _rival_tables(parts: list[PairedListing], source: SourceFiles) -> list[Ambiguity]:
    """Tables are one collection if they hold the same kinds of item, and no pair twice."""
    kinds = [(bool(part.roles.of("image")), bool(part.roles.of("text"))) for part in parts]
    first_in: dict[object, tuple[int, str | None]] = {}
    rivals = [(0, number) for number, kind in enumerate(kinds) if kind != kinds[0]]
    for number, part in enumerate(parts if len(parts) > 1 else []):
        for pair in part.pairs:
            other, split = first_in.setdefault(pair.image, (number, pair.split))
            # An image in two splits is a flaw of the split, which is reported later.
            is_in_two = split and pair.split and split != pair.split
            if pair.image and other != number and not is_in_two:
                rivals.append((other, number))
                break
    if not rivals:
        return []
    listings = [parts[number].roles.listing for number in rivals[0]]
    best = max(
        (parts[n] for n in rivals[0]), key=lambda p: (bool(p.roles.of("text")), len(p.pairs))
    )
    message = (
        f"{listings[0].origin} and {listings[1].origin} are not two parts of one table. Name the "
        "one to read, after joining them if each has columns that you need."
    )
    if source.is_unpacked:
        raise InputError(f"{message} Unpack the archive first.")
    return [Ambiguity(message, Answer(source=best.roles.listing.file))]


def _partial_split(parts: list[PairedListing], source: SourceFiles) -> list[Ambiguity]:
    pairs = [pair for part in parts for pair in part.pairs]
    without = [pair for pair in pairs if not pair.split]
    if len(without) in (0, len(pairs)) or source.request.resplit or source.request.for_search:
        return []
    message = (
        f"{len(without)} of {len(pairs)} rows are in no split, such as {without[0].name}. Move "
        f"them into one, or have dxm make the split with --column split={NO_COLUMN}."
    )
    return [Ambiguity(message, Answer(columns={"split": [NO_COLUMN]}))]


def _strays(plan: ItemPlan, parts: list[PairedListing], source: SourceFiles) -> list[Ambiguity]:
    """Ambiguities about captions, labels or splits in a table that names no images.

    Such a table can't be paired with the images, but may hold what they lack.
    """
    ambiguities = []
    for origin, role, column in plan.strays:
        is_given = parts[0].roles.of(role) or (role == "split" and parts[0].pairs[0].split)
        if is_given or role in source.request.columns:
            continue
        message = (
            f"The column {column!r} of {origin} looks like the {NOUNS[role]}, but no column there "
            "names the images."
        )
        if source.request.for_search:
            warn(f"{message} It is left out.")
        else:
            remedy = f"Add one, or go without by --column {role}={NO_COLUMN}."
            answer = Answer(columns={role: [NO_COLUMN]})
            ambiguities.append(Ambiguity(f"{message} {remedy}", answer))
    return ambiguities


def _notes(parts: list[PairedListing], source: SourceFiles) -> list[str]:
    notes = []
    roles = parts[0].roles
    empty = [pair for part in parts for pair in part.pairs if pair.text == ""]
    if empty:
        notes.append(f"{empty[0].place}the text is empty. {len(empty)} rows have an empty text.")
    is_open = "label" not in source.request.columns and "label" not in roles.listing.roles
    if is_open and not roles.of("label") and not source.request.for_search:
        for name in possible_labels(roles)[:1]:
            notes.append(
                f"There are no labels. If the column {name!r} holds them, say so with "
                f"--column label=NAME; it is metadata now."
            )
    return notes


def taken(
    plan: ItemPlan, parts: list[PairedListing], source: SourceFiles, folders: set[Path]
) -> dict[str, str]:
    origins = defaultdict(list)
    for part in parts:
        origin = part.roles.listing.origin
        for role, names in part.roles.columns.items():
            if names:
                origins[role].append(f"{origin}:{','.join(names)}")
    found = {role: _some(names) for role, names in origins.items()}
    if "split" not in found and any(pair.split for part in parts for pair in part.pairs):
        found["split"] = "the names of files and folders"
    found |= {role: text for role, text in plan.taken.items() if role not in source.request.columns}
    if folders:
        found["image files"] = _some(sorted(map(source.shown, folders)))
    spare = dict.fromkeys(name for part in parts for name in part.metadata.column_names)
    if spare:
        found["metadata"] = ", ".join(spare)
    return {TARGETS.get(role, role): text for role, text in found.items()}


def warn_of_far_images(folders: set[Path], source: SourceFiles) -> None:
    """Another collection in a neighbouring folder may use the same names."""
    root = os.path.abspath(source.request.images or source.root)
    if far := sorted(str(folder) for folder in folders if not folder.is_relative_to(root)):
        warn(
            f"The images are not where the table says, but files of those names were found in "
            f"{_some(far)}. If those are other pictures, name the right folder with --images."
        )


def unread_files(plan: ItemPlan, pairs: list[Pair], source: SourceFiles) -> list[Path]:
    unused = [path for path in source.files if path not in plan.used]
    named = [pair.image for pair in pairs if isinstance(pair.image, str)] if unused else []
    read = set(map(os.path.abspath, named))
    return [path for path in unused if os.path.abspath(path) not in read]


def warn_of_unreadable(files: list[Path], source: SourceFiles) -> None:
    """The examples are files without a picture of the same name, since nothing stands for those."""
    found = [path for path in files if path.suffix.lower() in UNREADABLE]
    if not found:
        return
    kinds = Counter(UNREADABLE[path.suffix.lower()] for path in found)
    counted = " and ".join(f"{count} {kind}" for kind, count in kinds.items())
    pictures = {path.with_suffix("") for path in source.files if is_image(path.name)}
    alone = [source.shown(path) for path in found if path.with_suffix("") not in pictures]
    ending = f"No picture stands for {_some(alone)}" if alone else "Each has a picture of its name"
    warn(f"Left out {counted}, which dxm can't read. {ending}.")


def left_out(plan: ItemPlan, pairs: list[Pair], source: SourceFiles) -> list[str]:
    """Many files of one kind in one folder are counted, not named."""
    files = unread_files(plan, pairs, source)
    if unlisted := [path for path in files if is_image(path.name)]:
        example = source.shown(unlisted[0])
        warn(f"Left out {len(unlisted)} images that no row names, such as {example}.")
    warn_of_unreadable(files, source)
    counts = Counter((path.parent, path.suffix) for path in files)
    names = []
    for path in files:
        count = counts[path.parent, path.suffix]
        if count > MOST_NAMED:
            names.append(f"{source.shown(path.parent / f'*{path.suffix}')} ({count} files)")
        else:
            names.append(source.shown(path))
    n_folders = Counter(path.name for path in source.passed_over)
    for path in source.passed_over:
        count = n_folders[path.name]
        names.append(f"{escaped(path.name)} ({count} folders)" if count > 1 else source.shown(path))
    return list(dict.fromkeys(plan.left_out + names))


def _some(names: list[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more
