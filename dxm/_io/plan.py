"""A plan says how a source is read: what is taken for what, and what is left out.

A *layout* recognises one way of arranging files, and makes the plan. In feature files it gives
roles to variables (``FeaturePlan``), and in raw collections to the columns of listings
(``raw.plan.ItemPlan``). What it can't decide is an ``Ambiguity``.
"""

from dataclasses import dataclass, field
from typing import Any

from dxm._io.names import Name
from dxm._io.request import Ambiguity, Answer
from dxm._io.variable import Variable

#: A split (or None), then a role: a modality's name, or one of ``NOT_FEATURES``.
Target = tuple[str | None, str]

#: For each caption, its image; or the reverse, where the images are the many.
PAIR_INDEX = "pair-index"
#: A split's rows as numbers, ids or a mask, with the number of the first row where it is stated.
ROW_LISTS = {"row-list": None, "rows-from-0": 0, "rows-from-1": 1}
#: For each sample, the modalities that it has.
VIEW_MASK = "view-mask"
#: A table that describes the rows or, after a space and its name, one column.
METADATA = "row-metadata"
NOT_FEATURES = ("labels", "ids", "split", "group", PAIR_INDEX, VIEW_MASK, METADATA, *ROW_LISTS)


def kind_of(role: str) -> str:
    """A second variable that must say the same as the first has the role "labels 2"."""
    return role.partition(" ")[0]


def is_modality(role: str) -> bool:
    return kind_of(role) not in NOT_FEATURES


def target_text(target: Target) -> str:
    return "/".join(filter(None, target))


@dataclass(kw_only=True)
class ReadPlan:
    """What every plan records, and what ``dxm info`` later tells of a data set."""

    #: By role, the variable or column that has it.
    taken: dict[str, str] = field(default_factory=dict)
    #: The files, variables and columns that have no role.
    left_out: list[str] = field(default_factory=list)
    #: How many of the source's rows the reader left out, such as failed downloads.
    dropped: int = 0
    #: Whether the ids are the source's, and not made from positions or file names.
    has_own_ids: bool = False

    def manifest_fields(self, dropped_later: int) -> dict[str, Any]:
        """``dropped_later`` counts the rows that were read, but enter no split."""
        return {
            "taken": self.taken,
            "left_out": self.left_out,
            "dropped_rows": self.dropped + dropped_later,
            "has_own_ids": self.has_own_ids,
        }


@dataclass
class FeaturePlan(ReadPlan):
    """The role of each variable in feature files."""

    roles: dict[Target, Variable] = field(default_factory=dict)
    #: The variables without a role. Those with a value for each row become metadata.
    spares: dict[Variable, Name] = field(default_factory=dict)

    @property
    def splits(self) -> list[str | None]:
        return list(
            dict.fromkeys(split for split, role in self.roles if kind_of(role) not in ROW_LISTS)
        )

    @property
    def row_lists(self) -> dict[Target, Variable]:
        return {target: v for target, v in self.roles.items() if target[1] in ROW_LISTS}

    def part(self, split: str | None) -> dict[str, Variable]:
        """One split's variables by role."""
        return {role: variable for (s, role), variable in self.roles.items() if s == split}

    def spares_of(self, split: str | None) -> dict[Variable, Name]:
        """A table with ids may describe the rows of every split."""
        return {
            variable: name
            for variable, name in self.spares.items()
            if name.split == split or (name.split is None and variable.ids is not None)
        }

    def rivals(self) -> dict[Target, list[Variable]]:
        """The targets that have several variables."""
        found: dict[Target, list[Variable]] = {}
        for (split, role), variable in self.roles.items():
            found.setdefault((split, kind_of(role)), []).append(variable)
        return {target: variables for target, variables in found.items() if len(variables) > 1}

    def take(self, target: Target, variable: Variable) -> None:
        split, role = target
        earlier = sum(kind_of(other) == role for other in self.part(split))
        self.roles[split, f"{role} {earlier + 1}" if earlier else role] = variable
        self.spares.pop(variable, None)


def choose_between(rivals: dict[Target, list[Variable]], why: str = "") -> Ambiguity:
    """The answers settle every split at once, or each would only lead to the next refusal."""
    target, (one, other, *_) = next(iter(rivals.items()))
    answers = []
    for place, when in enumerate(("For the first", "For the second")):
        mapping = {target_text(t): str(found[place]) for t, found in rivals.items()}
        rest = [str(v) for found in rivals.values() for v in found if v is not found[place]]
        answers.append(Answer(when, mapping, tuple(rest)))
    return Ambiguity(
        f"Both {one} and {other} could be {target_text(target)}{why}. Choose one.", *answers
    )
