"""What a user asked to have read, and how to ask again where the source is ambiguous."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any, TypeAlias

from dxm._data.settings import command_line
from dxm._errors import InputError
from dxm._io.layouts.headings import ROLES
from dxm._io.variable import ReadOptions, Variable
from dxm._store.files import listed_locations, local_path

SYNONYMS = {"caption": "text", "captions": "text", "labels": "label", "ids": "id"}
#: The options that an ``Answer`` may change, and one whose flag has another name.
SPELT_APART = ("ignore", "samples", "images", "encoders")

Columns: TypeAlias = Mapping[str, str | Sequence[str]]


@dataclass(frozen=True)
class Answer:
    """Changes to a ``Request`` that settle an ambiguity, and ``when`` they are the right ones."""

    when: str = "For example"
    mapping: dict[str, str] = field(default_factory=dict)
    ignore: tuple[str, ...] = ()
    samples: str | None = None
    columns: dict[str, list[str]] = field(default_factory=dict)
    images: Path | None = None
    source: Path | None = None

    def keywords(self) -> str:
        """What to add to a call of ``import_dataset``."""
        given = {"mapping": self.mapping, "ignore": list(self.ignore), "samples": self.samples}
        return ", ".join(f"{name}={value!r}" for name, value in given.items() if value)


#: The answers to whether a matrix has its samples in rows.
EITHER_WAY = (
    Answer("If they are rows", samples="rows"),
    Answer("If they are columns", samples="columns"),
)


class Ambiguity(InputError):  # noqa: N818  (a plan also gathers them, unraised)
    """Something in a source that only the user can settle. The likeliest answer comes first."""

    def __init__(self, problem: str, *answers: Answer) -> None:
        super().__init__(problem)
        self.answers = answers


def all_at_once(ambiguities: Sequence[Ambiguity]) -> Ambiguity:
    """Several ambiguities of raw items as one, so that a single command settles them all."""
    likeliest = [ambiguity.answers[0] for ambiguity in ambiguities]
    answer = Answer(
        columns={role: names for one in reversed(likeliest) for role, names in one.columns.items()},
        images=next((one.images for one in likeliest if one.images), None),
        source=next((one.source for one in likeliest if one.source), None),
    )
    return Ambiguity(" ".join(dict.fromkeys(map(str, ambiguities))), answer)


@dataclass(frozen=True)
class Request:
    """A command that reads a source: ``import``, ``extract``, ``index`` or ``predict``."""

    #: The words between "dxm" and the source.
    command: tuple[str, ...]
    #: None where ``mapping`` names every file.
    source: Path | None
    reading: ReadOptions = field(default_factory=ReadOptions)
    #: The options that no answer changes, where they aren't the defaults.
    other_options: dict[str, Any] = field(default_factory=dict)
    #: Whether the source's split will be ignored.
    resplit: bool = False

    # For feature files: --map, --ignore and --samples.
    mapping: dict[str, str] = field(default_factory=dict)
    ignore: tuple[str, ...] = ()
    samples: str | None = None
    #: What is read in place of the files that the source or the mapping seems to name.
    in_memory: Mapping[Path, Callable[[ReadOptions], list[Variable]]] = field(default_factory=dict)

    # For raw items: --column, by role, and --images.
    columns: dict[str, list[str]] = field(default_factory=dict)
    images: Path | None = None
    #: An index takes a folder's images whatever else lies there.
    for_search: bool = False

    @classmethod
    def of(
        cls, job: Callable[..., Any], given: Mapping[str, Any], command: Sequence[str], source: Any
    ) -> "Request":
        """From the arguments that a job was ``given`` by name, as its ``locals()`` has them."""
        return cls(
            tuple(command),
            None if source is None else local_path(source),
            ReadOptions(given["encoding"], given.get("decimal")),
            _changed_options(job, given),
            resplit=given.get("resplit", False),
            ignore=tuple(listed_locations(given.get("ignore", ()))),
            samples=given.get("samples"),
            columns=named_columns(given.get("columns")),
            images=_images_folder(given.get("images")),
            for_search=command[0] in ("index", "predict"),
        )

    def answered(self, answer: Answer) -> "Request":
        mapping = self.mapping | answer.mapping
        return replace(
            self,
            source=answer.source or self.source,
            mapping={
                key: address for key, address in mapping.items() if address not in answer.ignore
            },
            ignore=(*self.ignore, *answer.ignore),
            samples=answer.samples or self.samples,
            columns=self.columns | answer.columns,
            images=answer.images or self.images,
        )

    def command_line(self) -> str:
        words = ["dxm", *self.command]
        if self.source is not None:
            source = str(self.source)
            words.append(f"./{source}" if source.startswith("-") else source)
        for name, value in self.other_options.items():
            flag = "-o" if name == "output" else "--" + name.replace("_", "-")
            words += [flag] if value is True else [flag, str(value)]
        for target, address in self.mapping.items():
            words += ["--map", f"{target}={address}"]
        for address in self.ignore:
            words += ["--ignore", address]
        if self.samples:
            words += ["--samples", self.samples]
        for role, names in self.columns.items():
            for name in names:
                words += ["--column", f"{role}={name}"]
        if self.images:
            words += ["--images", str(self.images)]
        return command_line(words)

    @contextmanager
    def offering_commands(self) -> Iterator[None]:
        """Turn an ``Ambiguity`` into an error that has the whole command for each answer."""
        try:
            yield
        except Ambiguity as ambiguity:
            lines = [str(ambiguity)]
            for answer in ambiguity.answers:
                how = answer.keywords() if self.in_memory else self.answered(answer).command_line()
                lines.append(f"{answer.when}:\n  {how}")
            raise InputError("\n".join(lines)) from None


def _changed_options(job: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that differ from the function's defaults, and that a command line can spell."""
    changed = {}
    for name, parameter in inspect.signature(job).parameters.items():
        is_option = name == "output" or parameter.kind is parameter.KEYWORD_ONLY
        is_spelt = isinstance(given.get(name), str | Real | os.PathLike)
        if is_option and is_spelt and given[name] != parameter.default and name not in SPELT_APART:
            changed[name] = given[name]
    return changed


def named_columns(columns: Columns | None) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for target, names in (columns or {}).items():
        role = SYNONYMS.get(target, target)
        if role not in ROLES:
            raise InputError(f"--column has no target {target!r}. Use {', '.join(ROLES)}.")
        found.setdefault(role, []).extend([names] if isinstance(names, str) else names)
        if not found[role] or (len(found[role]) > 1 and role != "text"):
            raise InputError(f"Name one column for {role}. Only text may have several.")
    return found


def _images_folder(images: str | os.PathLike[str] | None) -> Path | None:
    if images is None:
        return None
    folder = local_path(images)
    if not folder.is_dir():
        raise InputError(f"--images names {folder}, which is not a folder.")
    return folder
