"""Which of a split's pairs lack which modality."""

import numpy as np

from dxm._errors import warn
from dxm._io.pairing.alignment import Alignment
from dxm._io.plan import VIEW_MASK, is_modality


def absent_rows(alignment: Alignment) -> dict[str, np.ndarray]:
    """For the modalities that have gaps: the pairs that a mask marks, or whose row is NaN."""
    marked = _by_the_mask(alignment)
    absent = {}
    for role, variable in alignment.variables.items():
        if not is_modality(role):
            continue
        order = alignment.order_of(variable)
        assert order is not None
        lacking = marked.get(role, np.zeros(len(order), bool))
        unmarked = variable.nan_rows()[order] & ~lacking
        if unmarked.any():
            warn(
                f"{variable} is NaN throughout, or has no value, in {unmarked.sum()} of "
                f"{len(order)} rows. They are taken to lack {role}."
            )
        if lacking.any() or unmarked.any():
            absent[role] = lacking | unmarked
    return absent


def _by_the_mask(alignment: Alignment) -> dict[str, np.ndarray]:
    mask = alignment.variables.get(VIEW_MASK)
    if mask is None:
        return {}
    present = mask.whole()[alignment.order_of(mask)]
    return dict(zip(mask.columns or [], ~present.T, strict=True))
