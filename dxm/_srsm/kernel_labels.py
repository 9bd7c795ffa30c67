"""Kernel SRSM with awkward labels: guessing those that rows lack, and shortening very many."""

from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from scipy import linalg, sparse

from dxm._data.groups import first_rows, numbered
from dxm._data.labels import Labels
from dxm._data.matrices import Matrix, divide_rows, in_blocks, unit_rows
from dxm._estimator.training_set import TrainingSet, read_by_modality
from dxm._methods.pairs.folds import folds_of
from dxm._methods.scaling import Scaling
from dxm._runtime.rows import Slice, ranges
from dxm._runtime.tasks import run_task

#: With fewer labelled rows than this, unlabelled ones are given labels, up to GRAPH_ROWS in all.
AMPLE_LABELS = 4096
GRAPH_ROWS = 8192
NEIGHBOURS = 10
REACH = 0.9  # the share of a label that passes on along an edge
STEPS = 40
RIDGE = 0.5
BLOCK_ROWS = 1024
WIDEST = 4096
MOST_COLUMNS = 512


@dataclass(frozen=True)
class Guess:
    #: The training rows, with the given labels and the guessed ones.
    data: TrainingSet
    n_guessed: int = 0
    #: About what share of all these labels is right.
    accuracy: float = 1.0

    def damping(self, chances: np.ndarray) -> float:
        """The share of the uniform distribution to mix into class probabilities.

        The calibration takes guessed labels for true, and so is too sure. This brings the mean
        of the largest of ``chances``, of shape (n_rows, n_classes), down to ``accuracy``.
        """
        sureness = chances.max(axis=1).mean()
        blind = 1 / chances.shape[1]
        return float(np.clip((sureness - self.accuracy) / max(sureness - blind, 1e-9), 0, 0.99))


def _guesses(data: TrainingSet) -> bool:
    """Whether to guess. Not if a row may have several labels: it may then truly have none."""
    labels = data.all_labels
    n_labelled = len(data.labelled())
    is_ample = n_labelled >= AMPLE_LABELS or n_labelled == len(data)
    return not (is_ample or labels.multilabel or len(labels.classes) > MOST_COLUMNS)


def guessing_memory(data: TrainingSet) -> int:
    """Bytes for the graph's points, and for their similarities to the labelled ones."""
    n_labelled = len(data.labelled())
    if not n_labelled or not _guesses(data):
        return 0
    n_features = sum(min(width, WIDEST) for width in data.widths.values())
    as_read = 2 * sum(data.row_values.values())
    of_row = as_read + 3 * (n_features + n_labelled + BLOCK_ROWS)
    return int(8 * min(len(data), GRAPH_ROWS) * of_row)


def with_guessed_labels(data: TrainingSet, scalings: dict[str, Scaling], seed: int) -> Guess:
    if not _guesses(data):
        return Guess(data)
    labels = data.all_labels
    labelled = data.labelled()
    others = data.where(~labelled.used).sample(GRAPH_ROWS - len(labelled), seed)
    graph = data.where(labelled.used | others.used)
    arguments = (scalings, graph.labels, graph.groups, *graph.slices())
    classes, error_rate = run_task("spread-labels", guess_labels, *arguments)
    cells = (np.ones(len(graph), bool), (np.flatnonzero(graph.used), classes))
    guessed = Labels(labels.classes, sparse.csr_array(cells, labels.matrix.shape))
    accuracy = 1 - error_rate * len(others) / len(graph)
    return Guess(data.with_labels(guessed), len(others), accuracy)


def guess_labels(
    scalings: dict[str, Scaling], labels: Labels, groups: np.ndarray, *slices: Slice
) -> tuple[np.ndarray, float]:
    """Each row's class, given or guessed, and the share of wrong guesses for held-out rows.

    Labels spread over a graph of neighbours (Zhou et al., NIPS 2003), which follows the shape of
    the data. A ridge classifier has an equal say, since it does better where classes overlap.
    """
    points = _side_by_side(scalings, slices)
    graph = _graph(points, groups)
    known = np.flatnonzero(labels.counts)
    marks = labels.matrix[known].toarray().astype(float)
    similarities = points @ points[known].T

    def guess(chosen: np.ndarray) -> np.ndarray:
        scores = _spread(graph, known[chosen], marks[chosen])
        scores += _ridge(similarities[:, chosen], known[chosen], marks[chosen])
        return scores.argmax(axis=1)

    given = marks.argmax(axis=1)
    classes = guess(np.arange(len(known)))
    classes[known] = given
    errors = 0
    for fold in _folds_by_class(groups[known], given):
        guessed = guess(np.setdiff1d(np.arange(len(known)), fold))
        errors += int((guessed[known[fold]] != given[fold]).sum())
    return classes, float(errors / len(known))


