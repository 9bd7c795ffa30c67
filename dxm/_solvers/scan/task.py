"""What one pass over some codes is given, and the space that it works in."""

from typing import NamedTuple

import numpy as np

from dxm._solvers.jit import inlined
from dxm._solvers.scan.bounds import Prepared, QueryTerm, prepare
from dxm._solvers.scan.codes import TILE, QuantisedRows
from dxm._solvers.simd.fixed_point import ROWS

Queries = tuple[Prepared, Prepared]  # by term


class ScanTask(NamedTuple):
    """Some tiles of codes. A score of one term has it twice, so that one compiled kernel serves."""

    query_terms: tuple[QueryTerm, QueryTerm]
    codes: tuple[QuantisedRows, QuantisedRows]
    n_terms: int
    #: For each row of the codes: its item's number, and whether that may be a hit. An empty
    #: ``wanted`` stands for all, and saves reading it.
    items: np.ndarray
    wanted: np.ndarray
    first_tile: int
    stop_tile: int


class Scratch(NamedTuple):
    """For a tile. ``sums`` has ``ROWS`` queries' for each term."""

    sums: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    ones: np.ndarray
    everything: np.ndarray


@inlined
def begin(task: ScanTask) -> tuple[Queries, Scratch]:
    first = prepare(task.query_terms[0], task.codes[0])
    second = prepare(task.query_terms[1], task.codes[1]) if task.n_terms > 1 else first
    scratch = Scratch(
        np.zeros((2, ROWS, TILE), np.float32),
        np.zeros(TILE, np.float32),
        np.zeros(TILE, np.float32),
        np.ones(TILE, np.float32),
        np.ones(TILE, np.bool_),
    )
    return (first, second), scratch
