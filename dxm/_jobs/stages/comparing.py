"""Intervals and paired tests from the figures of single queries."""

from itertools import combinations
from typing import Any

import numpy as np

from dxm._evaluation import significance
from dxm._report.comparison import AVERAGE, Comparison


def over_queries(
    figures: np.ndarray,
    metrics: list[str],
    runs: list[str],
    directions: list[str],
    groups: np.ndarray | None,
    seed: int,
) -> Comparison:
    """``figures`` is metrics × queries × runs × directions."""
    columns = [(run, direction) for run in runs for direction in (*directions, AVERAGE)]
    pairs = [
        (i, j) for i, j in combinations(range(len(columns)), 2) if columns[i][1] == columns[j][1]
    ]
    scores: list[dict[str, Any]] = []
    tests: list[dict[str, Any]] = []
    n_queries = 0
    for metric, values in zip(metrics, figures, strict=True):
        shares, spreads = map(_with_averages, significance.by_group(values, groups))
        n_queries = n_queries or len(shares)
        means = shares.mean(axis=0).tolist()
        intervals = significance.bootstrap_intervals(spreads, seed).tolist()
        for (run, direction), mean, (low, high) in zip(columns, means, intervals, strict=True):
            what = {"run": run, "direction": direction, "metric": metric}
            scores.append(what | {"value": mean, "low": low, "high": high})
        p_values = significance.randomisation_tests(shares, pairs, len(pairs) * len(metrics), seed)
        for (i, j), p in zip(pairs, p_values.tolist(), strict=True):
            names = {"first": columns[i][0], "second": columns[j][0], "direction": columns[i][1]}
            tests.append(names | {"metric": metric, "difference": means[i] - means[j], "p": p})
    return Comparison(runs, scores, corrected(tests), n_queries, False, groups is not None)


def corrected(tests: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each with its p after Holm's correction for all of them."""
    p_values = significance.holm(np.array([test["p"] for test in tests]))
    return [test | {"p_corrected": p} for test, p in zip(tests, p_values.tolist(), strict=True)]


def _with_averages(values: np.ndarray) -> np.ndarray:
    """A column for each run's directions, each run's followed by their average."""
    averages = values.mean(axis=2, keepdims=True)
    return np.concatenate([values, averages], axis=2).reshape(len(values), -1)
