"""Intervals and paired tests from the metric values of single queries."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np

from dxm._errors import warn
from dxm._metrics import significance
from dxm._report.comparison import AVERAGE, Comparison

#: The parameters that are taken for a method's seed.
SEED_NAMES = ("random_state", "seed", "random_seed")


def without_seed(params: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in params.items() if name not in SEED_NAMES}


def over_queries(
    per_query: np.ndarray,
    metrics: list[str],
    runs: Mapping[str, Any],
    directions: list[str],
    groups: np.ndarray | None,
    seed: int,
) -> Comparison:
    """``per_query`` is metrics × queries × runs × directions.

    ``runs`` has, by name, all that made a run but for its seed. Where that is equal, only the seed
    can explain a difference, however many queries show it, and so p is 1.
    """
    columns = [(run, direction) for run in runs for direction in (*directions, AVERAGE)]
    pairs = [
        (i, j) for i, j in combinations(range(len(columns)), 2) if columns[i][1] == columns[j][1]
    ]
    for one, other in combinations(runs, 2):
        if runs[one] == runs[other]:
            warn(f"{one} and {other} differ in their seed at most, so neither beats the other.")
    scores: list[dict[str, Any]] = []
    tests: list[dict[str, Any]] = []
    n_queries = 0
    for metric, values in zip(metrics, per_query, strict=True):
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
            same_method = runs[columns[i][0]] == runs[columns[j][0]]
            outcome = {"difference": means[i] - means[j], "p": 1.0 if same_method else p}
            tests.append(names | {"metric": metric} | outcome)
    return Comparison(list(runs), scores, corrected(tests), n_queries, False, groups is not None)


def corrected(tests: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each with its p after Holm's correction for all of them."""
    p_values = significance.holm(np.array([test["p"] for test in tests]))
    return [test | {"p_corrected": p} for test, p in zip(tests, p_values.tolist(), strict=True)]


def _with_averages(values: np.ndarray) -> np.ndarray:
    """A column for each run's directions, each run's followed by their average."""
    averages = values.mean(axis=2, keepdims=True)
    return np.concatenate([values, averages], axis=2).reshape(len(values), -1)
