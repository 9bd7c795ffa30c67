"""The metrics, by the names that users write."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction

from dxm._errors import InputError

DEFAULT_METRICS = (
    "map",
    "map@50",
    "map11",
    "precision@10",
    "recall@100",
    "percentage@0.2",
    "pair_recall@1",
    "pair_recall@5",
    "pair_recall@10",
    "median_rank",
)
BY_PAIR = ("percentage", "pair_recall", "pair_mrr", "median_rank", "rsum")
#: The sum of these three recalls.
RSUM = "rsum"
SUMMED = ("pair_recall@1", "pair_recall@5", "pair_recall@10")
#: What the name "recalls" stands for: the table of the caption benchmarks.
RECALLS = (*SUMMED, "median_rank", RSUM)
#: Without labels, the items that are relevant to a query are its pairs.
BY_CLASS_OR_PAIR = ("mrr", "ndcg")
KNOWN = (
    "map, map@R, map11, precision@K, recall@K, mrr, ndcg@K, percentage@F, pair_recall@K, "
    "pair_mrr, median_rank, rsum"
)
WHOLE_RANKING = 1 << 62


@dataclass(frozen=True)
class Metric:
    family: str
    cut: float | None = None
    for_want_of_labels: bool = False

    @classmethod
    def parse(cls, name: str) -> "Metric":
        family, at, cut = str(name).strip().lower().partition("@")
        if not at and family in ("map", "map11", "mrr", "pair_mrr", "median_rank", RSUM):
            return cls(family)
        if family in ("map", "precision", "recall", "ndcg", "pair_recall"):
            if cut.isdecimal() and 0 < int(cut) < WHOLE_RANKING:
                return cls(family, int(cut))
            raise InputError(f"{name!r} needs a whole number of 1 or more, as in {family}@10.")
        if family == "percentage":
            try:
                if 0 < float(cut) <= 1:
                    return cls(family, float(cut))
            except ValueError:
                pass
            raise InputError(
                f"{name!r} needs a fraction above 0 and up to 1, as in percentage@0.2."
            )
        raise InputError(f"There is no metric {name!r}. There are: {KNOWN}.")

    def __str__(self) -> str:
        cut = f"{self.cut:.12g}" if isinstance(self.cut, float) else self.cut
        return self.family if cut is None else f"{self.family}@{cut}"

    @property
    def by_pair(self) -> bool:
        return self.family in BY_PAIR or self.for_want_of_labels

    def top(self, n_items: int) -> int:
        """How many ranks count."""
        if self.family == "percentage":  # in floats, 0.07 of 100 would round up to 8
            return math.ceil(Fraction(str(self.cut)) * n_items)
        return WHOLE_RANKING if self.cut is None else int(self.cut)


def as_names(metrics: Iterable[str] | str | None) -> list[str]:
    if metrics is None or isinstance(metrics, str):
        metrics = [metrics] if metrics else []
    return [name for one in metrics for name in (RECALLS if one == "recalls" else [str(one)])]


def headline(labelled: bool) -> str:
    """What a table ranks by. Good models all come near 1 in ``percentage@0.2`` and recall@10."""
    return "map" if labelled else "pair_recall@1"


def choose(names: Iterable[str] | str | None, *, paired: bool, labelled: bool) -> list[Metric]:
    """The metrics asked for, or those of the defaults that apply."""
    asked = [Metric.parse(name) for name in as_names(names)]
    if paired and not labelled:
        asked = [replace(m, for_want_of_labels=m.family in BY_CLASS_OR_PAIR) for m in asked]
    for metric in asked:
        if metric.by_pair and not paired:
            raise InputError(f"{metric} needs queries and gallery from one split.")
        if not metric.by_pair and not labelled:
            raise InputError(f"{metric} needs labelled queries and gallery items.")
    defaults = []
    for name in DEFAULT_METRICS:
        metric = Metric.parse(name)
        applies = paired if metric.by_pair else labelled
        if applies:
            defaults.append(metric)
    if not defaults:
        raise InputError(
            "Nothing can be scored: there are no labels, and the gallery isn't paired."
        )
    if asked:
        return list(dict.fromkeys(asked))
    return defaults
