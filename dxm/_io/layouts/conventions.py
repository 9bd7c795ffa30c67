"""Roles for variables: those that ``--map TARGET=FILE[:VARIABLE]`` gives, then those of custom.

This is the layout for every source that no other one matches.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow.compute as pc

from dxm._data.splitting import SPLITS
from dxm._errors import InputError
from dxm._io.inventory import Inventory
from dxm._io.label_values import texts_of
from dxm._io.layouts.headings import marks_a_split
from dxm._io.names import (
    ID_WORDS,
    INDEX_WORDS,
    LABEL_WORDS,
    LOOSE_LABEL_WORDS,
    MEDIA,
    VIEW,
    Name,
    file_stem,
    media_in,
    medium_of,
    read_names,
)
from dxm._io.plan import (
    METADATA,
    NOT_FEATURES,
    ROW_LISTS,
    FeaturePlan,
    Target,
    choose_between,
    is_modality,
)
from dxm._io.variable import Variable
from dxm._store.dataset_writer import MODALITY, check_modality


def parse_target(text: str) -> Target:
    split, slash, role = text.rpartition("/")
    if slash and split not in (*SPLITS, "restval"):
        raise InputError(f"{text!r} names no split. There are: {', '.join(SPLITS)}.")
    if role in ROW_LISTS and not slash:
        raise InputError(f"{role} lists the rows of a split. Name it, as in test/{role}=….")
    word, _, column = role.partition(".")
    if word == "metadata":
        role = f"{METADATA} {column}".strip()
    elif role not in NOT_FEATURES:
        check_modality(role)
    return split or None, role


def mapped_variables(mapping: Mapping[str, str], inventory: Inventory) -> dict[Target, Variable]:
    mapped = {}
    for text, address in mapping.items():
        split, role = parse_target(text)
        variable = inventory.pick_table(address) if role == METADATA else None
        variable = variable or inventory.pick(address, role)
        if role == METADATA and variable.is_matrix and not variable.tabular:
            role = "metadata"  # numbers without headings are a modality, whatever its name
        mapped[split, role] = variable
    return mapped


ROLES = {
    **dict.fromkeys(("i", "img", "imgs", "image", "images", "xall", "iall", "fall"), "image"),
    **dict.fromkeys(("t", "txt", "text", "texts", "yall"), "text"),
    **dict.fromkeys((*LABEL_WORDS, "lall"), "labels"),
    **dict.fromkeys(ID_WORDS, "ids"),
    "split": "split",
}
MASK_NAMES = {"ind", "index", "mask", "missing", "observed", "present"}
LIST_WORDS = {*INDEX_WORDS, *ID_WORDS, "mask", "is", "list", "split", "splits"}
BESIDE_LABEL_WORDS = {*MEDIA, *ID_WORDS, *INDEX_WORDS, "true", "all", "matrix", "one", "hot"}


def role_in(stem: str) -> str | None:
    word = stem.lower()
    if word.rpartition("_")[2] in ("lab", "label", "labels"):
        return "labels"
    if view := VIEW.fullmatch(word):
        return f"view{int(view[1])}"
    return ROLES.get(word)


def recognise(
    inventory: Inventory, mapped: dict[Target, Variable], unnamed_role: str | None = None
) -> FeaturePlan:
    """A plan with the mapped roles, and those that the other variables' names give.

    ``unnamed_role`` is for a table's numbers, where the file's name says nothing.
    """
    chosen = {str(variable) for variable in mapped.values()}
    everything = [*inventory.offered, *inventory.named]
    names = _distinct(read_names([v for v in everything if str(v) not in chosen]))
    offered = set(inventory.offered)
    candidates = {variable: name for variable, name in names.items() if variable in offered}
    roles = _roles(candidates, unnamed_role, mapped)
    has_splits = _has_splits(candidates, roles, mapped)
    in_scope = {v: name for v, name in candidates.items() if bool(name.split) == has_splits}

    result = FeaturePlan(spares=dict(names))
    for variable, name in in_scope.items():
        role = roles[variable]
        if role and (name.split, role) not in mapped:
            result.take((name.split, role), variable)
    result.roles |= mapped
    _take_columns_beside(result, mapped)
    others = {v: name for v, name in in_scope.items() if not roles[v]}
    _take_loose_labels(result, others)
    if not any(role and role.startswith("view") for role in roles.values()):
        _take_other_matrices(result, others, mapped)
    if result.splits == [None] and (None, "split") not in result.roles:
        _take_split_marks(result)
        _take_row_lists(result, candidates)

    # Labels and the like may come again, and are compared once the rows are paired.
    rivals = {t: v for t, v in result.rivals().items() if is_modality(t[1]) or t[1] in ROW_LISTS}
    if rivals:
        raise choose_between(rivals)
    return result


def is_mask(variable: Variable) -> bool:
    values = pc.utf8_lower(texts_of(variable).unique())
    return len(values) == 2 and set(values.to_pylist()) in ({"0", "1"}, {"false", "true"})


def is_one_hot(variable: Variable) -> bool:
    """Whether each of its first samples has a single 1."""
    tall = variable if variable.shape[0] >= variable.shape[-1] else variable.transposed()
    head = tall.head()
    return bool(np.isin(head, (0, 1)).all() and (head.sum(axis=1) == 1).all())


def is_about_rows(variable: Variable) -> bool:
    """Whether it is in a table of metadata, whose numbers are no features."""
    places = [file_stem(variable.file), *variable.folders[-1:]]
    return variable.tabular and any(place.lower().startswith("meta") for place in places)


def _distinct(names: dict[Variable, Name]) -> dict[Variable, Name]:
    """image.npz and text.npz may each hold an X, which then goes by its file's name."""
    for _ in ("file", "folder"):
        counts = Counter((name.split, name.stem) for name in names.values())
        for variable, name in names.items():
            is_repeated = counts[name.split, name.stem] > 1
            if is_repeated and variable.is_matrix and not _role(variable, name):
                names[variable] = name.outer()
    return names


