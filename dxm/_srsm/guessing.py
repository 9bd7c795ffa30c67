"""When kernel SRSM guesses the labels that training rows lack, and how far it trusts them."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dxm._data.labels import Labels
from dxm._estimator.training_set import TrainingSet
from dxm._methods.scaling import Scaling
from dxm._runtime.tasks import run_task
from dxm._srsm import class_codes, spreading

#: With fewer labelled rows than this, unlabelled ones are given labels, up to GRAPH_ROWS in all.
AMPLE_LABELS = 4096
GRAPH_ROWS = 8192


@dataclass(frozen=True)
class Guess:
    #: The training rows, with the given labels and the guessed ones.
    data: TrainingSet
    n_guessed: int = 0
    #: About what share of all these labels is right.
    accuracy: float = 1.0

    def damping(self, chances: np.ndarray) -> float:
        """The calibration takes guessed labels for true. It may be no surer than they are right."""
        sureness = chances.max(axis=1).mean()
        blind = 1 / chances.shape[1]
        return float(np.clip((sureness - self.accuracy) / max(sureness - blind, 1e-9), 0, 0.99))


def _guesses(data: TrainingSet) -> bool:
    """Where a row may have several labels, one without any may truly have none, and is left so."""
    labels = data.all_labels
    n_labelled = len(data.labelled())
    is_ample = n_labelled >= AMPLE_LABELS or n_labelled == len(data)
    return not (is_ample or labels.multilabel or len(labels.classes) > class_codes.MOST_COLUMNS)


def memory(data: TrainingSet) -> int:
    """Bytes for the graph's points, and for their similarities to the labelled ones."""
    n_labelled = len(data.labelled())
    if not n_labelled or not _guesses(data):
        return 0
    n_features = sum(min(width, spreading.WIDEST) for width in data.widths.values())
    as_read = 2 * sum(data.row_values.values())
    of_row = as_read + 3 * (n_features + n_labelled + spreading.BLOCK_ROWS)
    return int(8 * min(len(data), GRAPH_ROWS) * of_row)


def with_guessed_labels(data: TrainingSet, scalings: dict[str, Scaling], seed: int) -> Guess:
    if not _guesses(data):
        return Guess(data)
    labels = data.all_labels
    labelled = data.labelled()
    others = data.where(~labelled.used).sample(GRAPH_ROWS - len(labelled), seed)
    graph = data.where(labelled.used | others.used)
    arguments = (scalings, graph.labels, graph.groups, *graph.slices())
    classes, error_rate = run_task("spread-labels", spreading.guess_labels, *arguments)
    cells = (np.ones(len(graph), bool), (np.flatnonzero(graph.used), classes))
    guessed = Labels(labels.classes, sparse.csr_array(cells, labels.matrix.shape))
    accuracy = 1 - error_rate * len(others) / len(graph)
    return Guess(data.with_labels(guessed), len(others), accuracy)
