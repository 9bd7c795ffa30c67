"""From a modality's features to the network's inputs."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.preprocessing import normalize

MOST_FEATURES = 4096

Arrays = dict[str, np.ndarray]


def block_statistics(features: Arrays, labels: np.ndarray | None) -> dict[str, Any]:
    """Each feature's mean and variance in one block, as it is and under the root."""
    return {
        modality: {
            "rows": len(rows),
            "negative": bool((rows < 0).any()),
            "plain": _moments(rows),
            "root": _moments(np.sqrt(np.abs(rows, dtype=np.float64))),
        }
        for modality, rows in features.items()
    }


def _moments(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return rows.mean(axis=0, dtype=np.float64), rows.var(axis=0, dtype=np.float64)


def fit_scaling(blocks: Iterable[dict[str, Any]]) -> dict[str, Any] | None:
    """One modality's scaling, from its blocks' statistics. It is None if no feature varies."""
    blocks = list(blocks)
    root = not any(block["negative"] for block in blocks)
    sizes = [block["rows"] for block in blocks]
    means, variances = zip(*(block["root" if root else "plain"] for block in blocks), strict=True)
    mean = np.average(means, axis=0, weights=sizes)
    spread = np.sqrt(np.average(variances + (means - mean) ** 2, axis=0, weights=sizes))
    varying = np.flatnonzero(spread > 1e-7 * np.abs(mean))
    if not len(varying):
        return None
    by_spread = varying[np.argsort(-spread[varying], kind="stable")]
    columns = np.sort(by_spread[:MOST_FEATURES])
    # Large units are evened out, but a rare word isn't blown up.
    divisor = np.maximum(spread[columns], np.median(spread[columns]))
    return {
        "root": root,
        "columns": columns,
        "mean": mean[columns],
        "divisor": divisor,
        "left_out": len(varying) - len(columns),
    }


def scaled(rows: np.ndarray, scaling: dict[str, Any]) -> np.ndarray:
    """Centred rows whose values have a mean square of 1. An empty row stays zero."""
    filled = rows.any(axis=1, keepdims=True)
    values = rows[:, scaling["columns"]].astype(np.float64)
    if scaling["root"]:
        values = np.sign(values) * np.sqrt(np.abs(values))
    values = np.where(filled, (values - scaling["mean"]) / scaling["divisor"], 0.0)
    return unit(values) * np.sqrt(values.shape[1])


def unit(rows: np.ndarray) -> np.ndarray:
    return normalize(rows) if len(rows) else rows


def scaled_block(
    scalings: dict[str, Any], features: Arrays, labels: np.ndarray | None
) -> tuple[Arrays, np.ndarray | None]:
    return {m: scaled(rows, scalings[m]).astype(np.float32) for m, rows in features.items()}, labels
