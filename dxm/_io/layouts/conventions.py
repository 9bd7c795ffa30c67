"""What the field's customary variable names mean."""

import re
from pathlib import PurePath

import numpy as np

from dxm._errors import InputError
from dxm._io.variable import Variable
from dxm._store.dataset_writer import MODALITY

#: A split (or None), then a modality's name, "labels", "ids" or "split".
Target = tuple[str | None, str]

SPLIT_WORDS = {
    **dict.fromkeys(("tr", "trn", "train", "training"), "train"),
    **dict.fromkeys(("te", "ts", "tst", "test", "testing", "query", "queries"), "test"),
    **dict.fromkeys(("db", "re", "database", "gallery", "retrieval"), "gallery"),
}
LABEL_WORDS = {
    *("l", "y", "gt", "gnd", "lab", "label", "labels", "class", "category", "target", "targets"),
    *("truth", "truelabel", "truelabels", "groundtruth"),
}
ROLE_WORDS = {
    **dict.fromkeys(("i", "img", "imgs", "image", "images"), "image"),
    **dict.fromkeys(("t", "txt", "text", "texts"), "text"),
    **dict.fromkeys(("id", "ids"), "ids"),
    **dict.fromkeys(LABEL_WORDS, "labels"),
    "split": "split",
}
ALL_NAMES = {"xall": "image", "iall": "image", "fall": "image", "yall": "text", "lall": "labels"}
MASK_NAMES = {"ind", "index", "mask", "missing", "observed", "present"}
NUMBERED = re.compile(r"(?:x|v|view|fea|data)_?(\d+)", re.IGNORECASE)
NOT_FEATURES = ("labels", "ids", "split")


def _parse(variable: Variable, outer: bool = False) -> tuple[str | None, str]:
    """The split that a name carries, and the rest of it. ``outer`` takes its group's or file's."""
    stem = PurePath(variable.file).stem
    own = variable.cell or variable.name
    own = re.sub(r"[./]?[^./]*$", "", own) if outer else own
    name = re.sub(r"(?<=[a-zA-Z])(?=Train|Test)", "_", own if own and own != "arr_0" else stem)
    splits = [SPLIT_WORDS.get(word.lower()) for word in re.split(r"[_\-./ ]+", name)]
    # Of a structure's field or a group's member, the innermost name that says more than a split.
    levels = (re.split(r"[_\- ]+", level) for level in reversed(re.split(r"[./]", name)))
    others = ([word for word in words if word.lower() not in SPLIT_WORDS] for words in levels)
    rest = next(filter(None, others), [])
    in_file_name = [SPLIT_WORDS.get(word.lower()) for word in re.split(r"[_\-. ]+", stem)]
    hints = set(filter(None, in_file_name))
    split = next(filter(None, splits), hints.pop() if len(hints) == 1 else None)
    if len(rest) > 1 and rest[-1].lower() in ("fea", "feat", "feats", "feature", "features"):
        rest.pop()
    return split, "_".join(rest)


def _role(variable: Variable, stem: str) -> str | None:
    word = stem.lower()
    last = word.rpartition("_")[2]
    if last in ("lab", "label", "labels") and np.prod(variable.shape) > 1:
        return "labels"
    if word in ALL_NAMES or word in ROLE_WORDS:
        role = {**ALL_NAMES, **ROLE_WORDS}[word]
        if role in NOT_FEATURES or not variable.cell:
            return role
    if variable.cell and variable.is_numeric:
        return "view" + variable.name.rpartition("{")[2].rstrip("}")
    if numbered := NUMBERED.fullmatch(word):
        return f"view{int(numbered[1])}"
    return None


def _could_be_features(variable: Variable) -> bool:
    return variable.is_numeric and len(variable.shape) == 2 and not variable.is_vector


