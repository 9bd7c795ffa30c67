"""Answering queries from an index."""

from collections.abc import Iterable
from dataclasses import replace

from dxm._encoders.loading import NamedEncoders
from dxm._methods.registry import MethodLike
from dxm._report.search_inputs import search_inputs
from dxm._report.search_results import SearchResults
from dxm._search.index import Index
from dxm._search.request import Request
from dxm._store.files import Location
from dxm._store.store import again_if_replaced
from dxm._types import RowsLike


@again_if_replaced
def search(
    index: Location,
    *,
    source: str | None = None,
    target: str | None = None,
    rows: Iterable[int] | int | None = None,
    ids: Iterable[str] | str | None = None,
    queries: RowsLike | Location | Iterable[Location] | None = None,
    text: Iterable[str] | str | None = None,
    image: Iterable[Location] | Location | None = None,
    all_rows: bool = False,
    top: int = 10,
    method: MethodLike | None = None,
    encoders: NamedEncoders = None,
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
    method
        The class of a method of your own that isn't installed, or ``"module:Class"``.
    encoders
        Likewise the classes of your own encoders, which only ``text`` and ``image`` need.

    Examples
    --------
    >>> import dxm
    >>> _ = dxm.run(digits, "runs/cca", "cca")
    >>> [answer] = dxm.search("runs/cca", source="upper", rows=0, top=3).results
    >>> len(answer["hits"])
    3
    """
    request = Request.of(
        source=source,
        target=target,
        rows=rows,
        ids=ids,
        queries=queries,
        text=text,
        image=image,
        all_rows=all_rows,
        top=top,
    )
    found = Index(index, method, encoders).answer(request)
    return replace(found, _inputs=search_inputs(index, queries, image))
