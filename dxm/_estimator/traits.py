"""What a method's class says about how it must be run."""

from contextlib import AbstractContextManager, nullcontext

from dxm._errors import users_code
from dxm._user_code.classes import is_outside, overrides, qualified_name


def running(estimator: object, hook: str) -> AbstractContextManager[None]:
    """The context for calling one of an estimator's functions."""
    cls = type(estimator)
    return users_code(f"{qualified_name(cls)}.{hook}") if is_outside(cls) else nullcontext()


def is_symmetric(cls: type) -> bool:
    """A parent's promise that ``transform`` ignores its target doesn't hold for a new one."""
    for base in cls.__mro__:
        if "symmetric" in vars(base):
            return bool(vars(base)["symmetric"])
        if is_outside(base) and "transform" in vars(base):
            break
    return False


def scores_raw_rows(cls: type) -> bool:
    """A user's ``similarity`` takes features, so those are what a job keeps of each row."""
    return overrides(cls, "similarity")


def has_own_fit(cls: type) -> bool:
    return overrides(cls, "fit") or overrides(cls, "fit_blocks")


def has_own_score(cls: type) -> bool:
    return scores_raw_rows(cls) or overrides(cls, "make_scorer")


def rests_on_method_alone(cls: type) -> bool:
    """It lacks ``BuiltIn``'s checks and records, so it gets the care that a user's class gets."""
    return not hasattr(nearest_built_in(cls), "_embed")


def nearest_built_in(cls: type) -> type:
    """The class itself, or the one of dxm's that it derives from."""
    return next(base for base in cls.__mro__ if not is_outside(base))
