"""The one check of a plan: nothing that looks like labels, a modality or a split is left out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pyarrow.compute as pc

from dxm._data.texts import as_texts
from dxm._errors import InputError, warn
from dxm._io.formats.by_suffix import FORMATS, PICKLE_ADVICE, PICKLES
from dxm._io.formats.limits import MOST_CLASSES
from dxm._io.inventory import Inventory
from dxm._io.label_values import texts_of
from dxm._io.layouts.conventions import is_about_rows, is_mask, is_one_hot, role_in
from dxm._io.names import (
    INDEX_WORDS,
    LABEL_WORDS,
    LOOSE_LABEL_WORDS,
    SPLIT_WORDS,
    Name,
    file_stem,
    medium_of,
    read_name,
)
from dxm._io.plan import METADATA, PAIR_INDEX, FeaturePlan, Target, is_modality, target_text
from dxm._io.request import Ambiguity, Answer, Request
from dxm._io.variable import Variable, unusable

FEWEST_A_CLASS = 3  # on average, for a vector to look like labels
#: Such vectors repeat with their image, and are no classes.
DESCRIBING_WORDS = {"file", "files", "filename", "filenames", "path", "paths", "url", "urls"}
SPLIT_NAMES = {"splits", "partition", "subset", "set"}
DATA_SUFFIXES = (*FORMATS, *PICKLES, ".bin", ".xls", ".list", ".rds")

Lengths = Mapping[str | None, set[int]]


@dataclass(frozen=True)
class Suspect:
    """A variable without a role that looks like labels, a modality or a split."""

    variable: Variable
    looks_like: str
    #: Where --map could put it, if anywhere.
    target: Target | None = None


def check_roles(plan: FeaturePlan, inventory: Inventory, request: Request) -> None:
    """Refuse a plan that lacks features or contradicts itself, before the rows are paired."""
    for split in plan.splits or [None]:
        if not any(map(is_modality, plan.part(split))):
            raise _no_features(plan, split, inventory, request)
    if None in plan.splits and len(plan.splits) > 1:
        role = next(role for split, role in plan.roles if split is None)
        raise InputError(f"Some targets name a split, and {role} doesn't. Write train/{role}=….")
    if plan.row_lists and (plan.splits != [None] or (None, "split") in plan.roles):
        raise InputError("The split is given twice: as lists of rows, and otherwise. Use one.")
    for ((_, role), one), ((_, other_role), other) in combinations(plan.roles.items(), 2):
        ours, theirs = one.columns or [], other.columns or []
        if role == other_role != "labels" and ours != theirs and sorted(ours) == sorted(theirs):
            raise InputError(f"{one} and {other} have their columns in different orders. Use one.")


def _no_features(
    plan: FeaturePlan, split: str | None, inventory: Inventory, request: Request
) -> InputError:
    problem = "No features were recognised"
    problem += f" in {request.source}" if request.source else ""
    problem += f" for {split}" if split else ""
    found = f"It holds: {', '.join(map(str, plan.spares))}"
    if not plan.spares:
        found = f"dxm reads {', '.join(FORMATS)}"
    reasons = [f"{v} {v.unusable}." for v in plan.spares if v.unusable]
    reasons += [_reason(file, reason) for file, reason in inventory.skipped.items()]
    advice = (
        "Say what is what with --map, as in --map image=FILE:VARIABLE. "
        "For raw images and texts, use `dxm extract`."
    )
    return InputError(" ".join([f"{problem}. {found}.", *filter(None, reasons[:3]), advice]))


def _reason(file: str, reason: str | None) -> str:
    return f"{file} {PICKLE_ADVICE}." if file.lower().endswith(PICKLES) else reason or ""


def check_leftovers(
    plan: FeaturePlan, inventory: Inventory, lengths: Lengths, request: Request
) -> None:
    """Refuse, or warn of, what looks like labels, a modality or a split but has no role.

    ``lengths`` are the numbers of rows that each split's variables have.
    """
    offered = set(inventory.offered)
    refused = list(_unread_suspects(plan, inventory, request))
    described = {v.file for (_, role), v in plan.roles.items() if role == METADATA and not v.name}
    for variable, name in plan.spares.items():
        suspect = _suspect(variable, name, plan, lengths, request)
        if suspect is None or (suspect.looks_like == "labels" and variable.file in described):
            continue
        if variable in offered and not _is_headed_column(suspect, plan):
            refused.append(suspect)
        else:  # a table's other columns are metadata, and --map says all that the user wants
            _warn_of(suspect)
    if refused:
        raise _refusal(refused)
    for (split, role), variable in plan.roles.items():
        is_guessed = variable in offered and target_text((split, role)) not in request.mapping
        if is_guessed and is_modality(role) and not (role_in(role) or medium_of(role)):
            _check_unknown_modality(plan, split, role, lengths[split])


def _warn_of(suspect: Suspect) -> None:
    message = f"{suspect.variable} looks like {suspect.looks_like}, but is not taken as such."
    if suspect.target:
        message += f" To take it, add --map {target_text(suspect.target)}={suspect.variable}."
    warn(message)


def _is_headed_column(suspect: Suspect, plan: FeaturePlan) -> bool:
    variable = suspect.variable
    is_taken = any(v.file == variable.file and v.is_matrix for v in plan.roles.values())
    is_column = variable.metadata is not None and variable.heading in variable.metadata.column_names
    return suspect.looks_like == "labels" and ((is_column and is_taken) or is_about_rows(variable))


def _refusal(suspects: list[Suspect]) -> Ambiguity:
    mapping: dict[str, str] = {}
    problems = []
    for suspect in suspects:
        variable = suspect.variable
        fault = f"it {variable.unusable}" if variable.unusable else "has no role"
        problems.append(f"{variable} looks like {suspect.looks_like}, but {fault}.")
        if suspect.target:
            mapping.setdefault(target_text(suspect.target), str(variable))
    vectors = [one for one in suspects if one.target and one.variable.is_vector]
    if any(one.looks_like == "labels" for one in vectors):
        problems.append("A column of metadata has the target metadata.NAME.")
    addresses = tuple(str(suspect.variable) for suspect in suspects)
    them = "it" if len(suspects) == 1 else "them"
    answers = [Answer(f"To leave {them} out", ignore=addresses)]
    if mapping:
        rest = tuple(address for address in addresses if address not in mapping.values())
        answers.insert(0, Answer(f"To take {them}", mapping, rest))
    return Ambiguity(" ".join(problems), *answers)


def _lacks(plan: FeaturePlan, role: str, split: str | None) -> bool:
    """Whether that split has nothing of this kind, or for no split, whether none has."""
    splits = [split] if split in plan.splits else plan.splits
    roles = [found for one in splits for found in plan.part(one)]
    if role in ("image", "text"):
        modalities = set(filter(is_modality, roles))
        return len(modalities) < 2 and role not in map(medium_of, modalities)
    return role not in roles


def _has_no_split(plan: FeaturePlan, request: Request) -> bool:
    is_stated = plan.splits != [None] or (None, "split") in plan.roles
    return not is_stated and not request.resplit


def _unread_suspects(
    plan: FeaturePlan, inventory: Inventory, request: Request
) -> Iterator[Suspect]:
    for file, reason in inventory.skipped.items():
        is_folder = inventory.paths[file].is_dir()
        if not file.lower().endswith(DATA_SUFFIXES) and not (is_folder and reason):
            continue
        fault = _reason(file, reason).removeprefix(f"{file} ").rstrip(".") or "was not read"
        variable = unusable(file, "", fault)
        name = read_name(variable)
        role = role_in(name.stem) or medium_of(name.stem)
        is_features = role in ("image", "text") and not file.lower().endswith((".json", ".list"))
        if role and (role == "labels" or is_features) and _lacks(plan, role, name.split):
            yield Suspect(variable, "a modality" if is_features else "labels")
        elif name.split and reason and name.split not in plan.splits and None not in plan.splits:
            yield Suspect(variable, "a split")
        elif _has_no_split(plan, request) and not plan.row_lists:
            is_list = name.split and (name.is_bare or name.words & INDEX_WORDS)
            if is_list or file_stem(file).lower() in ("split", "splits"):
                yield Suspect(variable, "a split")


def _suspect(
    variable: Variable, name: Name, plan: FeaturePlan, lengths: Lengths, request: Request
) -> Suspect | None:
    if variable.size <= 1 and not variable.unusable:
        return None
    return (
        _like_a_split(variable, name, plan, lengths, request)
        or _like_labels(variable, name, plan, lengths)
        or _like_a_modality(variable, name, plan, lengths)
    )


def _like_a_split(
    variable: Variable, name: Name, plan: FeaturePlan, lengths: Lengths, request: Request
) -> Suspect | None:
    if None not in plan.splits:
        return _like_another_split(variable, name, plan)
    if not _has_no_split(plan, request) or name.split in dict(plan.row_lists.keys()):
        return None
    is_named = bool(name.split) or (not plan.row_lists and name.stem.lower() in SPLIT_NAMES)
    if variable.unusable or not variable.is_vector:
        is_list = name.is_bare or bool(name.words & INDEX_WORDS) or not name.split
        return Suspect(variable, "a split") if is_named and is_list else None
    if variable.size > max(lengths[None]):
        return None
    fits = variable.size in lengths[None]
    if not variable.is_numeric and not (name.split and is_mask(variable)):
        words = pc.utf8_lower(texts_of(variable).unique())
        is_split = fits and pc.all(pc.is_in(words, as_texts(list(SPLIT_WORDS)))).as_py()
        is_new = is_split and len(words) > 1 and not plan.row_lists
        return Suspect(variable, "a split", (None, "split")) if is_new else None

    is_list = not fits and variable.is_numeric and _could_list_rows(variable, max(lengths[None]))
    if name.split and (is_list or (fits and is_mask(variable))):
        return Suspect(variable, "a split", (name.split, "row-list"))
    is_index = is_list and bool(name.words & INDEX_WORDS) and not plan.row_lists
    is_coded = is_named and fits and not name.split
    return Suspect(variable, "a split") if is_index or is_coded else None


def _could_list_rows(variable: Variable, n_rows: int) -> bool:
    values = variable.whole().ravel()
    in_range = bool(((values >= 0) & (values <= n_rows)).all())
    return in_range and not (values % 1).any() and len(np.unique(values)) == len(values)


def _like_another_split(variable: Variable, name: Name, plan: FeaturePlan) -> Suspect | None:
    """Features for a split that the plan lacks. Beside test_image alone, image is for training."""
    split = name.split or "train"
    role = role_in(name.stem)
    if split in plan.splits or (not name.split and "gallery" in plan.splits):
        return None
    if role != "labels" and not variable.is_matrix:
        return None
    roles = {found for _, found in plan.roles}
    if role in roles or name.stem in roles:
        return Suspect(variable, f"a part of {split}", (split, role or name.stem))
    return Suspect(variable, f"a part of {split}") if name.split and variable.is_matrix else None


def _like_labels(
    variable: Variable, name: Name, plan: FeaturePlan, lengths: Lengths
) -> Suspect | None:
    if not _lacks(plan, "labels", name.split):
        return None
    is_named = bool(name.words & (LABEL_WORDS | LOOSE_LABEL_WORDS) - {"l", "y"})
    counts = lengths.get(name.split, set())
    fits = not variable.unusable and len(variable.shape) <= 2 and bool(counts & {*variable.shape})
    target = (name.split, "labels") if fits else None
    if role_in(name.stem) == "labels" or (is_named and variable.unusable):
        return Suspect(variable, "labels", target)
    if not fits:
        return None
    if not variable.is_vector:
        is_marks = is_named and variable.is_numeric and np.isin(variable.head(), (-1, 0, 1)).all()
        return Suspect(variable, "labels", target) if is_marks else None
    if variable.is_numeric and not _is_whole(variable.whole()):
        return None
    n_values = len(texts_of(variable).unique())
    is_few = 1 < n_values <= min(variable.size / FEWEST_A_CLASS, MOST_CLASSES)
    describes = bool(name.words & DESCRIBING_WORDS or medium_of(name.stem))
    if (is_few and not describes) or (is_named and n_values < variable.size):
        return Suspect(variable, "labels", target)
    return None


def _is_whole(values: np.ndarray) -> bool:
    return bool(np.isfinite(values).all()) and not (values % 1).any()


def _like_a_modality(
    variable: Variable, name: Name, plan: FeaturePlan, lengths: Lengths
) -> Suspect | None:
    if name.split not in plan.splits or is_about_rows(variable):
        return None
    medium = medium_of(name.stem)
    is_array = variable.is_numeric and not variable.is_vector
    counts = lengths[name.split]
    if medium and _lacks(plan, medium, name.split) and (is_array or variable.unusable):
        fits = variable.is_matrix and any(variable.shape[0] % count == 0 for count in counts)
        return Suspect(variable, "a modality", (name.split, medium) if fits else None)
    n_modalities = sum(map(is_modality, plan.part(name.split)))
    if n_modalities == 1 and variable.is_matrix and name.stem.isidentifier():
        is_multiple = any(variable.shape[0] % count == 0 for count in counts)
        if is_multiple and variable.shape[0] not in counts:
            return Suspect(variable, "a modality", (name.split, name.stem))
    return None


def _check_unknown_modality(
    plan: FeaturePlan, split: str | None, role: str, counts: set[int]
) -> None:
    """A matrix that only its length made a modality may be labels, or a model's weights."""
    part = plan.part(split)
    variable = part[role]
    others = [other for other in part if is_modality(other) and other != role]
    found = {s: str(v) for (s, other), v in plan.roles.items() if other == role}
    as_modality = Answer(
        "If it is a modality", {target_text((s, role)): address for s, address in found.items()}
    )
    if others and "labels" not in part and is_one_hot(variable):
        as_labels = {target_text((s, "labels")): address for s, address in found.items()}
        raise Ambiguity(
            f"{variable} looks like labels, with a single 1 for each sample.",
            Answer("If it holds the labels", as_labels),
            as_modality,
        )
    named = [part[other] for other in others if medium_of(other)]
    is_apart = bool(named) and all(v.shape[0] != variable.shape[0] for v in named)
    if len(counts) > 1 and is_apart and PAIR_INDEX not in part:
        raise Ambiguity(
            f"The row counts differ: {variable} has {variable.shape[0]} rows, and {named[0]} "
            f"{named[0].shape[0]}. There may be several of one to each of the other.",
            as_modality,
            Answer("To leave it out", ignore=tuple(found.values())),
        )
