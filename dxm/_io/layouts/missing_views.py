"""Masks that say which modalities each sample has, as incomplete multi-view data sets ship them.

A *view* is a modality. One that lists only the samples that have it is made as long as its mask.
"""

from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
from scipy import sparse

from dxm._errors import InputError, warn
from dxm._io.layouts.conventions import MASK_NAMES, role_in
from dxm._io.names import medium_of, read_name
from dxm._io.plan import VIEW_MASK, FeaturePlan, is_modality, target_text
from dxm._io.request import EITHER_WAY, Ambiguity, Answer, Request
from dxm._io.variable import Variable

MARKS_THE_MISSING = {"missing", "absent"}
MASK_WORDS = {*MASK_NAMES, *MARKS_THE_MISSING, "masks", "available", "indicator"}
BESIDE_MASK_WORDS = {"view", "views", "modality", "modalities", "matrix", "is"}
MOST_REORDERED = 4  # modalities, of which every order is tried

Views = dict[str, Variable]


@dataclass(frozen=True)
class _Reading:
    """One way to read a mask."""

    #: By modality, in the order of the mask's columns.
    present: dict[str, np.ndarray]
    #: The value that marks a view as present.
    mark: int

    @property
    def without_any(self) -> int:
        return int(np.count_nonzero(~np.any(list(self.present.values()), axis=0)))

    def __str__(self) -> str:
        return f"columns {', '.join(self.present)}; {self.mark} is present"


def take_view_masks(plan: FeaturePlan, request: Request) -> None:
    """Give each split's mask its role, with a column for each modality that is True if present."""
    for split in plan.splits:
        is_stated = VIEW_MASK in plan.part(split)
        for mask in _candidates(plan, split, request):
            views = _views(plan, split, mask)
            reading = _reading(mask, views, split, is_stated)
            if reading:
                _take(plan, split, mask, reading, request.samples)
                break
    for mask, name in plan.spares.items():
        if name.split not in plan.splits and mask.is_matrix and _looks_like_a_mask(mask):
            warn(f"{mask} is not taken to mark missing views. Each split needs a mask of its own.")


def _candidates(plan: FeaturePlan, split: str | None, request: Request) -> list[Variable]:
    """Beside images and texts, a mask of an unknown name has passed for a modality."""
    part = plan.part(split)
    if VIEW_MASK in part:
        return [part[VIEW_MASK]]
    guessed = [
        variable
        for role, variable in part.items()
        if is_modality(role) and not role_in(role) and not medium_of(role)
        if target_text((split, role)) not in request.mapping
    ]
    found = [variable for variable in [*plan.spares_of(split), *guessed] if variable.is_matrix]
    return sorted(found, key=lambda variable: not _is_named(variable))


def _is_named(mask: Variable) -> bool:
    words = read_name(mask).words
    return bool(words & MASK_WORDS) and words <= MASK_WORDS | BESIDE_MASK_WORDS


def _looks_like_a_mask(mask: Variable) -> bool:
    return _is_named(mask) and np.unique(mask.head()).tolist() == [0, 1]


def _views(plan: FeaturePlan, split: str | None, mask: Variable) -> Views:
    """In the customary order: views by number, and images before texts."""

    def place(role: str) -> tuple[int, int]:
        number = role.removeprefix("view")
        medium = {"image": 0, "text": 1}.get(medium_of(role) or "", 2)
        return medium, int(number) if number.isdecimal() else 0

    part = plan.part(split)
    roles = [role for role in part if is_modality(role) and part[role] is not mask]
    return {role: part[role] for role in sorted(roles, key=place)}


def _reading(mask: Variable, views: Views, split: str | None, is_stated: bool) -> _Reading | None:
    """None if it is no mask. What the views hold counts for more than the mask's name."""
    marks = _marks(mask, len(views))
    if marks is not None and marks.min() == marks.max() and not is_stated:
        return None
    readings = [] if marks is None else _readings(mask, marks, views, is_stated)
    if not readings:
        _complain_of_misfit(mask, views, is_stated)
        return None
    shares = _shares_borne_out(readings, views)
    if max(shares) == 1:
        return readings[shares.index(1)]
    usual = readings[0]
    is_meant = is_stated or _is_named(mask)
    if not is_meant and max(shares) <= 0.5:
        return None
    opposite = _Reading({role: ~has for role, has in usual.present.items()}, 1 - usual.mark)
    is_doubtful = max(shares) > max(shares[0], 0.5) or usual.without_any > opposite.without_any
    if not is_stated and (is_doubtful or not is_meant):
        raise Ambiguity(
            f"{mask} seems to mark missing views, but the views don't bear it out.",
            Answer(
                f"If its columns are {', '.join(views)}, and 1 is present",
                {target_text((split, VIEW_MASK)): str(mask)},
            ),
            Answer("To leave it out", ignore=(str(mask),)),
        )
    if not is_stated:
        warn(f"{mask} is taken to mark missing views ({usual}), though their rows hold values.")
    return usual


