"""The splits that every method of a benchmark gets."""

import warnings
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np

from dxm._data.groups import first_rows, labels_of_groups
from dxm._data.parameters import BOOLEAN, COUNT, FRACTION, NONE, PROPER_FRACTION, plain
from dxm._data.split_protocol import SplitProtocol
from dxm._data.splitting import split_by_classes, strata_of
from dxm._errors import InputError, warn
from dxm._evaluation.study.altered import AlteredDataset, Noise
from dxm._store.dataset import Dataset, Split
from dxm._store.documents import digest

USUAL_TEST_SIZE = 0.25
OWN_PROTOCOL = "draws of the data set's own protocol"
#: The options that each divide all rows anew.
DIVIDING = ("test_size", "train_per_class", "queries", "unseen_classes", "cv")

#: By split, its places among all of a data set's rows.
Places = dict[str, np.ndarray]


def flag_of(name: str) -> str:
    return "cv=" if name == "cv" else f"--{name.replace('_', '-')}"


@dataclass(frozen=True)
class SplitRequest:
    """The options of ``benchmark`` that say what is split, and how."""

    repeats: int | None = None
    test_size: float | None = None
    train_per_class: int | None = None
    queries: int | None = None
    train: int | None = None
    unseen_classes: int | None = None
    cv: Any = None
    fixed_split: bool = False
    label_noise: float = 0.0
    pair_noise: float = 0.0

    def __post_init__(self) -> None:
        vars(self).update(plain(vars(self)))  # NumPy's numbers would reach the JSON
        for name in ("repeats", "train_per_class", "queries", "train", "unseen_classes"):
            (COUNT | NONE).check(name, getattr(self, name))
        (PROPER_FRACTION | NONE).check("test_size", self.test_size)
        BOOLEAN.check("fixed_split", self.fixed_split)
        FRACTION.check("label_noise", self.label_noise)
        FRACTION.check("pair_noise", self.pair_noise)
        if len(self.dividing) > 1:
            raise InputError(f"{' and '.join(self.dividing)} each make a split. Choose one.")
        if self.train and not self.queries:
            raise InputError("--train draws from the gallery that --queries leaves. Give both.")
        if self.cv is not None and (self.repeats or self.fixed_split):
            raise InputError("cv= says how many splits there are. To repeat, use RepeatedKFold.")

    @property
    def dividing(self) -> list[str]:
        return [flag_of(name) for name in DIVIDING if getattr(self, name) is not None]

    @property
    def noise(self) -> list[str]:
        shares = {"label": self.label_noise, "partner": self.pair_noise}
        return [
            f"{100 * share:.6g}% of the training rows get a wrong {what}"
            for what, share in shares.items()
            if share
        ]