def _folds_by_class(groups: np.ndarray, classes: np.ndarray) -> list[np.ndarray]:
    """Each class is dealt out over the folds, so that most of it stays in every fit."""
    order = np.argsort(classes, kind="stable")
    return [order[fold] for fold in folds_of(numbered(groups[order]))]


def _side_by_side(scalings: dict[str, Scaling], slices: tuple[Slice, ...]) -> np.ndarray:
    """The rows as unit vectors, with all modalities' scaled features joined."""
    parts = [
        in_blocks(partial(_narrowed, scalings[modality]), rows)
        for modality, rows in read_by_modality(*slices).items()
    ]
    return unit_rows(np.hstack(parts))


def _narrowed(scaling: Scaling, raw: Matrix) -> np.ndarray:
    """Very many features are added up in fewer, with random signs, which keeps their cosines."""
    rows = scaling(raw)
    width = rows.shape[1]
    if width <= WIDEST:
        return rows
    signs = np.random.default_rng(0).choice([-1.0, 1.0], width)
    return rows @ sparse.csr_array((signs, (np.arange(width), np.arange(width) % WIDEST)))


def _graph(points: np.ndarray, groups: np.ndarray) -> sparse.csr_array:
    """The normalised graph of nearest neighbours, of shape (n_rows, n_rows).

    A row's neighbours come from other groups. Within its own, it is joined to the first row only.
    """
    n_rows = len(points)
    count = min(NEIGHBOURS, n_rows - 1)
    nearest = []
    for start, stop in ranges(n_rows, BLOCK_ROWS):
        cosines = np.round(points[start:stop] @ points.T, 9)
        cosines[groups[start:stop, None] == groups] = -np.inf
        nearest.append(np.argpartition(-cosines, count - 1, axis=1)[:, :count])
    ends = np.column_stack([np.vstack(nearest), first_rows(groups)[groups]])
    starts = np.repeat(np.arange(n_rows), ends.shape[1])
    weights = (starts != ends.ravel()).astype(float)
    edges = sparse.csr_array((weights, (starts, ends.ravel())), shape=(n_rows, n_rows))
    edges = edges + edges.T
    scales = sparse.diags_array(1 / np.sqrt(edges.sum(axis=1)))
    return scales @ edges @ scales


def _spread(graph: sparse.csr_array, rows: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Every row's class scores, spread from ``rows``, whose 0/1 labels are ``marks``."""
    sources = np.zeros((graph.shape[0], marks.shape[1]))
    sources[rows] = marks
    amounts = sources
    for _ in range(STEPS):
        amounts = REACH * (graph @ amounts) + sources
    # A class whose few rows lie in a crowd would otherwise take all of it.
    amounts *= marks.sum(axis=0) / np.maximum(amounts.sum(axis=0), 1e-300)
    return divide_rows(amounts, amounts.sum(axis=1))


def _ridge(similarities: np.ndarray, rows: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Every row's class scores, from its ``similarities`` to the labelled ``rows``."""
    system = similarities[rows] + RIDGE * np.eye(len(rows))
    return similarities @ linalg.solve(system, marks - marks.mean(axis=0), assume_a="pos")


def shortened(chances: np.ndarray, seed: int) -> np.ndarray:
    """Inner products stay as they were, to within about 4% of the two rows' lengths."""
    n_classes = chances.shape[1]
    return chances if n_classes <= MOST_COLUMNS else chances @ _codes(n_classes, seed)


@lru_cache(maxsize=2)
def _codes(n_classes: int, seed: int) -> np.ndarray:
    """A row of random signs for each class, from a stream that NumPy promises never to change."""
    words = np.random.PCG64(seed).random_raw(n_classes * MOST_COLUMNS // 64)
    bits = np.unpackbits(words.astype("<u8").view(np.uint8)).reshape(n_classes, MOST_COLUMNS)
    return (2.0 * bits - 1) / np.sqrt(MOST_COLUMNS)
