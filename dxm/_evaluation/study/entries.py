"""The methods of a benchmark, each under the name that it has in the table."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from dxm._data.parameters import SEED
from dxm._data.settings import as_typed, pairs, values_of, words_of
from dxm._errors import InputError, is_from_users_code, users_frames
from dxm._estimator import parameters
from dxm._estimator.storing import source_hash
from dxm._evaluation.comparing import SEED_NAMES, without_seed
from dxm._evaluation.validation import combinations_of, usual_grid
from dxm._plugins.methods import METHODS, MethodLike, as_method, method_class
from dxm.base import Method

ALL = "all"
PRESET = "preset"

Methods: TypeAlias = MethodLike | Iterable[MethodLike] | Mapping[str, MethodLike]


@dataclass(frozen=True)
class Asked:
    """A row of the table, as the caller named it."""

    method: MethodLike
    address: str
    params: dict[str, Any]
    label: str | None = None
    #: Whether it came from ``all``, and so may be passed over.
    is_optional: bool = False
    #: All values of each parameter that was given several. ``params`` has one of them.
    sweep: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def swept(self) -> dict[str, Any]:
        return {key: self.params[key] for key in self.sweep}

    @property
    def family(self) -> str:
        """The name that the rows of a sweep share."""
        fixed = {key: value for key, value in self.params.items() if key not in self.sweep}
        return self.label or " ".join([self.address, *typed_settings(fixed)])

    @property
    def name(self) -> str:
        told_by = self.swept if self.label else self.params
        return " ".join([self.label or self.address, *typed_settings(told_by)])

    @property
    def typed(self) -> str:
        """What ``--method`` takes to make it again."""
        words = [f"{self.label}={self.address}" if self.label else self.address]
        for key, value in self.params.items():
            values = parameters.plain(self.sweep.get(key, [value]))
            words.append(f"{key}={','.join(map(as_typed, values))}")
        return shlex.join(words)


@dataclass(frozen=True, kw_only=True)
class Entry(Asked):
    estimator: Method
    #: The values that tuning tries, for the parameters that were not set.
    grid: dict[str, list[Any]]
    source_hash: str | None

    @property
    def identity(self) -> list[Any]:
        name = parameters.name_of(type(self.estimator))
        params = parameters.as_json(self.estimator)
        return [name, self.source_hash, params, parameters.plain(list(self.grid.items()))]

    @property
    def origin(self) -> list[Any]:
        """Its identity without its seed."""
        name, source, params, grid = self.identity
        return [name, source, without_seed(params), grid]

    def seeds(self, number: int, repeat_seeds: list[int]) -> dict[str, int]:
        """The seed parameters in a repeat: each is the method's own plus the repeat's number.

        One that is None takes the repeat's seed. Where nothing is random, none is changed.
        """
        found = {}
        for name, value in parameters.values(self.estimator).items():
            if repeat_seeds and name in SEED_NAMES and SEED.accepts(value):
                found[name] = repeat_seeds[number] if value is None else int(value) + number
        return found

    def in_repeat(self, number: int, repeat_seeds: list[int]) -> Method:
        return as_method(self.estimator, self.seeds(number, repeat_seeds))


def typed_settings(params: Mapping[str, Any]) -> list[str]:
    return [f"{key}={as_typed(parameters.plain(value))}" for key, value in params.items()]


def entries_of(
    methods: Methods, params: Mapping[str, Any], seed: int | None, tune: bool
) -> tuple[list[Entry], dict[str, str]]:
    """The entries, and why any of ``all`` can't be loaded."""
    entries: dict[str, Entry] = {}
    skipped = {}
    for asked in _listed(methods):
        try:
            entry = _entry(asked, params, seed, tune)
        except Exception as error:
            if not asked.is_optional or _loads_with_defaults(asked):
                raise
            skipped[asked.name] = failure_text(error)
            continue
        earlier = entries.setdefault(entry.name, entry)
        if earlier.identity != entry.identity:
            raise InputError(f"Two methods go by the name {entry.name!r}. Write LABEL=METHOD.")
        if not entry.is_optional:
            entries[entry.name] = entry
    if not entries:
        raise InputError("Name one or more methods, or all.")
    known = {key for entry in entries.values() for key in entry.estimator.get_params()}
    for key in params:
        if key.partition(".")[0] not in known:
            raise parameters.unknown("None of these methods has a parameter", key, sorted(known))
    return list(entries.values()), skipped


