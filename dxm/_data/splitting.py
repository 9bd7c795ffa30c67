"""Choosing rows: splits and folds that keep groups whole, and the papers' subsets."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from dxm._data import parameters as rules
from dxm._data.groups import labels_of_groups, numbered
from dxm._data.labels import Labels, align
from dxm._data.texts import Texts, as_texts
from dxm._errors import InputError, warn

SPLITS = ("train", "val", "test", "gallery")
TEST_SIZE = rules.Rule("a number from 0 to below 1", lambda x: rules.FRACTION.accepts(x) and x < 1)


@dataclass(frozen=True)
class SplitOptions:
    test_size: float = 0.25
    seed: int = 0
    validation: str = "train"
    resplit: bool = False

    def __post_init__(self) -> None:
        TEST_SIZE.check("test_size", self.test_size)
        rules.COUNT_OR_ZERO.check("seed", self.seed)
        rules.one_of("train", "keep", "drop").check("validation", self.validation)
        rules.BOOLEAN.check("resplit", self.resplit)


def assign_splits(
    labels: Labels, given: Texts | None, groups: np.ndarray | None, options: SplitOptions
) -> dict[str, np.ndarray]:
    """The rows of each split that has any, in the source's order.

    ``given`` has one of ``SPLITS`` for each row, if the source states them.
    """
    if given is None or options.resplit:
        return split_rows(labels, options.test_size, options.seed, groups)
    names = as_texts(given)
    rows = {name: np.flatnonzero(pc.equal(names, name)) for name in SPLITS}
    n_validation = len(rows["val"])
    if n_validation and options.validation == "train":
        warn(
            f"The source has {n_validation} validation rows. They join train, which `dxm tune` "
            "cuts into folds. --validation keep would keep them apart."
        )
        rows["train"] = np.union1d(rows["train"], rows["val"])
    if options.validation != "keep":
        del rows["val"]
    splits = {name: chosen for name, chosen in rows.items() if len(chosen)}
    if not splits:
        raise InputError("Every row is a validation row, so --validation drop leaves none.")
    if "test" not in splits and "train" in splits:
        warn("There is no test split: this data set can be fitted on, but not run. See --resplit.")
    elif "train" not in splits and not {"test", "gallery"} <= set(splits):
        warn("There is no train split: of the methods, only cosine can run. See --resplit.")
    return splits


def strata_of(labels: Labels) -> np.ndarray:
    """Each row's class: the rarest if it has several, and -1 if it has none."""
    strata = np.full(len(labels), -1)
    by_class = labels.matrix.tocsc()
    for column in np.argsort(-labels.sizes, kind="stable"):
        members = by_class.indices[by_class.indptr[column] : by_class.indptr[column + 1]]
        strata[members] = column
    return strata