def _marks(mask: Variable, n_views: int) -> np.ndarray | None:
    """With a sample in each row."""
    if not mask.is_matrix or n_views not in mask.shape:
        return None
    values = mask.whole() if mask.shape[1] == n_views else mask.whole().T
    return values if np.isin(values, (0, 1)).all() else None


def _readings(mask: Variable, marks: np.ndarray, views: Views, is_stated: bool) -> list[_Reading]:
    """Those that suit the views' lengths, the customary one first."""
    orders = [tuple(views)]
    headings = [name if name in views else role_in(name) or name for name in mask.columns or []]
    if sorted(headings) == sorted(views):
        orders = [tuple(headings)]
    elif len(views) <= MOST_REORDERED:
        orders = list(permutations(views))
    values = [0, 1] if read_name(mask).words & MARKS_THE_MISSING else [1, 0]
    readings = [
        _Reading(dict(zip(order, np.equal(marks.T, mark), strict=True)), mark)
        for mark in ([1] if is_stated else values)
        for order in orders
    ]
    return [
        reading
        for reading in readings
        if all(sample_axes(views[role], has) for role, has in reading.present.items())
    ]


def _complain_of_misfit(mask: Variable, views: Views, is_stated: bool) -> None:
    needed = f"a row of 0 and 1 for each sample, with a column for each of {', '.join(views)}"
    if is_stated:
        raise InputError(f"To mark missing views, {mask} must have {needed}.")
    if _looks_like_a_mask(mask):
        warn(f"{mask} is not taken to mark missing views. For that it needs {needed}.")


def _shares_borne_out(readings: list[_Reading], views: Views) -> list[float]:
    """For each way to read the mask, the share of the views it calls missing that are so.

    A view's row counts as missing if it is empty or not listed.
    """
    is_empty: dict[str, np.ndarray] = {}

    def confirmed(role: str, has: np.ndarray) -> int:
        axis = sample_axes(views[role], has)[0]
        view = views[role].transposed() if axis else views[role]
        if view.shape[0] < len(has):
            return int(np.count_nonzero(~has))
        if role not in is_empty:
            is_empty[role] = view.empty_rows()
        return int(np.count_nonzero(is_empty[role] & ~has))

    shares = []
    for reading in readings:
        n_missing = sum(np.count_nonzero(~has) for has in reading.present.values())
        n_confirmed = sum(confirmed(role, has) for role, has in reading.present.items())
        shares.append(float(n_confirmed / max(n_missing, 1)))
    return shares


def _take(
    plan: FeaturePlan, split: str | None, mask: Variable, reading: _Reading, samples: str | None
) -> None:
    plan.spares.pop(mask, None)
    plan.roles = {target: variable for target, variable in plan.roles.items() if variable != mask}
    for role, has in reading.present.items():
        plan.roles[split, role] = full_length(plan.roles[split, role], has, samples)
    marks = np.column_stack(list(reading.present.values()))
    columns = list(reading.present)
    plan.roles[split, VIEW_MASK] = replace(mask, values=marks, flipped=False, columns=columns)


def sample_axes(view: Variable, present: np.ndarray) -> list[int]:
    """The axes that have a place for every sample, or for every one that has the view."""
    if not view.is_numeric or len(view.shape) not in (1, 2):
        return []
    lengths = {len(present)}
    if len(view.shape) == 2 and view.ids is None and view.metadata is None:
        lengths.add(int(present.sum()))
    axes = [0] if view.is_oriented else range(len(view.shape))
    return [axis for axis in axes if view.shape[axis] in lengths]


def full_length(view: Variable, present: np.ndarray, samples: str | None) -> Variable:
    axes = sample_axes(view, present)
    if len(axes) > 1 and samples:
        axes = [int(samples == "columns")]
    if all(view.shape[axis] == len(present) for axis in axes):
        return view
    if len(axes) > 1:
        raise Ambiguity(
            f"{view} is {view.shape[0]} × {view.shape[1]}, and {present.sum()} of {len(present)} "
            "samples have it, so it is ambiguous whether they are its rows or its columns.",
            *EITHER_WAY,
        )
    listed = view.transposed() if axes[0] else view
    values = listed.spread(present).values
    if sparse.issparse(view.values):
        placing = sparse.eye_array(len(present), dtype=view.values.dtype, format="csc")
        values = sparse.csr_array(placing[:, np.flatnonzero(present)] @ listed.by_rows().values)
    # Having columns, even unnamed ones, says that its samples are rows.
    return replace(view, values=values, flipped=False, columns=view.columns or [])