def _loads_with_defaults(asked: Asked) -> bool:
    """Then it is a parameter that is wrong, which must not pass for a method that can't apply."""
    try:
        as_method(asked.method)
    except Exception:
        return False
    return True


def _listed(methods: Methods) -> list[Asked]:
    given: Any = [methods] if isinstance(methods, str | type | Method) else methods
    labelled = given.items() if isinstance(given, Mapping) else [(None, one) for one in given]
    listed = []
    for label, method in labelled:
        rows = _from_text(method, label) if isinstance(method, str) else [_from_code(method, label)]
        if rows[0].address != ALL:
            listed += rows
        elif rows[0].params or rows[0].label:
            raise InputError("all takes no label and no parameters. Use --set for those.")
        else:
            names = METHODS.names()
            listed += [Asked(name, name, {}, is_optional=True) for name in names]
    return listed


def _from_text(text: str, label: str | None) -> list[Asked]:
    """``[LABEL=]METHOD [KEY=VALUE[,VALUE ...] ...]``, in words as a shell would cut them."""
    try:
        first, *settings = words_of(text)
    except ValueError:
        raise InputError(f"{text!r} is not of the form [LABEL=]METHOD [KEY=VALUE ...].") from None
    own_label, _, address = first.rpartition("=")
    given = pairs(settings, "KEY=VALUE, and a label with spaces needs quotes of its own")
    grid = {key: values_of(value) for key, value in given.items()}
    sweep = {key: values for key, values in grid.items() if len(values) > 1}
    label = label or own_label or None
    return [Asked(address, address, one, label, sweep=sweep) for one in combinations_of(grid)]


def _from_code(method: MethodLike, label: str | None) -> Asked:
    cls = method_class(method)
    defaults = parameters.defaults(cls)
    values = parameters.values(method) if isinstance(method, Method) else {}
    changed = {k: value for k, value in values.items() if not parameters.same(value, defaults[k])}
    return Asked(method, parameters.name_of(cls), changed, label)


def _entry(asked: Asked, shared: Mapping[str, Any], seed: int | None, tune: bool) -> Entry:
    cls = method_class(asked.method)
    known = parameters.defaults(cls)
    own = dict(asked.params)
    params = {}
    if PRESET in own and PRESET not in known:
        params = parameters.preset(cls, str(own.pop(PRESET)))
    params |= {name: seed for name in SEED_NAMES if seed is not None and name in known}
    for key, value in shared.items():
        parameter = key.partition(".")[0]
        if parameter in known and parameter not in own:
            params[key] = value
    params |= own
    estimator = as_method(asked.method, params)
    grid = usual_grid(estimator, params) if tune else {}
    return Entry(**vars(asked), estimator=estimator, grid=grid, source_hash=source_hash(cls))


def baseline_among(entries: list[Entry], name: str | None) -> str | None:
    """The row of that name, or else the only row of that method."""
    names = [entry.name for entry in entries]
    if name is None or name in names:
        return name
    found = [e.name for e in entries if name in (e.family, parameters.name_of(type(e.estimator)))]
    if len(found) != 1:
        listed = ", ".join(map(repr, found or names))
        raise InputError(f"--baseline {name!r} must name one row of the table: {listed}.")
    return found[0]


def failure_text(error: BaseException) -> str:
    """One line, with the place of an error in a user's code."""
    if isinstance(error, InputError):
        return str(error)
    text = ": ".join(filter(None, [type(error).__name__, " ".join(str(error).split())]))
    if is_from_users_code(error) and (frames := users_frames(error)):
        text += f" (from {frames[0].filename}, line {frames[0].lineno})"
    return text
