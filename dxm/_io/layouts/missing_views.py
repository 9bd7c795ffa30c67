"""Incomplete multi-view sets mark the views that each sample has in a 0/1 matrix."""

import numpy as np

from dxm._errors import InputError
from dxm._io.layouts.conventions import MASK_NAMES
from dxm._io.plan import Plan
from dxm._io.variable import Variable


def refuse_missing_views(plan: Plan) -> None:
    views = [variable for (_, role), variable in plan.roles.items() if role.startswith("view")]
    for mask in plan.spares:
        if mask.is_matrix and len(views) in mask.shape and max(mask.shape) in views[0].shape:
            _refuse_if_mask(mask, views)


def _refuse_if_mask(mask: Variable, views: list[Variable]) -> None:
    marks = mask.whole() if mask.shape[1] == len(views) else mask.whole().T
    if set(np.unique(marks)) != {0, 1}:
        return
    row, column = np.argwhere(marks == 0)[0]
    view = views[column] if views[column].shape[0] == len(marks) else views[column].transposed()
    is_empty = not np.nan_to_num(view.whole()[row % view.shape[0]]).any()
    if is_empty or mask.name.lower() in MASK_NAMES:
        raise InputError(
            f"{mask} marks missing views for {(marks == 0).any(axis=1).sum()} of {len(marks)} "
            f"samples (first: row {row}, from 0, lacks {view.name}). dxm needs every "
            "view of every sample: keep the complete samples only."
        )