def _role(variable: Variable, name: Name) -> str | None:
    role = role_in(name.stem)
    if role and not is_modality(role):
        is_count = variable.size <= 1 and not variable.unusable and name.stem.lower() not in ROLES
        return None if is_count else role  # as in num_labels
    if variable.cell and variable.is_numeric:
        return "view" + variable.name.rpartition("{")[2].rstrip("}")
    if variable.heading and not variable.is_matrix:  # a table's column of paths or captions
        return None
    return role if variable.is_numeric or variable.unusable else None


def _roles(
    names: dict[Variable, Name], unnamed_role: str | None, mapped: dict[Target, Variable]
) -> dict[Variable, str | None]:
    roles = {variable: _role(variable, name) for variable, name in names.items()}
    for variable in roles:
        if unnamed_role and variable.is_matrix and not variable.name:
            roles[variable] = unnamed_role

    # A matrix Y is the second modality beside other labels, and beside the V of hashing papers.
    stems = {variable: name.stem.lower() for variable, name in names.items()}
    has_labels = any(role == "labels" for _, role in mapped)
    has_labels |= any(role == "labels" and stems[v] != "y" for v, role in roles.items())
    matrices = {stem for variable, stem in stems.items() if variable.is_matrix}
    for variable, stem in stems.items():
        if stem != "y" or not variable.is_matrix:
            continue
        if has_labels or (matrices == {"v", "y"} and not is_one_hot(variable)):
            roles[variable] = None
    return roles


def _could_be_modality(variable: Variable, name: Name) -> bool:
    is_index = len(media_in(name.stem)) > 1 and bool(name.words & {"to", "2"})
    is_list = bool(name.split and name.words) and name.words <= LIST_WORDS
    if is_index or is_list or is_about_rows(variable) or name.stem.lower() in MASK_NAMES:
        return False
    return variable.is_matrix and MODALITY.fullmatch(name.stem) is not None


def _has_splits(
    names: dict[Variable, Name], roles: dict[Variable, str | None], mapped: dict[Target, Variable]
) -> bool:
    """Whether each split has features of its own, and not just a list of rows."""
    splits = [split for split, role in mapped if is_modality(role)]
    splits += [names[v].split for v, role in roles.items() if role and is_modality(role)]
    others = [n.split for v, n in names.items() if not roles[v] and _could_be_modality(v, n)]
    has_split_labels = any(role == "labels" and names[v].split for v, role in roles.items())
    if any(others) and (has_split_labels or (all(others) and not splits)):
        return True
    return any(splits)


def _take_columns_beside(result: FeaturePlan, mapped: dict[Target, Variable]) -> None:
    """A table that was taken brings its label, split and group columns along."""
    for (split, _), table in list(result.roles.items()):
        for column in [v for v in result.spares if v.tabular and v.file == table.file]:
            is_wanted = column.name in ("labels", "group") or (column.name == "split" and not split)
            if is_wanted and (split, column.name) not in mapped:
                result.take((split, column.name), column)


