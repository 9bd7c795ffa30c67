"""Answering queries from an index."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dxm._data.labels import join
from dxm._data.matrices import Matrix, row_lengths
from dxm._data.parameters import COUNT, COUNT_OR_ZERO
from dxm._encoders.registry import encode
from dxm._errors import InputError, warn
from dxm._evaluation.grid import best_items, rounded, score_batches
from dxm._io.queries import read_queries
from dxm._jobs import segments
from dxm._jobs.extract import encoders_of
from dxm._methods.base import Method
from dxm._methods.registry import restore
from dxm._report.search_results import SearchResults
from dxm._runtime.rows import Joined
from dxm._store.files import Location
from dxm._store.store import Store, open_store

Card = dict[str, Any]


class _Collection:
    """The rows of the segments that have one modality, end to end."""

    def __init__(self, parts: Sequence[segments.Segment], modality: str) -> None:
        self.parts = [part for part in parts if modality in part["encodings"]]
        self.modality = modality
        self.ids = [name for part in self.parts for name in part["ids"].read()]
        if self.parts:
            self.labels = join([segments.labels_of(part) for part in self.parts])

    def cards(self, rows: np.ndarray) -> dict[int, Card]:
        rows = np.unique(rows)
        cards = {int(r): {"id": self.ids[r], "labels": self.labels.names(r)} for r in rows}
        start = 0
        for part in self.parts:
            inside = rows[(rows >= start) & (rows < start + len(part["ids"]))]
            if previews := part["columns"].get(f"{self.modality}.preview"):
                for row, preview in zip(inside, previews[inside - start], strict=True):
                    cards[row]["preview"] = preview
            start += len(part["ids"])
        return cards


def _listed(values: Any) -> list[Any]:
    single = isinstance(values, str) or not isinstance(values, Iterable)
    return [] if values is None else [values] if single else list(values)


def search(
    index: Location,
    *,
    source: str | None = None,
    target: str | None = None,
    rows: Iterable[int] | int | None = None,
    ids: Iterable[str] | str | None = None,
    queries: Any = None,
    text: Iterable[str] | str | None = None,
    image: Iterable[Location] | Location | None = None,
    all_rows: bool = False,
    top: int = 10,
) -> SearchResults:
    """Find the ``top`` items of the ``target`` modality for queries of the ``source`` modality.

    Parameters
    ----------
    index
        An index or a run. A run's rows are its test split, and its gallery is searched.
    source, target
        One follows from the other if the model has two modalities.
    rows, ids, all_rows
        Queries from the index itself: by position from 0, by id, or all.
    queries
        Queries as features: a matrix, or the paths of files that hold one.
    text, image
        Raw queries, for a model with encoders: texts, or images' paths. They imply ``source``.
    """
    COUNT.check("top", top)
    store = open_store(index, "index", "run")
    raw = {"text": _listed(text), "image": [os.fspath(path) for path in _listed(image)]}
    for modality in filter(raw.get, raw):
        if (source := source or modality) != modality:
            raise InputError(f"--{modality} gives {modality} queries, but the others are {source}.")
    source, target = _direction(list(store.manifest["modalities"]), source, target)
    asking, searched = segments.search_sides(store)
    own, gallery = _Collection(asking, source), _Collection(searched, target)
    if not gallery.parts:
        raise InputError(f"{store.files} holds no {target} items to search.")
    chosen = _own_rows(store, own, _listed(rows), _listed(ids), all_rows)
    model = restore(store.manifest["model"])
    cards, vectors = _new_queries(model, source, target, queries)
    if raw.get(source):
        more, features = _raw_queries(store, source, raw[source])
        cards, vectors = cards + more, [*vectors, model.transform(features, source, target)]
    if chosen:
        known = own.cards(np.array(chosen))
        cards = [known[row] for row in chosen] + cards
        encoded = Joined([segments.query_vectors(part, source, target) for part in own.parts])
        vectors.insert(0, encoded[chosen])
    if not cards:
        raise InputError("Give a query: --row, --id, --queries, --text, --image or --all-rows.")

    items = Joined([part["encodings"][target]["vectors"] for part in gallery.parts]).read()
    scorer, embedded = model._scorer(items, source, target), np.concatenate(vectors)
    found = [
        best_items(rounded(scorer(embedded[b])), top) for b in score_batches(len(cards), len(items))
    ]
    best, scores = (np.concatenate(part) for part in zip(*found, strict=True))
    synthetic = store.manifest["synthetic"]
    return SearchResults(
        source, target, model._name, synthetic, cards, best, scores, gallery.cards(best)
    )


def _direction(modalities: list[str], source: str | None, target: str | None) -> tuple[str, str]:
    for name in (source, target):
        if name is not None and name not in modalities:
            raise InputError(f"There is no modality {name!r}. There are: {', '.join(modalities)}.")
    others = [name for name in modalities if name not in (source, target)]
    if len(others) == 1:
        source, target = source or others[0], target or others[0]
    if source is None or target is None:
        raise InputError(f"Choose --from and --to among: {', '.join(modalities)}.")
    if source == target:
        raise InputError(f"--from and --to are both {source}, but search goes across modalities.")
    return source, target


def _own_rows(
    store: Store, own: _Collection, rows: list[int], ids: list[str], every: bool
) -> list[int]:
    n_rows = len(own.ids)
    if (rows or ids or every) and not n_rows:
        raise InputError(f"{store.files} holds no {own.modality} rows to use as queries.")
    for row in rows:
        COUNT_OR_ZERO.check("A row", row)
        if row >= n_rows:
            raise InputError(f"There is no row {row}: {store.files} has rows 0 to {n_rows - 1}.")
    row_of = {name: row for row, name in enumerate(own.ids)} if ids else {}
    for name in ids:
        if str(name) not in row_of:
            raise InputError(
                f"{store.files} has no query with the id {name!r}. One is {own.ids[0]!r}."
            )
    return [*rows, *(row_of[str(name)] for name in ids), *range(n_rows * every)]


def _new_queries(
    model: Method, source: str, target: str, queries: Any
) -> tuple[list[Card], list[np.ndarray]]:
    cards, vectors = [], []
    for names, features in read_queries(queries, source, model._profiles_[source].features):
        cards += [{"id": name, "labels": []} for name in names]
        vectors.append(model.transform(features, source, target))
    return cards, vectors


def _raw_queries(store: Store, modality: str, items: list[str]) -> tuple[list[Card], Matrix]:
    features, previews = encode(encoders_of(store, [modality])[modality]["state"], modality, items)
    for row in np.flatnonzero(row_lengths(features) == 0):
        warn(f"{items[row]!r} has no word that the encoder knows, so its hits are arbitrary.")
    return [
        {"id": item, "labels": [], "preview": p} for item, p in zip(items, previews, strict=True)
    ], features
