"""The splits that every method of a benchmark gets."""

from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from dxm._data.parameters import COUNT, NONE, PROPER_FRACTION
from dxm._data.split_protocol import SplitProtocol
from dxm._errors import InputError, warn
from dxm._store.dataset import Dataset, Split

USUAL_TEST_SIZE = 0.25
OWN_PROTOCOL = "draws of the data set's own protocol"


@dataclass(frozen=True)
class Splits:
    """Random ones by a size or by a protocol. With neither, the data set's own split."""

    data: Dataset
    count: int
    seed: int
    test_size: float | None = None
    train_per_class: int | None = None
    protocol: SplitProtocol | None = None
    _drawn: dict[int, Dataset] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        data: Dataset,
        repeats: int | None,
        test_size: float | None,
        train_per_class: int | None,
        seed: int,
    ) -> "Splits":
        (COUNT | NONE).check("repeats", repeats)
        (PROPER_FRACTION | NONE).check("test_size", test_size)
        (COUNT | NONE).check("train_per_class", train_per_class)
        if test_size and train_per_class:
            raise InputError("--test-size and --train-per-class both size a split. Choose one.")
        count = int(repeats or 1)
        if repeats or test_size or train_per_class:
            _require_the_same_modalities(data)
        if train_per_class:
            return cls(data, count, seed, train_per_class=int(train_per_class))
        if test_size:
            return cls(data, count, seed, test_size=float(test_size))
        if not repeats:
            return cls(data, 1, seed)
        if protocol := data._protocol():
            return cls(data, count, seed, protocol=protocol)
        return cls(data, count, seed, test_size=USUAL_TEST_SIZE)

    @property
    def is_sized(self) -> bool:
        return bool(self.test_size or self.train_per_class)

    @property
    def seeds(self) -> list[int]:
        """Of the random splits. A split keeps its seed however many follow it."""
        is_random = self.is_sized or self.protocol
        return list(range(self.seed, self.seed + self.count)) if is_random else []

    @property
    def rule(self) -> str:
        if self.train_per_class:
            return f"{self.train_per_class} to train in each class"
        if self.test_size:
            return f"a test size of {self.test_size}"
        return OWN_PROTOCOL if self.protocol else "the data set's own"

    def check_gallery(self, asked: str | None) -> None:
        """A size makes a train and a test split of all rows, and no others."""
        if not self.is_sized:
            return
        what = "--test-size and --train-per-class divide all rows into train and test"
        if asked in self.data and asked not in ("train", "test"):
            raise InputError(f"{what}, which leaves no {asked}. To keep it, use --repeats alone.")
        if asked is None and "gallery" in self.data:
            warn(f"{what}, so test is ranked. To keep the gallery, use --repeats alone.")

    def draw(self, number: int) -> Dataset:
        if not self.seeds:
            return self.data
        if number not in self._drawn:
            self._drawn[number] = self._draw(self.seeds[number])
        return self._drawn[number]

    def _draw(self, seed: int) -> Dataset:
        if self.protocol:
            drawn = self.data._with_splits(self.protocol.draw(seed))
            if lost := [name for name in ("test", self.data._training_split) if name not in drawn]:
                raise InputError(
                    f"This data set's splits share so many groups that a draw with whole groups "
                    f"leaves no {lost[0]} row. Give the split a size with --test-size."
                )
            return drawn
        test_size = self.test_size or USUAL_TEST_SIZE
        drawn = self.data.resplit(test_size, seed, train_per_class=self.train_per_class)
        if "test" not in drawn:
            raise InputError(
                f"A test size of {test_size} leaves no test row, given that each class keeps a "
                "group to train on. Take a larger one, or the data set's own split."
            )
        return drawn

    def _rows(self, number: int) -> dict[str, np.ndarray]:
        return dict(self.draw(number)._selection or {})

    @property
    def keep_their_queries(self) -> bool:
        """As where the test rows are all that there is of some unseen classes."""
        if self.count == 1:
            return True
        first, *others = (self._rows(number)["test"] for number in range(self.count))
        return all(np.array_equal(first, other) for other in others)

    @property
    def description(self) -> str:
        """What was drawn, with the sizes of the first split."""
        sizes = ", ".join(f"{len(split):,} {name}" for name, split in self.draw(0).items())
        facts = [f"{sizes} rows"]
        for (one, ours), (other, theirs) in combinations(self._rows(0).items(), 2):
            if n_shared := len(np.intersect1d(ours, theirs)):
                facts.append(f"{n_shared:,} {one} rows are in {other}")
        if self.protocol and self.protocol.n_unseen:
            facts.append(f"{self.protocol.n_unseen} of the test classes are never trained on")
        if self.count > 1 and self.keep_their_queries:
            facts.append("all draws have the same test rows")
        what = "The data set's own protocol" if self.protocol else "The data set's own split"
        if self.is_sized:
            what = f"All rows, with {self.rule}"
        return f"{what}: {'; '.join(facts)}."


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