@dataclass(frozen=True)
class Splits:
    """Those that a request draws. Without one, the data set's own split."""

    data: Dataset
    count: int
    seed: int
    request: SplitRequest = field(default_factory=SplitRequest)
    protocol: SplitProtocol | None = None
    #: What a splitter gave.
    folds: list[Places] = field(default_factory=list)
    _drawn: dict[int, Dataset] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Dataset, request: SplitRequest, seed: int) -> "Splits":
        count = int(request.repeats or 1)
        redraws = bool(request.repeats) and not request.fixed_split
        if request.dividing or redraws:
            _require_the_same_modalities(data)
        if request.cv is not None:
            folds = _folds(data, request.cv, seed)
            return cls(data, len(folds), seed, request, folds=folds)
        if request.dividing or not redraws:
            return cls(data, count, seed, request)
        if protocol := data._protocol():
            return cls(data, count, seed, request, protocol)
        return cls(data, count, seed, replace(request, test_size=USUAL_TEST_SIZE))

    @property
    def are_drawn(self) -> bool:
        return bool(self.request.dividing or self.protocol)

    @property
    def seeds(self) -> list[int]:
        """Of the repeats, unless nothing is random. Each keeps its seed however many follow it."""
        is_random = self.are_drawn or self.request.repeats or self.request.noise
        return list(range(self.seed, self.seed + self.count)) if is_random else []

    @property
    def split_seeds(self) -> list[int]:
        """Those of the seeds that draw a split."""
        if self.folds or not self.are_drawn:
            return []
        return self.seeds[:1] if self.request.fixed_split else self.seeds

    @property
    def _division(self) -> str:
        request = self.request
        if request.train_per_class:
            return f"{request.train_per_class} to train in each class"
        if request.test_size:
            return f"a test size of {request.test_size}"
        if request.queries:
            return f"{request.queries} queries and {request.train or 'all'} of the rest to train"
        if request.unseen_classes:
            return f"{request.unseen_classes} unseen classes"
        if self.folds:
            return f"{self.count} folds"
        return OWN_PROTOCOL if self.protocol else "the data set's own"

    @property
    def rule(self) -> str:
        """All that decides the splits, beside the data and the seed."""
        parts = [self._division, *self.request.noise]
        if self.folds:
            parts.append(digest([[rows.tolist() for rows in one.values()] for one in self.folds]))
        if self.request.fixed_split:
            parts.append("fixed")
        return ", ".join(parts)

    def check_gallery(self, asked: str | None) -> None:
        """All rows are divided into train and test, and only ``queries`` makes a gallery."""
        if not self.request.dividing:
            return
        made = list(self.draw(0))
        what = f"{self.request.dividing[0]} divides all rows into {' and '.join(made)}"
        if asked in self.data and asked not in made:
            raise InputError(f"{what}, which leaves no {asked}. To keep it, use --repeats alone.")
        if asked is None and "gallery" in self.data and "gallery" not in made:
            warn(f"{what}, so test is ranked. To keep the gallery, use --repeats alone.")

    def draw(self, number: int) -> Dataset:
        number = 0 if self.request.fixed_split else number
        if number not in self._drawn:
            drawn, unseen = self._divided(number), self.unseen(number)
            if unseen or self.request.noise:
                noise = Noise(self.request.label_noise, self.request.pair_noise, self.seed + number)
                drawn = AlteredDataset(drawn, noise, unseen)
            if self.request.noise:
                drawn._to_learn_from("train")  # which refuses noise that can't be made
            self._drawn[number] = drawn
        return self._drawn[number]

    def unseen(self, number: int) -> list[str]:
        """The classes that ``unseen_classes`` keeps from a split's training rows."""
        if not self.request.unseen_classes:
            return []
        _, columns = self._by_classes(number)
        return [str(self.data.classes[column]) for column in columns]

    def _by_classes(self, number: int) -> tuple[Places, np.ndarray]:
        labels, count = self.data._all_rows._labels, self.request.unseen_classes or 0
        return split_by_classes(labels, self.data._all_units, count, self.seed + number)

    def _divided(self, number: int) -> Dataset:
        data, request, seed = self.data, self.request, self.seed + number
        if not self.are_drawn:
            return data
        if self.folds:
            return data._with_splits(self.folds[number])
        if request.unseen_classes:
            return data._with_splits(self._by_classes(number)[0])
        if self.protocol:
            drawn = data._with_splits(self.protocol.draw(seed))
            if lost := [name for name in ("test", data._training_split) if name not in drawn]:
                raise InputError(
                    f"This data set's splits share so many groups that a draw with whole groups "
                    f"leaves no {lost[0]} row. Give the split a size with --test-size."
                )
            return drawn
        test_size = request.test_size or USUAL_TEST_SIZE
        sizes = {name: getattr(request, name) for name in ("train_per_class", "queries", "train")}
        drawn = data.resplit(test_size, seed, **sizes)
        if "test" not in drawn:
            raise InputError(
                f"A test size of {test_size} leaves no test row, given that each class keeps a "
                "group to train on. Take a larger one, or the data set's own split."
            )
        return drawn

    def _rows(self, number: int) -> Places:
        return dict(self.draw(number)._selection or {})

    @property
    def keep_their_queries(self) -> bool:
        """As where the test rows are all that there is of some unseen classes."""
        if self.count == 1 or self.request.fixed_split:
            return True
        first, *others = (self._rows(number)["test"] for number in range(self.count))
        return all(np.array_equal(first, other) for other in others)

    @property
    def description(self) -> str:
        """What was drawn, with the sizes of the first split."""
        sizes = ", ".join(f"{len(split):,} {name}" for name, split in self.draw(0).items())
        varies = self.count > 1 and (self.folds or self.request.unseen_classes)
        facts = [f"{sizes} rows in the first" if varies else f"{sizes} rows"]
        for (one, ours), (other, theirs) in combinations(self._rows(0).items(), 2):
            if n_shared := len(np.intersect1d(ours, theirs)):
                facts.append(f"{n_shared:,} {one} rows are in {other}")
        if self.protocol and self.protocol.n_unseen:
            facts.append(f"{self.protocol.n_unseen} of the test classes are never trained on")
        if self.count > 1 and self.keep_their_queries and not self.request.fixed_split:
            facts.append("all draws have the same test rows")
        what = "The data set's own protocol" if self.protocol else "The data set's own split"
        if self.request.dividing:
            what = f"All rows, with {self._division}"
        return f"{what}: {'; '.join(facts + self.request.noise)}."


