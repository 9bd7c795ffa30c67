"""What the contracts of methods and of encoders have in common."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from dxm._errors import DxmWarning, InputError
from dxm._estimator import parameters, probe

TRIED_ROWS = 24
BLOCK_SIZES = (7, 1)
TOLERANCE = 1e-4  # of the largest value, which leaves room for float32

Outputs = list[np.ndarray]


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


def check_parameters_kept(example: object, fitted: object) -> None:
    before = parameters.values(example)
    for name, value in parameters.values(fitted).items():
        require(
            parameters.same(value, before[name]),
            fitted,
            f"changed its parameter {name} in fit. Keep what is learned in {name}_ instead.",
        )


def check_repeatable(
    estimator: object, inputs: str, first: Outputs, second_call: Outputs, second_fit: Outputs
) -> None:
    require(
        probe.agree(first, second_call, probe.SAME_CALL),
        estimator,
        f"is not repeatable: a second call of transform on the same {inputs} gave other results. "
        "Draw random numbers only in fit, and don't change the model in transform.",
    )
    require(
        probe.agree(first, second_fit, probe.SAME_CALL),
        estimator,
        f"is not repeatable: a second fit on the same {inputs} gave other results. Seed whatever "
        "is random from a parameter, such as random_state=0.",
    )


def check_same_when_loaded(estimator: object, expected: Outputs, loaded: Outputs) -> None:
    require(
        probe.agree(expected, loaded, probe.SAME_CALL),
        estimator,
        "behaves differently once it is stored and loaded. Keep all that it learns in attributes "
        "whose names end in _.",
    )
