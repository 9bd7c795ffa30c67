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
        strata[by_class.indices[by_class.indptr[column] : by_class.indptr[column + 1]]] = column
    order = np.lexsort((np.random.default_rng(seed).permutation(len(labels)), strata))
    return order, np.unique(strata, return_counts=True)[1]


def split_rows(labels: Labels, test_size: float, seed: int) -> dict[str, np.ndarray]:
    """The rows of train and test, each in the source's order. Every class keeps a training row."""
    order, sizes = _shuffled_strata(labels, seed)
    quotas = np.minimum(np.floor(test_size * sizes + 1e-9).astype(int), sizes - 1)
    wanting = [
        s for s in np.argsort(quotas - test_size * sizes, kind="stable") if quotas[s] < sizes[s] - 1
    ]
    quotas[wanting[: max(round(test_size * len(labels)) - quotas.sum(), 0)]] += 1
    in_test = np.zeros(len(labels), bool)
    in_test[order] = np.arange(len(labels)) < np.repeat(np.cumsum(sizes) - sizes + quotas, sizes)
    rows = {"train": np.flatnonzero(~in_test), "test": np.flatnonzero(in_test)}
    return {name: chosen for name, chosen in rows.items() if len(chosen)}


def assign_folds(labels: Labels, folds: int, seed: int) -> np.ndarray:
    """Each row's fold, with every class spread evenly over them."""
    return np.argsort(_shuffled_strata(labels, seed)[0]) % folds


def subset(
    parts: list[Labels], top_classes: int | None, single_label: bool
) -> list[tuple[np.ndarray, Labels]]:
    """For each part, the rows that remain and their labels. Classes are ranked over all parts."""
    parts = align(parts)
    if (top_classes or single_label) and not parts[0].classes:
        raise InputError("--top-classes and --single-label need labels, and there are none.")
    if top_classes:
        largest = np.argsort(-sum(part.sizes for part in parts), kind="stable")[:top_classes]
        parts = [part.under([part.classes[c] for c in sorted(largest)]) for part in parts]
    least, most = int(bool(top_classes or single_label)), 1 if single_label else np.inf
    kept = [np.flatnonzero((part.counts >= least) & (part.counts <= most)) for part in parts]
    return [(rows, part[rows]) for rows, part in zip(kept, parts, strict=True)]