def _lengths(result: FeaturePlan, split: str | None) -> set[int]:
    """The numbers of rows that the split's variables allow."""
    lengths: set[int] = set()
    for variable in result.part(split).values():
        lengths.update([variable.size] if variable.is_vector else variable.shape)
    return lengths


def _take_loose_labels(result: FeaturePlan, others: dict[Variable, Name]) -> None:
    """Such as class_ids or y_true, where no variable has a plainer name."""
    unlabelled = {n.split for n in others.values() if "labels" not in result.part(n.split)}
    shapes = [v.shape for v in [*result.roles.values(), *others] if v.is_matrix]
    for variable, name in others.items():
        label_words = name.words & (LABEL_WORDS | LOOSE_LABEL_WORDS)
        if not label_words or name.words - label_words - BESIDE_LABEL_WORDS:
            continue
        if name.split not in unlabelled or variable.unusable or name.stem.lower() == "y":
            continue
        if variable.is_vector and any(variable.size in shape for shape in shapes):
            if len(texts_of(variable).unique()) < variable.size:
                result.take((name.split, "labels"), variable)
        elif variable.is_matrix and np.isin(variable.head(), (-1, 0, 1)).all():
            result.take((name.split, "labels"), variable)


def _take_other_matrices(
    result: FeaturePlan, others: dict[Variable, Name], mapped: dict[Target, Variable]
) -> None:
    """A matrix of another name is a modality if every split has one, of the right length."""
    found: dict[Target, list[Variable]] = {}
    for variable, name in others.items():
        is_free = variable in result.spares and (name.split, name.stem) not in mapped
        if is_free and _could_be_modality(variable, name):
            found.setdefault((name.split, name.stem), []).append(variable)
    counts = Counter(stem for _, stem in found)
    splits = {split for split, stem in found if counts[stem] > 1 or not result.roles}
    splits.update(result.splits)
    lengths = {split: _lengths(result, split) for split, _ in found}
    for (split, stem), variables in found.items():
        is_everywhere = all((other, stem) in found or (other, stem) in mapped for other in splits)
        for variable in variables:
            if is_everywhere and (not lengths[split] or lengths[split] & set(variable.shape)):
                result.take((split, stem), variable)

    # The only images or texts are never spare, though there may be several of one to the other.
    for (split, stem), variables in found.items():
        medium = medium_of(stem)
        if medium and medium not in map(medium_of, filter(is_modality, result.part(split))):
            for variable in variables:
                result.take((split, stem), variable)


def _take_split_marks(result: FeaturePlan) -> None:
    """A table that was taken brings is_train along. Each modality's table may have a copy."""
    files = {variable.file for variable in result.roles.values() if variable.tabular}
    stated = {split for split, _ in result.row_lists}
    for column, name in list(result.spares.items()):
        is_marks = column.file in files and marks_a_split(column.heading or "")
        if not is_marks or name.split in (None, *stated) or not is_mask(column):
            continue
        taken = result.roles.get((name.split, "row-list"))
        if taken is None or not texts_of(taken).equals(texts_of(column)):
            result.take((name.split, "row-list"), column)


def _take_row_lists(result: FeaturePlan, names: dict[Variable, Name]) -> None:
    listed = {split for split, role in result.roles if role in ROW_LISTS}
    for variable, name in names.items():
        if variable not in result.spares or not name.split or name.split in listed:
            continue
        is_named = name.is_bare or name.words <= LIST_WORDS
        if is_named and _could_be_list(variable, name, result.part(None)):
            result.take((name.split, "row-list"), variable)


def _could_be_list(variable: Variable, name: Name, part: dict[str, Variable]) -> bool:
    """Whether a vector named after a split could list that split's rows.

    One called query or ts that has a value for every row is only about the rows.
    """
    if variable.unusable or not variable.is_vector or not variable.shape:
        return False
    if is_mask(variable) and variable.size > 2:
        return True
    if name.is_bare and variable.size == 1:
        return False
    if all(variable.size in other.shape for other in part.values()) and name.is_bare:
        return False
    if any(other.tabular and other.file == variable.file for other in part.values()):
        return False
    return not variable.is_numeric or bool((np.mod(np.nan_to_num(variable.whole()), 1) == 0).all())
