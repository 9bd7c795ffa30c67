"""How sure a mean is: bootstrap intervals and paired randomisation tests over queries.

``values`` always has a row for each query and a column for each mean. All columns share the
same random draws, which one matrix product then applies.
"""

import numpy as np
from scipy.special import logsumexp, stdtr, stdtrit

RESAMPLES = 2000
FEWEST_FLIPS = 10_000
FLIPS_A_TEST = 100  # so that a corrected p can still fall to 0.01
BATCH_DRAWS = 1 << 22


def _batches(total: int, n_queries: int) -> list[range]:
    step = max(BATCH_DRAWS // n_queries, 1)
    return [range(start, min(start + step, total)) for start in range(0, total, step)]


def by_group(values: np.ndarray, groups: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Two arrays with a row for each group, since a group's queries are not independent.

    NaN in ``values`` is a query that doesn't count, and a group without any other is left out. The
    column means of both arrays are those of the queries. The first, for the tests, is each group's
    sum divided by the mean size of a group. The second, for the bootstrap, adds the first-order
    effect of the group's size on that divisor.
    """
    counted = ~np.isnan(values)
    groups = np.arange(len(values)) if groups is None else groups
    sums = np.zeros((groups.max() + 1, *values.shape[1:]))
    counts = np.zeros_like(sums)
    np.add.at(sums, groups, np.nan_to_num(values))
    np.add.at(counts, groups, counted)
    has_value = counts.reshape(len(counts), -1).any(axis=1)
    sums, counts = sums[has_value], counts[has_value]
    usual_count = counts.mean(axis=0)
    shares = sums / usual_count
    return shares, shares + shares.mean(axis=0) * (1 - counts / usual_count)


def bootstrap_intervals(values: np.ndarray, seed: int) -> np.ndarray:
    """The 2.5th and 97.5th percentiles of each column's mean."""
    rng = np.random.default_rng([seed, 0])
    n = len(values)
    means = []
    for batch in _batches(RESAMPLES, n):
        times_drawn = [np.bincount(rng.integers(n, size=n), minlength=n) for _ in batch]
        means.append(np.array(times_drawn, float) @ values / n)
    return np.percentile(np.concatenate(means), [2.5, 97.5], axis=0).T


def randomisation_tests(
    values: np.ndarray, pairs: list[tuple[int, int]], n_tests: int, seed: int
) -> np.ndarray:
    """Two-sided p for the mean difference of each pair of columns, by flipping its signs.

    With few queries every flip is tried, and p is exact.
    """
    rng = np.random.default_rng([seed, 1])
    n = len(values)
    flips = max(FEWEST_FLIPS, FLIPS_A_TEST * n_tests)
    exact = 2**n <= flips
    if exact:
        flips = 2**n
    first, second = np.array(pairs, int).reshape(-1, 2).T
    totals = values.sum(axis=0)
    # Equal sums count, despite rounding.
    observed = np.abs(totals[first] - totals[second]) - 1e-12 * n
    extreme = np.zeros(len(pairs))
    for batch in _batches(flips, max(n, len(pairs))):
        if exact:
            bits = (np.array(batch)[:, None] >> np.arange(n)) & 1
        else:
            bits = rng.integers(2, size=(len(batch), n), dtype=bool)
        signs = 2.0 * bits - 1
        sums = signs @ values
        differences = np.abs(sums[:, first] - sums[:, second])
        extreme += (differences >= observed).sum(axis=0)
    if exact:
        return extreme / flips
    return (extreme + 1) / (flips + 1)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Adjusted so that the chance of any false finding in the family is at most the level."""
    order = np.argsort(p_values, kind="stable")
    tests_left = np.arange(len(order), 0, -1)
    adjusted = np.maximum.accumulate(p_values[order] * tests_left)
    return np.minimum(adjusted, 1.0)[np.argsort(order)]


def corrected_t_test(differences: np.ndarray, test_over_train: float) -> float:
    """Two-sided p for a mean difference over random splits (Nadeau and Bengio, 2003).

    The splits share rows, so their differences are correlated. The variance of the mean is taken
    as 1/n + test size/training size times that of one difference, in place of 1/n times.
    """
    n = len(differences)
    error = np.sqrt((1 / n + test_over_train) * differences.var(ddof=1))
    if not error:
        return 0.0 if differences.any() else 1.0
    return float(2 * stdtr(n - 1, -abs(differences.mean()) / error))


def corrected_margin(std: float, n: int, test_over_train: float) -> float:
    """Half the 95% interval of a mean over n splits, under the same correction."""
    return float(stdtrit(n - 1, 0.975) * np.sqrt(1 / n + test_over_train) * std)


def chances_of_low_means(values: np.ndarray, means: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Chernoff's bound on the chance that so many random ``values`` have so low a mean.

    Unlike a t-test, it holds for few queries, and for values that are nearly all 0 or all 1.
    """
    # Rounding down leaves few distinct values, and can only raise the bound.
    distinct, counts = np.unique(np.floor(values * 1024) / 1024, return_counts=True)
    rates = np.geomspace(0.01, 100, 50)[:, None] / (values.std() or 1.0)
    moments = logsumexp(-rates * distinct, b=counts / len(values), axis=1, keepdims=True)
    return np.exp(sizes * (moments + rates * means).min(axis=0, initial=0))
