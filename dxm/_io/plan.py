"""What a layout makes of a source: the role of each variable."""

from dataclasses import dataclass, field

from dxm._errors import InputError
from dxm._io.names import Name
from dxm._io.variable import Variable

#: A split (or None), then a role: a modality's name, or one of ``NOT_FEATURES``.
Target = tuple[str | None, str]

#: For each caption, its image; or the reverse, where the images are the many.
PAIR_INDEX = "pair-index"
#: A split's rows as numbers, ids or a mask, with the number of the first row where it is stated.
ROW_LISTS = {"row-list": None, "rows-from-0": 0, "rows-from-1": 1}
#: For each sample, the modalities that it has.
VIEW_MASK = "view-mask"
NOT_FEATURES = ("labels", "ids", "split", "group", PAIR_INDEX, VIEW_MASK, *ROW_LISTS)


def kind_of(role: str) -> str:
    """A second variable that must say the same as the first has the role "labels 2"."""
    return role.partition(" ")[0]


def is_modality(role: str) -> bool:
    return kind_of(role) not in NOT_FEATURES


def target_text(target: Target) -> str:
    return "/".join(filter(None, target))


@dataclass
class Plan:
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


@dataclass(frozen=True)
class Remedy:
    """Options to add to the user's command, and when they are the right ones."""

    when: str
    mapping: dict[str, str] = field(default_factory=dict)
    ignore: tuple[str, ...] = ()
    samples: str | None = None


class UnsettledError(InputError):
    """The files leave something open, which only the user can settle."""

    def __init__(self, problem: str, *remedies: Remedy) -> None:
        super().__init__(problem)
        self.remedies = remedies


def choose_between(rivals: dict[Target, list[Variable]], why: str = "") -> UnsettledError:
    """The remedies settle every split at once, or each would only lead to the next refusal."""
    target, (one, other, *_) = next(iter(rivals.items()))
    remedies = []
    for place, when in enumerate(("For the first", "For the second")):
        mapping = {target_text(t): str(found[place]) for t, found in rivals.items()}
        rest = [str(v) for found in rivals.values() for v in found if v is not found[place]]
        remedies.append(Remedy(when, mapping, tuple(rest)))
    return UnsettledError(
        f"Both {one} and {other} could be {target_text(target)}{why}. Choose one.", *remedies
    )
