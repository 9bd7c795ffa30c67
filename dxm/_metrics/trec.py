"""Scores for TREC's run files."""

import numpy as np

LARGEST = float(np.finfo(np.float32).max) / 2  # which leaves room below the lowest


def strictly_falling(scores: np.ndarray) -> list[float]:
    """One query's ranked scores, with each tie lowered just enough to keep its place.

    trec_eval ignores the ranks. It sorts by score, in single precision, and breaks ties by id.
    """
    written = []
    above = np.float32(np.inf)
    for score in np.clip(scores, -LARGEST, LARGEST).tolist():
        if np.float32(score) >= above:
            score = float(np.nextafter(above, np.float32(-np.inf)))
        above = np.float32(score)
        written.append(score)
    return written
