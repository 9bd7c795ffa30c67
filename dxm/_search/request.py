"""What a search asks for, in one form."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from dxm._data.parameters import COUNT, COUNT_OR_ZERO
from dxm._errors import InputError


@dataclass(frozen=True)
class Request:
    source: str | None
    target: str | None
    rows: list[int]
    ids: list[str]
    all_rows: bool
    #: A matrix of features, or the addresses of files that hold one.
    features: Any
    #: Texts, or the paths of images.
    raw: list[str]
    top: int

    @classmethod
    def of(
        cls,
        *,
        source: str | None,
        target: str | None,
        rows: Any,
        ids: Any,
        queries: Any,
        text: Any,
        image: Any,
        all_rows: bool,
        top: int,
    ) -> "Request":
        COUNT.check("top", top)
        positions = _listed(rows)
        for row in positions:
            COUNT_OR_ZERO.check("A row", row)
        given = {"text": _listed(text), "image": [os.fspath(path) for path in _listed(image)]}
        raw = []
        for modality, items in given.items():
            if not items:
                continue
            if source not in (None, modality):
                raise InputError(
                    f"--{modality} gives {modality} queries, but the others are {source}."
                )
            source, raw = modality, items
        if isinstance(queries, list | tuple) and not queries:
            queries = None
        names = [str(name) for name in _listed(ids)]
        return cls(source, target, positions, names, all_rows, queries, raw, top)

    @property
    def has_new_queries(self) -> bool:
        """Whether something must be encoded."""
        return self.features is not None or bool(self.raw)

    def direction(self, modalities: list[str]) -> tuple[str, str]:
        source, target = self.source, self.target
        for name in (source, target):
            if name is not None and name not in modalities:
                known = ", ".join(modalities)
                raise InputError(f"There is no modality {name!r}. There are: {known}.")
        others = [name for name in modalities if name not in (source, target)]
        if len(others) == 1:
            source = source or others[0]
            target = target or others[0]
        if source is None or target is None:
            raise InputError(f"Choose --from and --to among: {', '.join(modalities)}.")
        if source == target:
            raise InputError(
                f"--from and --to are both {source}, but search goes across modalities."
            )
        return source, target


def _listed(values: Any) -> list[Any]:
    if values is None:
        return []
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [values]
    return list(values)
