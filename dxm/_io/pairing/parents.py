"""Pairing modalities of unequal length, such as five captions for each image.

The variables with fewer rows (``few``) hold the *parents*, and the others (``many``) their
*children*. The *parent index* has the row of each child's parent.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxm._data import texts
from dxm._errors import InputError
from dxm._io.label_values import texts_of
from dxm._io.lazy_arrays import TextColumn
from dxm._io.names import ID_WORDS, INDEX_WORDS, Name, media_in, medium_of, words_in
from dxm._io.pairing.joining import places_in, require_same_ids
from dxm._io.pairing.orientation import confirms_pairing, counts_differ, in_runs
from dxm._io.plan import PAIR_INDEX, FeaturePlan, is_modality, target_text
from dxm._io.request import Ambiguity, Answer
from dxm._io.variable import Variable

MOST_CHILDREN = 100  # without an index; more is a mix-up of files
NAMING_WORDS = {*ID_WORDS, "name", "names", "path", "paths", "file", "files", "filenames"}


def links_media(stem: str) -> bool:
    """Whether a name speaks of both media, as text_to_image and txt2img do."""
    return len(media_in(stem)) > 1


def points_at(stem: str, role: str) -> bool:
    """Whether a name refers to a modality's rows, as image_id and img_idx do to the images."""
    words = set(words_in(stem))
    names_it = medium_of(stem) == (medium_of(role) or "") or role.lower() in words
    return names_it and bool(words & (NAMING_WORDS | INDEX_WORDS))


def find_index(
    few: dict[str, Variable], many: dict[str, Variable], spares: dict[Variable, Name]
) -> Variable | None:
    """The variable or column that gives each child row its parent, if there is one."""
    if PAIR_INDEX in many:
        return many[PAIR_INDEX]
    parent = next(role for role in few if is_modality(role))
    n_few, n_many = few[parent].shape[0], next(iter(many.values())).shape[0]
    for variable, name in spares.items():
        is_named = links_media(name.stem) or points_at(variable.heading or name.stem, parent)
        if is_named and variable.is_vector and variable.size == n_many:
            return variable
    if "group" in many and points_at(many["group"].heading or "", parent):
        return many["group"]
    for variable in many.values():
        if variable.ids is not None and texts.has_repeats(variable.ids):
            return _column(variable, "id", variable.ids)
        table = pa.table({}) if variable.metadata is None else variable.metadata
        for heading in table.column_names:
            if points_at(heading, parent):
                return _column(variable, heading, texts.as_texts(table[heading]))
    for variable, name in spares.items():
        if links_media(name.stem) and variable.shape[:1] == (n_few,) and variable.size == n_many:
            return _inverted(variable)
    for role in ("group", "ids"):
        if role in many and len(texts_of(many[role]).unique()) == n_few:
            return many[role]
    return None


def _column(table: Variable, heading: str, cells: pa.Array) -> Variable:
    values = TextColumn(pa.chunked_array([cells]))
    return replace(table, name=heading, heading=heading, values=values, flipped=False)