def _folds(data: Dataset, cv: Any, seed: int) -> list[Places]:
    """A scikit-learn splitter's folds of all rows. If it would part a unit, it splits the units."""
    from sklearn.model_selection import PredefinedSplit, check_cv  # slow to import

    labels, units = data._all_rows._labels, data._all_units
    try:
        splitter = copy(check_cv(cv, strata_of(labels), classifier=True))
        if getattr(splitter, "random_state", 0) is None:  # or no later call could resume
            splitter.random_state = seed
        folds = _marks(splitter, strata_of(labels), units)
        is_whole = all(np.array_equal(one, one[first_rows(units)][units]) for one in folds)
        names_rows = isinstance(cv, PredefinedSplit) or np.iterable(cv)
        if not is_whole and not names_rows:
            strata = strata_of(labels_of_groups(labels, units))
            folds = [one[units] for one in _marks(splitter, strata, np.arange(len(strata)))]
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(f"cv= can't split these {len(units):,} rows: {error}") from None
    if not is_whole and names_rows:
        warn("cv= parts some groups, or equal rows. Those are tested whole, and not trained on.")
    selections = []
    for number, marks in enumerate(folds):
        in_train, in_test = (np.isin(units, units[marked]) for marked in marks.T)
        if not in_test.any() or not (in_train & ~in_test).any():
            raise InputError(f"Fold {number} of cv= has no rows to test, or no others to train on.")
        selections.append(
            {"train": np.flatnonzero(in_train & ~in_test), "test": np.flatnonzero(in_test)}
        )
    if not selections:
        raise InputError("cv= gives no fold.")
    return selections


def _marks(splitter: Any, strata: np.ndarray, groups: np.ndarray) -> list[np.ndarray]:
    """For each fold, (n_rows, 2): whether a row is trained on, and whether it is tested."""
    folds = []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        for train, test in splitter.split(np.zeros((len(strata), 1)), strata, groups):
            marks = np.zeros((len(strata), 2), bool)
            marks[train, 0] = marks[test, 1] = True
            folds.append(marks)
    return folds


def _require_the_same_modalities(data: Dataset) -> None:
    """A drawn split has only the modalities that all stored ones have."""
    lacking = [(name, m) for name in data for m in data.modalities if m not in data[name].features]
    if lacking and len(data.modalities) - len({modality for _, modality in lacking}) < 2:
        name, modality = lacking[0]
        raise InputError(
            f"The split {name} has no {modality}, so its rows can't change places with the "
            "others. Use the data set's own split, without --repeats or a size."
        )


def count_groups(split: Split) -> int:
    return len(split) if split._groups is None else int(split._groups.max()) + 1