def recognise(variables: list[Variable], settled: set[Target]) -> dict[Target, Variable]:
    """The variables that have a customary name, by what they are. ``settled`` needs none."""
    names = [_parse(variable) for variable in variables]
    # image.npz and text.npz may each hold an X.
    names = [
        _parse(v, outer=True) if names.count(name) > 1 and not _role(v, name[1]) else name
        for v, name in zip(variables, names, strict=True)
    ]
    roles = [_role(variable, stem) for variable, (_, stem) in zip(variables, names, strict=True)]
    # Beside L or labels, a matrix Y is the second modality.
    labelled = any(
        r == "labels" and stem.lower() != "y" for r, (_, stem) in zip(roles, names, strict=True)
    )
    has_views = any(role and role.startswith("view") for role in roles)
    has_splits = any(split and role for role, (split, _) in zip(roles, names, strict=True))
    found: dict[Target, list[Variable]] = {}
    unnamed: dict[Target, Variable] = {}
    for variable, (split, stem), role in zip(variables, names, roles, strict=True):
        if (has_splits and not split) or (variable.heading and role in ("image", "text")):
            continue
        if role is None or (stem.lower() == "y" and labelled and _could_be_features(variable)):
            if _could_be_features(variable) and MODALITY.fullmatch(stem) and not has_views:
                unnamed[split, stem] = _only(
                    (split, stem), [unnamed.get((split, stem), variable), variable]
                )
        elif role in NOT_FEATURES or variable.is_numeric or variable.unusable:
            found.setdefault((split, role), []).append(variable)
    taken = {
        target: _only(target, candidates)
        for target, candidates in found.items()
        if target not in settled
    }
    splits = {split for split, _ in [*taken, *unnamed]}
    for (split, stem), variable in unnamed.items():
        # A matrix of another name is a modality if every split has one, of the right length.
        lengths = {
            max(v.shape, default=0) if v.is_vector else n
            for (s, _), v in taken.items()
            if s == split
            for n in v.shape
        }
        fits = not lengths or lengths & set(variable.shape)
        if (
            fits
            and all((other, stem) in unnamed for other in splits)
            and stem.lower() not in MASK_NAMES
        ):
            taken[split, stem] = variable
    _refuse_missing_views(taken, variables)
    return taken


def _only(target: Target, candidates: list[Variable]) -> Variable:
    first = candidates[0]
    for other in (other for other in candidates if other is not first):
        copies = target[1] in NOT_FEATURES and first.shape == other.shape
        if not (copies and _content(first) == _content(other)):
            wanted = "/".join(filter(None, target))
            raise InputError(
                f"Both {first} and {other} could be {wanted}. Choose with --map "
                f"{wanted}=FILE:VARIABLE."
            )
    return first


def _content(variable: Variable) -> object:
    values = variable.whole().tolist()
    return dict(zip(variable.ids, values, strict=True)) if variable.ids else values


def _refuse_missing_views(taken: dict[Target, Variable], variables: list[Variable]) -> None:
    """Incomplete multi-view sets mark the views that each sample has in a 0/1 matrix."""
    views = [variable for (_, role), variable in taken.items() if role.startswith("view")]
    for mask in variables:
        spare = all(mask is not variable for variable in taken.values())
        if not (views and spare and _could_be_features(mask) and len(views) in mask.shape):
            continue
        if max(mask.shape) not in views[0].shape:
            continue
        marks = mask.whole() if mask.shape[1] == len(views) else mask.whole().T
        if set(np.unique(marks)) != {0, 1}:
            continue
        row, view = np.argwhere(marks == 0)[0]
        values = views[view].whole()
        sample = values[row] if len(values) == len(marks) else values.T[row % values.shape[1]]
        if mask.name.lower() in MASK_NAMES or not np.nan_to_num(sample).any():
            raise InputError(
                f"{mask} marks missing views for {(marks == 0).any(axis=1).sum()} of {len(marks)} "
                f"samples (first: row {row}, from 0, lacks {views[view].name}). dxm needs every "
                "view of every sample: keep the complete samples only."
            )
