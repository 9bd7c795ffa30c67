"""What a method's class says about how it must be run: its tags, and which hooks it replaces.

A *tag* is a class attribute, and is inherited. Most are promises about certain hooks. A subclass
that replaces one of those hooks hasn't made that promise, unless it sets the tag again.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Literal

from dxm._errors import users_code
from dxm._estimator.hooks import MethodHooks
from dxm._user_code.classes import is_outside, qualified_name

Tag = Literal[
    "symmetric",
    "takes_incomplete_rows",
    "learns_nothing",
    "uses_workspace",
    "takes_any_rows",
    "thread_safe",
]

FITTING = ("fit", "fit_blocks")
ENCODING = ("transform", "transform_with_flags")
SCORING = ("similarity", "make_scorer")
HOOKS_OF_TAG: dict[Tag, tuple[str, ...]] = {
    "symmetric": ENCODING,
    "takes_incomplete_rows": FITTING,
    "learns_nothing": FITTING,
    "uses_workspace": (*FITTING, "select_rows"),
    "takes_any_rows": (*ENCODING, "predict_proba"),
    "thread_safe": ENCODING,
}


def has_tag(cls: type, tag: Tag) -> bool:
    """Whether the tag is set, and none of its hooks has been replaced since."""
    is_outdated = any(is_newer(cls, hook, than=tag) for hook in HOOKS_OF_TAG[tag])
    return bool(getattr(cls, tag)) and not is_outdated


def is_symmetric(cls: type) -> bool:
    return has_tag(cls, "symmetric")


def defining_class(cls: type, name: str) -> type:
    """The class from which ``cls`` has an attribute, or ``object`` if it lacks it."""
    return next((base for base in cls.__mro__ if name in vars(base)), object)


def is_newer(cls: type, name: str, *, than: str) -> bool:
    """Whether ``cls`` has one attribute from a more derived class than the other."""
    place = cls.__mro__.index
    return place(defining_class(cls, name)) < place(defining_class(cls, than))


def replaces(cls: type, hook: str) -> bool:
    """Whether the class has another function under this name than ``dxm.Method`` has."""
    owner = defining_class(cls, hook)
    return owner is not MethodHooks and MethodHooks not in owner.__bases__


def scores_raw_rows(cls: type) -> bool:
    """A ``similarity`` of its own takes features, so those are what a job keeps of each row."""
    return replaces(cls, "similarity")


def has_score_terms(cls: type) -> bool:
    """Whether ``score_terms`` describes ``make_scorer``, which one class must vouch for."""
    return defining_class(cls, "score_terms") is defining_class(cls, "make_scorer")


def has_own_score(cls: type) -> bool:
    """Whether nothing is known of the score, so that it takes the whole gallery at once."""
    return scores_raw_rows(cls) or not has_score_terms(cls)


def running(estimator: object, hook: str) -> AbstractContextManager[None]:
    """The context for calling a hook. An error in a user's code keeps its traceback."""
    cls = type(estimator)
    return users_code(f"{qualified_name(cls)}.{hook}") if is_outside(cls) else nullcontext()