def _shuffled_strata(labels: Labels, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows by class, shuffled within each, and the classes' sizes."""
    keys = strata_of(labels)
    _, sizes = np.unique(keys, return_counts=True)
    # One key for the class and the place in it, which sorts in half the memory of two.
    keys *= len(labels)
    keys += np.random.default_rng(seed).permutation(len(labels))
    return np.argsort(keys), sizes


def split_rows(
    labels: Labels, test_size: float, seed: int, groups: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """The rows of train and test, each in the source's order. Every class keeps a training row."""
    if groups is None:
        in_test = _draw_test(labels, test_size, seed)
    else:
        groups = numbered(groups)
        in_test = _draw_test(labels_of_groups(labels, groups), test_size, seed)[groups]
    rows = {"train": np.flatnonzero(~in_test), "test": np.flatnonzero(in_test)}
    return {name: chosen for name, chosen in rows.items() if len(chosen)}


def _draw_test(labels: Labels, test_size: float, seed: int) -> np.ndarray:
    order, sizes = _shuffled_strata(labels, seed)
    shares = test_size * sizes
    quotas = np.minimum(np.floor(shares + 1e-9).astype(int), sizes - 1)

    # The rows that rounding down left over go to the classes that lost most by it.
    left_over = max(round(test_size * len(labels)) - quotas.sum(), 0)
    by_loss = np.argsort(quotas - shares, kind="stable")
    with_room = [stratum for stratum in by_loss if quotas[stratum] < sizes[stratum] - 1]
    quotas[with_room[:left_over]] += 1
    return _first_of_each(order, sizes, quotas)


def _first_of_each(order: np.ndarray, sizes: np.ndarray, quotas: np.ndarray) -> np.ndarray:
    """True for the rows that come first in their class, up to its quota."""
    starts = np.cumsum(sizes) - sizes
    chosen = np.zeros(len(order), bool)
    for start, count in zip(starts, np.minimum(quotas, sizes), strict=True):
        chosen[order[start : start + count]] = True
    return chosen


def split_by_count(
    labels: Labels, count: int, seed: int, groups: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """``count`` groups of each class are train, with those that have no label. The rest is test."""
    unit = "rows" if groups is None else "groups"
    groups = np.arange(len(labels)) if groups is None else numbered(groups)
    of_groups = labels_of_groups(labels, groups)
    strata = strata_of(of_groups)
    columns, sizes = np.unique(strata[strata >= 0], return_counts=True)
    if not len(columns):
        raise InputError("--train-per-class needs labels, and there are none. Use --test-size.")
    if sizes.min() <= count:
        name = str(labels.classes[columns[sizes.argmin()]])
        rule = ", counting each for its rarest label" if of_groups.multilabel else ""
        raise InputError(
            f"The class {name!r} has {sizes.min()} {unit}{rule}, so --train-per-class {count} "
            "leaves it none to test. Take fewer, or use --test-size."
        )
    order, sizes = _shuffled_strata(of_groups, seed)
    in_train = (_first_of_each(order, sizes, np.full(len(sizes), count)) | (strata < 0))[groups]
    return {"train": np.flatnonzero(in_train), "test": np.flatnonzero(~in_train)}


def whole_groups(
    groups: np.ndarray, is_offered: np.ndarray, n_rows: int, rng: np.random.Generator
) -> np.ndarray:
    """True for ``n_rows`` of the offered rows, drawn group by group, or for as many as fit."""
    sizes = np.bincount(groups[is_offered], minlength=groups.max() + 1)
    waiting = rng.permutation(np.flatnonzero(sizes))
    is_chosen = np.zeros(len(sizes), bool)
    while len(waiting := waiting[sizes[waiting] <= n_rows]):
        n_taken = np.cumsum(sizes[waiting]).searchsorted(n_rows, "right")
        taken, waiting = np.split(waiting, [n_taken])
        is_chosen[taken] = True
        n_rows -= sizes[taken].sum()
    return is_chosen[groups] & is_offered


def split_by_queries(
    groups: np.ndarray, n_queries: int, n_train: int | None, seed: int
) -> dict[str, np.ndarray]:
    """Random rows are test and all others the gallery, of which train is all or a random part."""
    if n_queries >= len(groups):
        raise InputError(f"--queries {n_queries} leaves no gallery among {len(groups):,} rows.")
    rng = np.random.default_rng(seed)
    in_test = whole_groups(groups, np.ones(len(groups), bool), n_queries, rng)
    n_items = int(np.count_nonzero(~in_test))
    if n_train and n_train > n_items:
        raise InputError(
            f"--train {n_train} is more than the {n_items:,} rows that the queries leave."
        )
    in_train = whole_groups(groups, ~in_test, n_train or n_items, rng)
    if not in_test.any() or not in_train.any():
        flag = f"--train {n_train}" if in_test.any() else f"--queries {n_queries}"
        raise InputError(f"{flag} counts rows, and every group has more than that. Take more.")
    marks = {"train": in_train, "test": in_test, "gallery": ~in_test}
    return {name: np.flatnonzero(marked) for name, marked in marks.items()}


def split_by_classes(
    labels: Labels, groups: np.ndarray, count: int, seed: int
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The groups that have any of ``count`` random classes are test. Also returns those classes."""
    in_use = np.flatnonzero(labels.sizes)
    if count >= len(in_use):
        raise InputError(
            f"--unseen-classes {count} needs rows of {count + 1} classes or more, so that one is "
            f"left to learn from. There are {len(in_use)}."
        )
    unseen = np.sort(np.random.default_rng(seed).choice(in_use, count, replace=False))
    in_test = np.isin(groups, groups[labels.matrix[:, unseen].sum(axis=1) > 0])
    if in_test.all():
        raise InputError(f"Every row has one of {count} classes that were drawn. Take fewer.")
    return {"train": np.flatnonzero(~in_test), "test": np.flatnonzero(in_test)}, unseen


def assign_folds(
    labels: Labels, folds: int, seed: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """Each row's fold, with every class spread evenly over them."""
    groups = np.arange(len(labels)) if groups is None else numbered(groups)
    order, _ = _shuffled_strata(labels_of_groups(labels, groups), seed)
    return (np.argsort(order) % folds)[groups]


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
