"""What methods and encoders share when they are stored: parameters and learned attributes."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from dxm._errors import InputError
from dxm._estimator import parameters
from dxm._estimator.state import learned, pack_attributes, unpack

T = TypeVar("T")


def serialise(estimator: object, params: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of a tree from which ``deserialise`` makes the estimator again."""
    name = parameters.name_of(type(estimator))
    return {
        "params": pack_attributes(params, name),
        "state": pack_attributes(learned(estimator), name),
    }


def deserialise(cls: type[T], tree: Mapping[str, Any]) -> T:
    estimator = parameters.build(cls, unpack(tree["params"]))
    vars(estimator).update(unpack(tree["state"]))
    return estimator


def require_same_when_loaded(fitted: T, loaded: T, passes_probe: Callable[[T], bool]) -> None:
    """Jobs use the stored estimator, so it must do what the fitted one does."""
    lost = _lost_attributes(fitted, loaded)
    cause = f"it lacks what was in {', '.join(lost)}" if lost else "it may keep something elsewhere"
    refusal = InputError(
        f"{parameters.name_of(type(fitted))} behaves differently once it is stored and loaded: "
        f"{cause}. Only attributes whose names end in _ are stored."
    )
    try:
        is_same = passes_probe(loaded)
    except Exception as error:
        if not lost:
            raise
        raise refusal from error
    if not is_same:
        raise refusal


def _lost_attributes(fitted: object, loaded: object) -> list[str]:
    return [
        name
        for name, value in vars(fitted).items()
        if not name.endswith("_") and name != "_fitted_on"
        if name not in vars(loaded) or not parameters.same(value, vars(loaded)[name])
    ]
