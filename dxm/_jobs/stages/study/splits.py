"""The splits that every method of a benchmark gets."""

from dataclasses import dataclass

from dxm._data.parameters import COUNT, NONE, PROPER_FRACTION
from dxm._errors import InputError
from dxm._store.dataset import Dataset, Split

USUAL_TEST_SIZE = 0.25


@dataclass(frozen=True)
class Splits:
    """Without a size, the data set's own split. A task draws its own, so this stays small."""

    data: Dataset
    count: int
    test_size: float | None
    train_per_class: int | None
    seed: int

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
        if train_per_class:
            return cls(data, int(repeats or 1), None, int(train_per_class), seed)
        if repeats or test_size:
            return cls(data, int(repeats or 1), float(test_size or USUAL_TEST_SIZE), None, seed)
        return cls(data, 1, None, None, seed)

    @property
    def seeds(self) -> list[int]:
        """Of the random splits. A split keeps its seed however many follow it."""
        is_random = self.test_size or self.train_per_class
        return list(range(self.seed, self.seed + self.count)) if is_random else []

    @property
    def rule(self) -> str:
        if self.train_per_class:
            return f"{self.train_per_class} to train in each class"
        return f"a test size of {self.test_size}" if self.test_size else "the data set's own"

    def draw(self, number: int) -> Dataset:
        if not self.seeds:
            return self.data
        test_size = self.test_size or USUAL_TEST_SIZE
        seed = self.seeds[number]
        drawn = self.data.resplit(test_size, seed, train_per_class=self.train_per_class)
        if "test" not in drawn:
            raise InputError(
                f"A test size of {test_size} leaves no test row, given that each class keeps a "
                "group to train on. Take a larger one, or the data set's own split."
            )
        return drawn


def count_groups(split: Split) -> int:
    return len(split) if split._groups is None else int(split._groups.max()) + 1
