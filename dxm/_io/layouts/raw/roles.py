"""Which of a listing's columns are the images, texts, labels, ids, split and groups."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pyarrow as pa

from dxm._errors import InputError
from dxm._io.layouts import headings
from dxm._io.layouts.headings import NO_COLUMN, plain, role_of
from dxm._io.layouts.raw import cells
from dxm._io.layouts.raw.image_search import ImageSearch
from dxm._io.layouts.raw.plan import Listing
from dxm._io.request import Ambiguity, Answer

NOUNS = {"image": "images", "text": "captions", "label": "labels", "split": "split"}


@dataclass
class Roles:
    """By role, its columns. Every other column is metadata."""

    listing: Listing
    columns: dict[str, list[str]] = field(default_factory=dict)
    ambiguities: list[Ambiguity] = field(default_factory=list)

    def of(self, role: str) -> str | None:
        return next(iter(self.columns.get(role, [])), None)

    @property
    def spare(self) -> list[str]:
        taken = {name for names in self.columns.values() for name in names}
        return [name for name in self.listing.table.column_names if name not in taken]

    def headed(self, known: tuple[str, ...]) -> list[str]:
        names = [name for name in self.spare if plain(name) in known]
        return sorted(names, key=lambda name: known.index(plain(name)))

    def holding(self, test: Callable[[pa.ChunkedArray], bool]) -> list[str]:
        return [name for name in self.spare if test(self.listing.table[name])]

    def worded(self, words: set[str]) -> list[str]:
        """The columns with one of these words in their heading."""
        parts = {name: set(plain(name).split("_")) for name in self.spare}
        return [
            name for name, own in parts.items() if own & words and not own & headings.ABOUT_WORDS
        ]

    def only(self, role: str, candidates: list[str]) -> list[str]:
        if len(candidates) > 1:
            message = (
                f"In {self.listing.origin}, each of the columns {', '.join(map(repr, candidates))} "
                f"could be the {NOUNS[role]}. Name one with --column {role}=NAME, or say "
                f"{role}={NO_COLUMN}."
            )
            self.ambiguities.append(Ambiguity(message, Answer(columns={role: candidates[:1]})))
        return candidates[:1]


def assign_roles(listing: Listing, named: dict[str, list[str]], search: ImageSearch) -> Roles:
    """The user's word comes first, then the layout's, then headings, and then the cells."""
    roles = Roles(listing)
    for role, names in named.items():
        roles.columns[role] = _existing(names, listing)
    for role, names in listing.roles.items():
        roles.columns.setdefault(role, [name for name in names if name in roles.spare])
    roles.columns["metadata"] = listing.facts  # until the other roles are filled
    if "image" not in roles.columns:
        roles.columns["image"] = _image(roles, search)
    finders = {"id": _id, "group": _group, "split": _split, "text": _text, "label": _label}
    for role, find in finders.items():
        if role not in roles.columns:
            roles.columns[role] = find(roles)
    roles.columns = {role: roles.columns[role] for role in headings.ROLES}
    return roles


def _existing(names: list[str], listing: Listing) -> list[str]:
    present = listing.table.column_names
    found = []
    for name in names:
        alike = [heading for heading in present if plain(heading) == plain(name)]
        if name in present:
            found.append(name)
        elif name.lower() == NO_COLUMN:
            continue
        elif len(alike) == 1:
            found += alike
        else:
            raise InputError(
                f"{listing.origin} has no column {name!r}. It has: {', '.join(present)}."
            )
    return found


def _image(roles: Roles, search: ImageSearch) -> list[str]:
    def names_files(column: str, near_only: bool = False) -> bool:
        names = cells.sampled_texts(roles.listing.table[column])
        file = roles.listing.file
        return file is not None and search.has_most(names, file, near_only)

    if embedded := [name for name in roles.listing.addresses if name in roles.spare]:
        usual = [name for name in roles.headed(headings.IMAGE_NAMES) if name in embedded]
        return usual[:1] or roles.only("image", embedded)
    usual = roles.headed(headings.IMAGE_NAMES)
    by_suffix = roles.holding(cells.names_images)
    for name in usual:
        if name in by_suffix or names_files(name):
            return [name]
    if by_suffix:
        present = [name for name in by_suffix if names_files(name)]
        return roles.only("image", present or by_suffix)
    # A name may lack its suffix. A row's number that happens to be a file's would pair wrongly.
    keys = roles.worded({"image", "img", "photo", "picture", "file"})
    if present := [name for name in keys if names_files(name, near_only=True)]:
        return roles.only("image", present)
    present = [
        name for name in roles.headed(headings.ID_NAMES) if names_files(name, near_only=True)
    ]
    if present and not all(map(str.isdigit, cells.texts_of(roles.listing.table[present[0]]))):
        return present[:1]
    if present:
        message = (
            f"In {roles.listing.origin}, the numbers in {present[0]!r} may name images. Say "
            f"--column image={present[0]} if they do, or image={NO_COLUMN}."
        )
        roles.ambiguities.append(Ambiguity(message, Answer(columns={"image": present[:1]})))
        return present[:1]
    return usual[:1]


def _id(roles: Roles) -> list[str]:
    names = [name for name in roles.spare if plain(name) in headings.ID_NAMES]
    return sorted(names, key=lambda name: plain(name) != "id")[:1]


def _group(roles: Roles) -> list[str]:
    return roles.headed(headings.GROUPS)[:1]


def _split(roles: Roles) -> list[str]:
    usual = [name for name in roles.spare if role_of(name) == "split"]
    by_cells = roles.holding(cells.names_splits)
    if usual:
        return ([name for name in usual if name in by_cells] or usual)[:1]
    return roles.only("split", by_cells or roles.headed(tuple(headings.SPLIT_FLAGS)))


def _text(roles: Roles) -> list[str]:
    usual = roles.headed(headings.TEXT_NAMES)[:1]
    stems: dict[str, list[str]] = {}
    for name in roles.spare:
        if match := headings.NUMBERED_TEXT.fullmatch(plain(name)):
            stems.setdefault(match[1], []).append(name)
    if usual and plain(usual[0]) in stems:
        return usual + stems[plain(usual[0])]
    if stems and (not usual or plain(usual[0]) in ("title", "tags")):
        return stems.get("caption") or next(iter(stems.values()))
    if usual:
        return usual
    sentences = roles.holding(cells.holds_sentences)
    sentences = [name for name in sentences if role_of(name) != "labels"]
    sentences = [name for name in sentences if plain(name) not in ("error_message", "exif")]
    by_heading = [name for name in roles.worded(headings.TEXT_WORDS) if _has_letters(roles, name)]
    return roles.only("text", by_heading or sentences)


def _has_letters(roles: Roles, name: str) -> bool:
    return any(map(cells.WORD.search, cells.sampled_texts(roles.listing.table[name])))


def _label(roles: Roles) -> list[str]:
    usual = [name for name in roles.spare if role_of(name) == "labels"]
    if usual:
        return sorted(usual, key=lambda name: plain(name) not in ("label", "labels", "class"))[:1]
    if not roles.listing.has_header:
        return roles.only("label", roles.holding(cells.holds_few_names))
    return roles.only("label", roles.worded(headings.LABEL_NOUNS))


def possible_labels(roles: Roles) -> list[str]:
    """Columns that only their cells suggest. A photographer's name looks no different."""
    return [name for name in roles.holding(cells.holds_few_names) if _has_letters(roles, name)]
