"""What a method is shown of a query and a hit, when it is asked why they match."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

#: Lists of plain values, under the names that a hit's explanation gives them.
Reasons: TypeAlias = dict[str, list[dict[str, Any]]]


@dataclass(frozen=True)
class Side:
    modality: str
    vector: np.ndarray
    #: The strongest atoms of its sparse code with their coefficients, if those are known.
    atoms: dict[int, float]


@dataclass(frozen=True)
class Match:
    query: Side
    hit: Side
