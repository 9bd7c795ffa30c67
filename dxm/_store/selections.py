"""Some of an array's rows, without a copy."""

from dataclasses import dataclass

import numpy as np

from dxm._data.matrices import Matrix
from dxm._store.arrays import LazyRows


@dataclass(frozen=True, eq=False)
class Selection(LazyRows):
    source: LazyRows
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (len(self.rows), *self.source.shape[1:])

    def read(self, start: int = 0, stop: int | None = None) -> Matrix:
        return self.source[self.rows[start:stop]]
