"""What the contracts of methods and of encoders have in common."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from dxm._errors import DxmWarning, InputError
from dxm._estimator import parameters, probe

T = TypeVar("T")

TRIED_ROWS = 24
BLOCK_SIZES = (7, 1)
TOLERANCE = 1e-4  # of the largest value, which leaves room for float32


@contextmanager
def as_assertions() -> Iterator[None]:
    """What a job would refuse is a failed check here."""
    try:
        with warnings.catch_warnings(action="ignore", category=DxmWarning):
            yield
    except InputError as error:
        raise AssertionError(str(error)) from None


def require(holds: bool, estimator: object, fault: str) -> None:
    if not holds:
        raise AssertionError(f"{parameters.name_of(type(estimator))} {fault}")


def fitted_copy(example: T, *inputs: Any) -> T:
    estimator: Any = parameters.unfitted_copy(example)
    require(estimator.fit(*inputs) is estimator, example, "must end fit with `return self`.")
    before = parameters.values(example)
    for name, value in parameters.values(estimator).items():
        fault = f"changed its parameter {name} in fit. Keep what is learned in {name}_ instead."
        require(parameters.same(value, before[name]), example, fault)
    return estimator


def check_outputs(
    fitted: T,
    outputs: Callable[[T, int | None], list[np.ndarray]],
    refitted: Callable[[], T],
    reloaded: Callable[[], T],
    words: tuple[str, str],
) -> None:
    """Require the same results from a second call, a second fit, any block and a stored copy.

    ``outputs`` takes a size of block. ``words`` name the inputs, and a block of them.
    """
    inputs, block = words
    expected = outputs(fitted, None)

    def require_same(other: T, fault: str, size: int | None = None) -> None:
        tolerance = TOLERANCE if size else probe.SAME_CALL
        require(probe.agree(expected, outputs(other, size), tolerance), fitted, fault)

    require_same(
        fitted,
        f"is not repeatable: a second call of transform on the same {inputs} gave other results. "
        "Draw random numbers only in fit, and don't change the model in transform.",
    )
    require_same(
        refitted(),
        f"is not repeatable: a second fit on the same {inputs} gave other results. Seed whatever "
        "is random from a parameter, such as random_state=0.",
    )
    for size in BLOCK_SIZES:
        fault = (
            f"depends on its {block}: {inputs} got other results {size} at a time than all "
            f"together. Learn means and the like in fit, not from the {inputs} that are encoded."
        )
        require_same(fitted, fault, size)
    require_same(
        reloaded(),
        "behaves differently once it is stored and loaded. Keep all that it learns in attributes "
        "whose names end in _.",
    )
