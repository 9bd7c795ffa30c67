"""Why a query and a hit match: the classes that they share."""

from typing import Any

import numpy as np

from dxm._estimator.matches import Match

SHOWN = 3
FAINT = 0.05  # beside the leading class, one that adds less than this isn't worth naming


def shared_classes(match: Match, classes: np.ndarray) -> list[dict[str, Any]]:
    """Those for which both score high, for vectors that start with a score for each class."""
    of_query, of_hit = match.query.vector[: len(classes)], match.hit.vector[: len(classes)]
    together = np.maximum(of_query, 0) * np.maximum(of_hit, 0)
    return [
        {"label": str(classes[c]), "query": float(of_query[c]), "hit": float(of_hit[c])}
        for c in np.argsort(-together, kind="stable")[:SHOWN]
        if together[c] > FAINT * together.max()
    ]