def _inverted(lists: Variable) -> Variable:
    """From (n_parents, k) numbers of each parent's children to (n_children,) parent rows."""
    members = lists.whole().ravel()
    order = np.argsort(members)
    if members.min() not in (0, 1) or (np.diff(members[order]) != 1).any():
        raise InputError(f"{lists} must list each of the {len(members)} rows once.")
    return replace(lists, values=order // lists.shape[1], flipped=False)


def parents_by_index(index: Variable, parent: Variable, parent_ids: pa.Array | None) -> np.ndarray:
    """(n_children,) parent rows, from an index that holds parents' ids or row numbers."""
    n_parents = parent.shape[0]
    cells = texts_of(index)
    by_id = None if parent_ids is None else places_in(cells, parent_ids)
    by_place = _as_places(cells, n_parents)
    words = set(words_in(index.heading or index.name))
    counts_rows = bool(words & INDEX_WORDS) or links_media(index.name)
    if by_id is not None and not (counts_rows and by_place is not None):
        return by_id
    if by_place is not None and (parent_ids is None or counts_rows):
        return by_place
    if parent_ids is not None:
        stray = cells.filter(pc.invert(pc.is_in(cells, parent_ids)))[0].as_py()
        raise InputError(f"{index} names {stray!r}, but {parent} has no row with that id.")

    # Ids that nothing else lists can only mean the rows in turn.
    codes = texts.codes(cells)
    if codes.max() + 1 == n_parents and (np.diff(codes) >= 0).all():
        return codes
    raise InputError(
        f"{index} doesn't show which of the {n_parents} rows of {parent} each value means. Number "
        "those rows from 0, or give their ids with --map ids=FILE:VARIABLE."
    )


def _as_places(cells: pa.Array, n_rows: int) -> np.ndarray | None:
    """Row numbers from 0 or from 1, where the first or the last row shows which."""
    if not pc.all(pc.match_substring_regex(cells, r"^\d{1,18}$"), skip_nulls=False).as_py():
        return None
    numbers = cells.cast(pa.int64()).to_numpy()
    if numbers.min() == 0 and numbers.max() < n_rows:
        return numbers
    return numbers - 1 if numbers.min() > 0 and numbers.max() == n_rows else None


def parents_without_index(
    plan: FeaturePlan,
    split: str | None,
    few: dict[str, Variable],
    many: dict[str, Variable],
    ids: tuple[pa.Array | None, pa.Array | None],
) -> np.ndarray:
    """(n_children,) parent rows, from ids such as a.jpg#0, or else in equal consecutive runs."""
    parent = next(variable for role, variable in few.items() if is_modality(role))
    child = next(variable for role, variable in many.items() if is_modality(role))
    n_few, n_many = parent.shape[0], child.shape[0]
    few_ids, many_ids = ids
    if few_ids is not None and many_ids is not None:
        stems = pc.replace_substring_regex(many_ids, r"[#_\-]\d+$", "")  # as in a.jpg#0
        if (parents := places_in(stems, few_ids)) is not None:
            return parents
        are_positions = few_ids.equals(texts.positions(n_few))
        if pc.any(pc.is_in(few_ids, many_ids)).as_py() and (n_many % n_few or not are_positions):
            require_same_ids([*many.values(), *few.values()])

    runs = None
    if n_many % n_few == 0 and n_many <= MOST_CHILDREN * n_few:
        runs = in_runs(n_few, n_many)
    _refuse_unnamed_index(plan, split, n_few, n_many, runs)
    if runs is None:
        raise counts_differ([*few.values(), *many.values()])
    in_turns = np.arange(n_many) % n_few
    if not confirms_pairing(parent, child, runs) and confirms_pairing(parent, child, in_turns):
        raise InputError(
            f"The rows of {child} seem to go through those of {parent} again and again, not to "
            f"come {n_many // n_few} at a time. Give each one's row with "
            "--map pair-index=FILE:VARIABLE."
        )
    return runs


def _refuse_unnamed_index(
    plan: FeaturePlan, split: str | None, n_few: int, n_many: int, runs: np.ndarray | None
) -> None:
    """Ask about a spare vector whose values could be parent rows, though its name doesn't say."""
    for variable, name in plan.spares_of(split).items():
        if variable.unusable or not variable.is_vector or variable.size != n_many:
            continue
        places = _as_places(texts_of(variable), n_few)
        if places is None or len(np.unique(places)) < n_few:
            continue
        if runs is not None and np.array_equal(places, runs):
            continue
        in_each_split = {n.split: str(v) for v, n in plan.spares.items() if n.stem == name.stem}
        mapping = {target_text((s, PAIR_INDEX)): v for s, v in in_each_split.items()}
        answers = [Answer("If it does", mapping)]
        if runs is not None:
            answers.append(Answer("To leave it out", ignore=tuple(in_each_split.values())))
        raise Ambiguity(
            f"{variable} seems to say which of {n_few} rows each of {n_many} belongs to.", *answers
        )
