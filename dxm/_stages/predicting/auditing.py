"""The given labels and pairs that are likeliest wrong."""

from collections.abc import Sequence

import numpy as np

from dxm._errors import InputError, warn
from dxm._stages.predicting.classes import Findings, classes_of, classify
from dxm._stages.predicting.held_out import Folds
from dxm._stages.predicting.pairs import chance_of_mismatch, pair_ranks
from dxm._store.dataset import Split
from dxm.base import Method

#: One label in twenty is taken to be wrong.
ODDS_BEFOREHAND = 1 / 19


def audit_parts(
    model: Method, parts: Sequence[Split], folds: Folds, seed: int
) -> tuple[Findings, np.ndarray]:
    """The findings for the parts' rows end to end, and the rows with the most suspect first."""
    _warn_of_unjudged_labels(model, parts)
    n_rows = len(folds.groups)
    found = {name: np.full(n_rows, None) for name in ("label", "labels")}
    found |= {name: np.full(n_rows, np.nan) for name in ("confidence", "label_odds")}
    ranks = np.full(n_rows, np.nan)
    starts = np.cumsum([0, *map(len, parts)])
    for judge, unseen in folds.judges(model):
        for part, start in zip(parts, starts, strict=False):
            rows = np.flatnonzero(unseen[start : start + len(part)])
            places = start + rows
            ranks[places] = pair_ranks(judge, part, rows, folds.groups[places], seed)
            if len(rows) and classes_of(judge):
                for name, values in classify(judge, part, rows).items():
                    found[name][places] = values

    of_label = 1 - 1 / (1 + ODDS_BEFOREHAND * found.pop("label_odds"))
    of_pair = chance_of_mismatch(ranks)
    suspicion = np.fmax(of_label, of_pair)
    if np.isnan(suspicion).all():
        raise InputError(
            "There is nothing to audit: no row has a label that the model can judge, or a pair "
            "that it can compare with another row's."
        )
    doubt = np.where(suspicion == of_label, "label", "pair").astype(object)
    doubt[np.isnan(suspicion)] = None
    given = np.full(n_rows, None)
    given[:] = ["; ".join(part._labels.names(row)) for part in parts for row in range(len(part))]
    given[given == ""] = None
    found |= {
        "given": given,
        "doubt": doubt,
        "suspicion": suspicion,
        "label_suspicion": of_label,
        "pair_suspicion": of_pair,
    }
    return found, np.lexsort((-ranks, -suspicion))


def _warn_of_unjudged_labels(model: Method, parts: Sequence[Split]) -> None:
    given = [str(name) for part in parts for name in part._labels.in_use().classes]
    classes = set(classes_of(model))
    strangers = [name for name in dict.fromkeys(given) if name not in classes]
    if strangers and not classes:
        warn("This model gives no probabilities of classes, so only pairs are audited.")
    elif strangers:
        warn(
            f"The model doesn't know {len(strangers)} of the given labels, such as "
            f"{strangers[0]!r}, so it can't judge them."
        )
