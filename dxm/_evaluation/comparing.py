"""Intervals and paired tests from the metric values of single queries."""

from collections.abc import Mapping
from functools import partial
from itertools import combinations, permutations
from typing import Any

import numpy as np

from dxm._errors import warn
from dxm._metrics import significance
from dxm._metrics.evaluator import overall
from dxm._metrics.names import Metric
from dxm._report.comparison import AVERAGE, Column, Comparison, across

#: The parameters that are taken for a method's seed.
SEED_NAMES = ("random_state", "seed", "random_seed")


def without_seed(params: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in params.items() if name not in SEED_NAMES}


def is_tested(names: list[str], first: str, second: str, baseline: str | None) -> bool:
    """Each two are tested once, or else only the baseline against each other one."""
    if baseline is None:
        return names.index(first) < names.index(second)
    return first == baseline != second


def over_queries(
    per_query: np.ndarray,
    metrics: list[str],
    runs: Mapping[str, Any],
    directions: list[str],
    groups: np.ndarray | None,
    seed: int,
    baseline: str | None = None,
) -> Comparison:
    """``per_query`` is metrics × queries × runs × directions. The tests are not yet corrected.

    ``runs`` has, by name, all that made a run but for its seed. Where that is equal, only the seed
    can explain a difference, however many queries show it, and so p is 1.
    """
    places = [(run, direction) for run in runs for direction in (*directions, None)]
    pairs = [
        (i, j)
        for (i, (one, direction)), (j, (other, its_direction)) in permutations(enumerate(places), 2)
        if direction == its_direction and is_tested(list(runs), one, other, baseline)
    ]
    for one, other in combinations(runs, 2):
        if runs[one] == runs[other]:
            warn(f"{one} and {other} differ in their seed at most, so neither beats the other.")
    scores: list[dict[str, Any]] = []
    tests: list[dict[str, Any]] = []
    n_queries = 0
    for metric, values in zip(metrics, per_query, strict=True):
        columns = [(run, direction or across(metric)) for run, direction in places]
        shares, spreads = (_with_all(one, metric) for one in significance.by_group(values, groups))
        n_queries = n_queries or len(shares)
        about = [{"run": run, "direction": d, "metric": metric} for run, d in columns]
        if metric == "median_rank":  # no mean over queries, so neither resampling applies
            medians = _medians(values, groups is not None)
            for what, median in zip(about, medians, strict=True):
                scores.append(what | {"value": median, "low": None, "high": None})
            continue
        means = shares.mean(axis=0).tolist()
        intervals = significance.bootstrap_intervals(spreads, seed).tolist()
        for what, mean, (low, high) in zip(about, means, intervals, strict=True):
            scores.append(what | {"value": mean, "low": low, "high": high})
        p_values = significance.randomisation_tests(shares, pairs, len(pairs) * len(metrics), seed)
        for (i, j), p in zip(pairs, p_values.tolist(), strict=True):
            names = {"first": columns[i][0], "second": columns[j][0], "direction": columns[i][1]}
            same_method = runs[columns[i][0]] == runs[columns[j][0]]
            outcome = {"difference": means[i] - means[j], "p": 1.0 if same_method else p}
            tests.append(names | {"metric": metric} | outcome)
    return Comparison(list(runs), scores, tests, n_queries, False, groups is not None, baseline)


def corrected(tests: list[dict[str, Any]], columns: list[Column]) -> list[dict[str, Any]]:
    """Those in a table's columns, each with its p after Holm's correction for all of them."""
    tests = [test for test in tests if (test["direction"], test["metric"]) in columns]
    p_values = significance.holm(np.array([test["p"] for test in tests]))
    return [test | {"p_corrected": p} for test, p in zip(tests, p_values.tolist(), strict=True)]


def over_directions(values: Any, metric: str, axis: int) -> np.ndarray:
    """Their average or, for ``rsum``, their sum."""
    return np.mean(values, axis) if across(metric) == AVERAGE else np.sum(values, axis)


def _with_all(values: np.ndarray, metric: str) -> np.ndarray:
    """A column for each run's directions, each run's followed by one for all of them."""
    together = over_directions(values, metric, axis=2)[..., None]
    return np.concatenate([values, together], axis=2).reshape(len(values), -1)


def _medians(ranks: np.ndarray, grouped: bool) -> list[float]:
    """From queries × runs × directions, in the order of ``_with_all``."""
    median = partial(overall, Metric("median_rank"), grouped=grouped)
    return list(_with_all(np.apply_along_axis(median, 0, ranks)[None], "median_rank")[0].tolist())
