"""Choosing rows: a stratified split, and the papers' subsets."""

import numpy as np

from dxm._data.labels import Labels, align
from dxm._errors import InputError


def _shuffled_strata(labels: Labels, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows by class, shuffled within each, and the classes' sizes.

    A row with several labels counts for its rarest, and unlabelled rows form a class.
    """
    strata = np.full(len(labels), -1)
    by_class = labels.matrix.tocsc()
    for column in np.argsort(-labels.sizes, kind="stable"):
        members = by_class.indices[by_class.indptr[column] : by_class.indptr[column + 1]]
        strata[members] = column
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    order = np.lexsort((shuffled, strata))
    _, sizes = np.unique(strata, return_counts=True)
    return order, sizes


def split_rows(labels: Labels, test_size: float, seed: int) -> dict[str, np.ndarray]:
    """The rows of train and test, each in the source's order. Every class keeps a training row."""
    order, sizes = _shuffled_strata(labels, seed)
    shares = test_size * sizes
    quotas = np.minimum(np.floor(shares + 1e-9).astype(int), sizes - 1)

    # The rows that rounding down left over go to the classes that lost most by it.
    left_over = max(round(test_size * len(labels)) - quotas.sum(), 0)
    by_loss = np.argsort(quotas - shares, kind="stable")
    with_room = [stratum for stratum in by_loss if quotas[stratum] < sizes[stratum] - 1]
    quotas[with_room[:left_over]] += 1

    starts = np.cumsum(sizes) - sizes
    place_in_class = np.arange(len(labels)) - np.repeat(starts, sizes)
    in_test = np.zeros(len(labels), bool)
    in_test[order] = place_in_class < np.repeat(quotas, sizes)
    rows = {"train": np.flatnonzero(~in_test), "test": np.flatnonzero(in_test)}
    return {name: chosen for name, chosen in rows.items() if len(chosen)}


def assign_folds(labels: Labels, folds: int, seed: int) -> np.ndarray:
    """Each row's fold, with every class spread evenly over them."""
    order, _ = _shuffled_strata(labels, seed)
    return np.argsort(order) % folds


def subset(
    parts: list[Labels], top_classes: int | None, single_label: bool
) -> list[tuple[np.ndarray, Labels]]:
    """For each part, the rows that remain and their labels. Classes are ranked over all parts."""
    parts = align(parts)
    if (top_classes or single_label) and not parts[0].classes:
        raise InputError("--top-classes and --single-label need labels, and there are none.")
    if top_classes:
        sizes = sum(part.sizes for part in parts)
        largest = np.argsort(-sizes, kind="stable")[:top_classes]
        classes = [parts[0].classes[column] for column in sorted(largest)]
        parts = [part.under(classes) for part in parts]
    least = 1 if top_classes or single_label else 0
    most = 1 if single_label else np.inf
    kept = [np.flatnonzero((part.counts >= least) & (part.counts <= most)) for part in parts]
    return [(rows, part[rows]) for rows, part in zip(kept, parts, strict=True)]
